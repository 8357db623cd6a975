"""Checks a trial's images: that each is opaque and not blank, and that it shows what its view's depth map shows."""

import math
from collections.abc import Sequence

import numpy as np

from mvkubric.common.arrays import Bools, Floats, Pixels
from mvkubric.postprocess.format.frames import get_frame_directory, get_frame_path
from mvkubric.postprocess.read.reader import Trial
from mvkubric.postprocess.verify.faults import FaultLog
from mvkubric.scene_specs.cameras.view_names import get_view_name

THUMBNAIL_SIZE = 32  # The most pixels that are sampled along each axis.
MAX_UNIFORM_RANGE = 1  # 8-bit levels within a channel of a uniform image.
NOISE_LEVELS = 3  # 8-bit levels by which render noise can lift a black pixel.
MIN_STATIC_CONTENT = 0.05  # The fraction of pixels, in the same view, that cannot vanish from one frame to the next.
MIN_SHARED_CONTENT = 0.5  # The fraction of pixels, in every other view, that one view cannot lack.

EDGE_FRAME_COUNT = 6
EDGE_ROW_COUNT = 48
MIN_DEPTH_STEP = 0.08  # The relative change of depth between two pixels that counts as an edge.
MIN_EDGE_CORRELATION = 0.15


class ImageCheck:
    """Takes the images of the whole `trial` one at a time, and then reports the faults."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._edge_frame_stride = math.ceil(trial.metadata.n_frames / EDGE_FRAME_COUNT)
        # Of the images that are not uniform: (pixels, 3) samples, by view and then by frame.
        self._thumbnails: list[dict[int, Pixels]] = [{} for _ in trial.views]
        self._uniform_colours: dict[tuple[int, int], Pixels] = {}
        self._transparent_frames: list[tuple[int, int]] = []
        self._edges: dict[tuple[int, int], Floats] = {}

    def add_frame(self, view: int, frame: int, image: Pixels, depth: Floats | None) -> None:
        """Measure the (height, width, 4) `image` of one view and frame, and its `depth` map if that is readable."""
        if image[..., 3].min() < 255:
            self._transparent_frames.append((view, frame))
        row_stride, column_stride = (math.ceil(length / THUMBNAIL_SIZE) for length in image.shape[:2])
        thumbnail = image[::row_stride, ::column_stride, :3].reshape(-1, 3).copy()
        if _is_uniform(thumbnail) and _is_uniform(image):
            self._uniform_colours[view, frame] = thumbnail[0]
            return
        self._thumbnails[view][frame] = thumbnail
        if depth is not None and frame % self._edge_frame_stride == 0:
            self._edges[view, frame] = _compute_edges(image, depth)

    def report_faults(self, consistent_views: Sequence[int], empty_views: Sequence[int], log: FaultLog) -> None:
        """Add the faults to `log`.

        Args:
            consistent_views: The views whose depth maps fit their cameras.
            empty_views: The views that see none of the scene, and so may be uniform.
            log: Receives the faults.
        """
        for view, frame in self._transparent_frames:
            log.add_fault(get_frame_path("img", view, frame), "is not opaque")
        for (view, frame), colour in self._uniform_colours.items():
            if view not in empty_views and self._is_blank(view, frame, colour):
                log.add_fault(get_frame_path("img", view, frame), f"is blank: every pixel is RGB {colour.tolist()}")
        self._report_swapped_views(consistent_views, log)

    def _is_blank(self, view: int, frame: int, colour: Pixels) -> bool:
        """Return whether a uniform image is unlike the trial's others. In a night scene, a black one may not be."""
        thumbnails = self._thumbnails[view]
        if thumbnails:
            nearest_frames = sorted(thumbnails, key=lambda other_frame: abs(other_frame - frame))[:2]
            masks = [_find_content(thumbnails[other_frame], colour) for other_frame in nearest_frames]
            return bool(np.all(masks, axis=0).mean() > MIN_STATIC_CONTENT)
        return all(
            _find_content(np.concatenate(list(other_thumbnails.values())), colour).mean() > MIN_SHARED_CONTENT
            for other_thumbnails in self._thumbnails
            if other_thumbnails
        )

    def _report_swapped_views(self, views: Sequence[int], log: FaultLog) -> None:
        """Report the views whose image edges correlate far better with another view's depth edges than their own."""
        frames = [frame for frame in self._trial.frames if all((view, frame) in self._edges for view in views)]
        if not frames or len({self._trial.cameras[view].size for view in views}) != 1:
            return
        edges = np.array([np.hstack([self._edges[view, frame] for frame in frames]) for view in views])
        edges -= edges.mean(axis=2, keepdims=True)
        edges /= np.linalg.norm(edges, axis=2, keepdims=True) + 1e-9
        image_edges, depth_edges = edges.swapaxes(0, 1)
        for index, correlations in enumerate(image_edges @ depth_edges.T):
            if correlations.max() > max(2 * correlations[index], MIN_EDGE_CORRELATION):
                other_view_name = get_view_name(views[correlations.argmax()])
                log.add_fault(get_frame_directory("img", views[index]), f"shows what {other_view_name} sees")


def _is_uniform(pixels: Pixels) -> bool:
    return all(np.ptp(pixels[..., channel]) <= MAX_UNIFORM_RANGE for channel in range(3))


def _find_content(thumbnail: Pixels, colour: Pixels) -> Bools:
    """Return which of the (pixels, 3) samples in `thumbnail` differ from `colour` by more than noise."""
    return np.asarray((abs(thumbnail.astype(int) - colour) > NOISE_LEVELS).any(axis=1))


def _compute_edges(image: Pixels, depth: Floats) -> Floats:
    """Return (2, samples): along some rows, the colour contrast between adjacent pixels, and 1 where depth steps."""
    rows = slice(None, None, math.ceil(len(depth) / EDGE_ROW_COUNT))
    colour_steps = abs(np.diff(image[rows, :, :3].astype(np.float32), axis=1)).max(axis=2)
    is_depth_edge = abs(np.diff(depth[rows], axis=1)) > MIN_DEPTH_STEP * depth[rows, 1:]
    return np.array([np.sqrt(colour_steps).ravel(), is_depth_edge.ravel()], np.float32)
