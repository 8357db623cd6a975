"""Reading and verifying format 1, which has no checksums. These tests need no renderer, Ray, SciPy or trimesh."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import mvkubric
from support.card import assert_trial_matches_card, read_view
from support.cli import get_cli_error, run_cli
from support.damage import edit_arrays, edit_yaml, fill_image, find_problems, flip_bit, transform_png
from support.published import convert_to_published_trial

FULL_SET = "pose3d_cached.npz"
SMALL_SET = "pose3d_cached_100.npz"


@pytest.fixture
def root(format1):
    """test/1 and train/2, both loose and in shards."""
    return format1 / "dataset"


@pytest.fixture
def trial(root):
    """The directory of test/1, with no shard to compare it with."""
    shutil.rmtree(root / "data")
    shutil.rmtree(root / ".mvkubric", ignore_errors=True)
    return root / "test/1/trial"


@pytest.fixture
def published_trial(root, trial):
    """The same without side files, provenance or recipe."""
    (root / "dataset.yaml").unlink()
    for trial_directory in root.glob("*/*/trial"):
        convert_to_published_trial(trial_directory)
    return trial


@pytest.fixture(params=["trial", "published_trial"])
def any_trial(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("removed_directory", ["data", "train"])
def test_reader_agrees_with_card(root, tmp_path, removed_directory):
    reference = shutil.copytree(root / "train/2/trial", tmp_path / "reference")
    assert_trial_matches_card(reference)
    shutil.rmtree(root / removed_directory)
    trial = mvkubric.open(root, cameras=[1], frames=[3, 0])["train/2"]
    intrinsics, extrinsics, depths = read_view(reference, "view_1")
    arrays = dict(np.load(reference / "pose3d.npz"))

    np.testing.assert_allclose(trial.depths()[0], depths[[3, 0]], atol=1e-5)
    np.testing.assert_array_equal(
        trial.images()[0, 0], Image.open(reference / "img/view_1/img000003.png").convert("RGB")
    )
    np.testing.assert_array_equal(trial.cameras[0].intrinsics, intrinsics)
    np.testing.assert_array_equal(trial.cameras[0].extrinsics, [extrinsics, extrinsics])
    np.testing.assert_array_equal(trial.tracks().positions, arrays["pose"][0, [3, 0]])
    np.testing.assert_array_equal(trial.tracks().visible, arrays["vis"][0, [3, 0], :, 1:])


def test_sample_has_documented_shapes_and_dtypes(root):
    sample = mvkubric.Samples(mvkubric.open(root), tracks=16)[0]
    assert sample.pop("scene") == "test/1"
    assert {name: (array.shape, array.dtype) for name, array in sample.items()} == {
        "images": ((2, 4, 48, 48, 3), np.uint8),
        "depths": ((2, 4, 48, 48), np.float32),
        "intrinsics": ((2, 3, 3), np.float32),
        "extrinsics": ((2, 4, 4, 4), np.float32),
        "positions": ((4, 16, 3), np.float32),
        "visible": ((4, 16, 2), bool),
        "queries": ((16,), np.int64),
    }


def test_queries_equal_stored_query_times(root):
    tracks = mvkubric.open(root)["test/1"].evaluation_tracks()
    np.testing.assert_array_equal(tracks.queries, np.load(root / "test/1/trial" / FULL_SET)["query_times"])


def test_reading_and_verifying_import_no_renderer(root):
    code = (
        "import mvkubric, sys; mvkubric.Samples(mvkubric.open(sys.argv[1]), 8)[0]; mvkubric.verify(sys.argv[1]); "
        "print(*sys.modules)"
    )
    modules = set(subprocess.check_output([sys.executable, "-c", code, root], text=True).split())
    assert "numpy" in modules
    assert modules.isdisjoint({"ray", "bpy", "drjit", "pybullet", "scipy", "trimesh"})


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"cameras": "0-2"}, "no camera 2"),
        ({"cameras": "first"}, "not a number"),
        ({"cameras": []}, "cameras.*at least one"),
        ({"frames": range(0)}, "frames.*at least one"),
        ({"frames": [-1]}, "no frame -1"),
        ({"frames": [1.5]}, "not a list of integers"),
        ({"cameras": [False, True]}, "not a list of integers"),
        ({"scenes": "train=2-5"}, "lacks train=3-5"),
        ({"scenes": "val"}, "no val trial"),
    ],
)
def test_invalid_selection_is_refused(root, selection, message):
    with pytest.raises(mvkubric.MvkubricError, match=message):
        mvkubric.open(root, **selection)[0].images()


def test_empty_camera_axis_is_refused_with_its_shape(root, trial):
    with edit_arrays(trial / "pose3d.npz") as arrays:
        arrays["vis"] = arrays["vis"][..., :0]
    with edit_arrays(trial / "surface_points.npz") as arrays:
        arrays["vis_exact"] = arrays["vis_exact"][..., :0]
    opened_trial = mvkubric.open(root)[0]
    for read_tracks in (opened_trial.tracks, opened_trial.surface_tracks):
        with pytest.raises(mvkubric.MvkubricError, match=r"\.npz has vis\w* of shape \(.*, 0\)"):
            read_tracks()
    assert set(find_problems(trial)) == {"pose3d.npz", "surface_points.npz"}


@pytest.mark.parametrize("prefix", ["", "\ufeff", "assets: {}\r\n"])
def test_later_dataset_format_is_refused(root, prefix):
    (root / "dataset.yaml").write_text(f"{prefix}format_version: 99\n", "utf-8")
    with pytest.raises(mvkubric.MvkubricError, match="upgrade mvkubric"):
        mvkubric.open(root)


def test_later_trial_format_is_refused_and_not_reported_as_damage(root, trial):
    (trial / "metadata.yaml").write_text("format_version: 3\ncameras: another schema\n")
    with pytest.raises(mvkubric.MvkubricError, match=r"format_version 3.*upgrade mvkubric"):
        mvkubric.open(root)[0].images()
    assert "upgrade mvkubric" in get_cli_error("verify", root)


def test_metadata_alias_expansion_is_limited(root, trial):
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x, x]"]
    lines += [f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 10)}]" for level in range(1, 8)]
    with (trial / "metadata.yaml").open("a") as file:
        file.write("\n".join(lines))
    with pytest.raises(mvkubric.MvkubricError, match=r"metadata\.yaml.*aliases"):
        mvkubric.open(root)[0].tracks()


def test_metadata_with_bom_and_crlf_is_valid(trial):
    path = trial / "metadata.yaml"
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert find_problems(trial) == {}


@pytest.mark.parametrize(
    ("name", "trial_count"), [("dataset", 2), ("subset", 1), ("builtin_dataset", 1), ("imported_dataset", 1)]
)
def test_format1_dataset_has_no_fault(format1, name, trial_count):
    result = mvkubric.verify(format1 / name)
    assert result.faults == []
    assert result.trials == trial_count


def test_loose_trial_has_no_fault(any_trial):
    assert find_problems(any_trial) == {}


@pytest.mark.parametrize("level", [0, 128, 255])
def test_blank_image_is_reported(any_trial, level):
    fill_image(any_trial / "img/view_1/img000002.png", level)
    problems = find_problems(any_trial)
    assert list(problems) == ["img/view_1/img000002.png"]
    assert "blank" in problems["img/view_1/img000002.png"]


@pytest.mark.parametrize(("pattern", "image_count"), [("img/view_0/*", 4), ("img/*/*", 8)])
def test_black_view_and_black_trial_are_reported(trial, pattern, image_count):
    for path in trial.glob(pattern):
        fill_image(path, 0)
    assert set(find_problems(trial)) == {str(path.relative_to(trial)) for path in trial.glob(pattern)}
    assert len(find_problems(trial)) == image_count


def test_night_scene_with_unlit_view_has_no_fault(trial):
    def darken_image(pixels):
        pixels[..., :3] //= 80
        pixels[:3, :3, :3] = 255  # A lamp.
        return pixels

    for path in trial.glob("img/view_0/*"):
        transform_png(path, darken_image)
    for path in trial.glob("img/view_1/*"):
        fill_image(path, 0)
    assert find_problems(trial) == {}


def test_black_image_in_dim_scene_is_reported(trial):
    for path in trial.glob("img/*/*"):
        transform_png(path, lambda pixels: pixels // [16, 16, 16, 1])
    assert find_problems(trial) == {}
    fill_image(trial / "img/view_0/img000000.png", 0)
    assert list(find_problems(trial)) == ["img/view_0/img000000.png"]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [("train/2", "train/3", "scene id 2"), ("test/1", "train/1", "test split"), ("train/2", "test/2", "test split")],
)
def test_trial_under_another_path_is_reported(root, trial, source, target, message):
    shutil.copytree(root / source, root / target)
    (fault,) = mvkubric.verify(root).faults
    assert fault.file == str(root / target / "trial")
    assert fault.holder == root / target / "trial"
    assert str(fault.scene) == target
    assert message in fault.problem


def test_duplicate_published_trials_are_both_reported(root, published_trial):
    shutil.copytree(root / "train/2", root / "train/3")
    faults = mvkubric.verify(root).faults
    assert [(fault.file, fault.holder) for fault in faults] == [
        (f"{root}/train/2/trial", None),
        (f"{root}/train/3/trial", None),
    ]


def test_trial_of_another_seed_is_reported(trial):
    with edit_yaml(trial / "metadata.yaml") as metadata:
        metadata["provenance"]["seed"] = 7
    assert list(find_problems(trial)) == ["metadata.yaml"]
    with edit_arrays(trial / "scene.npz") as arrays:
        arrays["description"] = json.dumps(json.loads(str(arrays["description"])) | {"seed": 7})
    assert find_problems(trial) == {".": "has seed 7, but dataset.yaml has 0"}


def test_edited_recipe_seed_is_not_blamed_on_trials(root):
    with edit_yaml(root / "dataset.yaml") as manifest:
        manifest["recipe"]["seed"] = 7
    assert [(fault.file, fault.holder) for fault in mvkubric.verify(root).faults] == [(f"{root}/dataset.yaml", None)]


def test_metadata_truncated_before_provenance_is_reported(trial):
    path = trial / "metadata.yaml"
    path.write_text(path.read_text().partition("provenance:")[0])
    assert list(find_problems(trial)) == ["metadata.yaml"]


@pytest.mark.parametrize("offset", [(0.3, 0.3, 0.3), (0.3, 0, 0)])
@pytest.mark.parametrize("names", [[FULL_SET], [SMALL_SET], [FULL_SET, SMALL_SET], ["pose3d.npz"]], ids="+".join)
def test_shifted_tracks_are_reported(any_trial, names, offset):
    for name in names:
        with edit_arrays(any_trial / name) as arrays:
            arrays["pose"] += offset
    assert set(find_problems(any_trial)) == set(names)


def test_one_changed_evaluation_track_is_reported(trial):
    track_index = np.load(trial / SMALL_SET)["source_index"][0]
    with edit_arrays(trial / FULL_SET) as arrays:
        arrays["pose"][0, -1, track_index] += 1e-4
    assert list(find_problems(trial)) == [FULL_SET]


@pytest.mark.parametrize("name", [FULL_SET, "pose3d.npz"])
def test_changed_visibility_is_reported(trial, name):
    with edit_arrays(trial / name) as arrays:
        arrays["vis"] = arrays["vis"][..., ::-1]
    assert list(find_problems(trial)) == [name]


def test_changed_scene_file_is_reported_instead_of_tracks(trial):
    with edit_arrays(trial / "scene.npz") as arrays:
        arrays["poses"][..., 0, 3] += 0.3
    assert list(find_problems(trial)) == ["scene.npz"]


def test_depth_decides_between_differing_cameras(root, trial):
    with edit_yaml(trial / "metadata.yaml") as metadata:
        metadata["extrinsic_matrices"]["view_0"][2][3] += 1
    other_trial = root / "train/2/trial"
    with edit_arrays(other_trial / "scene.npz") as arrays:
        arrays["extrinsics"][0, :, 2, 3] += 1
    assert list(find_problems(trial)) == ["metadata.yaml", f"{other_trial}/scene.npz"]


def test_undecidable_contradiction_names_both_files(root, trial):
    train_trial = root / "train/2/trial"
    with edit_arrays(train_trial / "pose3d.npz") as arrays:
        arrays["pose"][0, 0, 0] += 1e-4
    assert set(find_problems(train_trial)) == {"pose3d.npz", "scene.npz"}


def test_shifted_tracks_without_third_file_name_tracks_and_depth(root, published_trial):
    train_trial = root / "train/2/trial"
    with edit_arrays(train_trial / "pose3d.npz") as arrays:
        arrays["pose"] += (0, 0, 3)
    assert set(find_problems(train_trial)) == {"pose3d.npz", "depth/view_0", "depth/view_1"}


@pytest.mark.parametrize("scale", [100, 1024])
def test_wrong_depth_scale_in_metadata_is_reported(any_trial, scale):
    with edit_yaml(any_trial / "metadata.yaml") as metadata:
        metadata["depth"]["scale"] = scale
    problems = find_problems(any_trial)
    assert list(problems) == ["metadata.yaml"]
    assert "depth.scale" in problems["metadata.yaml"]


def test_depth_encoded_with_another_scale_is_reported(any_trial):
    for path in any_trial.glob("depth/view_1/*"):
        transform_png(path, lambda codes: codes // 2)
    problems = find_problems(any_trial)
    assert list(problems) == ["depth/view_1"]
    assert "codes per scene unit" in problems["depth/view_1"]


@pytest.mark.parametrize("code", [0, 30000])
def test_blank_depth_map_is_reported(any_trial, code):
    transform_png(any_trial / "depth/view_0/depth000001.png", lambda codes: np.full_like(codes, code))
    assert list(find_problems(any_trial)) == ["depth/view_0/depth000001.png"]


def test_view_that_sees_nothing_is_reported_as_not_repairable(root, any_trial):
    facing_up = [[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, -20], [0, 0, 0, 1]]
    with edit_yaml(any_trial / "metadata.yaml") as metadata:
        metadata["extrinsic_matrices"]["view_1"] = facing_up
    for path in any_trial.glob("*.npz"):
        with edit_arrays(path) as arrays:
            for name in arrays.keys() & {"vis", "vis_exact", "vis_kubric"}:
                arrays[name][..., 1] = False
            if "extrinsics" in arrays:
                arrays["extrinsics"][1] = facing_up
    for path in any_trial.glob("depth/view_1/*"):
        transform_png(path, np.zeros_like)
    for path in any_trial.glob("img/view_1/*"):
        fill_image(path, 200)

    (fault,) = mvkubric.verify(root).faults
    assert fault.file == f"{any_trial}/img/view_1"
    assert "visible in view_1" in fault.problem
    assert fault.holder is None


def test_user_files_are_no_fault(root):
    for name in ("train/2/notes.txt", "train/2/trial/predictions.npz", "train/2/trial/img/notes.txt"):
        (root / name).write_text("mine")
    (root / "train/2/trial/SHA256SUMS").write_text(f"{'0' * 64}  predictions.npz\n")
    shutil.rmtree(root / "test/1")
    (root / "test/1/trial").mkdir(parents=True)
    (root / "test/1/trial/predictions.npz").write_text("mine")
    (root / "train/9").mkdir()
    result = mvkubric.verify(root)
    assert result.faults == []
    assert result.trials == 2


@pytest.mark.parametrize("has_shards", [True, False])
def test_stray_file_in_frame_directory_is_reported_as_not_repairable(root, has_shards):
    if not has_shards:
        shutil.rmtree(root / "data")
    stray_file = root / "train/2/trial/depth/view_0/Thumbs.db"
    stray_file.touch()
    (fault,) = mvkubric.verify(root).faults
    assert fault.file == str(stray_file)
    assert "move it" in fault.problem
    assert fault.holder is None


def test_trial_that_lost_its_metadata_is_reported(root):
    (root / "train/2/trial/metadata.yaml").unlink()
    (fault,) = mvkubric.verify(root).faults
    assert (fault.file, fault.problem) == (f"{root}/train/2/trial/metadata.yaml", "is missing")
    assert fault.holder == root / "train/2/trial"


def test_loose_file_that_differs_from_intact_shard_is_reported(root):
    path = root / "train/2/trial/img/view_0/img000000.png"
    transform_png(path, lambda pixels: pixels ^ [1, 0, 0, 0])
    assert [fault.file for fault in mvkubric.verify(root).faults] == [str(path)]


def test_damaged_shard_is_reported_instead_of_loose_copy(root):
    (shard,) = root.glob("data/train-*.tar")
    flip_bit(shard, shard.read_bytes().rindex(b"quality: draft") + 10)
    faults = mvkubric.verify(root).faults
    assert [fault.file for fault in faults] == [f"{shard}:train/2/trial", f"{shard}:train/2/trial/metadata.yaml"]
    assert {fault.holder for fault in faults} == {shard}


@pytest.mark.parametrize("name", ["SHA256SUMS", "mvkubric-SHA256SUMS"])
def test_both_root_checksum_files_are_checked(root, name):
    checksums = (root / "SHA256SUMS").read_text()
    (root / "mvkubric-SHA256SUMS").write_text(checksums, "utf-8-sig", newline="\r\n")
    assert mvkubric.verify(root).faults == []
    (root / name).write_text("0" * 64 + checksums[64:])
    result = run_cli("verify", root, "--json")
    (fault,) = json.loads(result.stdout)["faults"]
    assert result.returncode == 1
    assert fault["file"] == str(root / name)
    assert fault["holder"] is None
