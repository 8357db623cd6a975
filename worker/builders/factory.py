"""Selection of the scene builder for a recipe."""

from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.builders.falling_objects import FallingObjectsBuilder
from mvkubric.worker.builders.protocol import SceneBuilder


def create_scene_builder(recipe: Recipe, library: AssetLibrary) -> SceneBuilder:
    """Return the builder of `recipe`'s scenes, which takes its assets from `library`."""
    if recipe.kubric.function:
        # Imported on demand: the default builder needs none of its dependencies.
        from mvkubric.worker.builders.kubric_function.builder import KubricFunctionBuilder

        return KubricFunctionBuilder(recipe, library)
    return FallingObjectsBuilder(recipe, library)
