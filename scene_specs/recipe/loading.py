"""Loading a validated recipe from a preset, a YAML file or recorded values, with overrides."""

import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.cameras.calibration import (
    ImageSide,
    ImageSize,
    infer_image_size,
    scale_calibration,
    validate_convention,
    validate_field_of_view,
)
from mvkubric.scene_specs.recipe.fields import Pair, list_id_ranges
from mvkubric.scene_specs.recipe.fields import parse_byte_size as parse_byte_size
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.recipe.settings import PATH_KEYS, Settings, flatten_settings, merge_settings, nest_settings
from mvkubric.scene_specs.recipe.settings import RECIPE_KEYS as RECIPE_KEYS
from mvkubric.scene_specs.recipe.yaml_syntax import format_recipe_yaml, parse_recipe_yaml
from mvkubric.scene_specs.splits import parse_numbers, parse_scenes

PRESET_DIRECTORY = Path(__file__).parent / "presets"
MAX_RECIPE_BYTES = 1_000_000

_VALUE_FORMATTER = reprlib.Repr(maxlevel=2)


def list_preset_names() -> list[str]:
    """Return the sorted names of the presets."""
    return sorted(path.stem for path in PRESET_DIRECTORY.glob("*.yaml"))


def parse_settings(settings: Iterable[str]) -> list[tuple[str, Any]]:
    """Return the key and value of each `--set KEY=VALUE` argument in `settings`, in order.

    A value is YAML. Its scalars stay text until the recipe is validated.
    """
    items = []
    for setting in settings:
        key, separator, text = setting.partition("=")
        if not separator:
            raise MvkubricError(f"--set {setting!r}: write it as KEY=VALUE")
        # A path may contain `#` or `: `, which YAML would read as syntax.
        is_path = key.strip().lower() in PATH_KEYS and not re.match(r"\s*([\[{]|null\s*$)", text)
        items.append((key, text if is_path else parse_recipe_yaml(text, f"--set {key}")))
    return items


def load_recipe(
    source: str | Path,
    overrides: Mapping[str, Any] | Iterable[tuple[str, Any]] = (),
    scenes: str | None = None,
) -> Recipe:
    """Load and validate a recipe.

    Args:
        source: A preset's name, or the path of a YAML file.
        overrides: Values by dotted key, such as `{"cameras.count": 4}`, or by group. The last value of a key wins.
            Together they act as one file that extends `source`, with paths relative to the working directory.
        scenes: Replaces the splits, such as `test=1-30,train=31-100`.

    Raises:
        MvkubricError: A file, key or value is invalid or ambiguous.
    """
    chain = _read_recipe_chain(str(source), Path.cwd())
    chain.append(_flatten_overrides(overrides.items() if isinstance(overrides, Mapping) else overrides))
    if scenes is not None:
        chain.append(_flatten_overrides([("splits", parse_scenes(scenes))]))
    settings = reduce(merge_settings, chain)
    _reject_ambiguous_values(settings)
    recipe = _validate_settings(settings)
    return _fit_calibration(recipe, chain) if recipe.cameras.calibration else recipe


def build_recipe(settings: Iterable[tuple[str, Any]], overrides: Iterable[tuple[str, Any]] = ()) -> Recipe:
    """Return the recipe that a dataset recorded, with defaults for the keys that it lacks.

    Args:
        settings: Keys or groups with their recorded values. The last value of a key wins. Only the schema checks
            them, so whatever an earlier release accepted stays valid.
        overrides: A user's keys and values, which are applied last and are rejected if ambiguous.
    """
    user_settings = _flatten_overrides(overrides)
    _reject_ambiguous_values(user_settings)
    return _validate_settings(merge_settings(_flatten_overrides(settings), user_settings))


def format_recipe(recipe: Recipe) -> str:
    """Return YAML with every key of `recipe`, which `load_recipe` loads as an equal recipe."""
    return format_recipe_yaml(recipe.model_dump(mode="json"))


def _flatten_overrides(items: Iterable[tuple[str, Any]]) -> Settings:
    return dict(flatten_settings(items, "--set", Path.cwd()))


def _read_recipe_chain(name: str, base_directory: Path, extending_paths: tuple[Path, ...] = ()) -> list[Settings]:
    """Return the settings of each file that the preset or file `name` extends, base first, and then its own."""
    path = _find_recipe_file(name, base_directory)
    if path in extending_paths:
        raise MvkubricError(f"{name} extends itself")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise MvkubricError(f"{name} is larger than a recipe may be ({MAX_RECIPE_BYTES:,} bytes)")
    document = parse_recipe_yaml(path.read_bytes(), name)
    if not isinstance(document, dict):
        raise MvkubricError(f"{name} must hold `key: value` lines, such as `extends: demo`")
    values = {str(key).strip().lower(): value for key, value in document.items()}
    chain = []
    if "extends" in values:
        parent_name = values.pop("extends")
        if not isinstance(parent_name, str):
            raise MvkubricError(f"{name}: extends must name one preset or file")
        chain = _read_recipe_chain(parent_name.strip(), path.parent, (*extending_paths, path))
    settings: Settings = {}
    for key, value in flatten_settings(values.items(), name, path.parent):
        # YAML sees no repetition between `cameras.count` and `cameras: {count}`.
        if key in settings:
            raise MvkubricError(f"{name}: {key} is given twice")
        settings[key] = value
    return [*chain, settings]


