"""Time matte, Cycles and Kubric on the same scenes, and apply the quality gate to matte.

python benchmarks/engines.py --objects GSO.json --hdris HDRI_haven.json --set seed=1

Run it on an idle machine, with Blender's environments installed. The first run also caches the ground truth.
"""

import argparse
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from blender_timing import time_blender_image
from gate import score_images
from options import create_recipe_parser, load_benchmark_recipe
from PIL import Image, ImageDraw
from samples import Sample, select_samples

import mvkubric
from mvkubric.common.arrays import Floats
from mvkubric.common.parallel import count_usable_cores
from mvkubric.scene_specs.engines import Engine, Quality
from mvkubric.scene_specs.splits import SceneKey

CORE_COUNT = count_usable_cores()
MATTE_QUALITIES: tuple[Quality, ...] = ("standard", "draft")
BLENDER_ENGINES: tuple[Engine, ...] = ("cycles", "kubric")
NON_RENDERING_STAGES = ("start-up", "assets", "physics", "labels", "encoding", "packing")
CROP_SIZE = 160  # Pixels.
TILE_SIZE = 2 * CROP_SIZE
PICTURE_ROW_COUNT = 2


@dataclass(frozen=True, eq=False)
class SceneTiming:
    """One engine's cost for one scene.

    Attributes:
        core_seconds: By stage. Their sum is the wall-clock time multiplied by the number of cores.
        images: (frames, height, width, 3), of the scene's sample, in 8-bit levels.
    """

    core_seconds: dict[str, float]
    images: Floats


def time_matte(arguments: argparse.Namespace, samples: Sequence[Sample], quality: Quality) -> list[SceneTiming]:
    """Run `generate` with its default options on the whole scenes of `samples`, and return the timing of each."""
    scenes = "train=" + ",".join(str(sample.scene.id) for sample in samples)
    recipe = load_benchmark_recipe(arguments, {"render.engine": "matte", "render.quality": quality}, scenes)
    with tempfile.TemporaryDirectory() as output_directory:
        start_time = time.perf_counter()
        start_cpu_seconds = time.process_time()
        results = mvkubric.generate(recipe, output_directory).made
        total_seconds = (time.perf_counter() - start_time) * CORE_COUNT
        packing_seconds = time.process_time() - start_cpu_seconds
        worker_seconds = sum(result.core_seconds["all"] for result in results.values())
        overhead_seconds = total_seconds - packing_seconds - worker_seconds

        trial_bytes = sum(shard.stat().st_size for shard in Path(output_directory).glob("data/*.tar")) / len(results)
        peak_bytes = max(result.peak_bytes for result in results.values())
        print(f"matte {quality}: {trial_bytes / 1e6:.0f} MB/trial, {peak_bytes / 1e9:.2f} GB/worker", flush=True)

        trials = mvkubric.open(output_directory)
        timings = []
        for sample in samples:
            key = SceneKey("train", sample.scene.id)
            core_seconds = dict(results[key].core_seconds)
            scene_seconds = core_seconds.pop("all")
            core_seconds["the renderer's other threads"] = scene_seconds - sum(core_seconds.values())
            core_seconds["packing"] = packing_seconds / len(results)
            core_seconds["Ray, health checks and idle cores"] = overhead_seconds / len(results)
            images = trials[key].select(cameras=[sample.view], frames=sample.frames).images()[0]
            timings.append(SceneTiming(core_seconds, images.astype(float)))
    return timings


def time_blender(sample: Sample, engine: Engine) -> SceneTiming:
    """Extrapolate a scene's timing from `sample`'s first image. Physics, labels and encoding are not included."""
    scene = sample.scene
    timing = time_blender_image(scene, sample.assets, engine, sample.frames[0], sample.view)
    core_seconds = {
        "start-up": CORE_COUNT * timing.startup_seconds,
        "tracing": CORE_COUNT * timing.image_seconds * scene.frame_count * len(scene.cameras),
    }
    return SceneTiming(core_seconds, timing.image[None].astype(float))


def compute_mean_seconds(timings: Sequence[SceneTiming], stages: Sequence[str]) -> float:
    """Return the core-seconds of `stages` together, averaged over the scenes of `timings`."""
    return sum(timing.core_seconds.get(stage, 0) for timing in timings for stage in stages) / len(timings)


