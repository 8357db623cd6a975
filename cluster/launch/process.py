"""Running one job in a worker process, natively or in a container."""

import os
import shutil
import site
import sys
from pathlib import Path
from uuid import uuid4

from mvkubric.cluster.launch.container import (
    WORKER_ARGUMENTS,
    Container,
    build_container_command,
    build_removal_command,
)
from mvkubric.cluster.launch.job_process import ProcessSpec, stream_job_results
from mvkubric.common.cache import CACHE_VARIABLE, get_cache_root
from mvkubric.common.errors import MvkubricError
from mvkubric.common.records import Record
from mvkubric.postprocess.store.layout import DatasetLayout
from mvkubric.postprocess.store.links import list_linked_directories
from mvkubric.scene_specs.assets.manifests import list_input_directories
from mvkubric.worker.blender.environment import get_blender_variables
from mvkubric.worker.jobs import AssetCheckJob, HealthCheckJob, Job, SceneJob

KERNEL_CACHE_VARIABLE = "MVKUBRIC_KERNEL_CACHE"


def run_worker_process[Result: Record](
    job: Job,
    result_type: type[Result],
    container: Container | None = None,
    gpu: str | None = None,
    timeout: float | None = None,
) -> Result:
    """Run `job` in a new worker process, and return its result.

    Args:
        job: The job.
        result_type: The class of its result.
        container: The image to run it in, or None to run it natively.
        gpu: Its `CUDA_VISIBLE_DEVICES`. With None, a native worker inherits ours and a container gets no GPU.
        timeout: The seconds after which it is killed, or None.

    Raises:
        JobError: If the job fails.
    """
    spec = _make_container_spec(job, container, gpu) if container else _make_native_spec(gpu)
    (result,) = stream_job_results(spec, job, result_type, timeout)
    return result


def _make_worker_variables() -> dict[str, str]:
    cache_root = get_cache_root()
    kernel_cache = Path(os.environ.get(KERNEL_CACHE_VARIABLE) or cache_root / "kernels").absolute()
    cache_root.mkdir(parents=True, exist_ok=True)
    kernel_cache.mkdir(parents=True, exist_ok=True)
    return {
        CACHE_VARIABLE: str(cache_root),
        "HOME": str(kernel_cache),  # Dr.Jit, CUDA and Cycles keep their compiled kernels under HOME.
        "OPTIX_CACHE_PATH": str(kernel_cache / "optix"),
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
    }


def _make_native_spec(gpu: str | None) -> ProcessSpec:
    environment = os.environ | _make_worker_variables() | get_blender_variables()
    environment["PYTHONUSERBASE"] = site.getuserbase()  # It would otherwise follow HOME.
    if gpu is not None:
        environment["CUDA_VISIBLE_DEVICES"] = gpu
    return ProcessSpec([sys.executable, *WORKER_ARGUMENTS], environment)


def _make_container_spec(job: Job, container: Container, gpu: str | None) -> ProcessSpec:
    if not shutil.which(container.runtime):
        raise MvkubricError(f"{container.runtime} is not installed; install it, or choose another --runtime")
    name = f"mvkubric-{uuid4().hex[:12]}"
    variables = _make_worker_variables()
    mounts = _list_mounts(job, [Path(variables[CACHE_VARIABLE]), Path(variables["HOME"])])
    threads = None if isinstance(job, AssetCheckJob) else job.threads
    command = build_container_command(container, name, mounts, variables, threads, gpu or None)
    return ProcessSpec(command, os.environ, kill_command=build_removal_command(container, name))


def _list_mounts(job: Job, cache_directories: list[Path]) -> dict[Path, bool]:
    """Return the directories that the job needs, and whether it writes to each."""
    read_only = list(list_input_directories(job.recipe))
    writable = list(cache_directories)
    if isinstance(job, SceneJob):
        writable += _list_dataset_directories(job.root)
        if job.base:
            read_only += _list_dataset_directories(job.base.root)
    elif isinstance(job, HealthCheckJob) and job.marker:
        writable.append(job.marker.parent)
    mounts = dict.fromkeys(read_only, False) | dict.fromkeys(writable, True)
    return {directory: is_writable for directory, is_writable in mounts.items() if directory.is_dir()}


def _list_dataset_directories(root: Path) -> list[Path]:
    return [root, *list_linked_directories(DatasetLayout(root)).values()]
