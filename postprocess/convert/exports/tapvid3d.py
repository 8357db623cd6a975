"""TAPVid-3D: one .npz file for each clip, with the keys that its evaluator reads."""

from pathlib import Path

import numpy as np

from mvkubric.common.arrays import Floats
from mvkubric.postprocess.convert.exports.clip import Clip, read_clip
from mvkubric.postprocess.convert.exports.format import ExportFormat, get_sequence_name
from mvkubric.postprocess.format.trial_writer import save_arrays
from mvkubric.postprocess.read.reader import Trial
from mvkubric.scene_specs.sampling import make_keyed_rng

README = """\
# TAPVid-3D

`<split>/<sequence>.npz` is one view of one scene. It needs no pickle.

| Key | Content |
|---|---|
| `images_jpeg_bytes` | (T) byte strings |
| `tracks_XYZ` | (T, N, 3) in each frame's **camera** coordinates, z forward. Tracks that are never visible are left out |
| `visibility` | (T, N), true if visible |
| `queries_xyt` | (N, 3): x, y and t of a random frame in which the track is visible |
| `fx_fy_cx_cy` | (4) in pixels; the first pixel's centre is at (0.5, 0.5) |
| `extrinsics_w2c` | (T, 4, 4), world to camera in OpenCV's axes |
"""


def _sample_queries(clip: Clip) -> Floats:
    """Return x, y and the frame of each track, (tracks, 3), at a uniformly sampled visible frame."""
    rng = make_keyed_rng("tapvid3d", clip.trial.key.id, clip.trial.views[0])
    visible_frame_ranks = rng.integers(clip.visible.sum(axis=0))
    query_frames = (clip.visible.cumsum(axis=0) > visible_frame_ranks).argmax(axis=0)
    query_pixels = clip.pixels[query_frames, np.arange(len(query_frames))]
    return np.column_stack([query_pixels, query_frames]).astype(np.float32)


def _write_sequence(trial: Trial, path: Path) -> None:
    clip = read_clip(trial, drop_invisible=True)
    (fx, _, cx), (_, fy, cy), _ = clip.camera.intrinsics
    arrays = {
        "images_jpeg_bytes": np.array(list(clip.encode_jpegs())),
        "tracks_XYZ": clip.compute_camera_positions().astype(np.float32),
        "visibility": clip.visible,
        "queries_xyt": _sample_queries(clip),
        "fx_fy_cx_cy": np.array([fx, fy, cx, cy]),
        "extrinsics_w2c": clip.camera.extrinsics,
    }
    save_arrays(path, arrays)


def _get_sequence_path(trial: Trial) -> str:
    return f"{trial.key.split}/{get_sequence_name(trial, digit_count=6)}.npz"


FORMAT = ExportFormat(README, _get_sequence_path, _write_sequence)
