"""Records of the files in each exported sequence, which tell finished work from a user's files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from mvkubric.common.errors import MvkubricError
from mvkubric.common.files import compute_sha256, write_text_atomically
from mvkubric.common.records import Record
from mvkubric.postprocess.store.layout import DatasetLayout


class FileRecord(Record):
    """A file's size in bytes and its hexadecimal SHA-256."""

    size: int
    sha256: str


class SequenceRecord(Record):
    """The files that we wrote for one sequence. Any other file in its directory belongs to the user.

    Attributes:
        path: The sequence's file or directory. All paths are POSIX paths relative to the export's root.
        scene: The source trial, such as `train/31`.
        files: The sequence's files by path, in sorted order.
    """

    path: str
    scene: str
    files: dict[str, FileRecord]

    @classmethod
    def from_files(cls, path: str, scene: str, locations: dict[str, Path]) -> Self:
        """Return the record of the sequence `path` of `scene`, whose files are now at `locations`."""
        files = {
            name: FileRecord(size=location.stat().st_size, sha256=compute_sha256(location))
            for name, location in locations.items()
        }
        return cls(path=path, scene=scene, files=files)

    def is_complete(self, root: Path) -> bool:
        """Return whether every recorded file is in the export at `root`, with its recorded size."""
        try:
            return all((root / name).stat().st_size == file.size for name, file in self.files.items())
        except FileNotFoundError, NotADirectoryError:
            return False


@dataclass(frozen=True)
class SequenceRecordStore:
    """The records of the export at `layout`. Each is a file of its own, so that workers can write them in parallel."""

    layout: DatasetLayout

    @property
    def directory(self) -> Path:
        """The directory of the records. Exports of release 0.2.0 have none."""
        return self.layout.state_directory / "sequences"

    def write_record(self, record: SequenceRecord) -> None:
        """Write `record`, replacing any earlier record of its sequence."""
        write_text_atomically(self.directory / f"{record.path.replace('/', '-')}.json", record.model_dump_json())

    def read_records(self) -> dict[str, SequenceRecord]:
        """Return all records by sequence path, in sorted order. Their sequences may have been removed since."""
        records = {}
        for record_path in self.directory.glob("[!.]*.json"):
            try:
                record = SequenceRecord.model_validate_json(record_path.read_bytes())
            except ValidationError:
                raise MvkubricError(f"{record_path} is not a valid record; remove it, and run again") from None
            records[record.path] = record
        return dict(sorted(records.items()))


def make_foreign_path_error(path: Path) -> MvkubricError:
    """Return the error for `path`, which the export needs for its output, but which holds something else."""
    return MvkubricError(
        f"{path} is not what this export writes there: it is another file, has been edited, or was made from another "
        "source; move it and run again, or choose another --out"
    )
