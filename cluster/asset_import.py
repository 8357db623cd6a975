"""`assets import`: converting a directory of meshes, scans and HDRIs to a source in Kubric's format.

Importing again never changes an id or overwrites an archive. A changed file gets a new archive, and a removed file
leaves the list. Their earlier versions are retired, which keeps them for the datasets that recorded them.
"""

import io
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched, count
from pathlib import Path

from mvkubric.common.errors import MvkubricError
from mvkubric.common.files import compute_sha256, publish_path
from mvkubric.common.parallel import map_in_parallel
from mvkubric.common.progress import Progress, ProgressCallback
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.derivation import Derivation, read_recorded_source
from mvkubric.postprocess.store.layout import ALTERNATIVE_NAME_PREFIX, DatasetLayout
from mvkubric.scene_specs.assets.records import AssetKind
from mvkubric.scene_specs.assets.sources import ASSET_TYPES
from mvkubric.worker.assets.archived_asset import ArchivedAsset
from mvkubric.worker.assets.import_manifest import ImportManifest
from mvkubric.worker.assets.import_tasks import (
    AssetVersion,
    ImportedAsset,
    ensure_thumbnail,
    get_thumbnail_path,
    import_file,
)
from mvkubric.worker.assets.input_files import IMPORTABLE_SUFFIXES, InputTree, assign_asset_ids
from mvkubric.worker.assets.thumbnails import THUMBNAILS_PER_SHEET, render_contact_sheet

MANIFEST_FILE = "manifest.json"
MAX_REPORTED_IDS = 10


@dataclass(frozen=True)
class AssetImportResult:
    """The outcome of `assets import`.

    Attributes:
        manifest: The path to give as `assets.objects` or `assets.hdris`.
        ids: The ids that the manifest now lists.
        sheets: The contact sheets.
        skipped: The reason for each input path that was not imported.
        added: The ids that this import added.
        updated: The ids whose files had changed, and which have a new version.
        removed: The ids whose files are gone, and which new datasets no longer use.
    """

    manifest: Path
    ids: list[str]
    sheets: list[Path]
    skipped: dict[str, str]
    added: list[str]
    updated: list[str]
    removed: list[str]


def import_assets(
    input_directory: Path,
    output_directory: Path,
    name: str | None,
    license_name: str | None,
    progress: ProgressCallback,
) -> AssetImportResult:
    """Import the new and the changed files of a directory tree. Unusable files are skipped.

    Args:
        input_directory: The resolved root of the tree.
        output_directory: The resolved directory of the source: empty, or written by an import of the same tree.
        name: The source's name, or None to keep it. The default is the name of `output_directory`.
        license_name: The assets' licence, or None to keep it. It is not in the archives, so it affects no digest.
        progress: Receives the progress.
    """
    if not input_directory.is_dir():
        raise MvkubricError(f"{input_directory} is not a directory; give the directory that holds the files")
    derivation = Derivation("import of assets", _get_recorded_source(input_directory, output_directory))
    with DatasetStore.open_derived(output_directory, derivation) as store:
        manifest = ImportManifest(output_directory / MANIFEST_FILE)
        if name:
            manifest.set_name(name)
        if license_name:
            manifest.set_license(license_name)
        result = _AssetImport(input_directory, store, manifest, progress).run_import()
    for asset_ids, change in ((result.updated, "Updated"), (result.removed, "Removed")):
        if asset_ids:
            note = f"{change} {_format_ids(asset_ids)}. Existing datasets keep the versions that they were made with."
            progress(Progress(len(result.ids), len(result.ids), note))
    return result


