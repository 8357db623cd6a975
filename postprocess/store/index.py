"""The files at a dataset's root that follow from the rest: the index, the checksums, the README and the LICENSE."""

import csv
import io
from collections.abc import Collection, Iterable

from mvkubric.postprocess.format.checksums import format_checksums
from mvkubric.postprocess.format.file_list import CHECKSUM_FILE
from mvkubric.postprocess.store.credits import LICENSE_FILE, README_FILE, format_license, format_readme
from mvkubric.postprocess.store.layout import INDEX_FILE, SHARD_DIRECTORY
from mvkubric.postprocess.store.manifest import DatasetManifest
from mvkubric.postprocess.store.shards import ShardManifest
from mvkubric.scene_specs.splits import SceneKey


def format_root_files(
    dataset_manifest: DatasetManifest | None, shard_manifests: Iterable[ShardManifest], scenes: Collection[SceneKey]
) -> dict[str, str]:
    """Return the text of each file, by name, for a dataset with these manifests and these `scenes`."""
    texts = {}
    shard_manifests = sorted(shard_manifests, key=lambda manifest: manifest.shard)
    if shard_manifests:
        digests = {f"{SHARD_DIRECTORY}/{manifest.shard}": manifest.sha256 for manifest in shard_manifests}
        texts[INDEX_FILE] = _format_index(shard_manifests)
        texts[CHECKSUM_FILE] = format_checksums(digests)
    if dataset_manifest:
        texts[README_FILE] = format_readme(dataset_manifest, scenes)
        texts[LICENSE_FILE] = format_license(dataset_manifest)
    return texts


def _format_index(shard_manifests: Iterable[ShardManifest]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["split", "scene", "path", "shard", "offset", "bytes"])
    for manifest in shard_manifests:
        for key, span in zip(manifest.list_scenes(), manifest.trials, strict=True):
            writer.writerow([*key, f"{key}/trial", f"{SHARD_DIRECTORY}/{manifest.shard}", span.offset, span.size])
    return text.getvalue()
