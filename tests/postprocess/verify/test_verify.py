"""Verifying generated datasets. `test_format1_reading.py` has the checks that need no generated dataset."""

import json
import shutil
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest

import mvkubric
from support.card import read_view
from support.cli import run_cli
from support.damage import edit_arrays, edit_yaml, fill_image, find_problems, flip_bit, swap_paths, transform_png
from support.files import hash_files


@pytest.fixture
def trial(dataset_copy):
    """A loose trial with checksums, and no shard to compare it with."""
    shutil.rmtree(dataset_copy / "data")
    return dataset_copy / "test/1/trial"


@pytest.fixture
def published_trial(published_dataset):
    """A loose trial of 12 views, with no checksums, side files or shard."""
    shutil.unpack_archive(published_dataset / "data/test-00000.tar", published_dataset, filter="data")
    shutil.rmtree(published_dataset / "data")
    return published_dataset / "test/1/trial"


@pytest.fixture
def layered_trial(moving_camera_dataset, tmp_path):
    """A loose trial with every layer, converted to format 1 so that only its content can show damage."""
    root = shutil.copytree(moving_camera_dataset, tmp_path / "layers", ignore=shutil.ignore_patterns("data"))
    for trial_directory in root.glob("*/*/trial"):
        (trial_directory / "SHA256SUMS").unlink(missing_ok=True)
        with edit_yaml(trial_directory / "metadata.yaml") as metadata:
            metadata.pop("format_version", None)
    return root / "train/5/trial"


def test_valid_datasets_have_no_fault(dataset, twelve_camera_dataset, published_dataset):
    for root in (dataset, twelve_camera_dataset, published_dataset):
        result = mvkubric.verify(root)
        assert (result.trials, result.shards, result.faults) == (3, 2, [])


def test_each_file_that_differs_from_its_checksum_is_reported(trial):
    fill_image(trial / "img/view_0/img000001.png", 0)
    transform_png(trial / "depth/view_1/depth000002.png", lambda codes: codes ^ 1)
    swap_paths(trial / "img/view_1/img000000.png", trial / "img/view_1/img000003.png")
    with edit_arrays(trial / "pose3d_cached.npz") as arrays:
        arrays["pose"] += 0.3
    problems = find_problems(trial)
    assert sorted(problems) == [
        "depth/view_1/depth000002.png",
        "img/view_0/img000001.png",
        "img/view_1/img000000.png",
        "img/view_1/img000003.png",
        "pose3d_cached.npz",
    ]
    assert set(problems.values()) == {"does not match its checksum in SHA256SUMS"}


@pytest.mark.parametrize("version", [1, 6])
def test_changed_metadata_does_not_disable_checksums(trial, version):
    with edit_yaml(trial / "metadata.yaml") as metadata:
        metadata["format_version"] = version
    fill_image(trial / "img/view_0/img000001.png", 0)
    (trial / "scene.npz").unlink()
    assert sorted(find_problems(trial)) == ["img/view_0/img000001.png", "metadata.yaml", "scene.npz"]


