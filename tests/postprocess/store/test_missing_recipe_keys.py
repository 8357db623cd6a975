"""A dataset whose recorded recipe has only the keys of release 0.1.0."""

import shutil

import yaml

import mvkubric
from support.cli import get_cli_error, run_generate

UNCHANGED_KEYS = ("seed", "frames", "fps", "resolution", "objects", "physics", "redraw", "visibility")
NEWER_CAMERA_KEYS = ("motion", "travel", "shutter")


def test_missing_recipe_keys_take_defaults_on_resume(recipe, dataset_copy):
    manifest_path = dataset_copy / "dataset.yaml"
    manifest = yaml.safe_load(manifest_path.read_text())
    cameras = {key: value for key, value in manifest["recipe"]["cameras"].items() if key not in NEWER_CAMERA_KEYS}
    manifest["recipe"] = {key: manifest["recipe"][key] for key in UNCHANGED_KEYS} | {
        "cameras": cameras | {"focal_length": 35.0},
        "points": {"count": 1500, "floor_radius": 4.0},
        "render": {"engine": "matte", "quality": "draft"},
    }
    manifest_path.write_text(yaml.safe_dump(manifest))
    shutil.rmtree(dataset_copy / "train")

    run_generate(recipe, dataset_copy, "--scenes", "test=1,train=2-3")
    assert len(mvkubric.open(dataset_copy)) == 3
    error = get_cli_error("generate", recipe, "--out", dataset_copy, "--set", "cameras.motion=orbit")
    assert "cameras.motion is static" in error
