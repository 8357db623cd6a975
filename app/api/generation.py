"""The API functions that generate, pack and repair datasets."""

import re
from pathlib import Path
from typing import Literal

from mvkubric.api.arguments import (
    Overrides,
    PathLike,
    convert_os_errors,
    make_container,
    resolve_recipe,
    validate_choice,
    validate_positive,
)
from mvkubric.cluster.doctor import Check, run_diagnostics
from mvkubric.cluster.estimate import Estimate, estimate_run
from mvkubric.cluster.executors.array_executor import run_array_task
from mvkubric.cluster.extend import extend_dataset
from mvkubric.cluster.launch.container import Runtime
from mvkubric.cluster.options import DEFAULT_NODE_WAIT_SECONDS, RunOptions
from mvkubric.cluster.pack import pack_dataset
from mvkubric.cluster.repair import repair_dataset
from mvkubric.cluster.run import GenerationResult, run_generation
from mvkubric.cluster.status import Status, get_status
from mvkubric.common.errors import MvkubricError
from mvkubric.common.progress import Progress, ProgressCallback, ignore_progress
from mvkubric.postprocess.store.layout import DatasetLayout
from mvkubric.postprocess.store.run_state import Keep, RunRecord
from mvkubric.postprocess.store.shards import ShardManifest
from mvkubric.postprocess.verify.dataset_checks import VerificationResult, verify_dataset
from mvkubric.scene_specs.recipe.fields import parse_byte_size
from mvkubric.scene_specs.recipe.loading import load_recipe
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.blender.environment import ensure_blender_data, ensure_blender_environment, get_blender_root
from mvkubric.worker.jobs import BaseDataset, SceneResult


