"""Time the matte renderer on a GPU and apply the quality gate, from saved scenes alone.

python benchmarks/gpu_check.py --save DIRECTORY --objects GSO.json --hdris HDRI_haven.json --set seed=1
python benchmarks/gpu_check.py DIRECTORY

The first command needs the `generate` extra. The second needs only DIRECTORY and mvkubric with mitsuba, drjit, scipy
and openexr: no Blender, Bullet, Ray, manifest or network.
"""

import argparse
import os
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from gate import score_images
from options import create_recipe_parser, load_benchmark_recipe

from mvkubric.common.arrays import Floats
from mvkubric.common.cache import CACHE_VARIABLE, get_cache_entry_path, get_cache_root
from mvkubric.common.errors import MvkubricError
from mvkubric.common.parallel import count_usable_cores
from mvkubric.common.stage_timer import StageTimer
from mvkubric.scene_specs.recipe.schema import Device
from mvkubric.scene_specs.scene import Scene
from mvkubric.worker.assets.model import Model, SceneAssets
from mvkubric.worker.render import RenderSettings, open_renderer
from mvkubric.worker.render.filmic import get_filmic_directory


def save_scenes(arguments: argparse.Namespace) -> None:
    """Write the gate's samples to `arguments.directory`, with the cache entries that rendering them needs."""
    from samples import select_samples  # It imports Bullet and Embree, which `check_scenes` must not need.

    directory: Path = arguments.directory
    for sample in select_samples(load_benchmark_recipe(arguments), arguments.scenes):
        scene = sample.scene
        model_entries = [get_cache_entry_path(body.asset.digest) for body in scene.bodies]
        for entry in {get_filmic_directory(), *model_entries}:
            shutil.copytree(entry, directory / entry.relative_to(get_cache_root()), dirs_exist_ok=True)
        shutil.copyfile(sample.assets.hdri, directory / f"{scene.id}.hdri{sample.assets.hdri.suffix}")
        scene.save(directory / f"{scene.id}.scene.npz")
        np.savez_compressed(
            directory / f"{scene.id}.gate.npz",
            view=sample.view,
            frames=sample.frames,
            ground_truth=sample.load_ground_truth().astype(np.uint8),
            baseline=sample.load_baseline().astype(np.uint8),
            object_masks=sample.compute_object_masks(),
        )


def render_saved_scene(directory: Path, scene: Scene, device: Device, view: int, frames: Sequence[int]) -> Floats:
    """Render all images of a saved scene, and print the time.

    Args:
        directory: The output of `save_scenes`, which must also be the cache directory.
        scene: One of its scenes.
        device: The value of `render.device`.
        view: The camera index of the images to return.
        frames: Their frame indices, ascending.

    Returns:
        (len(frames), height, width, 3), in 8-bit levels.
    """
    start_time = time.perf_counter()
    models = {body.asset: Model.load(get_cache_entry_path(body.asset.digest)) for body in scene.bodies}
    assets = SceneAssets(models, next(directory.glob(f"{scene.id}.hdri.*")))
    settings = RenderSettings("matte", device, "standard", count_usable_cores())
    selected_images = []
    with closing(open_renderer(scene, assets, settings, StageTimer())) as renderer:
        for frame, camera_index in np.ndindex(scene.frame_count, len(scene.cameras)):
            image = renderer.render_image(frame, camera_index)
            if camera_index == view and frame in frames:
                selected_images.append(image[..., :3])
    seconds = time.perf_counter() - start_time
    print(f"scene {scene.id}: {scene.frame_count * len(scene.cameras)} images in {seconds:.1f} s on {renderer.device}")
    return np.array(selected_images, dtype=float)


def check_scenes(directory: Path, device: Device) -> bool:
    """Render the scenes that `save_scenes` wrote to `directory` on `device`, and return whether they pass the gate."""
    scene_paths = sorted(directory.glob("*.scene.npz"))
    if not scene_paths:
        raise MvkubricError(f"{directory} contains no *.scene.npz; create them with --save")
    os.environ[CACHE_VARIABLE] = str(directory)
    images = []
    gate_arrays = []
    for scene_path in scene_paths:
        scene = Scene.load(scene_path)
        with np.load(directory / f"{scene.id}.gate.npz") as archive:
            arrays = dict(archive)
        gate_arrays.append(arrays)
        images.append(render_saved_scene(directory, scene, device, int(arrays["view"]), arrays["frames"].tolist()))

    ground_truths = [arrays["ground_truth"].astype(float) for arrays in gate_arrays]
    baseline_images = [arrays["baseline"].astype(float) for arrays in gate_arrays]
    object_masks = [arrays["object_masks"] for arrays in gate_arrays]
    score = score_images(images, ground_truths, object_masks)
    baseline = score_images(baseline_images, ground_truths, object_masks)
    print(score.format_summary(baseline))
    return score.passes_gate(baseline)


def main() -> None:
    """Run the benchmark with the command line's arguments. The exit status is 1 if the gate fails."""
    parser = create_recipe_parser(__doc__, default_scene_count=6)
    parser.add_argument("directory", type=Path, help="the directory of saved scenes")
    parser.add_argument("--save", action="store_true", help="write the scenes instead of rendering them")
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    arguments = parser.parse_args()
    try:
        if arguments.save:
            save_scenes(arguments)
        elif not check_scenes(arguments.directory, arguments.device):
            sys.exit(1)
    except MvkubricError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
