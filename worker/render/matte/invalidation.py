"""Decides which probes must be gathered again. In a long clip, most of a scene is at rest for most of the time.

The decision depends only on the bodies' poses and, under `render.light=by_view`, on the view's own camera.
"""

from collections.abc import Callable

import drjit as dr
import mitsuba as mi
import numpy as np

from mvkubric.common.arrays import Floats
from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.worker.render.matte.device_arrays import (
    Table,
    get_xyz,
    make_opaque_float,
    make_opaque_uint,
    make_opaque_vector,
    run_symbolic_loop,
)
from mvkubric.worker.render.matte.device_camera import project_points
from mvkubric.worker.render.matte.geometry import compute_max_displacement

MOTION_THRESHOLD = 0.3  # Pixels. Resting bodies jitter by less.
STALENESS_THRESHOLD = 0.08  # A swept solid angle. It is several times the fraction of the irradiance that changes.
BACK_FACE_MARGIN = 0.35  # A cosine.
FRUSTUM_MARGIN = 0.06  # A fraction of the image size.

# Given probes' world-space positions and normals, returns which of them must be up to date.
type ProbeFilter = Callable[[mi.Vector3f, mi.Vector3f], mi.Bool]


class MotionTracker:
    """Tracks which bodies have moved by more than `MOTION_THRESHOLD` since they last did.

    Args:
        body_radii: `SceneMesh.body_radii`.
        pixel_size: `Scene.pixel_size`.
    """

    def __init__(self, body_radii: Floats, pixel_size: float) -> None:
        self._body_radii = body_radii
        self._min_displacement = MOTION_THRESHOLD * pixel_size
        self._reference_poses: Floats | None = None

    def update_poses(self, poses: Floats) -> bool:
        """Record a frame's `poses`, shape (bodies, 4, 4), and return whether any body moved. At first, all have."""
        reference_poses = poses if self._reference_poses is None else self._reference_poses
        displacements = compute_max_displacement(reference_poses, poses, self._body_radii)
        has_moved = (displacements > self._min_displacement) | (self._reference_poses is None)
        if has_moved.any():  # A table cannot be empty. With a count of zero, the previous ones are not read.
            start = reference_poses[has_moved, :3, 3]
            end = poses[has_moved, :3, 3]
            radii = self._body_radii[has_moved]
            swept_radii = radii + np.linalg.norm(end - start, axis=1) / 2
            self._swept_spheres = Table.upload_columns((start + end) / 2, swept_radii)
            self._swept_areas = Table.upload_columns(radii * np.minimum(displacements[has_moved], radii))
        self._moved_body_count = make_opaque_uint(int(has_moved.sum()))
        self._reference_poses = np.where(has_moved[:, None, None], poses, reference_poses)
        return bool(has_moved.any())

    def estimate_swept_solid_angle(self, points: mi.Vector3f) -> mi.Float:
        """Return the solid angle that the bodies swept in the last update, seen from world-space `points`.

        Each body adds its swept area over its squared distance, or 1 for a point inside its swept sphere.
        """

        def add_body(index: mi.UInt32, total: mi.Float) -> mi.Float:
            sphere = self._swept_spheres.gather_row(index)
            squared_distance = dr.squared_norm(points - get_xyz(sphere)) - sphere.w * sphere.w
            return total + dr.select(squared_distance > 0, self._swept_areas.gather_row(index).x / squared_distance, 1)

        return run_symbolic_loop(self._moved_body_count, add_body, mi.Float(0))


class StalenessCounter:
    """For each of `probe_count` probes, the solid angle that bodies have swept since it was last gathered."""

    def __init__(self, probe_count: int) -> None:
        self._staleness = dr.full(mi.Float, dr.inf, probe_count)
        dr.make_opaque(self._staleness)

    def pop_stale_probes(self, swept_solid_angle: mi.Float, is_required: mi.Bool) -> mi.UInt32:
        """Return the indices of the probes to gather now, and reset their counters.

        Args:
            swept_solid_angle: This frame's addition to each probe's counter.
            is_required: Which probes must be up to date. The first call returns all probes regardless, since the blur
                reads the neighbours of the required ones.
        """
        staleness = self._staleness + swept_solid_angle
        is_stale = (staleness > STALENESS_THRESHOLD) & (is_required | dr.isinf(staleness))
        self._staleness = dr.select(is_stale, 0, staleness)
        dr.eval(is_stale, self._staleness)
        return dr.compress(is_stale)


def select_all_probes(positions: mi.Vector3f, normals: mi.Vector3f) -> mi.Bool:
    """The `ProbeFilter` for light that all views share."""
    return mi.Bool(True)


def select_visible_probes(camera: Camera, frame: int, positions: mi.Vector3f, normals: mi.Vector3f) -> mi.Bool:
    """With `camera` and `frame` bound, the `ProbeFilter` for the probes that face a view from inside its frustum.

    The margins include the neighbours of those probes, and allow for motion while the shutter is open.
    """
    projected = project_points(camera, frame, positions)
    to_camera = dr.normalize(make_opaque_vector(camera.get_position(frame)) - positions)
    is_facing = dr.dot(normals, to_camera) > -BACK_FACE_MARGIN
    width, height = camera.size
    x_offset = abs(projected.x / (projected.z * make_opaque_float(width)) - 0.5)
    y_offset = abs(projected.y / (projected.z * make_opaque_float(height)) - 0.5)
    return is_facing & (projected.z > 0) & (dr.maximum(x_offset, y_offset) < 0.5 + FRUSTUM_MARGIN)
