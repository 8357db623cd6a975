"""Packing a dataset whose trials exist already."""

from pathlib import Path

from mvkubric.cluster.status import make_incomplete_run_error
from mvkubric.common.errors import MvkubricError
from mvkubric.common.progress import ProgressCallback
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.packing import Packer
from mvkubric.postprocess.store.run_state import Keep
from mvkubric.postprocess.store.shards import ShardManifest
from mvkubric.postprocess.store.storage_settings import choose_storage_settings


def pack_dataset(
    root: Path, keep: Keep | None, shard_size: int | None, progress: ProgressCallback
) -> list[ShardManifest]:
    """Write every shard whose trials all exist, and then the index.

    Args:
        root: The dataset's directory.
        keep: `both` or `shards`, or None for what the dataset remembers.
        shard_size: The size of new shards in bytes, or None for what the dataset remembers.
        progress: Receives notes.

    Returns:
        The manifests of the shards on disk.

    Raises:
        MvkubricError: If scenes of the latest run are missing. The complete shards are written all the same.
    """
    with DatasetStore.open(root) as store:
        if store.manifest is None and not store.is_converted:
            raise MvkubricError(f"{root} has no dataset that mvkubric wrote; start one with `mvkubric generate`")
        settings = choose_storage_settings(store, keep, shard_size=shard_size)
        if settings.keep == "trials":
            settings = settings.model_copy(update={"keep": "both"})
        expected_scenes = store.latest_run.recipe.splits.list_scenes() if store.latest_run else []
        packer = Packer(store, settings)
        packer.start(expected_scenes)
        packer.write_root_files(progress)
    if missing_scenes := sorted(set(expected_scenes) - packer.indexed_scenes):
        raise make_incomplete_run_error(store.layout, missing_scenes, None)
    return packer.shard_manifests
