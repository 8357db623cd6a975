"""`mvkubric score`, with predictions made from the evaluation files."""

import json
import shutil

import numpy as np
import pytest
import yaml

import mvkubric
from support.cli import get_cli_error, run_cli

TEXT_ORDER = [0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9]
EVALUATION_FILE = "test/1/trial/pose3d_cached.npz"


@pytest.fixture
def truth(twelve_camera_dataset):
    """The `pose` (frames, 512, 3) and `vis` (frames, 512, 12) of test/1, with the cameras in numeric order."""
    with np.load(twelve_camera_dataset / EVALUATION_FILE) as arrays:
        return {"pose": arrays["pose"][0], "vis": arrays["vis"][0][..., np.argsort(TEXT_ORDER)]}


def assert_perfect_score(score, expected_cameras):
    assert score.cameras == tuple(expected_cameras)
    assert score.groups["all"].average_jaccard == 100
    assert score.groups["all"].occlusion_accuracy == 100


def test_score_of_constant_offset(twelve_camera_dataset, truth, tmp_path):
    positions = np.add(truth["pose"], (0.15, 0, 0))
    np.savez(tmp_path / "1.npz", pose=positions[None], vis=truth["vis"][None, ..., :4].any(axis=3))

    score = json.loads(run_cli("score", twelve_camera_dataset, tmp_path, "--json").stdout)

    assert score["cameras"] == [0, 1, 2, 3]
    assert not score["published_scenes"]
    expected = {"average_jaccard": 60, "position_accuracy": 60, "occlusion_accuracy": 100, "median_error": 0.15}
    assert {key: score["groups"]["all"][key] for key in expected} == pytest.approx(expected)
    assert mvkubric.score(twelve_camera_dataset, tmp_path, cameras="0").groups["all"].occlusion_accuracy < 100
    assert "cannot be compared" in run_cli("score", twelve_camera_dataset, tmp_path).stdout


@pytest.mark.parametrize("cameras", [[0, 1], [0, 1, 2, 3], [11, 2, 7, 10], range(6), range(12), TEXT_ORDER])
def test_perfect_tracker_scores_100_with_its_cameras_named(twelve_camera_dataset, truth, tmp_path, cameras):
    np.savez(tmp_path / "1.npz", pose=truth["pose"], vis=truth["vis"][..., cameras])

    assert_perfect_score(mvkubric.score(twelve_camera_dataset, tmp_path, cameras=sorted(cameras)), sorted(cameras))


@pytest.mark.parametrize("cameras", [range(4), range(12), TEXT_ORDER])
def test_camera_axis_of_default_or_all_cameras_needs_no_option(twelve_camera_dataset, truth, tmp_path, cameras):
    np.savez(tmp_path / "1.npz", pose=truth["pose"], vis=truth["vis"][..., cameras])

    assert_perfect_score(mvkubric.score(twelve_camera_dataset, tmp_path), sorted(cameras))


@pytest.mark.parametrize(("column_count", "cameras"), [(1, None), (2, None), (6, None), (2, "0-3"), (4, "0-5")])
def test_camera_axis_of_unknown_cameras_is_refused(twelve_camera_dataset, truth, tmp_path, column_count, cameras):
    np.savez(tmp_path / "1.npz", pose=truth["pose"], vis=truth["vis"][..., :column_count])

    with pytest.raises(mvkubric.MvkubricError, match=f"camera axis of length {column_count}.*--cameras"):
        mvkubric.score(twelve_camera_dataset, tmp_path, cameras=cameras)


@pytest.mark.parametrize("order", [range(12), TEXT_ORDER])
def test_columns_are_selected_only_if_both_orders_agree(twelve_camera_dataset, truth, tmp_path, order):
    np.savez(tmp_path / "1.npz", pose=truth["pose"], vis=truth["vis"][..., order])

    assert_perfect_score(mvkubric.score(twelve_camera_dataset, tmp_path, cameras="0-1"), [0, 1])
    with pytest.raises(mvkubric.MvkubricError, match="numeric order or in the text order"):
        mvkubric.score(twelve_camera_dataset, tmp_path, cameras="0-3")


