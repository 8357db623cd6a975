"""Repairing a dataset. Replacements are made and checked first, so a repair that is refused changes nothing."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mvkubric.cluster.options import RunOptions
from mvkubric.cluster.run import run_generation
from mvkubric.common.errors import InvalidFileError, MvkubricError
from mvkubric.common.files import write_text_atomically
from mvkubric.common.progress import ProgressCallback
from mvkubric.postprocess.format.checksums import parse_checksums
from mvkubric.postprocess.format.file_list import CHECKSUM_FILE, METADATA_FILE
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.layout import SHARD_DIRECTORY, DatasetLayout
from mvkubric.postprocess.store.links import validate_write_destination
from mvkubric.postprocess.store.loose_trials import stage_trial
from mvkubric.postprocess.store.owned_files import back_up_edited_file
from mvkubric.postprocess.store.packing import Packer
from mvkubric.postprocess.store.shard_writer import write_shard
from mvkubric.postprocess.store.shards import (
    ShardManifest,
    get_manifest_backup_directory,
    has_own_shard_name,
    list_shards,
    read_shard_manifest,
)
from mvkubric.postprocess.store.storage_settings import choose_storage_settings
from mvkubric.postprocess.store.trial_copy import CheckedTrial
from mvkubric.postprocess.store.trial_files import LooseFiles, PackedFiles, TrialFiles, list_manifest_trials
from mvkubric.postprocess.verify.dataset_checks import list_readable_trials
from mvkubric.postprocess.verify.faults import Fault
from mvkubric.postprocess.verify.label_comparison import find_label_difference
from mvkubric.scene_specs.splits import SceneKey


def repair_dataset(
    root: Path,
    faults: Sequence[Fault],
    settings: Iterable[tuple[str, Any]],
    options: RunOptions,
    progress: ProgressCallback,
) -> None:
    """Replace our damaged and missing trials, from an intact copy or by generating them again.

    Args:
        root: The dataset's directory, resolved.
        faults: What `verify_dataset` found there.
        settings: Recipe keys and values, which may say where the assets are now.
        options: Where and how scenes are generated.
        progress: Receives the number of finished scenes, and notes.

    Raises:
        MvkubricError: If a scene cannot be generated, or comes out unlike what is left of it.
    """
    with DatasetStore.open(root) as store:
        if not store.is_converted:
            store.get_manifest()  # Refuses a dataset that we did not write.
        damage = _Damage(store, faults)
        replacements = {key: damage.find_intact_copy(key) for key in damage.scenes}
        work_directory = store.layout.repair_directory
        if lost_scenes := [key for key, files in replacements.items() if files is None]:
            replacements |= _regenerate_scenes(store, work_directory, lost_scenes, settings, options, progress)
            _validate_replacements(damage, work_directory, lost_scenes)
        trials = {key: CheckedTrial(key, files) for key, files in replacements.items() if files}

        for key in damage.loose_scenes:
            if CHECKSUM_FILE in trials[key].names:
                _copy_foreign_checksum_file(store.layout.get_trial_directory(key) / CHECKSUM_FILE)
            with stage_trial(store.layout, key, overwrite=True) as trial_directory:
                for name in trials[key].names:
                    trials[key].copy_file(name, trial_directory / name)
        for shard, packed_trials in damage.shards.items():
            contents = {files.key: _read_repaired_trial(files, trials.get(files.key)) for files in packed_trials}
            write_shard(shard, contents, overwrite=True)

        packer = Packer(store, choose_storage_settings(store, keep=None))
        if lost_scenes:
            store.write_manifest(store.get_manifest().merge(DatasetStore(work_directory).get_manifest(), root))
        packer.start(damage.scenes)
        packer.write_root_files(progress)
        _correct_shard_checksums(store, packer.shard_manifests)
        shutil.rmtree(work_directory, ignore_errors=True)


class _Damage:
    """The faults in the trials and shards that mvkubric wrote.

    Attributes:
        faults: The faults, by scene.
        copies: Every copy on disk, by scene.
        shards: The trials of each shard that must be written again.
        loose_scenes: The scenes whose loose trial must be written, because it is damaged or the scene is missing.
        scenes: The scenes that have a damaged copy, or none.
    """

    def __init__(self, store: DatasetStore, faults: Sequence[Fault]) -> None:
        layout = store.layout
        holders = {fault.holder for fault in faults}
        self.copies: dict[SceneKey, list[TrialFiles]] = defaultdict(list)
        self.shards: dict[Path, list[PackedFiles]] = {}
        for shard in list_shards(layout.root):
            packed_trials = _list_own_trials(layout, shard)
            for files in packed_trials:
                self.copies[files.key].append(files)
            if packed_trials and shard in holders:
                validate_write_destination(layout, shard.parent)
                self.shards[shard] = packed_trials

        self.faults: dict[SceneKey, list[Fault]] = defaultdict(list)
        self.loose_scenes: set[SceneKey] = set()
        self.scenes: set[SceneKey] = set()
        for fault in faults:
            if (key := fault.scene) is None or not store.owns_scene(key):
                continue
            self.faults[key].append(fault)
            is_missing = not self.copies[key] and not layout.has_loose_trial(key)
            if fault.holder == layout.get_trial_directory(key) or (fault.holder is None and is_missing):
                validate_write_destination(layout, layout.get_trial_directory(key))
                self.loose_scenes.add(key)
            if key in self.loose_scenes or fault.holder in self.shards:
                self.scenes.add(key)
        for key in self.scenes:
            if key in self.loose_scenes or layout.has_loose_trial(key):
                self.copies[key].append(LooseFiles(layout.get_trial_directory(key)))

    def find_intact_copy(self, key: SceneKey) -> TrialFiles | None:
        """Return a copy of the scene `key` that has no fault, or None."""
        holders = {fault.holder for fault in self.faults[key]}
        intact_copies = (files for files in self.copies[key] if files.path not in holders and files.path.exists())
        return next((files for files in intact_copies if files.has_file("metadata.yaml")), None)


def _list_own_trials(layout: DatasetLayout, shard: Path) -> list[PackedFiles]:
    """Return the trials of a shard of ours, or none for someone else's. Its manifest may be damaged or lost."""
    for directory in (shard.parent, get_manifest_backup_directory(layout)):
        with suppress(InvalidFileError):
            if manifest := read_shard_manifest(directory / shard.name):
                return list_manifest_trials(shard, manifest)
    has_damaged_manifest = has_own_shard_name(shard) and shard.with_suffix(".json").exists()
    return list_readable_trials(shard) if has_damaged_manifest else []