def _find_recipe_file(name: str, base_directory: Path) -> Path:
    if name.lower() in list_preset_names():
        return PRESET_DIRECTORY / f"{name.lower()}.yaml"
    path = (base_directory / Path(name).expanduser()).resolve()
    if not path.is_file():
        raise MvkubricError(f"{name} is neither a recipe file nor a preset ({', '.join(list_preset_names())})")
    return path


def _reject_ambiguous_values(settings: Settings) -> None:
    """Reject values that the schema accepts for recorded recipes, but by which a user may mean something else."""
    for key, value in settings.items():
        if key == "shard_size":
            parse_byte_size(value, key)
        elif key.startswith("splits."):
            try:
                _validate_scene_ids(list_id_ranges(value))
            except ValueError as error:
                raise MvkubricError(f"{key} = {_VALUE_FORMATTER.repr(value)}: {error}") from None


def _validate_scene_ids(items: Sequence[str]) -> None:
    # YAML splits `[1-10,000]` at the comma, so a zero-padded group is joined to its predecessor again.
    text = "".join(f",{item}" if re.match(r"0\d\d(?!\d)", item) else f", {item}" for item in items)
    parse_numbers(text)
    if len(items) == 2 and all(item.isdecimal() for item in items):
        first, last = map(int, items)
        if last > first + 1:
            raise ValueError(f"could be a range or two scenes; write {first}-{last} or '{first}, {last}'")


def _validate_settings(settings: Settings) -> Recipe:
    try:
        return Recipe.model_validate(nest_settings(settings))
    except ValidationError as error:
        first_error = error.errors()[0]
        location = first_error["loc"]
        # The index of a calibrated camera identifies it, while an index into a range is noise.
        key = ".".join(str(part) for part in location if isinstance(part, str) or "calibration" in location)
        subject = f"{key} = {_VALUE_FORMATTER.repr(settings[key])}" if key in settings else key or "recipe"
        raise MvkubricError(f"{subject}: {first_error['msg'].removeprefix('Value error, ')}") from None


def _fit_calibration(recipe: Recipe, chain: Sequence[Settings]) -> Recipe:
    """Return `recipe` with its intrinsics scaled to its resolution, after checking that every camera is usable."""
    image_size = infer_image_size(recipe.cameras.calibration, _list_calibration_resolutions(chain))
    objects = recipe.objects
    max_object_radius = objects.size[1] / 2
    half_width = max(objects.resting.spread, objects.thrown.spread, max_object_radius)
    height = max(objects.thrown.height[1], max_object_radius) + max_object_radius
    scaled_cameras = []
    for index, camera in enumerate(recipe.cameras.calibration):
        try:
            scaled_camera = scale_calibration(camera, image_size, recipe.resolution)
            validate_convention(scaled_camera)
            # A user's function puts its objects anywhere.
            if not recipe.kubric.function:
                validate_field_of_view(scaled_camera, recipe.resolution, half_width, height)
        except ValueError as error:
            raise MvkubricError(f"cameras.calibration.{index}: {error}") from None
        scaled_cameras.append(scaled_camera)
    cameras = recipe.cameras.model_copy(update={"calibration": tuple(scaled_cameras)})
    return recipe.model_copy(update={"cameras": cameras})


def _list_calibration_resolutions(chain: Sequence[Settings]) -> list[ImageSize]:
    """Return the resolutions that the calibration's intrinsics may refer to.

    A resolution given beside the calibration is the only one. Otherwise it is the inherited one, or a later one.
    """
    calibration_index = max(index for index, settings in enumerate(chain) if "cameras.calibration" in settings)
    settings_at_calibration = reduce(merge_settings, chain[: calibration_index + 1])
    values = [settings_at_calibration.get("resolution", Recipe().resolution)]
    if "resolution" not in chain[calibration_index]:
        values += [settings["resolution"] for settings in chain[calibration_index:] if "resolution" in settings]
    try:
        return TypeAdapter(list[Pair[ImageSide]]).validate_python(values)
    except ValidationError:
        raise MvkubricError(f"resolution must be [width, height] in every file, and they give {values}") from None
