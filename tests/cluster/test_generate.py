"""Whole runs, through the command line and a real local Ray."""

import json
import os
import re
import shutil
import subprocess

import imagecodecs
import numpy as np
import pytest
import yaml
from PIL import Image

import mvkubric
from support.assets import make_sky, write_archive, write_sources, write_tiny_recipe
from support.card import assert_trial_matches_card
from support.cli import get_cli_error, run_cli, run_generate
from support.files import hash_files, hash_label_files
from support.network import needs_root


def read_provenance(root, scene="test/1"):
    return yaml.safe_load((root / scene / "trial" / "metadata.yaml").read_text())["provenance"]


def test_trials_match_dataset_card(dataset):
    for scene in ("test/1", "train/2", "train/3"):
        assert_trial_matches_card(dataset / scene / "trial")
        assert (dataset / scene / "trial" / "pose3d_cached.npz").exists() == scene.startswith("test")
    assert read_provenance(dataset).items() >= {"engine": "matte", "seed": 0, "scene_id": 1, "hdri": "noon"}.items()


def test_side_files_hold_every_point_and_index_published_tracks(dataset):
    trial = dataset / "test/1/trial"
    positions = mvkubric.open(dataset)["test/1"].surface_tracks().positions
    points = np.load(trial / "surface_points.npz")
    moving, evaluation, small = (np.load(trial / f"pose3d{suffix}.npz") for suffix in ("", "_cached", "_cached_100"))
    assert np.array_equal(positions[:, points["moving_indices"]], moving["pose"][0])
    assert np.array_equal(points["vis_exact"][:, points["moving_indices"]], moving["vis"][0])
    assert not positions[:, points["instance_ids"] == 0, 2].any()

    is_queried = np.arange(4)[:, None] >= evaluation["query_times"]
    assert np.isnan(evaluation["pose"][0][~is_queried]).all()
    assert not evaluation["vis"][0][~is_queried].any()
    expected_positions = positions[:, evaluation["cache_track_indices"]]
    assert np.array_equal(evaluation["pose"][0][is_queried], expected_positions[is_queried])
    assert evaluation["vis"][0][evaluation["query_times"], np.arange(512)].any(axis=1).all()
    assert np.array_equal(evaluation["pose"][:, :, small["source_index"]], small["pose"], equal_nan=True)


def test_dataset_credits_assets_as_plain_text(dataset):
    assert "brick: CC BY 4.0" in (dataset / "LICENSE").read_text()
    assert r"Solids \<b\>" in (dataset / "README.md").read_text()


def test_camera_and_worker_counts_change_no_byte_of_a_view(dataset, twelve_camera_dataset):
    pattern = "*/*/trial/*/view_[01]/*"
    assert hash_files(twelve_camera_dataset, pattern) == hash_files(dataset, pattern)
    assert_trial_matches_card(twelve_camera_dataset / "test/1/trial")
    few, many = (np.load(root / "train/2/trial/pose3d.npz") for root in (dataset, twelve_camera_dataset))
    assert np.array_equal(few["pose"], many["pose"])
    assert np.array_equal(few["vis"], many["vis"][..., :2])


def test_api_generates_non_square_images_with_kubric_visibility(recipe, tmp_path):
    overrides = {"resolution": [71, 40], "visibility": "kubric"}
    (result,) = mvkubric.generate(recipe, tmp_path, overrides=overrides, keep="trials").made.values()
    trial = tmp_path / "train/1/trial"
    assert_trial_matches_card(trial)
    points = np.load(trial / "surface_points.npz")
    assert np.array_equal(np.load(trial / "pose3d.npz")["vis"][0], points["vis_kubric"][:, points["moving_indices"]])
    assert result.device == read_provenance(tmp_path, "train/1")["device"]
    assert not (tmp_path / "data").exists()


def test_cycles_gives_same_labels_as_matte(recipe, dataset, tmp_path):
    run_generate(recipe, tmp_path, "--scenes", "test=1", "--set", "render.engine=cycles")
    assert hash_label_files(tmp_path).items() <= hash_label_files(dataset).items()
    assert read_provenance(tmp_path)["engine"] == "cycles"
    for frame in ("view_0/img000000.png", "view_1/img000003.png"):
        matte, cycles = (np.array(Image.open(root / "test/1/trial/img" / frame), float) for root in (dataset, tmp_path))
        assert np.abs(matte - cycles).mean() < 3


