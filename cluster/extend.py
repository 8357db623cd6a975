"""A dataset with more cameras than another, of which only the new views are rendered."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mvkubric.cluster.options import RunOptions
from mvkubric.cluster.run import GenerationResult, run_generation
from mvkubric.common.errors import MvkubricError
from mvkubric.common.progress import ProgressCallback
from mvkubric.postprocess.read.reader import open_trials
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.run_state import Keep


def extend_dataset(
    output_directory: Path,
    camera_count: int,
    scenes: str | None,
    settings: Iterable[tuple[str, Any]],
    keep: Keep | None,
    options: RunOptions,
    progress: ProgressCallback,
) -> GenerationResult:
    """Generate the scenes of the dataset `options.base` with more cameras.

    Args:
        output_directory: The new dataset's directory.
        camera_count: Its number of cameras.
        scenes: The scenes to take, as `mvkubric.open` selects them, or None for all.
        settings: Recipe keys and values, which may say where the assets are now.
        keep: What stays on disk, or None for what the new dataset remembers.
        options: Where and how the scenes are generated.
        progress: Receives the number of finished scenes, and notes.
    """
    assert options.base
    source = DatasetStore(options.base.root)
    trials = open_trials(source.layout.root, scenes)
    trials[0].read_scene()  # Refuses a dataset without side files.
    settings = list(settings)
    source_count = source.load_recipe(settings).cameras.count
    if camera_count <= source_count:
        raise MvkubricError(
            f"--cameras is {camera_count}, and {source.layout.root} has {source_count}; "
            "ask for more, or use `subset` for fewer"
        )
    recipe = source.load_recipe(settings, camera_count).with_scenes(trials.keys)
    # With the source's record of its assets, a changed asset is refused before anything is written.
    manifest = source.get_manifest().model_copy(update={"recipe": recipe.get_content_settings()})
    return run_generation(recipe, output_directory, keep, options, progress, manifest)
