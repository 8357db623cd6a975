"""Checks a whole dataset: its shards against their checksums, and every copy of every trial."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mvkubric.common.errors import InvalidFileError, MvkubricError
from mvkubric.common.parallel import map_in_parallel
from mvkubric.common.progress import ProgressCallback
from mvkubric.postprocess.format.file_list import (
    EVALUATION_FILES,
    METADATA_FILE,
    SCENE_FILE,
    SURFACE_POINTS_FILE,
    TRACKS_FILE,
)
from mvkubric.postprocess.read.reader import Trial
from mvkubric.postprocess.read.selection import select_scenes
from mvkubric.postprocess.store.manifest import MANIFEST_FILE, DatasetManifest
from mvkubric.postprocess.store.shards import list_shards
from mvkubric.postprocess.store.trial_files import (
    LooseFiles,
    PackedFiles,
    TrialFiles,
    list_packed_trials,
    scan_packed_trials,
)
from mvkubric.postprocess.verify.copy_checks import CopyReport, ShardEvidence, TrialCopy, check_copies
from mvkubric.postprocess.verify.faults import Fault, get_trial_location
from mvkubric.postprocess.verify.provenance_checks import RecipeSettings, get_recipe_settings
from mvkubric.postprocess.verify.shard_checks import ShardReport, check_shard, read_root_checksums
from mvkubric.scene_specs.splits import SPLITS, SceneKey

# A directory with a file that matches one of these is a trial, even if it has lost its metadata.
_TRIAL_FILE_PATTERNS = (
    METADATA_FILE,
    TRACKS_FILE,
    SCENE_FILE,
    SURFACE_POINTS_FILE,
    *EVALUATION_FILES,
    "img/view_*/img??????.png",
    "depth/view_*/depth??????.png",
)


@dataclass(frozen=True)
class VerificationResult:
    """The result of `verify`.

    Attributes:
        trials: The number of trials that were checked.
        shards: The number of shards that were checked.
        faults: Empty if the dataset is valid.
    """

    trials: int
    shards: int
    faults: list[Fault]


def verify_dataset(
    root: Path, scenes: str | None, planned: Collection[SceneKey], progress: ProgressCallback
) -> VerificationResult:
    """Check a dataset on all cores, without changing it.

    Args:
        root: The dataset directory.
        scenes: A split's name, a text such as `test=1-30,train=31`, or None for all.
        planned: The scenes that must be there. Others that are there are checked too.
        progress: Called after each shard and each trial.
    """
    DatasetManifest.check_format(root)
    trials_by_shard = {shard: list_readable_trials(shard) for shard in list_shards(root)}
    files_by_key = defaultdict[SceneKey, list[TrialFiles]](list)
    for packed_trials in trials_by_shard.values():
        for packed_files in packed_trials:
            files_by_key[packed_files.key].append(packed_files)
    for key, loose_files in _find_loose_copies(root):
        files_by_key[key].append(loose_files)
    selected_keys = select_scenes(root, {*files_by_key, *planned}, scenes)
    if not selected_keys and not trials_by_shard:
        raise MvkubricError(f"{root} holds no trial, loose or in data/*.tar")
    present_keys = [key for key in selected_keys if key in files_by_key]

    selected_paths = {files.path for key in present_keys for files in files_by_key[key]}
    shards = [shard for shard in trials_by_shard if not scenes or shard in selected_paths]
    listed_digests = read_root_checksums(root)
    shard_jobs = [(shard, listed_digests.get(shard.name, {})) for shard in shards]
    shard_reports = map_in_parallel(check_shard, shard_jobs, progress, "Checking the shards.")
    reports_by_shard = dict(zip(shards, shard_reports, strict=True))
    faults = [fault for report in shard_reports for fault in report.faults]
    for shard in shards:
        if not trials_by_shard[shard]:
            faults.append(Fault(str(shard), "holds no trial that can be read", holder=shard))
    for key in selected_keys:
        if key not in files_by_key:
            faults.append(Fault(str(root / str(key)), "is missing", key))

    expected_settings, manifest_faults = _check_manifest(root, files_by_key)
    faults += manifest_faults
    trial_jobs = []
    for key in present_keys:
        copies = [TrialCopy(files, _get_evidence(key, reports_by_shard.get(files.path))) for files in files_by_key[key]]
        trial_jobs.append((key, copies, expected_settings))
    copy_reports = map_in_parallel(check_copies, trial_jobs, progress, "Checking the trials.")
    faults += [fault for report in copy_reports for fault in report.faults]
    faults += _find_duplicate_trials(dict(zip(present_keys, copy_reports, strict=True)))
    return VerificationResult(len(present_keys), len(shards), faults)


def list_readable_trials(shard: Path) -> list[PackedFiles]:
    """Return the trials of the tar file `shard`: from its manifest, else from its headers, else none."""
    for list_trials in (list_packed_trials, scan_packed_trials):
        with suppress(InvalidFileError):
            return list_trials(shard)
    return []


def _find_loose_copies(root: Path) -> Iterator[tuple[SceneKey, LooseFiles]]:
    """Yield the loose trials, incomplete ones too. A directory with only a user's files is not a trial."""
    for split in SPLITS:
        for scene_directory in (root / split).glob("*"):
            if not scene_directory.name.isdecimal():
                continue
            key = SceneKey(split, int(scene_directory.name))
            trial_directory = scene_directory / "trial"
            # The reader looks for train/7, and never in train/007.
            is_read = scene_directory.name == str(key.id)
            if is_read and any(any(trial_directory.glob(pattern)) for pattern in _TRIAL_FILE_PATTERNS):
                yield key, LooseFiles(trial_directory)


