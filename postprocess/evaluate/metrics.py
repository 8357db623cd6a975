"""MVTracker's metrics for 3D point tracks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mvkubric.common.arrays import Bools, Floats
from mvkubric.scene_specs.track_motion import classify_motion

THRESHOLDS = (0.05, 0.1, 0.2, 0.4, 0.8)  # In scene units.
GROUP_NAMES = ("all", "static", "dynamic", "very dynamic")


@dataclass(frozen=True)
class Metrics:
    """The metrics of one track, or their means over the tracks of each scene and then over the scenes.

    Attributes:
        average_jaccard: True positives over visible frames plus false positives, in percent, averaged over thresholds.
        position_accuracy: The mean of `within`, in percent.
        within: For each threshold, the percentage of visible frames whose error is below it.
        occlusion_accuracy: The percentage of frames whose visibility is predicted correctly.
        median_error: In scene units. None if it is not finite: a track has no finite predicted position in more than
            half of its visible frames.
        tracks: The number of tracks in a scene.
    """

    average_jaccard: float
    position_accuracy: float
    within: dict[float, float]
    occlusion_accuracy: float
    median_error: float | None
    tracks: float


def replace_non_finite(value: float) -> float | None:
    """Return `value`, or None if it is infinite or NaN, which JSON cannot represent."""
    return value if math.isfinite(value) else None


def _measure_track(
    true_positions: Floats, true_visible: Bools, predicted_positions: Floats, predicted_visible: Bools
) -> Metrics:
    """Return one track's metrics, from arrays that start at its query frame."""
    with np.errstate(over="ignore"):
        errors = np.linalg.norm(predicted_positions - true_positions, axis=1)
    errors[np.isnan(errors)] = np.inf
    # MVTracker's median includes the query frame, and takes the lower of two middle values.
    median_error = float(np.quantile(errors[true_visible], 0.5, method="lower"))

    # Its other metrics exclude the query frame.
    errors = errors[1:]
    true_visible = true_visible[1:]
    predicted_visible = predicted_visible[1:]
    is_within = (errors < np.array(THRESHOLDS)[:, None]) & true_visible  # (thresholds, frames)
    visible_count = true_visible.sum()
    true_positive_counts = (predicted_visible & is_within).sum(axis=1)
    false_positive_counts = (predicted_visible & ~is_within).sum(axis=1)
    jaccard = 100 * true_positive_counts / (visible_count + false_positive_counts)
    within = 100 * is_within.sum(axis=1) / visible_count
    return Metrics(
        average_jaccard=float(jaccard.mean()),
        position_accuracy=float(within.mean()),
        within=dict(zip(THRESHOLDS, within.tolist(), strict=True)),
        occlusion_accuracy=100 * float(np.mean(predicted_visible == true_visible)),
        median_error=replace_non_finite(median_error),
        tracks=1,
    )


def _compute_mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def _average_metrics(samples: Sequence[Metrics], track_count: float) -> Metrics:
    median_errors = [math.inf if sample.median_error is None else sample.median_error for sample in samples]
    return Metrics(
        average_jaccard=_compute_mean([sample.average_jaccard for sample in samples]),
        position_accuracy=_compute_mean([sample.position_accuracy for sample in samples]),
        within={threshold: _compute_mean([sample.within[threshold] for sample in samples]) for threshold in THRESHOLDS},
        occlusion_accuracy=_compute_mean([sample.occlusion_accuracy for sample in samples]),
        median_error=replace_non_finite(_compute_mean(median_errors)),
        tracks=track_count,
    )


def measure_scene(
    true_positions: Floats, true_visible: Bools, predicted_positions: Floats, predicted_visible: Bools
) -> dict[str, Metrics]:
    """Return one scene's metrics for each of `GROUP_NAMES` that has a track.

    A track's query is its first visible frame. Tracks that are visible in fewer than two frames are not scored.

    Args:
        true_positions: (frames, tracks, 3), in scene units.
        true_visible: (frames, tracks), whether any scored camera sees the point.
        predicted_positions: (frames, tracks, 3). A position that is not finite has an infinite error.
        predicted_visible: (frames, tracks).
    """
    track_metrics = []
    path_lengths = []
    for track_index in np.flatnonzero(true_visible.sum(axis=0) >= 2):
        query_frame = true_visible[:, track_index].argmax()
        track = np.s_[query_frame:, track_index]
        track_metrics.append(
            _measure_track(
                true_positions[track], true_visible[track], predicted_positions[track], predicted_visible[track]
            )
        )
        # Unlike its track sampling, MVTracker's scoring includes the displacement across occluded frames.
        visible_positions = true_positions[true_visible[:, track_index], track_index]
        path_lengths.append(np.linalg.norm(np.diff(visible_positions, axis=0), axis=1).sum())

    group_masks = {"all": np.ones(len(track_metrics), bool), **classify_motion(np.array(path_lengths))}
    groups = {}
    for name, mask in group_masks.items():
        members = [track_metrics[index] for index in np.flatnonzero(mask)]
        if members:
            groups[name] = _average_metrics(members, len(members))
    return groups


def average_scenes(scenes: Sequence[Mapping[str, Metrics]]) -> dict[str, Metrics]:
    """Return each group's mean over the `scenes`, results of `measure_scene`, that have that group."""
    groups = {}
    for name in GROUP_NAMES:
        samples = [scene[name] for scene in scenes if name in scene]
        if samples:
            groups[name] = _average_metrics(samples, _compute_mean([sample.tracks for sample in samples]))
    return groups
