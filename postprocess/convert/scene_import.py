"""From raw multi-view Kubric scenes to the published layout, by the conversion that its dataset card describes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mvkubric.common.errors import InvalidFileError, MvkubricError
from mvkubric.common.parallel import map_in_parallel
from mvkubric.common.progress import ProgressCallback
from mvkubric.postprocess.convert.raw_layout import RAW_SPLITS, read_raw_scene
from mvkubric.postprocess.format.frames import make_frame_directories, write_frame
from mvkubric.postprocess.format.trial_writer import make_base_metadata, write_metadata, write_tracks
from mvkubric.postprocess.read.reader import Trial, open_trials
from mvkubric.postprocess.store.credits import LICENSE_FILE, README_FILE, copy_license
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.derivation import Derivation, make_changed_source_error
from mvkubric.postprocess.store.layout import IMPORT_FILE, DatasetLayout
from mvkubric.postprocess.store.loose_trials import create_trial
from mvkubric.postprocess.store.packing import Packer
from mvkubric.postprocess.store.run_state import Keep
from mvkubric.postprocess.store.storage_settings import choose_storage_settings
from mvkubric.scene_specs.splits import MAX_SCENE_ID, SceneKey, format_scenes
from mvkubric.scene_specs.track_motion import find_moving_points

_RAW_ROOT_NAME = "kubric-multiview"
_README = """\
# Multi-view Kubric scenes in the layout of MV-Kubric

Converted from raw scenes by `mvkubric import`. Depth is z, `pose3d.npz` has the points that move, and `vis` is the
opposite of the source's occlusion. The test split's evaluation tracks are drawn anew by MVTracker's rule, so scores on
them cannot be compared with published ones. The source's licence and credit apply.
"""


@dataclass(frozen=True)
class ImportResult:
    """What an import of raw scenes did.

    Attributes:
        root: The dataset's directory.
        scenes: The scenes that it holds now.
        skipped: The reason for each directory that was not converted.
    """

    root: Path
    scenes: list[SceneKey]
    skipped: dict[str, str]


def import_scenes(
    raw_root: Path, output_directory: Path, keep: Keep | None, progress: ProgressCallback
) -> ImportResult:
    """Convert the scenes under `raw_root`, a resolved path, that a dataset lacks. See `mvkubric.import_scenes`."""
    scene_directories, skipped = _find_scenes(raw_root)
    if not scene_directories:
        raise MvkubricError(f"{raw_root} holds no numbered scene directories, directly or in train, validation or test")
    for directory in scene_directories.values():
        if output_directory.resolve().is_relative_to(directory):
            raise MvkubricError(f"--out is inside the raw scene {directory}; choose another directory")

    with DatasetStore.open_derived(output_directory, Derivation("import", raw_root)) as store:
        present_scenes = store.list_present_scenes()
        if common_scenes := present_scenes.intersection(scene_directories):
            trials = open_trials(store.layout.root, format_scenes(common_scenes))
            checks = [(trial, scene_directories[trial.key], store.layout.root) for trial in trials]
            map_in_parallel(_validate_present_trial, checks, progress, "Comparing the existing trials with the source.")
        store.owned_files.write_text(IMPORT_FILE, "layout: raw multi-view Kubric\n")

        new_scenes = [key for key in scene_directories if key not in present_scenes]
        jobs = [(key, scene_directories[key], store.layout) for key in new_scenes]
        reasons = map_in_parallel(_convert_scene, jobs, progress, "Converting the scenes.")
        for key, reason in zip(new_scenes, reasons, strict=True):
            if reason:
                skipped[str(scene_directories[key])] = reason
        scenes = store.list_present_scenes()
        if not scenes:
            store.owned_files.remove_file(IMPORT_FILE)
            raise MvkubricError(f"no scene of {raw_root} can be read; {': '.join(next(iter(skipped.items())))}")

        packer = Packer(store, choose_storage_settings(store, keep))
        packer.start(scenes)
        packer.write_root_files(progress)
        store.owned_files.write_text(README_FILE, _README)
        copy_license(_find_release_directory(raw_root), store.owned_files)
    return ImportResult(store.layout.root, sorted(scenes), skipped)


def _find_scenes(raw_root: Path) -> tuple[dict[SceneKey, Path], dict[str, str]]:
    """Return each scene's directory, and why any other is skipped. `raw_root` is a split, or up to two levels above."""
    splits_by_name = {name: split for split, raw_name in RAW_SPLITS.items() for name in (split, raw_name)}
    if (raw_root / _RAW_ROOT_NAME).is_dir():
        raw_root /= _RAW_ROOT_NAME
    subdirectories = sorted(filter(Path.is_dir, raw_root.iterdir()))
    split_directories = [path for path in subdirectories if path.name.lower() in splits_by_name]
    directories: dict[SceneKey, Path] = {}
    skipped = {}
    if split_directories:
        beside_splits = (path for path in subdirectories if path.name.isdecimal())
        skipped = {str(path): "is beside the splits; move it into one" for path in beside_splits}
    for split_directory in split_directories or [raw_root]:
        split = splits_by_name.get(split_directory.name.lower(), "train")
        for path in sorted(filter(Path.is_dir, split_directory.glob("[!.]*"))):
            if not path.name.isdecimal() or int(path.name) > MAX_SCENE_ID:
                skipped[str(path)] = f"is not named by a number up to {MAX_SCENE_ID:,}"
            elif (key := SceneKey(split, int(path.name))) in directories:
                skipped[str(path)] = f"has the same number as {directories[key]}"
            else:
                directories[key] = path
    return directories, skipped


