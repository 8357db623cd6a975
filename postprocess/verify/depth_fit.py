"""Measures how well a trial's depth maps fit a set of tracks and cameras, and diagnoses known faults from that."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mvkubric.common.arrays import Bools, Floats, Ints
from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.scene_specs.recipe.schema import VisibilityRule

MAX_TRACK_COUNT = 1000  # More would cost time and change no result.
MIN_SAMPLE_COUNT = 100  # A statistic of fewer points is not evidence.
FIT_QUANTILE = 0.3  # Silhouettes and Kubric's rule leave many visible points off the depth map, but never most.
KUBRIC_TOLERANCE = 0.011  # Kubric's rule calls a point visible up to 1% behind the depth map.
SURFACE_TOLERANCE = 0.002  # Scene units: two steps of the depth code.
PIXEL_SHIFTS = [(0, 0), *(shift for shift in product((-0.5, 0, 0.5), repeat=2) if any(shift))]


def find_nearest_pixels(pixels: Floats, size: tuple[int, int]) -> tuple[Ints, Ints, Floats]:
    """Return the rows, the columns and the bilinear weights of the four pixels around each point, each (4, ...).

    Args:
        pixels: (..., 2) pixel coordinates (x, y), with the first pixel's centre at (0.5, 0.5).
        size: The image's width and height.
    """
    x = np.clip(pixels[..., 0] - 0.5, 0, size[0] - 1.001)
    y = np.clip(pixels[..., 1] - 0.5, 0, size[1] - 1.001)
    left = x.astype(int)
    top = y.astype(int)
    right_weight = x - left
    bottom_weight = y - top
    left_weight = 1 - right_weight
    top_weight = 1 - bottom_weight
    rows = np.array([top, top, top + 1, top + 1])
    columns = np.array([left, left + 1, left, left + 1])
    weights = np.array(
        [left_weight * top_weight, right_weight * top_weight, left_weight * bottom_weight, right_weight * bottom_weight]
    )
    return rows, columns, weights


def _sample_depth(depth: Floats, pixels: Floats) -> tuple[Floats, Floats]:
    """Return the four nearest depths, (4, ...), and their interpolation, (...), at (..., 2) `pixels`."""
    rows, columns, weights = find_nearest_pixels(pixels, (depth.shape[1], depth.shape[0]))
    nearest_depths = depth[rows, columns]
    return nearest_depths, (nearest_depths * weights).sum(axis=0)


@dataclass(frozen=True, eq=False)
class FrameFit:
    """The measurements in one depth map. A residual is the map's depth less a point's, in pixel widths at that point.

    Attributes:
        is_outside: For each visible track, whether it projects outside the image.
        is_hidden_on_surface: For each track that lies on the depth map, whether it is labelled as hidden.
        is_behind: For each visible track in the image, whether it is behind the depth map.
        is_off_surface: For the same tracks, whether it is behind the depth map or in front of it.
        depth_ratios: For the same tracks, the map's depth over the track's.
        ray_residuals: For the same tracks, the residual if the map held distance along the ray.
        shifted_residuals: (shifts, those tracks), the residual for each of `PIXEL_SHIFTS`.
    """

    is_outside: Bools
    is_hidden_on_surface: Bools
    is_behind: Bools
    is_off_surface: Bools
    depth_ratios: Floats
    ray_residuals: Floats
    shifted_residuals: Floats


class ViewFit:
    """The statistics of one view's `frames`, which are by frame index. Each is 0 or None without enough samples."""

    def __init__(self, frames: dict[int, FrameFit]) -> None:
        self._frames = frames

    @cached_property
    def error(self) -> float | None:
        """The typical residual in pixel widths."""
        residuals = self._concatenate(lambda frame: frame.shifted_residuals[0])
        return _compute_fit_error(residuals) if len(residuals) >= MIN_SAMPLE_COUNT else None

    @cached_property
    def is_mostly_off_surface(self) -> bool:
        """Whether most visible tracks are off the depth maps."""
        return self._compute_fraction(lambda frame: frame.is_off_surface) > 0.5

    @cached_property
    def depth_problem(self) -> str | None:
        """What is wrong with the depth maps if the tracks and the camera are right."""
        if self.error is None:
            return None
        if _compute_fit_error(self._concatenate(lambda frame: frame.ray_residuals)) < self.error / 2:
            return "holds distance along the ray, not z-depth"
        residuals = self._concatenate(lambda frame: frame.shifted_residuals)
        shift_errors = np.quantile(abs(residuals), FIT_QUANTILE, axis=1)
        if shift_errors.min() < self.error / 2:
            shift = PIXEL_SHIFTS[shift_errors.argmin()]
            return f"is shifted against the tracks and the intrinsics in metadata.yaml by about {shift} pixels"
        if self.is_mostly_off_surface:
            return "does not agree with the tracks and this camera in metadata.yaml; are cameras swapped?"
        return None

    @cached_property
    def depth_ratio(self) -> float | None:
        """The factor by which all depths are too large, if one factor other than 1 explains most residuals."""
        if self.error is None:
            return None
        ratios = self._concatenate(lambda frame: frame.depth_ratios)
        ratio = float(np.median(ratios))
        # Kubric's rule biases the median by up to its tolerance.
        if ratio <= 0 or abs(ratio - 1) < KUBRIC_TOLERANCE:
            return None
        is_explained = _compute_fit_error(ratios / ratio - 1) < _compute_fit_error(ratios - 1) / 10
        return ratio if is_explained else None

    @cached_property
    def visibility_error_rate(self) -> float:
        """A lower bound on the fraction of visibility labels that the depth maps contradict."""
        return max(
            self._compute_fraction(lambda frame: frame.is_outside),
            self._compute_fraction(lambda frame: frame.is_behind),
            # The back of a thin object is hidden, and yet within the tolerance of the depth map.
            self._compute_fraction(lambda frame: frame.is_hidden_on_surface) / 3,
        )

    @property
    def has_visibility_problem(self) -> bool:
        """Whether the visibility labels are wrong, if the depth maps are right."""
        return self.visibility_error_rate > 0.1

    def list_mismatched_frames(self) -> list[int]:
        """Return the frames in which most visible tracks are off the depth map."""
        return [
            index
            for index, frame in self._frames.items()
            if len(frame.is_off_surface) >= MIN_SAMPLE_COUNT / 2 and frame.is_off_surface.mean() > 0.5
        ]

    def exclude_frames(self, indices: Sequence[int]) -> ViewFit:
        """Return the statistics of the frames other than `indices`."""
        return ViewFit({index: frame for index, frame in self._frames.items() if index not in indices})

    def _concatenate(self, get_values: Callable[[FrameFit], NDArray[Any]]) -> NDArray[Any]:
        arrays = [get_values(frame) for frame in self._frames.values()]
        return np.concatenate(arrays, axis=-1) if arrays else np.zeros(0)

    def _compute_fraction(self, get_mask: Callable[[FrameFit], Bools]) -> float:
        mask = self._concatenate(get_mask)
        return float(mask.mean()) if len(mask) >= MIN_SAMPLE_COUNT else 0


