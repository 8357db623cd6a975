"""Copying a trial's files. Each is checked first, so that damage never gets a fresh checksum in a copy."""

import hashlib
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from mvkubric.common.errors import InvalidFileError
from mvkubric.postprocess.format.checksums import get_dataset_path, parse_checksums
from mvkubric.postprocess.format.file_list import CHECKSUM_FILE, METADATA_FILE, list_trial_files
from mvkubric.postprocess.format.frames import get_frame_path, list_frame_kinds
from mvkubric.postprocess.format.metadata import parse_metadata
from mvkubric.postprocess.store.shards import REPAIR_ADVICE
from mvkubric.postprocess.store.trial_files import LooseFiles, TrialFiles
from mvkubric.scene_specs.splits import SceneKey


class CheckedTrial:
    """A trial whose files are compared with its checksums as they are read. Format 1 trials have none.

    Attributes:
        key: The trial's split and id.
        files: Its bytes, unchecked.
        metadata: Its `metadata.yaml`.
        names: The files that mvkubric wrote, in the order in which a shard holds them.
    """

    def __init__(self, key: SceneKey, files: TrialFiles) -> None:
        """Read the metadata and checksums of the trial `key` from `files`."""
        self.key = key
        self.files = files
        self.metadata = parse_metadata(files.read_file(METADATA_FILE), files.get_location(METADATA_FILE))
        self.names = list_trial_files(self.metadata, key.split)
        has_checksums = CHECKSUM_FILE in self.names
        self._digests = parse_checksums(self.read_file(CHECKSUM_FILE)) if has_checksums else None

    def read_file(self, name: str) -> bytes:
        """Return the content of the file `name`. Raise `InvalidFileError` if it is missing or has changed."""
        if not self.files.has_file(name):
            raise InvalidFileError(self.files.get_location(name), f"is missing; {REPAIR_ADVICE}")
        content = self.files.read_file(name)
        if name == CHECKSUM_FILE or self._digests is None:
            return content
        if hashlib.sha256(content).hexdigest() != self._digests.get(get_dataset_path(self.key, name)):
            raise InvalidFileError(self.files.get_location(name), f"does not match its checksum; {REPAIR_ADVICE}")
        return content

    def copy_file(self, name: str, target: Path, link: bool = False) -> None:
        """Copy the file `name` to `target`, as a reflink where the file system has them.

        Args:
            name: The file's path in the trial.
            target: The new file. Its directory is created.
            link: Whether a loose file is hard-linked instead. A file in a shard is always copied.
        """
        content = self.read_file(name)
        target.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(self.files, LooseFiles):
            target.write_bytes(content)
        elif link:
            # Resolved, because a hard link to a relative symbolic link would point nowhere.
            target.hardlink_to((self.files.path / name).resolve())
        else:
            (self.files.path / name).copy(target)

    def copy_views(self, views: Sequence[int], trial_directory: Path, link: bool) -> None:
        """Copy the frames of `views` into the staged `trial_directory`, as its views 0, 1, and so on.

        The caller derives the other files from this trial's, so those are checked as well.
        """
        for name in self.names:
            if "/" not in name:
                self.read_file(name)
        kinds = list_frame_kinds(self.metadata.layers)
        for (new_view, view), kind, frame in product(enumerate(views), kinds, range(self.metadata.n_frames)):
            target = trial_directory / get_frame_path(kind, new_view, frame)
            self.copy_file(get_frame_path(kind, view, frame), target, link)
