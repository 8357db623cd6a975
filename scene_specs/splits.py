"""Scene ids, the splits that they belong to, and the text that lists them, such as `test=1-30,train=31-100`."""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

from mvkubric.common.errors import MvkubricError

SPLITS = ("train", "val", "test")
MAX_SCENE_ID = 999_999

_RANGE_PATTERN = re.compile(r"\s*(\d{1,12})\s*(?:[-\N{EN DASH}]\s*(\d{1,12})\s*)?")
_GROUPED_NUMBER_PATTERN = re.compile(r"(?<!\d)[1-9]\d{0,2}(?:,\d{3}(?!\d))+")
# In `10,000` the comma can only be a thousands separator: nobody pads the second id of a list and not the first.
_PADDED_GROUP_PATTERN = re.compile(r"(?<!\d)[1-9]\d{0,2},0\d\d(?!\d)")
# In `2,500` it can be either. `100,200` is taken as a list, since ids of that size are rare and lists of them are not.
_AMBIGUOUS_GROUP_PATTERN = re.compile(r"(?<!\d)([1-9]\d?),\d{3}(?!\d)")


class SceneKey(NamedTuple):
    """A scene's split and id. As text, it is the trial's directory, such as `train/31`."""

    split: str
    id: int

    def __str__(self) -> str:
        return f"{self.split}/{self.id}"


def parse_numbers(text: str) -> list[int]:
    """Return the sorted, distinct numbers in a user's `text`, such as `1-30,45`.

    Raises:
        ValueError: `text` is invalid, or has a comma that may be a thousands separator. The message names no option,
            so the caller prefixes its own.
    """
    match = _find_thousands_separator(text)
    if match:
        raise ValueError(
            f"the comma in {match[0]!r} could be a thousands separator; write {match[0].replace(',', '')} for one "
            "number, or put a space after the comma for two"
        )
    return expand_ranges(text)


def expand_ranges(text: str) -> list[int]:
    """Return the sorted, distinct numbers in a recorded `text`, in which every comma separates two ranges."""
    numbers: list[int] = []
    for first, last in sorted(_parse_ranges(text)):
        start = max(first, numbers[-1] + 1) if numbers else first
        numbers += range(start, last + 1)
    return numbers


def _parse_ranges(text: str) -> list[tuple[int, int]]:
    ranges = []
    for item in filter(str.strip, text.split(",")):
        match = _RANGE_PATTERN.fullmatch(item)
        if not match:
            raise ValueError(f"{item.strip()[:40]!r} is not a number or a range such as 1-30")
        first = int(match[1])
        last = int(match[2] or match[1])
        if not first <= last <= MAX_SCENE_ID:
            raise ValueError(f"{item.strip()!r} must be ascending and end at or below {MAX_SCENE_ID}")
        ranges.append((first, last))
    return ranges


def _find_thousands_separator(text: str) -> re.Match[str] | None:
    """Return the first number in `text` that may be written with a thousands separator."""
    padded_match = _PADDED_GROUP_PATTERN.search(text)
    if padded_match:
        return padded_match
    try:
        _parse_ranges(_GROUPED_NUMBER_PATTERN.sub(lambda match: match[0].replace(",", ""), text))
    except ValueError:
        # `1-30,100-200` is valid only as a list.
        return None
    for match in _AMBIGUOUS_GROUP_PATTERN.finditer(text):
        # In `1,2,3,100`, the 3 continues an ascending list.
        previous_match = re.search(r"(\d+),$", text[max(match.start() - 13, 0) : match.start()])
        if not previous_match or int(previous_match[1]) >= int(match[1]):
            return match
    return None


def format_numbers(numbers: Iterable[int]) -> str:
    """Return a short text that `parse_numbers` parses to `numbers`. It has spaces only if it is otherwise ambiguous."""
    items = []
    for _, indexed_numbers in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        consecutive = [number for _, number in indexed_numbers]
        items.append(str(consecutive[0]) if len(consecutive) == 1 else f"{consecutive[0]}-{consecutive[-1]}")
    text = ",".join(items)
    return ", ".join(items) if _find_thousands_separator(text) else text


def parse_scenes(text: str) -> dict[str, str]:
    """Return the ids of every split, as `format_numbers` writes them, from a `text` such as `test=1-30,train=31-100`.

    Raises:
        MvkubricError: `text` is invalid. The message names `--scenes`.
    """
    prefix, *tokens = re.split(r"(?:^|,)\s*([^,=]*?)\s*=", text)
    if prefix.strip() or not tokens:
        raise MvkubricError(f"--scenes {text!r}: write it as test=1-30,train=31-100")
    ids_by_split: dict[str, set[int]] = {split: set() for split in SPLITS}
    for split, ids in zip(tokens[::2], tokens[1::2], strict=True):
        if split.lower() not in SPLITS:
            raise MvkubricError(f"--scenes: {split!r} is not a split; use {', '.join(SPLITS)}")
        try:
            ids_by_split[split.lower()].update(parse_numbers(ids))
        except ValueError as error:
            raise MvkubricError(f"--scenes {split}={ids[:40]}: {error}") from None
    return {split: format_numbers(scene_ids) for split, scene_ids in ids_by_split.items()}


def list_scene_keys(splits: Mapping[str, str]) -> list[SceneKey]:
    """Return the scenes of `splits`, which `parse_scenes` or a recipe gives, sorted by id."""
    keys = (SceneKey(split, scene_id) for split, ids in splits.items() for scene_id in expand_ranges(ids))
    return sorted(keys, key=lambda key: key.id)


def format_scenes(keys: Iterable[SceneKey]) -> str:
    """Return the value of `--scenes` that selects `keys`."""
    keys_by_split = groupby(sorted(keys), lambda key: key.split)
    return ",".join(f"{split}={format_numbers(key.id for key in split_keys)}" for split, split_keys in keys_by_split)
