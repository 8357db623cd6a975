"""The pinhole camera, and the only definition of our camera conventions.

Extrinsics map world to camera coordinates, with OpenCV's axes (x right, y down, z forward). The world's z points up.
Pixel coordinates (u, v) put the centre of the top left pixel at (0.5, 0.5). Depth is the camera's z, in scene units.
"""

from dataclasses import dataclass

import numpy as np

from mvkubric.common.arrays import Bools, Floats, normalize_vectors

# Between OpenCV's camera axes and Blender's or OpenGL's (x right, y up, z backward). It is its own inverse.
TO_BLENDER_AXES = np.diag([1.0, -1.0, -1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera without distortion.

    Attributes:
        size: The image's width and height in pixels.
        intrinsics: [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels.
        extrinsics: World-to-camera matrices, (frames, 4, 4).
    """

    size: tuple[int, int]
    intrinsics: Floats
    extrinsics: Floats

    @property
    def is_moving(self) -> bool:
        """Whether the extrinsics differ between frames."""
        return bool((self.extrinsics != self.extrinsics[0]).any())

    def get_positions(self) -> Floats:
        """Return the camera's world position in every frame, (frames, 3)."""
        return np.linalg.inv(self.extrinsics)[:, :3, 3]

    def get_position(self, frame: int) -> Floats:
        """Return the camera's world position at `frame`, (3,)."""
        position: Floats = -self.extrinsics[frame, :3, :3].T @ self.extrinsics[frame, :3, 3]
        return position

    def project(self, points: Floats, frame: int) -> tuple[Floats, Floats]:
        """Return the pixel coordinates, (..., 2), and depths, (...), of world `points`, (..., 3), at `frame`.

        A point behind the camera has a negative depth, and meaningless pixel coordinates.
        """
        camera_points = points @ self.extrinsics[frame, :3, :3].T + self.extrinsics[frame, :3, 3]
        depths = camera_points[..., 2]
        nonzero_depths = np.where(depths == 0, 1e-12, depths)
        pixels = camera_points @ self.intrinsics[:2].T / nonzero_depths[..., None]
        return pixels, depths

    def project_tracks(self, tracks: Floats) -> tuple[Floats, Floats]:
        """Return the pixel coordinates, (frames, points, 2), and depths of world `tracks`, (frames, points, 3)."""
        pixels = np.empty((*tracks.shape[:2], 2))
        depths = np.empty(tracks.shape[:2])
        for frame, points in enumerate(tracks):
            pixels[frame], depths[frame] = self.project(points, frame)
        return pixels, depths

    def get_pixel_centres(self) -> tuple[Floats, Floats]:
        """Return u, (width,), and v, (height, 1), of the pixel centres. They broadcast to the image's shape."""
        width, height = self.size
        u = np.arange(0.5, width, dtype=np.float32)
        v = np.arange(0.5, height, dtype=np.float32)[:, None]
        return u, v

    def unproject(self, u: Floats, v: Floats, depths: Floats, frame: int) -> Floats:
        """Return the world points, (..., 3), at pixel coordinates `u` and `v` and at `depths`, which broadcast."""
        directions = np.stack(np.broadcast_arrays(u, v, 1), axis=-1) @ self.get_ray_matrix(frame).T
        points: Floats = self.get_position(frame) + directions * depths[..., None]
        return points

    def is_in_image(self, pixels: Floats, depths: Floats) -> Bools:
        """Return the mask of the points that are in front of the camera and in its image, from `project`'s result."""
        width, height = self.size
        u = pixels[..., 0]
        v = pixels[..., 1]
        return (depths > 0) & (u >= 0) & (v >= 0) & (u < width) & (v < height)

    def get_ray_matrix(self, frame: int) -> Floats:
        """Return the matrix, (3, 3), from (u, v, 1) to a world direction at `frame` whose ray parameter is depth."""
        matrix: Floats = self.extrinsics[frame, :3, :3].T @ np.linalg.inv(self.intrinsics)
        return matrix

    def get_ray_lengths(self, u: Floats, v: Floats) -> Floats:
        """Return the Euclidean distance per unit of depth along the rays through pixel coordinates `u` and `v`."""
        (fx, _, cx), (_, fy, cy), _ = self.intrinsics
        lengths: Floats = np.sqrt(1 + ((u - cx) / fx) ** 2 + ((v - cy) / fy) ** 2)
        return lengths

    def get_blender_pose(self, frame: int) -> Floats:
        """Return the camera-to-world matrix, (4, 4), at `frame`, with Blender's camera axes."""
        pose: Floats = np.linalg.inv(self.extrinsics[frame]) @ TO_BLENDER_AXES
        return pose


def make_centred_intrinsics(size: tuple[int, int], focal_length: float, sensor_width: float) -> Floats:
    """Return the intrinsics, (3, 3), of a camera with square pixels and its principal point at the image's centre.

    Args:
        size: The image's width and height in pixels.
        focal_length: In millimetres.
        sensor_width: The millimetres that the image's width spans.
    """
    width, height = size
    focal_pixels = focal_length / sensor_width * width
    return np.array([[focal_pixels, 0, width / 2], [0, focal_pixels, height / 2], [0, 0, 1]])


def make_look_at_extrinsics(position: Floats, target: Floats) -> Floats:
    """Return the extrinsics, (4, 4), of a camera without roll at world `position`, (3,), aimed at `target`, (3,)."""
    forward = normalize_vectors(target - position)
    right = np.cross(forward, [0.0, 0.0, 1.0])
    # A vertical optical axis leaves the horizontal direction undefined.
    right = normalize_vectors(right) if right.any() else np.array([1.0, 0.0, 0.0])
    down = np.cross(forward, right)
    extrinsics = np.eye(4)
    extrinsics[:3, :3] = [right, down, forward]
    extrinsics[:3, 3] = -extrinsics[:3, :3] @ position
    return extrinsics


def make_camera(size: tuple[int, int], intrinsics: Floats, extrinsics: Floats, frames: int) -> Camera:
    """Return a camera with extrinsics for every frame.

    Args:
        size: The image's width and height in pixels.
        intrinsics: (3, 3), in pixels.
        extrinsics: (frames, 4, 4), or one matrix for a static camera.
        frames: The number of frames.
    """
    return Camera(size, intrinsics, np.broadcast_to(extrinsics, (frames, 4, 4)).copy())
