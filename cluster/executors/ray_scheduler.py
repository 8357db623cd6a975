"""Assigning scenes to Ray nodes. A node gets scenes only after it has passed its health check."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mvkubric.cluster.executors.ray_executor import ScheduleJob, SchedulerEvent
from mvkubric.cluster.executors.tasks import run_health_check_task, run_scene_task, update_failure_log
from mvkubric.cluster.machine import WorkerAllocation, allocate_workers
from mvkubric.cluster.retry_policy import RetryPolicy, TaskFailure
from mvkubric.common.errors import MvkubricError
from mvkubric.postprocess.store.layout import DatasetLayout
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.devices import has_nvidia_device
from mvkubric.worker.jobs import HealthCheckJob, HealthCheckResult, SceneJob, SceneResult
from mvkubric.worker.version import get_code_version

POLL_SECONDS = 1.0
HEALTH_CHECK_GPU_SHARE = 1 / 8
_UNLISTED_GPU_ERROR = (
    "this machine has an NVIDIA device, but Ray finds no GPU, because NVML (libnvidia-ml.so.1) does not load or "
    "lists none. Check the driver and LD_LIBRARY_PATH, or set render.device=cpu to render on the CPU"
)

type TaskOutcome = SceneResult | HealthCheckResult | TaskFailure
type TaskRef = ray.ObjectRef[Any]


@ray.remote(max_retries=0)
def _call_task(home: str | None, function: Callable[..., TaskOutcome], *arguments: object) -> TaskOutcome:
    if home:
        os.environ["HOME"] = home
    return function(*arguments)


@dataclass(eq=False)
class _Node:
    id: str
    name: str
    core_count: int
    memory_bytes: float
    gpu_count: int
    is_alive: bool = True
    allocation: WorkerAllocation | None = None  # Set when it passes its health check.
    error: str | None = None  # Why it gets no work.
    busy_workers: int = 0
    busy_cores: int = 0


@dataclass(frozen=True)
class _Task:
    node: _Node
    scene: SceneKey | None  # None for a health check.
    threads: int = 0


class RayScheduler:
    """Runs one `ScheduleJob` on the Ray that this process has joined."""

    def __init__(self, job: ScheduleJob, task_home: str | None) -> None:
        """Queue the scenes of `job`. Tasks run with `task_home` as their HOME, unless it is None."""
        self._job = job
        self._options = job.options
        self._task_home = task_home
        self._queue = deque(job.recipe.splits.list_scenes())
        # Every task carries the recipe, so it keeps only the scene whose assets the health check uses.
        self._recipe = job.recipe.with_scenes([self._queue[0]])
        self._retry_policy = RetryPolicy()
        self._nodes: dict[str, _Node] = {}
        self._tasks: dict[TaskRef, _Task] = {}
        self._next_node_poll = 0.0

    def run_scenes(self) -> Iterator[SchedulerEvent]:
        """Run until every scene has succeeded or been given up. Raise `MvkubricError` if no node can do that."""
        idle_since = time.monotonic()
        while self._queue or any(task.scene for task in self._tasks.values()):
            if time.monotonic() >= self._next_node_poll:
                self._update_nodes()
            self._submit_scenes()
            if self._tasks:
                idle_since = time.monotonic()
                for task_ref in self._wait_for_tasks():
                    yield from self._handle_outcome(self._tasks.pop(task_ref), self._get_outcome(task_ref))
            else:
                self._wait_for_nodes(idle_since)
            yield SchedulerEvent()

    def _update_nodes(self) -> None:
        """Notice the nodes that were lost, and start the health check of each new one."""
        self._next_node_poll = time.monotonic() + POLL_SECONDS
        for description in ray.nodes():  # type: ignore[no-untyped-call]
            node_id = description["NodeID"]
            resources = description["Resources"]
            if node_id in self._nodes:
                self._nodes[node_id].is_alive = description["Alive"]
            elif description["Alive"] and resources.get("CPU", 0) >= 1:
                self._nodes[node_id] = _Node(
                    id=node_id,
                    name=description["NodeName"],
                    core_count=int(resources["CPU"]),
                    memory_bytes=resources.get("memory", 0),
                    gpu_count=0 if self._recipe.render.device == "cpu" else int(resources.get("GPU", 0)),
                )
                self._submit_health_check(self._nodes[node_id])

    def _submit_health_check(self, node: _Node) -> None:
        # On a cluster, a node without GPUs is its operator's choice. A local Ray has only failed to detect them.
        expects_gpu = self._recipe.render.device != "cpu" and not self._options.address and has_nvidia_device()
        if expects_gpu and not node.gpu_count:
            node.error = _UNLISTED_GPU_ERROR
            return
        job = HealthCheckJob(
            recipe=self._recipe,
            engine=self._job.engine,
            version=get_code_version(),
            marker=self._job.marker,
            recorded_assets=self._job.recorded_assets,
        )
        use_gpu = node.gpu_count > 0
        gpu_share = HEALTH_CHECK_GPU_SHARE if use_gpu else 0
        task_ref = self._submit_task(node, 1, gpu_share, run_health_check_task, job, self._options.container, use_gpu)
        self._tasks[task_ref] = _Task(node, scene=None)

    def _list_candidate_nodes(self) -> list[_Node]:
        """Return the nodes that may get work, including those whose health check is still running."""
        return [node for node in self._nodes.values() if node.is_alive and not node.error]

    def _submit_scenes(self) -> None:
        healthy_nodes = [node for node in self._list_candidate_nodes() if node.allocation]
        for node in healthy_nodes:
            assert node.allocation
            while node.busy_workers < node.allocation.worker_count:
                scene = self._find_next_scene(node)
                if scene is None:
                    break
                # The last scenes share the cores that would otherwise be idle.
                scenes_per_node = math.ceil(len(self._queue) / len(healthy_nodes))
                starting_count = min(scenes_per_node, node.allocation.worker_count - node.busy_workers)
                threads = (node.core_count - node.busy_cores) // starting_count
                if threads == 0:
                    break
                self._submit_scene(scene, node, threads, node.allocation.gpu_share)

    def _find_next_scene(self, node: _Node) -> SceneKey | None:
        candidate_nodes = self._list_candidate_nodes()
        if self._options.workers and sum(other.busy_workers for other in candidate_nodes) >= self._options.workers:
            return None
        candidate_ids = [other.id for other in candidate_nodes]
        return next((key for key in self._queue if self._retry_policy.allows_node(key, node.id, candidate_ids)), None)

    def _submit_scene(self, scene: SceneKey, node: _Node, threads: int, gpu_share: float) -> None:
        job = SceneJob(
            root=self._job.root,
            recipe=self._recipe,
            engine=self._job.engine,
            device="gpu" if gpu_share else "cpu",
            key=scene,
            threads=threads,
            base=self._options.base,
        )
        arguments = (job, self._options.container, self._options.timeout)
        task_ref = self._submit_task(node, threads, gpu_share, run_scene_task, *arguments)
        self._tasks[task_ref] = _Task(node, scene, threads)
        self._queue.remove(scene)
        node.busy_workers += 1
        node.busy_cores += threads

    def _submit_task(
        self, node: _Node, core_count: int, gpu_share: float, function: Callable[..., TaskOutcome], *arguments: object
    ) -> TaskRef:
        strategy = NodeAffinitySchedulingStrategy(node.id, soft=False)
        remote_function: Any = _call_task.options(num_cpus=core_count, num_gpus=gpu_share, scheduling_strategy=strategy)
        task_ref: TaskRef = remote_function.remote(self._task_home, function, *arguments)
        return task_ref

    def _wait_for_tasks(self) -> list[TaskRef]:
        """Return all finished tasks, after waiting up to `POLL_SECONDS` for the first."""
        task_refs: Any = list(self._tasks)
        ray.wait(task_refs, timeout=POLL_SECONDS)
        finished_refs: Any = ray.wait(task_refs, num_returns=len(task_refs), timeout=0)[0]
        return list(finished_refs)

    def _wait_for_nodes(self, idle_since: float) -> None:
        max_idle_seconds = self._options.node_wait if self._options.address else 0
        if time.monotonic() - idle_since >= max_idle_seconds:
            errors = {node.error for node in self._nodes.values() if node.error}
            cause = "; ".join(sorted(errors)) or "none with a CPU is alive"
            raise MvkubricError(f"no node can generate scenes: {cause}" if self._options.address else cause)
        time.sleep(POLL_SECONDS)

    def _get_outcome(self, task_ref: TaskRef) -> TaskOutcome:
        try:
            outcome: TaskOutcome = ray.get(task_ref)
        except ray.exceptions.RayError as error:
            self._update_nodes()  # The retry policy must know whether the node is still alive.
            return TaskFailure(f"Ray lost the task: {str(error).strip().splitlines()[-1]}", log=str(error))
        return outcome

    def _handle_outcome(self, task: _Task, outcome: TaskOutcome) -> Iterator[SchedulerEvent]:
        node = task.node
        if isinstance(outcome, HealthCheckResult):
            yield self._enable_node(node, outcome.device)
        elif task.scene is None:
            assert isinstance(outcome, TaskFailure)
            prefix = "" if outcome.permanent_error else f"{self._job.engine} cannot render: "
            yield self._disable_node(node, prefix + outcome.reason)
        else:
            node.busy_workers -= 1
            node.busy_cores -= task.threads
            update_failure_log(DatasetLayout(self._job.root), task.scene, outcome)
            if isinstance(outcome, SceneResult):
                self._retry_policy.record_success(node.id)
                yield SchedulerEvent(scene=task.scene, result=outcome)
            else:
                yield from self._handle_scene_failure(task.scene, node, outcome)

    def _handle_scene_failure(self, scene: SceneKey, node: _Node, failure: TaskFailure) -> Iterator[SchedulerEvent]:
        assert node.allocation
        decision = self._retry_policy.record_failure(
            scene, failure, node.id, node.allocation.worker_count, node.is_alive
        )
        if decision.retry:
            self._queue.appendleft(scene)
        yield SchedulerEvent(note=decision.note)
        if decision.node_error and not node.error:
            yield self._disable_node(node, decision.node_error)

    def _enable_node(self, node: _Node, device: str) -> SchedulerEvent:
        gpu_count = 0 if device == "cpu" else node.gpu_count
        node.allocation = allocate_workers(
            self._recipe, self._job.engine, node.core_count, node.memory_bytes, gpu_count, self._options.workers
        )
        subject = f"Node {node.name}" if self._options.address else "This machine"
        return SchedulerEvent(note=f"{subject} renders on {device}, {node.allocation.worker_count} at a time.")

    def _disable_node(self, node: _Node, error: str) -> SchedulerEvent:
        node.error = error
        # A local run ends with this error, so it needs no note.
        return SchedulerEvent(note=f"Node {node.name} gets no work: {error}" if self._options.address else None)
