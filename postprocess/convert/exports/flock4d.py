"""Flock4D: VLBM's frames, with one annotation file whose 3D tracks are in camera coordinates."""

from pathlib import Path

from mvkubric.postprocess.convert.exports.clip import SENSOR_WIDTH, read_clip, write_json
from mvkubric.postprocess.convert.exports.format import ExportFormat, get_sequence_name
from mvkubric.postprocess.convert.exports.vlbm import FLOAT16_NOTES, make_annotations, write_frames
from mvkubric.postprocess.format.frames import get_frame_path
from mvkubric.postprocess.format.trial_writer import save_arrays
from mvkubric.postprocess.read.reader import Trial

README = f"""\
# Flock4D

`<split>/<sequence>/` is one view of one scene.

| File | Content |
|---|---|
| `rgbs/rgb_00000.jpg` | RGB |
| `depths/depth_00000.npz` | `depth` (H, W) |
| `depths/depth_00000.png` | The same times 1000, in 16 bits. Flock4D's card lists the first file and opens this one |
| `annotations.npz` | `trajs_2d` (T, N, 2); `trajs_3d` (T, N, 3) in each frame's **camera** coordinates, with negative z behind it; `visibilities` (T, N), 1 if visible; `intrinsics` (T, 3, 3); `extrinsics` (T, 4, 4) |
| `scene_info.json` | Sensor and focal length in millimetres |

{FLOAT16_NOTES}"""


def _write_sequence(trial: Trial, directory: Path) -> None:
    clip = read_clip(trial)
    write_frames(clip, directory)
    for frame in trial.frames:
        depth_png = trial.files.read_file(get_frame_path("depth", trial.views[0], frame))
        (directory / "depths" / f"depth_{frame:05d}.png").write_bytes(depth_png)
    save_arrays(directory / "annotations.npz", make_annotations(clip, clip.compute_camera_positions()))

    sensor_height = clip.focal_length * clip.camera.size[1] / clip.camera.intrinsics[1, 1]
    scene_info = {
        "sensor_width": SENSOR_WIDTH,
        "sensor_height": round(sensor_height, 6),
        "focal_length": clip.focal_length,
        "assets": [],
        "character": [],
    }
    write_json(directory / "scene_info.json", scene_info)


def _get_sequence_path(trial: Trial) -> str:
    return f"{trial.key.split}/{get_sequence_name(trial, digit_count=4)}"


FORMAT = ExportFormat(README, _get_sequence_path, _write_sequence)
