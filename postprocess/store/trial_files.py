"""One interface to a trial's bytes, whether it is loose, in a shard of ours, or in a shard that someone else packed."""

import hashlib
import json
import os
import posixpath
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mvkubric.common.cache import ensure_cache_entry
from mvkubric.common.errors import InvalidFileError
from mvkubric.postprocess.store.layout import DatasetLayout
from mvkubric.postprocess.store.shards import ShardManifest, list_shards, read_shard_manifest
from mvkubric.scene_specs.splits import SPLITS, SceneKey

_LISTING_THREADS = 8


@dataclass(frozen=True)
class LooseFiles:
    """The files in the `trial` directory at `path`. Names are POSIX paths relative to it."""

    path: Path

    def get_location(self, name: str) -> str:
        """Return where the file `name` is, for messages."""
        return str(self.path / name)

    def list_names(self) -> set[str]:
        """Return the names of all files, a user's included."""
        files = filter(Path.is_file, self.path.rglob("*", recurse_symlinks=True))
        return {file.relative_to(self.path).as_posix() for file in files}

    def has_file(self, name: str) -> bool:
        """Return whether the file `name` exists."""
        return (self.path / name).is_file()

    def read_file(self, name: str) -> bytes:
        """Return the content of the file `name`. Raise `InvalidFileError` if it is missing."""
        if not self.has_file(name):
            raise InvalidFileError(self.get_location(name), "is missing")
        return (self.path / name).read_bytes()


@dataclass(frozen=True)
class PackedFiles:
    """The files of the trial `key`, in `size` bytes from `offset` of the shard at `path`. See `LooseFiles`."""

    path: Path
    key: SceneKey
    offset: int
    size: int

    @cached_property
    def _members(self) -> dict[str, tarfile.TarInfo]:
        prefix = f"{self.key}/trial/"
        members = _read_members(self.path, self.offset, self.offset + self.size)
        return {name.removeprefix(prefix): member for name, member in members if name.startswith(prefix)}

    def get_location(self, name: str) -> str:
        """Return where the file `name` is, for messages."""
        return f"{self.path}:{self.key}/trial/{name}"

    def list_names(self) -> set[str]:
        """Return the names of all files, a user's included."""
        return set(self._members)

    def has_file(self, name: str) -> bool:
        """Return whether the file `name` exists."""
        return name in self._members

    def read_file(self, name: str) -> bytes:
        """Return the content of the file `name`. Raise `InvalidFileError` if it is missing."""
        if not self.has_file(name):
            raise InvalidFileError(self.get_location(name), "is missing")
        # No descriptor is kept open, so threads and forked loader workers share nothing.
        with self.path.open("rb") as file:
            file.seek(self._members[name].offset_data)
            return file.read(self._members[name].size)


TrialFiles = LooseFiles | PackedFiles


def _read_members(shard: Path, start: int, end: int) -> Iterator[tuple[str, tarfile.TarInfo]]:
    with shard.open("rb") as file:
        file.seek(start)
        try:
            tar = tarfile.TarFile(fileobj=file)
            while (member := tar.next()) and member.offset < end:
                if member.isfile():
                    yield posixpath.normpath(member.name), member
        except tarfile.TarError as error:
            raise InvalidFileError(str(shard), f"is truncated, or is not an uncompressed tar file ({error})") from None


def scan_packed_trials(shard: Path) -> list[PackedFiles]:
    """Return the trials of the tar file `shard` from its headers. That is slow, so the cache keeps the result."""
    status = shard.stat()

    def write_spans(cache_entry: Path) -> None:
        spans: dict[str, tuple[int, int]] = {}
        for name, member in _read_members(shard, 0, status.st_size):
            match name.split("/"):
                case [split, scene_id, "trial", *_] if split in SPLITS and scene_id.isdecimal():
                    scene = f"{split}/{scene_id}"
                    start = spans[scene][0] if scene in spans else member.offset
                    spans[scene] = (start, member.offset_data + member.size)
        (cache_entry / "spans.json").write_text(json.dumps(spans))

    file_state = os.fsencode(f"{shard.resolve()} {status.st_size} {status.st_mtime_ns}")
    cache_entry = ensure_cache_entry(f"shard-{hashlib.sha256(file_state).hexdigest()}", write_spans)
    trials = []
    for scene, (start, end) in json.loads((cache_entry / "spans.json").read_bytes()).items():
        split, scene_id = scene.split("/")
        trials.append(PackedFiles(shard, SceneKey(split, int(scene_id)), start, end - start))
    return trials


def list_manifest_trials(shard: Path, manifest: ShardManifest) -> list[PackedFiles]:
    """Return the trials that `manifest` lists for the tar file `shard`."""
    spans = zip(manifest.list_scenes(), manifest.trials, strict=True)
    return [PackedFiles(shard, key, span.offset, span.size) for key, span in spans]


def list_packed_trials(shard: Path) -> list[PackedFiles]:
    """Return the trials of the tar file `shard`, from its manifest if it has one."""
    manifest = read_shard_manifest(shard)
    return list_manifest_trials(shard, manifest) if manifest else scan_packed_trials(shard)


def locate_trials(root: Path) -> dict[SceneKey, TrialFiles]:
    """Return every trial of the dataset at `root`. One that is both loose and packed is read loose."""
    layout = DatasetLayout(root)
    # Loose trials are listed first: one that is being packed is in its shard before it is removed.
    loose_trials = {key: LooseFiles(layout.get_trial_directory(key)) for key in layout.list_loose_trials()}
    with ThreadPoolExecutor(_LISTING_THREADS) as pool:
        trials_by_shard = pool.map(list_packed_trials, list_shards(root))
        packed_trials = {files.key: files for trials in trials_by_shard for files in trials}
    return {**packed_trials, **loose_trials}
