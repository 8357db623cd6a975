"""Checks the frames of the optional layers against the tracks that lie on the depth map."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from mvkubric.common.arrays import Bools, Floats, Ints
from mvkubric.postprocess.format.file_list import METADATA_FILE, SURFACE_POINTS_FILE, TRACKS_FILE
from mvkubric.postprocess.format.frames import CODE_MIDPOINT, FLOW_SCALE, FRAME_FORMATS, get_frame_path
from mvkubric.postprocess.read.reader import Trial
from mvkubric.postprocess.verify.depth_fit import find_nearest_pixels
from mvkubric.postprocess.verify.faults import FaultLog
from mvkubric.postprocess.verify.label_files import LabelFiles
from mvkubric.scene_specs.cameras.projection import Camera

MAX_TRACK_COUNT = 1000
MIN_SAMPLE_COUNT = 20  # Fewer tracks in a frame are not evidence.
MAX_MISMATCH_RATE = 0.7  # Silhouettes and thin objects cause mismatches in valid frames, but never this many.
MAX_FLOW = CODE_MIDPOINT / FLOW_SCALE  # Pixels.


@dataclass(frozen=True, eq=False)
class SurfaceSamples:
    """The visible tracks that lie on one depth map.

    Attributes:
        camera: The view's camera.
        frame: The frame index.
        positions: (frames, tracks, 3) world positions in scene units.
        pixels: (tracks, 2) pixel coordinates in this frame.
        instance_ids: (tracks,), or None if they are unknown.
    """

    camera: Camera
    frame: int
    positions: Floats
    pixels: Floats
    instance_ids: Ints | None


def _is_mostly_wrong(is_wrong: Bools) -> bool:
    return len(is_wrong) >= MIN_SAMPLE_COUNT and bool(is_wrong.mean() > MAX_MISMATCH_RATE)


def _find_segmentation_problem(samples: SurfaceSamples, nearest_ids: Ints) -> str | None:
    if samples.instance_ids is not None and _is_mostly_wrong((nearest_ids != samples.instance_ids).all(axis=0)):
        return "does not have the instance ids of the visible points"
    return None


def _find_flow_problem(frame_step: int, samples: SurfaceSamples, nearest_flow: Floats) -> str | None:
    is_invalid = np.isnan(nearest_flow).all(axis=(0, 2))
    target_frame = samples.frame + frame_step
    if not 0 <= target_frame < len(samples.positions):
        return "has valid flow to a frame outside the clip" if _is_mostly_wrong(~is_invalid) else None
    target_pixels, target_z = samples.camera.project(samples.positions[target_frame], target_frame)
    expected_flow = target_pixels - samples.pixels
    lengths = np.linalg.norm(expected_flow, axis=1)
    is_encodable = (target_z > 0) & (lengths < MAX_FLOW)
    errors = np.linalg.norm(nearest_flow - expected_flow, axis=2)
    is_wrong = ~(errors < 0.25 + lengths / 2).any(axis=0)
    # Points that hardly move match a frame of zeros, so the others are also judged on their own.
    if _is_mostly_wrong(is_wrong[is_encodable]) or _is_mostly_wrong(is_wrong[is_encodable & (lengths > 1)]):
        return "does not agree with the motion of the visible points"
    return None


def _find_normals_problem(samples: SurfaceSamples, nearest_normals: Floats) -> str | None:
    is_unit_length = abs(np.linalg.norm(nearest_normals, axis=2) - 1) < 0.01
    if _is_mostly_wrong(~is_unit_length.any(axis=0)):
        return "does not hold unit vectors"
    directions = samples.camera.get_position(samples.frame) - samples.positions[samples.frame]
    faces_camera = (nearest_normals * directions).sum(axis=2) > 0
    return "holds normals that face away from the camera" if _is_mostly_wrong(~faces_camera.any(axis=0)) else None


# A layer needs no entry. Each takes the samples, and the values of the four pixels around them, (4, tracks, ...).
_PROBLEM_FINDERS: Mapping[str, Callable[[SurfaceSamples, np.ndarray], str | None]] = {
    "segmentation": _find_segmentation_problem,
    "forward_flow": partial(_find_flow_problem, 1),
    "backward_flow": partial(_find_flow_problem, -1),
    "normals": _find_normals_problem,
}


class LayerCheck:
    """Takes the layer frames of the whole `trial`, which has these `labels`, and then reports the faults."""

    def __init__(self, trial: Trial, labels: LabelFiles) -> None:
        self._trial = trial
        self._labels = labels
        self._problems: dict[tuple[str, int, int], str] = {}

    def add_frame(self, view: int, frame: int, codes_by_kind: Mapping[str, Ints], depth: Floats) -> None:
        """Check the stored codes of one view and frame, given its (height, width) z-`depth` in scene units."""
        layers = [layer for layer in _PROBLEM_FINDERS if layer in codes_by_kind]
        samples = self._find_surface_samples(view, frame, depth) if layers else None
        if samples is None:
            return
        rows, columns, _ = find_nearest_pixels(samples.pixels, samples.camera.size)
        for layer in layers:
            nearest_values = FRAME_FORMATS[layer].decode(codes_by_kind[layer][rows, columns])
            problem = _PROBLEM_FINDERS[layer](samples, nearest_values)
            if problem:
                self._problems[layer, view, frame] = problem

    def report_faults(self, consistent_views: list[int], log: FaultLog) -> None:
        """Add to `log` the faults in the `consistent_views`, unless a file that they were judged by has a fault."""
        if any(log.has_fault(name) for name in (METADATA_FILE, TRACKS_FILE, SURFACE_POINTS_FILE)):
            return
        for (layer, view, frame), problem in self._problems.items():
            if view in consistent_views and not log.has_fault(get_frame_path("depth", view, frame)):
                log.add_fault(get_frame_path(layer, view, frame), problem)

    def _find_surface_samples(self, view: int, frame: int, depth: Floats) -> SurfaceSamples | None:
        tracks = self._labels.tracks
        if tracks is None:
            return None
        camera = self._trial.cameras[view]
        indices = np.flatnonzero(tracks.visible[frame, :, view])
        indices = indices[:: max(math.ceil(len(indices) / MAX_TRACK_COUNT), 1)]
        pixels, z = camera.project(tracks.positions[frame, indices], frame)
        rows, columns, weights = find_nearest_pixels(pixels, camera.size)
        residuals = (depth[rows, columns] * weights).sum(axis=0) - z
        is_on_surface = camera.is_in_image(pixels, z) & (abs(residuals) < z / camera.intrinsics[0, 0])
        indices = indices[is_on_surface]

        instance_ids = None
        surface_points = self._labels.surface_points
        if surface_points and len(surface_points.moving_indices) == len(tracks.names):
            instance_ids = surface_points.instance_ids[surface_points.moving_indices[indices]]
        return SurfaceSamples(camera, frame, tracks.positions[:, indices], pixels[is_on_surface], instance_ids)
