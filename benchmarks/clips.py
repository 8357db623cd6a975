"""Time whole scenes of a preset against Kubric, and time each export format on them.

python benchmarks/clips.py --objects GSO.json --hdris HDRI_haven.json --preset cotracker3

Run it on an idle machine, with Blender's environments installed.
"""

import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import get_args

from blender_timing import time_blender_image
from options import create_recipe_parser, load_benchmark_recipe

import mvkubric
from mvkubric.common.parallel import count_usable_cores
from mvkubric.postprocess.convert.exports import FormatName
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.scene import Scene
from mvkubric.worker.assets.library import AssetLibrary


def time_kubric_image(recipe: Recipe, scene: Scene) -> float:
    """Return Kubric's wall-clock seconds for `scene`'s middle frame, without start-up, physics or labels."""
    assets = AssetLibrary(recipe).load_scene_assets(scene)
    return time_blender_image(scene, assets, "kubric", frame=scene.frame_count // 2, view=0).image_seconds


def print_export_costs(dataset_directory: Path, scene_count: int) -> None:
    """Export a dataset of `scene_count` scenes beside itself in every format, and print the time and size per scene."""
    for format_name in get_args(FormatName):
        output_directory = dataset_directory.with_name(format_name)
        start_time = time.perf_counter()
        mvkubric.export(dataset_directory, output_directory, format=format_name)
        seconds = (time.perf_counter() - start_time) / scene_count
        byte_count = sum(path.stat().st_size for path in output_directory.rglob("*")) / scene_count
        print(f"export {format_name}: {seconds:.1f} s and {byte_count / 1e6:.0f} MB per scene", flush=True)
        shutil.rmtree(output_directory)


def main() -> None:
    """Run the benchmark with the command line's arguments."""
    arguments = create_recipe_parser(__doc__, default_scene_count=4).parse_args()
    recipe = load_benchmark_recipe(arguments, scenes=f"train=1-{arguments.scenes}")
    image_count = recipe.frames * recipe.cameras.count
    with tempfile.TemporaryDirectory() as temporary_directory:
        dataset_directory = Path(temporary_directory, "dataset")
        start_time = time.perf_counter()
        results = mvkubric.generate(recipe, dataset_directory).made
        scene_seconds = (time.perf_counter() - start_time) / len(results)
        print(f"generate: {scene_seconds:.1f} s per scene, {scene_seconds / image_count:.3f} s per image", flush=True)
        print_export_costs(dataset_directory, len(results))
        kubric_seconds_by_key = {
            trial.key: time_kubric_image(recipe, trial.read_scene()) for trial in mvkubric.open(dataset_directory)
        }

    for key, kubric_seconds in kubric_seconds_by_key.items():
        core_seconds = results[key].core_seconds["all"]
        speedup = kubric_seconds * count_usable_cores() * image_count / core_seconds
        print(
            f"{key}: {core_seconds:.0f} core-seconds, {results[key].peak_bytes / 1e9:.2f} GB; "
            f"Kubric {kubric_seconds:.1f} s per image; speedup {speedup:.1f}"
        )
    wall_clock_speedup = statistics.mean(kubric_seconds_by_key.values()) * image_count / scene_seconds
    print(f"Wall-clock speedup over Kubric, including all of our stages: {wall_clock_speedup:.1f}")


if __name__ == "__main__":
    main()
