"""A run, from a recipe to a packed dataset: plan, prepare the assets, execute, pack."""

import shutil
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from mvkubric.cluster.asset_prefetch import fetch_missing_assets, inspect_assets
from mvkubric.cluster.blender_setup import provision_blender
from mvkubric.cluster.executors.ray_executor import execute_on_ray
from mvkubric.cluster.launch.job_process import JobError
from mvkubric.cluster.options import RunOptions
from mvkubric.cluster.plan import RunPlan, plan_run
from mvkubric.cluster.status import count_staged_scenes, make_incomplete_run_error
from mvkubric.common.progress import Progress, ProgressCallback
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.manifest import DatasetManifest
from mvkubric.postprocess.store.packing import Packer
from mvkubric.postprocess.store.run_state import Keep, RunRecord
from mvkubric.postprocess.store.storage_settings import choose_storage_settings
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.jobs import SceneResult


@dataclass(frozen=True)
class GenerationResult:
    """What a run did.

    Attributes:
        root: The dataset's directory.
        scenes: How many scenes it asked for.
        made: The scenes that it generated, each with its `device`, `core_seconds` and `peak_bytes`.
    """

    root: Path
    scenes: int
    made: dict[SceneKey, SceneResult]


def run_generation(
    recipe: Recipe,
    root: Path,
    keep: Keep | None,
    options: RunOptions,
    progress: ProgressCallback,
    initial_manifest: DatasetManifest | None = None,
) -> GenerationResult:
    """Generate the scenes of `recipe` that a dataset lacks, and pack them.

    Args:
        recipe: The recipe.
        root: The dataset's directory.
        keep: What stays on disk, or None for what the dataset remembers.
        options: Where and how the scenes are generated.
        progress: Receives the number of finished scenes, and notes.
        initial_manifest: The manifest of another dataset, whose scenes this run must reproduce, or None.

    Raises:
        MvkubricError: If the run is refused, or ends with scenes missing.
    """
    with DatasetStore.open(root) as store:
        plan = plan_run(recipe, store, initial_manifest)
        storage_settings = choose_storage_settings(store, keep, plan.recipe)
        packer = Packer(store, storage_settings)
        plan = _prepare_assets(plan, options, progress)

        is_new_dataset = store.manifest is None
        if is_new_dataset:  # Any logs are of an earlier recipe, under which no scene succeeded.
            shutil.rmtree(store.layout.failure_log_directory, ignore_errors=True)
        if plan.missing_scenes:
            store.write_manifest(plan.manifest)
        done_count = len(plan.requested_scenes) - len(plan.missing_scenes)
        run = RunRecord(recipe=plan.recipe, keep=storage_settings.keep, started=time.time(), done_at_start=done_count)
        store.write_run(run)
        if options.prepare_only:
            packer.record_settings()
            note = f"Workers will render with {plan.engine}, {plan.engine_reason}."
            progress(Progress(0, len(plan.missing_scenes), note))
            return GenerationResult(store.layout.root, len(plan.requested_scenes), {})

        packer.start(plan.requested_scenes)
        try:
            results, stop_reason = _execute_plan(plan, options, packer, progress)
        finally:
            store.remove_stale_files()
            if is_new_dataset and _is_empty(store):
                store.remove_manifest()  # Otherwise a corrected recipe would be refused as a different dataset.

        if store.manifest:
            packer.write_root_files(progress)
        if failed_scenes := [key for key in plan.missing_scenes if key not in results]:
            raise make_incomplete_run_error(store.layout, failed_scenes, stop_reason)
    return GenerationResult(store.layout.root, len(plan.requested_scenes), results)


def _prepare_assets(plan: RunPlan, options: RunOptions, progress: ProgressCallback) -> RunPlan:
    """With nothing to generate, the assets are still compared with the dataset's, but not downloaded or unpacked."""
    recipe = plan.recipe.with_scenes(plan.missing_scenes or plan.requested_scenes)
    recorded_assets = plan.manifest.assets
    container = options.container
    if plan.missing_scenes:
        provision_blender(recipe, plan.engine, container, progress)
    progress(Progress(0, len(plan.missing_scenes), "Checking the assets."))
    assets = inspect_assets(recipe, container, bool(plan.missing_scenes), recorded_assets)
    plan = plan.with_assets(assets)  # Before any download, which would be wasted on a dataset of other assets.
    if plan.missing_scenes:
        plan = plan.with_assets(fetch_missing_assets(recipe, assets, container, progress, recorded_assets))
        provision_blender(recipe, plan.engine, container, progress)
    if assets.unrecorded_count:
        note = (
            f"The dataset keeps to the assets that it started with, so {assets.unrecorded_count:,} newer ones are not "
            "used. To use them, generate into another --out."
        )
        progress(Progress(0, len(plan.missing_scenes), note))
    return plan


def _execute_plan(
    plan: RunPlan, options: RunOptions, packer: Packer, progress: ProgressCallback
) -> tuple[dict[SceneKey, SceneResult], str | None]:
    """Return the scenes that were generated, and why the executor stopped early if it did."""
    results: dict[SceneKey, SceneResult] = {}
    scene_count = len(plan.missing_scenes)
    if not scene_count:
        return results, None
    progress(Progress(0, scene_count, f"Rendering with {plan.engine}, {plan.engine_reason}."))
    try:
        with closing(execute_on_ray(plan, options)) as events:
            for event in events:
                if event.scene and event.result:
                    results[event.scene] = event.result
                    packer.add_trial(event.scene)
                done = len(results) + count_staged_scenes(plan.store.layout, plan.recipe.frames)
                progress(Progress(min(done, scene_count), scene_count, event.note))
    except JobError as error:
        return results, str(error)
    return results, None


def _is_empty(store: DatasetStore) -> bool:
    has_live_worker = any(store.layout.staging_area.list_active_directories())
    return not has_live_worker and not store.list_present_scenes()
