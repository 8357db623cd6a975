"""Selecting and sampling asset ids, with and without a dataset's record."""

from collections import Counter

import pytest
import yaml

from mvkubric import MvkubricError, load_recipe
from mvkubric.scene_specs.assets.records import SourceRecord, UsedAsset
from mvkubric.scene_specs.assets.sampler import AssetSampler
from mvkubric.scene_specs.splits import SceneKey
from support.assets import add_brick_copies, edit_manifest, write_sources

# The second result of `kubric.AssetSource.get_test_split(0.25)` on a manifest of the builtin objects' ids.
KUBRIC_TEST_IDS = {
    *("bottle_0", "bottle_1", "card_1", "crate_0", "crate_1"),
    *("ladder_1", "mallet_0", "mug_0", "ring_0", "vase_1"),
}


def sample_scenes(sampler, split="train", scene_count=300):
    return [sampler.sample_assets(SceneKey(split, scene_id)) for scene_id in range(scene_count)]


def count_objects(selections):
    return Counter(asset_id for selection in selections for asset_id in selection.resting + selection.thrown)


def test_sources_are_mixed_by_weight_and_filtered_by_pattern(recipe):
    objects = [
        {"source": recipe.with_name("objects.json"), "weight": 3, "exclude": "BALL"},
        {"source": "builtin", "include": ["*_1"], "exclude": ["m*"]},
    ]
    counts = count_objects(sample_scenes(AssetSampler(load_recipe(recipe, {"assets.objects": objects}))))
    assert counts.pop("Solids <b>/brick") / 900 == pytest.approx(0.75, abs=0.04)
    assert len(counts) > 12
    assert all(asset_id.startswith("builtin/") and asset_id.endswith("_1") for asset_id in counts)
    assert not any(asset_id.startswith("builtin/m") for asset_id in counts)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"assets.objects": {"source": "builtin", "exclude": ["mgu*"]}}, "'mgu\\*' matches no asset"),
        ({"assets.objects": {"source": "builtin", "exclude": ["*"]}}, "leaves nothing"),
        ({"assets.objects": [{"source": "builtin", "wieght": 2}]}, "wieght"),
        ({"assets.hold_out": 0.01}, "none of the 40 objects for test"),
    ],
)
def test_invalid_selection_is_refused(overrides, expected_message):
    with pytest.raises(MvkubricError, match=expected_message):
        AssetSampler(load_recipe("demo", overrides)).sample_assets(SceneKey("test", 1))


def test_held_out_assets_equal_kubrics_and_appear_only_in_the_test_split():
    sampler = AssetSampler(load_recipe("demo", {"assets.hold_out": 0.25}))
    selections = {split: sample_scenes(sampler, split) for split in ("train", "val", "test")}
    assert set(count_objects(selections["test"])) == KUBRIC_TEST_IDS
    for split in ("train", "val"):
        assert set(count_objects(selections[split])) == set(sampler.sources["objects"].ids) - KUBRIC_TEST_IDS
    train_hdris = {selection.hdri for selection in selections["train"]}
    test_hdris = {selection.hdri for selection in selections["test"]}
    assert (len(train_hdris), len(test_hdris), len(train_hdris | test_hdris)) == (6, 2, 8)


def test_fingerprint_of_weighted_sources_equals_that_of_format_1(recipe):
    objects = [{"source": "builtin", "exclude": ["m*"]}, {"source": recipe.with_name("objects.json"), "weight": 3}]
    sampler = AssetSampler(load_recipe("demo", {"assets.objects": objects, "assets.hold_out": 0.25}))
    assert sampler.describe_source("objects").catalogue.startswith("55a773a26b95")  # As release 0.2.0 computes it.


@pytest.fixture
def manifest_path(tmp_path):
    write_sources(tmp_path / "assets")
    add_brick_copies(tmp_path / "assets/objects.json", [f"copy{index}" for index in range(8)])
    return tmp_path / "assets/objects.json"


def open_sampler(manifest_path, record=None, hold_out=0.3, **selection):
    objects = [{"source": manifest_path, "exclude": ["copy0"], **selection}, {"source": "builtin"}]
    recipe = load_recipe("demo", {"assets.objects": objects, "assets.hold_out": hold_out})
    return AssetSampler(recipe, {"objects": record} if record else {})


def convert_to_format_1(record, used_ids=()):
    used = dict.fromkeys(used_ids, UsedAsset(sha256="", license=""))
    return SourceRecord(name=record.name, catalogue=record.catalogue, used=used)


@pytest.mark.parametrize("record_kind", ["complete", "earlier state", "used ids"])
def test_recorded_list_is_sampled_after_the_source_gains_assets(manifest_path, record_kind):
    original = open_sampler(manifest_path)
    expected_record = original.describe_source("objects")
    record = SourceRecord.model_validate(yaml.safe_load(yaml.safe_dump(expected_record.model_dump())))
    with edit_manifest(manifest_path) as manifest:
        if record_kind == "earlier state":
            record = convert_to_format_1(record)
            manifest["earlier_asset_ids"] = [["brick"], sorted(manifest["assets"])]
        elif record_kind == "used ids":
            record = convert_to_format_1(record, [f"Solids <b>/{asset_id}" for asset_id in manifest["assets"]])
    add_brick_copies(manifest_path, ["a", "z"])

    sampler = open_sampler(manifest_path, record)
    assert sampler.describe_source("objects") == expected_record
    assert sampler.sources["objects"].unrecorded_count == 2
    for split in ("train", "test"):
        assert sample_scenes(sampler, split, 20) == sample_scenes(original, split, 20)
        assert sample_scenes(open_sampler(manifest_path), split, 20) != sample_scenes(original, split, 20)


@pytest.mark.parametrize("change", [{"weight": 2}, {"exclude": []}, {"include": ["*"]}, {"hold_out": 0.4}])
def test_changed_selection_gives_the_current_list(manifest_path, change):
    record = open_sampler(manifest_path).describe_source("objects")
    add_brick_copies(manifest_path, ["a"])
    sampler = open_sampler(manifest_path, record, **change)
    assert sampler.describe_source("objects") == open_sampler(manifest_path, **change).describe_source("objects")
    assert sampler.describe_source("objects").catalogue != record.catalogue
    assert sampler.sources["objects"].unrecorded_count == 0


def test_deleted_asset_gives_the_current_list(manifest_path):
    record = open_sampler(manifest_path).describe_source("objects")
    with edit_manifest(manifest_path) as manifest:
        del manifest["assets"]["copy3"]
    assert open_sampler(manifest_path, record).describe_source("objects").catalogue != record.catalogue


def test_format_1_list_is_not_guessed_from_incomplete_used_ids(manifest_path):
    record = convert_to_format_1(open_sampler(manifest_path).describe_source("objects"), ["Solids <b>/ball"])
    add_brick_copies(manifest_path, ["a"])
    expected_record = open_sampler(manifest_path).describe_source("objects")
    assert open_sampler(manifest_path, record).describe_source("objects") == expected_record
