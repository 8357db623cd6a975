"""Wall-clock timing of one image under an engine that runs in Blender."""

import time
from contextlib import closing
from dataclasses import dataclass

from mvkubric.common.arrays import Pixels
from mvkubric.common.parallel import count_usable_cores
from mvkubric.common.stage_timer import StageTimer
from mvkubric.scene_specs.engines import Engine
from mvkubric.scene_specs.scene import Scene
from mvkubric.worker.assets.model import SceneAssets
from mvkubric.worker.render import RenderSettings, open_renderer


@dataclass(frozen=True, eq=False)
class ImageTiming:
    """The wall-clock times of one render on all cores.

    Attributes:
        startup_seconds: To start Blender and load the scene.
        image_seconds: To render the image.
        image: (height, width, 3), sRGB.
    """

    startup_seconds: float
    image_seconds: float
    image: Pixels


def time_blender_image(scene: Scene, assets: SceneAssets, engine: Engine, frame: int, view: int) -> ImageTiming:
    """Render one image on the CPU at `standard` quality, which has Kubric's sample count and denoiser.

    Args:
        scene: The scene.
        assets: Its models and HDRI.
        engine: `cycles` or `kubric`.
        frame: The frame index.
        view: The camera index.
    """
    settings = RenderSettings(engine, "cpu", "standard", count_usable_cores())
    open_time = time.perf_counter()
    with closing(open_renderer(scene, assets, settings, StageTimer())) as renderer:
        startup_seconds = time.perf_counter() - open_time
        if engine == "cycles":
            renderer.render_image(0, 0)  # A warm-up: only a scene's first image builds Cycles' persistent data.
        render_time = time.perf_counter()
        image = renderer.render_image(frame, view)
        image_seconds = time.perf_counter() - render_time
    return ImageTiming(startup_seconds, image_seconds, image[..., :3])
