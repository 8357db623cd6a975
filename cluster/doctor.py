"""Checking whether this machine can generate scenes."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from mvkubric.cluster.asset_prefetch import fetch_missing_assets, inspect_assets
from mvkubric.cluster.blender_setup import provision_blender
from mvkubric.cluster.executors.tasks import run_health_check_task
from mvkubric.cluster.launch.container import Container
from mvkubric.cluster.retry_policy import TaskFailure
from mvkubric.common.errors import MvkubricError, describe_os_error
from mvkubric.common.parallel import count_usable_cores
from mvkubric.common.progress import ProgressCallback
from mvkubric.scene_specs.engines import Engine
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.jobs import HealthCheckJob
from mvkubric.worker.version import get_code_version


@dataclass(frozen=True)
class Check:
    """One line of `mvkubric doctor`: its `subject`, whether it `passed`, and the `finding`, with any remedy."""

    subject: str
    passed: bool
    finding: str


def run_diagnostics(
    recipe: Recipe, output_directory: Path | None, container: Container | None, progress: ProgressCallback
) -> Iterator[Check]:
    """Yield the checks that a node passes before its first scene.

    Args:
        recipe: The recipe, whose first scene supplies the assets.
        output_directory: A directory that must be writable, or None.
        container: The image that workers run in, or None.
        progress: Receives the progress of downloads and of installing Blender.
    """
    yield Check("mvkubric", True, f"version {get_code_version()}, {count_usable_cores()} usable cores")
    has_ray = find_spec("ray") is not None
    yield Check("ray", has_ray, "installed" if has_ray else "missing; install mvkubric with its `ray` extra")
    if output_directory:
        yield _check_output_directory(output_directory.absolute())

    recipe = recipe.with_scenes(recipe.splits.list_scenes()[:1] or [SceneKey("train", 1)])
    engines: tuple[Engine, ...] = ("matte", "cycles") if recipe.render.engine == "auto" else (recipe.render.engine,)
    try:
        provision_blender(recipe, engines[0], container, progress)
        fetch_missing_assets(recipe, inspect_assets(recipe, container, unpack=True), container, progress)
    except (MvkubricError, OSError) as error:
        yield Check("assets", False, describe_os_error(error) if isinstance(error, OSError) else str(error))
        return
    yield Check("assets", True, "the first scene's are readable")
    for engine in engines:
        yield _check_engine(recipe, engine, container, progress)


def _check_output_directory(directory: Path) -> Check:
    existing_directory = next(path for path in (directory, *directory.parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=existing_directory):
            return Check("output", True, f"{directory} is writable")
    except OSError as error:
        return Check("output", False, f"{directory}: {error.strerror}; choose another directory, or mount it writable")


def _check_engine(recipe: Recipe, engine: Engine, container: Container | None, progress: ProgressCallback) -> Check:
    try:
        provision_blender(recipe, engine, container, progress)
    except MvkubricError as error:
        return Check(engine, False, str(error))
    job = HealthCheckJob(
        recipe=recipe, engine=engine, version=get_code_version(), marker=None, threads=count_usable_cores()
    )
    outcome = run_health_check_task(job, container, use_gpu=recipe.render.device != "cpu")
    if isinstance(outcome, TaskFailure):
        return Check(engine, False, outcome.reason)
    return Check(engine, True, f"renders on {outcome.device}")
