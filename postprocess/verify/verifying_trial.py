"""A trial reader for verification, which reads each file once and checks its integrity as it does so."""

import hashlib
import io
from dataclasses import dataclass, field
from typing import Any, override

from numpy.typing import NDArray
from PIL import Image

from mvkubric.common.errors import InvalidFileError
from mvkubric.postprocess.format.file_list import CHECKSUM_FILE, TRACKS_FILE
from mvkubric.postprocess.read.reader import Trial

# A digest of other content differs in about 60 of its 64 digits, and in this few with a probability under 1e-40.
MAX_DAMAGED_DIGITS = 16


@dataclass(frozen=True, eq=False)
class VerifyingTrial(Trial):
    """A whole trial whose reads raise `InvalidFileError` for a file that fails its checksum.

    Attributes:
        records_all_digests: Whether to hash files that have no checksum too, for comparison with another copy.
        expected_digests: SHA-256 digests from the trial's `SHA256SUMS`, by file name.
        digests: The SHA-256 digests of the files that have been read, by file name.
        damaged_entries: The files whose entry in `SHA256SUMS` has a few wrong digits.
    """

    records_all_digests: bool = False
    expected_digests: dict[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    damaged_entries: list[str] = field(default_factory=list)
    _contents: dict[str, bytes] = field(default_factory=dict)
    _arrays: dict[str, dict[str, NDArray[Any]]] = field(default_factory=dict)

    def read_content(self, name: str) -> bytes:
        """Return the bytes of the file `name`, unchecked. Frames are too many to be cached; other files are."""
        if name.endswith(".png"):
            return self.files.read_file(name)
        if name not in self._contents:
            self._contents[name] = self.files.read_file(name)
        return self._contents[name]

    def get_digest(self, name: str) -> str:
        """Return the SHA-256 digest of the file `name`, reading it only if its digest is not known yet."""
        if name not in self.digests:
            self.digests[name] = hashlib.sha256(self.read_content(name)).hexdigest()
        return self.digests[name]

    def validate_checksum(self, name: str) -> None:
        """Raise `InvalidFileError` if the file `name` does not have the digest in `expected_digests`."""
        digit_pairs = zip(self.get_digest(name), self.expected_digests[name], strict=True)
        wrong_digit_count = sum(actual != expected for actual, expected in digit_pairs)
        if wrong_digit_count > MAX_DAMAGED_DIGITS:
            raise InvalidFileError(self.files.get_location(name), f"does not match its checksum in {CHECKSUM_FILE}")
        if wrong_digit_count:
            self.damaged_entries.append(name)

    @override
    def read_arrays(self, name: str) -> dict[str, NDArray[Any]]:
        if name not in self._arrays:
            self._arrays[name] = super().read_arrays(name)
        return dict(self._arrays[name])

    @override
    def _read_file(self, name: str) -> bytes:
        content = self.read_content(name)
        # The digest of the tracks identifies a trial that has no provenance.
        if name in self.expected_digests or self.records_all_digests or name == TRACKS_FILE:
            self.digests[name] = hashlib.sha256(content).hexdigest()
        if name in self.expected_digests:
            self.validate_checksum(name)
        elif name.endswith(".png"):
            self._validate_png_chunks(name, content)
        return content

    def _validate_png_chunks(self, name: str, content: bytes) -> None:
        # A decoder stops once it has the pixels, so it can miss damage near the end of a file.
        try:
            Image.open(io.BytesIO(content), formats=["png"]).verify()
        except OSError, SyntaxError, ValueError, IndexError, Image.DecompressionBombError:
            raise InvalidFileError(self.files.get_location(name), "is truncated, or fails its PNG checksums") from None
