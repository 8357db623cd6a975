"""`verify --repair`."""

import shutil

import pytest
import trimesh
import yaml

import mvkubric
from support.cli import get_cli_error
from support.files import hash_files


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 4
    path.write_bytes(content)


def test_repair_renders_only_the_trial_without_an_intact_copy(dataset, dataset_copy):
    shard = next(dataset_copy.glob("data/train-*.tar"))
    flip_bit(shard, shard.read_bytes().rindex(b"fps: 12.0") + 6)
    shutil.rmtree(dataset_copy / "train")
    flip_bit(dataset_copy / "test/1/trial/img/view_0/img000000.png", 300)
    assert {str(fault.scene) for fault in mvkubric.verify(dataset_copy).faults} == {"train/3", "test/1"}
    reports = []
    assert not mvkubric.verify(dataset_copy, repair=True, progress=reports.append).faults
    assert [report.total for report in reports if report.note == "Checking the assets."] == [1]
    # train/2 has no fault, so it is not unpacked.
    expected = {name: digest for name, digest in hash_files(dataset, "**/*").items() if not name.startswith("train/2/")}
    assert hash_files(dataset_copy, "**/*") == expected
    assert not (dataset_copy / ".mvkubric/repair").exists()


@pytest.mark.parametrize("damage", ["truncated shard", "shard manifest", "checksum list", "copied trial", "metadata"])
def test_repair_from_intact_copy_needs_no_assets(dataset, dataset_copy, damage):
    shard = next(dataset_copy.glob("data/train-*.tar"))
    if damage == "truncated shard":
        shard.write_bytes(shard.read_bytes()[:5000])
    elif damage == "shard manifest":
        shard.with_suffix(".json").write_text("{")
    elif damage == "checksum list":
        checksums = dataset_copy / "SHA256SUMS"
        checksums.write_text("0" * 64 + checksums.read_text()[64:])
    elif damage == "copied trial":
        shutil.copytree(dataset_copy / "train/2", dataset_copy / "train/3", dirs_exist_ok=True)
    else:
        (dataset_copy / "train/3/trial/metadata.yaml").unlink()
    assert mvkubric.verify(dataset_copy).faults
    assert not mvkubric.verify(dataset_copy, repair=True, overrides={"assets.hdris": "absent.json"}).faults
    assert hash_files(dataset_copy, "**/*") == hash_files(dataset, "**/*")


def test_lost_scene_is_a_fault_and_repair_without_assets_changes_nothing(dataset_copy):
    shutil.rmtree(dataset_copy / "data")
    shutil.rmtree(dataset_copy / "train/2")
    (dataset_copy / "train/3/trial/metadata.yaml").unlink()
    expected = hash_files(dataset_copy, "**/*")
    damaged_files = [fault.file for fault in mvkubric.verify(dataset_copy).faults]
    assert damaged_files == [f"{dataset_copy}/train/2", f"{dataset_copy}/train/3/trial/metadata.yaml"]
    with pytest.raises(mvkubric.MvkubricError, match=r"absent\.json"):
        mvkubric.verify(dataset_copy, repair=True, overrides={"assets.hdris": "absent.json"})
    assert hash_files(dataset_copy, "**/*") == expected


def test_published_dataset_is_not_repaired(published_dataset):
    flip_bit(published_dataset / "data/train-00000.tar", -1)
    expected = hash_files(published_dataset, "**/*")
    with pytest.raises(mvkubric.MvkubricError, match="no recipe"):
        mvkubric.verify(published_dataset, repair=True)
    assert hash_files(published_dataset, "**/*") == expected


def test_repair_refuses_scene_that_differs_from_surviving_labels(format1):
    """The manifest no longer describes the trial, as after `extend` with other assets in release 0.2.0."""
    root = format1 / "imported_dataset"
    manifest = yaml.safe_load((root / "dataset.yaml").read_text())
    manifest["recipe"]["physics"]["gravity"] = 5.0
    (root / "dataset.yaml").write_text(yaml.safe_dump(manifest))
    (root / "train/1/trial/img/view_0/img000000.png").unlink()
    expected = hash_files(root, "**/*")
    settings = [f"--set=assets.objects={format1}/imported_assets/manifest.json"]
    settings.append(f"--set=assets.hdris={format1}/assets/hdris.json")
    assert "train/1 cannot be repaired" in get_cli_error("verify", root, "--repair", *settings)
    assert hash_files(root, "**/*") == expected


def test_dataset_keeps_its_scenes_after_its_source_gains_an_asset(recipe, tmp_path):
    meshes, source, root, extended = (tmp_path / name for name in ("meshes", "source", "dataset", "extended"))
    meshes.mkdir()
    trimesh.creation.box((1, 0.7, 0.5)).export(meshes / "box.stl")
    overrides = {"assets.objects": mvkubric.import_assets(meshes, source).manifest}
    mvkubric.generate(recipe, root, overrides=overrides)
    trimesh.creation.icosphere(1).export(meshes / "ball.stl")
    mvkubric.import_assets(meshes, source)

    mvkubric.extend(root, extended, cameras=3, keep="trials")
    expected = hash_files(extended)
    (extended / "train/1/trial/img/view_0/img000000.png").unlink()
    assert not mvkubric.verify(extended, repair=True).faults
    assert hash_files(extended) == expected

    reports = []
    mvkubric.generate(recipe, root, scenes="train=1-9", overrides=overrides, prepare_only=True, progress=reports.append)
    assert list(yaml.safe_load((root / "dataset.yaml").read_text())["assets"]["objects"]["used"]) == ["box"]
    assert any("1 newer ones are not used" in str(report.note) for report in reports)
