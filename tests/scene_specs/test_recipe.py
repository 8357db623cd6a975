"""Loading recipes, through the public API and the command line."""

import pytest
import yaml

from mvkubric import MvkubricError, Recipe, load_recipe
from support.cli import get_cli_error, run_cli


@pytest.fixture
def load_text(tmp_path):
    """A function that loads a recipe file with the given text."""

    def load_recipe_text(text, overrides=()):
        path = tmp_path / "recipe.yaml"
        path.write_text(text, "utf-8")
        return load_recipe(path, overrides)

    return load_recipe_text


def get_nonempty_splits(recipe):
    return recipe.splits.model_dump(exclude_defaults=True)


def test_mv_kubric_preset_has_published_splits_and_sizes():
    recipe = load_recipe("mv-kubric")
    assert recipe.splits.model_dump() == {"test": "1-30", "train": "31-4989", "val": "4990-4991"}
    assert (recipe.cameras.count, recipe.frames, recipe.resolution) == (10, 24, (512, 512))
    assert [selection.source for selection in recipe.assets.objects] == ["gs://kubric-public/assets/GSO/GSO.json"]


def test_classic_preset_differs_from_mv_kubric_only_in_engine_visibility_and_brightness():
    expected = load_recipe("mv-kubric").model_dump()
    assert expected["render"]["engine"] == "auto"
    assert expected["visibility"] == "exact"
    assert expected["assets"]["min_brightness"] > 0
    expected["render"]["engine"] = "kubric"
    expected["visibility"] = "kubric"
    expected["assets"]["min_brightness"] = 0
    assert load_recipe("mv-kubric-classic").model_dump() == expected


def test_last_override_wins_and_scenes_replace_splits():
    recipe = load_recipe("mv-kubric", [("frames", 5), ("resolution", [64, 32]), ("frames", 7)], "val=3-4,9")
    assert (recipe.frames, recipe.resolution) == (7, (64, 32))
    assert get_nonempty_splits(recipe) == {"val": "3-4,9"}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"splits": {"train": "5-6"}}, {"train": "5-6"}),
        ({"splits.val": 1}, {"val": "1"}),
        ({"splits.val": 7, "splits.train": 8}, {"val": "7", "train": "8"}),
    ],
)
def test_overriding_any_split_replaces_inherited_splits(overrides, expected):
    assert get_nonempty_splits(load_recipe("demo", overrides)) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encoding_line_endings_and_case_do_not_change_recipe(tmp_path, encoding):
    path = tmp_path / "ma recette é.YAML"
    text = "Extends: Demo\r\nRender:\r\n  Engine: Cycles \r\nassets:\r\n  hdris: é/a.json\r\n"
    path.write_bytes(text.encode(encoding))
    assert load_recipe(path) == load_recipe("demo", {"render.engine": "cycles", "assets.hdris": tmp_path / "é/a.json"})


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        ("frames: 012", {"frames": 12}),
        ("frames: !!int 012", {"frames": 12}),
        ("fps: 030", {"fps": 30}),
        ("resolution: [0100, 064]", {"resolution": [100, 64]}),
        ("splits: {train: 000031}", {"splits.train": 31}),
        ("splits: {train: [010, 011, 012]}", {"splits.train": "10-12"}),
        ("points: {count: 1e3}", {"points.count": 1000}),
        ("points: {count: 1_000}", {"points.count": 1000}),
        ("assets: {hold_out: 5e-2}", {"assets.hold_out": 0.05}),
        ("seed: 9007199254740993", {"seed": 2**53 + 1}),
        ("render: {flatten: yes}", {"render.flatten": True}),
        ("render: {flatten: off}", {"render.flatten": False}),
        ("layers: null", {"layers": []}),
    ],
)
def test_numbers_are_decimal_and_booleans_follow_their_key(load_text, text, overrides):
    assert load_text(text) == load_text("{}", overrides)


def test_asset_ids_stay_text(load_text):
    asset_ids = ["007", "1.10", "1e3", "0x10", "1_000", "1:30", "no", "true", "2020-01-01", "42"]
    recipe = load_text(f"assets:\n  objects: {{source: builtin, include: [{', '.join(asset_ids)}], exclude: 010}}")
    (selection,) = recipe.assets.objects
    assert list(selection.include) == asset_ids
    assert selection.exclude == ("010",)
    assert {type(asset_id) for asset_id in selection.include} == {str}


def test_kubric_options_have_their_written_types(load_text):
    text = "{a: true, b: 3, c: 0.5, d: 1e3, e: '3', f: 'no', g: 16:9, h: 2020-01-01, i: [1, 2.5], j: null, 7: x}"
    options = load_text(f"kubric:\n  options: {text}").kubric.options
    expected_values = [True, 3, 0.5, 1000.0, "3", "no", "16:9", "2020-01-01", (1.0, 2.5), None, "x"]
    assert repr(options) == repr(dict(zip("abcdefghij7", expected_values, strict=True)))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("splits:\n  train: 1:30", "splits.train = 1:30: .*a range such as 1-30"),
        ("splits:\n  train: 5,001-6,000", "splits.train.*thousands separator"),
        ("splits:\n  train: 1-2,500", "splits.train.*thousands separator"),
        ("splits:\n  train: [1-10,000]", "splits.train.*thousands separator"),
        ("splits: {train: 1-10,000}", "without commas"),
        ("splits: {train: [1, 30]}", "write 1-30 or '1, 30'"),
        ("splits: {train: 0x10}", "splits.train = 0x10"),
        ("frames: 0x10", "frames = 0x10: must be a number in decimal"),
        ("fps: 1:30", "fps = 1:30: must be a number"),
        ("points: {count: 100.000}", "points.count.*thousands separator"),
        ("shard_size: 4", "shard_size is 4.*4GB"),
        ("shard_size: 4,000MB", "shard_size.*4GB"),
        ("shard_size: 1,5GB", "shard_size.*4GB"),
        ("kubric: {options: {country: no}}", "kubric.options.country: no is ambiguous"),
        ("kubric: {options: {asset: 010}}", "kubric.options.asset: 010 is ambiguous"),
        ("cameras.count: 3\ncameras: {count: 4}", "cameras.count is given twice"),
    ],
)
def test_ambiguous_value_is_rejected(load_text, text, expected_message):
    with pytest.raises(MvkubricError, match=expected_message):
        load_text(text)


