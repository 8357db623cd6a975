"""Writing one trial with some of another's cameras."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mvkubric.postprocess.format.file_list import (
    EVALUATION_FILES,
    OBJECTS_FILE,
    SCENE_FILE,
    SURFACE_POINTS_FILE,
    TRACKS_FILE,
)
from mvkubric.postprocess.format.trial_writer import (
    make_evaluation_metadata,
    save_arrays,
    write_evaluation_tracks,
    write_metadata,
)
from mvkubric.postprocess.read.reader import Trial
from mvkubric.postprocess.store.layout import DatasetLayout
from mvkubric.postprocess.store.loose_trials import create_trial
from mvkubric.postprocess.store.trial_copy import CheckedTrial
from mvkubric.scene_specs.cameras.view_names import get_published_view_order, get_view_name


def write_subset_trial(trial: Trial, layout: DatasetLayout, tracks_from: int | None, link: bool) -> None:
    """Publish the selected views of `trial`, numbered from 0, in the dataset at `layout`.

    Args:
        trial: The source, with the views to keep selected.
        layout: The new dataset.
        tracks_from: How many of those views choose a test scene's evaluation tracks, or None for all.
        link: Whether loose frames are hard-linked and not copied.
    """
    views = list(trial.views)
    trial.tracks()  # Refuses a pose3d.npz of the wrong shape by name.
    with create_trial(layout, trial.key) as trial_directory:
        CheckedTrial(trial.key, trial.files).copy_views(views, trial_directory, link)
        _copy_tracks(trial, TRACKS_FILE, trial_directory)
        if trial.has_side_files:
            _copy_side_files(trial, trial_directory)
        if "objects" in trial.metadata.layers:
            save_arrays(trial_directory / OBJECTS_FILE, trial.objects())
        metadata = _select_metadata(trial)
        if trial.key.split == "test":
            metadata["evaluation"] = _write_evaluation(trial, trial_directory, tracks_from or len(views))
        write_metadata(trial_directory, metadata)


def _copy_tracks(trial: Trial, name: str, trial_directory: Path) -> None:
    # The camera axis follows the views' names sorted as text, in the source and in the subset.
    columns_by_view = np.argsort(get_published_view_order(trial.metadata.num_cameras))
    columns = columns_by_view[list(trial.views)][get_published_view_order(len(trial.views))]
    arrays = trial.read_arrays(name)
    save_arrays(trial_directory / name, arrays | {"vis": arrays["vis"][..., columns]})


def _copy_side_files(trial: Trial, trial_directory: Path) -> None:
    scene = trial.read_scene()
    replace(scene, cameras=tuple(scene.cameras[view] for view in trial.views)).save(trial_directory / SCENE_FILE)
    arrays = trial.read_arrays(SURFACE_POINTS_FILE)
    masks = {name: mask[..., list(trial.views)] for name, mask in arrays.items() if name.startswith("vis_")}
    save_arrays(trial_directory / SURFACE_POINTS_FILE, arrays | masks)


def _write_evaluation(trial: Trial, trial_directory: Path, choosing_view_count: int) -> dict[str, Any]:
    """The source's tracks stay if the same cameras chose them, which keeps the published benchmark's for 0-3."""
    if list(trial.views[:choosing_view_count]) == trial.metadata.get_evaluation_views("chosen_by"):
        for name in EVALUATION_FILES:
            _copy_tracks(trial, name, trial_directory)
        shortfall = trial.raw_metadata.get("evaluation", {}).get("shortfall")
    else:
        tracks = trial.surface_tracks() if trial.has_side_files else trial.tracks()
        rng_key = (trial.metadata.get_provenance("seed") or 0, trial.key.id)
        shortfall = write_evaluation_tracks(
            trial_directory, rng_key, tracks.positions, tracks.visible, choosing_view_count
        )
    return make_evaluation_metadata(len(trial.views), choosing_view_count, shortfall)


def _select_metadata(trial: Trial) -> dict[str, Any]:
    views = trial.views
    view_names = set(trial.metadata.intrinsic_matrices)
    metadata = dict(trial.raw_metadata)
    for key, value in trial.raw_metadata.items():
        if isinstance(value, dict) and set(value) == view_names:
            new_views = get_published_view_order(len(views))
            metadata[key] = {get_view_name(new_view): value[get_view_name(views[new_view])] for new_view in new_views}
    if views != tuple(range(len(views))) or "source_cameras" in metadata:
        source_cameras = metadata.get("source_cameras", range(len(view_names)))
        metadata["source_cameras"] = [source_cameras[view] for view in views]
    return metadata | {"num_cameras": len(views)}
