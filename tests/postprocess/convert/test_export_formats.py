"""Each export format, read as its README describes it with none of the project's code."""

import io
import json
import shutil
import subprocess
import tarfile
from dataclasses import dataclass

import numpy as np
import OpenEXR
import pytest
import yaml
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

import mvkubric

OPENGL_TO_OPENCV = np.diag([1.0, -1, -1])
# The dimensions of `moving_camera_dataset`.
FRAME_COUNT = 6
WIDTH = 96
HEIGHT = 72


@dataclass
class Sequence:
    """View 1 of train/5, with the first pixel's centre at (0.5, 0.5)."""

    intrinsics: np.ndarray  # (3, 3)
    camera_positions: np.ndarray  # (frames, tracks, 3), in camera coordinates
    pixels: np.ndarray  # (frames, tracks, 2)
    visible: np.ndarray  # (frames, tracks)
    depths: np.ndarray | None  # z, (frames, height, width)
    images: np.ndarray  # (frames, height, width, 3)


def transform_points(matrices, points):
    return np.einsum("tij,tnj->tni", matrices[:, :3, :3], points) + matrices[:, None, :3, 3]


def get_kubric_extrinsics(camera):
    rotations = OPENGL_TO_OPENCV @ Rotation.from_quat(np.roll(camera["quaternions"], -1, axis=1)).inv().as_matrix()
    return np.dstack([rotations, -rotations @ np.array(camera["positions"])[..., None]])


def get_kubric_focal_length(camera):
    return camera["focal_length"] / camera["sensor_width"] * WIDTH


def convert_ray_depths_to_z(ray_depths, focal_length):
    rows, columns = np.indices((HEIGHT, WIDTH)) + 0.5
    return ray_depths / np.sqrt(1 + ((columns - WIDTH / 2) ** 2 + (rows - HEIGHT / 2) ** 2) / focal_length**2)


def read_images(directory, pattern="*"):
    return np.array([Image.open(path) for path in sorted(directory.glob(pattern))])


def read_json(path):
    return json.loads(path.read_text())


def read_mvtracker(export):
    scene = export / "kubric-multiview/train/5"
    metadata = read_json(scene / "view_1/metadata.json")
    camera = metadata["camera"]
    labels = np.load(scene / "view_1/tracks_2d.npz")
    objects = read_json(scene / "tracked_objects.json")
    assert set(np.load(scene / "tracks_segmentation_ids.npz")["tracks_segmentation_ids"]) == set(objects["ids"])
    assert "dome" in objects["names"]
    assert np.load(scene / "cameras.npz")["camera_positions"][1] == pytest.approx(camera["positions"][0])
    return Sequence(
        intrinsics=np.diag([*metadata["metadata"]["resolution"], 1]) @ camera["K"] @ OPENGL_TO_OPENCV,
        camera_positions=transform_points(get_kubric_extrinsics(camera), np.load(scene / "tracks_3d.npz")["tracks_3d"]),
        pixels=labels["tracks_2d"],
        visible=~labels["occlusion"],
        depths=convert_ray_depths_to_z(read_images(scene / "view_1", "depth_*"), get_kubric_focal_length(camera)),
        images=read_images(scene / "view_1", "rgba_*")[..., :3],
    )


def read_float16_sequence(directory, arrays, is_in_world):
    depths = np.array([np.load(path)["depth"] for path in sorted(directory.glob("depths/depth_*.npz"))])
    for array in (depths, *arrays.values()):
        assert array.dtype == np.float16
        assert np.isfinite(array).all()
    arrays = {name: array.astype(float) for name, array in arrays.items()}
    positions = arrays["trajs_3d"]
    return Sequence(
        intrinsics=arrays["intrinsics"][0],
        camera_positions=transform_points(arrays["extrinsics"], positions) if is_in_world else positions,
        pixels=arrays["trajs_2d"],
        visible=arrays["visibilities"] == 1,
        depths=depths.astype(float),
        images=read_images(directory / "rgbs", "rgb_*.jpg"),
    )


def read_vlbm(export):
    (archive,) = export.glob("archives/train-*.tar.gz")
    subprocess.run(["tar", "-xzf", archive, "-C", export], check=True)
    directory = export / "000005_view1"
    assert read_json(directory / "scene_info.json")["num_trajectories"] == 6000
    arrays = {path.stem: np.load(path) for path in directory.glob("*.npy")}
    return read_float16_sequence(directory, arrays, is_in_world=True)


def read_flock4d(export):
    directory = export / "train/0005_view1"
    sequence = read_float16_sequence(directory, dict(np.load(directory / "annotations.npz")), is_in_world=False)
    assert read_images(directory / "depths", "*.png") / 1000 == pytest.approx(sequence.depths, rel=1e-3)
    return sequence


