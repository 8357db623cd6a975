"""Building scenes in the test process, without rendering them."""

from mvkubric import load_recipe
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.builders.scene_assembly import build_scene


def build_test_scene(recipe_source, overrides=None, scene_id=1):
    """Return the scene `train/<scene_id>` of a recipe file or preset, with `overrides` applied."""
    return build_scene_with_models(recipe_source, overrides, scene_id)[0]


def build_scene_with_models(recipe_source, overrides=None, scene_id=1):
    """Return the same scene as `build_test_scene`, and its models by asset."""
    recipe = load_recipe(recipe_source, overrides or {})
    library = AssetLibrary(recipe)
    scene = build_scene(recipe, SceneKey("train", scene_id), library)
    return scene, {body.asset: library.load_model(body.asset) for body in scene.bodies}
