"""The layout of CoTracker3_Kubric."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mvkubric.common.arrays import Ints
from mvkubric.postprocess.convert.exports.clip import SENSOR_WIDTH, Clip, make_directory, read_clip
from mvkubric.postprocess.convert.exports.format import ExportFormat, get_sequence_name
from mvkubric.postprocess.convert.raw_layout import make_kubric_camera
from mvkubric.postprocess.format.frames import encode_png
from mvkubric.postprocess.format.trial_writer import save_arrays
from mvkubric.postprocess.read.reader import Trial

MAX_DEPTH_CODE = 65535
README = """\
# CoTracker3's Kubric

`<split>/<sequence>/` is one view of one scene. Give a split's directory to co-tracker's `KubricMovifDataset` as its
`data_root`. Its defaults expect 120 frames of at least 512x384.

| File | Content |
|---|---|
| `frames/000.png` | RGB |
| `depths/000.npy` | z (H, W) in float32; 0 is invalid |
| `<sequence>.npy` | The pickled dict below. If NumPy 2 wrote it, read it with NumPy 1.26 or later |
| `<sequence>_trajs_2d.npy`, `<sequence>_visibility.npy` | Its `coords` and `visibility` |
| `<sequence>_with_rank.npz` | `extrinsics` (T, 3, 4), world to camera in OpenCV's axes, and `shared_intrinsics` |

| Key | Content |
|---|---|
| `coords` | (N, T, 2) in pixels; the first pixel's centre is at (0.5, 0.5) |
| `visibility` | (N, T), **true if occluded**, outside the image or behind the camera |
| `coords_depth` | (N, T), distance from the camera. It has no sign, so a point behind the camera lifts to its mirror image |
| `coords_world` | (N, T, 3), which is unambiguous. The original dataset lacks it |
| `depth` | (T, H, W, 1) uint16 **distance along the ray**, from 0 to 65535 over `metadata["depth_range"]` |
| `segmentations` | (T, H, W, 1), if the dataset has that layer; 0 is the background |
| `camera` | `positions`, and `quaternions` scalar first, camera to world in Blender's axes; the focal length and sensor width in millimetres |
"""


def _write_frames(clip: Clip, directory: Path) -> None:
    image_directory = make_directory(directory / "frames")
    depth_directory = make_directory(directory / "depths")
    last_frame = len(clip.trial.frames) - 1
    digit_count = max(len(str(last_frame)), 3)  # The loader sorts names as text.
    for frame, (image, depth) in enumerate(zip(clip.read_images(), clip.read_depths(), strict=True)):
        stem = f"{frame:0{digit_count}d}"
        (image_directory / f"{stem}.png").write_bytes(encode_png(image))
        np.save(depth_directory / f"{stem}.npy", depth)


def _encode_ray_depths(clip: Clip) -> tuple[Ints, float]:
    """Return the codes (frames, height, width, 1) and the distance of the largest. Code 0 is 0, the invalid depth."""
    max_distance = max(float(depth.max()) for depth in clip.read_ray_depths()) or 1
    width, height = clip.camera.size
    codes = np.empty((len(clip.trial.frames), height, width, 1), np.uint16)
    for frame, depth in enumerate(clip.read_ray_depths()):
        codes[frame, ..., 0] = np.rint(depth / max_distance * MAX_DEPTH_CODE)
    return codes, max_distance


def _transpose_to_track_major(values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    return np.ascontiguousarray(values.swapaxes(0, 1), dtype)


def _make_labels(clip: Clip) -> dict[str, Any]:
    depth_codes, max_distance = _encode_ray_depths(clip)
    width, height = clip.camera.size
    distances = np.linalg.norm(clip.compute_camera_positions(), axis=2)
    labels = {
        "coords": _transpose_to_track_major(clip.pixels, np.float32),
        "visibility": _transpose_to_track_major(~clip.visible, bool),
        "coords_depth": _transpose_to_track_major(distances, np.float32),
        "coords_world": _transpose_to_track_major(clip.world_positions, np.float32),
        "depth": depth_codes,
        "camera": {
            **make_kubric_camera(clip.camera),
            "focal_length": clip.focal_length,
            "sensor_width": SENSOR_WIDTH,
            "field_of_view": 2 * float(np.arctan(SENSOR_WIDTH / 2 / clip.focal_length)),
        },
        "metadata": {"height": height, "width": width, "depth_range": np.array([0.0, max_distance])},
    }
    if "segmentation" in clip.trial.metadata.layers:
        instance_ids = clip.trial.segmentation()[0, ..., None]
        labels["segmentations"] = instance_ids.astype(np.min_scalar_type(instance_ids.max()))
    return labels


def _write_sequence(trial: Trial, directory: Path) -> None:
    clip = read_clip(trial)
    clip.validate_centred_intrinsics("cotracker3")
    _write_frames(clip, directory)
    labels = _make_labels(clip)
    name = directory.name
    np.save(directory / f"{name}.npy", np.array(labels))
    np.save(directory / f"{name}_trajs_2d.npy", labels["coords"])
    np.save(directory / f"{name}_visibility.npy", labels["visibility"])
    camera_arrays = {"extrinsics": clip.camera.extrinsics[:, :3], "shared_intrinsics": clip.camera.intrinsics}
    save_arrays(directory / f"{name}_with_rank.npz", camera_arrays)


def _get_sequence_path(trial: Trial) -> str:
    return f"{trial.key.split}/{get_sequence_name(trial, digit_count=4)}"


FORMAT = ExportFormat(README, _get_sequence_path, _write_sequence)
