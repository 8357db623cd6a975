"""A dataset with some of another's cameras. Nothing is rendered."""

import time
from pathlib import Path

import yaml

from mvkubric.common.errors import MvkubricError
from mvkubric.common.parallel import map_in_parallel
from mvkubric.common.progress import ProgressCallback
from mvkubric.postprocess.convert.fingerprints import compute_trial_fingerprint, describe_source_dataset
from mvkubric.postprocess.convert.subset_trial import write_subset_trial
from mvkubric.postprocess.read.reader import Trial, Trials, open_trials
from mvkubric.postprocess.read.selection import NumberSelection
from mvkubric.postprocess.store.credits import README_FILE, copy_license, read_source_text
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.derivation import Derivation, make_changed_source_error
from mvkubric.postprocess.store.layout import SUBSET_FILE
from mvkubric.postprocess.store.packing import Packer
from mvkubric.postprocess.store.run_state import Keep, RunRecord
from mvkubric.postprocess.store.storage_settings import choose_storage_settings
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.splits import SceneKey, format_numbers, format_scenes
from mvkubric.scene_specs.track_motion import BENCHMARK_VIEW_COUNT


def create_subset(
    source_root: Path,
    output_directory: Path,
    cameras: NumberSelection,
    scenes: str | None,
    tracks_from: int | None,
    keep: Keep | None,
    link: bool,
    progress: ProgressCallback,
) -> list[SceneKey]:
    """Write the trials that a subset lacks, and return the scenes that were asked for. See `mvkubric.subset`."""
    source = DatasetStore(source_root)
    trials = open_trials(source.layout.root, scenes, cameras)
    views = trials[0].views
    if tracks_from is not None and not 1 <= tracks_from <= len(views):
        raise MvkubricError(f"--tracks-from is {tracks_from}; it must be from 1 to the {len(views)} cameras kept")
    options = {"cameras": list(views), "tracks_from": tracks_from, **describe_source_dataset(source.layout.root)}

    with DatasetStore.open_derived(output_directory, Derivation("subset", source.layout.root, options)) as store:
        present_scenes = store.list_present_scenes()
        _validate_present_trials(store, present_scenes, open_trials(source.layout.root, None, views), progress)
        recipe = _find_equivalent_recipe(source, trials, tracks_from, present_scenes)
        manifest = None
        if recipe:
            manifest = source.get_manifest().model_copy(update={"recipe": recipe.get_content_settings()})
            manifest = (store.manifest or manifest).merge(manifest, store.layout.root)
        elif store.manifest:
            raise MvkubricError(
                f"{store.layout.root} is a dataset that `generate` can grow, and the evaluation tracks of these test "
                "scenes would differ from those that it generates; choose another --out"
            )
        description = {"cameras": format_numbers(views), "tracks_from": tracks_from}
        store.owned_files.write_text(SUBSET_FILE, yaml.safe_dump(description))

        jobs = [(trial, store.layout, tracks_from, link) for trial in trials if trial.key not in present_scenes]
        map_in_parallel(write_subset_trial, jobs, progress, f"Keeping cameras {format_numbers(views)}.")

        settings = choose_storage_settings(store, keep, recipe, default_keep="trials")
        packer = Packer(store, settings)
        if recipe and manifest:
            store.write_manifest(manifest)
            store.write_run(
                RunRecord(recipe=recipe, keep=settings.keep, started=time.time(), done_at_start=len(trials))
            )
        else:
            _copy_credits(source.layout.root, store, format_numbers(views))
        packer.start(trials.keys)
        packer.write_root_files(progress)
    return trials.keys


def _validate_present_trials(
    store: DatasetStore, present_scenes: set[SceneKey], source_trials: Trials, progress: ProgressCallback
) -> None:
    """Refuse a source that has been replaced since the subset's trials were written."""
    if common_scenes := present_scenes.intersection(source_trials.keys):
        trials = open_trials(store.layout.root, format_scenes(common_scenes))
        jobs = [(trial, source_trials[trial.key], store.layout.root) for trial in trials]
        map_in_parallel(_validate_present_trial, jobs, progress, "Comparing the existing trials with the source.")


def _validate_present_trial(trial: Trial, source_trial: Trial, root: Path) -> None:
    if compute_trial_fingerprint(trial) != compute_trial_fingerprint(source_trial):
        raise make_changed_source_error(root, trial.key)


def _find_equivalent_recipe(
    source: DatasetStore, trials: Trials, tracks_from: int | None, present_scenes: set[SceneKey]
) -> Recipe | None:
    """Return the recipe for which `generate` would write the same files, so that the subset can grow, or None."""
    view_count = len(trials[0].views)
    if source.manifest is None or source.is_beside_published or trials[0].views != tuple(range(view_count)):
        return None
    has_test_scenes = any(key.split == "test" for key in (*trials.keys, *present_scenes))
    has_benchmark_tracks = (tracks_from or view_count) == view_count <= BENCHMARK_VIEW_COUNT
    if has_test_scenes and not has_benchmark_tracks:
        return None
    return source.load_recipe(camera_count=view_count).with_scenes(trials.keys)


def _copy_credits(source_root: Path, store: DatasetStore, cameras: str) -> None:
    header = (
        f"# A subset of cameras\n\nThese are cameras {cameras} of the dataset described below, numbered from 0.\n\n"
    )
    store.owned_files.write_text(README_FILE, header + read_source_text(source_root, README_FILE))
    copy_license(source_root, store.owned_files)
