"""Measure how a scene's time and memory scale with the recipe and the asset resolution, and compare worker counts.

python benchmarks/scaling.py --objects GSO.json --hdris HDRI_haven.json [work] [assets] [workers]
"""

import argparse
import json
import tarfile
import tempfile
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
from options import create_recipe_parser, load_benchmark_recipe
from PIL import Image

import mvkubric
from mvkubric.common.parallel import count_usable_cores
from mvkubric.scene_specs.assets.manifests import read_manifest
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.assets.hdri import read_hdri
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.jobs import SceneResult

UPSCALED_WIDTH = 4096


@dataclass(frozen=True)
class Sweep:
    """A series of runs that differ in one recipe key.

    Attributes:
        key: The key that varies.
        values: From its default to ten times the work.
        overrides: Small values for other keys, without which the series would take an hour.
    """

    key: str
    values: tuple[int, ...]
    overrides: Mapping[str, int]


SWEEPS = (
    Sweep("frames", (24, 120, 240), {"resolution": 96, "cameras.count": 1, "fps": 60}),
    Sweep("cameras.count", (10, 100), {"frames": 2}),
    Sweep("resolution", (512, 1620), {"frames": 2, "cameras.count": 2}),
)


def measure_scene(arguments: argparse.Namespace, overrides: Mapping[str, object]) -> SceneResult:
    """Generate the scene train/1 of the command line's recipe with `overrides`, and return its resource usage."""
    recipe = load_benchmark_recipe(arguments, overrides, scenes="train=1")
    with tempfile.TemporaryDirectory() as output_directory:
        (result,) = mvkubric.generate(recipe, output_directory).made.values()
    return result


def print_result(label: str, result: SceneResult, baseline: SceneResult) -> None:
    """Print `result`'s core-seconds, their ratio to `baseline`'s, and its peak memory."""
    seconds = result.core_seconds["all"]
    ratio = seconds / baseline.core_seconds["all"]
    print(f"{label}: {seconds:.1f} core-seconds ({ratio:.2f} times), {result.peak_bytes / 1e9:.2f} GB", flush=True)


def upscale_image(path: Path) -> Path:
    """Upscale a texture or HDRI file to `UPSCALED_WIDTH`, and return the path written. Other files are unchanged."""
    if path.suffix in (".hdr", ".exr"):
        size = (UPSCALED_WIDTH, UPSCALED_WIDTH // 2)
        channels = np.moveaxis(read_hdri(path), 2, 0)
        upscaled_channels = [Image.fromarray(channel).resize(size, Image.Resampling.BILINEAR) for channel in channels]
        output_path = path.with_suffix(".hdr")
        output_path.write_bytes(imagecodecs.rgbe_encode(np.dstack(upscaled_channels)))
        return output_path
    if path.suffix in (".png", ".jpg"):
        texture = Image.open(path).convert("RGB").resize((UPSCALED_WIDTH, UPSCALED_WIDTH), Image.Resampling.BILINEAR)
        texture.save(path, compress_level=1)
    return path


def write_upscaled_source(location: str, asset_ids: Iterable[str], output_directory: Path) -> str:
    """Copy an asset source with upscaled images, and return the path of the copy's manifest.

    Args:
        location: The path of a local manifest. The copy lists the same ids, so it gives the same scenes.
        asset_ids: The assets whose archives are written.
        output_directory: An empty directory.
    """
    manifest = read_manifest(location)
    entries = dict(manifest.assets)
    for asset_id in asset_ids:
        archive_path = manifest.get_archive_path(location, asset_id)
        kwargs_json = json.dumps(entries[asset_id].kwargs)
        with tempfile.TemporaryDirectory() as unpacked_directory:
            with tarfile.open(archive_path) as archive:
                archive.extractall(unpacked_directory, filter="data")
            for path in sorted(Path(unpacked_directory).rglob("*")):
                kwargs_json = kwargs_json.replace(path.name, upscale_image(path).name)
            with tarfile.open(output_directory / archive_path.name, "w:gz", compresslevel=0) as archive:
                archive.add(unpacked_directory, ".")
        entry_changes = {"path": archive_path.name, "kwargs": json.loads(kwargs_json)}
        entries[asset_id] = entries[asset_id].model_copy(update=entry_changes)
    manifest_path = output_directory / Path(location).name
    manifest_path.write_text(manifest.model_copy(update={"assets": entries, "data_dir": None}).model_dump_json())
    return str(manifest_path)


def run_recipe_sweeps(arguments: argparse.Namespace) -> None:
    """Print the resource usage of each run of `SWEEPS`, for the command line's recipe."""
    for sweep in SWEEPS:
        results = [measure_scene(arguments, {**sweep.overrides, sweep.key: value}) for value in sweep.values]
        for value, result in zip(sweep.values, results, strict=True):
            print_result(f"{sweep.key}={value}", result, results[0])


def compare_asset_resolutions(arguments: argparse.Namespace) -> None:
    """Print a scene's resource usage with the command line's assets, and with upscaled copies of them."""
    baseline = measure_scene(arguments, {})
    print_result("original assets", baseline, baseline)
    selection = AssetLibrary(load_benchmark_recipe(arguments)).sample_assets(SceneKey("train", 1))
    object_ids = {*selection.resting, *selection.thrown}
    with tempfile.TemporaryDirectory() as object_directory, tempfile.TemporaryDirectory() as hdri_directory:
        overrides = {
            "assets.objects": write_upscaled_source(arguments.objects, object_ids, Path(object_directory)),
            "assets.hdris": write_upscaled_source(arguments.hdris, [selection.hdri], Path(hdri_directory)),
        }
        print_result(f"assets at {UPSCALED_WIDTH} px", measure_scene(arguments, overrides), baseline)


def compare_worker_counts(arguments: argparse.Namespace) -> None:
    """Print the wall-clock time of one short scene per core, with 1, 2 and 4 threads per worker."""
    core_count = count_usable_cores()
    recipe = load_benchmark_recipe(arguments, {"frames": 4}, scenes=f"train=1-{core_count}")
    for worker_count in sorted({max(core_count // thread_count, 1) for thread_count in (1, 2, 4)}):
        with tempfile.TemporaryDirectory() as output_directory:
            start_time = time.perf_counter()
            mvkubric.generate(recipe, output_directory, workers=worker_count)
            seconds = time.perf_counter() - start_time
        print(f"{worker_count} workers of {core_count // worker_count} threads: {seconds:.1f} s", flush=True)


def main() -> None:
    """Run the benchmark with the command line's arguments."""
    functions_by_part = {
        "work": run_recipe_sweeps,
        "assets": compare_asset_resolutions,
        "workers": compare_worker_counts,
    }
    parser = create_recipe_parser(__doc__, default_scene_count=1)
    parser.add_argument("parts", nargs="*", choices=list(functions_by_part), help="the default is all of them")
    arguments = parser.parse_args()
    parts = arguments.parts or list(functions_by_part)
    if "assets" in parts and "builtin" in (arguments.objects, arguments.hdris):
        parser.error("the part `assets` needs manifest files for --objects and --hdris")
    for part in parts:
        functions_by_part[part](arguments)


if __name__ == "__main__":
    main()