@pytest.mark.parametrize("has_shards", [True, False])
def test_missing_or_damaged_checksum_file_is_reported(dataset_copy, has_shards):
    if not has_shards:
        shutil.rmtree(dataset_copy / "data")
    path = dataset_copy / "train/2/trial/SHA256SUMS"
    text = path.read_text()
    damaged_texts = [
        "",
        text[: len(text) // 2],
        ("1" if text[0] == "0" else "0") + text[1:],
        text.replace("train/2", "train/6", 1),
        (dataset_copy / "train/3/trial/SHA256SUMS").read_text(),
    ]
    for damaged_text in damaged_texts:
        path.write_text(damaged_text)
        assert list(find_problems(path.parent)) == ["SHA256SUMS"]
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert find_problems(path.parent) == {}
    path.unlink()
    (fault,) = mvkubric.verify(dataset_copy).faults
    assert (fault.file, fault.problem, fault.holder) == (str(path), "is missing", path.parent)


@pytest.mark.parametrize(("target", "has_shards"), [("train/3", True), ("train/3", False), ("val/2", False)])
def test_trial_under_another_id_or_split_is_reported(dataset_copy, target, has_shards):
    if not has_shards:
        shutil.rmtree(dataset_copy / "data")
    shutil.copytree(dataset_copy / "train/2", dataset_copy / target, dirs_exist_ok=True)
    (fault,) = mvkubric.verify(dataset_copy).faults
    assert fault.file == f"{dataset_copy}/{target}/trial"
    assert fault.holder == dataset_copy / target / "trial"
    assert "train/2" in fault.problem


def test_lost_scene_is_reported(dataset_copy, trial):
    shutil.rmtree(dataset_copy / "train/2")
    assert find_problems(trial) == {f"{dataset_copy}/train/2": "is missing"}


def test_each_frame_and_array_file_is_opened_once(dataset):
    code = (
        "import mvkubric, sys; opened = []; "
        "sys.addaudithook(lambda event, arguments: event == 'open' and opened.append(str(arguments[0]))); "
        "assert not mvkubric.verify(sys.argv[1]).faults; print(*opened, sep='\\n')"
    )
    opened_paths = subprocess.check_output([sys.executable, "-c", code, dataset], text=True).splitlines()
    expected_paths = [str(path) for path in dataset.glob("*/*/trial/**/*") if path.suffix in (".png", ".npz")]
    assert sorted(path for path in opened_paths if path.endswith((".png", ".npz"))) == sorted(expected_paths)


def test_each_damaged_missing_or_stray_file_is_reported(published_trial):
    flip_bit(published_trial / "img/view_0/img000001.png", 900)
    flip_bit(published_trial / "depth/view_1/depth000000.png", -14)
    flip_bit(published_trial / "pose3d_cached.npz", 500)
    truncated_file = published_trial / "img/view_3/img000002.png"
    truncated_file.write_bytes(truncated_file.read_bytes()[:-10])
    transform_png(published_trial / "img/view_4/img000000.png", lambda pixels: pixels - [0, 0, 0, 1])
    (published_trial / "depth/view_11/depth000003.png").unlink()
    (published_trial / "img/view_2/Thumbs.db").touch()
    assert sorted(find_problems(published_trial)) == [
        "depth/view_1/depth000000.png",
        "depth/view_11/depth000003.png",
        "img/view_0/img000001.png",
        "img/view_2/Thumbs.db",
        "img/view_3/img000002.png",
        "img/view_4/img000000.png",
        "pose3d_cached.npz",
    ]


@pytest.mark.parametrize("kinds", [["img"], ["depth"], ["img", "depth"]])
def test_swapped_cameras_are_reported(published_trial, kinds):
    for kind in kinds:
        swap_paths(published_trial / kind / "view_1", published_trial / kind / "view_2")
    assert set(find_problems(published_trial)) == {f"{kinds[-1]}/view_1", f"{kinds[-1]}/view_2"}


def test_visibility_in_numeric_order_is_reported(published_trial):
    with edit_arrays(published_trial / "pose3d.npz") as arrays:
        arrays["vis"] = arrays["vis"][..., [0, 1, *range(4, 12), 2, 3]]
    assert "visibility" in find_problems(published_trial)["pose3d.npz"]


def test_published_evaluation_tracks_with_duplicates_and_four_views_are_valid(published_trial):
    for name in ("pose3d_cached.npz", "pose3d_cached_100.npz"):
        with edit_arrays(published_trial / name) as arrays:
            arrays["vis"][..., [2, 3, *range(6, 12)]] = False  # All but view_0 to view_3, in the order of text.
            arrays["pose"] = arrays["pose"].astype(np.float32).astype(np.float64)
            arrays["cache_track_indices"] //= 2
    assert find_problems(published_trial) == {}


def test_ray_distance_stored_as_depth_is_reported(published_trial):
    intrinsics, _, depths = read_view(published_trial, "view_4")
    rows, columns = np.indices(depths.shape[1:]) + 0.5
    x = (columns - intrinsics[0, 2]) / intrinsics[0, 0]
    y = (rows - intrinsics[1, 2]) / intrinsics[1, 1]
    for path in published_trial.glob("depth/view_4/*"):
        transform_png(path, lambda codes: np.rint(codes * np.sqrt(1 + x**2 + y**2)))
    assert find_problems(published_trial) == {"depth/view_4": "holds distance along the ray, not z-depth"}


@pytest.mark.parametrize("shift", [(0.5, 0.5), (-0.5, 0), (0, 0.5)])
def test_half_pixel_shift_is_reported(published_trial, shift):
    with edit_yaml(published_trial / "metadata.yaml") as metadata:
        for axis in (0, 1):
            metadata["intrinsic_matrices"]["view_0"][axis][2] += shift[axis]
    problems = find_problems(published_trial)
    assert list(problems) == ["depth/view_0"]
    assert "shifted" in problems["depth/view_0"]


def test_published_shard_is_checked_against_root_checksums(published_dataset):
    flip_bit(published_dataset / "data/train-00000.tar", -1)
    digests = hash_files(published_dataset, "**/*")
    result = run_cli("verify", published_dataset, "--json")
    (fault,) = json.loads(result.stdout)["faults"]
    assert result.returncode == 1
    assert fault["file"].endswith("train-00000.tar")
    assert hash_files(published_dataset, "**/*") == digests


def test_differing_copies_without_checksums_are_both_reported(published_dataset):
    shard = published_dataset / "data/test-00000.tar"
    shutil.unpack_archive(shard, published_dataset, filter="data")
    (published_dataset / "SHA256SUMS").unlink()
    name = "test/1/trial/img/view_0/img000000.png"
    transform_png(published_dataset / name, lambda pixels: pixels ^ [1, 0, 0, 0])
    faults = mvkubric.verify(published_dataset).faults
    assert {fault.file for fault in faults if fault.scene} == {f"{published_dataset}/{name}", f"{shard}:{name}"}


def test_blank_layer_frames_are_reported(layered_trial):
    assert find_problems(layered_trial) == {}
    codes_by_name = {
        "segmentation/view_0/segmentation000001.png": 0,
        "normals/view_1/normals000002.png": 0,
        "forward_flow/view_0/forward_flow000001.png": 0,
        "backward_flow/view_1/backward_flow000002.png": (32768, 32768, 1),  # Valid, and no motion.
    }
    for name, code in codes_by_name.items():
        codes = imagecodecs.png_decode((layered_trial / name).read_bytes())
        codes[:] = code
        (layered_trial / name).write_bytes(imagecodecs.png_encode(codes))
    assert set(find_problems(layered_trial)) == set(codes_by_name)


def test_swapped_flow_directions_are_reported(layered_trial):
    names = ["forward_flow/view_0/forward_flow000002.png", "backward_flow/view_0/backward_flow000002.png"]
    swap_paths(*(layered_trial / name for name in names))
    assert set(find_problems(layered_trial)) == set(names)


def test_changed_object_poses_are_reported(layered_trial):
    with edit_arrays(layered_trial / "objects.npz") as arrays:
        arrays["poses"][..., 0, 3] += 0.3
    assert list(find_problems(layered_trial)) == ["objects.npz"]


def test_layer_missing_from_metadata_is_reported(layered_trial):
    with edit_yaml(layered_trial / "metadata.yaml") as metadata:
        metadata["layers"].remove("normals")
    assert list(find_problems(layered_trial)) == ["metadata.yaml"]
