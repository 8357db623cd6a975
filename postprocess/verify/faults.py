"""What verification reports, and a log that collects it for one copy of a trial."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mvkubric.common.errors import InvalidFileError
from mvkubric.postprocess.store.trial_files import TrialFiles
from mvkubric.scene_specs.splits import SceneKey

WHOLE_TRIAL = ""  # In place of a file name.


@dataclass(frozen=True)
class Fault:
    """One problem in a dataset.

    Attributes:
        file: The path of a file, a frame directory or a whole trial. Inside a shard it is `<shard>:<member>`.
        problem: What is wrong, as a phrase that follows `file`.
        scene: The trial that it concerns, if there is one.
        holder: The shard or the loose trial directory that a repair must replace, or None if a repair cannot help.
    """

    file: str
    problem: str
    scene: SceneKey | None = None
    holder: Path | None = None


def get_trial_location(files: TrialFiles, name: str = WHOLE_TRIAL) -> str:
    """Return the `Fault.file` for the file or directory `name` in `files`, or for the whole trial."""
    return files.get_location(name).removesuffix("/")


class FaultLog:
    """The faults of the copy `files` of the trial `key`. It keeps the first fault of each file."""

    def __init__(self, key: SceneKey, files: TrialFiles) -> None:
        self._key = key
        self._files = files
        self._faults_by_location: dict[str, Fault] = {}

    def add_fault(self, name: str, problem: str, is_repairable: bool = True) -> None:
        """Record the `problem` of `name`, a path relative to the trial directory or `WHOLE_TRIAL`."""
        self._add_at_location(get_trial_location(self._files, name), problem, is_repairable)

    def get_problem(self, name: str) -> str | None:
        """Return the recorded problem of `name`, or None."""
        fault = self._faults_by_location.get(get_trial_location(self._files, name))
        return fault.problem if fault else None

    def has_fault(self, name: str) -> bool:
        """Return whether a fault of `name` is recorded."""
        return self.get_problem(name) is not None

    def has_damage(self) -> bool:
        """Return whether a recorded fault requires this copy to be replaced."""
        return any(fault.holder for fault in self._faults_by_location.values())

    def list_faults(self) -> list[Fault]:
        """Return the faults in the order in which they were found. A fault of the whole trial replaces all others."""
        if self.has_fault(WHOLE_TRIAL):
            return [self._faults_by_location[get_trial_location(self._files)]]
        return list(self._faults_by_location.values())

    @contextmanager
    def capture_errors(self) -> Iterator[None]:
        """Record an `InvalidFileError` from the `with` block as a fault, and continue after the block."""
        try:
            yield
        except InvalidFileError as error:
            self._add_at_location(error.file, error.problem, is_repairable=True)

    def _add_at_location(self, location: str, problem: str, is_repairable: bool) -> None:
        holder = self._files.path if is_repairable else None
        self._faults_by_location.setdefault(location, Fault(location, problem, self._key, holder))
