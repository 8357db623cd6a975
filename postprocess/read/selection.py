"""Parses the scenes, cameras and frames that a caller selects."""

import operator
from collections.abc import Iterable
from pathlib import Path

from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.splits import SPLITS, SceneKey, format_scenes, list_scene_keys, parse_numbers, parse_scenes

type NumberSelection = str | Iterable[int] | None  # Such as "0-3,7" or range(4). None selects all.


def _convert_to_index(value: int) -> int:
    # `int` would truncate 1.5, and would read a boolean mask as the indices 0 and 1.
    if isinstance(value, bool):
        raise TypeError(f"{value!r} is a boolean")
    return operator.index(value)


def parse_selection(parameter: str, selection: NumberSelection) -> tuple[int, ...] | None:
    """Return the indices in `selection`, or None if it selects all.

    Args:
        parameter: The parameter's name, for error messages.
        selection: A text such as `0-3,7`, which gives sorted indices, or integers, which keep their order.
    """
    if selection is None:
        return None
    try:
        indices = tuple(parse_numbers(selection) if isinstance(selection, str) else map(_convert_to_index, selection))
    except ValueError as error:
        raise MvkubricError(f"{parameter}: {error}") from None
    except TypeError:
        raise MvkubricError(
            f"{parameter}: {selection!r} is not a list of integers; write it as [0, 1, 2, 3] or '0-3'"
        ) from None
    if not indices:
        raise MvkubricError(f"{parameter}: {selection!r} is empty; choose at least one, such as 0-3")
    return indices


def select_scenes(root: Path, available: Iterable[SceneKey], scenes: str | None) -> list[SceneKey]:
    """Return the selected scenes in the order of their ids.

    Args:
        root: The dataset directory, for error messages.
        available: The scenes that the dataset has.
        scenes: A split's name, a text such as `test=1-30,train=31` or `train/31`, or None for all.

    Raises:
        MvkubricError: `scenes` is malformed, or lists a scene that is not available.
    """
    available_keys = sorted(available, key=lambda key: (key.id, key.split))
    if scenes is None:
        return available_keys
    split = scenes.strip().lower()
    if split in SPLITS:
        return [key for key in available_keys if key.split == split]
    try:
        selected_keys = list_scene_keys(parse_scenes(scenes.replace("/", "=")))
    except ValueError as error:
        raise MvkubricError(f"--scenes: {error}") from None
    missing_keys = set(selected_keys).difference(available_keys)
    if missing_keys:
        raise MvkubricError(f"{root} lacks {format_scenes(missing_keys)}")
    return selected_keys
