"""Installing what a run needs of Blender. The driver does it, so that it shows progress and workers need no network."""

from mvkubric.cluster.launch.container import Container
from mvkubric.common.progress import ProgressCallback
from mvkubric.scene_specs.engines import ENGINES, Engine
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.worker.blender.environment import ensure_blender_data, ensure_blender_environment


def provision_blender(recipe: Recipe, engine: Engine, container: Container | None, progress: ProgressCallback) -> None:
    """Install whatever `recipe` needs of Blender under `engine`, unless the workers' `container` has it built in."""
    if container:
        return
    ensure_blender_data(progress)
    if recipe.kubric.function:
        ensure_blender_environment("kubric", progress)
    if environment := ENGINES[engine].blender_environment:
        ensure_blender_environment(environment, progress)
