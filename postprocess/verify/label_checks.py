"""Compares the files of a trial that record the same quantity, and decides which of two that differ is damaged."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mvkubric.common.arrays import Floats, Ints
from mvkubric.postprocess.format.file_list import (
    EVALUATION_FILES,
    METADATA_FILE,
    OBJECTS_FILE,
    SCENE_FILE,
    SURFACE_POINTS_FILE,
    TRACKS_FILE,
)
from mvkubric.postprocess.read.reader import Tracks, Trial
from mvkubric.postprocess.verify.faults import FaultLog
from mvkubric.postprocess.verify.label_files import EvaluationFile, LabelFiles, SceneFile, SurfacePointsFile
from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.scene_specs.scene import Scene
from mvkubric.scene_specs.track_motion import DYNAMIC_ABOVE, find_moving_points

POSITION_TOLERANCE = 1e-9  # Scene units. It allows for another machine's rounding.
MATCH_TOLERANCE = 1e-3  # Scene units. The published evaluation tracks may have passed through float32.
MAX_MATCHED_TRACKS = 32

POSITIONS = "track positions"
VISIBILITY = "visibility"
CAMERAS = "cameras"
GEOMETRIC_QUANTITIES = (POSITIONS, VISIBILITY, CAMERAS)  # The depth maps are evidence about these.


@dataclass(frozen=True)
class Comparison:
    """Whether the two `files` record the same `quantity`."""

    quantity: str
    files: tuple[str, str]
    is_equal: bool


def compare_label_files(trial: Trial, labels: LabelFiles) -> list[Comparison]:
    """Return every comparison that is possible between the `labels` and the metadata of the whole `trial`."""
    comparisons = list(_compare_evaluation_files(labels))
    if labels.scene:
        comparisons += _compare_with_scene(trial, labels.scene, labels)
    if labels.surface_points:
        comparisons += _compare_with_surface_points(labels.surface_points, labels)
    return comparisons


def report_contradictions(
    comparisons: Sequence[Comparison], find_refuted_file: Callable[[str, str], str | None], log: FaultLog
) -> None:
    """Add a fault for the damaged one of each two files that differ, or for both if no third file decides.

    Args:
        comparisons: The result of `compare_label_files`.
        find_refuted_file: Given two file names, returns the one that the depth maps refute, or None.
        log: Receives the faults.
    """
    contradictions = [comparison for comparison in comparisons if not comparison.is_equal]

    def is_unexplained(contradiction: Comparison) -> bool:
        return not any(log.has_fault(name) for name in contradiction.files)

    def report_file(contradiction: Comparison, name: str, suffix: str = "") -> None:
        (other_name,) = set(contradiction.files) - {name}
        log.add_fault(name, f"has other {contradiction.quantity} than {other_name}{suffix}")

    # The strongest evidence goes first, because one damaged file explains all the contradictions that it is in.
    for contradiction in filter(is_unexplained, contradictions):
        name = find_refuted_file(*contradiction.files) if contradiction.quantity in GEOMETRIC_QUANTITIES else None
        if name:
            report_file(contradiction, name)
    for contradiction in filter(is_unexplained, contradictions):
        name = _find_outvoted_file(contradiction, comparisons)
        if name:
            report_file(contradiction, name)
    undecided = list(filter(is_unexplained, contradictions))
    for contradiction in undecided:
        for name in contradiction.files:
            report_file(contradiction, name, "; one of the two is damaged")


def _find_outvoted_file(contradiction: Comparison, comparisons: Sequence[Comparison]) -> str | None:
    """Return the file of `contradiction` that fewer other files agree with about its quantity, or None for a tie."""
    agreements = [other for other in comparisons if other.is_equal and other.quantity == contradiction.quantity]
    votes = {name: sum(name in agreement.files for agreement in agreements) for name in contradiction.files}
    if min(votes.values()) == max(votes.values()):
        return None
    return min(votes, key=votes.__getitem__)


def _are_close(first: Floats, second: Floats) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=POSITION_TOLERANCE, equal_nan=True)


def _are_valid_indices(indices: Ints, count: int) -> bool:
    return bool(((indices >= 0) & (indices < count)).all())


def _describe_cameras(cameras: Sequence[Camera]) -> list[object]:
    return [(camera.size, camera.intrinsics.tolist(), camera.extrinsics.tolist()) for camera in cameras]


def _has_scene_settings(trial: Trial, scene: Scene) -> bool:
    metadata = trial.metadata
    recorded_values = [metadata.fps, metadata.shutter, *map(metadata.get_provenance, ("seed", "hdri", "objects"))]
    asset_ids = [body.asset.id for body in scene.bodies]
    return recorded_values == [scene.fps, scene.shutter, scene.seed, scene.hdri.id, asset_ids]


def _compare_with_scene(trial: Trial, scene_file: SceneFile, labels: LabelFiles) -> Iterator[Comparison]:
    scene = scene_file.scene
    positions = scene_file.positions
    has_same_cameras = _describe_cameras(trial.cameras) == _describe_cameras(scene.cameras)
    yield Comparison(CAMERAS, (METADATA_FILE, SCENE_FILE), has_same_cameras)
    yield Comparison("fps, shutter, seed or assets", (METADATA_FILE, SCENE_FILE), _has_scene_settings(trial, scene))

    moving_indices = np.flatnonzero(find_moving_points(positions))
    if labels.tracks:
        is_equal = _are_close(positions[:, moving_indices], labels.tracks.positions)
        yield Comparison(POSITIONS, (TRACKS_FILE, SCENE_FILE), is_equal)
    if labels.surface_points:
        has_same_ids = np.array_equal(labels.surface_points.instance_ids, scene.points.instance_ids)
        has_same_indices = np.array_equal(labels.surface_points.moving_indices, moving_indices)
        yield Comparison("surface points", (SURFACE_POINTS_FILE, SCENE_FILE), has_same_ids and has_same_indices)
    for name, evaluation in labels.evaluation.items():
        yield Comparison(POSITIONS, (name, SCENE_FILE), _has_scene_positions(evaluation, positions))
    if labels.objects:
        poses = np.array([body.poses for body in scene.bodies])
        is_equal = _are_close(labels.objects["poses"].swapaxes(0, 1), poses)
        yield Comparison(POSITIONS, (OBJECTS_FILE, SCENE_FILE), is_equal)


def _has_scene_positions(evaluation: EvaluationFile, positions: Floats) -> bool:
    frame_count, point_count, _ = positions.shape
    if frame_count != len(evaluation.is_after_query) or not _are_valid_indices(evaluation.point_indices, point_count):
        return False
    expected = np.where(evaluation.is_after_query[..., None], positions[:, evaluation.point_indices], np.nan)
    return _are_close(evaluation.tracks.positions, expected)


def _compare_with_surface_points(surface_points: SurfacePointsFile, labels: LabelFiles) -> Iterator[Comparison]:
    visible = surface_points.visible
    if labels.tracks:
        is_equal = np.array_equal(labels.tracks.visible, visible[:, surface_points.moving_indices])
        yield Comparison(VISIBILITY, (TRACKS_FILE, SURFACE_POINTS_FILE), is_equal)
    for name, evaluation in labels.evaluation.items():
        is_equal = _are_valid_indices(evaluation.point_indices, visible.shape[1]) and np.array_equal(
            evaluation.tracks.visible, visible[:, evaluation.point_indices] & evaluation.is_after_query[..., None]
        )
        yield Comparison(VISIBILITY, (name, SURFACE_POINTS_FILE), is_equal)


def _compare_evaluation_files(labels: LabelFiles) -> Iterator[Comparison]:
    if labels.tracks:
        for name, evaluation in labels.evaluation.items():
            is_equal = _match_moving_tracks(evaluation.tracks, labels.tracks)
            if is_equal is not None:
                yield Comparison(POSITIONS, (name, TRACKS_FILE), is_equal)
    if len(labels.evaluation) < len(EVALUATION_FILES):
        return
    full_set, small_set = (labels.evaluation[name] for name in EVALUATION_FILES)
    indices = small_set.source_indices
    is_subset = _are_valid_indices(indices, len(full_set.point_indices))
    has_same_positions = is_subset and _are_close(small_set.tracks.positions, full_set.tracks.positions[:, indices])
    has_same_visibility = is_subset and np.array_equal(small_set.tracks.visible, full_set.tracks.visible[:, indices])
    yield Comparison(POSITIONS, EVALUATION_FILES, has_same_positions)
    yield Comparison(VISIBILITY, EVALUATION_FILES, has_same_visibility)


def _match_moving_tracks(evaluation_tracks: Tracks, tracks: Tracks) -> bool | None:
    """Return whether most evaluation tracks that move are among `tracks`, or None if none moves.

    They are matched by their last position, because a trial without side files has no index from one to the other.
    """
    last_positions = evaluation_tracks.positions[-1]
    displacements = np.linalg.norm(evaluation_tracks.positions - last_positions, axis=2)
    moving_indices = np.flatnonzero((displacements > DYNAMIC_ABOVE).any(axis=0))[:MAX_MATCHED_TRACKS]
    if not len(moving_indices):
        return None
    differences = abs(last_positions[moving_indices, None] - tracks.positions[-1])
    has_match = (differences < MATCH_TOLERANCE).all(axis=2).any(axis=1)
    return bool(has_match.mean() > 0.5)
