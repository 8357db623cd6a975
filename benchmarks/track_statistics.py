"""Build scenes without rendering them, and print track statistics for comparison with the published dataset's.

python benchmarks/track_statistics.py --objects GSO.json --scenes 200
"""

import re
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from options import create_recipe_parser, load_benchmark_recipe

from mvkubric.common.arrays import Floats
from mvkubric.postprocess.format.evaluation_tracks import sample_evaluation_tracks, sample_track_pool
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.sampling import make_keyed_rng
from mvkubric.scene_specs.scene import BACKGROUND, Scene
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.scene_specs.track_motion import (
    BENCHMARK_VIEW_COUNT,
    classify_motion,
    compute_visible_path_lengths,
    find_moving_points,
)
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.builders.scene_assembly import build_scene
from mvkubric.worker.labels.raycast import RayCaster
from mvkubric.worker.labels.visibility import compute_track_visibility, compute_view_labels

# The range of track counts among the published dataset's trials.
MIN_PUBLISHED_TRACK_COUNT = 1087
MAX_PUBLISHED_TRACK_COUNT = 7618
TRAINING_TRACK_COUNT = 2048


@dataclass(frozen=True)
class SceneStatistics:
    """One scene's `metrics` by name, and the reasons for its rejected attempts in `redraws`."""

    metrics: dict[str, float]
    redraws: tuple[str, ...]


def measure_rule_agreement(scene: Scene, ray_caster: RayCaster, tracks: Floats) -> float:
    """Return the fraction of moving points in the image for which the exact and Kubric visibility rules agree.

    Args:
        scene: Each of its cameras is evaluated in one frame, and those frames are spread over the clip.
        ray_caster: Of the scene's bodies.
        tracks: (frames, points, 3), of its surface points.
    """
    is_moving = find_moving_points(tracks)
    frames = np.linspace(0, scene.frame_count - 1, len(scene.cameras)).astype(int)
    agreements = []
    for frame, camera in zip(frames, scene.cameras, strict=True):
        labels = compute_view_labels(ray_caster.get_view(camera, frame), tracks[frame], scene.points.instance_ids)
        mask = is_moving & camera.is_in_image(*camera.project(tracks[frame], frame))
        agreements.append(labels.exact_visibility[mask] == labels.kubric_visibility[mask])
    return float(np.concatenate(agreements).mean())


def measure_scene(recipe: Recipe, scene_id: int) -> SceneStatistics:
    """Build the scene `train/<scene_id>` of `recipe`, and return its statistics."""
    library = AssetLibrary(recipe)
    start_seconds = time.process_time()
    scene = build_scene(recipe, SceneKey("train", scene_id), library)
    build_seconds = time.process_time() - start_seconds

    tracks = scene.compute_tracks()
    ray_caster = RayCaster(scene.bodies, library.load_scene_assets(scene).models)
    visible = compute_track_visibility(ray_caster, scene.cameras, tracks)
    path_lengths = compute_visible_path_lengths(tracks, visible)
    rng = make_keyed_rng(scene.seed, scene.id, "evaluation")
    evaluation_indices = sample_evaluation_tracks(rng, tracks, visible).indices
    masks_by_class = classify_motion(path_lengths[evaluation_indices])
    metrics = {
        "tracks": find_moving_points(tracks).sum(),
        "fraction of points on the floor": np.mean(scene.points.instance_ids == BACKGROUND),
        "training pool": len(sample_track_pool(rng, path_lengths)),
        **{f"{name} evaluation tracks": mask.sum() for name, mask in masks_by_class.items()},
        "agreement of visibility rules": measure_rule_agreement(scene, ray_caster, tracks),
        "seconds to build": build_seconds,
    }
    return SceneStatistics({name: float(value) for name, value in metrics.items()}, scene.redraws)


def main() -> None:
    """Run the benchmark with the command line's arguments."""
    arguments = create_recipe_parser(__doc__, default_scene_count=200).parse_args()
    recipe = load_benchmark_recipe(arguments, {"cameras.count": BENCHMARK_VIEW_COUNT})
    with ProcessPoolExecutor() as executor:
        scenes = list(executor.map(partial(measure_scene, recipe), range(1, arguments.scenes + 1)))

    values_by_metric = {name: np.array([scene.metrics[name] for scene in scenes]) for name in scenes[0].metrics}
    for name, values in values_by_metric.items():
        print(f"{name:32} mean {values.mean():9.3f}   min {values.min():9.3f}   max {values.max():9.3f}")
    track_counts = values_by_metric["tracks"]
    is_in_range = (track_counts >= MIN_PUBLISHED_TRACK_COUNT) & (track_counts <= MAX_PUBLISHED_TRACK_COUNT)
    print(f"scenes with {MIN_PUBLISHED_TRACK_COUNT:,}-{MAX_PUBLISHED_TRACK_COUNT:,} tracks: {is_in_range.mean():.1%}")
    has_full_pool = values_by_metric["training pool"] >= TRAINING_TRACK_COUNT
    print(f"scenes with a training pool of at least {TRAINING_TRACK_COUNT:,}: {has_full_pool.mean():.1%}")

    # Reasons are grouped by their cause, without its numbers or the remedy.
    causes = [re.sub(r"\d+", "N", reason.partition(";")[0]) for scene in scenes for reason in scene.redraws]
    print("redraws:", dict(Counter(causes)))


if __name__ == "__main__":
    main()
