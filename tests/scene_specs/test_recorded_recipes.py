"""Recipes that we wrote must stay valid, even where a user's file with the same values is rejected."""

import json

import pytest
import yaml

from mvkubric import MvkubricError, Recipe, load_recipe
from mvkubric.scene_specs.recipe.loading import build_recipe, format_recipe, list_preset_names, parse_settings

CAMERA_FACING_AWAY = {
    "intrinsics": [[280, 0, 960], [0, 280, 540], [0, 0, 1]],
    "extrinsics": [[1, 0, 0, 0], [0, 0, -1, 2], [0, 1, 0, -12]],
}


def test_format1_recipes_validate_unchanged(format1):
    run_values = json.loads((format1 / "dataset/.mvkubric/run.json").read_text())["recipe"]
    content_values = yaml.safe_load((format1 / "dataset/dataset.yaml").read_text())["recipe"]
    assert build_recipe(run_values.items()).model_dump(mode="json") == run_values
    assert build_recipe(content_values.items()).get_content_settings() == content_values


@pytest.mark.parametrize(
    "values",
    [{"shard_size": 4}, {"splits": {"train": "1-30,145"}}, {"cameras": {"calibration": [CAMERA_FACING_AWAY]}}],
)
def test_recorded_values_skip_checks_of_user_input(values):
    with pytest.raises(MvkubricError):
        load_recipe("demo", values)
    recipe = build_recipe(values.items())
    assert Recipe.model_validate_json(json.dumps(values)) == recipe
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe
    assert build_recipe(recipe.model_dump(mode="json").items()) == recipe


def test_user_settings_after_recorded_values_are_checked():
    recorded_items = load_recipe("demo").model_dump(mode="json").items()
    assert build_recipe([*recorded_items, *parse_settings(["frames=012"])]).frames == 12
    assert build_recipe(recorded_items, [("splits.val", 1)]).splits.model_dump() == {
        "train": "",
        "val": "1",
        "test": "",
    }
    with pytest.raises(MvkubricError, match="shard_size is 4"):
        build_recipe([*recorded_items, *parse_settings(["shard_size=4"])])
    with pytest.raises(MvkubricError, match="shard_size is 4"):
        build_recipe(recorded_items, [("shard_size", 4)])


@pytest.mark.parametrize("preset", list_preset_names())
def test_formatted_recipe_loads_as_equal_recipe(tmp_path, preset):
    texts = ["1e3", "09", "no", "null", "0o7", "TRUE", "tRuE", "oN", "1_0", "0X1F"]
    options = {f"text{index}": text for index, text in enumerate(texts)} | {"small": 1e-7, "flag": False, "count": 0}
    recipe = load_recipe(preset, {"kubric.options": options, "shard_size": "4B"})
    (tmp_path / "printed.yaml").write_text(format_recipe(recipe))
    assert repr(load_recipe(tmp_path / "printed.yaml")) == repr(recipe)
