"""The decisions that both executors follow."""

import pytest

from mvkubric import MvkubricError
from mvkubric.cluster.retry_policy import RetryPolicy, TaskFailure
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.job_protocol import PermanentError

SCENES = [SceneKey("train", scene_id) for scene_id in range(10)]
CRASH = TaskFailure("killed by SIGSEGV")
FULL_DISK = TaskFailure("disk full", PermanentError(message="disk full", affects_node=True))
IMPOSSIBLE_SCENE = TaskFailure("no room", PermanentError(message="no room", affects_node=False))


def test_crashed_scene_gets_three_attempts_and_prefers_other_nodes():
    policy = RetryPolicy()
    assert policy.record_failure(SCENES[0], CRASH, "a", worker_count=1).retry
    assert not policy.allows_node(SCENES[0], "a", ["a", "b"])
    assert policy.record_failure(SCENES[0], CRASH, "b", worker_count=1).retry
    assert policy.allows_node(SCENES[0], "a", ["a", "b"])
    assert not policy.record_failure(SCENES[0], CRASH, "a", worker_count=1).retry


def test_lost_node_and_full_disk_do_not_count_against_scene():
    policy = RetryPolicy()
    for node in "abcd":
        assert policy.record_failure(SCENES[0], CRASH, node, worker_count=1, is_node_alive=False).retry
        decision = policy.record_failure(SCENES[0], FULL_DISK, node.upper(), worker_count=1)
        assert (decision.retry, decision.node_error) == (True, "disk full")


def test_node_is_disabled_only_after_more_failures_than_one_event_causes():
    policy = RetryPolicy()
    assert not any(policy.record_failure(key, CRASH, "a", worker_count=2).node_error for key in SCENES[:3])
    policy.record_success("a")
    assert not any(policy.record_failure(key, CRASH, "a", worker_count=2).node_error for key in SCENES[3:6])
    assert "keeps failing" in policy.record_failure(SCENES[6], CRASH, "a", worker_count=2).node_error


@pytest.mark.parametrize("has_success", [False, True])
def test_four_impossible_scenes_end_run_unless_another_succeeded(has_success):
    policy = RetryPolicy()
    if has_success:
        policy.record_success("a")
    assert not any(policy.record_failure(key, IMPOSSIBLE_SCENE, "a", worker_count=1).retry for key in SCENES[:3])
    if has_success:
        assert not policy.record_failure(SCENES[3], IMPOSSIBLE_SCENE, "a", worker_count=1).node_error
    else:
        with pytest.raises(MvkubricError, match="no room"):
            policy.record_failure(SCENES[3], IMPOSSIBLE_SCENE, "a", worker_count=1)