class _AssetImport:
    """One run of the command, on a locked output directory."""

    def __init__(
        self, input_directory: Path, store: DatasetStore, manifest: ImportManifest, progress: ProgressCallback
    ) -> None:
        self._input_directory = input_directory
        self._store = store
        self._manifest = manifest
        self._progress = progress
        self._deleted_files = manifest.list_deleted_files()
        known_files = {*manifest.get_current_files().values(), *manifest.get_removed_files().values()}
        self._tree = InputTree(input_directory, known_files | self._deleted_files, store.layout.root)
        self._skipped = dict(self._tree.skipped)

    def run_import(self) -> AssetImportResult:
        manifest = self._manifest
        if not self._tree.files:
            raise self._make_error(
                f"{self._input_directory} holds no file that ends in {', '.join(IMPORTABLE_SUFFIXES)}"
            )
        previous_digests = {asset_id: entry.get("sha256") for asset_id, entry in manifest.entries.items()}
        files_by_id = self._assign_ids()
        removed_ids = [
            asset_id for asset_id, file in manifest.get_current_files().items() if not self._tree.may_contain(file)
        ]
        for asset_id in removed_ids:
            manifest.retire_entry(asset_id)
        self._import_files({key: file for key, file in files_by_id.items() if not self._is_up_to_date(key)})
        if not manifest.entries:
            raise self._make_error("no file could be imported")
        manifest.write_file(filter(self._tree.may_contain, self._deleted_files))
        sheets = self._write_contact_sheets(self._collect_thumbnails())

        digests = {asset_id: entry.get("sha256") for asset_id, entry in manifest.entries.items()}
        return AssetImportResult(
            manifest=manifest.path,
            ids=list(digests),
            sheets=sheets,
            skipped={str(self._input_directory / path): reason for path, reason in sorted(self._skipped.items())},
            added=[asset_id for asset_id in digests if asset_id not in previous_digests],
            updated=[key for key, digest in digests.items() if previous_digests.get(key, digest) != digest],
            removed=removed_ids,
        )

    def _make_error(self, message: str) -> MvkubricError:
        if self._skipped:
            path, reason = min(self._skipped.items())
            message += f"; {self._input_directory / path}: {reason}"
        return MvkubricError(message)

    def _assign_ids(self) -> dict[str, Path]:
        """Return the input files by id. A file keeps the id that it has, or had before it was removed."""
        files = set(self._tree.files)
        for file in files & self._deleted_files:
            self._skipped[file] = (
                f"its entry was deleted from {MANIFEST_FILE}; to undo that, delete it from imported_files too"
            )
        files -= self._deleted_files
        current_files = self._manifest.get_current_files()
        files_without_entry = files - set(current_files.values())
        files_by_id = {asset_id: file for asset_id, file in current_files.items() if file in files}
        files_by_id |= {
            key: file for key, file in self._manifest.get_removed_files().items() if file in files_without_entry
        }
        new_files = sorted(files - set(files_by_id.values()))
        new_ids = assign_asset_ids(new_files, self._input_directory.name, self._manifest.list_all_ids())
        return files_by_id | dict(zip(new_ids, new_files, strict=True))

    def _list_versions(self, asset_id: str) -> list[AssetVersion]:
        entries = self._manifest.list_versions(asset_id)
        return [AssetVersion(entry, self._manifest.get_archive_path(asset_id, entry)) for entry in entries]

    def _is_up_to_date(self, asset_id: str) -> bool:
        is_current = asset_id in self._manifest.entries
        return is_current and self._list_versions(asset_id)[0].is_up_to_date(self._input_directory)

    def _import_files(self, files_by_id: dict[str, Path]) -> None:
        with _create_staging_directory(self._store.layout) as staging_directory:
            jobs = [
                (self._input_directory, file, asset_id, self._list_versions(asset_id), staging_directory)
                for asset_id, file in files_by_id.items()
            ]
            results = map_in_parallel(import_file, jobs, self._progress, f"Importing {len(jobs):,} files.")
            for (asset_id, file), result in zip(files_by_id.items(), results, strict=True):
                if isinstance(result, ImportedAsset):
                    self._publish_asset(asset_id, result)
                elif asset_id in self._manifest.entries:
                    self._skipped[file] = f"{result}; asset {asset_id!r} stays as it was last imported"
                else:
                    self._skipped[file] = result

    def _publish_asset(self, asset_id: str, imported: ImportedAsset) -> None:
        entry = dict(imported.entry)
        if imported.new_archive is not None:
            entry.pop("path", None)
            version_paths = {
                version.archive
                for version in self._list_versions(asset_id)
                if version.entry.get("sha256") != entry["sha256"]
            }
            for number in count(1):
                if number > 1:
                    entry["path"] = f"{asset_id}.{number}.tar.gz"
                path = self._manifest.get_archive_path(asset_id, entry)
                if path in version_paths:  # Even if it is missing: the user may restore it.
                    continue
                if not path.exists(follow_symlinks=False):
                    publish_path(imported.new_archive, path)
                    break
                if path.is_file() and compute_sha256(path) == entry["sha256"]:  # An interrupted import wrote it.
                    break
        self._manifest.set_entry(asset_id, entry)

    def _collect_thumbnails(self) -> list[tuple[str, Path]]:
        """Return the id and the thumbnail of each imported asset. Those that the cache lacks are rendered."""
        files_by_id = self._manifest.get_current_files()
        thumbnails: dict[str, Path] = {}
        jobs = []
        for asset_id in files_by_id:
            archive = self._list_versions(asset_id)[0].archive
            if not archive.is_file():  # Its input file could not be imported again, and is reported as skipped.
                continue
            thumbnails[asset_id] = get_thumbnail_path(archive)
            if not thumbnails[asset_id].is_file():
                manifest, entry = self._manifest.get_validated_entry(asset_id)
                kind: AssetKind = "hdris" if entry.asset_type == ASSET_TYPES["hdris"] else "objects"
                jobs.append((ArchivedAsset(manifest, str(self._manifest.path), kind, asset_id, entry), archive))
        results = map_in_parallel(ensure_thumbnail, jobs, self._progress, f"Rendering {len(jobs):,} thumbnails.")
        for (asset, _), result in zip(jobs, results, strict=True):
            if isinstance(result, Path):
                thumbnails[asset.asset_id] = result
            else:
                del thumbnails[asset.asset_id]
                self._skipped.setdefault(files_by_id[asset.asset_id], result)
        return list(thumbnails.items())

    def _write_contact_sheets(self, thumbnails: Sequence[tuple[str, Path]]) -> list[Path]:
        paths = []
        for number, sheet_thumbnails in enumerate(batched(thumbnails, THUMBNAILS_PER_SHEET, strict=False), start=1):
            jpeg = io.BytesIO()
            render_contact_sheet(sheet_thumbnails).save(jpeg, "jpeg", quality=88)
            paths.append(self._write_own_file(f"contact-sheet-{number}.jpg", jpeg.getvalue()))
        for path in set(self._store.layout.root.glob("*contact-sheet-*.jpg")) - set(paths):
            self._store.owned_files.remove_file(path.name)
        return paths

    def _write_own_file(self, name: str, content: bytes) -> Path:
        """Write `content` as `name`, with a prefix if someone else's file has that name. Return the path used."""
        owned_files = self._store.owned_files
        path = self._store.layout.root / name
        while path.exists(follow_symlinks=False) and not owned_files.is_ours(path.name):
            if path.is_file() and path.read_bytes() == content:
                break
            path = path.with_name(ALTERNATIVE_NAME_PREFIX + path.name)
        with owned_files.replace_file(path.name) as temporary_path:
            temporary_path.write_bytes(content)
        return path


def _get_recorded_source(input_directory: Path, output_directory: Path) -> Path:
    """Return the path that identifies the input tree: its own, or the recorded one if the tree has been moved."""
    recorded_directory = read_recorded_source(DatasetLayout(output_directory), "import of assets")
    if recorded_directory is None or recorded_directory.exists():
        return input_directory
    imported_files = ImportManifest(output_directory / MANIFEST_FILE).get_current_files().values()
    was_moved = any((input_directory / file).is_file() for file in imported_files)
    return recorded_directory if was_moved else input_directory


@contextmanager
def _create_staging_directory(layout: DatasetLayout) -> Iterator[Path]:
    directory = layout.state_directory / "scratch"
    shutil.rmtree(directory, ignore_errors=True)  # A killed import may have left it.
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _format_ids(asset_ids: Sequence[str]) -> str:
    listed = ", ".join(asset_ids[:MAX_REPORTED_IDS])
    omitted_count = len(asset_ids) - MAX_REPORTED_IDS
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed
