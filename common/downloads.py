"""Downloading one file, so that it appears complete and verified or not at all."""

import base64
import gzip
import hashlib
import shutil
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from threading import Event

import requests
from filelock import FileLock

from mvkubric.common.archives import ARCHIVE_ERRORS, open_gzip_writer
from mvkubric.common.cache import get_cached_sha256
from mvkubric.common.errors import MvkubricError, describe_error
from mvkubric.common.files import (
    compute_sha256,
    name_path_in_errors,
    publish_path,
    replace_atomically,
    write_text_atomically,
)
from mvkubric.common.http_transfer import (
    CHUNK_BYTES,
    REQUEST_HEADERS,
    BodyInfo,
    DownloadError,
    ResumableTransfer,
    redact_url,
    validate_download_size,
)

__all__ = ["DownloadError", "download_file", "get_remote_size", "redact_url"]

GZIP_MAGIC = b"\x1f\x8b"
HEAD_TIMEOUT_SECONDS = 3


def get_remote_size(url: str) -> int | None:
    """Return the bytes that downloading `url` transfers, or None if one HEAD request does not tell."""
    try:
        response = requests.head(url, headers=REQUEST_HEADERS, timeout=HEAD_TIMEOUT_SECONDS, allow_redirects=True)
    except requests.RequestException:
        return None
    length = response.headers.get("Content-Length") or response.headers.get("x-goog-stored-content-length", "")
    return int(length) if response.status_code == HTTPStatus.OK and length.isdecimal() else None


def download_file(
    url: str, target: Path, sha256: str | None, max_bytes: int, validate: Callable[[Path], object], stop_event: Event
) -> bool:
    """Download a file unless `target` already has it, and return whether it was downloaded.

    The file's SHA-256 is recorded in `<target>.sha256`, and a later download must match it.

    Args:
        url: An http:// or https:// URL.
        target: The file's final path. If it ends in .gz, the file is stored compressed however it was transferred.
        sha256: The expected hexadecimal SHA-256, or None if the manifest gives none.
        max_bytes: The largest file to accept.
        validate: Given the downloaded file, raises ValueError if its content is invalid.
        stop_event: Set by another thread to abort the download. The bytes received so far are kept.

    Raises:
        DownloadError: The server refuses the request, or cannot be reached.
        MvkubricError: The content is invalid.
    """
    checksum_path = target.with_name(f"{target.name}.sha256")
    partial_path = target.with_name(f".{target.name}.part")
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(partial_path.with_suffix(".lock")), name_path_in_errors(target, partial_path):
        expected_sha256 = sha256 or _read_recorded_sha256(checksum_path)
        if target.is_file() and expected_sha256 in (None, get_cached_sha256(target)):
            return False
        transfer = ResumableTransfer(url, partial_path, max_bytes, stop_event)
        try:
            body = transfer.receive_body()
            if body.md5 is not None and body.md5 != _compute_base64_md5(partial_path):
                raise ValueError("it does not match the checksum that the server sent")
            _restore_encoding(partial_path, body, target.suffix.lower() in (".gz", ".tgz"), max_bytes)
            actual_sha256 = compute_sha256(partial_path)
            if expected_sha256 not in (None, actual_sha256):
                problem = f"it does not match its checksum in {'the manifest' if sha256 else checksum_path}"
                if body.was_decompressed:
                    problem += "; the server decompressed it, so store it without Content-Encoding"
                raise ValueError(problem)
            validate(partial_path)
        except ARCHIVE_ERRORS as error:
            transfer.remove_files()
            raise MvkubricError(f"{redact_url(url)} is refused: {describe_error(error)}") from None
        write_text_atomically(checksum_path, f"{actual_sha256}  {target.name}\n")
        publish_path(partial_path, target)
        transfer.remove_files()
    return True


def _read_recorded_sha256(checksum_path: Path) -> str | None:
    return checksum_path.read_text("utf-8")[:64] if checksum_path.is_file() else None


def _compute_base64_md5(path: Path) -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    return base64.b64encode(digest.digest()).decode()


def _restore_encoding(path: Path, body: BodyInfo, is_gzip_file: bool, max_bytes: int) -> None:
    """Convert the transferred body at `path` to the file that was uploaded."""
    if body.is_gzip_encoded:
        with gzip.open(path) as stream:
            is_compressed_twice = stream.read(len(GZIP_MAGIC)) == GZIP_MAGIC
        # Servers often label a .tar.gz's own compression as Content-Encoding. That layer is part of the file.
        if is_compressed_twice or not is_gzip_file:
            _decompress_in_place(path, max_bytes)
    elif body.was_decompressed and is_gzip_file:
        with path.open("rb") as file:
            is_compressed = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
        if not is_compressed:
            _compress_in_place(path)


def _decompress_in_place(path: Path, max_bytes: int) -> None:
    with replace_atomically(path) as temporary_path, gzip.open(path) as stream, temporary_path.open("wb") as file:
        while chunk := stream.read(CHUNK_BYTES):
            file.write(chunk)
            validate_download_size(file.tell(), max_bytes)


def _compress_in_place(path: Path) -> None:
    # `write_tar_gz` uses the same writer, so an archive from `assets import` regains its checksum.
    with (
        replace_atomically(path) as temporary_path,
        path.open("rb") as file,
        open_gzip_writer(temporary_path) as stream,
    ):
        shutil.copyfileobj(file, stream)
