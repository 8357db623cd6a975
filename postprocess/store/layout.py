"""Where a dataset's files are. The files are the state: a trial exists once its `metadata.yaml` has its final path."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path

from mvkubric.postprocess.format.file_list import CHECKSUM_FILE, METADATA_FILE
from mvkubric.postprocess.store.staging import StagingArea
from mvkubric.scene_specs.splits import SPLITS, SceneKey

STATE_DIRECTORY = ".mvkubric"
SHARD_DIRECTORY = "data"
INDEX_FILE = "index.csv"
SUBSET_FILE = "subset.yaml"
IMPORT_FILE = "import.yaml"
# Starts the name of a file of ours whose usual name is taken by someone else's file.
ALTERNATIVE_NAME_PREFIX = "mvkubric-"


@dataclass(frozen=True)
class DatasetLayout:
    """The paths below a dataset's `root`. Workers use it without the lock, which the driver's `DatasetStore` holds."""

    root: Path

    @property
    def state_directory(self) -> Path:
        """The directory for what belongs to runs and not to the data: local paths, staged files and logs."""
        return self.root / STATE_DIRECTORY

    @property
    def shard_directory(self) -> Path:
        """The directory of the shards and their manifests."""
        return self.root / SHARD_DIRECTORY

    @property
    def failure_log_directory(self) -> Path:
        """The directory with one log for each scene that failed."""
        return self.state_directory / "failed"

    @property
    def repair_directory(self) -> Path:
        """The dataset in which a repair generates its replacements."""
        return self.state_directory / "repair"

    @property
    def staging_area(self) -> StagingArea:
        """The area in which trials and export sequences are written before they get their final path."""
        return StagingArea(self.state_directory / "drafts")

    def get_scene_directory(self, key: SceneKey) -> Path:
        """Return `<root>/<split>/<id>`."""
        return self.root / key.split / str(key.id)

    def get_trial_directory(self, key: SceneKey) -> Path:
        """Return `<root>/<split>/<id>/trial`."""
        return self.get_scene_directory(key) / "trial"

    def has_loose_trial(self, key: SceneKey) -> bool:
        """Return whether the trial `key` is on disk outside a shard."""
        # With 50,000 trials, building a Path for each takes several times as long as the system call.
        return os.path.isfile(f"{self.root}/{key}/trial/{METADATA_FILE}")  # noqa: PTH113

    def list_loose_trials(self) -> set[SceneKey]:
        """Return the trials that are on disk outside a shard."""
        keys: set[SceneKey] = set()
        for split in SPLITS:
            names = glob.glob("*", root_dir=self.root / split)  # noqa: PTH207
            keys.update(SceneKey(split, int(name)) for name in names if name.isdecimal())
        return set(filter(self.has_loose_trial, keys))


def find_enclosing_dataset(path: Path) -> Path | None:
    """Return the dataset or lone trial whose trials or shards would contain `path`, a resolved path, or None."""
    for directory in (path, *path.parents):
        if directory.name in (*SPLITS, SHARD_DIRECTORY) and _is_dataset_root(directory.parent):
            return directory.parent
        if directory.name == "trial" and (directory / METADATA_FILE).is_file():
            return directory
    return None


def _is_dataset_root(directory: Path) -> bool:
    has_index = (directory / INDEX_FILE).is_file() and (directory / CHECKSUM_FILE).is_file()
    return has_index or (directory / STATE_DIRECTORY).is_dir()
