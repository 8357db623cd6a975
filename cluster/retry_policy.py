"""What happens after a scene fails. Both executors follow this one policy."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.job_protocol import PermanentError

MAX_ATTEMPTS = 3
MAX_REJECTIONS_BEFORE_SUCCESS = 4  # So many impossible scenes, and no other, mean that the recipe cannot work.


@dataclass(frozen=True)
class TaskFailure:
    """A failed attempt at a scene or a health check.

    Attributes:
        reason: The cause, in one line.
        permanent_error: What the worker reported, or None if it crashed, timed out or was lost.
        log: The last lines that it printed.
        host: The machine's name, or "" if the machine was lost.
    """

    reason: str
    permanent_error: PermanentError | None = None
    log: str = ""
    host: str = ""


@dataclass(frozen=True)
class RetryDecision:
    """What an executor does after a failure.

    Attributes:
        retry: Whether the scene is queued again.
        note: A message for the user.
        node_error: Why the node gets no more work, or None if it does.
    """

    retry: bool
    note: str
    node_error: str | None = None


class RetryPolicy:
    """Counts the failures of one run, by scene and by node. A node is identified by any string."""

    def __init__(self) -> None:
        """Start with no failures."""
        self._crashed_nodes: dict[SceneKey, list[str]] = defaultdict(list)
        self._consecutive_failures: dict[str, set[SceneKey]] = defaultdict(set)
        self._success_count = 0
        self._rejection_count = 0

    def record_success(self, node: str) -> None:
        """Record that `node` generated a scene."""
        self._success_count += 1
        self._consecutive_failures[node].clear()

    def record_failure(
        self, key: SceneKey, failure: TaskFailure, node: str, worker_count: int, is_node_alive: bool = True
    ) -> RetryDecision:
        """Record a failed attempt, and decide what follows.

        Args:
            key: The scene.
            failure: How it failed.
            node: Where it ran.
            worker_count: How many scenes that node runs at a time.
            is_node_alive: False if the node was lost.

        Raises:
            MvkubricError: If the recipe cannot work, so that the run must end.
        """
        error = failure.permanent_error
        if error and not error.affects_node:
            self._rejection_count += 1
            if self._rejection_count >= MAX_REJECTIONS_BEFORE_SUCCESS and not self._success_count:
                raise MvkubricError(failure.reason)
            return RetryDecision(retry=False, note=f"{key} cannot be generated: {failure.reason}")

        if is_node_alive and not error:  # A lost node or a full disk does not count against the scene.
            self._crashed_nodes[key].append(node)
        retry = len(self._crashed_nodes[key]) < MAX_ATTEMPTS
        note = f"{key} failed ({failure.reason}); {'retrying' if retry else 'giving up'}."

        self._consecutive_failures[node].add(key)
        # One event, such as running out of memory, may kill every worker of a healthy node at once.
        keeps_failing = len(self._consecutive_failures[node]) > worker_count + 1
        if not is_node_alive or not (error or keeps_failing):
            return RetryDecision(retry, note)
        return RetryDecision(retry, note, failure.reason if error else f"it keeps failing: {failure.reason}")

    def allows_node(self, key: SceneKey, node: str, candidate_nodes: Iterable[str]) -> bool:
        """Return whether the scene `key` may run on `node`: it has not crashed there, or it has on all candidates."""
        crashed_nodes = self._crashed_nodes.get(key, ())
        return node not in crashed_nodes or all(candidate in crashed_nodes for candidate in candidate_nodes)
