"""The optional layers of a dataset with moving cameras, against its tracks and depth."""

from dataclasses import dataclass

import numpy as np
import pytest
import yaml
from scipy.ndimage import map_coordinates, maximum_filter, minimum_filter

import mvkubric
from support.card import unproject_depth
from support.cli import run_cli
from support.files import hash_files


@dataclass(frozen=True)
class Observations:
    """Visible projections of surface points. `pixels` is (frames, points, views, 2); the rest are (observations,)."""

    pixels: np.ndarray
    frames: np.ndarray
    points: np.ndarray
    views: np.ndarray
    instance_ids: np.ndarray


@pytest.fixture(scope="module")
def trial(moving_camera_dataset):
    """The last five of a clip's six frames."""
    return mvkubric.open(moving_camera_dataset, frames="1-5")["train/5"]


@pytest.fixture(scope="module")
def observations(trial):
    """Those whose 3 x 3 pixels are inside the image and have no depth discontinuity."""
    tracks = trial.surface_tracks()
    depths = trial.depths()
    pixels, _ = trial.project(tracks.positions)
    window = (1, 1, 3, 3)
    is_smooth = maximum_filter(depths, window) - minimum_filter(depths, window) < 0.06 * depths
    is_usable = np.zeros_like(is_smooth)
    is_usable[..., 1:-1, 1:-1] = is_smooth[..., 1:-1, 1:-1]

    frames, points, views = np.nonzero(tracks.visible)
    columns, rows = pixels[frames, points, views].astype(int).T
    mask = is_usable[views, frames, rows, columns]
    return Observations(pixels, frames[mask], points[mask], views[mask], tracks.names[points[mask]].astype(int))


@pytest.fixture(scope="module")
def single_image_trial(moving_camera_dataset):
    return mvkubric.open(moving_camera_dataset, cameras=[1], frames=[3])["train/5"]


def unproject_single_image(trial):
    (camera,) = trial.cameras
    return unproject_depth(camera.intrinsics, camera.extrinsics[0], trial.depths()[0, 0])


def test_moving_cameras_have_per_frame_extrinsics_that_match_depth(moving_camera_dataset):
    trial_directory = moving_camera_dataset / "train/5/trial"
    metadata = yaml.safe_load((trial_directory / "metadata.yaml").read_text())
    intrinsics = np.array(metadata["intrinsic_matrices"]["view_0"])
    extrinsics = np.array(metadata["extrinsic_matrices"]["view_0"])
    assert metadata["moving_cams"] is True
    assert extrinsics.shape == (6, 4, 4)
    assert 0.2 <= metadata["shutter"] <= 1

    # The dataset card's loader assumes static cameras. It must raise an error instead of projecting incorrectly.
    positions = np.load(trial_directory / "pose3d.npz")["pose"][0, 0]
    with pytest.raises(ValueError, match="broadcast"):
        positions @ extrinsics[:3, :3].T + extrinsics[:3, 3]

    depths = mvkubric.open(moving_camera_dataset)["train/5"].depths()[0]
    for frame_extrinsics, depth in zip(extrinsics, depths, strict=True):
        heights = unproject_depth(intrinsics, frame_extrinsics, depth)[..., 2]
        assert heights.min() > -0.002
        assert np.mean(abs(heights) < 0.002) > 0.3
    assert not mvkubric.verify(moving_camera_dataset).faults


@pytest.mark.parametrize("step", [1, -1])
def test_flow_matches_projected_tracks(trial, observations, step):
    has_target = np.isin(observations.frames + step, range(len(trial.frames)))
    frames = observations.frames[has_target]
    points = observations.points[has_target]
    views = observations.views[has_target]
    on_body = observations.instance_ids[has_target] != 0
    source_pixels = observations.pixels[frames, points, views]
    expected_flow = observations.pixels[frames + step, points, views] - source_pixels

    flow_images = trial.flow(backward=step < 0)
    columns, rows = source_pixels.T - 0.5
    channels = np.moveaxis(np.nan_to_num(flow_images), -1, 0)
    flow = np.transpose([map_coordinates(channel, (views, frames, rows, columns), order=1) for channel in channels])
    assert on_body.sum() > 100
    assert np.linalg.norm(flow[on_body], axis=1).mean() > 1

    errors = np.linalg.norm(flow - expected_flow, axis=1)
    for mask in (on_body, ~on_body):
        assert np.median(errors[mask]) < 0.02
        assert np.quantile(errors[mask], 0.9) < 0.2
    assert np.isnan(flow_images[:, -1]).all() == (step > 0)


def test_segmentation_matches_track_instance_ids_in_every_view(trial, observations):
    columns, rows = observations.pixels[observations.frames, observations.points, observations.views].astype(int).T
    matches = trial.segmentation()[observations.views, observations.frames, rows, columns] == observations.instance_ids
    on_body = observations.instance_ids != 0
    assert len(set(observations.instance_ids)) > 2
    for view in (0, 1):
        assert matches[on_body & (observations.views == view)].mean() > 0.97
    assert matches[~on_body].mean() > 0.99


def test_normals_match_depth_gradients(single_image_trial):
    instance_ids = single_image_trial.segmentation()[0, 0]
    expected_normals = np.cross(*np.gradient(unproject_single_image(single_image_trial), axis=(0, 1)))
    expected_normals /= np.linalg.norm(expected_normals, axis=2, keepdims=True)
    cosines = (single_image_trial.normals()[0, 0] * expected_normals).sum(axis=2)
    is_interior = minimum_filter(instance_ids, 3) == maximum_filter(instance_ids, 3)
    assert np.median(cosines[is_interior & (instance_ids != 0)]) > 0.95
    assert np.quantile(cosines[is_interior & (instance_ids == 0)], 0.1) > 0.99


def test_boxes_bound_their_objects(single_image_trial):
    segmentation = single_image_trial.segmentation()[0, 0]
    points = unproject_single_image(single_image_trial)
    objects = single_image_trial.objects()
    assert segmentation.any()
    for body_index, instance_id in enumerate(objects["instance_ids"]):
        box_2d = objects["boxes_2d"][0, body_index, 0]
        rows, columns = np.nonzero(segmentation == instance_id)
        if not len(rows):
            assert np.isnan(box_2d).all()
            continue
        assert box_2d.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        corners = objects["boxes_3d"][0, body_index]
        edges = corners[[4, 2, 1]] - corners[0]
        box_coordinates = (points[rows, columns] - corners[0]) @ np.linalg.inv(edges)
        assert box_coordinates.min() > -0.002
        assert box_coordinates.max() < 1.002


def test_subset_then_extend_reproduces_every_layer(moving_camera_dataset, tmp_path):
    subset_directory = tmp_path / "one"
    extended_directory = tmp_path / "two"
    result = run_cli("subset", moving_camera_dataset, "--cameras", "0", "--scenes", "train", "--out", subset_directory)
    assert result.returncode == 0, result.stderr
    assert mvkubric.open(subset_directory)[0].objects()["boxes_2d"].shape == (6, 3, 1, 4)

    result = run_cli("extend", subset_directory, "--cameras", 2, "--out", extended_directory)
    assert result.returncode == 0, result.stderr
    assert hash_files(extended_directory) == hash_files(moving_camera_dataset, "train/*/trial/**/*")

    (subset_directory / "train/5/trial/normals/view_0/normals000002.png").unlink()
    assert [fault.problem for fault in mvkubric.verify(subset_directory).faults] == ["is missing"]