def test_auto_chooses_cycles_for_glossy_assets_and_matte_refuses_them(tmp_path):
    write_sources(tmp_path / "assets", specular=0.5)
    glossy_recipe = write_tiny_recipe(tmp_path / "assets")
    error = get_cli_error("generate", glossy_recipe, "--out", tmp_path / "a", "--set", "render.engine=matte")
    assert "is glossy" in error
    assert "with cycles, because asset" in run_generate(glossy_recipe, tmp_path / "b", "--prepare-only").stderr
    assert yaml.safe_load((tmp_path / "b/dataset.yaml").read_text())["recipe"]["render"]["engine"] == "cycles"


def test_second_run_generates_only_missing_scenes(recipe, dataset, dataset_copy):
    for path in dataset_copy.glob("data/train-*"):
        path.unlink()
    shutil.rmtree(dataset_copy / "train/3")
    kept_file = dataset_copy / "train/2/trial/pose3d.npz"
    modification_time = kept_file.stat().st_mtime_ns
    assert "this run generated 1." in run_generate(recipe, dataset_copy, "--scenes", "test=1,train=2-3").stdout
    assert hash_files(dataset_copy, "**/*") == hash_files(dataset, "**/*")
    assert kept_file.stat().st_mtime_ns == modification_time
    status = json.loads(run_cli("status", dataset_copy, "--json").stdout)
    assert status.items() >= {"done": 3, "total": 3, "missing": ""}.items()


def test_night_hdri_is_brightened_except_in_dataset_that_records_no_brightness(recipe, tmp_path):
    assets = shutil.copytree(recipe.parent, tmp_path / "assets")
    write_archive(assets / "noon.tar.gz", {"sky.hdr": bytes(imagecodecs.rgbe_encode(make_sky() / 32))})
    night_recipe = assets / recipe.name
    old, new = tmp_path / "old", tmp_path / "new"
    run_generate(night_recipe, new, "--scenes", "train=2")
    run_generate(night_recipe, old, "--set", "assets.min_brightness=0", "--prepare-only")
    manifest = yaml.safe_load((old / "dataset.yaml").read_text())
    del manifest["recipe"]["assets"]  # As release 0.1.0 wrote it.
    (old / "dataset.yaml").write_text(yaml.safe_dump(manifest))
    error = get_cli_error("generate", night_recipe, "--out", old, "--set=assets.min_brightness=0.3")
    assert "min_brightness is 0.0, not 0.3" in error
    run_generate(night_recipe, old, "--scenes", "train=2")
    assert mvkubric.open(old)["train/2"].images().mean() < 10
    assert mvkubric.open(new)["train/2"].images().mean() > 70
    assert hash_label_files(new) == hash_label_files(old)


def test_other_recipe_or_assets_in_same_directory_are_refused(recipe, dataset, dataset_copy, tmp_path):
    assert "its frames is 4, not 5" in get_cli_error("generate", recipe, "--out", dataset_copy, "--set", "frames=5")
    assert "already in test" in get_cli_error("generate", recipe, "--out", dataset_copy, "--scenes", "train=1")
    assets = shutil.copytree(recipe.parent, tmp_path / "assets")
    write_archive(assets / "noon.tar.gz", {"sky.hdr": b"another"})
    error = get_cli_error("generate", assets / recipe.name, "--out", dataset_copy, "--scenes", "test=1")
    assert "'noon' has changed" in error
    assert hash_files(dataset_copy, "**/*") == hash_files(dataset, "**/*")


def test_new_scenes_beside_published_dataset_leave_it_unchanged(recipe, published_dataset):
    root = published_dataset
    subprocess.run(["tar", "-xf", "data/train-00000.tar"], cwd=root, check=True)
    published_files = hash_files(root, "**/*")
    assert "ids above 5000" in get_cli_error("generate", recipe, "--out", root, "--set", "visibility=kubric")
    assert "visibility=kubric" in get_cli_error("generate", recipe, "--out", root, "--scenes", "train=5001")
    run_generate(recipe, root, "--scenes", "train=5001", "--set", "visibility=kubric", "--keep", "shards")
    all_files = hash_files(root, "**/*")
    assert published_files.items() <= all_files.items()
    assert all("mvkubric-" in name or name == "dataset.yaml" for name in all_files.keys() - published_files.keys())
    assert [key.id for key in mvkubric.open(root).keys] == [1, 2, 3, 5001]
    verification = mvkubric.verify(root)
    assert (verification.trials, verification.shards, verification.faults) == (4, 3, [])


