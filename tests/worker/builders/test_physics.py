"""The rigid-body simulation, against closed-form results."""

import numpy as np
import pytest

from mvkubric import load_recipe
from mvkubric.scene_specs.sampling import make_keyed_rng
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.builders.physics import simulate_objects
from support.scene_building import build_test_scene
from support.scenes import make_box, make_static_scene, make_test_camera

GRAVITY = 9.81


def make_box_model(directory, extents):
    _, assets = make_static_scene(directory, [make_box(extents, (0, 0, 0))], [make_test_camera((16, 16))])
    (model,) = assets.models.values()
    return model


@pytest.mark.parametrize("fps", [12, 24, 25, 30])
def test_free_fall_matches_closed_form(tmp_path, fps):
    recipe = load_recipe("demo", {"fps": fps, "frames": fps + 1, "objects.thrown.height": [12, 16]})
    (motion,) = simulate_objects(recipe, [], [make_box_model(tmp_path, (1, 1, 1))], np.random.default_rng(0))
    positions = motion.poses[:, :3, 3]
    seconds = np.arange(fps + 1) / fps
    assert positions[0, 2] - positions[:, 2] == pytest.approx(GRAVITY * seconds**2 / 2, abs=1e-6)
    horizontal_acceleration = np.diff(positions[:, :2], 2, axis=0)
    assert abs(horizontal_acceleration).max() < 1e-9


def test_builtin_meshes_rest_in_contact_with_floor():
    recipe = load_recipe("demo", {"frames": 2, "objects.resting.height": [0, 3], "objects.resting.settle_seconds": 5})
    library = AssetLibrary(recipe)
    for asset_id in library.sources["objects"].ids:
        model = library.load_model(library.get_reference("objects", asset_id))
        for seed in range(3):
            (motion,) = simulate_objects(recipe, [model], [], make_keyed_rng(seed, asset_id))
            vertex_heights = motion.scale * model.vertices @ motion.poses[0, 2, :3] + motion.poses[0, 2, 3]
            assert abs(vertex_heights.min()) < 0.02 * motion.scale * model.size, (asset_id, seed)


def test_stacked_boxes_are_in_contact(tmp_path):
    size = 3
    thickness = 0.2 * size
    slab = make_box_model(tmp_path, (1, 1, 0.2))
    overrides = {"frames": 2, "objects.size": size, "objects.resting.spread": 0.5, "objects.resting.height": [0, 9]}
    recipe = load_recipe("demo", overrides)
    stack_count = 0
    for seed in range(30):
        motions = simulate_objects(recipe, [slab, slab], [], make_keyed_rng(seed))
        lower_pose, upper_pose = sorted((motion.poses[0] for motion in motions), key=lambda pose: pose[2, 3])
        are_horizontal = min(abs(lower_pose[2, 2]), abs(upper_pose[2, 2])) > 0.9999
        if are_horizontal and upper_pose[2, 3] > 0.5:
            stack_count += 1
            assert upper_pose[2, 3] - lower_pose[2, 3] == pytest.approx(thickness, abs=0.02 * size)
    assert stack_count > 0


def test_shutter_keeps_tracks_and_its_poses_follow_free_fall(recipe):
    overrides = {
        "objects.thrown": {"count": 1, "height": [4, 6]},
        "objects.resting.count": 0,
        "redraw.min_moving_share": 0,
    }
    sharp_scene = build_test_scene(recipe, overrides)
    blurred_scene = build_test_scene(recipe, overrides | {"cameras.shutter": 1.3})
    assert np.array_equal(sharp_scene.compute_tracks(), blurred_scene.compute_tracks())

    frame = 2
    seconds = (frame + np.linspace(-0.65, 0.65, 9)) / 12
    expected_heights = sharp_scene.bodies[0].poses[0, 2, 3] - GRAVITY * seconds**2 / 2
    assert blurred_scene.bodies[0].shutter_poses[frame, :, 2, 3] == pytest.approx(expected_heights, abs=1e-4)