@pytest.mark.parametrize("scenes", ["train=1-10,000", "train=5,001-6,000", "test=1-30,train=1,500-2,500"])
def test_scenes_with_thousands_separator_are_rejected(scenes):
    with pytest.raises(MvkubricError, match=r"--scenes train=.*thousands separator"):
        load_recipe("demo", scenes=scenes)


@pytest.mark.parametrize(
    ("text", "expected_ids"),
    [
        ("1-3,45", "1-3,45"),
        ("[1-3, 145]", "1-3,145"),
        ("[1, 5, 9]", "1,5,9"),
        ("[1, 2]", "1-2"),
        ("1, 30", "1,30"),
        ("2, 500", "2,500"),
    ],
)
def test_unambiguous_id_lists_are_accepted(load_text, text, expected_ids):
    recipe = load_text(f"splits:\n  train: {text}")
    assert recipe.splits.train.replace(" ", "") == expected_ids


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"camera.count": 4}, "did you mean cameras.count"),
        ({"frames": 0}, "frames = 0"),
        ({"frames": True}, "must be a number"),
        ({"frames": "2.5"}, "frames"),
        ({"fps": float("nan")}, "fps"),
        ({"resolution": [100000, 8]}, "resolution"),
        ({"objects.size": [3, 1]}, "objects.size.*in that order"),
        ({"render.engine": "eevee"}, "render.engine"),
        ({"cameras": 4}, "group of keys"),
        ({"splits": {"val": 1, "test": "1-2"}}, "scene 1 is in both"),
        ({"splits.val": "5-99999999999"}, "at or below"),
        ({"splits.val": [1, 30]}, "a range or two scenes"),
        ({"shard_size": 4}, "shard_size is 4"),
        ({"frames": 10000}, "lower one of them"),
    ],
)
def test_invalid_override_is_rejected_by_name(overrides, expected_message):
    with pytest.raises(MvkubricError, match=expected_message):
        load_recipe("demo", overrides)


EXPONENTIAL_ALIASES = ", ".join(f"&a{level + 1} [*a{level}, *a{level}]" for level in range(60))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        pytest.param("frames: 3\nframes: 4\n", "line 2: 'frames' is given twice", id="repeated key"),
        pytest.param("frames: [3\n", "line 2", id="syntax"),
        pytest.param("", "key: value", id="empty"),
        pytest.param("extends: recipe.yaml\n", "extends itself", id="cyclic extends"),
        pytest.param(f"seed: [&a0 [1, 1], {EXPONENTIAL_ALIASES}]", "its aliases", id="exponential aliases"),
        pytest.param(
            "splits: {train: [&a '" + "1," * 2000 + "'" + ", *a" * 2000 + "]}", "its aliases", id="long alias"
        ),
        pytest.param("layers: &a [*a]", "its aliases", id="cyclic alias"),
        pytest.param("seed: " + "[" * 5000 + "]" * 5000, "maximum nesting depth", id="nesting"),
    ],
)
def test_invalid_file_is_rejected_by_name(load_text, text, expected_message):
    with pytest.raises(MvkubricError, match=rf"recipe\.yaml.*{expected_message}"):
        load_text(text)


def test_recipe_survives_json_round_trip():
    recipe = load_recipe("cotracker3", {"shard_size": "1B", "kubric.options": {"text": "3"}}, "train=5, 120")
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe


def test_dry_run_prints_loadable_recipe_and_writes_nothing(tmp_path, load_text):
    arguments = ["--set", "cameras.count=04", "--set", "shard_size=100KB", "--scenes", "train=1-30, 145", "--dry-run"]
    result = run_cli("generate", "demo", "--out", tmp_path / "out", *arguments)
    assert result.returncode == 0, result.stderr
    assert "31 scenes" in result.stdout
    assert not (tmp_path / "out").exists()
    assert yaml.safe_load(result.stdout)["cameras"]["count"] == 4
    assert load_text(result.stdout) == load_recipe("demo", {"shard_size": "100KB"}, "train=1-30, 145")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--set", "frame=3"], "unknown key 'frame'"),
        (["--set", "frames"], "KEY=VALUE"),
        (["--scenes", "tset=1"], "is not a split"),
    ],
)
def test_command_line_reports_invalid_recipe_in_one_line(tmp_path, arguments, expected_message):
    assert expected_message in get_cli_error("generate", "demo", "--out", tmp_path / "out", *arguments)
    assert not (tmp_path / "out").exists()
