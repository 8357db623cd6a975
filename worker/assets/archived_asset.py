"""An asset that a Kubric manifest lists, whose files are in an archive."""

import hashlib
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from mvkubric.common.archives import ARCHIVE_ERRORS, unpack_archive
from mvkubric.common.cache import get_cached_sha256
from mvkubric.common.errors import MvkubricError, describe_error
from mvkubric.scene_specs.assets.manifests import (
    NOT_FETCHED_MESSAGE,
    AssetEntry,
    AssetManifest,
    UnreadableAssetError,
    is_remote,
)
from mvkubric.scene_specs.assets.records import AssetKind

# What decoders raise on invalid content. Qhull's error is a RuntimeError.
CONTENT_ERRORS = (*ARCHIVE_ERRORS, OSError, ElementTree.ParseError, TypeError, LookupError, RuntimeError)


@dataclass(frozen=True)
class ArchivedAsset:
    """The `AssetContent` of one manifest entry.

    Attributes:
        manifest: The manifest.
        location: The manifest's path or URL.
        kind: The kind of the asset.
        asset_id: Its id in the manifest.
        entry: Its current entry, or a retired one.
    """

    manifest: AssetManifest
    location: str
    kind: AssetKind
    asset_id: str
    entry: AssetEntry

    def compute_digest(self) -> str:
        """Return a SHA-256 of the archive and the entry's `kwargs`. The licence does not affect it."""
        content = [self.kind, get_cached_sha256(self._get_verified_archive()), self.entry.kwargs]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def unpack_files(self, output_directory: Path) -> None:
        """Convert the archive's files to the cached form in `output_directory`."""
        # trimesh takes longer to import than the rest of a worker, and most workers find every asset in the cache.
        from mvkubric.worker.assets.kubric_asset import KubricAsset

        archive = self._get_verified_archive()
        with tempfile.TemporaryDirectory(dir=output_directory) as temporary_directory:
            try:
                unpack_archive(archive, Path(temporary_directory))
                asset = KubricAsset(Path(temporary_directory), self.asset_id, self.entry.kwargs)
                if self.kind == "hdris":
                    asset.write_hdri(output_directory)
                else:
                    asset.write_model(output_directory)
            except CONTENT_ERRORS as error:
                if getattr(error, "errno", None):
                    raise  # The file system failed, not the asset.
                raise self._make_error(f"cannot be read from {archive}: {describe_error(error)}") from None

    def _get_verified_archive(self) -> Path:
        archive = self.manifest.get_archive_path(self.location, self.asset_id, self.entry)
        if not archive.is_file():
            if is_remote(self.location):
                raise MvkubricError(f"asset {self.asset_id!r} {NOT_FETCHED_MESSAGE}")
            raise self._make_error(f"is missing: there is no {archive}")
        if self.entry.sha256 not in (None, get_cached_sha256(archive)):
            raise self._make_error(f"is damaged: {archive} does not match its checksum in the manifest")
        return archive

    def _make_error(self, problem: str) -> UnreadableAssetError:
        return UnreadableAssetError(f"asset {self.asset_id!r} {problem}", self.location, self.asset_id)