def read_wai(export):
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=export, check=True)
    name = np.load(export / "dataset_metadata/train/mvkubric_scene_list_train.npy")[1]
    directory = export / name
    with tarfile.open(export / f"mvkubric/{name}.shard-00000.tar") as archive:
        archive.extractall(directory, filter="data")
    metadata = read_json(directory / "scene_meta.json")
    frames = metadata["frames"]
    tracks = {path.stem: np.load(path) for path in directory.glob("point_tracks/*.npy")}
    extrinsics = np.linalg.inv([frame["transform_matrix"] for frame in frames])
    camera_positions = transform_points(extrinsics, tracks["trajs_3d"])
    assert tracks["visibs"].any(axis=0).all()
    assert np.array_equal(tracks["valids"], camera_positions[..., 2] > 0)

    # map-anything ignores the .npy header.
    covisibility_path = directory / "covisibility/v0/pairwise_covisibility--6x6.npy"
    covisibility = np.memmap(covisibility_path, np.float32, "r", offset=128, shape=(FRAME_COUNT, FRAME_COUNT))
    assert covisibility.diagonal().min() > 0.99
    assert 0.1 < covisibility[0, 5] < covisibility[0, 1] < 1
    return Sequence(
        intrinsics=make_intrinsics(metadata["fl_x"], metadata["fl_y"], metadata["cx"] + 0.5, metadata["cy"] + 0.5),
        camera_positions=camera_positions,
        pixels=tracks["trajs_2d"] + 0.5,
        visible=tracks["visibs"],
        depths=np.array([OpenEXR.File(str(directory / frame["depth"])).channels()["Y"].pixels for frame in frames]),
        images=read_images(directory / "images"),
    )


def make_intrinsics(fx, fy, cx, cy):
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def read_cotracker3(export):
    directory = export / "train/0005_view1"
    labels = np.load(directory / "0005_view1.npy", allow_pickle=True).item()
    focal_length = get_kubric_focal_length(labels["camera"])
    extrinsics = get_kubric_extrinsics(labels["camera"])
    near, far = labels["metadata"]["depth_range"]
    depths = convert_ray_depths_to_z(near + labels["depth"][..., 0] / 65535 * (far - near), focal_length)
    camera_positions = transform_points(extrinsics, labels["coords_world"].swapaxes(0, 1))
    assert np.array([np.load(path) for path in sorted(directory.glob("depths/*"))]) == pytest.approx(depths, abs=1e-3)
    assert np.load(directory / "0005_view1_with_rank.npz")["extrinsics"] == pytest.approx(extrinsics)
    assert np.linalg.norm(camera_positions, axis=2) == pytest.approx(labels["coords_depth"].transpose(), abs=1e-4)
    assert labels["segmentations"].shape == (FRAME_COUNT, HEIGHT, WIDTH, 1)
    return Sequence(
        intrinsics=make_intrinsics(focal_length, focal_length, WIDTH / 2, HEIGHT / 2),
        camera_positions=camera_positions,
        pixels=labels["coords"].swapaxes(0, 1),
        visible=~labels["visibility"].T,
        depths=depths,
        images=read_images(directory / "frames"),
    )


def read_tapvid3d(export):
    clip = np.load(export / "train/000005_view1.npz")
    fx, fy, cx, cy = clip["fx_fy_cx_cy"]
    camera_positions = clip["tracks_XYZ"]
    pixels = camera_positions[..., :2] / camera_positions[..., 2:] * (fx, fy) + (cx, cy)
    query_frames = clip["queries_xyt"][:, 2].astype(int)
    queries = (query_frames, np.arange(len(query_frames)))
    assert clip["visibility"][queries].all()
    assert pixels[queries] == pytest.approx(clip["queries_xyt"][:, :2], abs=1e-3)
    assert set(query_frames) == set(range(FRAME_COUNT))
    heights = transform_points(np.linalg.inv(clip["extrinsics_w2c"]), camera_positions)[..., 2]
    assert np.mean(abs(heights) < 1e-4) > 0.5
    return Sequence(
        intrinsics=make_intrinsics(fx, fy, cx, cy),
        camera_positions=camera_positions,
        pixels=pixels,
        visible=clip["visibility"],
        depths=None,
        images=np.array([Image.open(io.BytesIO(jpeg)) for jpeg in clip["images_jpeg_bytes"]]),
    )


READERS = {
    "mvtracker": read_mvtracker,
    "vlbm": read_vlbm,
    "flock4d": read_flock4d,
    "wai": read_wai,
    "cotracker3": read_cotracker3,
    "tapvid3d": read_tapvid3d,
}
FLOAT16_FORMATS = ("vlbm", "flock4d")
VISIBLE_ONLY_FORMATS = ("wai", "tapvid3d")


