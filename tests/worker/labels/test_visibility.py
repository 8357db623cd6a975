"""Depth and visibility, against closed-form results."""

import numpy as np
import pytest
import trimesh

from mvkubric.postprocess.format.frames import encode_depth
from mvkubric.worker.labels.raycast import RayCaster
from mvkubric.worker.labels.visibility import compute_exact_visibility, compute_view_labels
from support.card import unproject_depth
from support.scenes import make_box, make_static_scene, make_test_camera

pytestmark = pytest.mark.parametrize("size", [(64, 64), (96, 40), (40, 96), (51, 37)])


def make_view(directory, mesh, camera):
    """Return `camera`'s view of one mesh. By default, a test camera is at (0, -6, 3) and looks along +y."""
    scene, assets = make_static_scene(directory, [mesh], [camera])
    return RayCaster(scene.bodies, assets.models).get_view(camera, 0)


def test_fronto_parallel_plane_has_constant_depth(tmp_path, size):
    view = make_view(tmp_path, make_box((20, 1, 20), (0, -0.5, 3)), make_test_camera(size))
    depth, instance_ids = view.cast_pixel_rays()
    assert depth.shape == size[::-1]
    assert (encode_depth(depth) == 5000).all()
    assert (instance_ids == 1).all()


def test_depth_above_16_bit_range_is_encoded_as_invalid(tmp_path, size):
    camera = make_test_camera(size, (0, -30, 5), (0, 0, 5))
    depth, _ = make_view(tmp_path, make_box((1, 1, 1), (30, 0, 1)), camera).cast_pixel_rays()
    codes = encode_depth(depth)
    out_of_range = depth > 65.5345
    assert out_of_range.any()
    assert not codes[out_of_range].any()
    assert abs(codes[~out_of_range] / 1000 - depth[~out_of_range]).max() < 0.00051


def test_every_depth_pixel_unprojects_to_a_surface(tmp_path, size):
    principal_point = (size[0] / 2 + 3, size[1] / 2 - 2)
    camera = make_test_camera(size, (4, -6, 3), (0, 0, 1.5), (60, 70), principal_point)
    depth, instance_ids = make_view(tmp_path, make_box((2, 2, 2), (0, 0, 1.5)), camera).cast_pixel_rays()
    points = unproject_depth(camera.intrinsics, camera.extrinsics[0], depth)

    dome_centre = (0, 0, 40 * np.sin(np.radians(7)))
    on_cube = abs(abs(points - (0, 0, 1.5)).max(axis=-1) - 1) < 1e-4
    on_floor = abs(points[..., 2]) < 1e-4
    on_wall = abs(np.linalg.norm(points - dome_centre, axis=-1) - 40) < 1e-3
    assert all(mask.any() for mask in (on_cube, on_floor, on_wall))
    assert (on_cube | on_floor | on_wall).all()
    assert np.array_equal(on_cube, instance_ids == 1)


def test_back_of_thin_plate_is_occluded_by_exact_rule_only(tmp_path, size):
    point_count = 200
    view = make_view(tmp_path, make_box((2, 0.004, 2), (0, 0, 3)), make_test_camera(size))
    x, z = np.random.default_rng(0).uniform(-0.8, 0.8, (point_count, 2)).T
    front_points, back_points = (np.c_[x, np.full(point_count, y), 3 + z] for y in (-0.002, 0.002))
    labels = compute_view_labels(view, np.r_[front_points, back_points], np.ones(2 * point_count, int))
    assert labels.exact_visibility[:point_count].all()
    assert not labels.exact_visibility[point_count:].any()
    assert labels.kubric_visibility.all()


def test_interior_of_open_box_is_visible_only_over_its_rim(tmp_path, size):
    walls = [make_box((2, 0.02, 2), (0, y, 1.1)) for y in (-1.01, 1.01)]
    walls += [make_box((0.02, 2, 2), (x, 0, 1.1)) for x in (-1.01, 1.01)]
    open_box = trimesh.util.concatenate([*walls, make_box((2, 2, 0.1), (0, 0, 0.05))])
    view = make_view(tmp_path, open_box, make_test_camera(size, (0, -7, 6.1), (0, 0, 1.5)))
    heights = np.linspace(0.2, 2.05, 300)
    far_wall_points = np.array([(0.1, 1, height) for height in heights])
    # The ray over the near rim, at y = -1 and z = 2.1, intersects the far wall at this height.
    min_visible_height = 2.1 - 2 * (6.1 - 2.1) / 6
    assert np.array_equal(compute_exact_visibility(view, far_wall_points), heights > min_visible_height)


def test_occlusion_boundary_is_accurate_to_a_hundredth_of_a_pixel(tmp_path, size):
    # The front face, of half width 0.5, is at depth 3. At depth 6 it occludes up to x = 1.
    view = make_view(tmp_path, make_box((1, 0.5, 1), (0, -2.75, 3)), make_test_camera(size))
    offset = 0.01 * 6 / max(size)
    points = np.array([(1 + offset, 0, 3), (1 - offset, 0, 3)])
    assert compute_exact_visibility(view, points).tolist() == [True, False]


def test_points_outside_frustum_or_below_floor_are_not_visible(tmp_path, size):
    view = make_view(tmp_path, make_box((1, 1, 1), (20, 0, 1)), make_test_camera(size, (0, -6, 3), (0, 0, 0)))
    visible_point = (0, 0, 0)
    outside_frustum = [(0, -12, 6), (0, -6, 3), (9, 0, 0), (0, 0, 9)]
    below_floor = (0, 0, -0.01)
    points = np.array([visible_point, *outside_frustum, below_floor], float)
    labels = compute_view_labels(view, points, np.zeros(len(points), int))
    assert labels.exact_visibility.tolist() == [True] + [False] * 5
    assert labels.kubric_visibility[:5].tolist() == [True] + [False] * 4


def test_body_that_crosses_camera_plane_occludes_points(tmp_path, size):
    view = make_view(tmp_path, make_box((0.2, 14, 5), (0.4, -3, 3)), make_test_camera(size))
    assert compute_exact_visibility(view, np.array([(1.0, 0, 3), (-1.0, 0, 3)])).tolist() == [False, True]
