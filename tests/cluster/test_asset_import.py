"""Running `assets import` again, and finding its input files. These tests use only the public API."""

import json
import os
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image

import mvkubric
from support.assets import edit_manifest, make_object_files, write_files
from support.cli import run_cli, run_generate
from support.files import hash_files, hash_label_files

BOX = trimesh.creation.box((1, 0.7, 0.5))
TALL_BOX = trimesh.creation.box((1, 0.7, 0.9))


@pytest.fixture
def meshes(tmp_path):
    """An input directory with `box.stl`."""
    directory = tmp_path / "meshes"
    directory.mkdir()
    BOX.export(directory / "box.stl")
    return directory


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "source"


def read_entries(output_directory):
    return json.loads((output_directory / "manifest.json").read_text())["assets"]


def get_files_by_id(output_directory):
    return {asset_id: entry["metadata"]["original_file"] for asset_id, entry in read_entries(output_directory).items()}


def write_textured_box(directory):
    files = make_object_files(BOX)
    write_files(directory, {name: files[name] for name in ("visual.obj", "visual.mtl", "skin.png")})


def test_added_file_changes_no_existing_id_or_archive(meshes, output_directory):
    mvkubric.import_assets(meshes, output_directory)
    expected_entry = read_entries(output_directory)["box"]
    expected_mtime = (output_directory / "box.tar.gz").stat().st_mtime_ns
    TALL_BOX.export(meshes / "Box.ply")
    reports = []
    result = mvkubric.import_assets(meshes, output_directory, progress=reports.append)
    assert read_entries(output_directory).get("box") == expected_entry
    assert (output_directory / "box.tar.gz").stat().st_mtime_ns == expected_mtime
    assert [report.note for report in reports if report.note] == ["Importing 1 files."]
    (new_id,) = result.added
    assert new_id.startswith("Box_")
    assert get_files_by_id(output_directory)[new_id] == "Box.ply"


def test_changed_texture_gives_a_new_archive_and_reverting_it_reuses_the_old_one(meshes, output_directory):
    write_textured_box(meshes)
    mvkubric.import_assets(meshes, output_directory)
    original_entry = read_entries(output_directory)["visual"]
    original_archives = hash_files(output_directory, "*.tar.gz")

    Image.new("RGB", (8, 8), "red").save(meshes / "skin.png")
    result = mvkubric.import_assets(meshes, output_directory)
    archives = hash_files(output_directory, "*.tar.gz")
    entry = read_entries(output_directory)["visual"]
    assert original_archives.items() < archives.items()
    assert result.updated == ["visual"]
    assert archives[entry["path"]] == entry["sha256"] != original_entry["sha256"]

    write_textured_box(meshes)
    mvkubric.import_assets(meshes, output_directory)
    assert read_entries(output_directory)["visual"] == original_entry
    assert hash_files(output_directory, "*.tar.gz") == archives


def test_file_that_becomes_invalid_or_unreachable_keeps_its_asset(meshes, output_directory, tmp_path):
    write_textured_box(tmp_path / "disk")
    (meshes / "link").symlink_to(tmp_path / "disk")
    mvkubric.import_assets(meshes, output_directory)
    expected_entries = read_entries(output_directory)
    (meshes / "box.stl").write_bytes(b"")
    shutil.rmtree(tmp_path / "disk")
    result = mvkubric.import_assets(meshes, output_directory)
    assert read_entries(output_directory) == expected_entries
    assert sorted(expected_entries) == ["box", "link_visual"]
    assert "stays as it was" in result.skipped[str(meshes / "box.stl")]
    assert "cannot be found" in result.skipped[str(meshes / "link")]


def test_removed_file_leaves_the_list_and_returns_with_its_id(meshes, output_directory):
    mvkubric.import_assets(meshes, output_directory)
    expected_entry = read_entries(output_directory)["box"]
    (meshes / "box.stl").rename(meshes / "box.bak")
    TALL_BOX.export(meshes / "box.ply")
    result = mvkubric.import_assets(meshes, output_directory)
    assert "box" not in result.ids
    assert result.removed == ["box"]
    (meshes / "box.bak").rename(meshes / "box.stl")
    mvkubric.import_assets(meshes, output_directory)
    assert read_entries(output_directory)["box"] == expected_entry


