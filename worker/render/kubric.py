"""The `kubric` engine: Kubric's own scene objects and Blender renderer, with the settings of its MOVi workers."""

import numpy as np

from mvkubric.common.arrays import Pixels
from mvkubric.common.stage_timer import StageTimer
from mvkubric.scene_specs.cameras.projection import TO_BLENDER_AXES
from mvkubric.scene_specs.scene import Scene
from mvkubric.worker.assets.model import SceneAssets
from mvkubric.worker.render import RenderSettings
from mvkubric.worker.render.blender import BlenderRenderer, convert_intrinsics, make_keyframes
from mvkubric.worker.shutter import interpolate_poses


class KubricRenderer(BlenderRenderer):
    """A `Renderer` that sends Kubric the whole animation.

    Kubric computes motion blur in the compositor, from the flow to the previous and the next frame, so the keyframes
    extend one frame past each end.
    """

    service = ("kubric", "kubric_engine", "KubricService")

    def __init__(self, scene: Scene, assets: SceneAssets, settings: RenderSettings, timer: StageTimer) -> None:
        super().__init__(scene, assets, settings, timer)
        times = np.arange(-1.0, scene.frame_count + 1)
        animations = [make_keyframes(times, interpolate_poses(body.poses, times)) for body in scene.bodies]
        with self._count_blender_time("assets"):
            self._blender.call_method("animate_bodies", animations)

    def render_image(self, frame: int, view: int) -> Pixels:
        """Render `scene.cameras[view]` at `frame`. Return opaque 8-bit sRGB pixels, shape (height, width, 4)."""
        with self._timer("tracing"), self._count_blender_time("tracing"):
            camera = self._scene.cameras[view]
            times = np.arange(frame - 1.0, frame + 2)
            poses = interpolate_poses(np.linalg.inv(camera.extrinsics), times) @ TO_BLENDER_AXES
            keyframes = make_keyframes(times, poses)
            return self._blender.get_result(np.ndarray, "render_image", frame, convert_intrinsics(camera), keyframes)
