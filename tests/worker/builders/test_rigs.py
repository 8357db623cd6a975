"""The geometry of the camera rigs, as generated scenes have it."""

import numpy as np
import pytest
import yaml

import mvkubric
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.builders.scene_assembly import build_scene
from support.card import assert_trial_matches_card
from support.scenes import CALIBRATION


def build_cameras(recipe_path, **camera_settings):
    recipe = mvkubric.load_recipe(recipe_path, {"cameras": camera_settings})
    return build_scene(recipe, SceneKey("train", 1), AssetLibrary(recipe)).cameras


def test_ring_is_evenly_spaced_and_first_cameras_are_spread(recipe):
    positions = np.array([camera.get_position(0) for camera in build_cameras(recipe, rig="ring", count=12)])
    planar_positions = positions[:, 0] + 1j * positions[:, 1]
    angles = np.degrees(np.angle(planar_positions / planar_positions[0])).round() % 360
    assert sorted(angles) == list(range(0, 360, 30))
    assert sorted(angles[:4]) == [0, 90, 180, 270]
    assert np.ptp(abs(planar_positions)) < 1e-9
    assert np.ptp(positions[:, 2]) < 1e-9
    first_three = [camera.get_position(0) for camera in build_cameras(recipe, rig="ring", count=3)]
    assert np.array_equal(first_three, positions[:3])


def test_stereo_pairs_are_rectified(recipe):
    cameras = build_cameras(recipe, rig="stereo", count=6, baseline=0.4)
    point = np.array([0.3, -0.2, 1])
    for left, right in zip(cameras[::2], cameras[1::2], strict=True):
        left_pixel, depth = left.project(point, 0)
        right_pixel, _ = right.project(point, 0)
        assert left_pixel - right_pixel == pytest.approx([left.intrinsics[0, 0] * 0.4 / depth, 0])
    third_camera = build_cameras(recipe, rig="stereo", count=3, baseline=0.4)[2]
    assert np.array_equal(third_camera.extrinsics, cameras[2].extrinsics)


def test_calibrated_rig_gives_valid_dataset_with_its_lenses(recipe, tmp_path):
    mvkubric.generate(recipe, tmp_path, overrides={"cameras.calibration": CALIBRATION, "resolution": [64, 48]})
    assert_trial_matches_card(tmp_path / "train/1/trial")
    metadata = yaml.safe_load((tmp_path / "train/1/trial/metadata.yaml").read_text())
    for view, expected in enumerate(CALIBRATION):
        assert metadata["intrinsic_matrices"][f"view_{view}"] == expected["intrinsics"]
        assert np.allclose(metadata["extrinsic_matrices"][f"view_{view}"][:3], expected["extrinsics"], atol=1e-3)
    assert not mvkubric.verify(tmp_path).faults


@pytest.mark.parametrize(
    ("camera_settings", "message"),
    [
        ({"rig": "ring", "count": 13}, "ring_places is 12"),
        ({"rig": "calibrated"}, "calibration"),
        ({"calibration": CALIBRATION, "count": 3}, "lists 2"),
        ({"calibration": [CALIBRATION[0] | {"distortion": [0.1]}]}, r"calibration\.0\.distortion"),
        ({"calibration": [CALIBRATION[0] | {"extrinsics": np.eye(4).tolist()}]}, "not above the floor"),
        ({"calibration": [CALIBRATION[0] | {"extrinsics": (2 * np.eye(4)).tolist()}]}, "a rotation"),
        ({"calibration": [CALIBRATION[0] | {"intrinsics": np.ones((3, 3)).tolist()}]}, "intrinsics must be"),
    ],
)
def test_impossible_rig_is_refused(camera_settings, message):
    with pytest.raises(mvkubric.MvkubricError, match=message):
        mvkubric.load_recipe("mv-kubric", {"cameras": camera_settings, "resolution": [64, 48]})
