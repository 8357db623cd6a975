"""Finding which sequences an export lacks, and checking that those it has come from the same source."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from mvkubric.common.parallel import map_in_parallel
from mvkubric.common.progress import ProgressCallback
from mvkubric.postprocess.convert.exports.comparison import has_same_arrays
from mvkubric.postprocess.convert.exports.format import ExportFormat
from mvkubric.postprocess.convert.exports.sequence_records import (
    SequenceRecord,
    SequenceRecordStore,
    make_foreign_path_error,
)
from mvkubric.postprocess.convert.exports.sequence_writer import stage_sequence, validate_checksums
from mvkubric.postprocess.convert.fingerprints import compute_trial_fingerprint
from mvkubric.postprocess.format.file_list import METADATA_FILE, TRACKS_FILE
from mvkubric.postprocess.read.reader import Trial, Trials, open_trials
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.layout import DatasetLayout


@dataclass(frozen=True)
class TrialStatus:
    """How much of one requested trial the export holds.

    Attributes:
        sequence_count: The number of sequences in its selected views.
        missing_paths: Those of them that do not exist.
    """

    sequence_count: int
    missing_paths: list[str]


def _compute_fingerprint(trial: Trial) -> str:
    # The fingerprint of a damaged trial would not match the trial after its repair.
    validate_checksums(trial, [METADATA_FILE, TRACKS_FILE])
    return compute_trial_fingerprint(trial)


def _recover_record(export_format: ExportFormat, sequence: Trial, layout: DatasetLayout) -> SequenceRecord:
    """Return a record for an existing sequence that has none, if it has the arrays that we would write."""
    path = export_format.get_sequence_path(sequence)
    with stage_sequence(export_format, sequence, layout) as staged:
        if not all(has_same_arrays(expected, layout.root / name) for name, expected in staged.files.items()):
            raise make_foreign_path_error(layout.root / path)
    return SequenceRecord.from_files(path, str(sequence.key), {name: layout.root / name for name in staged.files})


def _recover_trial_records(export_format: ExportFormat, trial: Trial, layout: DatasetLayout) -> list[SequenceRecord]:
    return [
        _recover_record(export_format, sequence, layout)
        for path, sequence in export_format.list_sequences(trial).items()
        if (layout.root / path).exists()
    ]


def _inspect_trial(
    export_format: ExportFormat, trial: Trial, record_store: SequenceRecordStore, records: Mapping[str, SequenceRecord]
) -> TrialStatus:
    root = record_store.layout.root
    sequences = export_format.list_sequences(trial)
    missing_paths = []
    for path, sequence in sequences.items():
        if not (root / path).exists(follow_symlinks=False):
            missing_paths.append(path)
        elif path not in records:
            record_store.write_record(_recover_record(export_format, sequence, record_store.layout))
        elif not records[path].is_complete(root):
            raise make_foreign_path_error(root / path)
    return TrialStatus(len(sequences), missing_paths)


def _recover_records(
    export_format: ExportFormat, trials: Trials, record_store: SequenceRecordStore, progress: ProgressCallback
) -> None:
    """Record all sequences of an export of release 0.2.0, which kept no records, including those not requested."""
    first_trial = trials[0]
    has_all_views = first_trial.views == tuple(range(first_trial.metadata.num_cameras))
    cameras = None if export_format.is_single_view or has_all_views else first_trial.views
    jobs = [(export_format, trial, record_store.layout) for trial in open_trials(trials.root, cameras=cameras)]
    for records in map_in_parallel(_recover_trial_records, jobs, progress, "Checking the existing sequences."):
        for record in records:
            record_store.write_record(record)


def inspect_export(
    export_format: ExportFormat, trials: Trials, store: DatasetStore, progress: ProgressCallback
) -> list[TrialStatus]:
    """Return the status of each of `trials` in the export `store`. Only the export's state directory is written.

    Raises:
        MvkubricError: An exported trial has since been replaced in the source, or the path of a requested sequence
            holds something other than that sequence.
    """
    record_store = SequenceRecordStore(store.layout)
    has_output = any(path != store.layout.state_directory for path in store.layout.root.iterdir())
    if has_output and not record_store.directory.exists():
        _recover_records(export_format, trials, record_store, progress)
    records_by_scene: dict[str, dict[str, SequenceRecord]] = defaultdict(dict)
    for path, record in record_store.read_records().items():
        records_by_scene[record.scene][path] = record

    # Trials of earlier runs are checked too: requesting other scenes must not hide a replaced source.
    scenes = records_by_scene.keys() | set(map(str, trials.keys))
    source_trials = [trial for trial in open_trials(trials.root) if str(trial.key) in scenes]
    fingerprints = map_in_parallel(
        _compute_fingerprint, [(trial,) for trial in source_trials], progress, "Identifying the source."
    )
    store.record_source_items(dict(zip((str(trial.key) for trial in source_trials), fingerprints, strict=True)))

    jobs = [(export_format, trial, record_store, records_by_scene[str(trial.key)]) for trial in trials]
    statuses = map_in_parallel(_inspect_trial, jobs, progress, "Finding the missing sequences.")
    record_store.directory.mkdir(exist_ok=True)
    return statuses
