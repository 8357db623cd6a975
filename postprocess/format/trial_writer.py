"""Writes a trial's track files, side files and metadata. `frames.py` writes its frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import ArrayLike, NDArray

from mvkubric.common.arrays import Bools, Floats, Ints
from mvkubric.common.files import name_path_in_errors
from mvkubric.postprocess.format.evaluation_tracks import sample_evaluation_tracks
from mvkubric.postprocess.format.file_list import (
    EVALUATION_FILES,
    METADATA_FILE,
    OBJECTS_FILE,
    SCENE_FILE,
    SURFACE_POINTS_FILE,
    TRACKS_FILE,
)
from mvkubric.postprocess.format.frames import DEPTH_SCALE
from mvkubric.postprocess.format.metadata import FORMAT_VERSION
from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.scene_specs.cameras.view_names import get_published_view_order, get_view_name
from mvkubric.scene_specs.recipe.schema import Recipe, VisibilityRule
from mvkubric.scene_specs.sampling import make_keyed_rng
from mvkubric.scene_specs.scene import Scene
from mvkubric.scene_specs.track_motion import BENCHMARK_VIEW_COUNT, find_moving_points


@dataclass(frozen=True, eq=False)
class SurfaceLabels:
    """The labels of all of a scene's surface points.

    Attributes:
        positions: (frames, points, 3) world positions in scene units.
        visible: For each visibility rule, (frames, points, views), with the views in index order.
    """

    positions: Floats
    visible: dict[VisibilityRule, Bools]


def _make_keypoint_names(count: int) -> NDArray[np.str_]:
    return np.array([f"kpt{index}" for index in range(count)], dtype=str)


def save_arrays(path: Path, arrays: Mapping[str, ArrayLike]) -> None:
    """Write `arrays` to the compressed `.npz` file `path`."""
    # In C order, so that equal arrays give equal bytes however they were sliced.
    contiguous_arrays: dict[str, Any] = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with name_path_in_errors(path):
        np.savez_compressed(path, **contiguous_arrays)


def write_metadata(trial_directory: Path, metadata: dict[str, Any]) -> None:
    """Write `metadata`, with this release's `format_version`, as the `metadata.yaml` in `trial_directory`."""
    path = trial_directory / METADATA_FILE
    text = yaml.safe_dump(metadata | {"format_version": FORMAT_VERSION}, sort_keys=False, default_flow_style=None)
    with name_path_in_errors(path):
        path.write_text(text, "utf-8")


def write_evaluation_tracks(
    trial_directory: Path, rng_key: tuple[int, int], positions: Floats, visible: Bools, selecting_view_count: int
) -> int:
    """Sample a test trial's evaluation tracks, and write both of their files.

    Args:
        trial_directory: A staged trial.
        rng_key: The seed and the scene id.
        positions: (frames, points, 3) world positions in scene units.
        visible: (frames, points, views), with the views in index order.
        selecting_view_count: The visibility in this many leading views selects the tracks and their query frames.

    Returns:
        The shortfall: the number of tracks from outside MVTracker's pool.
    """
    rng = make_keyed_rng(*rng_key, "evaluation")
    selection = sample_evaluation_tracks(rng, positions, visible[..., :selecting_view_count])
    is_after_query = np.arange(len(positions))[:, None, None] >= selection.query_times[:, None]
    pose = np.where(is_after_query, positions[:, selection.indices], np.nan)
    vis = visible[:, selection.indices][..., get_published_view_order(visible.shape[2])] & is_after_query
    names = _make_keypoint_names(len(selection.indices))

    def select_arrays(track_indices: Ints | slice) -> dict[str, ArrayLike]:
        return {
            "pose": pose[None, :, track_indices],
            "vis": vis[None, :, track_indices],
            "keypoints": names[track_indices],
            "query_times": selection.query_times[track_indices],
            "cache_track_indices": selection.indices[track_indices],
        }

    full_file, small_file = EVALUATION_FILES
    save_arrays(trial_directory / full_file, select_arrays(slice(None)))
    small_arrays = select_arrays(selection.small_set) | {"source_index": selection.small_set}
    save_arrays(trial_directory / small_file, small_arrays)
    return selection.shortfall


def make_evaluation_metadata(view_count: int, selecting_view_count: int, shortfall: int | None) -> dict[str, Any]:
    """Return the `evaluation` entry of `metadata.yaml`.

    Args:
        view_count: A tracker is given this many leading views.
        selecting_view_count: This many leading views selected the tracks.
        shortfall: The result of `write_evaluation_tracks`, or None if it is unknown.
    """
    return {
        "views": [get_view_name(view) for view in range(view_count)],
        "chosen_by": [get_view_name(view) for view in range(selecting_view_count)],
        "shortfall": shortfall,
    }


