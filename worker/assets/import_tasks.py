"""The parts of `assets import` that run in parallel, one call for each asset."""

import errno
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mvkubric.common.archives import unpack_archive, write_tar_gz
from mvkubric.common.cache import ensure_cache_entry, get_cache_entry_path, get_cached_sha256
from mvkubric.common.errors import describe_error
from mvkubric.common.files import compute_sha256
from mvkubric.scene_specs.assets.manifests import UnreadableAssetError
from mvkubric.worker.assets.archived_asset import CONTENT_ERRORS, ArchivedAsset
from mvkubric.worker.assets.conversion import ConvertedAsset, JsonEntry, convert_file, has_same_content
from mvkubric.worker.assets.hdri import get_hdri_path, read_hdri
from mvkubric.worker.assets.model import Model
from mvkubric.worker.assets.thumbnails import render_hdri_thumbnail, render_model_thumbnail

THUMBNAIL_FILE = "thumbnail.png"
OUTPUT_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


@dataclass(frozen=True)
class AssetVersion:
    """An entry of the manifest, current or retired, and the path of its archive."""

    entry: JsonEntry
    archive: Path

    def is_intact(self) -> bool:
        """Return whether the archive exists and matches the entry's checksum, if it has one."""
        return self.archive.is_file() and (self.entry.get("sha256") or "").lower() in (
            "",
            get_cached_sha256(self.archive),
        )

    def is_up_to_date(self, input_directory: Path) -> bool:
        """Return whether the archive is intact, and no file that it was converted from has changed."""
        digests = self.entry.get("input_files", {})
        try:
            is_unchanged = all(get_cached_sha256(input_directory / file) == digest for file, digest in digests.items())
        except OSError:
            return False
        return bool(digests) and is_unchanged and self.is_intact()


@dataclass(frozen=True)
class ImportedAsset:
    """The manifest entry for an input file, and its new archive, which is None if an existing one has the content."""

    entry: JsonEntry
    new_archive: Path | None


def import_file(
    input_directory: Path, file: Path, asset_id: str, versions: Sequence[AssetVersion], staging_directory: Path
) -> ImportedAsset | str:
    """Convert one file, and return the result or the reason why the file is unusable.

    Args:
        input_directory: The root of the input tree.
        file: The file, relative to `input_directory`.
        asset_id: Its id.
        versions: The existing versions of that id, newest first. One with the same content is reused.
        staging_directory: The directory for the new archive and for temporary files.
    """
    with tempfile.TemporaryDirectory(dir=staging_directory) as work_directory:
        try:
            converted = convert_file(input_directory, file, asset_id, Path(work_directory))
        except Exception as error:  # Decoders raise any type of exception on invalid bytes.
            if getattr(error, "errno", None) in OUTPUT_ERROR_NUMBERS:
                raise
            return describe_error(error)
        archive = Path(f"{work_directory}.tar.gz")
        write_tar_gz(archive, [converted.directory], converted.directory)
        sha256 = compute_sha256(archive)
        input_digests = {path.as_posix(): get_cached_sha256(input_directory / path) for path in converted.input_files}
        provenance = {"input_files": dict(sorted(input_digests.items()))}

        imported = ImportedAsset(converted.entry | {"sha256": sha256} | provenance, archive)
        for version in versions:
            if version.entry.get("sha256") == sha256:
                imported = ImportedAsset(version.entry | provenance, None if version.is_intact() else archive)
                break
            if version.is_intact() and _matches_archive(converted, version, Path(work_directory)):
                imported = ImportedAsset(version.entry | provenance, None)
                sha256 = get_cached_sha256(version.archive)
                break
    ensure_cache_entry(_get_thumbnail_key(sha256), lambda cache: converted.thumbnail.save(cache / THUMBNAIL_FILE))
    return imported


def get_thumbnail_path(archive: Path) -> Path:
    """Return the path in the cache of the thumbnail of the asset in `archive`. It need not exist."""
    return get_cache_entry_path(_get_thumbnail_key(get_cached_sha256(archive))) / THUMBNAIL_FILE


def ensure_thumbnail(asset: ArchivedAsset, archive: Path) -> Path | str:
    """Render the thumbnail of `asset` from its `archive`, and return its path or why the asset is unreadable."""

    def fill_cache_entry(cache_directory: Path) -> None:
        with tempfile.TemporaryDirectory(dir=cache_directory) as temporary_directory:
            directory = Path(temporary_directory)
            asset.unpack_files(directory)
            if asset.kind == "hdris":
                thumbnail = render_hdri_thumbnail(read_hdri(get_hdri_path(directory)))
            else:
                thumbnail = render_model_thumbnail(Model.load(directory))
        thumbnail.save(cache_directory / THUMBNAIL_FILE)

    try:
        return ensure_cache_entry(_get_thumbnail_key(get_cached_sha256(archive)), fill_cache_entry) / THUMBNAIL_FILE
    except UnreadableAssetError as error:
        return str(error)


def _get_thumbnail_key(archive_sha256: str) -> str:
    return f"thumbnail-{archive_sha256}"


def _matches_archive(converted: ConvertedAsset, version: AssetVersion, work_directory: Path) -> bool:
    with tempfile.TemporaryDirectory(dir=work_directory) as temporary_directory:
        try:
            unpack_archive(version.archive, Path(temporary_directory))
            return has_same_content(converted, Path(temporary_directory), version.entry)
        except CONTENT_ERRORS as error:
            if getattr(error, "errno", None):
                raise
            return False
