"""Transferring the body of one URL to a file, with retries and resumption."""

import re
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from threading import Event
from urllib.parse import urlsplit

import requests
import tenacity
import urllib3

from mvkubric.common.errors import MvkubricError

BUSY_STATUS_CODES = (408, 429, 500, 502, 503, 504)
MAX_ATTEMPTS = 5  # Consecutive attempts that receive no new bytes.
MAX_ATTEMPTS_WHEN_BUSY = 12
MAX_RETRY_DELAY_SECONDS = 60
READ_TIMEOUT_SECONDS = 30
CHUNK_BYTES = 2**18

# Without this header, Cloud Storage decompresses an object stored with `Content-Encoding: gzip`. It then ignores
# `Range`, and its `x-goog-hash` still describes the stored bytes.
REQUEST_HEADERS = {"Accept-Encoding": "gzip"}


class DownloadError(MvkubricError):
    """The server refuses the request, or cannot be reached."""


class _TransientError(Exception):
    """A failed attempt that a retry may overcome."""

    def __init__(self, cause: str, max_attempts: int = MAX_ATTEMPTS, retry_after_seconds: int = 0) -> None:
        super().__init__(cause)
        self.max_attempts = max_attempts
        self.retry_after_seconds = retry_after_seconds


@dataclass(frozen=True)
class BodyInfo:
    """What the response headers say about a body.

    Attributes:
        md5: The base64 MD5 of the body as it was transferred, or None if the server gave none.
        is_gzip_encoded: Whether the response has `Content-Encoding: gzip`.
        was_decompressed: Whether the object is stored with gzip, and was decompressed on the way.
    """

    md5: str | None
    is_gzip_encoded: bool
    was_decompressed: bool