def test_deleted_archive_is_rebuilt(meshes, output_directory):
    mvkubric.import_assets(meshes, output_directory)
    expected_files = hash_files(output_directory, "*")
    (output_directory / "box.tar.gz").unlink()
    mvkubric.import_assets(meshes, output_directory)
    assert hash_files(output_directory, "*") == expected_files


def test_manifest_edits_survive(meshes, output_directory):
    for name in ("edited", "deleted"):
        BOX.export(meshes / f"{name}.stl")
    mvkubric.import_assets(meshes, output_directory, name="Mine", license="CC0 1.0")
    handwritten_entry = {"asset_type": "FileBasedObject", "path": "box.tar.gz", "license": "MIT"}
    with edit_manifest(output_directory / "manifest.json") as manifest:
        manifest["comment"] = "checked"
        manifest["assets"]["handwritten"] = handwritten_entry
        del manifest["assets"]["deleted"]
        edited = manifest["assets"]["edited"]
        edited["license"] = "CC BY 4.0"
        edited["kwargs"]["mass"] = 5
        edited["metadata"]["category"] = "Toys"
    for name in ("box", "edited", "new"):
        TALL_BOX.export(meshes / f"{name}.stl")

    for license_name, expected_license in ((None, "CC0 1.0"), ("Apache-2.0", "Apache-2.0")):
        result = mvkubric.import_assets(meshes, output_directory, license=license_name)
        manifest = json.loads(result.manifest.read_text())
        entries = manifest["assets"]
        assert sorted(entries) == ["box", "edited", "handwritten", "new"]
        assert (manifest["name"], manifest["comment"]) == ("Mine", "checked")
        assert entries["handwritten"] == handwritten_entry
        edited = entries["edited"]
        assert (edited["license"], edited["kwargs"]["mass"], edited["metadata"]["category"]) == ("CC BY 4.0", 5, "Toys")
        assert edited["kwargs"]["bounds"][1] == pytest.approx([0.1, 0.07, 0.09])
        assert entries["box"]["kwargs"]["mass"] == pytest.approx(0.2 * 0.14 * 0.18)
        assert entries["box"]["license"] == entries["new"]["license"] == expected_license
        assert list(result.skipped) == [str(meshes / "deleted.stl")]


def test_foreign_files_survive(meshes, output_directory):
    mvkubric.import_assets(meshes, output_directory)
    names = ["notes.txt", "tall.tar.gz", "contact-sheet-1.jpg", "contact-sheet-2.jpg", ".paper.draft.md"]
    write_files(output_directory, dict.fromkeys(names, "mine"))
    TALL_BOX.export(meshes / "tall.stl")
    result = mvkubric.import_assets(meshes, output_directory)
    assert [(output_directory / name).read_bytes() for name in names] == [b"mine"] * len(names)
    entry = read_entries(output_directory)["tall"]
    assert hash_files(output_directory, entry["path"]) == {entry["path"]: entry["sha256"]}
    (sheet,) = result.sheets
    assert np.array(Image.open(sheet)).shape[1] == 2 * 192


def test_symlinked_directories_are_imported_once(meshes, output_directory, tmp_path):
    write_textured_box(tmp_path / "disk")
    (meshes / "scans").symlink_to(tmp_path / "disk")
    (tmp_path / "disk/loop").symlink_to(tmp_path / "disk")
    (meshes / "parent").symlink_to(tmp_path)
    (meshes / "alias.stl").symlink_to("box.stl")
    expected_files = {"box": "box.stl", "scans_visual": "scans/visual.obj"}
    result = mvkubric.import_assets(meshes, output_directory)
    assert get_files_by_id(output_directory) == expected_files
    assert sorted(result.skipped) == [str(meshes / name) for name in ("alias.stl", "parent", "scans/loop")]

    (meshes / "another").symlink_to(tmp_path / "disk")
    result = mvkubric.import_assets(meshes, output_directory)
    assert get_files_by_id(output_directory) == expected_files
    assert f"duplicate of {meshes / 'scans'}" in result.skipped[str(meshes / "another")]


