"""Checks a shard's bytes against its manifest, and against the checksum files at the dataset's root."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from mvkubric.common.errors import InvalidFileError
from mvkubric.common.files import compute_sha256
from mvkubric.postprocess.format.checksums import parse_checksums
from mvkubric.postprocess.format.file_list import CHECKSUM_FILE
from mvkubric.postprocess.store.layout import ALTERNATIVE_NAME_PREFIX
from mvkubric.postprocess.store.shards import find_damaged_scenes, read_shard_manifest
from mvkubric.postprocess.verify.faults import Fault


@dataclass(frozen=True)
class ShardReport:
    """The `faults` of one shard, and whether any checksum covers it."""

    faults: list[Fault]
    has_checksum: bool


def read_root_checksums(root: Path) -> dict[str, dict[Path, str]]:
    """Return the digests that the checksum files of the dataset at `root` list, by file name and by checksum file.

    A listed shard that is absent is no fault, because a user may download only some.
    """
    digests_by_name = defaultdict[str, dict[Path, str]](dict)
    for checksum_file in (root / CHECKSUM_FILE, root / f"{ALTERNATIVE_NAME_PREFIX}{CHECKSUM_FILE}"):
        if checksum_file.is_file():
            for path, digest in parse_checksums(checksum_file.read_bytes()).items():
                digests_by_name[PurePosixPath(path).name][checksum_file] = digest
    return dict(digests_by_name)


def check_shard(shard: Path, listed_digests: Mapping[Path, str]) -> ShardReport:
    """Check the tar file `shard`, for which each checksum file in `listed_digests` gives a SHA-256 digest."""
    try:
        manifest = read_shard_manifest(shard)
    except InvalidFileError as error:
        return ShardReport([Fault(error.file, error.problem, holder=shard)], has_checksum=False)
    digest = compute_sha256(shard)
    has_checksum = bool(manifest or listed_digests)
    mismatched_files = [checksum_file for checksum_file, listed in listed_digests.items() if listed != digest]
    is_confirmed_by_list = digest in listed_digests.values()

    if manifest and manifest.sha256 != digest:
        if is_confirmed_by_list:
            manifest_path = str(shard.with_suffix(".json"))
            faults = [Fault(manifest_path, f"has the wrong checksum for {shard.name}", holder=shard)]
        else:
            problem = "does not match its checksum"
            damaged_scenes = find_damaged_scenes(shard, manifest)
            faults = [Fault(f"{shard}:{key}/trial", problem, key, shard) for key in damaged_scenes]
            faults = faults or [Fault(str(shard), problem, holder=shard)]
    elif not listed_digests:
        faults = [Fault(str(shard), f"is not listed in {CHECKSUM_FILE}")]
    elif manifest or is_confirmed_by_list:
        faults = [Fault(str(path), f"has the wrong checksum for {shard.name}") for path in mismatched_files]
    else:
        faults = [Fault(str(shard), f"does not match its checksum in {mismatched_files[0].name}", holder=shard)]
    return ShardReport(faults, has_checksum)
