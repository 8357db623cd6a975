"""Users' own meshes and calibrations, through the command line."""

import numpy as np
import pytest
import trimesh
import yaml

import mvkubric
from support.cli import get_cli_error, run_cli, run_generate


def make_calibration(position, target, focal_length):
    """Return one entry of `cameras.calibration` for 48 x 48 pixels. `focal_length` is in pixels."""
    forward = np.subtract(target, position) / np.linalg.norm(np.subtract(target, position))
    right = np.cross(forward, (0, 0, 1))
    right /= np.linalg.norm(right)
    rotation = np.array([right, np.cross(forward, right), forward])
    return {
        "intrinsics": [[focal_length, 0, 24], [0, focal_length, 24], [0, 0, 1]],
        "extrinsics": np.c_[rotation, -rotation @ position].tolist(),
    }


def write_recipe(path, values):
    path.write_text(yaml.safe_dump(values))
    return path


def test_imported_cube_is_placed_with_default_object_settings(recipe, tmp_path):
    mesh_directory = tmp_path / "meshes"
    mesh_directory.mkdir()
    trimesh.creation.box().export(mesh_directory / "cube.stl")
    import_result = run_cli("assets", "import", mesh_directory, "--out", tmp_path / "assets")
    assert import_result.returncode == 0, import_result.stderr
    values = {
        "extends": "demo",
        "splits": {"train": 1},
        "frames": 4,
        "resolution": 32,
        "assets": {"objects": "assets/manifest.json", "hdris": str(recipe.with_name("hdris.json"))},
        "render": {"quality": "draft"},
    }
    run_generate(write_recipe(tmp_path / "cubes.yaml", values), tmp_path / "dataset")

    metadata = yaml.safe_load((tmp_path / "dataset/train/1/trial/metadata.yaml").read_text())
    assert "fallback" in metadata["provenance"]["redraws"][-1]
    object_count = len(metadata["provenance"]["objects"])
    tracks = mvkubric.open(tmp_path / "dataset")["train/1"].surface_tracks()
    visible_objects = set(tracks.names[tracks.visible.any(axis=(0, 2))]) - {"0"}
    assert len(visible_objects) > 0.8 * object_count
    assert not mvkubric.verify(tmp_path / "dataset").faults


@pytest.fixture
def empty_view_recipe(recipe, tmp_path):
    """Five calibrated cameras. The last has a narrow view along an upper edge of the spawn region, which is empty."""
    positions = [(0, -9, 5), (9, 0, 5), (0, 9, 5), (-9, 0, 5)]
    calibration = [make_calibration(position, (0, 0, 1), 50) for position in positions]
    calibration.append(make_calibration((2.9, -9, 3.9), (2.9, 0, 3.9), 2000))
    return write_recipe(tmp_path / "rig.yaml", {"extends": str(recipe), "cameras": {"calibration": calibration}})


def test_generate_refuses_calibrated_camera_that_sees_no_surface_point(empty_view_recipe, tmp_path):
    error = get_cli_error("generate", empty_view_recipe, "--out", tmp_path / "dataset", "--set", "cameras.count=5")
    assert "camera 4 of cameras.calibration sees none" in error
    assert not (tmp_path / "dataset/train/1/trial").exists()


def test_unused_empty_view_is_accepted_until_extend_adds_it(empty_view_recipe, tmp_path):
    run_generate(empty_view_recipe, tmp_path / "four", "--set", "cameras.count=4")
    error = get_cli_error("extend", tmp_path / "four", "--cameras", 5, "--out", tmp_path / "five")
    assert "camera 4 of cameras.calibration sees none" in error
    assert not (tmp_path / "five/train/1/trial").exists()