def test_bad_input_is_refused_before_rendering(recipe, tmp_path):
    root = tmp_path / "out"
    assets = shutil.copytree(recipe.parent, tmp_path / "assets")
    (assets / "noon.tar.gz").write_bytes((assets / "noon.tar.gz").read_bytes()[:500])
    assert "'noon' cannot be read" in get_cli_error("generate", assets / recipe.name, "--out", root)
    assert "assets.hdris" in get_cli_error("generate", recipe, "--out", root, "--set", "assets.hdris=absent.json")
    assert "/proc/out" in get_cli_error("generate", recipe, "--out", "/proc/out")
    assert not root.exists()
    (root / "train/cats").mkdir(parents=True)
    assert "did not write" in get_cli_error("generate", recipe, "--out", root)
    assert [path.name for path in root.iterdir()] == ["train"]


@pytest.mark.parametrize("engine", ["matte", "cycles"])
def test_device_gpu_without_gpu_fails_before_first_scene(recipe, tmp_path, engine):
    settings = ("--set", "render.device=gpu", "--set", f"render.engine={engine}")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    error = get_cli_error("generate", recipe, "--out", tmp_path / "out", *settings, env=environment)
    assert "render.device is gpu" in error
    assert "NVIDIA_DRIVER_CAPABILITIES" in error
    assert not (tmp_path / "out").exists()


@needs_root
@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="needs a machine without an NVIDIA driver")
def test_device_auto_stops_on_nvidia_device_without_driver(recipe, tmp_path):
    """A private mount namespace has a /dev with an NVIDIA device node, which no driver serves."""
    script = """
        mount -t tmpfs dev "$0" && cp -a /dev/null /dev/zero /dev/urandom /dev/random "$0" && touch "$0/nvidia0" &&
        mkdir -m 1777 "$0/shm" && mount --bind "$0" /dev && exec "$@"
    """
    (tmp_path / "dev").mkdir()
    prefix = ["env", "-u", "CUDA_VISIBLE_DEVICES", "unshare", "--mount", "sh", "-c", script, str(tmp_path / "dev")]
    error = get_cli_error("generate", recipe, "--out", tmp_path / "out", prefix=prefix)
    assert "NVIDIA device" in error
    assert "render.device=cpu" in error
    assert not (tmp_path / "out").exists()


def test_impossible_recipe_ends_run_early_and_can_be_corrected(recipe, tmp_path):
    result = run_cli("generate", recipe, "--out", tmp_path, "--set", "cameras.clearance=30", "--scenes", "train=1-500")
    assert result.returncode == 1
    assert "cameras.clearance" in result.stderr.splitlines()[-1]
    # The fourth failure ends the run. A retry would fail a scene twice, and say so.
    failed_scenes = re.findall(r"^(train/\d+) (?:cannot be generated|failed)", result.stderr, re.MULTILINE)
    assert len(failed_scenes) == len(set(failed_scenes)) == 3
    assert len(mvkubric.status(tmp_path).failed) == 4
    run_generate(recipe, tmp_path, "--scenes", "train=1-500", "--prepare-only")
    assert not mvkubric.status(tmp_path).failed


def test_doctor_renders_with_each_engine_and_names_failures(recipe):
    result = run_cli("doctor", recipe, "--out", "/proc/out")
    assert result.returncode == 1
    assert re.search(r"FAILED +output", result.stdout)
    assert re.search(r"ok +matte +renders on", result.stdout)
    assert re.search(r"ok +cycles +renders on", result.stdout)


def test_broken_system_library_is_named_and_does_not_switch_auto_to_cycles(recipe, tmp_path):
    (tmp_path / "libatomic.so.1").touch()
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    error = get_cli_error("generate", recipe, "--out", tmp_path / "out", env=environment)
    assert re.search(r"libatomic.so.1.*apt install libatomic1", error)
