"""Pairwise covisibility of frames by map-anything's rule, which assumes a static scene."""

import numpy as np

from mvkubric.common.arrays import Floats, Ints
from mvkubric.scene_specs.cameras.projection import Camera

LONG_SIDE_PIXELS = 224
PIXEL_STRIDE = 4  # Reprojecting every pixel of every pair would take longer than rendering the scene.
MIN_DEPTH = 0.04
ABSOLUTE_DEPTH_TOLERANCE = 0.1 + 0.1 * np.log(2)
RELATIVE_DEPTH_TOLERANCE = 0.005
MAX_FRAME_COUNT = 2000


def _get_nearest_indices(length: int, ratio: float) -> Ints:
    count = max(round(length / ratio), 1)
    return np.arange(count) * length // count


def resize_depth(depth: Floats) -> Floats:
    """Return `depth`, (height, width), resized by nearest neighbour to a long side of `LONG_SIDE_PIXELS`."""
    height, width = depth.shape
    ratio = max(height, width) / LONG_SIDE_PIXELS
    resized: Floats = depth[_get_nearest_indices(height, ratio)][:, _get_nearest_indices(width, ratio)]
    return resized


def _make_projection_matrices(camera: Camera, width: int, height: int) -> Floats:
    """Return (frames, 4, 4) matrices from the world to (u z, v z, z, 1) in an image resized to `width` x `height`."""
    intrinsics = camera.intrinsics.copy()
    intrinsics[:2, 2] -= 0.5  # map-anything's first pixel is centred at (0, 0).
    intrinsics[0] *= width / camera.size[0]
    intrinsics[1] *= height / camera.size[1]
    matrices = np.tile(np.eye(4), (len(camera.extrinsics), 1, 1))
    matrices[:, :3] = intrinsics @ camera.extrinsics[:, :3]
    return matrices


def compute_covisibility(depths: Floats, camera: Camera) -> Floats:
    """Return a float32 matrix (frames, frames): [i, j] is the fraction of frame i's pixels that match frame j's depth.

    Args:
        depths: The results of `resize_depth`, (frames, height, width).
        camera: The camera at its original resolution.
    """
    frame_count, height, width = depths.shape
    world_to_image = _make_projection_matrices(camera, width, height)
    samples = slice(PIXEL_STRIDE // 2, None, PIXEL_STRIDE)
    rows, columns = np.indices((height, width))[:, samples, samples].reshape(2, -1)
    target_frames = np.arange(frame_count)[:, None]

    covisibility = np.empty((frame_count, frame_count), np.float32)
    for frame, source_depths in enumerate(depths[:, rows, columns]):
        homogeneous = [columns * source_depths, rows * source_depths, source_depths, np.ones(len(source_depths))]
        source_points = np.array(homogeneous, np.float32)[:, source_depths > 0]
        source_to_targets = (world_to_image[:, :3] @ np.linalg.inv(world_to_image[frame])).astype(np.float32)
        x, y, z = (source_to_targets @ source_points).transpose(1, 0, 2)
        u = x / np.maximum(z, MIN_DEPTH)
        v = y / np.maximum(z, MIN_DEPTH)
        is_in_image = (z > MIN_DEPTH) & (u >= 0) & (u < width) & (v >= 0) & (v < height)

        target_rows = np.rint(v.clip(0, height - 1)).astype(int)
        target_columns = np.rint(u.clip(0, width - 1)).astype(int)
        depth_errors = abs(z - depths[target_frames, target_rows, target_columns])
        is_consistent = depth_errors < ABSOLUTE_DEPTH_TOLERANCE + RELATIVE_DEPTH_TOLERANCE * z
        covisibility[frame] = (is_in_image & is_consistent).sum(axis=1) / len(source_depths)
    return covisibility
