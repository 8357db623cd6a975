"""Placeholder trials, for timing the operations that read only a large dataset's names and shard manifests."""

from collections.abc import Sequence
from pathlib import Path

from mvkubric.postprocess.format.file_list import METADATA_FILE
from mvkubric.postprocess.store.layout import SHARD_DIRECTORY
from mvkubric.postprocess.store.shards import ShardManifest, TrialSpan, group_by_shard
from mvkubric.scene_specs.splits import SceneKey

TRIAL_BYTES = 140 * 10**6
TRIALS_PER_SHARD = 28


def write_placeholder_trials(root: Path, scene_ids: Sequence[int]) -> None:
    """Add the train scenes `scene_ids` to the dataset at `root`, as empty metadata files and as sparse shards."""
    keys = [SceneKey("train", scene_id) for scene_id in scene_ids]
    for key in keys:
        trial_directory = root / str(key) / "trial"
        trial_directory.mkdir(parents=True)
        (trial_directory / METADATA_FILE).touch()
    (root / SHARD_DIRECTORY).mkdir(exist_ok=True)
    for shard_keys in group_by_shard(keys, TRIALS_PER_SHARD):
        _write_sparse_shard(root / SHARD_DIRECTORY, shard_keys)


def _write_sparse_shard(shard_directory: Path, keys: Sequence[SceneKey]) -> None:
    path = shard_directory / f"train-{keys[0].id:06d}-{keys[-1].id:06d}.tar"
    shard_bytes = len(keys) * TRIAL_BYTES
    spans = tuple(
        TrialSpan(scene=key.id, offset=index * TRIAL_BYTES, size=TRIAL_BYTES, crc32=0) for index, key in enumerate(keys)
    )
    manifest = ShardManifest(shard=path.name, split="train", size=shard_bytes, sha256="0" * 64, trials=spans)
    path.with_suffix(".json").write_text(manifest.model_dump_json())
    with path.open("wb") as file:
        file.truncate(shard_bytes)
