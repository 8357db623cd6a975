"""The cost of a plan on this machine, which `generate --dry-run` prints."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from mvkubric.cluster.asset_prefetch import estimate_download_bytes
from mvkubric.cluster.machine import allocate_workers, list_visible_gpus
from mvkubric.cluster.plan import RunPlan, plan_run
from mvkubric.common.parallel import count_usable_cores
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.run_state import Keep, StorageSettings
from mvkubric.postprocess.store.storage_settings import choose_storage_settings
from mvkubric.scene_specs.engines import ENGINES, Engine
from mvkubric.scene_specs.recipe.cost import (
    estimate_core_seconds,
    estimate_loose_trial_bytes,
    estimate_trial_bytes,
    estimate_worker_bytes,
)
from mvkubric.scene_specs.recipe.schema import Recipe

_EXTRA_THREAD_EFFICIENCY = 0.8  # What a worker gains from another thread, as a fraction of a core.


@dataclass(frozen=True)
class Estimate:
    """The cost of the scenes that a run would generate.

    Attributes:
        scenes: How many scenes it would generate.
        finished_scenes: How many more of the recipe's scenes exist already.
        engine: The engine. Under `render.engine=auto`, a glossy asset changes `matte` to `cycles` when the run starts.
        device: `gpu` or `cpu`.
        workers: The scenes at a time on this machine.
        core_hours: The work, if CPUs do all of it.
        hours_here: The time on this machine, with that device and those workers.
        memory_bytes: The peak memory of all workers together.
        disk_bytes: The disk space that the run adds at its peak.
        download_bytes: The size of the asset archives that the cache lacks, or None if their server does not answer.
    """

    scenes: int
    finished_scenes: int
    engine: Engine
    device: Literal["cpu", "gpu"]
    workers: int
    core_hours: float
    hours_here: float
    memory_bytes: int
    disk_bytes: int
    download_bytes: int | None


def estimate_run(recipe: Recipe, root: Path | None, keep: Keep | None, max_workers: int | None) -> Estimate:
    """Return the cost of the plan that `run_generation` would follow.

    Args:
        recipe: The recipe.
        root: The dataset's directory, or None for a new one.
        keep: What stays on disk, or None for what the dataset remembers.
        max_workers: The value of `--workers`, or None.
    """
    with tempfile.TemporaryDirectory() as empty_directory:
        store = DatasetStore(root or Path(empty_directory))
        plan = plan_run(recipe, store)
        return _estimate_plan(plan, choose_storage_settings(store, keep, plan.recipe), max_workers)


def _estimate_plan(plan: RunPlan, storage: StorageSettings, max_workers: int | None) -> Estimate:
    recipe = plan.recipe
    scene_count = len(plan.missing_scenes)
    core_count = count_usable_cores()
    gpu_count = 0 if recipe.render.device == "cpu" else len(list_visible_gpus())
    if recipe.render.device == "gpu":
        gpu_count = max(gpu_count, 1)  # As on a login node, whose compute nodes have one.
    allocation = allocate_workers(
        recipe, plan.engine, core_count, psutil.virtual_memory().available, gpu_count, max_workers
    )
    worker_count = min(allocation.worker_count, scene_count)

    core_hours = scene_count * estimate_core_seconds(recipe, plan.engine) / 3600
    if gpu_count:
        engine = ENGINES[plan.engine]
        # A GPU is idle while its workers simulate and label, so it is only as busy as they keep it.
        gpu_load = min(worker_count / engine.workers_per_gpu, gpu_count)
        equivalent_cores = engine.gpu_equivalent_cores * gpu_load
    else:
        # Workers divide all cores among them, but a second thread in a scene does less than a second worker.
        equivalent_cores = worker_count + _EXTRA_THREAD_EFFICIENCY * (core_count - worker_count)

    download_bytes: int | None = 0
    if scene_count:
        download_bytes = estimate_download_bytes(recipe.with_scenes(plan.missing_scenes), plan.manifest.assets)
    return Estimate(
        scenes=scene_count,
        finished_scenes=len(plan.requested_scenes) - scene_count,
        engine=plan.engine,
        device="gpu" if gpu_count else "cpu",
        workers=worker_count,
        core_hours=core_hours,
        hours_here=core_hours / equivalent_cores if scene_count else 0,
        memory_bytes=math.ceil(worker_count * estimate_worker_bytes(recipe, plan.engine)),
        disk_bytes=_estimate_disk_bytes(plan, storage, worker_count),
        download_bytes=download_bytes,
    )


def _estimate_disk_bytes(plan: RunPlan, storage: StorageSettings, worker_count: int) -> int:
    scene_count = len(plan.missing_scenes)
    packed_count = 0 if storage.keep == "trials" else scene_count
    loose_count = scene_count
    if storage.keep == "shards":
        # Trials stay loose until their shard is complete, while the workers go on with the next.
        loose_count = min(scene_count, storage.trials_per_shard + worker_count)
    return packed_count * estimate_trial_bytes(plan.recipe) + loose_count * estimate_loose_trial_bytes(plan.recipe)
