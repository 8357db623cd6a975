"""WAI, as map-anything reads it, with point tracks: one tar file for each sequence, scene lists and checksums."""

import tarfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import OpenEXR

from mvkubric.common.archives import add_directory
from mvkubric.common.errors import MvkubricError
from mvkubric.common.files import compute_sha256
from mvkubric.common.progress import ProgressCallback
from mvkubric.postprocess.convert.exports.clip import Clip, make_directory, read_clip, write_json
from mvkubric.postprocess.convert.exports.covisibility import (
    MAX_FRAME_COUNT,
    PIXEL_STRIDE,
    compute_covisibility,
    resize_depth,
)
from mvkubric.postprocess.convert.exports.format import ExportFormat, get_sequence_name
from mvkubric.postprocess.convert.exports.sequence_records import SequenceRecord
from mvkubric.postprocess.format.checksums import format_checksums, parse_checksums
from mvkubric.postprocess.format.file_list import CHECKSUM_FILE
from mvkubric.postprocess.format.frames import encode_png
from mvkubric.postprocess.read.reader import Trial
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.scene_specs.splits import SPLITS

DATASET_NAME = "mvkubric"
SEQUENCE_SUFFIX = ".shard-00000.tar"
SCENE_LIST_PATHS = {split: f"dataset_metadata/{split}/{DATASET_NAME}_scene_list_{split}.npy" for split in SPLITS}
PIXEL_CENTRE_OFFSET = 0.5  # Our first pixel is centred at (0.5, 0.5), and WAI's at (0, 0).
README = f"""\
# WAI

`{DATASET_NAME}/<sequence>{SEQUENCE_SUFFIX}` is one view of one scene. map-anything reads directories, so unpack each into its own:

```sh
sha256sum -c SHA256SUMS
for f in {DATASET_NAME}/*.tar; do mkdir -p "${{f%%.*}}" && tar -xf "$f" -C "${{f%%.*}}"; done
```

| In a tar | Content |
|---|---|
| `scene_meta.json` | Intrinsics, and each frame's **camera to world** in OpenCV's axes |
| `images/<sequence>-00000.png` | RGB |
| `depth/<sequence>-00000.exr` | z in one float32 channel, `Y`; 0 is invalid |
| `point_tracks/trajs_2d.npy`, `trajs_3d.npy` | (T, N, 2) in pixels and (T, N, 3) in the world, float32 |
| `point_tracks/visibs.npy` | (T, N), true if unoccluded and in the image. Tracks that are never visible are left out |
| `point_tracks/valids.npy` | (T, N), true if in front of the camera, where `trajs_2d` is valid |
| `point_tracks/instance_ids.npy` | (N), 0 for the background |
| `covisibility/v0/pairwise_covisibility--TxT.npy` | By map-anything's rule, from one pixel in {PIXEL_STRIDE}x{PIXEL_STRIDE} of its grid |

**The first pixel's centre is at (0, 0)**, for the principal point and the 2D tracks alike. Units are not metric.
`dataset_metadata/<split>/` lists each split's sequences.
"""


def _get_scene_name(trial: Trial) -> str:
    return f"{trial.key.split}_{get_sequence_name(trial, digit_count=6)}"


def _get_frame_name(trial: Trial, frame: int) -> str:
    return f"{_get_scene_name(trial)}-{frame:05d}"


def _get_covisibility_path(frame_count: int) -> str:
    return f"covisibility/v0/pairwise_covisibility--{frame_count}x{frame_count}.npy"


def _write_frames(clip: Clip, directory: Path) -> None:
    """Write the images, the depth maps and their covisibility."""
    image_directory = make_directory(directory / "images")
    depth_directory = make_directory(directory / "depth")
    resized_depths = []
    for frame, (image, depth) in enumerate(zip(clip.read_images(), clip.read_depths(), strict=True)):
        frame_name = _get_frame_name(clip.trial, frame)
        (image_directory / f"{frame_name}.png").write_bytes(encode_png(image))
        header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
        # OpenCV reads a channel of any other name as zeros, or not at all.
        OpenEXR.File(header, {"Y": depth}).write(str(depth_directory / f"{frame_name}.exr"))
        resized_depths.append(resize_depth(depth))
    covisibility_path = directory / _get_covisibility_path(len(resized_depths))
    make_directory(covisibility_path.parent)
    np.save(covisibility_path, compute_covisibility(np.array(resized_depths), clip.camera))


