"""The selection of evaluation tracks, on points that move in straight lines."""

import numpy as np
import pytest

from mvkubric import MvkubricError
from mvkubric.postprocess.format.evaluation_tracks import sample_evaluation_tracks

FRAME_COUNT = 11
CLASS_LENGTHS = (0, 1, 30)  # Static, dynamic and very dynamic.


def make_straight_tracks(path_lengths):
    """Return (frames, points, 3) positions that move along x by `path_lengths`."""
    positions = np.zeros((FRAME_COUNT, len(path_lengths), 3))
    positions[..., 0] = np.linspace(0, path_lengths, FRAME_COUNT)
    return positions


def sample_always_visible_tracks(path_lengths):
    visible = np.ones((FRAME_COUNT, len(path_lengths), 1), bool)
    return sample_evaluation_tracks(np.random.default_rng(0), make_straight_tracks(path_lengths), visible)


def test_tracks_follow_quotas_and_are_queried_while_visible():
    rng = np.random.default_rng(0)
    path_lengths = np.repeat(CLASS_LENGTHS, [9000, 3000, 1000])
    visible = rng.random((FRAME_COUNT, len(path_lengths), 2)) < 0.6
    selection = sample_evaluation_tracks(rng, make_straight_tracks(path_lengths), visible)

    assert len(set(selection.indices)) == 512
    assert len(set(selection.small_set)) == 100
    assert selection.shortfall == 0
    class_fractions = [np.mean(path_lengths[selection.indices] == length) for length in CLASS_LENGTHS]
    assert class_fractions == pytest.approx([0.25, 0.5, 0.25], abs=0.06)
    is_visible = visible.any(axis=2)[:, selection.indices]
    is_after_query = np.arange(FRAME_COUNT)[:, None] > selection.query_times
    assert is_visible[selection.query_times, np.arange(512)].all()
    assert (is_visible & is_after_query).any(axis=0).all()
    assert 0.75 <= np.mean(selection.query_times == is_visible.argmax(axis=0)) < 0.85


def test_small_pool_is_filled_with_distinct_tracks():
    path_lengths = np.repeat(CLASS_LENGTHS, [2000, 500, 10])
    selection = sample_always_visible_tracks(path_lengths)
    assert len(set(selection.indices)) == 512
    assert selection.shortfall == 512 - 4 * 10
    assert np.mean(path_lengths[selection.indices] > 0) == pytest.approx(0.75, abs=0.01)


def test_too_few_points_are_refused():
    with pytest.raises(MvkubricError, match=r"points\.count"):
        sample_always_visible_tracks(np.ones(500))
