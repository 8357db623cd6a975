"""Depth and point visibility. They are computed from geometry, so they are the same under every render engine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvkubric.common.arrays import Bools, Floats, Ints
from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.worker.labels.raycast import RayCaster, View

# Both tolerances are fractions of a point's distance from the camera.
SELF_OCCLUSION_TOLERANCE = 3e-5  # A single-precision ray may hit a point's own surface slightly in front of it.
KUBRIC_TOLERANCE = 0.01

# The 2 x 2 pixels around an image coordinate, relative to the upper left one.
_COLUMN_OFFSETS = np.array([[0], [1], [0], [1]])
_ROW_OFFSETS = np.array([[0], [0], [1], [1]])


@dataclass(frozen=True, eq=False)
class ViewLabels:
    """The labels that every view of every frame has.

    Attributes:
        depth: (height, width), z-depth in scene units.
        instance_ids: (height, width).
        exact_visibility: (points,), by `compute_exact_visibility`.
        kubric_visibility: (points,), by `compute_kubric_visibility`.
    """

    depth: Floats
    instance_ids: Ints
    exact_visibility: Bools
    kubric_visibility: Bools


def compute_view_labels(view: View, points: Floats, point_instance_ids: Ints) -> ViewLabels:
    """Return the labels of one view of one frame.

    Args:
        view: The camera and frame.
        points: (points, 3), world positions in that frame.
        point_instance_ids: (points,), the instance that each point is on.
    """
    depth, instance_ids = view.cast_pixel_rays()
    return ViewLabels(
        depth=depth,
        instance_ids=instance_ids,
        exact_visibility=compute_exact_visibility(view, points),
        kubric_visibility=compute_kubric_visibility(view, points, point_instance_ids, depth, instance_ids),
    )


def compute_exact_visibility(view: View, points: Floats) -> Bools:
    """Return whether each of the world positions `points`, (points, 3), is inside `view`'s image and unoccluded."""
    pixels, point_depth = view.camera.project(points, view.frame)
    in_image = view.camera.is_in_image(pixels, point_depth)
    surface_depth, _ = view.cast_rays(pixels[in_image])
    visible = np.zeros(len(points), bool)
    visible[in_image] = surface_depth >= point_depth[in_image] * (1 - SELF_OCCLUSION_TOLERANCE)
    return visible


def compute_track_visibility(ray_caster: RayCaster, cameras: Sequence[Camera], tracks: Floats) -> Bools:
    """Return the exact visibility of `tracks`, (frames, points, 3), as (frames, points, cameras)."""
    visible = np.empty((len(tracks), len(cameras), tracks.shape[1]), bool)
    for frame, points in enumerate(tracks):
        for camera_index, camera in enumerate(cameras):
            visible[frame, camera_index] = compute_exact_visibility(ray_caster.get_view(camera, frame), points)
    return visible.transpose(0, 2, 1)


def compute_kubric_visibility(
    view: View, points: Floats, point_instance_ids: Ints, depth: Floats, instance_ids: Ints
) -> Bools:
    """Return each point's visibility by Kubric's rule, which tests the four pixels around its projection.

    A point is visible if one of those pixels shows its instance, and one is at most 1% nearer than the point.

    Args:
        view: The camera and frame.
        points: (points, 3), world positions in that frame.
        point_instance_ids: (points,), the instance that each point is on.
        depth: (height, width), the view's z-depth.
        instance_ids: (height, width), the view's segmentation.
    """
    camera = view.camera
    width, height = camera.size
    pixels, point_depth = camera.project(points, view.frame)
    # Kubric's image bounds end one pixel before the right and bottom edges.
    in_bounds = camera.is_in_image(pixels, point_depth) & (pixels[:, 0] <= width - 1) & (pixels[:, 1] <= height - 1)
    u, v = pixels[in_bounds].T
    columns = np.maximum(np.floor(u - 0.5).astype(int) + _COLUMN_OFFSETS, 0)
    rows = np.maximum(np.floor(v - 0.5).astype(int) + _ROW_OFFSETS, 0)

    # Kubric compares distances along the ray, not z-depths.
    surface_distances = depth[rows, columns] * camera.get_ray_lengths(columns + 0.5, rows + 0.5)
    point_distances = point_depth[in_bounds] * camera.get_ray_lengths(u, v)
    passes_depth_test = surface_distances.max(axis=0) >= point_distances * (1 - KUBRIC_TOLERANCE)
    passes_instance_test = (instance_ids[rows, columns] == point_instance_ids[in_bounds]).any(axis=0)
    visible = np.zeros(len(points), bool)
    visible[in_bounds] = passes_depth_test & passes_instance_test
    return visible
