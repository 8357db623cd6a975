"""The distribution of surface points."""

import numpy as np
import pytest

from mvkubric import load_recipe
from mvkubric.worker.builders.surface_points import sample_surface_points
from mvkubric.worker.labels.raycast import RayCaster
from mvkubric.worker.labels.visibility import compute_track_visibility
from support.scene_building import build_scene_with_models
from support.scenes import make_box, make_static_scene, make_test_camera


def test_area_sampling_is_on_surfaces_and_proportional_to_area(tmp_path):
    point_count = 40_000
    scene, assets = make_static_scene(tmp_path, [make_box((4, 2, 1), (0, 0, 0))], [make_test_camera((16, 16))])
    settings = load_recipe("demo", {"points.count": point_count, "points.floor_radius": 3}).points
    points = sample_surface_points(np.random.default_rng(0), settings, scene.bodies, assets.models, scene.cameras[0])

    # Divided by the half extents, a point on a face has the coordinate 1 along that face's normal.
    box_coordinates = abs(points.local_positions[points.instance_ids == 1]) / (2, 1, 0.5)
    assert np.allclose(box_coordinates.max(axis=1), 1)
    box_area = 28
    floor_area = np.pi * 3**2
    assert len(box_coordinates) / point_count == pytest.approx(box_area / (box_area + floor_area), abs=0.01)
    fractions_by_axis = np.bincount(box_coordinates.argmax(axis=1)) / len(box_coordinates)
    assert fractions_by_axis == pytest.approx([1 / 7, 2 / 7, 4 / 7], abs=0.01)


def test_pixel_sampling_gives_distinct_visible_points_on_bodies_floor_and_wall(recipe):
    overrides = {
        "cameras": {"motion": "linear", "elevation": [5, 8]},
        "points.sampling": "pixels",
        "objects.thrown.count": 0,
    }
    scene, models = build_scene_with_models(recipe, overrides)
    tracks = scene.compute_tracks()
    visible = compute_track_visibility(RayCaster(scene.bodies, models), scene.cameras[:1], tracks)
    assert len(np.unique(tracks[0], axis=0)) == 1500
    assert visible.any(axis=(0, 2)).mean() > 0.995

    background_heights = tracks[0, scene.points.instance_ids == 0, 2]
    assert 0 < len(background_heights) < 1450
    assert (background_heights == 0).any()
    assert (background_heights > 1).any()