def write_tracks(
    trial_directory: Path, rng_key: tuple[int, int], positions: Floats, visible: Bools, is_test_split: bool
) -> tuple[Ints, dict[str, Any]]:
    """Write the track files of the published layout.

    Args:
        trial_directory: A staged trial.
        rng_key: The seed and the scene id.
        positions: (frames, points, 3) world positions of all surface points, in scene units.
        visible: (frames, points, views), with the views in index order.
        is_test_split: Whether to write the evaluation tracks too.

    Returns:
        The indices of the points that move, and the entries to add to `metadata.yaml`.
    """
    view_count = visible.shape[2]
    moving_indices = np.flatnonzero(find_moving_points(positions))
    arrays: dict[str, ArrayLike] = {
        "pose": positions[None, :, moving_indices],
        "vis": visible[None, :, moving_indices][..., get_published_view_order(view_count)],
        "keypoints": _make_keypoint_names(len(moving_indices)),
    }
    save_arrays(trial_directory / TRACKS_FILE, arrays)
    if not is_test_split:
        return moving_indices, {}
    benchmark_view_count = min(view_count, BENCHMARK_VIEW_COUNT)
    shortfall = write_evaluation_tracks(trial_directory, rng_key, positions, visible, benchmark_view_count)
    evaluation = make_evaluation_metadata(benchmark_view_count, benchmark_view_count, shortfall)
    return moving_indices, {"evaluation": evaluation}


def make_base_metadata(cameras: Sequence[Camera], fps: float, visibility_rule: VisibilityRule) -> dict[str, Any]:
    """Return the entries that every trial's `metadata.yaml` has.

    If any camera moves, all have extrinsics for each frame. Tracktail reads that form. The dataset card's loader
    raises an error on it, where a single pose would give wrong results.

    Args:
        cameras: In index order.
        fps: Frames per second.
        visibility_rule: The rule that gave `vis` in the track files.
    """
    cameras_by_name = {get_view_name(view): cameras[view] for view in get_published_view_order(len(cameras))}
    is_moving = any(camera.is_moving for camera in cameras)
    frame_index = slice(None) if is_moving else 0
    return {
        "intrinsic_matrices": {name: camera.intrinsics.tolist() for name, camera in cameras_by_name.items()},
        "extrinsic_matrices": {
            name: camera.extrinsics[frame_index].tolist() for name, camera in cameras_by_name.items()
        },
        "distortion_matrices": {name: [0.0] * 5 for name in cameras_by_name},
        "camera_heights": {name: camera.size[1] for name, camera in cameras_by_name.items()},
        "camera_widths": {name: camera.size[0] for name, camera in cameras_by_name.items()},
        **({"moving_cams": True} if is_moving else {}),
        "depth": {"scale": DEPTH_SCALE, "invalid_value": 0, "decode": "z = png_value / scale"},
        "n_frames": len(cameras[0].extrinsics),
        "num_cameras": len(cameras),
        "fps": fps,
        "visibility_rule": visibility_rule,
    }


def write_objects(trial_directory: Path, scene: Scene, boxes_3d: Floats, boxes_2d: Floats) -> None:
    """Write the `objects` layer.

    Args:
        trial_directory: A staged trial.
        scene: The trial's scene.
        boxes_3d: (frames, bodies, 8, 3) world positions of box corners, in scene units.
        boxes_2d: (frames, bodies, views, 4) left, top, right and bottom in pixels, or NaN.
    """
    arrays: dict[str, ArrayLike] = {
        "instance_ids": np.arange(1, len(scene.bodies) + 1),
        "assets": [body.asset.id for body in scene.bodies],
        "scales": [body.scale for body in scene.bodies],
        "poses": np.stack([body.poses for body in scene.bodies], axis=1),
        "boxes_3d": boxes_3d,
        "boxes_2d": boxes_2d,
    }
    save_arrays(trial_directory / OBJECTS_FILE, arrays)


def _write_side_files(trial_directory: Path, scene: Scene, labels: SurfaceLabels, moving_indices: Ints) -> None:
    arrays: dict[str, ArrayLike] = {"instance_ids": scene.points.instance_ids, "moving_indices": moving_indices}
    for rule, visible in labels.visible.items():
        arrays[f"vis_{rule}"] = visible
    save_arrays(trial_directory / SURFACE_POINTS_FILE, arrays)
    with name_path_in_errors(trial_directory / SCENE_FILE):
        scene.save(trial_directory / SCENE_FILE)


def finish_trial(
    trial_directory: Path,
    scene: Scene,
    labels: SurfaceLabels,
    recipe: Recipe,
    is_test_split: bool,
    provenance: dict[str, Any],
) -> None:
    """Write the track files, the side files and the metadata of a rendered scene.

    Args:
        trial_directory: A staged trial that has its frames.
        scene: The trial's scene.
        labels: The labels of the scene's surface points.
        recipe: It gives the visibility rule and the layers.
        is_test_split: Whether to write the evaluation tracks too.
        provenance: How the images were rendered. The scene's seed, id and assets are added to it.
    """
    moving_indices, evaluation_metadata = write_tracks(
        trial_directory, (scene.seed, scene.id), labels.positions, labels.visible[recipe.visibility], is_test_split
    )
    _write_side_files(trial_directory, scene, labels, moving_indices)

    metadata = make_base_metadata(scene.cameras, scene.fps, recipe.visibility)
    if scene.shutter:
        metadata["shutter"] = scene.shutter
    if recipe.layers:
        metadata["layers"] = list(recipe.layers)
    metadata["provenance"] = provenance | {
        "seed": scene.seed,
        "scene_id": scene.id,
        "redraws": list(scene.redraws),
        "hdri": scene.hdri.id,
        "objects": [body.asset.id for body in scene.bodies],
    }
    write_metadata(trial_directory, metadata | evaluation_metadata)
