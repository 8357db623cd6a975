"""What a run records in `.mvkubric/` for later commands, for workers that start on their own, and for `status`."""

from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import ValidationError

from mvkubric.common.errors import MvkubricError
from mvkubric.common.files import write_text_atomically
from mvkubric.common.records import Record
from mvkubric.postprocess.store.layout import DatasetLayout
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.splits import SceneKey

Keep = Literal["both", "trials", "shards"]


class _StateFile(Record):
    file_name: ClassVar[str]

    @classmethod
    def get_path(cls, layout: DatasetLayout) -> Path:
        """Return the file's path in the dataset at `layout`."""
        return layout.state_directory / cls.file_name

    @classmethod
    def read(cls, layout: DatasetLayout) -> Self | None:
        """Return the record of the dataset at `layout`, or None if it has none."""
        path = cls.get_path(layout)
        try:
            return cls.model_validate_json(path.read_bytes()) if path.is_file() else None
        except ValidationError:
            raise MvkubricError(f"{path} is damaged; delete it, and run `mvkubric generate` again") from None

    def write(self, layout: DatasetLayout) -> None:
        """Write the record into the dataset at `layout`."""
        write_text_atomically(self.get_path(layout), self.model_dump_json(indent=2))


class RunRecord(_StateFile):
    """The latest run.

    Attributes:
        recipe: Its recipe, with the scenes that it asked for and the paths of its assets.
        keep: What it left on disk.
        started: Its start, in seconds since the epoch.
        done_at_start: How many of its scenes existed then.
    """

    file_name: ClassVar[str] = "run.json"
    recipe: Recipe
    keep: Keep
    started: float
    done_at_start: int


class StorageSettings(_StateFile):
    """How a dataset is stored. Later commands keep to it until they are told otherwise.

    Attributes:
        keep: Whether trials stay loose, in shards, or both.
        shard_size: The requested size of a shard, in bytes.
        trials_per_shard: The number of ids that one shard covers.
    """

    file_name: ClassVar[str] = "storage.json"
    keep: Keep
    shard_size: int
    trials_per_shard: int


def get_failure_log_path(layout: DatasetLayout, key: SceneKey) -> Path:
    """Return the log of the latest failure of the scene `key`. Its first line is the reason."""
    return layout.failure_log_directory / f"{key.split}-{key.id}.log"


def read_failure_reasons(layout: DatasetLayout) -> dict[SceneKey, str]:
    """Return the reason for the latest failure of each scene that has a log."""
    reasons = {}
    for path in layout.failure_log_directory.glob("*-[0-9]*.log"):
        split, _, scene_id = path.stem.partition("-")
        try:
            reasons[SceneKey(split, int(scene_id))] = path.read_text("utf-8").partition("\n")[0]
        except FileNotFoundError, ValueError:  # The scene has just succeeded, or the file is not ours.
            continue
    return reasons
