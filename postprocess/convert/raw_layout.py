"""The raw multi-view Kubric layout that MVTracker released: converting its cameras, and reading a scene."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import imagecodecs
import numpy as np
from PIL import Image

from mvkubric.common.arrays import Bools, Floats, Pixels
from mvkubric.common.errors import InvalidFileError
from mvkubric.scene_specs.cameras.poses import (
    convert_matrices_to_quaternions,
    convert_quaternions_to_matrices,
    make_rigid_transforms,
)
from mvkubric.scene_specs.cameras.projection import TO_BLENDER_AXES, Camera
from mvkubric.scene_specs.recipe.schema import VisibilityRule

RAW_SPLITS = {"train": "train", "val": "validation", "test": "test"}  # The directory name of each of our splits.
INVALID_RAY_DEPTH = 1e10  # Kubric's value where a ray hits nothing.
MAX_RAY_DEPTH = 1000  # In scene units. MVTracker discards larger depths too.
MAX_REPROJECTION_ERROR = 0.05  # In pixels.
DEFAULT_FRAME_RATE = 12


@dataclass(frozen=True, eq=False)
class RawView:
    """One `view_<number>` directory of a raw scene.

    Attributes:
        number: The number in the directory's name.
        camera: The camera, in our conventions.
        visible: (frames, points), the negation of the raw `occlusion`.
        fps: Frames per second.
        visibility_rule: The rule that decided `visible`.
        frame_paths: The image file and the depth file of each frame.
    """

    number: int
    camera: Camera
    visible: Bools
    fps: float
    visibility_rule: VisibilityRule
    frame_paths: list[tuple[Path, Path]]

    def read_frames(self) -> Iterator[tuple[Pixels, Floats]]:
        """Yield each frame's opaque RGBA image (height, width, 4) and z-depth (height, width), 0 where invalid."""
        ray_lengths = self.camera.get_ray_lengths(*self.camera.get_pixel_centres())
        for image_path, depth_path in self.frame_paths:
            image = _read_image(image_path, self.camera.size)
            ray_depth = _read_ray_depth(depth_path, self.camera.size)
            yield image, ray_depth / ray_lengths


def make_kubric_camera(camera: Camera) -> dict[str, Floats]:
    """Return `camera` as Kubric's metadata describes it: camera to world, in Blender's axes.

    Returns:
        `K` (3, 3), normalised by the image size; `R` (4, 4), the first frame's pose; `positions` (frames, 3); and
        `quaternions` (frames, 4), scalar first.
    """
    poses = np.linalg.inv(camera.extrinsics) @ TO_BLENDER_AXES
    return {
        "K": camera.intrinsics / _get_intrinsics_scale(camera.size) @ TO_BLENDER_AXES[:3, :3],
        "R": poses[0],
        "positions": poses[:, :3, 3],
        "quaternions": convert_matrices_to_quaternions(poses[:, :3, :3]),
    }


def read_raw_scene(scene_directory: Path) -> tuple[Floats, list[RawView]]:
    """Return the tracks (frames, points, 3) of a raw scene, and its views in numeric order.

    Raises:
        InvalidFileError: A file is missing, unreadable, or inconsistent with another.
    """
    view_paths = _find_numbered_paths(scene_directory, r"view_(\d+)")
    view_directories = {number: path for number, path in view_paths.items() if path.is_dir()}
    if not view_directories:
        raise InvalidFileError(str(scene_directory), "has no views")
    tracks = _read_tracks(scene_directory / "tracks_3d.npz")
    return tracks, [_read_view(number, directory, tracks) for number, directory in view_directories.items()]


def _get_intrinsics_scale(size: tuple[int, int]) -> Floats:
    """Return the factors (3, 1) from the rows of Kubric's normalised `K` to pixels."""
    width, height = size
    return np.array([[width], [height], [1]], float)


def _parse_kubric_camera(metadata: Mapping[str, Any], frame_count: int) -> Camera:
    width, height = map(int, metadata["metadata"]["resolution"])
    kubric_camera = metadata["camera"]
    positions = np.broadcast_to(np.array(kubric_camera["positions"], float), (frame_count, 3))
    rotations = convert_quaternions_to_matrices(np.array(kubric_camera["quaternions"], float))
    poses = make_rigid_transforms(rotations, positions)
    intrinsics = np.array(kubric_camera["K"], float) * _get_intrinsics_scale((width, height)) @ TO_BLENDER_AXES[:3, :3]
    intrinsics += 0.0  # Turns -0.0 into 0.0.
    return Camera((width, height), intrinsics, np.linalg.inv(poses @ TO_BLENDER_AXES))


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    """Raise an `InvalidFileError` for `path` if it is missing or the block fails."""
    if not path.is_file():
        raise InvalidFileError(str(path), "is missing")
    try:
        yield
    except Exception as error:  # Decoders raise many exception types for corrupt data.
        raise InvalidFileError.from_read_error(str(path), error) from None


