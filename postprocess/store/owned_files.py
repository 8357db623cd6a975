"""The ownership log of the files that mvkubric wrote outside trials and shards, so that it replaces no others."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from mvkubric.common.errors import MvkubricError
from mvkubric.common.files import compute_sha256, name_path_in_errors, replace_atomically, write_text_atomically
from mvkubric.postprocess.store.layout import ALTERNATIVE_NAME_PREFIX, DatasetLayout


class OwnedFiles:
    """A file is ours while its content is one that we wrote under its name. Once a user edits it, it is theirs.

    Names are POSIX paths relative to the dataset's root. The ownership log is only appended to, so worker processes may
    each be given a copy of this object.
    """

    def __init__(self, layout: DatasetLayout) -> None:
        """Read the ownership log of the dataset at `layout`."""
        self._root = layout.root
        self._log_path = layout.state_directory / "owned-files.txt"
        self._digests: dict[str, list[str]] = defaultdict(list)  # By name, oldest first.
        if self._log_path.is_file():
            for line in self._log_path.read_text("utf-8", "replace").splitlines():
                digest, _, name = line.partition("  ")
                self._digests[name].append(digest)

    @property
    def is_empty(self) -> bool:
        """Whether the ownership log lists no file."""
        return not any(self._digests.values())

    def has_record(self, name: str) -> bool:
        """Return whether we ever wrote `name`, whatever it holds now."""
        return bool(self._digests.get(name))

    def is_ours(self, name: str) -> bool:
        """Return whether the file `name` exists and holds what we wrote."""
        path = self._root / name
        return self.has_record(name) and path.is_file() and compute_sha256(path) in self._digests[name]

    def record_digest(self, name: str, digest: str) -> None:
        """Record that we write, or an earlier release wrote, content with the SHA-256 `digest` under `name`."""
        if self._digests[name][-1:] != [digest]:
            with name_path_in_errors(self._log_path), self._log_path.open("a", encoding="utf-8") as log_file:
                log_file.write(f"{digest}  {name}\n")
                log_file.flush()
                os.fsync(log_file.fileno())
            self._digests[name].append(digest)

    def record_text(self, name: str, text: str) -> None:
        """Record that we write, or an earlier release wrote, `text` under `name`."""
        self.record_digest(name, _hash_text(text))

    @contextmanager
    def replace_file(self, name: str) -> Iterator[Path]:
        """Yield a temporary path that becomes the file `name`. Raise `MvkubricError` if that is someone else's."""
        path = self._root / name
        with replace_atomically(path) as temporary_path:
            yield temporary_path
            digest = compute_sha256(temporary_path)
            if not self._is_replaceable(name, digest):
                raise MvkubricError(f"{path} was not written by mvkubric, or has been edited; move it, and run again")
            self.record_digest(name, digest)

    def write_text(self, name: str, text: str) -> Path:
        """Write `text` as `name`, or as `mvkubric-<name>` if that file is someone else's. Return the path used."""
        digest = _hash_text(text)
        path = self._root / name
        for candidate in _list_alternative_names(name):
            path = self._root / candidate
            if self._is_replaceable(candidate, digest):
                self.record_digest(candidate, digest)
                write_text_atomically(path, text)
                break
            if self._digests[candidate][-1:] == [digest]:
                break  # The user edited this very text, so it is still current.
        if path == self._root / name:
            self.remove_file(_add_prefix(name, ALTERNATIVE_NAME_PREFIX))
        return path

    def remove_file(self, name: str) -> None:
        """Remove the file `name` if it is ours."""
        if self.is_ours(name):
            (self._root / name).unlink()

    def _is_replaceable(self, name: str, new_digest: str) -> bool:
        path = self._root / name
        if not path.exists(follow_symlinks=False):
            return True
        return path.is_file() and compute_sha256(path) in (new_digest, *self._digests[name])


def back_up_edited_file(path: Path) -> None:
    """Copy a user's file at `path`, which is about to be replaced, to `<stem>.edited-<hash><suffix>` beside it."""
    path.copy(path.with_stem(f"{path.stem}.edited-{compute_sha256(path)[:8]}"))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _add_prefix(name: str, prefix: str) -> str:
    directory, separator, file_name = name.rpartition("/")
    return f"{directory}{separator}{prefix}{file_name}"


def _list_alternative_names(name: str) -> Iterator[str]:
    yield name
    yield _add_prefix(name, ALTERNATIVE_NAME_PREFIX)
    for number in count(2):
        yield _add_prefix(name, f"{ALTERNATIVE_NAME_PREFIX}{number}-")
