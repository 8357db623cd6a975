"""Checks of what the cameras see of an assembled scene."""

import numpy as np

from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.scene import BACKGROUND, Scene
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.scene_specs.track_motion import DYNAMIC_ABOVE, compute_visible_path_lengths
from mvkubric.worker.assets.model import Models
from mvkubric.worker.builders.protocol import RejectedSample
from mvkubric.worker.labels.raycast import RayCaster
from mvkubric.worker.labels.visibility import compute_exact_visibility, compute_track_visibility

REFERENCE_CLIP_SECONDS = 2.0  # The duration for which MVTracker chose its motion thresholds.


class MotionRejected(RejectedSample):
    """The cameras see too few moving points."""


def validate_visible_motion(recipe: Recipe, scene: Scene, models: Models) -> None:
    """Raise `MotionRejected` unless the cameras see `redraw.min_moving_share` of the objects' points move.

    Args:
        recipe: The scene's recipe.
        scene: All its cameras are used.
        models: The geometry of its bodies.
    """
    if recipe.cameras.are_moving and not any(body.thrown for body in scene.bodies):
        return  # The recipe asks for a static scene with moving cameras.
    tracks = scene.compute_tracks()[:, scene.points.instance_ids != BACKGROUND]
    visible = compute_track_visibility(RayCaster(scene.bodies, models), scene.cameras, tracks)
    clip_seconds = (scene.frame_count - 1) / scene.fps
    min_path_length = DYNAMIC_ABOVE * min(clip_seconds / REFERENCE_CLIP_SECONDS, 1)
    moving_count = np.count_nonzero(compute_visible_path_lengths(tracks, visible) > min_path_length)
    point_count = tracks.shape[1]
    min_share = recipe.redraw.min_moving_share
    if moving_count < max(min_share * point_count, 1):
        camera_key = "cameras.calibration" if recipe.cameras.rig == "calibrated" else "cameras.distance"
        raise MotionRejected(
            f"too little motion is visible: {moving_count} of {point_count} object points; "
            f"reduce redraw.min_moving_share ({min_share:g}), or check objects.thrown and {camera_key}"
        )


def validate_calibrated_views(recipe: Recipe, key: SceneKey, scene: Scene, models: Models) -> None:
    """Raise `MvkubricError` if a calibrated camera sees no surface point in any frame.

    This is an error and not a rejected attempt, because another attempt would make the scene depend on
    `cameras.count`. The other rigs aim their cameras at the scene.

    Args:
        recipe: The scene's recipe.
        key: The scene's split and id.
        scene: The scene with the cameras that will be rendered.
        models: The geometry of its bodies.
    """
    if recipe.cameras.rig != "calibrated":
        return
    tracks = scene.compute_tracks()
    ray_caster = RayCaster(scene.bodies, models)
    for camera_index, camera in enumerate(scene.cameras):
        visibility_by_frame = (
            compute_exact_visibility(ray_caster.get_view(camera, frame), points) for frame, points in enumerate(tracks)
        )
        if not any(visible.any() for visible in visibility_by_frame):
            raise MvkubricError(
                f"scene {key}: camera {camera_index} of cameras.calibration sees none of the "
                f"points.count={tracks.shape[1]} surface points in any frame; correct its extrinsics (world to camera, "
                f"OpenCV axes) and its intrinsics (pixels of resolution={list(camera.size)}), or remove it"
            )
