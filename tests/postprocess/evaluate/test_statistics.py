"""The statistics of `mvkubric report --json`."""

import json

import numpy as np
import pytest

import mvkubric
from support.cli import run_cli


def test_coverage_counts_cameras_in_numeric_order(twelve_camera_dataset):
    statistics = json.loads(run_cli("report", twelve_camera_dataset, "--json", "--scenes", "train=2").stdout)

    visible = np.load(twelve_camera_dataset / "train/2/trial/pose3d.npz")["vis"][0]
    columns_of_first_three_cameras = [0, 1, 4]  # The text order is 0, 1, 10, 11, 2.
    assert statistics["seen_by_one"][2] == pytest.approx(visible[..., columns_of_first_three_cameras].any(2).mean())
    assert statistics["seen_by_two"][0] == 0
    assert statistics["seen_by_two"][11] == pytest.approx((visible.sum(axis=2) > 1).mean())


def test_nan_position_gives_valid_json_and_a_page(format1, tmp_path):
    tracks_path = format1 / "dataset/train/2/trial/pose3d.npz"
    arrays = dict(np.load(tracks_path))
    arrays["pose"][0, 1, 0] = np.nan
    np.savez(tracks_path, **arrays)

    result = run_cli("report", format1 / "dataset", "--json")

    test_trial, train_trial = json.loads(result.stdout, parse_constant=pytest.fail)["trials"]
    assert test_trial["path_length"] > 0
    assert train_trial["path_length"] is None
    mvkubric.report(format1 / "dataset", tmp_path / "page.html", scenes="train")
    assert "Mean path length" not in (tmp_path / "page.html").read_text()
