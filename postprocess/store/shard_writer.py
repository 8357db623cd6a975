"""Writing a shard. The same trials always give the same bytes."""

import hashlib
import io
import tarfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

from mvkubric.common.errors import MvkubricError
from mvkubric.common.files import compute_sha256, replace_atomically
from mvkubric.postprocess.format.checksums import get_dataset_path
from mvkubric.postprocess.store.shards import ShardManifest, TrialSpan
from mvkubric.scene_specs.splits import SceneKey

type NamedContents = Iterable[tuple[str, bytes]]  # A trial's files: the name in the trial, and the content.


class _HashingWriter:
    """A file that hashes what is written to it, so that the shard need not be read again."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.tell = file.tell
        self.sha256 = hashlib.sha256()
        self.crc32 = 0

    def write(self, chunk: bytes) -> int:
        self.sha256.update(chunk)
        self.crc32 = zlib.crc32(chunk, self.crc32)
        return self._file.write(chunk)


def write_shard(shard: Path, trials: Mapping[SceneKey, NamedContents], overwrite: bool = False) -> ShardManifest:
    """Write a shard and, beside it, its manifest.

    Args:
        shard: The tar file's path.
        trials: The files of trials of one split, in the order in which they are packed.
        overwrite: Whether a file at `shard` with other content is replaced.
    """
    with replace_atomically(shard) as temporary_path:
        with temporary_path.open("wb") as file:
            writer = _HashingWriter(file)
            with tarfile.TarFile(fileobj=writer, mode="w", copybufsize=2**20) as tar:  # type: ignore[arg-type]
                spans = [_add_trial(tar, writer, key, contents) for key, contents in trials.items()]
        manifest = ShardManifest(
            shard=shard.name,
            split=next(iter(trials)).split,
            size=temporary_path.stat().st_size,
            sha256=writer.sha256.hexdigest(),
            trials=tuple(spans),
        )
        if not overwrite and shard.exists() and compute_sha256(shard) != manifest.sha256:
            raise MvkubricError(f"{shard} has no manifest of ours, and would be overwritten; move it, and run again")
        # The manifest comes first, so that no shard of ours is ever without one.
        manifest.write(shard.parent)
    return manifest


def _add_trial(tar: tarfile.TarFile, writer: _HashingWriter, key: SceneKey, contents: NamedContents) -> TrialSpan:
    start = tar.offset
    writer.crc32 = 0
    for name, content in contents:
        member = tarfile.TarInfo(get_dataset_path(key, name))  # It has no owner and no time.
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
    return TrialSpan(scene=key.id, offset=start, size=tar.offset - start, crc32=writer.crc32)
