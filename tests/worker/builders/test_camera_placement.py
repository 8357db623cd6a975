"""The poses, paths and intrinsics of a scene's cameras."""

import numpy as np
import pytest

from mvkubric import MvkubricError
from support.scene_building import build_scene_with_models, build_test_scene


def compute_positions(camera):
    return np.linalg.inv(camera.extrinsics)[:, :3, 3]


def intersect_optical_axis_with_floor(camera):
    positions = compute_positions(camera)
    directions = camera.extrinsics[:, 2, :3]
    return positions - directions * positions[:, 2:] / directions[:, 2:]


def test_cameras_are_outside_every_bounding_sphere(recipe):
    overrides = {"cameras.count": 30, "cameras.distance": [1, 5], "cameras.clearance": 0}
    for scene_id in range(1, 6):
        scene, models = build_scene_with_models(recipe, overrides, scene_id)
        camera_positions = np.array([compute_positions(camera) for camera in scene.cameras])
        for body in scene.bodies:
            radius = body.scale * np.linalg.norm(models[body.asset].vertices, axis=1).max()
            assert np.linalg.norm(camera_positions - body.poses[:, :3, 3], axis=2).min() > radius


def test_impossible_clearance_error_names_keys_and_values(recipe):
    with pytest.raises(MvkubricError, match=r"scene train/1: camera 0 .*cameras\.clearance=30.*cameras\.distance"):
        build_test_scene(recipe, {"cameras.clearance": 30})


@pytest.mark.parametrize("motion", ["linear", "panning", "orbit"])
def test_camera_covers_travel_at_constant_speed(recipe, motion):
    scene = build_test_scene(recipe, {"frames": 9, "cameras": {"motion": motion, "travel": 3, "count": 4}})
    for camera in scene.cameras:
        positions = compute_positions(camera)
        assert np.linalg.norm(np.diff(positions, axis=0), axis=1) == pytest.approx(3 / 8, rel=0.02)
        assert 6.5 < np.linalg.norm(positions[-1]) < 9.5
        if motion == "orbit":
            assert np.ptp(positions[:, 2]) < 1e-9
            assert np.ptp(np.linalg.norm(positions, axis=1)) < 1e-9
        else:
            assert abs(np.diff(positions, 2, axis=0)).max() < 1e-9
        targets = intersect_optical_axis_with_floor(camera)
        assert targets[-1] == pytest.approx(-targets[0] if motion == "panning" else targets[0])


def test_moving_stereo_cameras_are_independent_of_camera_count(recipe):
    overrides = {"cameras.motion": "linear", "cameras.focal_length": [20, 50], "cameras.rig": "stereo"}
    two_cameras = build_test_scene(recipe, overrides | {"cameras.count": 2}).cameras
    eight_cameras = build_test_scene(recipe, overrides | {"cameras.count": 8}).cameras
    for camera, expected in zip(two_cameras, eight_cameras[:2], strict=True):
        assert np.array_equal(camera.extrinsics, expected.extrinsics)
        assert np.array_equal(camera.intrinsics, expected.intrinsics)

    millimetres_per_pixel = 32 / 48
    focal_lengths = {camera.intrinsics[0, 0] * millimetres_per_pixel for camera in eight_cameras}
    assert len(focal_lengths) == 4
    assert all(20 <= focal_length <= 50 for focal_length in focal_lengths)
    baselines = np.linalg.norm(compute_positions(eight_cameras[0]) - compute_positions(eight_cameras[1]), axis=1)
    assert baselines == pytest.approx(0.5)
