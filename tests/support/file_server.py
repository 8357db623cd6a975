"""An HTTP file server on loopback, with Cloud Storage's headers, gzip transcoding and fault injection."""

import base64
import gzip
import hashlib
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class FileServer(ThreadingHTTPServer):
    """Serves the files of a directory.

    Attributes:
        url: The URL of the directory.
        faults: By file name, the fault of each next GET response: an HTTP status; "truncate" or "hang" after a tenth
            of the body; "corrupt" its last byte; "ignore range"; or "ignore accept-encoding".
        gzip_encoded_names: The files that are stored with `Content-Encoding: gzip`. Their bytes on disk are gzip.
        request_log: The file name and first byte of each GET response. The byte is None for an error status.
    """

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.directory = directory
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults = defaultdict(list)
        self.gzip_encoded_names = set()
        self.request_log = []
        self.shutdown_event = threading.Event()


class _RequestHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        name = unquote(self.path).lstrip("/")
        if (self.server.directory / name).is_file():
            self._send_file_headers(name, None)
        else:
            self._send_error_status(404)

    def do_GET(self):
        name = unquote(self.path).lstrip("/")
        pending_faults = self.server.faults[name]
        fault = pending_faults.pop(0) if pending_faults else None
        if isinstance(fault, int) or not (self.server.directory / name).is_file():
            self.server.request_log.append((name, None))
            self._send_error_status(fault or 404)
            return
        content, offset = self._send_file_headers(name, fault)
        self.server.request_log.append((name, offset))
        body = bytearray(content[offset:])
        if fault == "corrupt":
            body[-1] ^= 1
        if fault in ("truncate", "hang"):
            body = body[: len(content) // 10]
        self.wfile.write(body)
        if fault == "hang":
            self.server.shutdown_event.wait()

    def _send_error_status(self, status):
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.end_headers()

    def _send_file_headers(self, name, fault):
        """Return the content to send, and the offset to send it from."""
        content = (self.server.directory / name).read_bytes()
        md5 = base64.b64encode(hashlib.md5(content).digest()).decode()
        is_stored_as_gzip = name in self.server.gzip_encoded_names
        headers = {
            "ETag": f'"{md5}"',
            "x-goog-hash": f"crc32c=AAAAAA==, md5={md5}",
            "x-goog-stored-content-encoding": "gzip" if is_stored_as_gzip else "identity",
            "x-goog-stored-content-length": len(content),
        }
        accepts_gzip = "gzip" in self.headers.get("Accept-Encoding", "") and fault != "ignore accept-encoding"
        offset = 0
        if is_stored_as_gzip and not accepts_gzip:
            # Decompressive transcoding ignores Range, omits Content-Length, and keeps the hash of the stored bytes.
            content = gzip.decompress(content)
        else:
            range_match = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
            if range_match and fault != "ignore range" and self.headers["If-Range"] == headers["ETag"]:
                offset = int(range_match[1])
            headers["Content-Length"] = len(content) - offset
            if is_stored_as_gzip:
                headers["Content-Encoding"] = "gzip"
        self.send_response(206 if offset else 200)
        for header, value in headers.items():
            self.send_header(header, str(value))
        self.end_headers()
        return content, offset

    def log_message(self, *_):
        pass


@contextmanager
def serve_directory(directory):
    """Yield a running `FileServer` for `directory`."""
    with FileServer(directory) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}).start()
        try:
            yield server
        finally:
            server.shutdown_event.set()
            server.shutdown()