def _regenerate_scenes(
    store: DatasetStore,
    work_directory: Path,
    scenes: list[SceneKey],
    settings: Iterable[tuple[str, Any]],
    options: RunOptions,
    progress: ProgressCallback,
) -> dict[SceneKey, LooseFiles]:
    """Generate `scenes` as a dataset of their own, in which an interrupted repair resumes."""
    recipe = store.load_recipe(settings).with_scenes(scenes)
    run_generation(recipe, work_directory, "trials", options, progress, store.get_manifest())
    return {key: LooseFiles(DatasetLayout(work_directory).get_trial_directory(key)) for key in scenes}


def _validate_replacements(damage: _Damage, work_directory: Path, scenes: list[SceneKey]) -> None:
    for key in scenes:
        replacement = LooseFiles(DatasetLayout(work_directory).get_trial_directory(key))
        damaged_locations = [fault.file for fault in damage.faults[key]]
        for files in damage.copies[key]:
            if name := find_label_difference(key, files, damaged_locations, replacement):
                shutil.rmtree(work_directory)
                raise MvkubricError(
                    f"{key} cannot be repaired: the recipe and assets now give another scene than "
                    f"{files.get_location(name)} holds. Restore the assets that it was generated from, or delete the "
                    "trial to have a new scene in its place. Nothing has been changed"
                )


def _copy_foreign_checksum_file(path: Path) -> None:
    """A format 1 trial has no checksum file of ours, so the one at `path` may be a user's."""
    if not path.is_file():
        return
    listed_paths = parse_checksums(path.read_bytes())
    if not any(listed_path.endswith(f"/trial/{METADATA_FILE}") for listed_path in listed_paths):
        back_up_edited_file(path)


def _read_repaired_trial(files: PackedFiles, replacement: CheckedTrial | None) -> Iterator[tuple[str, bytes]]:
    """Yield a trial's files for its new shard. A format 1 shard may also hold a user's files, which it keeps."""
    trial = replacement or CheckedTrial(files.key, files)
    for name in trial.names:
        yield name, trial.read_file(name)
    with suppress(InvalidFileError):  # The headers of a damaged trial may be unreadable.
        if not files.has_file(CHECKSUM_FILE):
            for name in sorted(files.list_names().difference(trial.names)):
                yield name, files.read_file(name)


def _correct_shard_checksums(store: DatasetStore, manifests: Sequence[ShardManifest]) -> None:
    """Correct our shards' lines in a checksum file that has been edited, and so is not rewritten."""
    path = store.layout.root / store.get_own_name(CHECKSUM_FILE)
    if not path.is_file():
        return
    content = path.read_bytes()
    listed_digests: Mapping[str, str] = parse_checksums(content)
    text = content.decode("utf-8", "replace")
    corrected_text = text
    for manifest in manifests:
        listed_digest = listed_digests.get(f"{SHARD_DIRECTORY}/{manifest.shard}", manifest.sha256)
        corrected_text = corrected_text.replace(listed_digest, manifest.sha256)
    if corrected_text != text:
        write_text_atomically(path, corrected_text)
