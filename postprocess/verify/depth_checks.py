"""Checks a trial's depth maps against its tracks and cameras. It needs only the files of the published layout."""

from collections.abc import Sequence

import numpy as np

from mvkubric.common.arrays import Floats
from mvkubric.postprocess.format.file_list import METADATA_FILE, SCENE_FILE, SURFACE_POINTS_FILE, TRACKS_FILE
from mvkubric.postprocess.format.frames import DEPTH_SCALE, MAX_DEPTH_CODE, get_frame_directory, get_frame_path
from mvkubric.postprocess.read.reader import Trial
from mvkubric.postprocess.verify.depth_fit import DepthFit, ViewFit
from mvkubric.postprocess.verify.faults import FaultLog
from mvkubric.postprocess.verify.label_checks import Comparison
from mvkubric.postprocess.verify.label_files import LabelFiles
from mvkubric.scene_specs.cameras.view_names import get_view_name
from mvkubric.scene_specs.track_motion import STATIC_BELOW

# In pixel widths. Less evidence is needed to choose between two files that differ than to report a file on its own.
REFUTATION_MARGIN = 0.05
FAULT_MARGIN = 0.5


class DepthCheck:
    """Takes the depth maps of a whole trial one at a time, and then reports the faults.

    Args:
        trial: A trial with a valid `metadata.yaml`.
        labels: Its valid label files.
        comparisons: The comparisons between those files.
    """

    def __init__(self, trial: Trial, labels: LabelFiles, comparisons: Sequence[Comparison]) -> None:
        self._trial = trial
        self._labels = labels
        self._published_fit: DepthFit | None = None
        self._side_file_fit: DepthFit | None = None
        self._evaluation_fits: dict[str, DepthFit] = {}
        self._blank_frames: list[str] = []

        rule = trial.metadata.visibility_rule
        if labels.tracks:
            self._published_fit = DepthFit(trial.cameras, labels.tracks.positions, labels.tracks.visible, rule)
        # If the side files confirm every other file, one fit stands for all of them.
        is_confirmed = labels.tracks and labels.scene and all(comparison.is_equal for comparison in comparisons)
        if not is_confirmed:
            self._side_file_fit = self._make_side_file_fit()
            for name, evaluation in labels.evaluation.items():
                # A floor point stays on the floor when it is shifted horizontally, so it is weak evidence.
                positions = evaluation.tracks.positions
                is_moving = (abs(positions - positions[-1]) > STATIC_BELOW).any(axis=(0, 2))
                visible = evaluation.tracks.visible[:, is_moving]
                self._evaluation_fits[name] = DepthFit(trial.cameras, positions[:, is_moving], visible, rule)

    def add_frame(self, view: int, frame: int, depth: Floats) -> None:
        """Measure the (height, width) z-`depth`, in scene units, of one view and frame."""
        if self._is_blank(view, frame, depth):
            self._blank_frames.append(get_frame_path("depth", view, frame))
            return
        for fit in (self._published_fit, self._side_file_fit, *self._evaluation_fits.values()):
            if fit:
                fit.add_frame(view, frame, depth)

    def find_refuted_file(self, first_name: str, second_name: str) -> str | None:
        """Return the one of two label files that clearly fits the depth maps worse than the other, or None."""
        fits = {
            METADATA_FILE: self._published_fit,
            TRACKS_FILE: self._published_fit,
            SCENE_FILE: self._side_file_fit,
            SURFACE_POINTS_FILE: self._side_file_fit,
            **self._evaluation_fits,
        }
        # Evaluation tracks are too few, and are hidden before their queries, so only their error is meaningful.
        has_full_statistics = self._evaluation_fits.keys().isdisjoint([first_name, second_name])
        for name, other_name in ((first_name, second_name), (second_name, first_name)):
            fit = fits.get(name)
            other_fit = fits.get(other_name)
            if not fit or not other_fit:
                return None
            if fit.is_worse_than(other_fit, REFUTATION_MARGIN):
                return name
            if has_full_statistics and fit.count_mismatched_views() > other_fit.count_mismatched_views():
                return name
        return None

    def report_faults(self, log: FaultLog) -> list[int]:
        """Add the faults to `log`, which must already have those of the label files.

        Returns:
            The views that have no fault in their depth directory or their visibility.
        """
        for name in self._blank_frames:
            log.add_fault(name, "is blank: all its pixels have one depth, which the visible points do not have")
        fit = self._choose_fit(log)
        if fit is None:
            return list(self._trial.views)
        self._report_evaluation_faults(fit, log)
        consistent_views = [view for view, view_fit in enumerate(fit.views) if self._report_view(view, view_fit, log)]

        # A view that fits, or a side file that agrees, shows that the tracks are right. Otherwise they are suspect too.
        measured_views = [view_fit for view_fit in fit.views if view_fit.error is not None]
        is_unexplained = [view_fit.is_mostly_off_surface and not view_fit.depth_ratio for view_fit in measured_views]
        if is_unexplained and all(is_unexplained) and not self._are_tracks_confirmed():
            log.add_fault(TRACKS_FILE, "does not agree with the depth maps of any view; it or they are damaged")
        return consistent_views

    def _make_side_file_fit(self) -> DepthFit | None:
        scene_file = self._labels.scene
        surface_points = self._labels.surface_points
        if not scene_file or not surface_points:
            return None
        cameras = scene_file.scene.cameras
        if (*scene_file.positions.shape[:2], len(cameras)) != surface_points.visible.shape:
            return None
        indices = surface_points.moving_indices
        rule = self._trial.metadata.visibility_rule
        return DepthFit(cameras, scene_file.positions[:, indices], surface_points.visible[:, indices], rule)

    def _is_blank(self, view: int, frame: int, depth: Floats) -> bool:
        tracks = self._labels.tracks
        value = depth[0, 0]
        # The first row rules out almost every frame.
        if tracks is None or (depth[0] != value).any() or (depth != value).any():
            return False
        points = tracks.positions[frame, tracks.visible[frame, :, view]]
        scene_file = self._labels.scene
        surface_points = self._labels.surface_points
        if scene_file and surface_points and scene_file.positions.shape[:2] == surface_points.visible.shape[:2]:
            points = scene_file.positions[frame, surface_points.visible[frame, :, view]]
        _, z = self._trial.cameras[view].project(points, frame)
        # One depth is right for a camera that faces a plane, and 0 is right for points beyond the range of the code.
        z = z[z < MAX_DEPTH_CODE / self._trial.metadata.depth.scale]
        return len(z) > 0 and bool(np.mean(abs(z - value) > 0.02 * z) > 0.5)

    def _choose_fit(self, log: FaultLog) -> DepthFit | None:
        """Return a fit whose files have no fault."""
        if not log.has_fault(METADATA_FILE) and not log.has_fault(TRACKS_FILE):
            return self._published_fit
        if not log.has_fault(SCENE_FILE) and not log.has_fault(SURFACE_POINTS_FILE):
            return self._side_file_fit
        return None

    def _are_tracks_confirmed(self) -> bool:
        has_checksums = self._trial.metadata.format_version >= 2
        return has_checksums or bool(self._labels.scene or self._labels.evaluation)

    def _report_evaluation_faults(self, reference_fit: DepthFit, log: FaultLog) -> None:
        if self._labels.scene:  # The exact comparison with it has already decided.
            return
        for name, fit in self._evaluation_fits.items():
            if fit.is_worse_than(reference_fit, FAULT_MARGIN):
                log.add_fault(name, f"has tracks that are off the depth maps, unlike those of {TRACKS_FILE}")

    def _report_view(self, view: int, view_fit: ViewFit, log: FaultLog) -> bool:
        """Add the faults of one view to `log`, and return whether the view as a whole is consistent."""
        if view_fit.depth_ratio:
            self._report_depth_scale(view, view_fit.depth_ratio, log)
            return False
        if view_fit.depth_problem:
            log.add_fault(get_frame_directory("depth", view), view_fit.depth_problem)
            return False
        mismatched_frames = view_fit.list_mismatched_frames()
        # A wrong depth map contradicts the visibility in its frame too, so only the other frames are evidence.
        if view_fit.exclude_frames(mismatched_frames).has_visibility_problem:
            log.add_fault(
                TRACKS_FILE,
                f"has visibility for {get_view_name(view)} that its depth contradicts "
                f"in at least {view_fit.visibility_error_rate:.0%} of cases",
            )
            return False
        for frame in mismatched_frames:
            log.add_fault(get_frame_path("depth", view, frame), "does not agree with the tracks in this frame")
        return True

    def _report_depth_scale(self, view: int, depth_ratio: float, log: FaultLog) -> None:
        stated_scale = self._trial.metadata.depth.scale
        measured_scale = stated_scale * depth_ratio
        directory = get_frame_directory("depth", view)
        problem = f"has about {measured_scale:.0f} codes per scene unit, but depth.scale is {stated_scale:g}"
        # The layout's standard scale is the third source.
        if abs(measured_scale / DEPTH_SCALE - 1) > 0.01 or stated_scale == DEPTH_SCALE:
            log.add_fault(directory, problem)
        if stated_scale != DEPTH_SCALE:
            log.add_fault(METADATA_FILE, f"has the wrong depth.scale: {directory} {problem}")
