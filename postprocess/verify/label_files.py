"""Loads a trial's `.npz` files, and checks each one on its own."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mvkubric.common.arrays import Bools, Floats, Ints
from mvkubric.common.errors import InvalidFileError
from mvkubric.postprocess.format.file_list import EVALUATION_FILES, SCENE_FILE, SURFACE_POINTS_FILE, TRACKS_FILE
from mvkubric.postprocess.read.reader import Tracks, Trial, open_array_file
from mvkubric.postprocess.verify.faults import FaultLog
from mvkubric.scene_specs.scene import Scene


@dataclass(frozen=True, eq=False)
class SceneFile:
    """`scene.npz`: the `scene`, and the (frames, points, 3) world `positions` of its surface points."""

    scene: Scene
    positions: Floats


@dataclass(frozen=True, eq=False)
class SurfacePointsFile:
    """`surface_points.npz`.

    Attributes:
        instance_ids: (points,).
        moving_indices: The indices of the points that `pose3d.npz` has.
        visible: (frames, points, views), by the trial's visibility rule.
    """

    instance_ids: Ints
    moving_indices: Ints
    visible: Bools


@dataclass(frozen=True, eq=False)
class EvaluationFile:
    """One of the two files of evaluation tracks.

    Attributes:
        tracks: NaN and not visible before their queries.
        is_after_query: (frames, tracks), true from each track's query frame on.
        point_indices: (tracks,) indices into the surface points, in a trial with side files.
        source_indices: (tracks,) indices into the tracks of `pose3d_cached.npz`.
    """

    tracks: Tracks
    is_after_query: Bools
    point_indices: Ints
    source_indices: Ints


@dataclass(eq=False)
class LabelFiles:
    """A trial's `.npz` files. A file that the trial lacks, or that is invalid, is None or absent."""

    tracks: Tracks | None = None
    scene: SceneFile | None = None
    surface_points: SurfacePointsFile | None = None
    objects: dict[str, NDArray[Any]] | None = None
    evaluation: dict[str, EvaluationFile] = field(default_factory=dict)


def load_label_files(trial: Trial, log: FaultLog) -> LabelFiles:
    """Return the valid `.npz` files of the whole `trial`, and add a fault to `log` for each of the others."""
    labels = LabelFiles()
    with log.capture_errors():
        labels.tracks = _load_tracks(trial)
    if trial.metadata.get_provenance("generator") == "mvkubric":
        with log.capture_errors():
            labels.scene = _load_scene(trial)
        with log.capture_errors():
            labels.surface_points = _load_surface_points(trial)
    if "objects" in trial.metadata.layers:
        with log.capture_errors():
            labels.objects = trial.objects()
    if trial.key.split == "test":
        for name in EVALUATION_FILES:
            with log.capture_errors():
                labels.evaluation[name] = _load_evaluation_tracks(trial, name)
    return labels


def _load_tracks(trial: Trial) -> Tracks:
    tracks = trial.tracks()
    if not np.isfinite(tracks.positions).all():
        raise InvalidFileError(trial.files.get_location(TRACKS_FILE), "has a pose that is not finite")
    return tracks


def _load_scene(trial: Trial) -> SceneFile:
    location = trial.files.get_location(SCENE_FILE)
    if not trial.has_side_files:
        raise InvalidFileError(location, "is missing")
    scene = trial.read_scene()
    try:
        return SceneFile(scene, scene.compute_tracks())
    except (LookupError, ValueError, TypeError) as error:  # Its arrays do not fit one another.
        raise InvalidFileError.from_read_error(location, error) from None


def _load_surface_points(trial: Trial) -> SurfacePointsFile:
    metadata = trial.metadata
    array_file = open_array_file(trial, SURFACE_POINTS_FILE)
    instance_ids = array_file.get_array("instance_ids", dtype=np.integer).ravel()
    moving_indices = array_file.get_array("moving_indices", dtype=np.integer).ravel()
    if ((moving_indices < 0) | (moving_indices >= len(instance_ids))).any():
        raise InvalidFileError(array_file.location, f"has moving_indices outside its {len(instance_ids)} points")
    shape = (metadata.n_frames, len(instance_ids), metadata.num_cameras)
    visible = array_file.get_array(f"vis_{metadata.visibility_rule}", shape, np.bool_)
    return SurfacePointsFile(instance_ids, moving_indices, visible)


def _load_evaluation_tracks(trial: Trial, name: str) -> EvaluationFile:
    is_small = name == EVALUATION_FILES[1]
    tracks = trial.evaluation_tracks(is_small)
    array_file = open_array_file(trial, name)

    def get_track_array(array_name: str) -> Ints:
        return array_file.get_array(array_name, tracks.names.shape, np.number).astype(int)

    is_after_query = np.arange(len(tracks.positions))[:, None] >= get_track_array("query_times")
    if (np.isfinite(tracks.positions).all(axis=2) != is_after_query).any():
        raise InvalidFileError(array_file.location, "has a pose that is not NaN exactly before its query_times")
    source_indices = get_track_array("source_index") if is_small else np.arange(len(tracks.names))
    return EvaluationFile(tracks, is_after_query, get_track_array("cache_track_indices"), source_indices)
