"""Validation and conversion of the arguments that several API functions take."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from mvkubric.cluster.launch.container import Container, Runtime
from mvkubric.common.errors import MvkubricError, describe_os_error
from mvkubric.scene_specs.recipe.loading import load_recipe
from mvkubric.scene_specs.recipe.schema import Recipe

type PathLike = str | Path
type Overrides = Mapping[str, Any]

_MAX_OPTION_VALUE = 1e9


@contextmanager
def convert_os_errors() -> Iterator[None]:
    """Raise an `OSError` as a `MvkubricError` that names the path."""
    try:
        yield
    except OSError as error:
        raise MvkubricError(describe_os_error(error)) from error


def validate_choice(name: str, value: object, literal_type: object) -> None:
    """Raise `MvkubricError` unless the argument `name` has None or one of the values of `literal_type`."""
    choices = get_args(literal_type)
    if value is not None and value not in choices:
        raise MvkubricError(f"{name} is {value!r}; use one of {', '.join(choices)}")


def validate_positive(**values: float | None) -> None:
    """Raise `MvkubricError` unless each keyword argument is None or a positive number below a billion."""
    for name, value in values.items():
        if value is not None and not 0 < value < _MAX_OPTION_VALUE:
            raise MvkubricError(f"{name} is {value}; it must be above 0 and below a billion")


def make_container(image: str | None, runtime: Runtime | None) -> Container | None:
    """Return the container for `--image` and `--runtime`, or None if workers run natively."""
    validate_choice("runtime", runtime, Runtime)
    if image is None:
        if runtime:
            raise MvkubricError(f"--runtime is {runtime}, but there is no --image; give one, or leave out --runtime")
        return None
    if image.endswith(".sif") or (runtime == "apptainer" and Path(image).exists()):
        return Container(image=str(Path(image).absolute()), runtime=runtime or "apptainer")
    return Container(image=image, runtime=runtime or "podman")


def resolve_recipe(recipe: Recipe | PathLike, overrides: Overrides | None, scenes: str | None) -> Recipe:
    """Return `recipe` if it is loaded already, and otherwise load it with `overrides` and `scenes`."""
    if not isinstance(recipe, Recipe):
        return load_recipe(recipe, overrides or {}, scenes)
    if overrides or scenes:
        raise MvkubricError("give `overrides` and `scenes` to load_recipe, or pass a preset's name or a path here")
    return recipe
