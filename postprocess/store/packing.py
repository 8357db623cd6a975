"""Bringing a dataset's loose trials, shards and index into the state that its storage settings ask for."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from mvkubric.common.errors import InvalidFileError
from mvkubric.common.progress import Progress, ProgressCallback
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.index import format_root_files
from mvkubric.postprocess.store.links import validate_removal, validate_write_destination
from mvkubric.postprocess.store.loose_trials import remove_trial, stage_trial
from mvkubric.postprocess.store.run_state import StorageSettings
from mvkubric.postprocess.store.shard_writer import write_shard
from mvkubric.postprocess.store.shards import (
    REPAIR_ADVICE,
    ShardManifest,
    get_manifest_backup_directory,
    group_by_shard,
    list_shard_scenes,
    read_absent_shard_manifests,
    read_shard_manifests,
    validate_shard,
)
from mvkubric.postprocess.store.trial_copy import CheckedTrial
from mvkubric.postprocess.store.trial_files import LooseFiles, PackedFiles, list_manifest_trials
from mvkubric.scene_specs.splits import SceneKey


class Packer:
    """Writes each shard as soon as all of its trials exist.

    Call `start`, then `add_trial` for each new trial, and end with `write_root_files`. A shard that is absent, such as
    one that was moved to other storage, stays in the index, and its scenes keep their shard if they are packed again.

    Attributes:
        shard_manifests: Our shards that are on disk.
    """

    def __init__(self, store: DatasetStore, settings: StorageSettings) -> None:
        """List the trials and shards of the open `store`, which is to be stored as `settings` say."""
        self._store = store
        self._layout = store.layout
        self._settings = settings
        self.shard_manifests = read_shard_manifests(store.layout)
        self._absent_manifests = read_absent_shard_manifests(store.layout)
        self._loose_scenes = set(filter(store.owns_scene, store.layout.list_loose_trials()))
        self._packed_scenes = list_shard_scenes(self.shard_manifests)
        self._pending_groups: dict[SceneKey, list[SceneKey]] = {}
        self._validate_links()

    @property
    def indexed_scenes(self) -> set[SceneKey]:
        """The scenes that are loose, in a shard on disk, or in an absent shard."""
        return self._loose_scenes | self._packed_scenes | list_shard_scenes(self._absent_manifests)

    def record_settings(self) -> None:
        """Record the storage settings, which later commands use by default."""
        recorded = StorageSettings.read(self._layout)
        if recorded and recorded.trials_per_shard != self._settings.trials_per_shard:
            # Trials that are packed with another shard size replace the absent shards that held them.
            for manifest in list(self._absent_manifests):
                if self._loose_scenes.issuperset(manifest.list_scenes()):
                    self._remove_absent_shard_manifest(manifest)
        self._settings.write(self._layout)

    def start(self, expected_scenes: Iterable[SceneKey]) -> None:
        """Pack, unpack or remove the trials that exist, and register the rest of `expected_scenes` as pending."""
        expected_scenes = set(expected_scenes)
        self.record_settings()
        for manifest in self.shard_manifests:
            if self._settings.keep == "shards":
                self._remove_packed_trials(manifest, compare=True)
            else:
                self._unpack_trials(manifest, expected_scenes)
        if self._settings.keep == "trials":
            return
        groups = [manifest.list_scenes() for manifest in self._absent_manifests]
        groups = [group for group in groups if self._packed_scenes.isdisjoint(group)]
        ungrouped_scenes = (expected_scenes | self._loose_scenes).difference(self._packed_scenes, *groups)
        for group in groups + group_by_shard(ungrouped_scenes, self._settings.trials_per_shard):
            self._pending_groups |= dict.fromkeys(group, group)
            self._pack_if_complete(group)

    def add_trial(self, key: SceneKey) -> None:
        """Take note of the new loose trial `key`, and write its shard if that is now complete."""
        self._loose_scenes.add(key)
        if key in self._pending_groups:
            self._pack_if_complete(self._pending_groups[key])

    def write_root_files(self, progress: ProgressCallback) -> None:
        """Write the index, the checksums, the README and the LICENSE. `progress` is told of any that a user edited."""
        for manifest in self.shard_manifests:
            manifest.write(get_manifest_backup_directory(self._layout))
        shard_manifests = self.shard_manifests + self._absent_manifests
        for usual_name, text in format_root_files(self._store.manifest, shard_manifests, self.indexed_scenes).items():
            name = self._store.get_own_name(usual_name)
            path = self._store.owned_files.write_text(name, text)
            if path.name != name:
                progress(Progress(0, 0, f"{name} has been edited, so it is kept. The current one is {path.name}."))

    def _validate_links(self) -> None:
        """Refuse at once what would otherwise be refused after some shards have been written."""
        if self._settings.keep == "shards":
            for key in self._loose_scenes:
                validate_removal(self._layout, self._layout.get_trial_directory(key))

    def _remove_absent_shard_manifest(self, manifest: ShardManifest) -> None:
        self._absent_manifests.remove(manifest)
        for directory in (self._layout.shard_directory, get_manifest_backup_directory(self._layout)):
            (directory / manifest.shard).with_suffix(".json").unlink(missing_ok=True)

    def _pack_if_complete(self, group: list[SceneKey]) -> None:
        if not self._loose_scenes.issuperset(group):
            return
        id_range = self._store.get_own_name(f"{group[0].id:06d}-{group[-1].id:06d}")
        shard = self._layout.shard_directory / f"{group[0].split}-{id_range}.tar"
        validate_write_destination(self._layout, shard.parent)
        manifest = write_shard(shard, {key: self._read_loose_trial(key) for key in group})
        self.shard_manifests.append(manifest)
        self._absent_manifests = [absent for absent in self._absent_manifests if absent.shard != manifest.shard]
        self._packed_scenes.update(group)
        if self._settings.keep == "shards":
            self._remove_packed_trials(manifest, compare=False)

    def _read_loose_trial(self, key: SceneKey) -> Iterator[tuple[str, bytes]]:
        trial = CheckedTrial(key, LooseFiles(self._layout.get_trial_directory(key)))
        for name in trial.names:
            yield name, trial.read_file(name)

    def _remove_packed_trials(self, manifest: ShardManifest, compare: bool) -> None:
        """With `compare`, a loose file that has changed since it was packed is refused."""
        names_by_scene = {}
        packed_trials = {}
        for files in list_manifest_trials(manifest.get_shard_path(self._layout), manifest):
            # By directory, which also finds a trial whose removal was interrupted.
            if self._layout.get_trial_directory(files.key).is_dir():
                packed_trials[files.key] = files
        loose_scenes = self._loose_scenes.intersection(packed_trials)
        if loose_scenes:
            validate_shard(self._layout, manifest)
        for key, files in packed_trials.items():
            directory = self._layout.get_trial_directory(key)
            names = CheckedTrial(key, files).names
            changed_names = _find_changed_files(directory, files, names) if compare else []
            if changed_names and key in loose_scenes:
                problem = (
                    f"differs from its copy in {manifest.shard}, so it is not removed; move it, or {REPAIR_ADVICE}"
                )
                raise InvalidFileError(str(directory / changed_names[0]), problem)
            names_by_scene[key] = set(names).difference(changed_names)
        for key, own_names in names_by_scene.items():
            remove_trial(self._layout, key, own_names)
        self._loose_scenes -= loose_scenes

    def _unpack_trials(self, manifest: ShardManifest, expected_scenes: Collection[SceneKey]) -> None:
        trials = list_manifest_trials(manifest.get_shard_path(self._layout), manifest)
        trials = [files for files in trials if files.key in expected_scenes and files.key not in self._loose_scenes]
        if trials:
            validate_shard(self._layout, manifest)
        for files in trials:
            trial = CheckedTrial(files.key, files)
            with stage_trial(self._layout, files.key) as trial_directory:
                for name in trial.names:
                    trial.copy_file(name, trial_directory / name)
            self._loose_scenes.add(files.key)


def _find_changed_files(directory: Path, packed_files: PackedFiles, names: Iterable[str]) -> list[str]:
    present_names = [name for name in names if (directory / name).is_file()]
    return [name for name in present_names if (directory / name).read_bytes() != packed_files.read_file(name)]