def _compute_fit_error(residuals: Floats) -> float:
    return float(np.quantile(abs(residuals), FIT_QUANTILE))


class DepthFit:
    """Accumulates measurements over the depth maps of a trial.

    Args:
        cameras: Every camera of the trial.
        positions: (frames, tracks, 3) world positions in scene units. NaN is allowed where a track is not visible.
        visible: (frames, tracks, views).
        visibility_rule: The rule that gave `visible`.
    """

    def __init__(
        self, cameras: Sequence[Camera], positions: Floats, visible: Bools, visibility_rule: VisibilityRule
    ) -> None:
        stride = max(math.ceil(positions.shape[1] / MAX_TRACK_COUNT), 1)
        self._cameras = cameras
        self._positions = positions[:, ::stride]
        self._visible = visible[:, ::stride]
        self._tolerance = KUBRIC_TOLERANCE if visibility_rule == "kubric" else 0
        self._frames_by_view: list[dict[int, FrameFit]] = [{} for _ in cameras]

    def add_frame(self, view: int, frame: int, depth: Floats) -> None:
        """Measure the (height, width) z-`depth`, in scene units, of one view and frame."""
        camera = self._cameras[view]
        visible = self._visible[frame, :, view]
        pixels, z = camera.project(self._positions[frame], frame)
        is_inside = camera.is_in_image(pixels, z)
        nearest_depths, interpolated_depths = _sample_depth(depth, pixels[is_inside])
        is_on_surface = abs(interpolated_depths - z[is_inside]) < SURFACE_TOLERANCE
        is_visible = visible[is_inside]

        # From here on, only the visible tracks in the image.
        pixels = pixels[is_inside][is_visible]
        z = z[is_inside][is_visible]
        nearest_depths = nearest_depths[:, is_visible]
        interpolated_depths = interpolated_depths[is_visible]
        pixel_widths = z / camera.intrinsics[0, 0]
        is_behind = z * (1 - self._tolerance) > nearest_depths.max(axis=0) + pixel_widths
        is_in_front = z < nearest_depths.min(axis=0) - pixel_widths
        _, shifted_depths = _sample_depth(depth, pixels + np.array(PIXEL_SHIFTS)[:, None])
        self._frames_by_view[view][frame] = FrameFit(
            is_outside=~is_inside[visible],
            is_hidden_on_surface=~is_visible[is_on_surface],
            is_behind=is_behind,
            is_off_surface=is_behind | is_in_front,
            depth_ratios=interpolated_depths / z,
            ray_residuals=(interpolated_depths / camera.get_ray_lengths(*pixels.T) - z) / pixel_widths,
            shifted_residuals=(shifted_depths - z) / pixel_widths,
        )

    @cached_property
    def views(self) -> list[ViewFit]:
        """The statistics of each view. Read it only after the last `add_frame`."""
        return [ViewFit(frames) for frames in self._frames_by_view]

    def count_mismatched_views(self) -> int:
        """Return the number of views whose depth maps contradict the tracks, their visibility or the camera."""
        return sum(bool(view.depth_problem) or view.has_visibility_problem for view in self.views)

    def is_worse_than(self, other: DepthFit, margin: float) -> bool:
        """Return whether, in most views, the error is over three times that of `other` plus `margin` pixel widths."""
        results = [
            view.error > 3 * other_view.error + margin
            for view, other_view in zip(self.views, other.views, strict=True)
            if view.error is not None and other_view.error is not None
        ]
        return sum(results) > len(results) / 2
