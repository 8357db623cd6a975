"""Makes the manual's scenes take seconds. Import it first, or run `python -m support.small_scenes` as the CLI."""

import re

from mvkubric.scene_specs.recipe import loading

SMALL_SCENE_SETTINGS = {
    "frames": 8,
    "resolution": 48,
    "render.quality": "draft",
    "objects.resting": {"count": 1, "settle_seconds": 1},
    "objects.thrown": {"count": 3, "spread": 3, "speed": 2},
    "points": {"count": 3000, "floor_radius": 4},
}
load_full_recipe = loading.load_recipe


def load_small_recipe(source, overrides=(), scenes=None):
    """Load a recipe with small scenes, and only the first of each range of ids."""
    first_scenes = scenes and re.sub(r"-\d+", "", scenes)
    return load_full_recipe(source, {**dict(overrides), **SMALL_SCENE_SETTINGS}, first_scenes)


loading.load_recipe = load_small_recipe

if __name__ == "__main__":
    from mvkubric.cli import main

    main()
