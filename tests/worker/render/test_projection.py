"""Each engine renders a black marker sphere where its camera projects it, at rest and with motion blur."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.ndimage import binary_dilation

import mvkubric
from mvkubric.scene_specs.cameras.rigs import sample_camera_group
from support.rendering import invert_filmic, render_views
from support.scenes import CALIBRATION, make_static_scene, make_test_camera

# The marker is high above the floor, so that its background is the uniform sky.
MARKER_CENTRE = np.array([0.53, 0.21, 8.37])
MARKER_RADIUS = 0.2
CAMERA_POSITION = (0.3, -6, 8)
CAMERA_TARGET = (0, 0, 8.1)


def make_marker_scene(asset_directory, centre, radius, cameras):
    marker = trimesh.creation.icosphere(3, radius).apply_translation(centre)
    uniform_sky = np.full((16, 32, 3), 0.5, np.float32)
    return make_static_scene(asset_directory, [marker], cameras, uniform_sky, texture=np.zeros((1, 1, 3), np.uint8))


def compute_coverage(image):
    """Return the fraction of each pixel that the marker covers. It is linear in radiance, not in display levels."""
    radiance = invert_filmic(image[..., 1])
    return 1 - radiance / np.median(radiance)


def make_pixel_centres(image):
    """Return (x, y) for each pixel, shape (height, width, 2)."""
    rows, columns = np.indices(image.shape[:2]) + 0.5
    return np.stack([columns, rows], axis=-1)


def compute_weighted_mean(values, coverage):
    return np.tensordot(coverage, values, axes=2) / coverage.sum()


def assert_marker_matches_projection(asset_directory, engine, cameras):
    scene, assets = make_marker_scene(asset_directory, MARKER_CENTRE, MARKER_RADIUS, cameras)
    for camera, image in zip(cameras, render_views(scene, assets, engine), strict=True):
        x, y, depth = camera.intrinsics @ (camera.extrinsics[0] @ [*MARKER_CENTRE, 1])[:3]
        expected_centroid = np.array([x, y]) / depth
        expected_area = np.pi * MARKER_RADIUS**2 * np.linalg.det(camera.intrinsics) / depth**2
        pixel_centres = make_pixel_centres(image)
        coverage = compute_coverage(image) * (np.linalg.norm(pixel_centres - expected_centroid, axis=-1) < 7)
        assert coverage.sum() == pytest.approx(expected_area, rel=0.1)
        assert np.linalg.norm(compute_weighted_mean(pixel_centres, coverage) - expected_centroid) < 0.1


@pytest.mark.parametrize("engine", ["matte", "cycles", pytest.param("kubric", marks=pytest.mark.slow)])
def test_marker_matches_projection_for_each_image_size(tmp_path, engine):
    sizes = [(64, 64), (96, 40), (40, 96), (51, 37)]
    cameras = [make_test_camera(size, CAMERA_POSITION, CAMERA_TARGET) for size in sizes]
    cameras.append(make_test_camera((64, 48), CAMERA_POSITION, CAMERA_TARGET, focal=(70, 58), centre=(27.3, 28.1)))
    assert_marker_matches_projection(tmp_path, engine, cameras)


@pytest.mark.parametrize("engine", ["matte", "cycles"])
def test_marker_matches_projection_for_calibrated_rig(tmp_path, engine):
    aimed_cameras = [
        make_test_camera((64, 48), CAMERA_POSITION, CAMERA_TARGET),
        make_test_camera((64, 48), (4, -4, 7.5), (0, 0, 8.4)),
    ]
    calibration = [
        entry | {"extrinsics": camera.extrinsics[0].round(4).tolist()}
        for entry, camera in zip(CALIBRATION, aimed_cameras, strict=True)
    ]
    recipe = mvkubric.load_recipe("mv-kubric", {"cameras.calibration": calibration, "resolution": [64, 48]})
    assert_marker_matches_projection(tmp_path, engine, sample_camera_group(None, recipe))


def make_linear_motion(transform, velocity):
    """Return three frames' transforms that translate by `velocity` per frame, and equal `transform` in frame 1."""
    transforms = np.repeat(transform[None], 3, axis=0)
    transforms[:, :3, 3] += np.outer([-1, 0, 1], velocity)
    return transforms


@pytest.mark.parametrize("engine", ["matte", "cycles"])
def test_motion_blur_is_centred_on_track_and_spans_exposure(tmp_path, engine):
    centre = np.array([0.13, 0, 20.27])
    radius = 0.3
    velocity = np.array([1.5, 0, 0.5])
    shutter = 0.8
    camera = make_test_camera((96, 64), (0, -8, 20), (0, 0, 20))
    scene, assets = make_marker_scene(tmp_path, (0, 0, 0), radius, [camera])
    poses = make_linear_motion(trimesh.transformations.translation_matrix(centre), velocity)
    # The first camera follows the marker, the second is static, and the third moves the opposite way.
    extrinsics = camera.extrinsics[0]
    cameras = tuple(
        replace(camera, extrinsics=make_linear_motion(extrinsics, extrinsics[:3, :3] @ -camera_velocity))
        for camera_velocity in (velocity, 0 * velocity, -velocity)
    )
    scene = replace(scene, bodies=(replace(scene.bodies[0], poses=poses),), cameras=cameras, shutter=shutter)

    pixels_per_unit = 96 / 8
    expected_centroid = (48, 32) + pixels_per_unit * (centre[[0, 2]] - (0, 20)) * (1, -1)
    blur_direction = velocity[[0, 2]] * (1, -1) / np.linalg.norm(velocity)
    variances = []
    for image in render_views(scene, assets, engine, frames=[1]):
        coverage = compute_coverage(image)
        # Cycles' denoiser changes some sky pixels by one level, so only the marker and its border count.
        coverage *= binary_dilation(coverage > 0.08, iterations=2)
        offsets = make_pixel_centres(image) - expected_centroid
        assert coverage.sum() == pytest.approx(np.pi * (radius * pixels_per_unit) ** 2, rel=0.1)
        assert np.linalg.norm(compute_weighted_mean(offsets, coverage)) < 0.15
        variances.append(compute_weighted_mean((offsets @ blur_direction) ** 2, coverage))

    # A uniform blur of length L adds L^2 / 12 to the variance of the unblurred marker.
    blur_lengths = np.sqrt(12 * (np.array(variances[1:]) - variances[0]))
    expected_length = shutter * np.linalg.norm(velocity) * pixels_per_unit
    assert blur_lengths == pytest.approx([expected_length, 2 * expected_length], abs=0.75)
