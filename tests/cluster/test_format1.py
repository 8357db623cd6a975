"""Datasets that release 0.2.0 wrote can be grown, extended and repaired."""

import shutil

import numpy as np
import yaml

import mvkubric
from support.files import hash_files


def get_asset_overrides(format1):
    return {"assets.objects": format1 / "assets/objects.json", "assets.hdris": format1 / "assets/hdris.json"}


def assert_same_labels(trial, expected_trial):
    assert np.array_equal(trial.tracks().positions, expected_trial.tracks().positions)
    assert np.array_equal(trial.surface_tracks().visible, expected_trial.surface_tracks().visible)
    assert np.array_equal(trial.depths(), expected_trial.depths())
    assert abs(trial.images().astype(float) - expected_trial.images()).mean() < 0.2


def test_format1_dataset_grows_without_changing_its_trials(format1):
    root = format1 / "dataset"
    old_files = hash_files(root, "*/**/*")
    result = mvkubric.generate(format1 / "assets/tiny.yaml", root, scenes="test=1,train=2-3")
    assert list(map(str, result.made)) == ["train/3"]
    assert old_files.items() <= hash_files(root, "*/**/*").items()
    verification = mvkubric.verify(root)
    assert (verification.trials, verification.faults) == (3, [])
    # Its README and index were not edited, so they are updated in place.
    assert not [*root.glob("mvkubric-*"), *root.glob("dataset.edited-*")]
    assert "| train | 2 |" in (root / "README.md").read_text()
    assert "train/3/trial" in (root / "index.csv").read_text()


def test_format1_dataset_is_extended(format1, tmp_path):
    mvkubric.extend(format1 / "dataset", tmp_path / "extended", cameras=3, overrides=get_asset_overrides(format1))
    assert not mvkubric.verify(tmp_path / "extended").faults
    extended_trials = mvkubric.open(tmp_path / "extended", cameras="0-1")
    for expected_trial in mvkubric.open(format1 / "dataset"):
        assert_same_labels(extended_trials[expected_trial.key], expected_trial)


def test_format1_shard_of_builtin_assets_is_repaired(format1, tmp_path):
    root = format1 / "builtin_dataset"
    expected_trial = mvkubric.open(shutil.copytree(root, tmp_path / "original"))[0]
    (shard,) = root.glob("data/*.tar")
    content = bytearray(shard.read_bytes())
    content[content.index(b"img/view_0/img000001.png") + 1000] ^= 4
    shard.write_bytes(content)
    assert not mvkubric.verify(root, repair=True).faults
    assert_same_labels(mvkubric.open(root)[0], expected_trial)
    assert not [*root.glob("train/*"), *root.glob("mvkubric-*")]


def test_format1_subset_is_resumed(format1):
    record = format1 / "subset/.mvkubric/subset.yaml"
    record.write_text(yaml.safe_dump(yaml.safe_load(record.read_text()) | {"source": str(format1 / "dataset")}))
    old_files = hash_files(format1 / "subset", "**/*")
    mvkubric.subset(format1 / "dataset", format1 / "subset", cameras="1")
    assert old_files.items() <= hash_files(format1 / "subset", "**/*").items()
    verification = mvkubric.verify(format1 / "subset")
    assert (verification.trials, verification.faults) == (2, [])
