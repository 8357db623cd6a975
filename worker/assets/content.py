"""The interface through which the library reads the content of an asset."""

from pathlib import Path
from typing import Protocol


class AssetContent(Protocol):
    """One version of one asset."""

    def compute_digest(self) -> str:
        """Return a SHA-256 that changes when the content does."""

    def unpack_files(self, output_directory: Path) -> None:
        """Write the asset's cached form into the empty `output_directory`."""
