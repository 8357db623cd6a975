"""One view of a trial, with the tracks, images and depth maps that the formats are written from."""

import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mvkubric.common.arrays import Bools, Floats, Ints, Pixels
from mvkubric.common.errors import MvkubricError
from mvkubric.postprocess.read.reader import Trial
from mvkubric.scene_specs.cameras.projection import Camera

JPEG_QUALITY = 95
SENSOR_WIDTH = 32.0  # In millimetres, as in Kubric. Only the ratio of the focal length to it matters.
UNKNOWN_INSTANCE_ID = -1


@dataclass(frozen=True, eq=False)
class Clip:
    """One view of a trial.

    Attributes:
        trial: The trial, with this view selected.
        camera: The view's camera.
        world_positions: (frames, tracks, 3), in scene units.
        pixels: The pinhole projection, (frames, tracks, 2). It is mirrored for a point behind the camera.
        visible: (frames, tracks).
        instance_ids: (tracks,). `UNKNOWN_INSTANCE_ID` if the trial has no side files.
    """

    trial: Trial
    camera: Camera
    world_positions: Floats
    pixels: Floats
    visible: Bools
    instance_ids: Ints

    @property
    def focal_length(self) -> float:
        """The focal length in millimetres, on a sensor of `SENSOR_WIDTH`."""
        return float(self.camera.intrinsics[0, 0] / self.camera.size[0] * SENSOR_WIDTH)

    def compute_camera_positions(self) -> Floats:
        """Return the tracks in each frame's camera coordinates, (frames, tracks, 3), with z forward."""
        rotations = self.camera.extrinsics[:, :3, :3]
        translations = self.camera.extrinsics[:, None, :3, 3]
        positions: Floats = self.world_positions @ rotations.transpose(0, 2, 1) + translations
        return positions

    def validate_centred_intrinsics(self, format_name: str) -> None:
        """Refuse a camera that the readers of `format_name` cannot rebuild from its focal length alone."""
        (fx, _, cx), (_, fy, cy), _ = self.camera.intrinsics
        width, height = self.camera.size
        if not np.allclose((fx, 2 * cx, 2 * cy), (fy, width, height), rtol=1e-6):
            raise MvkubricError(
                f"{format_name} needs square pixels and a centred principal point, but camera {self.trial.views[0]} "
                f"of {self.trial.key} has fx={fx:g}, fy={fy:g}, cx={cx:g} and cy={cy:g} at {width}x{height}; "
                "choose --format vlbm, flock4d, wai or tapvid3d"
            )

    def read_frames(self, kind: str) -> Iterator[NDArray[Any]]:
        """Yield each frame's pixels of `kind`, such as "img", as they are stored."""
        for frame in self.trial.frames:
            yield self.trial.read_frame(kind, self.trial.views[0], frame)

    def read_images(self) -> Iterator[Pixels]:
        """Yield each frame's RGB image, (height, width, 3)."""
        for rgba in self.read_frames("img"):
            yield rgba[..., :3]

    def encode_jpegs(self) -> Iterator[bytes]:
        """Yield each frame's image as a JPEG file without chroma subsampling."""
        for image in self.read_images():
            buffer = io.BytesIO()
            Image.fromarray(image).save(buffer, "jpeg", quality=JPEG_QUALITY, subsampling=0)
            yield buffer.getvalue()

    def read_depths(self) -> Iterator[Floats]:
        """Yield each frame's z-depth in float32, (height, width), 0 where invalid."""
        scale = np.float32(self.trial.metadata.depth.scale)
        for codes in self.read_frames("depth"):
            yield codes / scale

    def read_ray_depths(self) -> Iterator[Floats]:
        """Yield each frame's distance along the ray in float32, (height, width), 0 where invalid."""
        ray_lengths = self.camera.get_ray_lengths(*self.camera.get_pixel_centres()).astype(np.float32)
        for depth in self.read_depths():
            yield depth * ray_lengths


def read_clip(trial: Trial, drop_invisible: bool = False) -> Clip:
    """Return a clip with all surface points, or with the moving points of a trial that has no side files.

    Args:
        trial: A trial with one view selected.
        drop_invisible: Whether to omit the tracks that the view never sees.

    Raises:
        MvkubricError: The clip would have no tracks.
    """
    if trial.has_side_files:
        tracks = trial.surface_tracks()
        instance_ids = tracks.names.astype(np.int32)
    else:
        tracks = trial.tracks()
        instance_ids = np.full(len(tracks.names), UNKNOWN_INSTANCE_ID, np.int32)
    if len(instance_ids) == 0:
        raise MvkubricError(f"{trial.key} has no tracks to export; leave it out with --scenes")

    positions = tracks.positions
    visible = tracks.visible[..., 0]
    if drop_invisible:
        mask = visible.any(axis=0)
        if not mask.any():
            raise MvkubricError(
                f"camera {trial.views[0]} of {trial.key} sees no tracks, and this format holds only those that it "
                "sees; leave it out with --cameras or --scenes"
            )
        positions = positions[:, mask]
        visible = visible[:, mask]
        instance_ids = instance_ids[mask]

    (camera,) = trial.cameras
    pixels, _ = camera.project_tracks(positions)
    return Clip(trial, camera, positions, pixels, visible, instance_ids)


def write_json(path: Path, values: Mapping[str, object]) -> None:
    """Write `values` to `path` as JSON, with NumPy arrays as lists."""
    path.write_text(json.dumps(values, default=lambda array: array.tolist()), "utf-8")


def make_directory(path: Path) -> Path:
    """Create the directory `path` and its parents, and return it."""
    path.mkdir(parents=True, exist_ok=True)
    return path
