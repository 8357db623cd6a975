"""Reading generated datasets. `test_format1_reading.py` has the tests that need no generated dataset."""

import multiprocessing
import shutil

import numpy as np
import pytest
from PIL import Image

import mvkubric
from support.card import read_view

# As text, view_10 sorts before view_2, so their columns in `vis` are not their indices.
SELECTION = {"cameras": [10, 2], "frames": [3, 1]}
VIS_COLUMNS = {"view_10": 2, "view_2": 4}


def assert_selection_matches_card(trial, trial_directory):
    """Assert that `trial`, opened with `SELECTION`, has the values in the loose files of `trial_directory`."""
    frames = SELECTION["frames"]
    arrays = dict(np.load(trial_directory / "pose3d.npz"))
    tracks = trial.tracks()
    pixels, z = trial.project(tracks.positions)
    np.testing.assert_array_equal(tracks.positions, arrays["pose"][0, frames])
    for view_index, (view_name, column) in enumerate(VIS_COLUMNS.items()):
        intrinsics, extrinsics, expected_depths = read_view(trial_directory, view_name)
        expected_image = Image.open(trial_directory / "img" / view_name / "img000003.png").convert("RGB")
        homogeneous_pixels = (tracks.positions @ extrinsics[:3, :3].T + extrinsics[:3, 3]) @ intrinsics.T
        np.testing.assert_allclose(trial.depths()[view_index], expected_depths[frames], atol=1e-5)
        np.testing.assert_array_equal(trial.images()[view_index, 0], expected_image)
        np.testing.assert_array_equal(tracks.visible[..., view_index], arrays["vis"][0, frames, :, column])
        np.testing.assert_allclose(z[:, :, view_index], homogeneous_pixels[..., 2])
        np.testing.assert_allclose(pixels[:, :, view_index], homogeneous_pixels[..., :2] / homogeneous_pixels[..., 2:])


def test_loose_trials_and_shards_match_card(twelve_camera_dataset, tmp_path):
    packed_root = shutil.copytree(
        twelve_camera_dataset, tmp_path / "packed", ignore=shutil.ignore_patterns("train", "test")
    )
    for root in (twelve_camera_dataset, packed_root):
        trials = mvkubric.open(root, **SELECTION)
        assert list(map(str, trials.keys)) == ["test/1", "train/2", "train/3"]
        assert_selection_matches_card(trials["train/3"], twelve_camera_dataset / "train/3/trial")


def test_published_shards_match_card_and_lack_side_files(published_dataset, tmp_path):
    shutil.unpack_archive(published_dataset / "data/train-00000.tar", tmp_path, filter="data")
    trials = mvkubric.open(published_dataset, scenes="train", **SELECTION)
    assert len(trials) == 2
    for trial in trials:
        assert_selection_matches_card(trial, tmp_path / str(trial.key) / "trial")
    assert mvkubric.open(published_dataset)["test/1"].evaluation_tracks(small=True).positions.shape == (4, 100, 3)
    with pytest.raises(mvkubric.MvkubricError, match="side files"):
        trials[0].surface_tracks()


def test_layers_have_documented_shapes_and_dtypes(moving_camera_dataset):
    trial = mvkubric.open(moving_camera_dataset, cameras=[1], frames=[4, 0])[0]
    arrays = {"segmentation": trial.segmentation(), "flow": trial.flow(), "normals": trial.normals(), **trial.objects()}
    assert arrays.pop("assets").shape == (3,)
    assert {name: (array.shape, array.dtype) for name, array in arrays.items()} == {
        "segmentation": ((1, 2, 72, 96), np.uint16),
        "flow": ((1, 2, 72, 96, 2), np.float32),
        "normals": ((1, 2, 72, 96, 3), np.float32),
        "instance_ids": ((3,), np.int64),
        "scales": ((3,), np.float64),
        "poses": ((2, 3, 4, 4), np.float64),
        "boxes_3d": ((2, 3, 8, 3), np.float64),
        "boxes_2d": ((2, 3, 1, 4), np.float32),
    }


def test_samples_have_requested_track_count_in_every_process(dataset):
    trials = mvkubric.open(dataset)
    usable_counts = [np.sum(trial.tracks().visible.any(axis=2).sum(axis=0) >= 2) for trial in trials]
    track_count = min(usable_counts) + 1  # So that one trial must be replaced.
    samples = mvkubric.Samples(trials, tracks=track_count)
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        worker_samples = pool.map(samples.__getitem__, range(3))
    for index, sample in enumerate(worker_samples):
        np.testing.assert_equal(sample, samples[index])
        assert len(np.unique(sample["positions"][0], axis=0)) == track_count
        assert sample["visible"][sample["queries"], np.arange(track_count)].any(axis=1).all()


def test_static_samples_include_floor_points(dataset):
    sample = mvkubric.Samples(mvkubric.open(dataset), 500, static=True)[0]
    assert (sample["positions"][..., 2] == 0).all(axis=0).any()


def test_unreachable_track_count_is_refused(dataset):
    with pytest.raises(mvkubric.MvkubricError, match=r"tracks is 5000.*ask for fewer"):
        mvkubric.Samples(mvkubric.open(dataset), 5000)[0]
