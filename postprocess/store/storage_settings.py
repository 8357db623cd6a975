"""Choosing how a dataset is stored: what a command asks for, or else what the dataset remembers."""

from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.run_state import Keep, StorageSettings
from mvkubric.postprocess.store.shards import list_shard_scenes, read_shard_manifests
from mvkubric.scene_specs.recipe.cost import estimate_trial_bytes
from mvkubric.scene_specs.recipe.schema import Recipe


def choose_storage_settings(
    store: DatasetStore,
    keep: Keep | None,
    recipe: Recipe | None = None,
    shard_size: int | None = None,
    default_keep: Keep = "both",
) -> StorageSettings:
    """Return the settings that a command works with. Nothing is written.

    Args:
        store: The dataset.
        keep: What the command was told to keep on disk, if anything.
        recipe: The command's recipe. The default is that of the latest run; without one, a trial is measured.
        shard_size: The shard size that the command was given, in bytes, if any.
        default_keep: What a new dataset keeps.
    """
    recorded = StorageSettings.read(store.layout)
    latest_recipe = store.latest_run.recipe if store.latest_run else None
    keep = keep or (recorded.keep if recorded else _infer_keep(store)) or default_keep
    if recipe and (latest_recipe is None or recipe.shard_size != latest_recipe.shard_size):
        shard_size = shard_size or recipe.shard_size
    if recorded and shard_size in (None, recorded.shard_size):
        return recorded.model_copy(update={"keep": keep})
    recipe = recipe or latest_recipe
    shard_size = shard_size or (recipe or Recipe()).shard_size
    trial_bytes = estimate_trial_bytes(recipe) if recipe else _measure_trial_bytes(store)
    return StorageSettings(keep=keep, shard_size=shard_size, trials_per_shard=max(shard_size // trial_bytes, 1))


def _infer_keep(store: DatasetStore) -> Keep | None:
    """For a dataset that records no settings: one of format 1, or one that was copied without `.mvkubric/`."""
    packed_scenes = list_shard_scenes(read_shard_manifests(store.layout))
    if packed_scenes:
        return "both" if any(map(store.layout.has_loose_trial, packed_scenes)) else "shards"
    return store.latest_run.keep if store.latest_run else None


def _measure_trial_bytes(store: DatasetStore) -> int:
    if loose_scenes := store.layout.list_loose_trials():
        files = store.layout.get_trial_directory(min(loose_scenes)).rglob("*")
        return sum(file.stat().st_size for file in files if file.is_file())
    packed_sizes = (span.size for manifest in read_shard_manifests(store.layout) for span in manifest.trials)
    return next(packed_sizes, 1)
