"""The metrics, against values from MVTracker's own code."""

import numpy as np
import pytest

from mvkubric.postprocess.evaluate.metrics import average_scenes, measure_scene

# The results of `evaluate_predictions` in ethz-vlg/mvtracker for `make_random_tracks()`, with its MV-Kubric settings:
# average Jaccard, position accuracy, occlusion accuracy and median error, all times 100 and rounded to two decimals.
MVTRACKER_RESULTS = {
    "all": [28.17, 46.61, 78.18, 29.43],
    "static": [26.63, 46.31, 78.29, 30.15],
    "dynamic": [29.02, 46.55, 77.94, 29.21],
    "very dynamic": [26.46, 40.84, 78.34, 33.14],
}


def make_random_tracks():
    """Return true positions, true visibility, predicted positions and predicted visibility."""
    rng = np.random.default_rng(7)
    frame_count = 24
    track_count = 300
    shape = (frame_count, track_count)
    steps = rng.normal(size=(*shape, 3)) * rng.choice([0, 0.001, 0.02, 0.2], track_count)[:, None]
    true_positions = steps.cumsum(axis=0)
    true_visible = rng.random(shape) < rng.uniform(0.05, 1, track_count)
    true_visible &= np.arange(frame_count)[:, None] >= rng.integers(0, 20, track_count)
    errors = rng.normal(size=true_positions.shape) * rng.uniform(0, 0.4, track_count)[:, None]
    is_flipped = rng.random(shape) < 0.2
    return true_positions, true_visible, true_positions + errors, true_visible ^ is_flipped


def test_metrics_equal_mvtracker_results():
    groups = average_scenes([measure_scene(*make_random_tracks())])

    assert groups.keys() == MVTRACKER_RESULTS.keys()
    for name, metrics in groups.items():
        actual = [
            metrics.average_jaccard,
            metrics.position_accuracy,
            metrics.occlusion_accuracy,
            100 * metrics.median_error,
        ]
        assert actual == pytest.approx(MVTRACKER_RESULTS[name], abs=0.0051)


def test_scenes_have_equal_weight_regardless_of_track_count():
    def measure_static_scene(track_count, error):
        positions = np.zeros((3, track_count, 3))
        visible = np.ones((3, track_count), bool)
        return measure_scene(positions, visible, np.add(positions, (error, 0, 0)), visible)

    groups = average_scenes([measure_static_scene(1, error=0), measure_static_scene(9, error=2)])

    assert list(groups) == ["all", "static"]
    assert groups["all"].average_jaccard == 50
    assert groups["all"].median_error == 1
    assert groups["all"].tracks == 5