def copy_as_format_1(trial_directory, destination):
    """Copy a trial without its checksums, so that a test can edit its files."""
    shutil.copytree(trial_directory, destination, ignore=shutil.ignore_patterns("SHA256SUMS"))
    metadata = yaml.safe_load((destination / "metadata.yaml").read_text())
    metadata.pop("format_version", None)
    (destination / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    return destination


@pytest.mark.parametrize("format_name", READERS)
def test_3d_tracks_match_2d_tracks_and_depth_maps(moving_camera_dataset, tmp_path, format_name):
    export = tmp_path / "export"
    mvkubric.export(moving_camera_dataset, export, format=format_name)
    sequence = READERS[format_name](export)
    trial = moving_camera_dataset / "train/5/trial"
    is_float16 = format_name in FLOAT16_FORMATS

    z = sequence.camera_positions[..., 2]
    projected = (sequence.camera_positions @ sequence.intrinsics.T)[..., :2] / z[..., None]
    assert sequence.visible.sum() > 3000
    assert not sequence.visible[z <= 0].any()
    assert np.isfinite(sequence.pixels).all()
    assert abs(projected - sequence.pixels)[sequence.visible].max() < (0.4 if is_float16 else 1e-3)
    if format_name not in VISIBLE_ONLY_FORMATS:
        is_behind = z < -1
        assert is_behind.sum() > 100
        tolerance = 3 if is_float16 else 1e-2
        assert projected[is_behind] == pytest.approx(sequence.pixels[is_behind], rel=0.02, abs=tolerance)

    depths = read_images(trial / "depth/view_1") / 1000 if sequence.depths is None else sequence.depths
    frames, _ = np.nonzero(sequence.visible)
    columns, rows = sequence.pixels[sequence.visible].T - 0.5
    sampled_depths = map_coordinates(depths, (frames, rows, columns), order=1, mode="nearest")
    relative_errors = abs(sampled_depths / z[sequence.visible] - 1)
    assert np.median(relative_errors) < 1e-3
    assert np.quantile(relative_errors, 0.8) < 3e-3

    assert abs(sequence.images.astype(float) - read_images(trial / "img/view_1")[..., :3]).mean() < 1.5
    assert "CC BY 4.0" in (export / "LICENSE").read_text()
    assert "Written by `mvkubric export`" in (export / "README.md").read_text()


@pytest.mark.parametrize("format_name", FLOAT16_FORMATS)
def test_point_in_camera_plane_is_finite_in_float16(moving_camera_dataset, tmp_path, format_name):
    trial = copy_as_format_1(moving_camera_dataset / "train/5/trial", tmp_path / "source/train/5/trial")
    scene = dict(np.load(trial / "scene.npz"))
    camera_to_world = np.linalg.inv(scene["extrinsics"][1, 2])
    scene["local_points"][0] = (camera_to_world @ (3, -2, 1e-7, 1))[:3]
    np.savez(trial / "scene.npz", **scene)

    mvkubric.export(tmp_path / "source", tmp_path / "export", format=format_name)

    assert READERS[format_name](tmp_path / "export").pixels[2, 0].tolist() == [65504, -65504]


def test_published_dataset_exports_its_moving_points(published_dataset, tmp_path):
    result = mvkubric.export(published_dataset, tmp_path / "export", format="tapvid3d", cameras="2,10")

    assert result.sequences == 6
    visible = mvkubric.open(published_dataset, cameras=[10])["train/2"].tracks().visible[..., 0]
    exported_visible = np.load(tmp_path / "export/train/000002_view10.npz")["visibility"]
    assert np.array_equal(exported_visible, visible[:, visible.any(axis=0)])


@pytest.mark.parametrize("format_name", READERS)
def test_trial_without_tracks_is_refused(format1, tmp_path, format_name):
    trial = format1 / "dataset/train/2/trial"
    (trial / "scene.npz").unlink()
    arrays = dict(np.load(trial / "pose3d.npz"))
    np.savez(trial / "pose3d.npz", pose=arrays["pose"][:, :, :0], vis=arrays["vis"][:, :, :0], keypoints=[])

    with pytest.raises(mvkubric.MvkubricError, match=r"train/2 has no tracks.*--scenes"):
        mvkubric.export(format1 / "dataset", tmp_path / "export", format=format_name)

    result = mvkubric.export(format1 / "dataset", tmp_path / "export", format=format_name, scenes="test")
    assert result.sequences > 0
    assert result.written == 0  # The first run finished the other trial.


@pytest.mark.parametrize("format_name", VISIBLE_ONLY_FORMATS)
def test_view_without_visible_tracks_is_refused(format1, tmp_path, format_name):
    trial = format1 / "dataset/train/2/trial"
    (trial / "scene.npz").unlink()
    arrays = dict(np.load(trial / "pose3d.npz"))
    arrays["vis"][..., 1] = False
    np.savez(trial / "pose3d.npz", **arrays)

    with pytest.raises(mvkubric.MvkubricError, match=r"camera 1 of train/2 sees no tracks.*--cameras"):
        mvkubric.export(format1 / "dataset", tmp_path / "export", format=format_name)

    assert mvkubric.export(format1 / "dataset", tmp_path / "export", format=format_name, cameras="0").sequences == 2