def redact_url(url: str) -> str:
    """Return `url` without its user name, password and query, for use in messages."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    return f"{parts.scheme}://{host}{parts.path}"


def _parse_body_info(response: requests.Response) -> BodyInfo:
    is_gzip_encoded = response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip")
    stored_encoding = response.headers.get("x-goog-stored-content-encoding")
    is_transcoded = stored_encoding is not None and (stored_encoding == "gzip") != is_gzip_encoded
    was_gunzipped = response.headers.get("x-guploader-response-body-transformations") == "gunzipped"
    md5_match = re.search(r"md5=([\w+/=]+)", response.headers.get("x-goog-hash", ""))
    return BodyInfo(
        md5=md5_match[1] if md5_match and not (is_transcoded or was_gunzipped) else None,
        is_gzip_encoded=is_gzip_encoded,
        was_decompressed=(is_transcoded or was_gunzipped) and not is_gzip_encoded,
    )


class ResumableTransfer:
    """Appends a URL's body, undecoded, to a partial file that a later process can resume.

    Args:
        url: An http:// or https:// URL.
        partial_path: The file that receives the body.
        max_bytes: The largest body to accept.
        stop_event: Set by another thread to abort the transfer.
    """

    def __init__(self, url: str, partial_path: Path, max_bytes: int, stop_event: Event) -> None:
        self._url = url
        self._partial_path = partial_path
        self._max_bytes = max_bytes
        self._stop_event = stop_event
        # Two lines that identify the partial file's content: its ETag or Last-Modified, and its Content-Encoding.
        self._version_path = partial_path.with_suffix(".tag")
        self._max_received_bytes = 0
        self._failure_count = 0

    def receive_body(self) -> BodyInfo:
        """Complete the partial file, and return what the server said about it.

        Raises:
            DownloadError: The server refuses the request, or too many consecutive attempts have failed.
            ValueError: The body is larger than `max_bytes`.
        """
        retrying = tenacity.Retrying(
            sleep=self._stop_event.wait,  # type: ignore[arg-type]
            wait=self._schedule_retry,
            retry=tenacity.retry_if_exception_type(_TransientError),
        )
        return retrying(self._send_request)

    def remove_files(self) -> None:
        """Remove the partial file and its version, so that the next transfer starts at byte 0."""
        self._partial_path.unlink(missing_ok=True)
        self._version_path.unlink(missing_ok=True)

    def _count_received_bytes(self) -> int:
        return self._partial_path.stat().st_size if self._partial_path.exists() else 0

    def _read_version(self) -> tuple[str, str]:
        text = self._version_path.read_text("utf-8") if self._version_path.is_file() else ""
        validator, _, encoding = text.partition("\n")
        return validator, encoding

    def _send_request(self) -> BodyInfo:
        headers = dict(REQUEST_HEADERS)
        offset = self._count_received_bytes()
        validator, _ = self._read_version()
        if offset:
            headers["Range"] = f"bytes={offset}-"
        if offset and validator:
            headers["If-Range"] = validator
        try:
            with requests.get(self._url, headers=headers, stream=True, timeout=READ_TIMEOUT_SECONDS) as response:
                self._validate_status(response)
                self._record_version(response)
                self._write_body(response)
                return _parse_body_info(response)
        except requests.exceptions.SSLError:
            raise DownloadError(f"{redact_url(self._url)} has no certificate that this machine trusts") from None
        except requests.ConnectionError, requests.Timeout:
            raise _TransientError("it cannot be reached") from None
        except urllib3.exceptions.HTTPError:
            raise _TransientError("the connection was interrupted") from None
        except requests.RequestException as error:
            raise DownloadError(f"{redact_url(self._url)} cannot be requested ({type(error).__name__})") from None

    def _validate_status(self, response: requests.Response) -> None:
        status = f"{response.status_code} {response.reason}"
        if response.status_code in BUSY_STATUS_CODES:
            retry_after = response.headers.get("Retry-After", "")
            retry_after_seconds = int(retry_after) if retry_after.isdecimal() else 0
            raise _TransientError(f"it answers {status}", MAX_ATTEMPTS_WHEN_BUSY, retry_after_seconds)
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            # The partial file is at least as long as the body.
            self.remove_files()
            raise _TransientError(f"it answers {status}")
        if response.status_code not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
            raise DownloadError(f"{redact_url(self._url)} answers {status}")

    def _record_version(self, response: requests.Response) -> None:
        encoding = response.headers.get("Content-Encoding", "")
        _, recorded_encoding = self._read_version()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            self.remove_files()
            validator = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
            self._version_path.write_text(f"{validator}\n{encoding}", "utf-8")
        elif encoding != recorded_encoding:
            # A server that compresses complete responses may serve ranges of the uncompressed file.
            self.remove_files()
            raise _TransientError("it changes Content-Encoding between responses")

    def _write_body(self, response: requests.Response) -> None:
        with self._partial_path.open("ab") as file:
            validate_download_size(file.tell() + (response.raw.length_remaining or 0), self._max_bytes)
            while chunk := response.raw.read1(CHUNK_BYTES):
                file.write(chunk)
                file.flush()  # A process that is killed while the server stalls keeps what it has received.
                validate_download_size(file.tell(), self._max_bytes)
                if self._stop_event.is_set():
                    raise InterruptedError

    def _schedule_retry(self, state: tenacity.RetryCallState) -> float:
        """Return the delay in seconds before the next attempt, or raise DownloadError if there is to be none."""
        error = state.outcome and state.outcome.exception()
        assert isinstance(error, _TransientError)
        received_bytes = self._count_received_bytes()
        if received_bytes > self._max_received_bytes:
            self._max_received_bytes = received_bytes
            self._failure_count = 0
        else:
            self._failure_count += 1
        if self._failure_count >= error.max_attempts or self._stop_event.is_set():
            raise DownloadError(f"{redact_url(self._url)} failed {self._failure_count} times in a row: {error}")
        backoff_seconds = 0.1 * (2.0**self._failure_count - 1)
        return min(max(error.retry_after_seconds, backoff_seconds), MAX_RETRY_DELAY_SECONDS)


def validate_download_size(byte_count: int, max_bytes: int) -> None:
    """Raise ValueError if `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise ValueError(f"it is larger than {max_bytes:,} bytes")
