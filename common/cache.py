"""The cache directory, which any number of processes may fill concurrently."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from mvkubric.common.files import compute_sha256, name_path_in_errors, publish_path, write_text_atomically

CACHE_VARIABLE = "MVKUBRIC_CACHE"
LAYOUT_VERSION = "v2"  # Increment it when the format of an entry changes, so that old entries are not read.


def get_cache_root() -> Path:
    """Return the absolute cache directory: $MVKUBRIC_CACHE, or else the platform's user cache."""
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("mvkubric")).absolute()


def get_cache_entry_path(name: str) -> Path:
    """Return the directory of the entry `name`, which need not exist."""
    return get_cache_root() / LAYOUT_VERSION / name


def ensure_cache_entry(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the directory of a cache entry, creating it if it is missing.

    The first process to ask creates the entry, while the others wait for its lock.

    Args:
        name: The entry's name, which must identify its content.
        fill: Writes the entry's files into the empty directory that it is given.
    """
    entry_directory = get_cache_entry_path(name)
    if entry_directory.is_dir():
        return entry_directory
    entry_directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry_directory.with_name(f".{name}.lock")):
        if not entry_directory.is_dir():
            _create_entry(entry_directory, fill)
    return entry_directory


def _create_entry(entry_directory: Path, fill: Callable[[Path], None]) -> None:
    staging_directory = entry_directory.with_name(f".{entry_directory.name}.draft")
    # A killed process may have left one.
    shutil.rmtree(staging_directory, ignore_errors=True)
    try:
        with name_path_in_errors(entry_directory, staging_directory):
            staging_directory.mkdir()
            fill(staging_directory)
        publish_path(staging_directory, entry_directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def get_cached_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`, reading it only if its size or times have changed."""
    status = path.stat()
    cache_key = f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    digest_path = get_cache_entry_path("digests") / hashlib.sha256(os.fsencode(cache_key)).hexdigest()
    if not digest_path.is_file():
        write_text_atomically(digest_path, compute_sha256(path))
    return digest_path.read_text()
