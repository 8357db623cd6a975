"""Choosing the path of a preview, video or report, so that it never replaces a file that mvkubric did not write."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from PIL import Image

from mvkubric.common.errors import MvkubricError
from mvkubric.postprocess.format.file_list import METADATA_FILE
from mvkubric.postprocess.format.frames import FRAME_FORMATS

# The GIF comment, MP4 comment and HTML generator of every file that we write.
GENERATOR_MARKER = "mvkubric"

_HTML_HEADER_BYTES = 4096
_HTML_GENERATOR_TAG = f'<meta name="generator" content="{GENERATOR_MARKER}">'.encode()
# Reports of earlier releases have no generator tag, and are recognised by their first lines.
_UNMARKED_REPORT_HEADER = re.compile(
    rb'<link rel="icon" href="data:,">\s+<title>.*: dataset report</title>\s+<style>\s+'
    rb":root \{ color-scheme: light dark; --one: #2f7ed8; --two: #d9730d; \}"
)


def _has_gif_marker(path: Path) -> bool:
    try:
        with Image.open(path, formats=["GIF"]) as image:
            return image.info.get("comment") == GENERATOR_MARKER.encode()
    except OSError, Image.DecompressionBombError:
        return False


def _has_html_marker(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(_HTML_HEADER_BYTES)
    return _HTML_GENERATOR_TAG in header or _UNMARKED_REPORT_HEADER.search(header) is not None


def _has_mp4_marker(path: Path) -> bool:
    import av  # Only the `view` extra installs it.

    try:
        with path.open("rb") as file, av.open(file, "r", format="mp4") as container:
            return bool(container.metadata.get("comment") == GENERATOR_MARKER)
    except av.FFmpegError, OSError, UnicodeDecodeError:
        return False


_MARKER_CHECKS: Mapping[str, Callable[[Path], bool]] = {
    ".gif": _has_gif_marker,
    ".html": _has_html_marker,
    ".mp4": _has_mp4_marker,
}


def _is_writable(path: Path, suffix: str) -> bool:
    """Return whether `path` is unused, an empty file, or a file with our marker."""
    if not path.exists(follow_symlinks=False):
        return True
    if not path.is_file(follow_symlinks=False):
        return False
    return path.stat().st_size == 0 or _MARKER_CHECKS[suffix](path)


def _validate_outside_frame_directories(path: Path) -> None:
    # Loaders list these directories, and would read another file there as a frame.
    for directory in path.resolve().parents:
        if directory.name in FRAME_FORMATS and (directory.parent / METADATA_FILE).is_file():
            raise MvkubricError(f"{path} is inside {directory}, which holds a trial's frames; choose a path outside it")


def choose_output_path(path: Path, suffix: str, is_default: bool) -> Path:
    """Return the path to write a preview, video or report to.

    Args:
        path: The requested path. It is returned if it is unused, an empty file, or a file that mvkubric wrote.
        suffix: The suffix that `path` must have: ".gif", ".html" or ".mp4".
        is_default: Whether `path` is a default name and not the user's choice. If another file has a default name,
            the first available one of `name-2.gif`, `name-3.gif`, ... is returned.

    Raises:
        MvkubricError: `path` has another suffix, is inside a trial's frame directory, or is the user's choice and
            exists but was not written by mvkubric.
    """
    if path.suffix.lower() != suffix:
        raise MvkubricError(f"{path} must end in {suffix}")
    _validate_outside_frame_directories(path)
    candidate = path
    number = 1
    while not _is_writable(candidate, suffix):
        if not is_default:
            raise MvkubricError(f"{path} exists and is not marked as mvkubric's; choose another path, or remove it")
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate
