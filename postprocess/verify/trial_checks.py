"""Checks that one copy of one trial is complete, well formed and consistent."""

from collections.abc import Iterable
from itertools import product
from typing import Any

from numpy.typing import NDArray

from mvkubric.postprocess.format.file_list import METADATA_FILE, SURFACE_POINTS_FILE, TRACKS_FILE, list_trial_files
from mvkubric.postprocess.format.frames import decode_depth, get_frame_directory, list_frame_kinds
from mvkubric.postprocess.format.metadata import TrialMetadata
from mvkubric.postprocess.store.trial_files import TrialFiles
from mvkubric.postprocess.verify.checksum_checks import check_checksum_file, check_listed_files, load_checksums
from mvkubric.postprocess.verify.depth_checks import DepthCheck
from mvkubric.postprocess.verify.faults import WHOLE_TRIAL, FaultLog
from mvkubric.postprocess.verify.image_checks import ImageCheck
from mvkubric.postprocess.verify.label_checks import compare_label_files, report_contradictions
from mvkubric.postprocess.verify.label_files import LabelFiles, load_label_files
from mvkubric.postprocess.verify.layer_checks import LayerCheck
from mvkubric.postprocess.verify.provenance_checks import RecipeSettings, check_provenance
from mvkubric.postprocess.verify.verifying_trial import VerifyingTrial
from mvkubric.scene_specs.cameras.view_names import get_view_name


def check_trial(trial: VerifyingTrial, expected_settings: RecipeSettings | None) -> FaultLog:
    """Return the faults of one copy of a trial, reading each of its files once.

    Args:
        trial: The copy, with all its views and frames.
        expected_settings: The settings in `dataset.yaml`, if they are known.

    Raises:
        UnsupportedFormatError: A later release wrote the trial.
    """
    log = FaultLog(trial.key, trial.files)
    with log.capture_errors():  # If the headers of a shard are damaged, any access to its trials raises.
        load_checksums(trial, log)
        if log.has_fault(WHOLE_TRIAL):
            return log
        metadata = _read_metadata(trial, log)
        if metadata is None:
            check_listed_files(trial, log)
            return log

        labels = load_label_files(trial, log)
        check_provenance(trial, labels.scene.scene if labels.scene else None, expected_settings, log)
        if log.has_fault(WHOLE_TRIAL):
            return log

        _check_content(trial, labels, log)
        names = list_trial_files(metadata, trial.key.split)
        if metadata.format_version >= 2:
            check_checksum_file(trial, names, log)
        check_stray_files(trial.files, names, log)
    return log


def check_stray_files(files: TrialFiles, trial_names: Iterable[str], log: FaultLog) -> None:
    """Add a fault to `log` for each of `files` that is in a frame directory, and is not one of `trial_names`.

    The dataset card's loader numbers frames by listing their directory. A user's file anywhere else is no fault.
    """
    trial_names = set(trial_names)
    frame_directories = tuple({name.rpartition("/")[0] + "/" for name in trial_names if "/" in name})
    for name in sorted(files.list_names() - trial_names):
        if name.startswith(frame_directories):
            problem = "is not a frame, and a loader that lists its directory would read it as one; move it elsewhere"
            log.add_fault(name, problem, is_repairable=False)


def _read_metadata(trial: VerifyingTrial, log: FaultLog) -> TrialMetadata | None:
    with log.capture_errors():
        return trial.metadata
    return None


def _check_content(trial: VerifyingTrial, labels: LabelFiles, log: FaultLog) -> None:
    """Read every frame, and compare the frames and the label files with one another."""
    comparisons = compare_label_files(trial, labels)
    depth_check = DepthCheck(trial, labels, comparisons)
    image_check = ImageCheck(trial)
    layer_check = LayerCheck(trial, labels)
    for view, frame in product(trial.views, trial.frames):
        codes_by_kind = _read_frame_files(trial, view, frame, log)
        depth = None
        if "depth" in codes_by_kind:
            depth = decode_depth(codes_by_kind["depth"], trial.metadata.depth.scale)
            depth_check.add_frame(view, frame, depth)
            layer_check.add_frame(view, frame, codes_by_kind, depth)
        if "img" in codes_by_kind:
            image_check.add_frame(view, frame, codes_by_kind["img"], depth)

    report_contradictions(comparisons, depth_check.find_refuted_file, log)
    consistent_views = depth_check.report_faults(log)
    empty_views = [view for view in _find_empty_views(labels, log) if view in consistent_views]
    for view in empty_views:
        log.add_fault(
            get_frame_directory("img", view),
            f"shows nothing of the scene: no tracked point is ever visible in {get_view_name(view)}; "
            "correct that camera's calibration, or leave it out with `mvkubric subset`",
            is_repairable=False,
        )
    image_check.report_faults(consistent_views, empty_views, log)
    layer_check.report_faults(consistent_views, log)


def _read_frame_files(trial: VerifyingTrial, view: int, frame: int, log: FaultLog) -> dict[str, NDArray[Any]]:
    codes_by_kind = {}
    for kind in list_frame_kinds(trial.metadata.layers):
        with log.capture_errors():
            codes_by_kind[kind] = trial.read_frame(kind, view, frame)
    return codes_by_kind


def _find_empty_views(labels: LabelFiles, log: FaultLog) -> list[int]:
    """Return the views in which no surface point is ever visible. Without side files, only the tracks are known."""
    if any(log.has_fault(name) for name in (METADATA_FILE, TRACKS_FILE, SURFACE_POINTS_FILE)):
        return []
    if labels.surface_points:
        masks = [labels.surface_points.visible]
    elif labels.tracks and len(labels.tracks.names):
        masks = [labels.tracks.visible, *(evaluation.tracks.visible for evaluation in labels.evaluation.values())]
    else:
        return []
    view_count = masks[0].shape[2]
    return [view for view in range(view_count) if not any(mask[..., view].any() for mask in masks)]