def test_scenes_with_different_camera_axes_are_refused(twelve_camera_dataset, truth, tmp_path):
    for scene_id, column_count in [(1, 4), (2, 12)]:
        shutil.copytree(twelve_camera_dataset / "test/1", tmp_path / f"dataset/test/{scene_id}")
        np.savez(tmp_path / f"{scene_id}.npz", pose=truth["pose"], vis=truth["vis"][..., :column_count])

    with pytest.raises(mvkubric.MvkubricError, match=r"2\.npz would be scored against cameras 0-11.*against 0-3"):
        mvkubric.score(tmp_path / "dataset", tmp_path)


def test_cameras_without_published_visibility_are_refused(twelve_camera_dataset, truth, tmp_path):
    # As in the published dataset, the evaluation file has visibility for cameras 0-3 only.
    dataset = tmp_path / "dataset"
    trial = shutil.copytree(twelve_camera_dataset / "test/1/trial", dataset / "test/1/trial")
    metadata = yaml.safe_load((trial / "metadata.yaml").read_text())
    for key in ("provenance", "evaluation", "format_version"):
        metadata.pop(key, None)
    (trial / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    (trial / "SHA256SUMS").unlink(missing_ok=True)
    arrays = dict(np.load(dataset / EVALUATION_FILE))
    arrays["vis"] &= np.array(TEXT_ORDER) < 4
    np.savez(dataset / EVALUATION_FILE, **arrays)
    np.savez(tmp_path / "1.npz", pose=truth["pose"], vis=truth["vis"][..., :6])

    with pytest.raises(mvkubric.MvkubricError, match="no visibility for cameras 4-5"):
        mvkubric.score(dataset, tmp_path, cameras="0-5")


@pytest.mark.parametrize("lost_position", [np.nan, np.inf, 1e300])
def test_lost_tracks_score_zero_in_valid_json(published_dataset, tmp_path, lost_position):
    np.savez(tmp_path / "1.npz", pose=np.full((4, 512, 3), lost_position), vis=np.ones((4, 512)))

    result = run_cli("score", published_dataset, tmp_path, "--json")

    score = json.loads(result.stdout, parse_constant=pytest.fail)
    assert score["published_scenes"]
    assert score["groups"]["all"]["average_jaccard"] == 0
    assert score["groups"]["all"]["median_error"] is None
    assert "Warning" not in result.stderr


@pytest.mark.parametrize("logit", [-3.0, 3.0, np.inf])
def test_logits_are_refused_beside_nan(twelve_camera_dataset, truth, tmp_path, logit):
    visibility = np.full((4, 512), logit)
    visibility[0, 0] = np.nan
    np.savez(tmp_path / "1.npz", pose=truth["pose"], vis=visibility)

    with pytest.raises(mvkubric.MvkubricError, match="not logits"):
        mvkubric.score(twelve_camera_dataset, tmp_path)


def test_nan_visibility_is_accepted_only_before_the_query(twelve_camera_dataset, truth, tmp_path):
    visibility = np.where(np.isnan(truth["pose"][..., 0]), np.nan, truth["vis"][..., :4].any(axis=2))
    assert np.isnan(visibility).any()
    np.savez(tmp_path / "1.npz", pose=truth["pose"], vis=visibility)
    assert_perfect_score(mvkubric.score(twelve_camera_dataset, tmp_path), range(4))

    visibility[3, 7] = np.nan
    np.savez(tmp_path / "1.npz", pose=truth["pose"], vis=visibility)
    with pytest.raises(mvkubric.MvkubricError, match="NaN in vis at frame 3 of track 7"):
        mvkubric.score(twelve_camera_dataset, tmp_path)


def test_empty_camera_axis_is_refused(twelve_camera_dataset, truth, tmp_path):
    np.savez(tmp_path / "1.npz", pose=truth["pose"], vis=truth["vis"][..., :0])

    assert "camera axis is empty" in get_cli_error("score", twelve_camera_dataset, tmp_path)


def test_missing_and_malformed_files_are_refused(twelve_camera_dataset, truth, tmp_path):
    with pytest.raises(mvkubric.MvkubricError, match=r"1\.npz is missing"):
        mvkubric.score(twelve_camera_dataset, tmp_path)

    np.savez(tmp_path / "1.npz", pose=truth["pose"])
    with pytest.raises(mvkubric.MvkubricError, match="`pose` and `vis`"):
        mvkubric.score(twelve_camera_dataset, tmp_path)

    np.savez(tmp_path / "1.npz", **truth)
    with pytest.raises(mvkubric.MvkubricError, match=r"must be \(4, 100, 3\)"):
        mvkubric.score(twelve_camera_dataset, tmp_path, small=True)
