"""Writing one sequence: checking its source files, staging it, recording it and publishing it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePosixPath

from mvkubric.common.files import name_path_in_errors, publish_path
from mvkubric.postprocess.convert.exports.format import ExportFormat
from mvkubric.postprocess.convert.exports.sequence_records import (
    SequenceRecord,
    SequenceRecordStore,
    make_foreign_path_error,
)
from mvkubric.postprocess.format.file_list import CHECKSUM_FILE, SCENE_FILE, SURFACE_POINTS_FILE, list_trial_files
from mvkubric.postprocess.format.frames import get_frame_path
from mvkubric.postprocess.read.reader import Trial
from mvkubric.postprocess.store.layout import DatasetLayout
from mvkubric.postprocess.store.links import validate_write_destination
from mvkubric.postprocess.store.trial_copy import CheckedTrial

EXPORTED_FRAME_KINDS = ("img", "depth", "segmentation")


@dataclass(frozen=True)
class StagedSequence:
    """A sequence in a staging directory.

    Attributes:
        path: Its file or directory.
        files: The staged path of each file, by its final path relative to the export's root, in sorted order.
    """

    path: Path
    files: dict[str, Path]


def validate_checksums(trial: Trial, names: Iterable[str]) -> None:
    """Raise `InvalidFileError` if a file of `trial` among `names` fails its checksum. Format 1 trials have none."""
    trial_names = set(list_trial_files(trial.metadata, trial.key.split))
    if CHECKSUM_FILE in trial_names:
        checked_trial = CheckedTrial(trial.key, trial.files)
        for name in filter(trial_names.__contains__, names):
            checked_trial.read_file(name)


@contextmanager
def stage_sequence(export_format: ExportFormat, sequence: Trial, layout: DatasetLayout) -> Iterator[StagedSequence]:
    """Write `sequence` to a staging directory of the export at `layout`, which is removed after the `with` block."""
    final_path = PurePosixPath(export_format.get_sequence_path(sequence))
    with layout.staging_area.create_directory(sequence.key) as staging_directory:
        staged_path = staging_directory / final_path.name
        with name_path_in_errors(layout.root / final_path, staged_path):
            export_format.write_sequence(sequence, staged_path)
        files = {}
        for path in filter(Path.is_file, [staged_path, *sorted(staged_path.rglob("*"))]):
            files[str(final_path.parent / path.relative_to(staging_directory))] = path
        yield StagedSequence(staged_path, files)


def write_sequences(export_format: ExportFormat, trial: Trial, paths: Iterable[str], layout: DatasetLayout) -> None:
    """Write the sequences `paths` of the selected views of `trial` into the export at `layout`."""
    validate_checksums(trial, [SCENE_FILE, SURFACE_POINTS_FILE])
    sequences = export_format.list_sequences(trial)
    for path in paths:
        sequence = sequences[path]
        frames = product(EXPORTED_FRAME_KINDS, sequence.views, sequence.frames)
        validate_checksums(trial, [get_frame_path(kind, view, frame) for kind, view, frame in frames])
        target = layout.root / path
        validate_write_destination(layout, target)
        with stage_sequence(export_format, sequence, layout) as staged:
            # Recorded first: after a crash, a record without its files only means that they are missing.
            SequenceRecordStore(layout).write_record(SequenceRecord.from_files(path, str(trial.key), staged.files))
            if target.exists(follow_symlinks=False):  # It appeared during this run.
                raise make_foreign_path_error(target)
            publish_path(staged.path, target)
