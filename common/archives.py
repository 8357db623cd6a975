"""Tar archives: reading untrusted ones within limits, and writing reproducible ones."""

import gzip
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mvkubric.common.files import name_path_in_errors, replace_atomically

MAX_UNPACKED_BYTES = 4 * 10**9
MAX_MEMBER_COUNT = 10_000
MAX_TRAILING_BYTES = 2**24
ARCHIVE_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error, tarfile.TarError, ValueError)


def validate_archive_size(member_count: int, unpacked_bytes: int) -> None:
    """Raise ValueError if an archive's `member_count` or `unpacked_bytes` exceeds its limit."""
    if unpacked_bytes > MAX_UNPACKED_BYTES or member_count > MAX_MEMBER_COUNT:
        raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES:,} bytes or {MAX_MEMBER_COUNT:,} files")


def _iterate_members(archive_path: Path) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    with gzip.open(archive_path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        unpacked_bytes = 0
        for member_count, member in enumerate(archive, start=1):
            unpacked_bytes += member.size
            validate_archive_size(member_count, unpacked_bytes)
            yield archive, member
        # gzip verifies its checksum only at the end of the stream.
        if len(stream.read(MAX_TRAILING_BYTES)) == MAX_TRAILING_BYTES:
            raise ValueError(f"it has {MAX_TRAILING_BYTES:,} or more bytes after its last file")


def _filter_member(member: tarfile.TarInfo, directory: str) -> tarfile.TarInfo:
    """Apply tarfile's `data` filter to `member`, and also reject the links that it allows.

    Raises:
        tarfile.FilterError: `member` is not a regular file or a directory, or its path is outside `directory`.
    """
    if not (member.isfile() or member.isdir()):
        raise tarfile.FilterError(f"{member.name!r} is a link or a device, not a file")
    try:
        return tarfile.data_filter(member, directory)
    except tarfile.OutsideDestinationError:
        raise tarfile.FilterError(f"{member.name!r} would be extracted outside its directory") from None


def _extract_member(archive: tarfile.TarFile, member: tarfile.TarInfo, directory: Path) -> None:
    """Extract `member` of `archive` into `directory`, subject to `_filter_member`, without its owner, mode or time."""
    with name_path_in_errors(directory / member.name.lstrip("/")):
        archive.extract(member, directory, set_attrs=False, filter=_filter_member)


def validate_archive(archive_path: Path) -> None:
    """Raise one of `ARCHIVE_ERRORS` if `unpack_archive` would reject the .tar.gz at `archive_path`."""
    directory = str(archive_path.with_name("unpacked"))
    for _, member in _iterate_members(archive_path):
        _filter_member(member, directory)


def unpack_archive(archive_path: Path, output_directory: Path) -> None:
    """Extract the .tar.gz at `archive_path` into `output_directory`. Raises one of `ARCHIVE_ERRORS` if invalid."""
    for archive, member in _iterate_members(archive_path):
        _extract_member(archive, member, output_directory)


def add_file(archive: tarfile.TarFile, path: Path, root: Path) -> None:
    """Add the file at `path` to `archive`, named relative to `root`.

    The member has no owner or time, so that equal files give equal archives.
    """
    member = tarfile.TarInfo(path.relative_to(root).as_posix())
    member.size = path.stat().st_size
    with path.open("rb") as content:
        archive.addfile(member, content)


def add_directory(archive: tarfile.TarFile, directory: Path, root: Path) -> None:
    """Add every file under `directory` to `archive` in sorted order, named relative to `root`."""
    for path in sorted(directory.rglob("*")):
        if path.is_file():
            add_file(archive, path, root)


@contextmanager
def open_gzip_writer(path: Path) -> Iterator[gzip.GzipFile]:
    """Yield a stream that compresses to `path`, with no name or time in its header."""
    # Most of the content is compressed already, so a higher level gains little.
    with path.open("wb") as file, gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as stream:
        yield stream


def write_tar_gz(target: Path, directories: Iterable[Path], root: Path) -> None:
    """Atomically write the files under `directories`, named relative to `root`, to the .tar.gz `target`."""
    with (
        replace_atomically(target) as temporary_path,
        open_gzip_writer(temporary_path) as stream,
        tarfile.TarFile(fileobj=stream, mode="w") as archive,
    ):
        for directory in directories:
            add_directory(archive, directory, root)
