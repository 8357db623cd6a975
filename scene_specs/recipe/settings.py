"""Settings: values by dotted key, such as `cameras.count`, and how later settings override earlier ones."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.recipe.schema import BUILTIN, Recipe

type Settings = dict[str, Any]

PATH_KEYS = ("assets.objects", "assets.hdris", "kubric.function")
KEYS_SET_BY_CALIBRATION = ("cameras.rig", "cameras.count", "cameras.motion")


def _iterate_leaf_keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _iterate_leaf_keys(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name


RECIPE_KEYS = tuple(_iterate_leaf_keys(Recipe))


def flatten_settings(
    items: Iterable[tuple[object, object]], origin: str, base_directory: Path, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yield each leaf key and its value, in order.

    Args:
        items: Keys in any letter case, with their values. The value of a group, such as `cameras`, is a mapping.
        origin: The file or option that gave them, for error messages.
        base_directory: Relative paths are made absolute against it.
        prefix: The group that `items` are in, with a trailing dot.

    Raises:
        MvkubricError: A key is unknown, or a group's value is not a mapping.
    """
    for name, value in items:
        key = prefix + str(name).strip().lower()
        if key in RECIPE_KEYS:
            yield key, _resolve_sources(value, base_directory) if key in PATH_KEYS else value
            continue
        group_keys = [leaf_key for leaf_key in RECIPE_KEYS if leaf_key.startswith(f"{key}.")]
        if not group_keys:
            raise MvkubricError(f"{origin}: unknown key {key!r}; {_suggest_key(key)}")
        if isinstance(value, Mapping):
            yield from flatten_settings(value.items(), origin, base_directory, f"{key}.")
        elif value is not None:
            raise MvkubricError(f"{origin}: {key} is a group of keys; set one of them, such as {group_keys[0]}")


def nest_settings(settings: Settings) -> dict[str, Any]:
    """Return `settings` as nested dictionaries, which is the form that `Recipe` validates."""
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        *groups, name = key.split(".")
        section = nested
        for group in groups:
            section = section.setdefault(group, {})
        section[name] = value
    return nested


def merge_settings(inherited: Settings, overrides: Settings) -> Settings:
    """Return the `inherited` settings, updated with `overrides`.

    Naming any split replaces all inherited splits. A calibration replaces the inherited rig, count and motion.
    """
    replaced_keys: list[str] = []
    if any(key.startswith("splits.") for key in overrides):
        replaced_keys += [key for key in inherited if key.startswith("splits.")]
    calibration = overrides.get("cameras.calibration")
    if isinstance(calibration, list | tuple) and calibration:
        replaced_keys += KEYS_SET_BY_CALIBRATION
    return {key: value for key, value in inherited.items() if key not in replaced_keys} | overrides


def _suggest_key(key: str) -> str:
    if re.search(r"\.[\d-]+$", key):
        return "inside { }, a comma ends a value, so write numbers without commas and quote a list of ids"
    similar_keys = difflib.get_close_matches(key, RECIPE_KEYS, 1)
    similar_keys += [leaf_key for leaf_key in RECIPE_KEYS if leaf_key.endswith(f".{key}")]
    return f"did you mean {similar_keys[0]}?" if similar_keys else "--dry-run prints every key"


def _resolve_sources(value: object, base_directory: Path) -> object:
    if isinstance(value, list | tuple):
        return [_resolve_source(item, base_directory) for item in value]
    return _resolve_source(value, base_directory)


def _resolve_source(value: object, base_directory: Path) -> object:
    """Make a path, or the `source` of a mapping, absolute. Any other value is left for the schema to reject."""
    if not isinstance(value, Mapping):
        return _resolve_path(value, base_directory)
    selection = {str(name).strip().lower(): item for name, item in value.items()}
    if "source" in selection:
        selection["source"] = _resolve_path(selection["source"], base_directory)
    return selection


def _resolve_path(value: object, base_directory: Path) -> object:
    if not isinstance(value, str | Path):
        return value
    location = str(value).strip()
    if not location or "://" in location:
        return location
    if location.lower() == BUILTIN:
        return BUILTIN
    return str((base_directory / Path(location).expanduser()).absolute())
