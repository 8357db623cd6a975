"""The images that the quality gate scores, and a cache of their Cycles renders."""

import hashlib
import json
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import platformdirs
from PIL import Image

from mvkubric.common.arrays import Bools, Floats
from mvkubric.common.files import replace_atomically
from mvkubric.common.parallel import count_usable_cores
from mvkubric.common.stage_timer import StageTimer
from mvkubric.scene_specs.engines import Quality
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.scene import BACKGROUND, Scene
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.assets.model import SceneAssets
from mvkubric.worker.builders.scene_assembly import build_scene
from mvkubric.worker.labels.raycast import RayCaster
from mvkubric.worker.render import RenderSettings, open_renderer

CACHE_ROOT = platformdirs.user_cache_path("mvkubric-benchmark")


@dataclass(frozen=True, eq=False)
class Sample:
    """Two consecutive frames of one view.

    Attributes:
        scene: The scene.
        assets: Its models and HDRI.
        view: The camera index.
        frames: The two frame indices.
        cache_directory: Holds the scene and its Cycles renders.
    """

    scene: Scene
    assets: SceneAssets
    view: int
    frames: tuple[int, int]
    cache_directory: Path

    def load_ground_truth(self) -> Floats:
        """Return converged Cycles renders, (2, height, width, 3) in 8-bit levels. The first call takes minutes."""
        return self._load_cycles_images("reference")

    def load_baseline(self) -> Floats:
        """Return Cycles renders at Kubric's settings, in the same form as `load_ground_truth`."""
        return self._load_cycles_images("standard")

    def compute_object_masks(self) -> Bools:
        """Return which pixels show an object, as (2, height, width)."""
        ray_caster = RayCaster(self.scene.bodies, self.assets.models)
        views = [ray_caster.get_view(self.scene.cameras[self.view], frame) for frame in self.frames]
        return np.array([view.cast_pixel_rays()[1] != BACKGROUND for view in views])

    def _load_cycles_images(self, quality: Quality) -> Floats:
        path = self.cache_directory / f"cycles-{quality}-view{self.view}-frame{self.frames[0]}.png"
        if not path.is_file():
            settings = RenderSettings("cycles", "cpu", quality, count_usable_cores())
            with closing(open_renderer(self.scene, self.assets, settings, StageTimer())) as renderer:
                images = [renderer.render_image(frame, self.view)[..., :3] for frame in self.frames]
            with replace_atomically(path) as temporary_path:
                Image.fromarray(np.vstack(images)).save(temporary_path)
        stacked_images = np.asarray(Image.open(path), dtype=float)
        return np.array(np.vsplit(stacked_images, 2))


def select_samples(recipe: Recipe, sample_count: int) -> list[Sample]:
    """Return one sample from each of the first `sample_count` scenes of `recipe` that have distinct HDRIs.

    An HDRI repeats only after all have been used. The samples alternate between early and late frames, and cycle
    through the lowest, the highest and the first camera.
    """
    library = AssetLibrary(recipe)
    hdri_count = len(
        {hdri_id for _, hdri_ids in library.sources["hdris"].get_pool("train").groups for hdri_id in hdri_ids}
    )
    hdri_use_counts: Counter[str] = Counter()
    samples: list[Sample] = []
    scene_ids = count(1)
    while len(samples) < sample_count:
        key = SceneKey("train", next(scene_ids))
        hdri_id = library.sample_assets(key).hdri
        if hdri_use_counts[hdri_id] <= len(samples) // hdri_count:
            hdri_use_counts[hdri_id] += 1
            samples.append(_create_sample(recipe, key, library, sample_index=len(samples)))
    return samples


def _create_sample(recipe: Recipe, key: SceneKey, library: AssetLibrary, sample_index: int) -> Sample:
    cache_directory = CACHE_ROOT / f"{key.id}-{_compute_cache_key(recipe, key, library)}"
    scene_path = cache_directory / "scene.npz"
    if not scene_path.is_file():
        with replace_atomically(scene_path) as temporary_path:
            build_scene(recipe, key, library).save(temporary_path)
    scene = Scene.load(scene_path)

    camera_heights = [camera.get_position(0)[2] for camera in scene.cameras]
    candidate_views = (int(np.argmin(camera_heights)), int(np.argmax(camera_heights)), 0)
    candidate_frames = (scene.frame_count // 8, scene.frame_count * 3 // 4 - 1)
    view = candidate_views[sample_index % len(candidate_views)]
    frame = candidate_frames[sample_index % len(candidate_frames)]
    return Sample(scene, library.load_scene_assets(scene), view, (frame, frame + 1), cache_directory)


def _compute_cache_key(recipe: Recipe, key: SceneKey, library: AssetLibrary) -> str:
    """Hash the recipe's content settings and the content of the scene's assets."""
    selection = library.sample_assets(key)
    object_ids = selection.resting + selection.thrown
    object_digests = [library.get_reference("objects", asset_id).digest for asset_id in object_ids]
    hdri_digest = library.get_reference("hdris", selection.hdri).digest
    description = json.dumps([recipe.get_content_settings(), object_digests, hdri_digest])
    return hashlib.sha256(description.encode()).hexdigest()[:12]
