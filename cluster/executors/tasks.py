"""One attempt at a scene or a health check. An executor calls these on the machine that does the work."""

import socket

from mvkubric.cluster.launch.container import Container
from mvkubric.cluster.launch.job_process import JobError
from mvkubric.cluster.launch.process import run_worker_process
from mvkubric.cluster.machine import list_visible_gpus
from mvkubric.cluster.retry_policy import TaskFailure
from mvkubric.common.errors import MvkubricError, describe_os_error
from mvkubric.common.files import write_text_atomically
from mvkubric.common.records import Record
from mvkubric.postprocess.store.layout import DatasetLayout
from mvkubric.postprocess.store.run_state import get_failure_log_path
from mvkubric.scene_specs.recipe.cost import estimate_core_seconds
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.job_protocol import PermanentError
from mvkubric.worker.jobs import HealthCheckJob, HealthCheckResult, SceneJob, SceneResult

HEALTH_CHECK_TIMEOUT_SECONDS = 3600  # Cycles can take many minutes to compile its GPU kernels.
BASE_SCENE_TIMEOUT_SECONDS = 600
SCENE_TIMEOUT_FACTOR = 10  # Times the estimate.


def run_health_check_task(
    job: HealthCheckJob, container: Container | None, use_gpu: bool
) -> HealthCheckResult | TaskFailure:
    """Run `job`, in `container` if there is one. Without `use_gpu`, the worker sees no GPU."""
    return _run_task(job, HealthCheckResult, container, use_gpu, HEALTH_CHECK_TIMEOUT_SECONDS)


def run_scene_task(job: SceneJob, container: Container | None, timeout: float | None) -> SceneResult | TaskFailure:
    """Run `job`, in `container` if there is one. `timeout` is in seconds; the default follows the estimate."""
    estimated_seconds = estimate_core_seconds(job.recipe, job.engine) / job.threads
    timeout = timeout or BASE_SCENE_TIMEOUT_SECONDS + SCENE_TIMEOUT_FACTOR * estimated_seconds
    outcome = _run_task(job, SceneResult, container, job.device == "gpu", timeout)
    DatasetLayout(job.root).staging_area.remove_stale_directories(job.key)
    return outcome


def update_failure_log(layout: DatasetLayout, key: SceneKey, outcome: SceneResult | TaskFailure) -> None:
    """Keep a log of the latest failure of the scene `key`, until it succeeds."""
    path = get_failure_log_path(layout, key)
    if isinstance(outcome, TaskFailure):
        write_text_atomically(path, f"{outcome.reason}\non {outcome.host or 'a lost node'}\n\n{outcome.log}")
    else:
        path.unlink(missing_ok=True)


def _run_task[Result: Record](
    job: SceneJob | HealthCheckJob,
    result_type: type[Result],
    container: Container | None,
    use_gpu: bool,
    timeout: float,
) -> Result | TaskFailure:
    # Dr.Jit opens every GPU that it can see, even to render on the CPU.
    gpu = next(iter(list_visible_gpus()), None) if use_gpu else ""
    try:
        return run_worker_process(job, result_type, container, gpu, timeout)
    except JobError as error:
        return TaskFailure(str(error), error.permanent_error, error.log, socket.gethostname())
    except (MvkubricError, OSError) as error:
        reason = describe_os_error(error) if isinstance(error, OSError) else str(error)
        return TaskFailure(reason, PermanentError(message=reason, affects_node=True), host=socket.gethostname())
