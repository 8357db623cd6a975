"""Seeds, rejected attempts and fallback attempts."""

import re

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.spatial import ConvexHull

from mvkubric import MvkubricError, load_recipe
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.builders.factory import create_scene_builder
from support.scene_building import build_scene_with_models, build_test_scene

# With the assets of the `recipe` fixture, the first needs the fallback, and the second several attempts.
OVERFULL_REGION = {"objects.resting.count": 0, "objects.thrown.count": 10}
CROWDED_REGION = {"objects.resting.count": 0, "objects.thrown.count": 7}


def get_initial_vertices(body, models):
    return body.transform_to_world(models[body.asset].vertices, 0)


def compute_overlap_radius(first_vertices, second_vertices):
    """Return the radius of the largest ball inside both convex hulls, which is negative if they are disjoint."""
    planes = np.vstack([ConvexHull(vertices).equations for vertices in (first_vertices, second_vertices)])
    constraints = np.c_[planes[:, :3], np.ones(len(planes))]
    return linprog([0, 0, 0, -1], constraints, -planes[:, 3], bounds=(None, None)).x[3]


def test_seed_determines_scene_and_zero_is_a_valid_seed(recipe):
    scene, same_seed_scene, other_seed_scene = (build_test_scene(recipe, {"seed": seed}) for seed in (0, 0, 1))
    assert np.array_equal(scene.compute_tracks(), same_seed_scene.compute_tracks())
    assert np.array_equal(scene.cameras[1].extrinsics, same_seed_scene.cameras[1].extrinsics)
    assert not np.allclose(scene.compute_tracks(), other_seed_scene.compute_tracks())
    assert not np.allclose(scene.cameras[1].extrinsics, other_seed_scene.cameras[1].extrinsics)


def test_rejected_attempt_is_recorded_and_next_keeps_assets(recipe):
    strict_overrides = {"redraw.min_moving_share": 0.5, "redraw.attempts": 50}
    scenes = (build_test_scene(recipe, strict_overrides, scene_id) for scene_id in range(1, 9))
    later_attempt = next(scene for scene in scenes if scene.redraws)
    first_attempt = build_test_scene(recipe, {"redraw.min_moving_share": 0}, later_attempt.id)
    assert "too little motion" in later_attempt.redraws[0]
    assert first_attempt.redraws == ()
    assert [body.asset for body in later_attempt.bodies] == [body.asset for body in first_attempt.bodies]
    assert not np.allclose(later_attempt.bodies[-1].poses, first_attempt.bodies[-1].poses)


def test_scene_accepted_at_last_regular_attempt_is_unchanged_from_release_0_2_0(recipe):
    """The expected values were recorded with that release, which had no fallback."""
    scene = build_test_scene(recipe, CROWDED_REGION, scene_id=3)
    assert len(scene.redraws) == 7
    assert scene.bodies[-1].poses[0, :3, 3] == pytest.approx([-0.7883716, -0.1899487, 1.9548029], abs=1e-6)


def test_fallback_places_objects_without_overlap_and_is_recorded(recipe):
    scene, models = build_scene_with_models(recipe, OVERFULL_REGION)
    assert len(scene.bodies) == 10
    assert len(scene.redraws) == 8
    assert all("objects.thrown.count=10" in reason for reason in scene.redraws)

    vertices_by_body = [get_initial_vertices(body, models) for body in scene.bodies]
    for index, vertices in enumerate(vertices_by_body):
        assert all(compute_overlap_radius(vertices, other) < 0.01 for other in vertices_by_body[:index])

    # The recipe's spawn region has spread 3 and height [1, 4].
    required_scales = [max(abs(vertices[:, :2]).max(), vertices[:, 2].max() - 1) / 3 for vertices in vertices_by_body]
    outside_count = sum(scale > 1 for scale in required_scales)
    recorded_scale, recorded_count = re.search(r"scaled by up to (\S+) for (\d+) of 10", scene.redraws[-1]).groups()
    assert 1 < max(required_scales) <= float(recorded_scale) <= 2
    assert 0 < outside_count <= int(recorded_count) < 10


def test_redraw_count_reproduces_fallback_attempt(recipe):
    scene = build_test_scene(recipe, OVERFULL_REGION)
    loaded_recipe = load_recipe(recipe, OVERFULL_REGION)
    builder = create_scene_builder(loaded_recipe, AssetLibrary(loaded_recipe))
    content = builder.create_content(SceneKey("train", 1), len(scene.redraws), scene.shutter)
    assert np.array_equal([body.poses for body in content.bodies], [body.poses for body in scene.bodies])


def test_impossible_placement_error_names_keys_and_values(recipe):
    expected_message = (
        r"scene train/1: rejected in 11 of 11 attempts: placed \d+ of objects\.thrown\.count=40 .*; "
        r"increase objects\.thrown\.spread \(1\) or reduce objects\.size"
    )
    with pytest.raises(MvkubricError, match=expected_message):
        build_test_scene(recipe, {"objects.thrown.count": 40, "objects.thrown.spread": 1})


def test_other_rejections_get_no_fallback_attempts(recipe):
    with pytest.raises(MvkubricError, match=r"3 of 3 attempts: too little motion.*redraw\.min_moving_share \(1\)"):
        build_test_scene(recipe, {"redraw.min_moving_share": 1, "redraw.attempts": 3})
