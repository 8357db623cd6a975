"""The raw multi-view Kubric layout that MVTracker trains on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mvkubric.postprocess.convert.exports.clip import (
    SENSOR_WIDTH,
    UNKNOWN_INSTANCE_ID,
    Clip,
    make_directory,
    read_clip,
    write_json,
)
from mvkubric.postprocess.convert.exports.format import ExportFormat
from mvkubric.postprocess.convert.raw_layout import INVALID_RAY_DEPTH, RAW_SPLITS, make_kubric_camera
from mvkubric.postprocess.format.frames import encode_png
from mvkubric.postprocess.format.trial_writer import save_arrays
from mvkubric.postprocess.read.reader import Trial
from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.scene_specs.cameras.view_names import get_view_name
from mvkubric.scene_specs.scene import BACKGROUND

MIN_LOOK_AT_DISTANCE = 1  # In scene units. It applies to a camera that faces away from the origin.
README = """\
# Multi-view Kubric, raw

Give `kubric-multiview/train`, `validation` or `test` to MVTracker's `KubricMultiViewDataset` as its `data_root`.

| In a scene's directory | Content |
|---|---|
| `tracks_3d.npz` | (T, N, 3) in the world, static points included |
| `tracks_segmentation_ids.npz`, `tracked_objects.json` | Each track's instance id, and the ids' names; 0 is the dome |
| `cameras.npz` | Each view's first position, and the point on its axis that is nearest the origin |
| `view_i/rgba_00000.png` | Opaque RGBA |
| `view_i/depth_00000.tiff` | float32 **distance along the ray**; 1e10 is invalid |
| `view_i/tracks_2d.npz` | `tracks_2d` (T, N, 2), the pinhole projection even behind the camera; `occlusion`, true if hidden |
| `view_i/metadata.json` | Kubric's camera: normalised `K`, camera to world in Blender's axes, quaternions scalar first |

The first pixel's centre is at (0.5, 0.5). Instance ids are the same in every view.

## Training MVTracker

Its default configuration does not run on this export, which has no DUSt3R depth and none of its other evaluation sets.
With `EXPORT` as this directory, and MVTracker at commit `ceea8ad`:

```sh
python -m mvtracker.cli.train +experiment=mvtracker datasets.root=EXPORT \\
    augmentations.variable_depth_type=false 'datasets.eval.names=[kubric-multiview-v3-views0123]'
```

| That needs | Otherwise |
|---|---|
| 6 or more views in every training scene | With 4 or 5, add `augmentations.variable_num_views=false` |
| 24 or more frames | Set `datasets.train.sequence_len`. Evaluation on the test split always needs 24 |
| A test split with 4 or more views | Set `'datasets.eval.names=[]'` |
| 512 visible tracks in a sample, a quarter of them static and a quarter with paths longer than 2 units | The loader rejects the sample. A source without side files has few static tracks; lower `datasets.train.traj_per_sample`, of which it needs a quarter |
"""


def _get_instance_ids_by_name(clip: Clip) -> dict[str, int]:
    if UNKNOWN_INSTANCE_ID in clip.instance_ids:
        return {"unknown": UNKNOWN_INSTANCE_ID}
    instance_ids = {"dome": BACKGROUND}
    for instance_id, asset_id in enumerate(clip.trial.metadata.get_provenance("objects") or (), start=1):
        instance_ids[f"{asset_id}.{instance_id:03d}"] = instance_id
    return instance_ids


def _write_view(clip: Clip, directory: Path) -> None:
    clip.validate_centred_intrinsics("mvtracker")
    for frame, (rgba, ray_depth) in enumerate(zip(clip.read_frames("img"), clip.read_ray_depths(), strict=True)):
        (directory / f"rgba_{frame:05d}.png").write_bytes(encode_png(rgba))
        kubric_depth = np.where(ray_depth > 0, ray_depth, np.float32(INVALID_RAY_DEPTH))
        Image.fromarray(kubric_depth).save(directory / f"depth_{frame:05d}.tiff")
    np.savez(directory / "tracks_2d.npz", tracks_2d=clip.pixels, occlusion=~clip.visible)
    write_json(directory / "object_id_to_segmentation_id.json", _get_instance_ids_by_name(clip))

    metadata = {
        "resolution": clip.camera.size,
        "num_frames": clip.trial.metadata.n_frames,
        "frame_rate": clip.trial.metadata.fps,
        "visibility_rule": clip.trial.metadata.visibility_rule,
    }
    camera = {**make_kubric_camera(clip.camera), "focal_length": clip.focal_length, "sensor_width": SENSOR_WIDTH}
    write_json(directory / "metadata.json", {"metadata": metadata, "camera": camera})


def _write_tracks(clip: Clip, directory: Path) -> None:
    save_arrays(directory / "tracks_3d.npz", {"tracks_3d": clip.world_positions})
    save_arrays(directory / "tracks_segmentation_ids.npz", {"tracks_segmentation_ids": clip.instance_ids})
    instance_ids = _get_instance_ids_by_name(clip)
    write_json(directory / "tracked_objects.json", {"names": list(instance_ids), "ids": list(instance_ids.values())})


def _write_cameras(cameras: Sequence[Camera], directory: Path) -> None:
    positions = np.array([camera.get_position(0) for camera in cameras])
    optical_axes = np.array([camera.extrinsics[0, 2, :3] for camera in cameras])
    origin_depths = -(positions * optical_axes).sum(axis=1, keepdims=True)
    look_at_positions = positions + optical_axes * np.maximum(origin_depths, MIN_LOOK_AT_DISTANCE)
    save_arrays(directory / "cameras.npz", {"camera_positions": positions, "lookat_positions": look_at_positions})


def _write_sequence(trial: Trial, directory: Path) -> None:
    for view_index, view in enumerate(trial.views):
        clip = read_clip(trial.select([view]))
        _write_view(clip, make_directory(directory / get_view_name(view_index)))
        if view_index == 0:  # Every view has the same 3D tracks.
            _write_tracks(clip, directory)
    _write_cameras(trial.cameras, directory)


def _get_sequence_path(trial: Trial) -> str:
    return f"kubric-multiview/{RAW_SPLITS[trial.key.split]}/{trial.key.id}"


FORMAT = ExportFormat(README, _get_sequence_path, _write_sequence, is_single_view=False)
