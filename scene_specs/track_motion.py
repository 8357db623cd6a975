"""MVTracker's classification of tracks by motion. Scene rejection and evaluation tracks both use it."""

import numpy as np

from mvkubric.common.arrays import Bools, Floats

BENCHMARK_VIEW_COUNT = 4
EVALUATION_TRACK_COUNT = 512

# Thresholds on a track's visible path length, in scene units.
STATIC_BELOW = 0.01
DYNAMIC_ABOVE = 0.1
VERY_DYNAMIC_ABOVE = 2.0


def find_moving_points(tracks: Floats) -> Bools:
    """Return the mask, (points,), of the `tracks`, (frames, points, 3), that move. pose3d.npz stores only these."""
    is_moving: Bools = np.abs(np.diff(tracks, axis=0)).sum(axis=(0, 2)) > 1e-6
    return is_moving


def compute_visible_path_lengths(tracks: Floats, visible: Bools) -> Floats:
    """Return each point's path length, (points,), over the steps whose two ends are visible in the same view.

    Args:
        tracks: World positions, (frames, points, 3).
        visible: Visibility, (frames, points, views).
    """
    is_step_visible = (visible[1:] & visible[:-1]).any(axis=2)
    step_lengths = np.linalg.norm(np.diff(tracks, axis=0), axis=2)
    path_lengths: Floats = (step_lengths * is_step_visible).sum(axis=0)
    return path_lengths


def find_trackable_points(visible: Bools) -> Bools:
    """Return the mask, (points,), of the points visible in at least two frames: a query frame and a scored one.

    Args:
        visible: Visibility, (frames, points, views).
    """
    is_trackable: Bools = visible.any(axis=2).sum(axis=0) >= 2
    return is_trackable


def classify_motion(path_lengths: Floats) -> dict[str, Bools]:
    """Return a mask of `path_lengths` for each class. "dynamic" includes "very dynamic"; some points are in none."""
    return {
        "static": path_lengths < STATIC_BELOW,
        "dynamic": path_lengths > DYNAMIC_ABOVE,
        "very dynamic": path_lengths > VERY_DYNAMIC_ABOVE,
    }
