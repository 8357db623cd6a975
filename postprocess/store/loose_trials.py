"""Publishing and removing loose trials, without touching a user's files in the same directories."""

import errno
import filecmp
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mvkubric.common.errors import MvkubricError
from mvkubric.common.files import name_path_in_errors, publish_path, replace_atomically
from mvkubric.postprocess.format.checksums import write_trial_checksums
from mvkubric.postprocess.format.file_list import METADATA_FILE
from mvkubric.postprocess.store.layout import DatasetLayout
from mvkubric.postprocess.store.links import get_split_staging_area, validate_removal, validate_write_destination
from mvkubric.scene_specs.splits import SceneKey

STAGED_TRIAL = "scene/trial"  # Relative to a staging directory.


@contextmanager
def create_trial(layout: DatasetLayout, key: SceneKey) -> Iterator[Path]:
    """Yield an empty directory for a new trial's files. If the block succeeds, add checksums and publish it."""
    with stage_trial(layout, key) as trial_directory:
        yield trial_directory
        write_trial_checksums(trial_directory, key)


@contextmanager
def stage_trial(layout: DatasetLayout, key: SceneKey, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty directory for a trial's files. If the block succeeds, publish them as they are.

    Args:
        layout: The dataset to publish in.
        key: The trial's split and id.
        overwrite: Whether files of the same names are replaced. Without it, a trial that is already there stays.
    """
    scene_directory = layout.get_scene_directory(key)
    validate_write_destination(layout, layout.get_trial_directory(key))
    with name_path_in_errors(scene_directory), layout.staging_area.create_directory(key) as staging_directory:
        trial_directory = staging_directory / STAGED_TRIAL
        trial_directory.mkdir(parents=True)
        yield trial_directory
        try:
            _publish_scene(layout, key, trial_directory.parent, overwrite)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            with get_split_staging_area(layout, key.split).create_directory(key) as same_disk_directory:
                _publish_scene(layout, key, trial_directory.parent.copy_into(same_disk_directory), overwrite)


def _publish_scene(layout: DatasetLayout, key: SceneKey, staged_scene: Path, overwrite: bool) -> None:
    try:
        publish_path(staged_scene, layout.get_scene_directory(key))
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            raise
        # A complete trial here comes from another worker, which generated the same scene first.
        if overwrite or not layout.has_loose_trial(key):
            _merge_trial(layout, key, staged_scene / "trial", overwrite)


def _merge_trial(layout: DatasetLayout, key: SceneKey, staged_trial: Path, overwrite: bool) -> None:
    """Publish file by file, into a directory that already holds other files."""
    trial_directory = layout.get_trial_directory(key)
    sources = [path for path in staged_trial.rglob("*") if path.is_file()]
    sources.sort(key=lambda path: path.name == METADATA_FILE)  # Last, because it marks the trial as complete.
    targets = {source: trial_directory / source.relative_to(staged_trial) for source in sources}
    for source, target in targets.items():
        validate_write_destination(layout, target.parent)
        if not overwrite and target.exists() and not filecmp.cmp(source, target, shallow=False):
            raise MvkubricError(
                f"{target} is not part of a complete trial, and would be overwritten; "
                "move it, or run `mvkubric verify --repair`"
            )
    for source, target in targets.items():
        with replace_atomically(target) as temporary_path:
            source.copy(temporary_path)


def validate_trial_removal(layout: DatasetLayout, key: SceneKey, names: Collection[str]) -> None:
    """Raise `MvkubricError` if any of the files `names` of the trial `key` is reached through a link."""
    trial_directory = layout.get_trial_directory(key)
    for directory in sorted({(trial_directory / name).parent for name in names}):
        validate_removal(layout, directory)


def remove_trial(layout: DatasetLayout, key: SceneKey, names: Collection[str]) -> None:
    """Remove the files `names` of the loose trial `key`, and the directories that this leaves empty."""
    validate_trial_removal(layout, key, names)
    scene_directory = layout.get_scene_directory(key)
    files = {layout.get_trial_directory(key) / name for name in names}
    directories = {parent for file in files for parent in file.parents if parent.is_relative_to(scene_directory)}
    if set(scene_directory.rglob("*")) <= files | directories:
        # One rename hides the whole trial, so that no reader sees a part of it. It fails across file systems.
        with suppress(OSError), layout.staging_area.create_directory(key) as staging_directory:
            scene_directory.rename(staging_directory / "removed")
            return
    for file in sorted(files, key=lambda file: file.name != METADATA_FILE):
        file.unlink(missing_ok=True)
    for directory in sorted(directories, reverse=True):
        with suppress(OSError):  # It holds a user's files.
            directory.rmdir()