def print_row(label: str, values: Iterable[float], decimal_count: int = 1) -> None:
    """Print one row of a Markdown table. A value of 0 gives an empty cell."""
    cells = [f"{value:,.{decimal_count}f}" if value else "" for value in values]
    print(f"| {label} | {' | '.join(cells)} |")


def print_table(timings_by_engine: Mapping[str, Sequence[SceneTiming]], images_per_scene: int) -> None:
    """Print a Markdown table with a column for each engine. Speedups are relative to the entry `kubric`."""
    columns = timings_by_engine.values()
    print(f"\n| Core-seconds per scene | {' | '.join(timings_by_engine)} |")
    print("|---|" + "--:|" * len(columns))
    for stage in dict.fromkeys(stage for timings in columns for stage in timings[0].core_seconds):
        print_row(stage, [compute_mean_seconds(timings, [stage]) for timings in columns])

    totals = np.array([[sum(timing.core_seconds.values()) for timing in timings] for timings in columns])
    mean_totals = totals.mean(axis=1)
    kubric_totals = totals[list(timings_by_engine).index("kubric")]
    print_row("**Total**", mean_totals)
    print_row("Total without rendering", [compute_mean_seconds(timings, NON_RENDERING_STAGES) for timings in columns])
    print_row(f"Seconds per image on {CORE_COUNT} cores", mean_totals / images_per_scene / CORE_COUNT, 3)
    print_row("**Speedup over Kubric**", kubric_totals.mean() / mean_totals)
    print_row("Minimum speedup of a scene", (kubric_totals / totals).min(axis=1))


def write_picture(path: Path, images_by_label: Mapping[str, Sequence[Floats]]) -> None:
    """Save a grid of enlarged centre crops, with a column for each label and a row for each of the first samples.

    Args:
        path: The image file to write.
        images_by_label: For each sample, (frames, height, width, 3). The first frame is shown.
    """
    picture = Image.new("RGB", (TILE_SIZE * len(images_by_label), TILE_SIZE * PICTURE_ROW_COUNT))
    for column, (label, images_by_sample) in enumerate(images_by_label.items()):
        for row, images in enumerate(images_by_sample[:PICTURE_ROW_COUNT]):
            image = Image.fromarray(images[0].astype(np.uint8))
            left = (image.width - CROP_SIZE) // 2
            top = (image.height - CROP_SIZE) // 2
            crop = image.crop((left, top, left + CROP_SIZE, top + CROP_SIZE))
            tile = crop.resize((TILE_SIZE, TILE_SIZE), Image.Resampling.NEAREST)
            picture.paste(tile, (TILE_SIZE * column, TILE_SIZE * row))
        label_position = (TILE_SIZE * column + 6, 4)
        ImageDraw.Draw(picture).text(label_position, label, "white", font_size=18, stroke_width=2, stroke_fill=0)
    picture.save(path, optimize=True)


def main() -> None:
    """Run the benchmark with the command line's arguments."""
    parser = create_recipe_parser(__doc__, default_scene_count=6)
    parser.add_argument("--picture", type=Path, help="save a side-by-side comparison to this file")
    arguments = parser.parse_args()
    recipe = load_benchmark_recipe(arguments)
    samples = select_samples(recipe, arguments.scenes)
    ground_truths = [sample.load_ground_truth() for sample in samples]
    object_masks = [sample.compute_object_masks() for sample in samples]
    baseline = score_images([sample.load_baseline() for sample in samples], ground_truths, object_masks)
    print(f"Baseline, Cycles at Kubric's settings: {baseline.image_psnr.mean():.2f} dB", flush=True)

    timings_by_engine = {}
    for quality in MATTE_QUALITIES:
        timings = time_matte(arguments, samples, quality)
        timings_by_engine[f"matte {quality}"] = timings
        score = score_images([timing.images for timing in timings], ground_truths, object_masks)
        print(f"matte {quality}: {score.format_summary(baseline)}", flush=True)
    for engine in BLENDER_ENGINES:
        timings_by_engine[engine] = [time_blender(sample, engine) for sample in samples]
    print_table(timings_by_engine, recipe.frames * recipe.cameras.count)

    if arguments.picture:
        images_by_label = {"converged": ground_truths}
        for label in ("kubric", "matte standard", "matte draft"):
            images_by_label[label] = [timing.images for timing in timings_by_engine[label]]
        write_picture(arguments.picture, images_by_label)


if __name__ == "__main__":
    main()
