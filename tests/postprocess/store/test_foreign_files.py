"""No command removes or changes a file that mvkubric did not write."""

import os
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import mvkubric
from support.cli import get_cli_error
from support.files import hash_files

SCENES = "test=1,train=2-3"
FRAME = "train/2/trial/img/view_0/img000001.png"
# Ordinary names, and names that resemble ours.
FOREIGN_NAMES = [
    *("notes.txt", "predictions.npz", "résumé 1.csv", ".paper.draft.md", ".paper.20240101.draft.md", ".hidden"),
    *("train-000007-000009.json", "objects.npz", "backup.tar.gz", "train-a-b-c.gz", "my results/scores.json"),
]
EDITABLE_NAMES = ["README.md", "LICENSE", "index.csv", "SHA256SUMS"]


def plant_foreign_files(root, seed):
    """Write files into every directory but those of frames, edit our text files, and return the contents by path."""
    rng = random.Random(seed)
    directories = [root, *(path for path in sorted(root.rglob("*")) if path.is_dir())]
    contents = {}
    for directory in directories:
        if ".mvkubric" in directory.parts or directory.name.startswith("view_") or directory.name in ("img", "depth"):
            continue
        for name in rng.sample(FOREIGN_NAMES, 5):
            contents[directory / name] = rng.randbytes(40)
    for name in rng.sample(EDITABLE_NAMES, 3):
        if (root / name).is_file():
            contents[root / name] = (root / name).read_bytes() + b"# An edit.\n"
    for path, content in contents.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    return contents


def assert_unchanged(contents, command):
    changed_paths = [path for path, content in contents.items() if not path.is_file() or path.read_bytes() != content]
    assert not changed_paths, f"after {command}"


@pytest.mark.parametrize("seed", range(4))
def test_pack_and_repair_keep_foreign_files(dataset, dataset_copy, seed):
    contents = plant_foreign_files(dataset_copy, seed)
    (dataset_copy / FRAME).unlink()
    assert not mvkubric.verify(dataset_copy, repair=True).faults
    assert_unchanged(contents, "repair from a shard")

    for shard_file in dataset_copy.glob("data/*-00000[12]-*"):
        shard_file.unlink()
    mvkubric.pack(dataset_copy, keep="shards", shard_size="100kB")
    assert_unchanged(contents, "pack --keep shards")
    assert not list(dataset_copy.glob("*/*/trial/**/*.png"))
    assert not mvkubric.verify(dataset_copy).faults
    assert all("notes.txt" not in trial.files.list_names() for trial in mvkubric.open(dataset_copy))

    mvkubric.pack(dataset_copy, keep="both")
    mvkubric.preview(dataset_copy)
    assert_unchanged(contents, "pack --keep both, and preview")
    assert hash_files(dataset).items() <= hash_files(dataset_copy).items()


@pytest.mark.needs_generate_extra
def test_generate_and_rendering_repair_keep_foreign_files(recipe, dataset_copy):
    (dataset_copy / "train/4/trial").mkdir(parents=True)
    contents = plant_foreign_files(dataset_copy, 4)
    for shard_file in dataset_copy.glob("data/train-000002-*"):
        shard_file.unlink()
    (dataset_copy / FRAME).unlink()
    assert not mvkubric.verify(dataset_copy, repair=True).faults
    assert_unchanged(contents, "repair by rendering")

    mvkubric.generate(recipe, dataset_copy, scenes="test=1,train=2-4", keep="shards")
    assert_unchanged(contents, "generate")
    assert mvkubric.verify(dataset_copy).trials == 4
    current_readme = max(dataset_copy.glob("*README.md"), key=lambda path: len(path.name))
    assert "| train | 3 |" in current_readme.read_text()


@pytest.mark.needs_generate_extra
def test_extend_keeps_foreign_files(dataset, tmp_path):
    root = tmp_path / "extended"
    mvkubric.extend(dataset, root, cameras=3, scenes="train=2")
    contents = plant_foreign_files(root, 5)
    mvkubric.extend(dataset, root, cameras=3, scenes="train=2", keep="shards")
    assert_unchanged(contents, "extend")


@pytest.mark.parametrize("cameras", ["0", "1"])
def test_subset_keeps_foreign_files(dataset, tmp_path, cameras):
    root = tmp_path / "subset"
    mvkubric.subset(dataset, root, cameras=cameras, scenes="train=2", keep="both")
    contents = plant_foreign_files(root, int(cameras))
    mvkubric.subset(dataset, root, cameras=cameras, keep="shards")
    assert_unchanged(contents, "subset")
    assert len(mvkubric.open(root)) == 3


@pytest.mark.parametrize("export_format", ["mvtracker", "vlbm", "flock4d", "wai", "cotracker3", "tapvid3d"])
def test_export_keeps_foreign_files(dataset, tmp_path, export_format):
    root = tmp_path / "export"
    mvkubric.export(dataset, root, format=export_format, scenes="train=2")
    contents = plant_foreign_files(root, len(export_format))
    assert mvkubric.export(dataset, root, format=export_format).written
    assert_unchanged(contents, "export")