def _find_release_directory(directory: Path) -> Path:
    """Return the directory that holds a release's licence: `directory`, or the one above its splits."""
    is_inner = directory.name.lower() in (_RAW_ROOT_NAME, *RAW_SPLITS.values())
    if is_inner and not (directory / LICENSE_FILE).is_file():
        return _find_release_directory(directory.parent)
    return directory


def _validate_present_trial(trial: Trial, scene_directory: Path, root: Path) -> None:
    try:
        tracks, views = read_raw_scene(scene_directory)
    except InvalidFileError:
        return  # Its files may have been removed to make room, after it was converted.
    raw_arrays = [tracks[:, find_moving_points(tracks)], np.array([view.camera.extrinsics for view in views])]
    arrays = [trial.tracks().positions, np.array([camera.extrinsics for camera in trial.cameras])]
    for raw_array, array in zip(raw_arrays, arrays, strict=True):
        if raw_array.shape != array.shape or not np.allclose(raw_array, array):
            raise make_changed_source_error(root, trial.key)


def _convert_scene(key: SceneKey, scene_directory: Path, layout: DatasetLayout) -> str | None:
    """Return why the scene was skipped, or None."""
    try:
        tracks, views = read_raw_scene(scene_directory)
        with create_trial(layout, key) as trial_directory:
            make_frame_directories(trial_directory, len(views), ())
            for view_index, view in enumerate(views):
                for frame, (image, depth) in enumerate(view.read_frames()):
                    write_frame(trial_directory, "img", view_index, frame, image)
                    write_frame(trial_directory, "depth", view_index, frame, depth)
            visible = np.stack([view.visible for view in views], axis=2)
            _, evaluation = write_tracks(trial_directory, (0, key.id), tracks, visible, key.split == "test")
            metadata = make_base_metadata([view.camera for view in views], views[0].fps, views[0].visibility_rule)
            metadata["source_cameras"] = [view.number for view in views]
            metadata["provenance"] = {"generator": "mvkubric import"}
            write_metadata(trial_directory, metadata | evaluation)
    except MvkubricError as error:
        return str(error).removeprefix(str(scene_directory)).lstrip("/ ")
    return None