def test_paths_that_cannot_be_imported_are_reported(meshes, output_directory):
    (meshes / "dangling").symlink_to("nowhere")
    (meshes / "circular.obj").symlink_to("circular.obj")
    os.mkfifo(meshes / "pipe.stl")
    write_files(meshes, {"chair.FBX": "", ".hidden.stl": "", "._box.stl": "", "notes.txt": "", ".git/x.obj": ""})
    result = mvkubric.import_assets(meshes, output_directory)
    expected_names = [".hidden.stl", "chair.FBX", "circular.obj", "dangling", "pipe.stl"]
    assert sorted(result.skipped) == [str(meshes / name) for name in expected_names]


def test_unreadable_directories_are_reported(meshes, output_directory):
    modes = {"closed": 0o000, "listable": 0o444}
    for name, mode in modes.items():
        write_textured_box(meshes / name)
        (meshes / name).chmod(mode)
    # File permissions apply to root only without these capabilities.
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    result = run_cli("assets", "import", meshes, "--out", output_directory, prefix=prefix)
    for name in modes:
        (meshes / name).chmod(0o755)
    assert result.returncode == 0, result.stderr
    for name in modes:
        assert f"{meshes / name}: it cannot be read: Permission denied" in result.stderr


def test_output_inside_the_input_directory_is_not_imported(meshes):
    mvkubric.import_assets(meshes, meshes / "out")
    TALL_BOX.export(meshes / "out/copy.stl")
    result = mvkubric.import_assets(meshes, meshes / "out")
    assert (result.ids, result.skipped) == (["box"], {})
    with pytest.raises(mvkubric.MvkubricError, match="choose another"):
        mvkubric.import_assets(meshes, meshes)


def test_another_input_directory_is_refused_but_a_moved_one_is_accepted(meshes, output_directory, tmp_path):
    mvkubric.import_assets(meshes, output_directory)
    expected_files = hash_files(output_directory, "*")
    other_directory = shutil.copytree(meshes, tmp_path / "other")
    with pytest.raises(mvkubric.MvkubricError, match="neither empty nor"):
        mvkubric.import_assets(other_directory, output_directory)
    shutil.rmtree(meshes)
    mvkubric.import_assets(other_directory, output_directory)
    assert hash_files(output_directory, "*") == expected_files


def test_dataset_grows_identically_after_files_are_added_changed_and_removed(
    meshes, output_directory, recipe, tmp_path
):
    TALL_BOX.export(meshes / "tall.stl")
    manifest_path = mvkubric.import_assets(meshes, output_directory).manifest
    arguments = [f"--set=assets.objects={manifest_path}", "--set=objects.thrown={count: 5, spread: 4}"]
    run_generate(recipe, tmp_path / "dataset", "--scenes", "train=1-2", "--keep", "trials", *arguments)
    expected_labels = hash_label_files(tmp_path / "dataset")
    shutil.rmtree(tmp_path / "dataset/train/2")

    (meshes / "tall.stl").rename(meshes / "added.stl")
    trimesh.creation.icosphere(1).export(meshes / "box.stl")
    mvkubric.import_assets(meshes, output_directory)
    run_generate(recipe, tmp_path / "dataset", "--scenes", "train=1-2", "--keep", "trials", *arguments)
    assert hash_label_files(tmp_path / "dataset") == expected_labels


def test_format_1_source_keeps_its_archive_and_its_dataset_grows(format1):
    source_directory = format1 / "imported_assets"
    expected_archives = hash_files(source_directory, "*.tar.gz")
    (source_directory / ".mvkubric/import-of-assets.yaml").write_text(f"source: {format1 / 'meshes'}\n")
    TALL_BOX.export(format1 / "meshes/box.ply")
    result = mvkubric.import_assets(format1 / "meshes", source_directory)
    assert get_files_by_id(source_directory).get("box") == "box.stl"
    assert hash_files(source_directory, "box.*") == expected_archives
    assert json.loads(result.manifest.read_text())["earlier_asset_ids"] == [["box"]]

    arguments = ["--scenes", "train=1-3", "--keep", "trials", f"--set=assets.objects={result.manifest}"]
    run_generate(format1 / "assets/tiny.yaml", format1 / "imported_dataset", *arguments)
    object_ids = [set(trial.metadata.provenance["objects"]) for trial in mvkubric.open(format1 / "imported_dataset")]
    assert object_ids == [{"box"}] * 3
