"""Finding the files to import in a directory tree, and giving them asset ids."""

import hashlib
import heapq
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from mvkubric.scene_specs.assets.sources import DOME_ID
from mvkubric.worker.assets.hdri import HDRI_SUFFIXES
from mvkubric.worker.assets.meshes import MESH_SUFFIXES

IMPORTABLE_SUFFIXES = (*MESH_SUFFIXES, *HDRI_SUFFIXES, ".zip")
UNSUPPORTED_MESH_SUFFIXES = (".3ds", ".3mf", ".blend", ".dae", ".fbx", ".off", ".usd", ".usda", ".usdc", ".usdz")
MULTI_FILE_SUFFIXES = (".obj", ".gltf")  # These usually refer to files beside them.
GENERIC_NAMES = ("model", "models", "mesh", "meshes", "scene")  # Path components that are left out of ids.
FALLBACK_ID = "asset"
MAX_ID_LENGTH = 120


class InputTree:
    """The importable files below a directory, through symlinks too. All paths are relative to that directory.

    Hidden directories and macOS metadata are ignored. Where several paths lead to one file or directory, a path
    that was imported before is preferred, then a path with fewer symlinks.

    Args:
        root: The directory.
        imported_files: The files that an earlier import took.
        output_directory: A resolved directory to leave out.

    Attributes:
        files: The sorted files with one of `IMPORTABLE_SUFFIXES`.
        skipped: The reason for each file or directory that was not searched or taken.
    """

    def __init__(self, root: Path, imported_files: Collection[Path] = (), output_directory: Path | None = None) -> None:
        self._root = root
        self._imported_paths = {path for file in imported_files for path in (file, *file.parents)}
        self._output_directory = output_directory
        self._first_paths: dict[tuple[Path, ...], Path] = {}  # By resolved path.
        self._queue: list[tuple[bool, int, Path]] = [(False, 0, Path())]  # (is new, symlink count, path)
        self.files: list[Path] = []
        self.skipped: dict[Path, str] = {}
        while self._queue:
            _, symlink_count, path = heapq.heappop(self._queue)
            try:
                self._visit_path(path, symlink_count)
            except OSError as error:
                self.skipped[path] = f"it cannot be read: {error.strerror}"
        self.files.sort()
        self._file_set = set(self.files)

    def may_contain(self, file: Path) -> bool:
        """Return whether `file` was found, or may exist at a path that was skipped."""
        return file in self._file_set or any(path in self.skipped for path in (file, *file.parents))

    def _visit_path(self, path: Path, symlink_count: int) -> None:
        full_path = self._root / path
        suffix = path.suffix.lower()
        if full_path.is_symlink() and not full_path.exists():
            self.skipped[path] = f"it is a symlink to {full_path.readlink()}, which cannot be found"
        elif full_path.is_dir():
            if not path.name.startswith("."):
                self._visit_directory(path, symlink_count)
        elif suffix in UNSUPPORTED_MESH_SUFFIXES:
            self.skipped[path] = f"{suffix} is not supported; convert it to one of {', '.join(MESH_SUFFIXES)}"
        elif suffix in IMPORTABLE_SUFFIXES:
            self._visit_file(path)

    def _visit_directory(self, path: Path, symlink_count: int) -> None:
        full_path = self._root / path
        resolved_path = full_path.resolve()
        is_root = not path.parts
        if not is_root and resolved_path == self._output_directory:
            return
        if not is_root and self._root.resolve().is_relative_to(resolved_path):
            self.skipped[path] = f"it is a symlink loop: {resolved_path} contains it"
        elif not self._skip_duplicate(path, (resolved_path,)):
            for child in list(full_path.iterdir()):
                child.lstat()  # Raises if the directory can be listed but not entered.
                if not child.name.startswith(("._", "__MACOSX")):
                    child_path = path / child.name
                    is_new = child_path not in self._imported_paths
                    heapq.heappush(self._queue, (is_new, symlink_count + child.is_symlink(), child_path))

    def _visit_file(self, path: Path) -> None:
        full_path = self._root / path
        identity: tuple[Path, ...] = (full_path.resolve(),)
        if path.suffix.lower() in MULTI_FILE_SUFFIXES:  # In another directory, the same mesh has other textures.
            identity += (full_path.parent.resolve(),)
        if path.name.startswith("."):
            self.skipped[path] = "it is hidden; rename it to import it"
        elif not full_path.is_file():
            self.skipped[path] = "it is not a regular file"
        elif path in self._imported_paths:
            self._first_paths.setdefault(identity, path)
            self.files.append(path)
        elif not self._skip_duplicate(path, identity):
            self.files.append(path)

    def _skip_duplicate(self, path: Path, identity: tuple[Path, ...]) -> bool:
        first_path = self._first_paths.setdefault(identity, path)
        if first_path != path:
            self.skipped[path] = f"it is a duplicate of {self._root / first_path}, through a symlink"
        return first_path != path


def assign_asset_ids(files: Sequence[Path], root_name: str, existing_ids: Collection[str]) -> list[str]:
    """Derive a new id from each relative path. Ids that would be equal, ignoring case, get a hash of their path.

    Args:
        files: The files that have no id yet.
        root_name: The name for a file whose path has only generic components, such as `model.obj`.
        existing_ids: The ids that are in use.
    """
    names = [_make_name(path, root_name) for path in files]
    name_counts = Counter(name.lower() for name in (*names, *existing_ids, DOME_ID, FALLBACK_ID))
    asset_ids = []
    for name, path in zip(names, files, strict=True):
        asset_id = name
        if name_counts[name.lower()] > 1:
            while asset_id.lower() in name_counts:
                asset_id += f"_{hashlib.sha256(bytes(path)).hexdigest()[:6]}"
            name_counts[asset_id.lower()] += 1
        asset_ids.append(asset_id)
    return asset_ids


def _make_name(path: Path, root_name: str) -> str:
    components = [part for part in path.with_suffix("").parts if part.lower() not in GENERIC_NAMES] or [root_name]
    ascii_name = unicodedata.normalize("NFKD", "_".join(components)).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9-]+", "_", ascii_name)[-MAX_ID_LENGTH:].strip("_-") or FALLBACK_ID