@convert_os_errors()
def generate(
    recipe: Recipe | PathLike,
    out: PathLike,
    *,
    scenes: str | None = None,
    overrides: Overrides | None = None,
    keep: Keep | None = None,
    workers: int | None = None,
    address: str | None = None,
    image: str | None = None,
    runtime: Runtime | None = None,
    timeout: float | None = None,
    node_wait: float = DEFAULT_NODE_WAIT_SECONDS,
    prepare_only: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> GenerationResult:
    """Generate the recipe's scenes that a dataset lacks, and pack them.

    Args:
        recipe: A preset's name, a YAML file, or the result of `load_recipe`.
        out: The dataset's directory.
        scenes: Scenes in place of the recipe's splits, such as `test=1-30,train=31-100`.
        overrides: Values by recipe key, such as `{"cameras.count": 6}`.
        keep: `both`, `trials` or `shards`. The default is the dataset's last choice, and `both` for a new one.
        workers: The most scenes at a time. The default follows the cores, memory and GPUs.
        address: A Ray cluster, such as `auto` or `HOST:6379`. The default is a private local one.
        image: A container image, or a `.sif` file, to run the workers in.
        runtime: `podman`, `docker` or `apptainer`. The default is `podman`, or `apptainer` for a `.sif` file.
        timeout: The seconds after which a scene is killed. The default is 600 plus ten times the estimate.
        node_wait: The seconds to wait while a cluster has no usable node.
        prepare_only: Whether to leave the scenes to `work`.
        progress: Called with a `Progress` at least once a second.
    """
    validate_choice("keep", keep, Keep)
    validate_positive(workers=workers, timeout=timeout, node_wait=node_wait)
    options = RunOptions(
        workers=workers,
        address=address,
        container=make_container(image, runtime),
        timeout=timeout,
        node_wait=node_wait,
        prepare_only=prepare_only,
    )
    return run_generation(resolve_recipe(recipe, overrides, scenes), Path(out), keep, options, progress)


@convert_os_errors()
def estimate(
    recipe: Recipe | PathLike, keep: Keep | None = None, *, out: PathLike | None = None, workers: int | None = None
) -> Estimate:
    """Return what `generate` would cost on this machine. It writes only to the cache, and downloads only manifests.

    Args:
        recipe: A preset's name, a YAML file, or the result of `load_recipe`.
        keep: As for `generate`.
        out: The dataset's directory, whose finished scenes are not counted.
        workers: As for `generate`.
    """
    validate_choice("keep", keep, Keep)
    validate_positive(workers=workers)
    return estimate_run(resolve_recipe(recipe, None, None), Path(out) if out else None, keep, workers)


@convert_os_errors()
def work(
    out: PathLike,
    *,
    scenes: str | None = None,
    part: str = "0/1",
    image: str | None = None,
    runtime: Runtime | None = None,
    timeout: float | None = None,
    progress: ProgressCallback = ignore_progress,
) -> dict[SceneKey, SceneResult]:
    """Generate scenes of a prepared dataset without Ray, as `mvkubric worker` does. Return those that it generated.

    Args:
        out: A directory that `generate(..., prepare_only=True)` has prepared.
        scenes: The scenes to generate. The default is all that were prepared.
        part: `I/N` takes every Nth of those scenes, starting with the Ith, from 0.
        image: As for `generate`.
        runtime: As for `generate`.
        timeout: As for `generate`.
        progress: Called with a `Progress` after each scene.
    """
    validate_positive(timeout=timeout)
    match = re.fullmatch(r"(\d+)/(\d+)", part.strip())
    if not match or int(match[1]) >= int(match[2]):
        raise MvkubricError(f"--part is {part!r}; write it as I/N, with I from 0 to N-1")
    keys = None if scenes is None else load_recipe("demo", scenes=scenes).splits.list_scenes()
    container = make_container(image, runtime)
    return run_array_task(Path(out), keys, int(match[1]), int(match[2]), container, timeout, progress)


@convert_os_errors()
def pack(
    out: PathLike,
    *,
    shard_size: str | int | None = None,
    keep: Literal["both", "shards"] | None = None,
    progress: ProgressCallback = ignore_progress,
) -> list[ShardManifest]:
    """Pack loose trials into shards, and write the index and checksums. Return the manifest of every shard.

    Args:
        out: The dataset's directory.
        shard_size: The size of new shards, such as `4GB`, or in bytes. The default is the dataset's last choice.
        keep: `both`, or `shards` to remove the loose trials. The default is the dataset's last choice.
        progress: Called with a `Progress` for each note.
    """
    validate_choice("keep", keep, Literal["both", "shards"])
    shard_bytes = None if shard_size is None else parse_byte_size(shard_size, "--shard-size")
    return pack_dataset(Path(out), keep, shard_bytes, progress)


@convert_os_errors()
def status(out: PathLike) -> Status:
    """Return the state of the latest run in the dataset's directory `out`."""
    return get_status(Path(out))


@convert_os_errors()
def doctor(
    recipe: Recipe | PathLike = "demo",
    *,
    overrides: Overrides | None = None,
    out: PathLike | None = None,
    image: str | None = None,
    runtime: Runtime | None = None,
    progress: ProgressCallback = ignore_progress,
) -> list[Check]:
    """Check that this machine can generate a recipe's scenes, by rendering an image with each engine that it may use.

    Args:
        recipe: As for `generate`.
        overrides: As for `generate`.
        out: A directory that must be writable.
        image: As for `generate`.
        runtime: As for `generate`.
        progress: Called with a `Progress` while assets or Blender are downloaded.
    """
    container = make_container(image, runtime)
    output_directory = Path(out) if out else None
    return list(run_diagnostics(resolve_recipe(recipe, overrides, None), output_directory, container, progress))


@convert_os_errors()
def install_blender(*, kubric: bool = False, progress: ProgressCallback = ignore_progress) -> Path:
    """Install Blender ahead of time, as `mvkubric setup` does for nodes without a network. Return its directory.

    Args:
        kubric: Whether to install Kubric too, for `render.engine=kubric` and `kubric.function`.
        progress: Called with a `Progress` as each step starts.
    """
    ensure_blender_environment("cycles", progress)
    if kubric:
        ensure_blender_environment("kubric", progress)
    ensure_blender_data(progress)
    return get_blender_root()


@convert_os_errors()
def extend(
    source: PathLike,
    out: PathLike,
    *,
    cameras: int,
    scenes: str | None = None,
    overrides: Overrides | None = None,
    keep: Keep | None = None,
    link: bool = False,
    workers: int | None = None,
    address: str | None = None,
    image: str | None = None,
    runtime: Runtime | None = None,
    progress: ProgressCallback = ignore_progress,
) -> GenerationResult:
    """Write a dataset with more cameras than another. Only the new views are rendered.

    Args:
        source: The directory of a dataset that `generate` would write.
        out: The new dataset's directory.
        cameras: Its number of cameras.
        scenes: The scenes to take, as for `open`. The default is all.
        overrides: Recipe keys that say where the assets are now, such as `assets.objects`.
        keep: As for `generate`.
        link: Whether to hard-link the source's loose frames. It saves space, but editing one then changes both.
        workers: As for `generate`.
        address: As for `generate`.
        image: As for `generate`.
        runtime: As for `generate`.
        progress: As for `generate`.
    """
    validate_choice("keep", keep, Keep)
    validate_positive(workers=workers)
    if link and image:
        raise MvkubricError("--link cannot cross the mounts of a container; leave out --link or --image")
    base = BaseDataset(root=Path(source).resolve(), link=link)
    options = RunOptions(workers=workers, address=address, container=make_container(image, runtime), base=base)
    return extend_dataset(Path(out), cameras, scenes, (overrides or {}).items(), keep, options, progress)


@convert_os_errors()
def verify(
    root: PathLike,
    *,
    scenes: str | None = None,
    repair: bool = False,
    overrides: Overrides | None = None,
    image: str | None = None,
    runtime: Runtime | None = None,
    progress: ProgressCallback = ignore_progress,
) -> VerificationResult:
    """Check a dataset's checksums, completeness, formats and geometry.

    Args:
        root: The dataset's directory.
        scenes: The scenes to check, as for `open`. The default is all.
        repair: Whether to replace damaged and missing trials. The result then lists the faults that remain.
        overrides: For `repair`, recipe keys that say where the assets are now.
        image: As for `generate`.
        runtime: As for `generate`.
        progress: Called with a `Progress` after each shard and trial.
    """
    options = RunOptions(container=make_container(image, runtime))
    root = Path(root).resolve() if repair else Path(root)
    latest_run = RunRecord.read(DatasetLayout(root))
    expected_scenes = latest_run.recipe.splits.list_scenes() if latest_run else []
    result = verify_dataset(root, scenes, expected_scenes, progress)
    if not (repair and result.faults):
        return result
    for fault in result.faults:
        progress(Progress(0, 0, f"{fault.file} {fault.problem}"))
    repair_dataset(root, result.faults, (overrides or {}).items(), options, progress)
    return verify_dataset(root, scenes, expected_scenes, progress)
