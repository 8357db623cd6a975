"""Writing files atomically and durably: after a crash, a file is either complete or absent."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

TEMPORARY_NAME_PATTERN = re.compile(r"\.mvkubric-[0-9a-f]{32}\.tmp(\.[^.]*)?")


@contextmanager
def name_path_in_errors(path: Path, temporary_path: Path | None = None) -> Iterator[None]:
    """Make a failed system call in the `with` block name `path`.

    `write`, `fsync` and `close` take a descriptor, so their errors, such as ENOSPC, have no filename.

    Args:
        path: The file or directory that the block writes.
        temporary_path: Where the block writes before renaming to `path`. An error that names it, or a file inside it,
            names the corresponding final path instead. Errors that name any other file are unchanged.
    """
    try:
        yield
    except OSError as error:
        # Decoders raise OSError without an errno for corrupt input, which is not a failure to write `path`.
        if error.errno is not None and error.filename is None:
            error.filename = str(path)
        elif temporary_path is not None and isinstance(error.filename, str | Path):
            failed_path = Path(error.filename)
            if failed_path.is_relative_to(temporary_path):
                error.filename = str(path / failed_path.relative_to(temporary_path))
        raise


def sync_path(path: Path) -> None:
    """Flush the file or directory at `path` to its storage device."""
    descriptor = os.open(path, os.O_RDONLY)
    with name_path_in_errors(path):
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def publish_path(temporary_path: Path, target: Path) -> None:
    """Flush a complete file or directory, then rename it atomically.

    Args:
        temporary_path: The file or directory, on the same file system as `target`.
        target: Its final path. Missing parent directories are created.
    """
    with name_path_in_errors(target, temporary_path):
        for path in (*temporary_path.rglob("*"), temporary_path):
            sync_path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.replace(target)
        sync_path(target.parent)


@contextmanager
def replace_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `target` if the `with` block succeeds and is removed otherwise.

    The temporary path has the suffix of `target`, because some encoders choose the format by it.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".mvkubric-{uuid4().hex}.tmp{target.suffix}")
    try:
        with name_path_in_errors(target, temporary_path):
            yield temporary_path
        publish_path(temporary_path, target)
    finally:
        # On a read-only file system, unlink fails even for a missing file, which would hide the first error.
        if temporary_path.exists(follow_symlinks=False):
            temporary_path.unlink()


def remove_stale_temporary_files(directory: Path) -> None:
    """Remove the files that killed `replace_atomically` calls left directly in `directory`, which need not exist.

    The caller must hold a lock that excludes other writers of `directory`.
    """
    for path in directory.glob(".mvkubric-*"):
        if TEMPORARY_NAME_PATTERN.fullmatch(path.name) and not path.is_dir(follow_symlinks=False):
            path.unlink(missing_ok=True)


def write_text_atomically(target: Path, text: str) -> None:
    """Write `text` to `target` as UTF-8. A file that already has this content keeps its modification time."""
    content = text.encode()
    if target.is_file() and target.read_bytes() == content:
        return
    with replace_atomically(target) as temporary_path:
        temporary_path.write_bytes(content)
