"""The command-line arguments that the benchmarks share."""

import argparse
from collections.abc import Mapping

from mvkubric.scene_specs.recipe.loading import load_recipe, parse_settings
from mvkubric.scene_specs.recipe.schema import Recipe


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser without arguments, whose help prints `description` with its line breaks."""
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)


def create_recipe_parser(description: str | None, default_scene_count: int) -> argparse.ArgumentParser:
    """Return a parser with the arguments that `load_benchmark_recipe` reads, and `--scenes`."""
    parser = create_parser(description)
    parser.add_argument("--objects", default="builtin", help="the object manifest")
    parser.add_argument("--hdris", default="builtin", help="the HDRI manifest")
    parser.add_argument("--preset", default="mv-kubric", help="a preset or a recipe file")
    parser.add_argument("--scenes", type=int, default=default_scene_count, help="the number of scenes")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a recipe key")
    return parser


def load_benchmark_recipe(
    arguments: argparse.Namespace, overrides: Mapping[str, object] | None = None, scenes: str | None = None
) -> Recipe:
    """Return the recipe that the command line selects.

    Args:
        arguments: Parsed by `create_recipe_parser`.
        overrides: Values by dotted recipe key. They take precedence over `--set`.
        scenes: The splits, such as `train=1-4`, or None for the preset's.
    """
    settings = [
        ("assets.objects", arguments.objects),
        ("assets.hdris", arguments.hdris),
        *parse_settings(arguments.set),
        *(overrides or {}).items(),
    ]
    return load_recipe(arguments.preset, settings, scenes)
