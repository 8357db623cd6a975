"""Camera rigs. A rig samples cameras in groups, and no group depends on `cameras.count`."""

import numpy as np
from numpy.random import Generator

from mvkubric.common.arrays import Floats
from mvkubric.scene_specs.cameras.motion import rotate_about_z, sample_camera_path
from mvkubric.scene_specs.cameras.projection import (
    Camera,
    make_camera,
    make_centred_intrinsics,
    make_look_at_extrinsics,
)
from mvkubric.scene_specs.recipe.schema import CameraSettings, Recipe
from mvkubric.scene_specs.sampling import sample_in_range


def get_camera_group_size(settings: CameraSettings) -> int:
    """Return the number of cameras that `sample_camera_group` returns for `settings`."""
    group_sizes = {"shell": 1, "stereo": 2, "ring": settings.ring_places, "calibrated": len(settings.calibration)}
    return group_sizes[settings.rig]


def sample_camera_group(rng: Generator, recipe: Recipe) -> list[Camera]:
    """Return one group of the rig of `recipe`: a camera, a stereo pair, a whole ring, or the whole calibration."""
    settings = recipe.cameras
    if settings.rig == "calibrated":
        return [
            make_camera(recipe.resolution, np.array(camera.intrinsics), camera.get_rigid_extrinsics(), recipe.frames)
            for camera in settings.calibration
        ]
    group_extrinsics = _sample_group_extrinsics(rng, settings, recipe.frames)
    focal_length = sample_in_range(rng, settings.focal_length)
    intrinsics = make_centred_intrinsics(recipe.resolution, focal_length, settings.sensor_width)
    return [make_camera(recipe.resolution, intrinsics, extrinsics, recipe.frames) for extrinsics in group_extrinsics]


def compute_typical_pixel_size(recipe: Recipe) -> float:
    """Return the scene units that one pixel spans at the origin, for a typical camera of `recipe`."""
    settings = recipe.cameras
    if settings.rig != "calibrated":
        width, _ = recipe.resolution
        return sum(settings.distance) * settings.sensor_width / (sum(settings.focal_length) * width)
    pixel_sizes = []
    for camera in settings.calibration:
        distance = float(np.linalg.norm([row[3] for row in camera.extrinsics[:3]]))
        pixel_sizes.append(max(distance, 1) / camera.intrinsics[0][0])
    return float(np.median(pixel_sizes))


def _sample_group_extrinsics(rng: Generator, settings: CameraSettings, frame_count: int) -> list[Floats]:
    """Return the extrinsics of each camera of a group: (frame_count, 4, 4), or (1, 4, 4) if it is static."""
    positions, targets = np.broadcast_arrays(*sample_camera_path(rng, settings, frame_count))
    ring_size = settings.ring_places if settings.rig == "ring" else 1
    group_extrinsics = []
    for turn_fraction in np.array(_order_ring_indices(ring_size)) / ring_size:
        rotated_positions = rotate_about_z(positions, 2 * np.pi * turn_fraction)
        path_extrinsics = list(map(make_look_at_extrinsics, rotated_positions, targets, strict=True))
        group_extrinsics.append(np.array(path_extrinsics))
    if settings.rig == "stereo":
        right_extrinsics = group_extrinsics[0].copy()
        right_extrinsics[:, 0, 3] -= settings.baseline
        group_extrinsics.append(right_extrinsics)
    return group_extrinsics


def _order_ring_indices(ring_size: int) -> list[int]:
    """Return the positions on a ring in farthest-point order, so that every prefix is evenly distributed."""
    index_differences = abs(np.arange(ring_size) - np.arange(ring_size)[:, None])
    ring_distances = np.minimum(index_differences, ring_size - index_differences)
    order = [0]
    while len(order) < ring_size:
        order.append(int(ring_distances[order].min(axis=0).argmax()))
    return order