def _find_numbered_paths(directory: Path, pattern: str) -> dict[int, Path]:
    """Return the entries whose names match `pattern`, by the number in its first group, in numeric order."""
    paths: dict[int, Path] = {}
    for path in sorted(directory.iterdir()):
        match = re.fullmatch(pattern, path.name, re.IGNORECASE)
        if match is None:
            continue
        number = int(match[1])
        if number in paths:
            raise InvalidFileError(str(path), f"has the same number as {paths[number].name}; remove one of them")
        paths[number] = path
    return dict(sorted(paths.items()))


def _read_tracks(path: Path) -> Floats:
    with _translate_read_errors(path), np.load(path) as arrays:
        tracks: Floats = arrays["tracks_3d"].astype(float)
        if tracks.ndim != 3 or tracks.shape[2] != 3 or tracks.size == 0:
            raise ValueError(f"tracks_3d has shape {tracks.shape}; it must be (frames, points, 3) and not empty")
        if not np.isfinite(tracks).all():
            raise ValueError("tracks_3d has values that are not finite")
    return tracks


def _read_visibility(path: Path, camera: Camera, tracks: Floats) -> Bools:
    with _translate_read_errors(path), np.load(path) as arrays:
        visible: Bools = ~arrays["occlusion"].astype(bool)
        pixels, _ = camera.project_tracks(tracks)
        errors = abs(pixels - arrays["tracks_2d"])[visible]
        if not (errors < MAX_REPROJECTION_ERROR).all():
            raise ValueError(
                f"tracks_2d is up to {errors.max():.3g} pixels from the projection of tracks_3d.npz by this view's "
                f"camera; the limit is {MAX_REPROJECTION_ERROR}"
            )
    return visible


def _list_frame_paths(view_directory: Path, frame_count: int) -> list[tuple[Path, Path]]:
    image_paths = _find_numbered_paths(view_directory, r"rgba_(\d+)\.png")
    depth_paths = _find_numbered_paths(view_directory, r"depth_(\d+)\.tiff?")
    if image_paths.keys() != depth_paths.keys() or len(image_paths) != frame_count:
        raise InvalidFileError(
            str(view_directory),
            f"has {len(image_paths)} images and {len(depth_paths)} depth maps for {frame_count} frames; "
            "each frame needs one of each with the same number",
        )
    return [(image_paths[number], depth_paths[number]) for number in image_paths]


def _read_view(number: int, view_directory: Path, tracks: Floats) -> RawView:
    metadata_path = view_directory / "metadata.json"
    with _translate_read_errors(metadata_path):
        metadata = json.loads(metadata_path.read_bytes())
        camera = _parse_kubric_camera(metadata, len(tracks))
        fps = float(metadata["metadata"].get("frame_rate", DEFAULT_FRAME_RATE))
        if not 0 < fps < np.inf:
            raise ValueError(f"frame_rate is {fps}; it must be positive and finite")
        rule = metadata["metadata"].get("visibility_rule", "kubric")
        if rule not in get_args(VisibilityRule):
            raise ValueError(f"visibility_rule is {rule!r}; it must be one of {get_args(VisibilityRule)}")
    visible = _read_visibility(view_directory / "tracks_2d.npz", camera, tracks)
    return RawView(number, camera, visible, fps, rule, _list_frame_paths(view_directory, len(tracks)))


def _read_image(path: Path, size: tuple[int, int]) -> Pixels:
    with _translate_read_errors(path), Image.open(path) as image:
        if image.size != size:
            raise ValueError(f"its size is {image.size}, but the resolution in metadata.json is {size}")
        return np.asarray(image.convert("RGB").convert("RGBA"))


def _read_ray_depth(path: Path, size: tuple[int, int]) -> Floats:
    """Return the distance along each pixel's ray, (height, width), 0 where invalid."""
    width, height = size
    with _translate_read_errors(path):
        ray_depth: Floats = imagecodecs.tiff_decode(path.read_bytes()).squeeze()
        if ray_depth.shape != (height, width) or ray_depth.dtype.kind != "f":
            raise ValueError(f"it holds {ray_depth.dtype} {ray_depth.shape}; it must hold floats {(height, width)}")
    return np.where(ray_depth < MAX_RAY_DEPTH, ray_depth, 0)
