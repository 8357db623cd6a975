"""Camera poses that keep `cameras.clearance` from every body in every frame."""

import math
from collections.abc import Sequence

import numpy as np

from mvkubric.common.arrays import Floats
from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.scene_specs.cameras.rigs import get_camera_group_size, sample_camera_group
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.sampling import make_keyed_rng
from mvkubric.scene_specs.scene import Body
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.scene_specs.track_motion import BENCHMARK_VIEW_COUNT
from mvkubric.worker.assets.model import Models
from mvkubric.worker.builders.protocol import RejectedSample

MAX_CAMERA_SAMPLES = 1000  # For each group of cameras.


def place_cameras(recipe: Recipe, key: SceneKey, bodies: Sequence[Body], models: Models) -> tuple[Camera, ...]:
    """Return a scene's cameras. None of them depends on `cameras.count`.

    Args:
        recipe: Gives the seed and the `cameras` settings.
        key: The scene's split and id.
        bodies: The scene's objects.
        models: Their geometry.

    Returns:
        At least `cameras.count` cameras, and at least `BENCHMARK_VIEW_COUNT` if the rig has that many.

    Raises:
        RejectedSample: If a body comes too close to a calibrated camera.
        MvkubricError: If no sampled pose of another rig's camera has enough clearance.
    """
    settings = recipe.cameras
    if settings.rig in ("ring", "calibrated"):
        group_count = 1
    else:
        group_count = math.ceil(max(settings.count, BENCHMARK_VIEW_COUNT) / get_camera_group_size(settings))
    centres = np.array([body.poses[:, :3, 3] for body in bodies])
    radii = np.array(
        [body.scale * float(np.linalg.norm(models[body.asset].hull_vertices, axis=1).max()) for body in bodies]
    )
    min_distances = radii[:, None] + settings.clearance
    groups = (_place_group(recipe, key, group_index, centres, min_distances) for group_index in range(group_count))
    return tuple(camera for group in groups for camera in group)


def _place_group(
    recipe: Recipe, key: SceneKey, group_index: int, centres: Floats, min_distances: Floats
) -> list[Camera]:
    """Sample a group until it is farther than `min_distances`, (bodies, 1), from `centres`, (bodies, frames, 3)."""
    settings = recipe.cameras
    # Each group has its own generator, so that resampling one changes no other.
    rng = make_keyed_rng(recipe.seed, key.id, "camera", group_index)
    for _ in range(MAX_CAMERA_SAMPLES):
        group = sample_camera_group(rng, recipe)
        camera_index = _find_camera_without_clearance(group, centres, min_distances)
        if camera_index is None:
            return group
        if settings.rig == "calibrated":
            raise RejectedSample(
                f"an object came within cameras.clearance={settings.clearance:g} of camera {camera_index}; "
                "reduce cameras.clearance, objects.size or the objects' spread"
            )
    raise MvkubricError(
        f"scene {key}: camera {group_index * get_camera_group_size(settings)} was within "
        f"cameras.clearance={settings.clearance:g} of an object in all {MAX_CAMERA_SAMPLES} sampled poses; "
        f"increase cameras.distance ({list(settings.distance)}) or reduce cameras.clearance"
    )


def _find_camera_without_clearance(cameras: Sequence[Camera], centres: Floats, min_distances: Floats) -> int | None:
    for camera_index, camera in enumerate(cameras):
        distances = np.linalg.norm(centres - camera.get_positions(), axis=2)
        if not (distances > min_distances).all():
            return camera_index
    return None
