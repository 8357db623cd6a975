"""How one machine's cores, memory and GPUs are divided among workers."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from mvkubric.scene_specs.engines import ENGINES, Engine
from mvkubric.scene_specs.recipe.cost import estimate_worker_bytes
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.worker.devices import has_nvidia_device


@dataclass(frozen=True)
class WorkerAllocation:
    """One machine's workers, which divide its cores evenly.

    Attributes:
        worker_count: The number of scenes that it generates at a time.
        gpu_share: The fraction of one GPU that each worker gets, or 0.
    """

    worker_count: int
    gpu_share: float


def allocate_workers(
    recipe: Recipe, engine: Engine, core_count: int, memory_bytes: float, gpu_count: int, max_workers: int | None
) -> WorkerAllocation:
    """Return a machine's workers. One for each core is fastest, but memory or the GPUs may allow fewer.

    Args:
        recipe: The recipe, which decides a worker's memory.
        engine: The engine that renders.
        core_count: The machine's usable cores.
        memory_bytes: Its usable memory.
        gpu_count: The GPUs that it renders on, or 0.
        max_workers: The value of `--workers`, which replaces the limits of memory and GPUs, or None.
    """
    memory_limit = int(memory_bytes / estimate_worker_bytes(recipe, engine))
    gpu_limit = gpu_count * ENGINES[engine].workers_per_gpu or core_count
    worker_count = max(min(core_count, max_workers or min(memory_limit, gpu_limit)), 1)
    gpu_share = 1 / math.ceil(worker_count / gpu_count) if gpu_count else 0
    return WorkerAllocation(worker_count, gpu_share)


def list_visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return list(filter(None, os.environ["CUDA_VISIBLE_DEVICES"].split(",")))
    if not has_nvidia_device():
        return []
    device_nodes = list(Path("/dev").glob("nvidia[0-9]*"))
    return [str(index) for index in range(len(device_nodes) or 1)]  # WSL has no such nodes.
