"""MVTracker's selection of evaluation tracks and their query frames."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from mvkubric.common.arrays import Bools, Floats, Ints
from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.track_motion import (
    EVALUATION_TRACK_COUNT,
    STATIC_BELOW,
    classify_motion,
    compute_visible_path_lengths,
    find_trackable_points,
)

SMALL_SET_SIZE = 100


@dataclass(frozen=True, eq=False)
class EvaluationTracks:
    """The points that a test trial is scored on.

    Attributes:
        indices: (512,) distinct indices into the scene's surface points.
        query_times: (512,) the frame in which each is queried.
        small_set: (100,) sorted indices into `indices`.
        shortfall: The number of tracks from outside the pool, which was too small.
    """

    indices: Ints
    query_times: Ints
    small_set: Ints
    shortfall: int


def sample_track_pool(rng: Generator, path_lengths: Floats) -> Ints:
    """Sample the largest set of distinct points that is half dynamic, a quarter very dynamic and a quarter static.

    Args:
        rng: The source of randomness.
        path_lengths: (points,) visible path lengths in scene units.

    Returns:
        Point indices in random order.
    """
    motion_classes = classify_motion(path_lengths)
    static = np.flatnonzero(motion_classes["static"])
    dynamic = np.flatnonzero(motion_classes["dynamic"])
    very_dynamic = np.flatnonzero(motion_classes["very dynamic"])
    # The very dynamic points are also dynamic, so the dynamic class supplies three quarters.
    quarter_size = min(len(static), len(very_dynamic), len(dynamic) // 3)
    very_dynamic_sample = rng.choice(very_dynamic, quarter_size, replace=False)
    dynamic_sample = rng.choice(np.setdiff1d(dynamic, very_dynamic_sample), 2 * quarter_size, replace=False)
    static_sample = rng.choice(static, quarter_size, replace=False)
    return rng.permutation(np.concatenate([very_dynamic_sample, dynamic_sample, static_sample]))


def _select_extra_points(candidates: Ints, path_lengths: Floats, count: int) -> Ints:
    """Return `count` of `candidates`. Moving points get three quarters first, as floor points far outnumber them."""
    is_moving = path_lengths[candidates] >= STATIC_BELOW
    preferred = np.flatnonzero(is_moving)[: count * 3 // 4]
    return np.concatenate([candidates[preferred], np.delete(candidates, preferred)])[:count]


def _sample_query_times(rng: Generator, is_visible: Bools) -> Ints:
    """Return a query frame for each track of (frames, tracks): random for the first quarter, else the first visible."""
    random_query_count = is_visible.shape[1] // 4
    query_times = []
    for track_index, visible_by_frame in enumerate(is_visible.T):
        # A query in the last visible frame would leave no frame to score.
        candidate_frames = np.flatnonzero(visible_by_frame)[:-1]
        query_times.append(rng.choice(candidate_frames) if track_index < random_query_count else candidate_frames[0])
    return np.array(query_times)


def sample_evaluation_tracks(rng: Generator, positions: Floats, visible: Bools) -> EvaluationTracks:
    """Sample a test trial's evaluation tracks.

    Args:
        rng: The source of randomness.
        positions: (frames, points, 3) world positions in scene units.
        visible: (frames, points, views), for the views that will be evaluated.

    Raises:
        MvkubricError: Too few points are visible in two frames.
    """
    is_visible = visible.any(axis=2)
    is_trackable = find_trackable_points(visible)
    middle_frame = len(is_visible) // 2
    is_eligible = is_trackable & (is_visible[0] | is_visible[middle_frame])
    path_lengths = compute_visible_path_lengths(positions, visible)
    pool = sample_track_pool(rng, path_lengths)
    pool_points = pool[is_eligible[pool]][:EVALUATION_TRACK_COUNT]

    shortfall = EVALUATION_TRACK_COUNT - len(pool_points)
    remaining_points = rng.permutation(np.setdiff1d(np.flatnonzero(is_trackable), pool_points))
    if len(remaining_points) < shortfall:
        raise MvkubricError(
            f"a test scene needs {EVALUATION_TRACK_COUNT} points that are seen in two frames, and this one has "
            f"{is_trackable.sum()}; raise points.count"
        )
    extra_points = _select_extra_points(remaining_points, path_lengths, shortfall)
    indices = rng.permutation(np.concatenate([pool_points, extra_points]))

    query_times = _sample_query_times(rng, is_visible[:, indices])
    small_set = np.sort(rng.choice(len(indices), SMALL_SET_SIZE, replace=False))
    return EvaluationTracks(indices, query_times, small_set, shortfall)
