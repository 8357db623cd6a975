"""VLBM: a directory of JPEG images and float16 arrays for each sequence."""

from pathlib import Path

import numpy as np

from mvkubric.common.arrays import Bools, Floats
from mvkubric.postprocess.convert.exports.clip import Clip, make_directory, read_clip, write_json
from mvkubric.postprocess.convert.exports.format import ExportFormat, get_sequence_name
from mvkubric.postprocess.convert.exports.vlbm_archives import write_archives
from mvkubric.postprocess.format.trial_writer import save_arrays
from mvkubric.postprocess.read.reader import Trial

MAX_FLOAT16 = float(np.finfo(np.float16).max)
FLOAT16_NOTES = """\
All arrays are float16, so pixels past 256 are rounded to a quarter and rotations are not quite orthonormal: cast up before
you invert. `trajs_2d` is the pinhole projection, clipped to +-65504; a point behind the camera is never visible. The first
pixel's centre is at (0.5, 0.5). `extrinsics` take world to camera in OpenCV's axes. Depth is **z**, and 0 is invalid.
"""
README = f"""\
# VLBM

`<split>/<sequence>/` is one view of one scene. `archives/` holds the same directories, 50 to a `.tar.gz`.

| File | Content |
|---|---|
| `rgbs/rgb_00000.jpg` | RGB |
| `depths/depth_00000.npz` | `depth` (H, W) |
| `trajs_2d.npy`, `trajs_3d.npy` | (T, N, 2) in pixels, and (T, N, 3) in the **world** |
| `visibilities.npy` | (T, N), 1 if visible |
| `intrinsics.npy`, `extrinsics.npy` | (T, 3, 3) and (T, 4, 4) |
| `scene_info.json` | `num_frames`, `image_size` (height, width), `num_trajectories`, `source`, `depth_range`, `depth_type` |

{FLOAT16_NOTES}"""


def _convert_to_float16(values: Floats | Bools) -> Floats:
    # Projections of points near the camera's plane exceed the range of float16, and would become infinite.
    return np.clip(values, -MAX_FLOAT16, MAX_FLOAT16).astype(np.float16, order="C")


def write_frames(clip: Clip, directory: Path) -> tuple[float, float]:
    """Write `rgbs/` and `depths/` of `clip` into `directory`, and return the minimum and maximum valid depth."""
    image_directory = make_directory(directory / "rgbs")
    depth_directory = make_directory(directory / "depths")
    min_depth = np.inf
    max_depth = 0.0
    for frame, (jpeg, depth) in enumerate(zip(clip.encode_jpegs(), clip.read_depths(), strict=True)):
        (image_directory / f"rgb_{frame:05d}.jpg").write_bytes(jpeg)
        save_arrays(depth_directory / f"depth_{frame:05d}.npz", {"depth": _convert_to_float16(depth)})
        min_depth = float(depth.min(initial=min_depth, where=depth > 0))
        max_depth = float(depth.max(initial=max_depth))
    return min(min_depth, max_depth), max_depth


def make_annotations(clip: Clip, positions: Floats) -> dict[str, Floats]:
    """Return the float16 track and camera arrays of `clip`, with `positions` (frames, tracks, 3) as `trajs_3d`."""
    annotations: dict[str, Floats | Bools] = {
        "trajs_2d": clip.pixels,
        "trajs_3d": positions,
        "visibilities": clip.visible,
        "intrinsics": np.tile(clip.camera.intrinsics, (len(positions), 1, 1)),
        "extrinsics": clip.camera.extrinsics,
    }
    return {name: _convert_to_float16(array) for name, array in annotations.items()}


def _write_sequence(trial: Trial, directory: Path) -> None:
    clip = read_clip(trial)
    depth_range = write_frames(clip, directory)
    for name, array in make_annotations(clip, clip.world_positions).items():
        np.save(directory / f"{name}.npy", array)

    frame_count, track_count = clip.visible.shape
    width, height = clip.camera.size
    scene_info = {
        "num_frames": frame_count,
        "image_size": (height, width),
        "num_trajectories": track_count,
        "source": "mvkubric",
        "depth_range": depth_range,
        "depth_type": "z",
    }
    write_json(directory / "scene_info.json", scene_info)


def _get_sequence_path(trial: Trial) -> str:
    return f"{trial.key.split}/{get_sequence_name(trial, digit_count=6)}"


FORMAT = ExportFormat(README, _get_sequence_path, _write_sequence, write_aggregate_files=write_archives)
