"""Staging directories: hidden directories in which one process writes a scene's files before it publishes them."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from mvkubric.scene_specs.splits import SceneKey

_DIRECTORY_NAME = re.compile(r"(?P<split>[a-z]+)-(?P<id>\d+)-[0-9a-f]{8}")


@dataclass(frozen=True)
class StagingArea:
    """The parent `directory` of staging directories. Each has a lock, which shows that its owner is alive."""

    directory: Path

    @contextmanager
    def create_directory(self, key: SceneKey) -> Iterator[Path]:
        """Yield an empty staging directory for the scene `key`, and remove it afterwards."""
        self.directory.mkdir(parents=True, exist_ok=True)
        staging_directory = self.directory / f"{key.split}-{key.id}-{uuid4().hex[:8]}"
        with FileLock(staging_directory.with_suffix(".lock")):
            try:
                staging_directory.mkdir()
                yield staging_directory
            finally:
                _remove_directory(staging_directory)

    def list_active_directories(self) -> Iterator[tuple[SceneKey, Path]]:
        """Yield each staging directory whose owner is alive, with its scene."""
        for staging_directory, key in self._list_directories().items():
            if staging_directory.is_dir() and _is_locked(staging_directory):
                yield key, staging_directory

    def remove_stale_directories(self, key: SceneKey | None = None) -> None:
        """Remove the staging directories whose owners died: those of the scene `key`, or all of them."""
        for staging_directory, staged_key in self._list_directories().items():
            if key in (None, staged_key):
                with suppress(Timeout), FileLock(staging_directory.with_suffix(".lock"), timeout=0):
                    _remove_directory(staging_directory)

    def _list_directories(self) -> dict[Path, SceneKey]:
        """Includes those of which only the lock, or a partly removed copy, is left."""
        directories = {}
        for path in self.directory.glob("*"):
            if match := _DIRECTORY_NAME.fullmatch(path.stem):
                directories[path.with_suffix("")] = SceneKey(match["split"], int(match["id"]))
        return directories


def _is_locked(staging_directory: Path) -> bool:
    try:
        with FileLock(staging_directory.with_suffix(".lock"), timeout=0):
            return False
    except Timeout:
        return True
    except PermissionError:  # A reader of a read-only dataset cannot take the lock.
        return False


def _remove_directory(staging_directory: Path) -> None:
    # Renamed first: if its owner is alive after all, it must not publish a directory that is partly removed.
    renamed_directory = staging_directory.with_suffix(".removed")
    with suppress(FileNotFoundError):
        staging_directory.rename(renamed_directory)
    shutil.rmtree(renamed_directory, ignore_errors=True)
    staging_directory.with_suffix(".lock").unlink(missing_ok=True)
