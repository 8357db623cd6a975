"""Statistics of a dataset's tracks: their number, motion and occlusion, and their coverage by the first k cameras."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvkubric.common.arrays import Bools
from mvkubric.common.parallel import map_in_parallel
from mvkubric.common.progress import ProgressCallback
from mvkubric.postprocess.evaluate.metrics import replace_non_finite
from mvkubric.postprocess.read.reader import Trial, Trials
from mvkubric.scene_specs.track_motion import classify_motion, compute_visible_path_lengths

# Tracks per scene in the published MV-Kubric.
PUBLISHED_STATISTICS = {
    "tracks": {"least": 1087, "mean": 4500, "most": 7618},
    "evaluation": {"static": 107, "dynamic": 401, "very dynamic": 317},
}


@dataclass(frozen=True)
class TrialStatistics:
    """The statistics of one trial's moving points. A track-frame is one track in one frame.

    Attributes:
        scene: The trial's name, such as `train/31`.
        tracks: The number of tracks.
        path_length: The tracks' mean path length in scene units, or None if a position is not finite.
        hidden: The fraction of track-frames that a camera does not see, averaged over the cameras.
        seen_by_one: At index k - 1, the fraction of track-frames that at least one of the first k cameras sees.
        seen_by_two: The same for at least two of the first k cameras.
        evaluation: The numbers of static, dynamic and very dynamic evaluation tracks. None outside the test split.
    """

    scene: str
    tracks: int
    path_length: float | None
    hidden: float
    seen_by_one: list[float]
    seen_by_two: list[float]
    evaluation: dict[str, int] | None


@dataclass(frozen=True)
class Statistics:
    """The result of `mvkubric report`.

    Attributes:
        trials: The statistics of each trial.
        seen_by_one: The mean over the trials, for as many cameras as all of them have.
        seen_by_two: The mean over the trials, for the same cameras.
        evaluation: The mean over the test trials, or None if there is none.
        original: The corresponding numbers of the published MV-Kubric.
    """

    trials: list[TrialStatistics]
    seen_by_one: list[float]
    seen_by_two: list[float]
    evaluation: dict[str, float] | None
    original: dict[str, dict[str, int]]


def _count_evaluation_tracks(trial: Trial) -> dict[str, int]:
    tracks = trial.select(trial.metadata.get_evaluation_views("chosen_by")).evaluation_tracks()
    # Positions before a query are NaN. They are not visible, so their steps have a weight of 0.
    path_lengths = compute_visible_path_lengths(np.nan_to_num(tracks.positions), tracks.visible)
    return {name: int(mask.sum()) for name, mask in classify_motion(path_lengths).items()}


def _compute_coverage(visible: Bools) -> tuple[list[float], list[float]]:
    """Return `seen_by_one` and `seen_by_two`, from visibility (frames, tracks, views)."""
    frame_count, track_count, _ = visible.shape
    track_frame_count = max(frame_count * track_count, 1)
    camera_counts = visible.cumsum(axis=2, dtype=np.uint16)
    seen_by_one = (camera_counts >= 1).sum(axis=(0, 1)) / track_frame_count
    seen_by_two = (camera_counts >= 2).sum(axis=(0, 1)) / track_frame_count
    return seen_by_one.tolist(), seen_by_two.tolist()


def _compute_trial_statistics(trial: Trial) -> TrialStatistics:
    tracks = trial.tracks()
    track_count = len(tracks.names)
    total_path_length = np.linalg.norm(np.diff(tracks.positions, axis=0), axis=2).sum()
    seen_by_one, seen_by_two = _compute_coverage(tracks.visible)
    return TrialStatistics(
        scene=str(trial.key),
        tracks=track_count,
        path_length=replace_non_finite(float(total_path_length / max(track_count, 1))),
        hidden=float(1 - tracks.visible.sum() / max(tracks.visible.size, 1)),
        seen_by_one=seen_by_one,
        seen_by_two=seen_by_two,
        evaluation=_count_evaluation_tracks(trial) if trial.key.split == "test" else None,
    )


def _average_curves(curves: Sequence[list[float]]) -> list[float]:
    camera_count = min(map(len, curves))
    mean_curve: list[float] = np.mean([curve[:camera_count] for curve in curves], axis=0).tolist()
    return mean_curve


def _average_counts(counts: Sequence[dict[str, int]]) -> dict[str, float] | None:
    if not counts:
        return None
    return {name: float(np.mean([trial_counts[name] for trial_counts in counts])) for name in counts[0]}


def compute_statistics(trials: Trials, progress: ProgressCallback) -> Statistics:
    """Return the statistics of the selected views of `trials`, and call `progress` after each trial."""
    rows = map_in_parallel(_compute_trial_statistics, [(trial,) for trial in trials], progress, "Reading the tracks.")
    return Statistics(
        trials=rows,
        seen_by_one=_average_curves([row.seen_by_one for row in rows]),
        seen_by_two=_average_curves([row.seen_by_two for row in rows]),
        evaluation=_average_counts([row.evaluation for row in rows if row.evaluation is not None]),
        original=PUBLISHED_STATISTICS,
    )
