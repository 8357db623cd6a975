"""`mvkubric export`: writing the sequences that an export lacks."""

from dataclasses import dataclass
from pathlib import Path

from mvkubric.common.errors import MvkubricError
from mvkubric.common.parallel import map_in_parallel
from mvkubric.common.progress import ProgressCallback
from mvkubric.postprocess.convert.exports import FormatName, load_export_format
from mvkubric.postprocess.convert.exports.format import ExportFormat
from mvkubric.postprocess.convert.exports.inspection import inspect_export
from mvkubric.postprocess.convert.exports.sequence_records import SequenceRecordStore
from mvkubric.postprocess.convert.exports.sequence_writer import write_sequences
from mvkubric.postprocess.convert.fingerprints import describe_source_dataset
from mvkubric.postprocess.read.reader import Trial, Trials
from mvkubric.postprocess.store.credits import copy_license
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.derivation import Derivation
from mvkubric.postprocess.store.layout import DatasetLayout

README_FILE = "README.md"
README_FOOTER = """
Written by `mvkubric export`. A source without mvkubric's side files, such as the published MV-Kubric, gives only its
moving points, with instance id -1. Keep `LICENSE` with any copy, and leave out `.mvkubric/`.
"""
# The SHA-256 of each README that release 0.2.0 wrote. It kept no ownership log that would tell them from edited ones.
PREVIOUS_README_DIGESTS: dict[FormatName, str] = {
    "mvtracker": "018d59611d6c527b91303ed4c28f525e41df01bed2b665e9a95727c95d26634c",
    "vlbm": "5e7c753f944e3b82f47f83edc13e1a9b3270bcb30c108c199c79ceb5d75bff76",
    "flock4d": "17e4ac78227ec33f7b00eb8601e8bc0659094238aa411b3633d836b3a8316e29",
    "wai": "5c7a4c258c9e6cbd702fc7c14b4103e16b25aaddf7f14ac2e543ba462873faa3",
    "cotracker3": "2be9415cf892fcdaa2ff7c43d9e1af41cef4247e8907d1eabdfe0200cdc74997",
    "tapvid3d": "14cdb28400993f905f6e318ef210e150cd1b1ab2d163c5fb9d4858dbbfb6089f",
}


@dataclass(frozen=True)
class ExportResult:
    """The result of `mvkubric export`.

    Attributes:
        root: The export's directory.
        sequences: The number of requested sequences. All of them now exist.
        written: The number of those that this run wrote.
    """

    root: Path
    sequences: int
    written: int


def _make_derivation(trials: Trials, name: FormatName, export_format: ExportFormat) -> Derivation:
    cameras = None if export_format.is_single_view else list(trials[0].views)
    return Derivation(
        "export", trials.root, {"format": name, "cameras": cameras, **describe_source_dataset(trials.root)}
    )


def _write_readme(store: DatasetStore, name: FormatName, export_format: ExportFormat) -> None:
    if not store.owned_files.has_record(README_FILE):
        store.owned_files.record_digest(README_FILE, PREVIOUS_README_DIGESTS[name])
    store.owned_files.write_text(README_FILE, export_format.readme + README_FOOTER)


def _try_write_sequences(
    export_format: ExportFormat, trial: Trial, paths: list[str], layout: DatasetLayout
) -> MvkubricError | None:
    """Return the error instead of raising it, so that one damaged trial does not stop the others."""
    try:
        write_sequences(export_format, trial, paths, layout)
    except MvkubricError as error:
        return error
    return None


def export_trials(trials: Trials, name: FormatName, output_directory: Path, progress: ProgressCallback) -> ExportResult:
    """Write the sequences of `trials` that the export lacks, and update the files that span sequences.

    Args:
        trials: The source, with a resolved root, and with the scenes and views to export selected.
        name: The format.
        output_directory: An empty directory, or an earlier export of the same source in the same format.
        progress: Called as each stage advances.
    """
    export_format = load_export_format(name)
    with DatasetStore.open_derived(output_directory, _make_derivation(trials, name, export_format)) as store:
        layout = store.layout
        statuses = inspect_export(export_format, trials, store, progress)
        _write_readme(store, name, export_format)
        copy_license(trials.root, store.owned_files)

        jobs = [
            (export_format, trial, status.missing_paths, layout)
            for trial, status in zip(trials, statuses, strict=True)
            if status.missing_paths
        ]
        results = map_in_parallel(_try_write_sequences, jobs, progress, f"Writing {name}.")
        errors = [error for error in results if error is not None]
        if len(errors) > 1:
            raise MvkubricError(f"{len(errors):,} trials cannot be exported. The first: {errors[0]}")
        if errors:
            raise errors[0]

        if export_format.write_aggregate_files is not None:
            records = SequenceRecordStore(layout).read_records().values()
            complete_records = [record for record in records if record.is_complete(layout.root)]
            export_format.write_aggregate_files(store, complete_records, progress)
    return ExportResult(
        root=layout.root,
        sequences=sum(status.sequence_count for status in statuses),
        written=sum(len(status.missing_paths) for status in statuses),
    )
