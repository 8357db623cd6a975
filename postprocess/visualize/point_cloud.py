"""Fusing one frame's depth maps into a coloured point cloud."""

import math
from dataclasses import dataclass

import numpy as np

from mvkubric.common.arrays import Floats, Pixels
from mvkubric.postprocess.read.reader import Trial

MAX_POINT_COUNT = 400_000
MAX_RADIUS = 16  # In scene units. Only the dome is farther from the origin, and it would occlude the scene.


@dataclass(frozen=True, eq=False)
class PointCloud:
    """The depth maps of all selected views at one frame.

    Attributes:
        points: World positions in float32, (points, 3).
        colours: 8-bit RGB, (points, 3).
        images: Each view's RGB image, subsampled as its depth map was.
    """

    points: Floats
    colours: Pixels
    images: list[Pixels]


def fuse_depth_maps(trial: Trial, frame_index: int) -> PointCloud:
    """Return up to about `MAX_POINT_COUNT` points at `frame_index`, an index into the trial's selected frames."""
    frame = trial.frames[frame_index]
    points = []
    colours = []
    images = []
    for view, camera in zip(trial.views, trial.cameras, strict=True):
        stride = math.ceil(math.sqrt(math.prod(camera.size) * len(trial.views) / MAX_POINT_COUNT))
        image = trial.read_frame("img", view, frame)[::stride, ::stride, :3]
        depth = trial.read_frame("depth", view, frame)[::stride, ::stride] / trial.metadata.depth.scale
        u, v = camera.get_pixel_centres()
        positions = camera.unproject(u[::stride], v[::stride], depth, frame_index)
        mask = (depth > 0) & (np.linalg.norm(positions, axis=2) < MAX_RADIUS)
        points.append(positions[mask])
        colours.append(image[mask])
        images.append(image)
    return PointCloud(np.concatenate(points).astype(np.float32), np.concatenate(colours), images)