def _make_frame_metadata(clip: Clip, frame: int) -> dict[str, object]:
    frame_name = _get_frame_name(clip.trial, frame)
    return {
        "frame_name": frame_name,
        "image": f"images/{frame_name}.png",
        "file_path": f"images/{frame_name}.png",
        "depth": f"depth/{frame_name}.exr",
        "transform_matrix": np.linalg.inv(clip.camera.extrinsics[frame]),
    }


def _make_scene_metadata(clip: Clip) -> dict[str, object]:
    (fx, _, cx), (_, fy, cy), _ = clip.camera.intrinsics
    width, height = clip.camera.size
    frame_count = len(clip.trial.frames)
    covisibility_modality = {"scene_key": _get_covisibility_path(frame_count), "format": "mmap"}
    return {
        "scene_name": _get_scene_name(clip.trial),
        "dataset_name": DATASET_NAME,
        "version": "0.1",
        "scale_type": "none",
        "camera_model": "PINHOLE",
        "camera_convention": "opencv",
        "shared_intrinsics": True,
        "fl_x": fx,
        "fl_y": fy,
        "cx": cx - PIXEL_CENTRE_OFFSET,
        "cy": cy - PIXEL_CENTRE_OFFSET,
        "w": width,
        "h": height,
        "frames": [_make_frame_metadata(clip, frame) for frame in range(frame_count)],
        "frame_modalities": {kind: {"frame_key": kind, "format": kind} for kind in ("image", "depth")},
        "scene_modalities": {"pairwise_covisibility": covisibility_modality},
    }


def _write_tracks(clip: Clip, directory: Path) -> None:
    arrays = {
        "trajs_2d": (clip.pixels - PIXEL_CENTRE_OFFSET).astype(np.float32),
        "trajs_3d": clip.world_positions.astype(np.float32),
        "visibs": clip.visible,
        "valids": clip.compute_camera_positions()[..., 2] > 0,
        "instance_ids": clip.instance_ids,
    }
    track_directory = make_directory(directory / "point_tracks")
    for name, array in arrays.items():
        np.save(track_directory / f"{name}.npy", np.ascontiguousarray(array))


def _write_sequence(trial: Trial, path: Path) -> None:
    if len(trial.frames) > MAX_FRAME_COUNT:
        raise MvkubricError(
            f"{trial.key} has {len(trial.frames):,} frames, but wai compares every pair of frames and takes at most "
            f"{MAX_FRAME_COUNT:,}; choose another --format"
        )
    clip = read_clip(trial, drop_invisible=True)
    member_directory = make_directory(path.with_name("members"))
    _write_frames(clip, member_directory)
    _write_tracks(clip, member_directory)
    write_json(member_directory / "scene_meta.json", _make_scene_metadata(clip))
    with tarfile.open(path, "w") as archive:
        add_directory(archive, member_directory, member_directory)


def _get_sequence_path(trial: Trial) -> str:
    return f"{DATASET_NAME}/{_get_scene_name(trial)}{SEQUENCE_SUFFIX}"


def _record_unlisted_files(store: DatasetStore, sequence_digests: dict[str, str]) -> None:
    """Enter the checksums and scene lists of release 0.2.0, which kept no ownership log, unless they have been edited."""
    path = store.layout.root / CHECKSUM_FILE
    if store.owned_files.has_record(CHECKSUM_FILE) or not path.is_file():
        return
    content = path.read_bytes()
    digests = parse_checksums(content)
    list_digests = {name: digests[name] for name in SCENE_LIST_PATHS.values() if name in digests}
    is_ours = (
        content == format_checksums(digests).encode()
        and len(list_digests) == len(SCENE_LIST_PATHS)
        and digests.items() <= (sequence_digests | list_digests).items()
    )
    if is_ours:
        for name, digest in list_digests.items():
            store.owned_files.record_digest(name, digest)
        store.owned_files.record_text(CHECKSUM_FILE, content.decode())


def _write_lists_and_checksums(store: DatasetStore, records: Sequence[SequenceRecord], _: ProgressCallback) -> None:
    digests = {record.path: record.files[record.path].sha256 for record in records}
    _record_unlisted_files(store, digests)
    scene_names = [Path(record.path).name.removesuffix(SEQUENCE_SUFFIX) for record in records]
    for split, list_path in SCENE_LIST_PATHS.items():
        split_scene_names = [name for name in scene_names if name.startswith(f"{split}_")]
        with store.owned_files.replace_file(list_path) as temporary_path:
            np.save(temporary_path, np.array(split_scene_names, str))
            digests[list_path] = compute_sha256(temporary_path)
    store.owned_files.write_text(CHECKSUM_FILE, format_checksums(digests))


FORMAT = ExportFormat(README, _get_sequence_path, _write_sequence, write_aggregate_files=_write_lists_and_checksums)