def test_import_keeps_foreign_files(dataset, tmp_path):
    mvkubric.export(dataset, tmp_path / "raw", format="mvtracker", scenes="train=2")
    mvkubric.import_scenes(tmp_path / "raw", tmp_path / "imported")
    contents = plant_foreign_files(tmp_path / "imported", 6)
    mvkubric.export(dataset, tmp_path / "raw", format="mvtracker")
    assert len(mvkubric.import_scenes(tmp_path / "raw", tmp_path / "imported", keep="shards").scenes) == 3
    assert_unchanged(contents, "import")


@pytest.mark.needs_generate_extra
def test_asset_import_keeps_foreign_files(format1, tmp_path):
    mvkubric.import_assets(format1 / "meshes", tmp_path / "source")
    contents = plant_foreign_files(tmp_path / "source", 7)
    shutil.copyfile(format1 / "meshes/box.stl", format1 / "meshes/crate.stl")
    assert mvkubric.import_assets(format1 / "meshes", tmp_path / "source").ids == ["box", "crate"]
    assert_unchanged(contents, "assets import")


@pytest.mark.parametrize("linked_path", ["train", "train/2", "train/2/trial/img"])
def test_commands_do_not_change_another_dataset_through_a_link(dataset, dataset_copy, tmp_path, linked_path):
    root = shutil.copytree(dataset, tmp_path / "v2")
    shutil.rmtree(root / linked_path)
    (root / linked_path).symlink_to(os.path.relpath(dataset_copy / linked_path, (root / linked_path).parent))
    assert "is a link" in get_cli_error("pack", root, "--keep", "shards")
    assert hash_files(dataset_copy) == hash_files(dataset)

    (dataset_copy / FRAME).write_bytes(b"their damage")
    assert "link into another dataset" in get_cli_error("verify", root, "--repair")
    assert (dataset_copy / FRAME).read_bytes() == b"their damage"


@pytest.mark.needs_generate_extra
def test_generate_refuses_split_of_another_dataset_before_rendering(recipe, dataset, dataset_copy, tmp_path):
    root = shutil.copytree(dataset, tmp_path / "v2", ignore=shutil.ignore_patterns("train"))
    (root / "train").symlink_to(dataset_copy / "train")
    assert "link into another dataset" in get_cli_error("generate", recipe, "--out", root, "--scenes", "train=9")
    assert not (dataset_copy / "train/9").exists()


@pytest.mark.needs_generate_extra
def test_split_may_be_on_another_file_system(recipe, dataset, dataset_copy):
    mvkubric.pack(dataset_copy, keep="shards")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other_directory:
        assert Path(other_directory).stat().st_dev != dataset_copy.stat().st_dev
        (dataset_copy / "train").rmdir()
        (dataset_copy / "train").symlink_to(other_directory)
        mvkubric.generate(recipe, dataset_copy, scenes="test=1,train=2-4", keep="both")
        assert sorted(path.name for path in Path(other_directory).glob("[0-9]*")) == ["2", "3", "4"]
        assert not mvkubric.verify(dataset_copy).faults
        mvkubric.pack(dataset_copy, keep="shards")
        assert not list(Path(other_directory).glob("[0-9]*"))
    assert len(mvkubric.open(dataset_copy)) == 4


@pytest.mark.needs_generate_extra
def test_edited_manifest_is_copied_before_it_is_rewritten(format1):
    manifest_path = format1 / "dataset/dataset.yaml"
    edited_text = "# For the paper.\n" + manifest_path.read_text()
    manifest_path.write_text(edited_text)
    mvkubric.generate(format1 / "assets/tiny.yaml", format1 / "dataset", scenes="train=3", prepare_only=True)
    assert [path.read_text() for path in (format1 / "dataset").glob("dataset.edited-*.yaml")] == [edited_text]


def test_repair_keeps_users_tar_file_and_its_json(dataset_copy):
    (dataset_copy / "notes.txt").write_text("Two samples.")
    subprocess.run(["tar", "-cf", "data/sample.tar", "train/2", "notes.txt"], cwd=dataset_copy, check=True)
    (dataset_copy / "data/sample.json").write_text('{"purpose": "review"}')
    contents = {path: path.read_bytes() for path in dataset_copy.glob("data/sample.*")}
    (dataset_copy / "test/1/trial/img/view_0/img000001.png").unlink()
    mvkubric.verify(dataset_copy, repair=True)
    assert_unchanged(contents, "repair")
    assert (dataset_copy / "test/1/trial/img/view_0/img000001.png").is_file()
    assert mvkubric.status(dataset_copy).done == 3


@pytest.mark.needs_generate_extra
def test_repair_keeps_a_copy_of_users_checksum_file_in_format1_trial(format1):
    root = format1 / "dataset"
    shutil.rmtree(root / "data")
    users_checksums = f"{'0' * 64}  predictions.npz\n"
    (root / "train/2/trial/SHA256SUMS").write_text(users_checksums)
    (root / FRAME).unlink()
    overrides = {f"assets.{kind}": format1 / f"assets/{kind}.json" for kind in ("objects", "hdris")}
    assert not mvkubric.verify(root, repair=True, overrides=overrides).faults
    assert [path.read_text() for path in root.glob("train/2/trial/SHA256SUMS.edited-*")] == [users_checksums]
