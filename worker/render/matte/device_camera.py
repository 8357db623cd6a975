"""A camera in kernels: the ray through an image point, and the image point of a world point.

Image coordinates are in pixels from the top left corner, so the first pixel's centre is (0.5, 0.5).
"""

from typing import Protocol

import drjit as dr
import mitsuba as mi
import numpy as np

from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.worker.render.matte.device_arrays import make_opaque_float, make_opaque_vector
from mvkubric.worker.render.matte.geometry import Rays
from mvkubric.worker.render.matte.motion_blur import KEYFRAME_COUNT, AnimatedTransforms
from mvkubric.worker.shutter import get_shutter_camera


class RayGenerator(Protocol):
    """One camera during one frame."""

    def generate_rays(self, x: mi.Float, y: mi.Float, time: mi.Float) -> Rays:
        """Return the rays through the image points (`x`, `y`) at `time`. A distance along them is a depth."""


class StaticRayGenerator:
    """The `RayGenerator` of `camera` at the instant of `frame`."""

    def __init__(self, camera: Camera, frame: int) -> None:
        self._origin = make_opaque_vector(camera.get_position(frame))
        self._columns = [make_opaque_vector(column) for column in camera.get_ray_matrix(frame).T]

    def generate_rays(self, x: mi.Float, y: mi.Float, time: mi.Float) -> Rays:
        """See `RayGenerator.generate_rays`."""
        x_step, y_step, corner_direction = self._columns
        return Rays(self._origin, x_step * x + y_step * y + corner_direction, time)


class MovingRayGenerator:
    """The `RayGenerator` of `camera` while its shutter is open, for `shutter` frame intervals around `frame`."""

    def __init__(self, camera: Camera, frame: int, shutter: float) -> None:
        keyframe_camera = get_shutter_camera(camera, frame, shutter)
        # Each matrix takes (x, y, 1) to a ray's direction, and its translation is the ray's origin.
        keyframes = [
            np.c_[keyframe_camera.get_ray_matrix(index), keyframe_camera.get_position(index)]
            for index in range(KEYFRAME_COUNT)
        ]
        self._transforms = AnimatedTransforms(np.array([keyframes]))

    def generate_rays(self, x: mi.Float, y: mi.Float, time: mi.Float) -> Rays:
        """See `RayGenerator.generate_rays`."""
        transform = self._transforms.interpolate_transform(0, time)
        return Rays(transform.get_translation(), transform.transform_vector(mi.Vector3f(x, y, 1)), time)


def project_points(camera: Camera, frame: int, points: mi.Vector3f) -> mi.Vector3f:
    """Return (x * depth, y * depth, depth) for world-space `points`, as `camera` sees them in `frame`."""
    projection = camera.intrinsics @ camera.extrinsics[frame, :3]
    return mi.Vector3f(*(dr.dot(make_opaque_vector(row[:3]), points) + make_opaque_float(row[3]) for row in projection))
