"""Reads and checks a trial using only MV-Kubric's dataset card. It imports nothing from mvkubric."""

from dataclasses import dataclass, field

import numpy as np
import yaml
from PIL import Image

FLOOR_TOLERANCE = 0.002  # Scene units: two steps of the depth code.


def read_metadata(trial_directory):
    """Return the values in the trial's `metadata.yaml`."""
    return yaml.safe_load((trial_directory / "metadata.yaml").read_bytes())


def read_view(trial_directory, view_name):
    """Return a view's (3, 3) intrinsics, (4, 4) extrinsics and (frames, height, width) z-depth in scene units."""
    metadata = read_metadata(trial_directory)
    intrinsics = np.array(metadata["intrinsic_matrices"][view_name])
    extrinsics = np.array(metadata["extrinsic_matrices"][view_name])
    codes = np.array([Image.open(path) for path in sorted((trial_directory / "depth" / view_name).iterdir())])
    height = metadata["camera_heights"][view_name]
    width = metadata["camera_widths"][view_name]
    assert codes.shape == (metadata["n_frames"], height, width)
    return intrinsics, extrinsics, codes / metadata["depth"]["scale"]


def unproject_depth(intrinsics, extrinsics, depth):
    """Return the (height, width, 3) world positions of the pixel centres of a (height, width) z-`depth` map."""
    rows, columns = np.indices(depth.shape) + 0.5
    x = (columns - intrinsics[0, 2]) / intrinsics[0, 0]
    y = (rows - intrinsics[1, 2]) / intrinsics[1, 1]
    camera_points = np.stack([x, y, np.ones(depth.shape)], axis=-1) * depth[..., None]
    return (camera_points - extrinsics[:3, 3]) @ extrinsics[:3, :3]


@dataclass
class _TrackMeasurements:
    """How the tracks lie against the depth maps.

    Attributes:
        is_hidden_in_front: For each hidden point in an image, whether it is in front of the depth map.
        distances_behind: For each visible point, its distance behind its farthest adjacent pixel, over its depth.
        residuals: For each visible point away from silhouettes, the map's depth less its own, in pixel widths.
    """

    is_hidden_in_front: list = field(default_factory=list)
    distances_behind: list = field(default_factory=list)
    residuals: list = field(default_factory=list)

    def add_frame(self, intrinsics, extrinsics, depth, positions, visible):
        camera_points = positions @ extrinsics[:3, :3].T + extrinsics[:3, 3]
        z = camera_points[:, 2]
        pixels = (camera_points @ intrinsics.T)[:, :2] / z[:, None]
        is_inside = (z > 0) & (pixels >= 0).all(axis=1) & (pixels < depth.shape[::-1]).all(axis=1)
        assert not visible[~is_inside].any()

        is_hidden = is_inside & ~visible
        columns, rows = pixels[is_hidden].astype(int).T
        self.is_hidden_in_front += list(depth[rows, columns] > z[is_hidden])

        z = z[visible]
        nearest_depths, interpolated_depths = _interpolate_depth(depth, pixels[visible])
        self.distances_behind += list(1 - nearest_depths.max(axis=0) / z)
        pixel_widths = z / intrinsics[0, 0]
        is_smooth = np.ptp(nearest_depths, axis=0) < 4 * pixel_widths
        self.residuals += list(((interpolated_depths - z) / pixel_widths)[is_smooth])


def _interpolate_depth(depth, pixels):
    """Return the four nearest depths, (4, points), and their bilinear interpolation, at (points, 2) `pixels`."""
    padded_depth = np.pad(depth, 1, "edge")
    columns, rows = (pixels + 0.5).astype(int).T
    x, y = ((pixels + 0.5) % 1).T
    nearest_depths = np.array([padded_depth[rows + down, columns + right] for down in (0, 1) for right in (0, 1)])
    weights = [(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y]
    return nearest_depths, (nearest_depths * weights).sum(axis=0)


def _assert_opaque_image(path, size):
    with Image.open(path) as image:
        assert image.mode == "RGBA"
        assert image.size == size
        assert np.asarray(image)[..., 3].min() == 255


def _assert_floor_at_zero(intrinsics, extrinsics, depth):
    heights = unproject_depth(intrinsics, extrinsics, depth)[..., 2]
    assert heights.min() > -FLOOR_TOLERANCE, "a pixel is below z = 0"
    assert np.mean(abs(heights) < FLOOR_TOLERANCE) > 0.05, "the floor is not at z = 0"


def assert_trial_matches_card(trial_directory):
    """Assert that a loose trial with static cameras has the card's formats, and that its files are consistent."""
    metadata = read_metadata(trial_directory)
    arrays = dict(np.load(trial_directory / "pose3d.npz"))
    (positions,) = arrays["pose"]
    (visible,) = arrays["vis"]
    assert positions.dtype == np.float64
    assert visible.dtype == bool
    assert visible.shape == (metadata["n_frames"], len(set(arrays["keypoints"])), metadata["num_cameras"])
    assert np.ptp(positions, axis=0).any(axis=1).all(), "a track does not move"

    measurements = _TrackMeasurements()
    for column, view_name in enumerate(sorted(metadata["intrinsic_matrices"])):
        intrinsics, extrinsics, depths = read_view(trial_directory, view_name)
        for frame, depth in enumerate(depths):
            _assert_opaque_image(trial_directory / "img" / view_name / f"img{frame:06d}.png", depth.shape[::-1])
            _assert_floor_at_zero(intrinsics, extrinsics, depth)
            measurements.add_frame(intrinsics, extrinsics, depth, positions[frame], visible[frame, :, column])

    # Except at silhouettes, a hidden point is behind the depth map, and a visible one is on it.
    assert np.mean(measurements.is_hidden_in_front) < 0.15
    assert abs(np.median(measurements.residuals)) < 0.1
    if metadata["visibility_rule"] == "exact":
        assert np.median(np.abs(measurements.residuals)) < 0.1
    else:
        # Kubric's rule allows 1% along the ray. In z, the ray's change of direction over half a pixel adds to that.
        assert max(measurements.distances_behind) < 0.01 + 0.5 / intrinsics[0, 0]
