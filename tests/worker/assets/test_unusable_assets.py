"""A run over a source with defective assets, through the command line."""

import shlex

import pytest
import yaml

import mvkubric
from support.assets import add_brick_copies, edit_manifest, write_sources, write_tiny_recipe
from support.cli import get_cli_error, run_generate


@pytest.fixture
def recipe_path(tmp_path):
    write_sources(tmp_path / "Jo's assets, é")
    return write_tiny_recipe(tmp_path / "Jo's assets, é")


def extract_exclusion_setting(message):
    _, separator, option = message.partition("exclude it with: ")
    assert separator, message
    option_name, setting = shlex.split(option)
    assert option_name == "--set"
    return setting


def test_run_succeeds_with_unusable_masses_and_the_printed_exclusion(recipe_path, tmp_path):
    manifest_path = recipe_path.with_name("objects.json")
    with edit_manifest(manifest_path) as manifest:
        manifest["assets"]["brick"]["kwargs"]["mass"] = 0
        manifest["assets"]["ball"]["kwargs"]["mass"] = -4
        manifest["assets"]["bri[c]k"] = manifest["assets"]["ball"]
    recipe_path.with_name("bri[c]k.tar.gz").write_text("not an archive")
    arguments = ["--set", "objects.thrown={count: 7, spread: 4}"]

    message = get_cli_error("generate", recipe_path, "--out", tmp_path / "out", *arguments)
    assert "'bri[c]k' cannot be read" in message
    run_generate(recipe_path, tmp_path / "out", *arguments, "--set", extract_exclusion_setting(message))
    (trial,) = mvkubric.open(tmp_path / "out")
    assert set(trial.metadata.provenance["objects"]) == {"ball", "brick"}


@pytest.mark.parametrize("asset_id", ["012", " it's: *, #1 "])
def test_printed_exclusion_keeps_the_other_settings_and_is_valid_yaml(recipe_path, asset_id):
    manifest_path = recipe_path.with_name("objects.json")
    add_brick_copies(manifest_path, [asset_id, "it's: similar, #1"])
    with edit_manifest(manifest_path) as manifest:
        manifest["assets"][asset_id]["path"] = "missing.tar.gz"
    objects = [
        {"source": "builtin", "include": ["mug_0"], "weight": 0.5},
        {"source": str(manifest_path), "exclude": ["ball"]},
        {"source": str(manifest_path), "include": ["*1*"], "exclude": ["*similar*"]},  # Selects only `asset_id`.
    ]
    with pytest.raises(mvkubric.MvkubricError, match="is missing") as error:
        mvkubric.fetch_assets(recipe_path, scenes="train=1-50", overrides={"assets.objects": objects})

    key, _, value = extract_exclusion_setting(str(error.value)).partition("=")
    fixed_recipe_path = recipe_path.with_name("fixed.yaml")
    fixed_recipe_path.write_text(f"extends: tiny.yaml\n{key}: {value}\n", "utf-8")
    assert yaml.safe_load(value)[0] == objects[0]
    # mug_0, brick, the similar id and the HDRI.
    assert mvkubric.fetch_assets(fixed_recipe_path, scenes="train=1-50").assets == 4


def test_no_exclusion_is_printed_for_the_only_asset(recipe_path):
    recipe_path.with_name("noon.tar.gz").unlink()
    with pytest.raises(mvkubric.MvkubricError, match=r"'noon' is missing.*choose another source$"):
        mvkubric.fetch_assets(recipe_path)
