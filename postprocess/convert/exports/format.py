"""The interface of an export format. A sequence is its unit of output: one view of a trial, or all selected views."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mvkubric.common.progress import ProgressCallback
from mvkubric.postprocess.convert.exports.sequence_records import SequenceRecord
from mvkubric.postprocess.read.reader import Trial
from mvkubric.postprocess.store.dataset_store import DatasetStore


@dataclass(frozen=True)
class ExportFormat:
    """What `export_trials` knows about a format.

    Attributes:
        readme: The export's README.md, which gives the files and their conventions.
        get_sequence_path: Returns the POSIX path of a sequence's file or directory, relative to the export's root.
        write_sequence: Writes a sequence to the given path, whose parent is an empty staging directory.
        is_single_view: Whether each view of a trial is a sequence of its own.
        write_aggregate_files: Writes the files that span sequences, given the records of all complete sequences.
    """

    readme: str
    get_sequence_path: Callable[[Trial], str]
    write_sequence: Callable[[Trial, Path], None]
    is_single_view: bool = True
    write_aggregate_files: Callable[[DatasetStore, Sequence[SequenceRecord], ProgressCallback], None] | None = None

    def list_sequences(self, trial: Trial) -> dict[str, Trial]:
        """Return the sequences of the selected views of `trial` by path, each as the trial with its views selected."""
        sequences = [trial.select([view]) for view in trial.views] if self.is_single_view else [trial]
        return {self.get_sequence_path(sequence): sequence for sequence in sequences}


def get_sequence_name(trial: Trial, digit_count: int) -> str:
    """Return a name such as `000031_view4`, which does not depend on what else is exported.

    Args:
        trial: A trial with one view selected. If it has only one camera, the name has no view.
        digit_count: The width that the scene id is padded to.
    """
    name = f"{trial.key.id:0{digit_count}d}"
    return f"{name}_view{trial.views[0]}" if trial.metadata.num_cameras > 1 else name
