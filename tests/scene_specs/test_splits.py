"""The text forms of numbers, scenes and sizes."""

import numpy as np
import pytest

from mvkubric import MvkubricError
from mvkubric.scene_specs.recipe.loading import parse_byte_size
from mvkubric.scene_specs.splits import format_numbers, list_scene_keys, parse_numbers, parse_scenes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3, 1-2 ,2\N{EN DASH}4,", [1, 2, 3, 4]),
        ("0,100,200", [0, 100, 200]),
        ("100,200", [100, 200]),
        ("99-100,200", [99, 100, 200]),
        ("1,2,3,100", [1, 2, 3, 100]),
        ("1-2,100-101", [1, 2, 100, 101]),
        ("001,002,010", [1, 2, 10]),
        ("1,1000", [1, 1000]),
    ],
)
def test_parse_numbers_accepts_lists(text, expected):
    assert parse_numbers(text) == expected


@pytest.mark.parametrize("text", ["1,000", "1-100,000", "1-1,000,000", "31-4,989", "12,500", "1-30,1,500"])
def test_parse_numbers_rejects_thousands_separator(text):
    with pytest.raises(ValueError, match="thousands separator"):
        parse_numbers(text)


@pytest.mark.parametrize("text", ["1:30", "1 000", "1.000", "-1", "5-3", "1000000"])
def test_parse_numbers_error_quotes_text_and_names_no_option(text):
    with pytest.raises(ValueError, match=f"^'{text}' ") as error:
        parse_numbers(text)
    assert "--" not in str(error.value)


def test_formatted_numbers_parse_to_same_numbers():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        starts = (10 ** rng.uniform(0, 3.5, rng.integers(5))).astype(int).tolist()
        numbers = sorted({start + offset for start in starts for offset in range(rng.integers(1, 3))})
        assert parse_numbers(format_numbers(numbers)) == numbers
    assert format_numbers([45, 1, 2, 3]) == "1-3,45"


def test_parse_scenes_joins_repeated_splits():
    keys = list_scene_keys(parse_scenes("Train=5,test = 1-2,train=120"))
    assert [str(key) for key in keys] == ["test/1", "test/2", "train/5", "train/120"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("4GB", 4 * 10**9), (" 1.5 GiB", 3 * 2**29), ("500m", 5 * 10**8), ("1B", 1), ("4e9", 4 * 10**9), (10**6, 10**6)],
)
def test_parse_byte_size_applies_unit(value, expected):
    assert parse_byte_size(value, "--shard-size") == expected


@pytest.mark.parametrize("value", [4, "4096", "0GB", "-1GB", "4,000MB", "4 Gbit", "GB", True, "1e99GB"])
def test_parse_byte_size_rejects_value_by_name(value):
    with pytest.raises(MvkubricError, match=r"^--shard-size is .*4GB"):
        parse_byte_size(value, "--shard-size")
