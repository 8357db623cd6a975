"""One task of a job array, which generates scenes of a prepared dataset without Ray."""

from collections import deque
from pathlib import Path

from mvkubric.cluster.executors.tasks import run_health_check_task, run_scene_task, update_failure_log
from mvkubric.cluster.launch.container import Container
from mvkubric.cluster.plan import RunPlan, plan_run
from mvkubric.cluster.retry_policy import RetryPolicy, TaskFailure
from mvkubric.cluster.status import make_incomplete_run_error
from mvkubric.common.errors import MvkubricError
from mvkubric.common.parallel import count_usable_cores
from mvkubric.common.progress import Progress, ProgressCallback
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.run_state import RunRecord
from mvkubric.scene_specs.recipe.schema import Device, Recipe
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.jobs import HealthCheckJob, SceneJob, SceneResult
from mvkubric.worker.version import get_code_version

_NODE = "this machine"


def run_array_task(
    root: Path,
    scenes: list[SceneKey] | None,
    task_index: int,
    task_count: int,
    container: Container | None,
    timeout: float | None,
    progress: ProgressCallback,
) -> dict[SceneKey, SceneResult]:
    """Generate missing scenes one after another, on all the cores that this process may use.

    Args:
        root: A dataset that `generate --prepare-only` has prepared.
        scenes: The scenes that all tasks together generate, or None for those of the prepared run.
        task_index: Which of the tasks this is, from 0. It takes every `task_count`-th scene from this one.
        task_count: The number of tasks.
        container: The image that workers run in, or None.
        timeout: The seconds after which a scene is killed, or None to follow the estimate.
        progress: Receives the number of finished scenes, and notes.

    Returns:
        The scenes that this call generated.
    """
    store = DatasetStore(root)
    plan = _plan_prepared_run(store, scenes)
    missing_scenes = set(plan.missing_scenes)
    task_scenes = [key for key in (scenes or plan.requested_scenes)[task_index::task_count] if key in missing_scenes]
    if not task_scenes:
        return {}
    recipe = plan.recipe.with_scenes(task_scenes[:1])
    threads = count_usable_cores()
    device = _check_health(plan, recipe, threads, container)

    results = {}
    stop_reason = None
    retry_policy = RetryPolicy()
    queue = deque(task_scenes)
    while queue and not stop_reason:
        key = queue.popleft()
        store.layout.staging_area.remove_stale_directories(key)  # Those of a task that was pre-empted.
        job = SceneJob(
            root=store.layout.root, recipe=recipe, engine=plan.engine, device=device, key=key, threads=threads
        )
        outcome = run_scene_task(job, container, timeout)
        update_failure_log(store.layout, key, outcome)
        note = None
        if isinstance(outcome, SceneResult):
            retry_policy.record_success(_NODE)
            results[key] = outcome
        else:
            decision = retry_policy.record_failure(key, outcome, _NODE, worker_count=1)
            note = decision.note
            stop_reason = decision.node_error
            if decision.retry:
                queue.appendleft(key)
        progress(Progress(len(task_scenes) - len(queue), len(task_scenes), note))
    if failed_scenes := [key for key in task_scenes if key not in results]:
        raise make_incomplete_run_error(store.layout, failed_scenes, stop_reason)
    return results


def _plan_prepared_run(store: DatasetStore, scenes: list[SceneKey] | None) -> RunPlan:
    recipe = store.get_latest_run().recipe
    unprepared_scenes = set(scenes or ()).difference(recipe.splits.list_scenes())
    if store.manifest is None or unprepared_scenes:
        subject = min(unprepared_scenes) if unprepared_scenes else "its run"
        raise MvkubricError(
            f"{store.layout.root} was not prepared for {subject}; run `mvkubric generate --prepare-only` first"
        )
    return plan_run(recipe, store)


def _check_health(plan: RunPlan, recipe: Recipe, threads: int, container: Container | None) -> Device:
    job = HealthCheckJob(
        recipe=recipe,
        engine=plan.engine,
        version=get_code_version(),
        marker=RunRecord.get_path(plan.store.layout),
        threads=threads,
        recorded_assets=plan.manifest.assets,
    )
    outcome = run_health_check_task(job, container, use_gpu=recipe.render.device != "cpu")
    if isinstance(outcome, TaskFailure):
        raise MvkubricError(f"this machine cannot generate scenes: {outcome.reason}")
    return "cpu" if outcome.device == "cpu" else "gpu"