def _get_evidence(key: SceneKey, report: ShardReport | None) -> ShardEvidence:
    """Return the evidence about the copy of `key` in the shard of `report`, which is None for a loose copy."""
    if report is None or not report.has_checksum:
        return ShardEvidence.UNKNOWN
    is_damaged = any(fault.holder and fault.scene in (key, None) for fault in report.faults)
    return ShardEvidence.DAMAGED if is_damaged else ShardEvidence.INTACT


def _check_manifest(
    root: Path, files_by_key: Mapping[SceneKey, Sequence[TrialFiles]]
) -> tuple[RecipeSettings | None, list[Fault]]:
    """Return the settings in `dataset.yaml` if some trial confirms them, and the faults of that file.

    Without the confirmation, one edit of `dataset.yaml` would make a repair replace every trial.
    """
    location = str(root / MANIFEST_FILE)
    try:
        manifest = DatasetManifest.read(root)
        recipe = manifest.get_content_settings() if manifest else None
    except MvkubricError as error:
        return None, [Fault(location, f"cannot be read: {error}")]
    if recipe is None:
        return None, []
    expected_settings = RecipeSettings(recipe["seed"], tuple(sorted(recipe["layers"])))

    other_trials: dict[SceneKey, tuple[TrialFiles, RecipeSettings]] = {}
    # From the highest id, because the scenes that we add to the published dataset follow all of its own.
    for key in sorted(files_by_key, key=lambda key: key.id, reverse=True):
        for files in files_by_key[key]:
            with suppress(MvkubricError):  # The trial's own check reports it.
                settings = get_recipe_settings(Trial(key, files).metadata)
                if settings == expected_settings:
                    return expected_settings, []
                if settings:
                    other_trials[key] = (files, settings)
    if not other_trials:
        return None, []
    key, (files, settings) = other_trials.popitem()
    faults = [Fault(location, f"has {expected_settings}, which no trial has; {key} has {settings}; restore it")]
    if not other_trials:  # No second trial decides between the two.
        problem = f"has {settings}, but {MANIFEST_FILE} has {expected_settings}; restore one of the two"
        faults.append(Fault(get_trial_location(files), problem, key))
    return None, faults


def _find_duplicate_trials(reports: Mapping[SceneKey, CopyReport]) -> Iterator[Fault]:
    """Yield a fault for each trial without provenance that has the same track file as another."""
    keys_by_fingerprint = defaultdict[str, list[SceneKey]](list)
    for key, report in reports.items():
        if report.fingerprint:
            keys_by_fingerprint[report.fingerprint].append(key)
    for keys in keys_by_fingerprint.values():
        if len(keys) > 1:
            for key in keys:
                other_key = keys[1] if key == keys[0] else keys[0]
                problem = f"has the same {TRACKS_FILE} as {other_key}; one is a copy of the other, so restore it"
                yield Fault(reports[key].location, problem, key)
