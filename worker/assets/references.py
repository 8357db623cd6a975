"""Resolving the names by which a mesh, a material or a URDF refers to other files."""

import os
import unicodedata
from pathlib import Path, PurePosixPath

# Google's scans keep their texture in the last of these, but name it as if it were beside the mesh.
TEXTURE_DIRECTORIES = (".", "textures", "../textures", "../materials/textures")


class MissingReferenceError(ValueError):
    """A file refers to another that is not in the asset's directory tree."""


class ReferenceResolver:
    """Finds referenced files in the directory tree `root`, which includes the targets of its symlinks.

    Attributes:
        resolved_paths: The files found so far, relative to `root`.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self.resolved_paths: set[Path] = set()

    def resolve_reference(self, directory: Path, name: str) -> Path:
        """Return the file that a file in `directory` refers to as `name`, which may be a Windows path."""
        posix_name = name.strip('"').replace("\\", "/")
        base_name = PurePosixPath(posix_name).name
        for candidate in (posix_name, *(f"{parent}/{base_name}" for parent in TEXTURE_DIRECTORIES)):
            path = _join_ignoring_case(directory, candidate)
            relative_path = self._find_in_root(path)
            if relative_path is not None:
                self.resolved_paths.add(relative_path)
                return self._root / relative_path
        raise MissingReferenceError(f"it refers to {name}, which it does not hold")

    def _find_in_root(self, path: Path) -> Path | None:
        if not path.is_file():
            return None
        for normalize in (os.path.abspath, os.path.realpath):
            normalized_path = Path(normalize(path))
            root = normalize(self._root)
            # After a symlink, `..` leads somewhere other than `abspath` computes.
            if normalized_path.is_relative_to(root) and normalized_path.is_file() and normalized_path.samefile(path):
                return normalized_path.relative_to(root)
        return None


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _join_ignoring_case(directory: Path, relative_name: str) -> Path:
    """Join as Windows and macOS would, ignoring letter case and Unicode normalisation where no exact match exists."""
    path = directory
    for component in PurePosixPath(relative_name).parts:
        if (path / component).exists():
            path /= component
        else:
            matches = [child for child in path.glob("*") if _fold_name(child.name) == _fold_name(component)]
            path = min(matches, default=path / component)
    return Path(os.path.normpath(path)) if not path.exists() else path  # `missing/../file` names `file`.
