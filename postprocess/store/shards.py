"""Shards, which are uncompressed tar files of whole trials, and the manifest beside each of ours."""

import hashlib
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from mvkubric.common.errors import InvalidFileError
from mvkubric.common.files import sync_path, write_text_atomically
from mvkubric.common.records import Record
from mvkubric.postprocess.store.layout import SHARD_DIRECTORY, DatasetLayout
from mvkubric.scene_specs.splits import SceneKey

REPAIR_ADVICE = "run `mvkubric verify --repair`"
_READ_BYTES = 2**20
_OWN_SHARD_STEM = re.compile(r"(train|val|test)-(mvkubric-)?\d{6}-\d{6}")


class TrialSpan(Record):
    """The bytes that hold one trial in its shard.

    Attributes:
        scene: The scene's id.
        offset: The position of its first tar header.
        size: Its length in bytes.
        crc32: The checksum of those bytes, which tells the intact trials of a damaged shard from the others.
    """

    scene: int
    offset: int
    size: int
    crc32: int


class ShardManifest(Record):
    """The JSON file beside a shard of ours.

    Attributes:
        shard: The shard's file name.
        split: The split of all its trials.
        size: Its length in bytes.
        sha256: Its checksum.
        trials: Its trials, in the order of their ids.
    """

    shard: str
    split: str
    size: int
    sha256: str
    trials: tuple[TrialSpan, ...]

    def list_scenes(self) -> list[SceneKey]:
        """Return the scenes of `trials`, in the same order."""
        return [SceneKey(self.split, span.scene) for span in self.trials]

    def get_shard_path(self, layout: DatasetLayout) -> Path:
        """Return the shard's path in the dataset at `layout`."""
        return layout.shard_directory / Path(self.shard).name

    def write(self, directory: Path) -> None:
        """Write this manifest into `directory`, under the shard's name with the suffix `.json`."""
        write_text_atomically(directory / f"{Path(self.shard).stem}.json", self.model_dump_json() + "\n")


def list_shards(root: Path) -> list[Path]:
    """Return the tar files of the dataset at `root`, whoever packed them."""
    return sorted((root / SHARD_DIRECTORY).glob("[!.]*.tar"))


def has_own_shard_name(shard: Path) -> bool:
    """Return whether the tar file `shard` is named as mvkubric names its shards."""
    return _OWN_SHARD_STEM.fullmatch(shard.stem) is not None


def read_shard_manifest(shard: Path) -> ShardManifest | None:
    """Return the manifest of the tar file `shard`, or None if someone else packed it."""
    path = shard.with_suffix(".json")
    if not path.is_file():
        return None
    try:
        return ShardManifest.model_validate_json(path.read_bytes())
    except ValidationError:
        if not has_own_shard_name(shard):
            return None  # A user's tar file, with a JSON file of their own.
        raise InvalidFileError(str(path), f"is damaged; {REPAIR_ADVICE}") from None


def read_shard_manifests(layout: DatasetLayout) -> list[ShardManifest]:
    """Return the manifests of our shards that are in the dataset at `layout` now."""
    manifests = []
    for shard in list_shards(layout.root):
        if manifest := read_shard_manifest(shard):
            if shard.stat().st_size != manifest.size:
                raise InvalidFileError(str(shard), f"does not have the size that its manifest gives; {REPAIR_ADVICE}")
            manifests.append(manifest)
    return manifests


def list_shard_scenes(manifests: Iterable[ShardManifest]) -> set[SceneKey]:
    """Return the scenes of all the shards that `manifests` describe."""
    return {key for manifest in manifests for key in manifest.list_scenes()}


def get_manifest_backup_directory(layout: DatasetLayout) -> Path:
    """Return the directory with copies of the manifests, which stay when a user moves a shard and its manifest."""
    return layout.state_directory / "shards"


def read_absent_shard_manifests(layout: DatasetLayout) -> list[ShardManifest]:
    """Return the manifests of our shards that are not in the dataset at `layout` now, such as those moved away."""
    present_names = {shard.stem for shard in list_shards(layout.root)}
    manifests = {}
    for directory in (get_manifest_backup_directory(layout), layout.shard_directory):
        for path in directory.glob("*-??????-??????.json"):
            if path.stem not in present_names:
                with suppress(ValidationError):  # A user's file.
                    manifests[path.stem] = ShardManifest.model_validate_json(path.read_bytes())
    return [manifest for name, manifest in sorted(manifests.items()) if manifest.shard == f"{name}.tar"]


def find_damaged_scenes(shard: Path, manifest: ShardManifest) -> list[SceneKey]:
    """Return the scenes whose bytes in the tar file `shard` do not have the CRC that `manifest` gives."""
    damaged_scenes = []
    with shard.open("rb") as file:
        for key, span in zip(manifest.list_scenes(), manifest.trials, strict=True):
            file.seek(span.offset)
            end = span.offset + span.size
            crc = 0
            while chunk := file.read(min(end - file.tell(), _READ_BYTES)):
                crc = zlib.crc32(chunk, crc)
            if crc != span.crc32:
                damaged_scenes.append(key)
    return damaged_scenes


def validate_shard(layout: DatasetLayout, manifest: ShardManifest) -> None:
    """Read a shard back from the disk, past the page cache. Raise `InvalidFileError` unless it matches `manifest`."""
    shard = manifest.get_shard_path(layout)
    sync_path(shard)
    with shard.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if hashlib.file_digest(file, "sha256").hexdigest() != manifest.sha256:
            raise InvalidFileError(str(shard), f"does not match its checksum; {REPAIR_ADVICE}")


def group_by_shard(keys: Iterable[SceneKey], trials_per_shard: int) -> list[list[SceneKey]]:
    """Group scenes by split and by fixed ranges of `trials_per_shard` ids, so that their order changes no shard."""
    groups = defaultdict(list)
    for key in sorted(keys):
        groups[key.split, max(key.id - 1, 0) // trials_per_shard].append(key)
    return list(groups.values())
