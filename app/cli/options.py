"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

DatasetArgument = Annotated[Path, Argument(metavar="DIR", help="The dataset's directory.")]
RecipeArgument = Annotated[str, Argument(metavar="RECIPE", help="A preset (demo, mv-kubric, ...) or a YAML file.")]
OutOption = Annotated[Path, Option(help="The new dataset's directory.")]
ScenesOption = Annotated[str | None, Option(help="Which scenes, such as test=1-30,train=31-100.")]
CamerasOption = Annotated[str | None, Option(help="Which cameras, such as 0-3.")]
SetOption = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a recipe key.")]
KeepOption = Annotated[
    Literal["both", "trials", "shards"] | None,
    Option(help="What stays on disk. The dataset remembers it. A new one keeps both, and a new subset trials."),
]
LinkOption = Annotated[
    bool, Option("--link", help="Hard-link the source's frames to save space. Editing one then changes both datasets.")
]
WorkersOption = Annotated[int | None, Option(help="Scenes at a time. The default suits the machine.")]
AddressOption = Annotated[str | None, Option(help="Use this Ray cluster, such as auto or HOST:6379.")]
ImageOption = Annotated[str | None, Option(help="Run workers in this container image.")]
RuntimeOption = Annotated[
    Literal["podman", "docker", "apptainer"] | None,
    Option(help="For --image. The default is podman, or apptainer for a .sif file."),
]
TimeoutOption = Annotated[float | None, Option(help="Seconds after which a scene is killed and retried.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]


def parse_overrides(settings: list[str] | None) -> dict[str, Any]:
    """Return the values of `--set KEY=VALUE` options by key, in the order in which each key was last set."""
    from mvkubric.scene_specs.recipe.loading import parse_settings

    overrides: dict[str, Any] = {}
    for key, value in parse_settings(settings or ()):
        overrides.pop(key, None)
        overrides[key] = value
    return overrides
