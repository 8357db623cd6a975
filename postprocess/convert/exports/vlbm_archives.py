"""VLBM's .tar.gz archives of up to 50 sequences each. They hold only the files that we wrote."""

import hashlib
import tarfile
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path

from mvkubric.common.archives import ARCHIVE_ERRORS, add_file, open_gzip_writer
from mvkubric.common.files import compute_sha256, remove_stale_temporary_files
from mvkubric.common.parallel import map_in_parallel
from mvkubric.common.progress import ProgressCallback
from mvkubric.postprocess.convert.exports.sequence_records import SequenceRecord, make_foreign_path_error
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.layout import DatasetLayout
from mvkubric.postprocess.store.owned_files import OwnedFiles
from mvkubric.scene_specs.splits import SPLITS

ARCHIVE_DIRECTORY = "archives"
SEQUENCES_PER_ARCHIVE = 50


def _get_archive_path(records: Sequence[SequenceRecord]) -> str:
    # Sequences are only ever added, so the first, the last and their count identify an archive's content.
    split, first_name = records[0].path.split("/")
    _, last_name = records[-1].path.split("/")
    return f"{ARCHIVE_DIRECTORY}/{split}-{first_name}-{last_name}-{len(records)}.tar.gz"


def _write_archive(layout: DatasetLayout, records: Sequence[SequenceRecord]) -> None:
    split_directory = (layout.root / records[0].path).parent
    with (
        OwnedFiles(layout).replace_file(_get_archive_path(records)) as temporary_path,
        open_gzip_writer(temporary_path) as stream,
        tarfile.TarFile(fileobj=stream, mode="w") as archive,
    ):
        for record in records:
            for name, file in record.files.items():
                if compute_sha256(layout.root / name) != file.sha256:
                    raise make_foreign_path_error(layout.root / name)
                add_file(archive, layout.root / name, split_directory)


def _read_member_digests(archive_path: Path) -> dict[str, str | None]:
    """Return each member's SHA-256, or None if it is no file, by its path from the export's root."""
    split, _, _ = archive_path.name.partition("-")
    digests: dict[str, str | None] = {}
    with tarfile.open(archive_path, "r:gz") as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            digests[f"{split}/{member.name}"] = hashlib.sha256(content.read()).hexdigest() if content else None
    return digests


def _is_own_archive(root: Path, name: str, records: Mapping[str, SequenceRecord]) -> bool:
    """Return whether the archive `name` holds exactly the files of some of `records`, and is named after them."""
    if not (root / name).is_file(follow_symlinks=False):
        return False
    try:
        digests = _read_member_digests(root / name)
    except ARCHIVE_ERRORS:
        return False
    sequence_paths = {"/".join(path.split("/")[:2]) for path in digests}
    if not sequence_paths or not sequence_paths <= records.keys():
        return False
    members = [records[path] for path in sorted(sequence_paths)]
    expected_digests = {path: file.sha256 for record in members for path, file in record.files.items()}
    return name == _get_archive_path(members) and digests == expected_digests


def write_archives(store: DatasetStore, records: Sequence[SequenceRecord], progress: ProgressCallback) -> None:
    """Write the missing archives, and remove the archives of ours that they supersede.

    Args:
        store: The export.
        records: Its complete sequences, in sorted order.
        progress: Called after each archive.
    """
    root = store.layout.root
    remove_stale_temporary_files(root / ARCHIVE_DIRECTORY)
    records_by_path = {record.path: record for record in records}
    archives = {}
    for split in SPLITS:
        split_records = [record for record in records if record.path.startswith(f"{split}/")]
        for batch in batched(split_records, SEQUENCES_PER_ARCHIVE, strict=False):
            archives[_get_archive_path(batch)] = batch

    jobs = []
    for name, batch in archives.items():
        if not (root / name).exists(follow_symlinks=False):
            jobs.append((store.layout, batch))
        elif not store.owned_files.has_record(name):  # Release 0.2.0 kept no ownership log.
            if not _is_own_archive(root, name, records_by_path):
                raise make_foreign_path_error(root / name)
            store.owned_files.record_digest(name, compute_sha256(root / name))
    map_in_parallel(_write_archive, jobs, progress, "Writing archives.")

    # An archive with a sequence whose directory has been removed is kept, because it is the only copy.
    for path in root.glob(f"{ARCHIVE_DIRECTORY}/*-*-*-*.tar.gz"):
        name = path.relative_to(root).as_posix()
        if name not in archives and _is_own_archive(root, name, records_by_path):
            path.unlink()
