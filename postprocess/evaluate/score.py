"""Scoring a tracker's predictions of a dataset's evaluation tracks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mvkubric.common.arrays import Bools, Floats
from mvkubric.common.errors import InvalidFileError, MvkubricError
from mvkubric.postprocess.evaluate.metrics import Metrics, average_scenes, measure_scene
from mvkubric.postprocess.evaluate.predictions import (
    Prediction,
    choose_scored_views,
    read_prediction,
    reduce_camera_axis,
)
from mvkubric.postprocess.read.reader import Tracks, Trial, Trials
from mvkubric.scene_specs.splits import format_numbers

VISIBILITY_THRESHOLD = 0.5


@dataclass(frozen=True)
class Score:
    """The result of `mvkubric score`.

    Attributes:
        scenes: The number of scored scenes.
        cameras: The scored cameras. A point is visible if any of them sees it.
        groups: The metrics of "all", "static", "dynamic" and "very dynamic" tracks. Empty groups are omitted.
        published_scenes: Whether the scenes are the benchmark's, so that the scores compare with published ones.
    """

    scenes: int
    cameras: tuple[int, ...]
    groups: dict[str, Metrics]
    published_scenes: bool


def _is_published(trial: Trial) -> bool:
    return not str(trial.metadata.get_provenance("generator")).startswith("mvkubric")


def _validate_true_visibility(trial: Trial, tracks: Tracks) -> None:
    """Refuse cameras that a published evaluation file has no visibility for. Their columns are all false."""
    is_column_empty = ~tracks.visible.any(axis=(0, 1))
    if not _is_published(trial) or not is_column_empty.any():
        return
    is_unlabelled = is_column_empty & trial.tracks().visible.any(axis=(0, 1))
    if is_unlabelled.any():
        unlabelled_views = np.array(trial.views)[is_unlabelled].tolist()
        raise MvkubricError(
            f"the evaluation tracks of {trial.key} have no visibility for cameras {format_numbers(unlabelled_views)}; "
            "score the benchmark's cameras with --cameras 0-3, or sample tracks for others with `mvkubric subset`"
        )


def _validate_predicted_visibility(prediction: Prediction, visibility: Floats, true_visible: Bools) -> None:
    """Refuse NaN after a track's query. Trackers may leave the earlier frames undefined."""
    is_after_query = true_visible.cumsum(axis=0) > true_visible
    nan_indices = np.argwhere(np.isnan(visibility) & is_after_query)
    if len(nan_indices):
        frame, track_index = nan_indices[0]
        raise InvalidFileError(
            str(prediction.path),
            f"has NaN in vis at frame {frame} of track {track_index}, after its query; save 0 for a lost track",
        )


def _measure_trial(trial: Trial, tracks: Tracks, prediction: Prediction) -> dict[str, Metrics]:
    visibility = reduce_camera_axis(trial, prediction)
    true_visible = tracks.visible.any(axis=2)
    _validate_true_visibility(trial, tracks)
    _validate_predicted_visibility(prediction, visibility, true_visible)
    return measure_scene(tracks.positions, true_visible, prediction.positions, visibility > VISIBILITY_THRESHOLD)


def score_predictions(trials: Trials, predictions: Path, cameras_chosen: bool, small: bool) -> Score:
    """Return MVTracker's metrics for a tracker's predictions.

    Args:
        trials: The test trials to score.
        predictions: The directory with one `<scene id>.npz` for each trial.
        cameras_chosen: Whether the selected views of `trials` are the user's --cameras. If not, see
            `choose_scored_views`.
        small: Whether to score the set of 100 tracks instead of the set of 512.
    """
    scene_metrics = []
    scored_views: tuple[int, ...] = ()
    published_scenes = True
    for trial in trials:
        tracks = trial.evaluation_tracks(small)
        frame_count, track_count, _ = tracks.positions.shape
        prediction = read_prediction(predictions / f"{trial.key.id}.npz", frame_count, track_count)
        views = trial.views if cameras_chosen else choose_scored_views(trial, prediction)
        if scored_views and views != scored_views:
            raise MvkubricError(
                f"{prediction.path} would be scored against cameras {format_numbers(views)}, and the scenes before it "
                f"against {format_numbers(scored_views)}; choose one set with --cameras, or fewer scenes with --scenes"
            )
        scored_views = views
        scored_trial = trial.select(views)
        if views != trial.views:
            tracks = scored_trial.evaluation_tracks(small)
        scene_metrics.append(_measure_trial(scored_trial, tracks, prediction))
        published_scenes &= _is_published(trial)

    groups = average_scenes(scene_metrics)
    if not groups:
        raise MvkubricError(
            f"cameras {format_numbers(scored_views)} see no evaluation track in two frames; choose other --cameras"
        )
    return Score(len(trials), scored_views, groups, published_scenes)
