"""`DatasetStore`: the one owner of an output directory. Every command that writes opens it here."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from mvkubric.common.errors import InvalidFileError, MvkubricError
from mvkubric.common.files import remove_stale_temporary_files
from mvkubric.postprocess.store.derivation import Derivation, record_source_items
from mvkubric.postprocess.store.index import format_root_files
from mvkubric.postprocess.store.layout import (
    ALTERNATIVE_NAME_PREFIX,
    IMPORT_FILE,
    SUBSET_FILE,
    DatasetLayout,
    find_enclosing_dataset,
)
from mvkubric.postprocess.store.links import claim_empty_linked_directories, get_split_staging_area
from mvkubric.postprocess.store.manifest import MANIFEST_FILE, DatasetManifest
from mvkubric.postprocess.store.owned_files import OwnedFiles
from mvkubric.postprocess.store.run_state import RunRecord, StorageSettings
from mvkubric.postprocess.store.shards import (
    get_manifest_backup_directory,
    list_shard_scenes,
    list_shards,
    read_absent_shard_manifests,
    read_shard_manifest,
    read_shard_manifests,
)
from mvkubric.scene_specs.recipe.loading import build_recipe
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.splits import SPLITS, SceneKey

LAST_PUBLISHED_ID = 5000


class DatasetStore:
    """An output directory with its manifest, its lock, and the list of the files that are ours.

    `DatasetStore(root)` only reads. A command that writes uses `open` or `open_derived`, which hold the lock.

    Attributes:
        layout: The directory's paths. It can be passed to worker processes, as can its `staging_area`.
        manifest: The content of `dataset.yaml`, or None if no recipe gives this directory.
    """

    def __init__(self, root: Path) -> None:
        """Read the manifest of the directory `root`, which need not exist."""
        self.layout = DatasetLayout(root.resolve())
        self.manifest = DatasetManifest.read(self.layout.root)

    @classmethod
    @contextmanager
    def open(cls, root: Path) -> Iterator[Self]:
        """Lock the directory `root` and yield its store. A command that fails before it writes leaves no trace."""
        layout = DatasetLayout(root.resolve())
        if enclosing_dataset := find_enclosing_dataset(layout.root):
            raise MvkubricError(f"{root} is among the trials or shards of {enclosing_dataset}; choose another --out")
        with _hold_lock(layout):
            store = cls(layout.root)
            store.remove_stale_files()
            store._discard_state_of_deleted_dataset()
            claim_empty_linked_directories(layout)
            store._record_existing_root_files()
            yield store

    @classmethod
    @contextmanager
    def open_derived(cls, root: Path, derivation: Derivation) -> Iterator[Self]:
        """Like `open`, for a directory that must be empty or have been started by the same `derivation`."""
        if root.resolve() == derivation.source:
            raise MvkubricError(f"--out is the source itself, {root}; choose another directory")
        derivation.validate_destination(DatasetLayout(root.resolve()))
        with cls.open(root) as store:
            derivation.validate_destination(store.layout)  # Another command may have run before we got the lock.
            derivation.write(store.layout)
            yield store

    @cached_property
    def owned_files(self) -> OwnedFiles:
        """The ownership log through which every file outside trials and shards is written or removed."""
        return OwnedFiles(self.layout)

    @cached_property
    def latest_run(self) -> RunRecord | None:
        """The record of the latest run, or None."""
        return RunRecord.read(self.layout)

    @property
    def is_converted(self) -> bool:
        """Whether `subset` or `import` made this dataset."""
        return any((self.layout.root / name).exists() for name in (SUBSET_FILE, IMPORT_FILE))

    @cached_property
    def is_beside_published(self) -> bool:
        """Whether the directory holds someone else's trials, beside which ours keep to their own ids and names."""
        if self.manifest:
            return self.manifest.beside_published
        return not self.is_converted and bool(list_shards(self.layout.root) or self.layout.list_loose_trials())

    def get_own_name(self, name: str) -> str:
        """Return what a file of ours that is usually called `name` is called in this directory."""
        return ALTERNATIVE_NAME_PREFIX + name if self.is_beside_published else name

    def owns_scene(self, key: SceneKey) -> bool:
        """Return whether the scene `key` is ours, and not part of a download of the published dataset."""
        return not self.is_beside_published or key.id > LAST_PUBLISHED_ID

    def list_present_scenes(self) -> set[SceneKey]:
        """Return our scenes that are on disk, loose or packed."""
        # Loose trials are listed first: one that is being packed is in its shard before it is removed.
        scenes = set(filter(self.owns_scene, self.layout.list_loose_trials()))
        return scenes | list_shard_scenes(read_shard_manifests(self.layout))

    def list_absent_scenes(self) -> set[SceneKey]:
        """Return the scenes of the dataset's shards that are not on disk now, such as those moved to other storage."""
        shard_manifests = read_absent_shard_manifests(self.layout) if self.manifest else []
        return list_shard_scenes(shard_manifests)

    def get_manifest(self) -> DatasetManifest:
        """Return `manifest`. Raise `MvkubricError` if there is none."""
        if self.manifest is None:
            raise MvkubricError(
                f"{self.layout.root} has no recipe: only a dataset that `generate` would write can be extended, "
                "rendered again, or given to workers"
            )
        return self.manifest

    def get_latest_run(self) -> RunRecord:
        """Return `latest_run`. Raise `MvkubricError` if there is none."""
        if self.latest_run is None:
            raise MvkubricError(f"{self.layout.root} has no run; start one with `mvkubric generate`")
        return self.latest_run

    def load_recipe(self, settings: Iterable[tuple[str, Any]] = (), camera_count: int | None = None) -> Recipe:
        """Return the recipe that the dataset was generated from, with the asset paths of its latest run.

        Args:
            settings: Keys and values that may say where the assets are now. Any that changes the scenes is refused.
            camera_count: Another number of cameras, which changes no view that both counts have, or None.
        """
        manifest = self.get_manifest()
        latest_values = self.latest_run.recipe.model_dump(mode="json") if self.latest_run else {}
        recorded_settings = [*latest_values.items(), *manifest.recipe.items()]
        overrides = list(settings)
        recipe = build_recipe(recorded_settings, overrides)
        manifest.merge(DatasetManifest(recipe=recipe.get_content_settings(), assets={}), self.layout.root)
        if camera_count is None:
            return recipe
        return build_recipe(recorded_settings, [*overrides, ("cameras.count", camera_count)])

    def write_run(self, run: RunRecord) -> None:
        """Record `run` as the latest."""
        run.write(self.layout)
        self.latest_run = run

    def write_manifest(self, manifest: DatasetManifest) -> None:
        """Make `manifest` the directory's `dataset.yaml`."""
        if manifest != self.manifest:
            manifest.write(self.layout.root)
            self.manifest = manifest

    def remove_manifest(self) -> None:
        """Remove a manifest that this command wrote, and under which no scene was generated."""
        (self.layout.root / MANIFEST_FILE).unlink()
        self.manifest = None

    def record_source_items(self, fingerprints: Mapping[str, str]) -> None:
        """Record fingerprints of the source's items, by name. Raise `MvkubricError` if one differs from its record."""
        record_source_items(self.layout, fingerprints)

    def remove_stale_files(self) -> None:
        """Remove the staging directories and temporary files of processes that died."""
        self.layout.staging_area.remove_stale_directories()
        for split in SPLITS:
            get_split_staging_area(self.layout, split).remove_stale_directories()
        remove_stale_temporary_files(self.layout.root)
        if self.layout.shard_directory.resolve().parent == self.layout.root:  # A linked one may be in use.
            remove_stale_temporary_files(self.layout.shard_directory)

    def _discard_state_of_deleted_dataset(self) -> None:
        """`rm -r DIR/*` leaves the state directory, whose shards and settings must not pass to the next dataset."""
        if self.manifest or self.is_converted or self.list_present_scenes():
            return
        for directory in (get_manifest_backup_directory(self.layout), self.layout.repair_directory):
            shutil.rmtree(directory, ignore_errors=True)
        for record_type in (RunRecord, StorageSettings):
            record_type.get_path(self.layout).unlink(missing_ok=True)

    def _record_existing_root_files(self) -> None:
        """Start the ownership log of a dataset of format 1, or of one that was copied without its state directory.

        A root file is ours if it holds what we would write for the dataset as it is, or as its latest run left it.
        """
        if not self.owned_files.is_empty or not (self.manifest or self.is_converted):
            return
        shard_manifests = read_absent_shard_manifests(self.layout)
        for shard in list_shards(self.layout.root):
            with suppress(InvalidFileError):  # A repair opens the store too.
                shard_manifests += filter(None, [read_shard_manifest(shard)])
        scenes = set(filter(self.owns_scene, self.layout.list_loose_trials()))
        scenes |= list_shard_scenes(shard_manifests)
        requested_scenes = self.latest_run.recipe.splits.list_scenes() if self.latest_run else []
        for candidate_scenes in (scenes.union(requested_scenes), scenes):
            for name, text in format_root_files(self.manifest, shard_manifests, candidate_scenes).items():
                self.owned_files.record_text(self.get_own_name(name), text)


@contextmanager
def _hold_lock(layout: DatasetLayout) -> Iterator[None]:
    """The lock is released when its process dies."""
    root_existed = layout.root.exists()
    state_existed = layout.state_directory.exists()
    layout.state_directory.mkdir(parents=True, exist_ok=True)
    initial_entries = set(layout.root.iterdir())
    try:
        lock = FileLock(layout.state_directory / "run.lock").acquire(timeout=0)
    except Timeout:
        raise MvkubricError(f"another run is writing to {layout.root}; wait for it, or stop it") from None
    with lock:
        try:
            yield
        except BaseException:
            has_results = set(layout.root.iterdir()) != initial_entries or layout.failure_log_directory.exists()
            if not state_existed and not has_results:
                shutil.rmtree(layout.state_directory)
                if not root_existed:
                    with suppress(OSError):
                        layout.root.rmdir()
            raise
