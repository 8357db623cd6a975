"""The `cycles` engine: Blender's path tracer, which supports every material and is the reference for the others."""

import numpy as np
from PIL import Image

from mvkubric.common.arrays import Floats, Pixels
from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.scene_specs.scene import Body
from mvkubric.worker.blender.program.records import Keyframes
from mvkubric.worker.render.blender import BlenderRenderer, convert_intrinsics, make_keyframes
from mvkubric.worker.shutter import SHUTTER_OFFSETS, get_body_shutter_poses, get_shutter_camera


class CyclesRenderer(BlenderRenderer):
    """A `Renderer` that sends Blender the poses of one frame at a time."""

    service = ("cycles", "cycles_engine", "CyclesService")
    _current_frame: int | None = None

    def render_image(self, frame: int, view: int) -> Pixels:
        """Render `scene.cameras[view]` at `frame`. Return opaque 8-bit sRGB pixels, shape (height, width, 4)."""
        with self._timer("tracing"), self._count_blender_time("tracing"):
            if frame != self._current_frame:
                motions = [self._get_body_motion(body, frame) for body in self._scene.bodies]
                self._blender.call_method("move_bodies", motions)
                self._current_frame = frame
            camera = self._scene.cameras[view]
            camera_motion = self._get_camera_motion(camera, frame)
            image_path = self._blender.scratch_directory / "image.tga"
            self._blender.call_method("render_to_file", convert_intrinsics(camera), camera_motion, str(image_path))
            with Image.open(image_path) as image:
                return np.asarray(image.convert("RGBA"))

    def _get_body_motion(self, body: Body, frame: int) -> Floats | Keyframes:
        if not self._scene.shutter:
            pose: Floats = body.poses[frame]
            return pose
        return make_keyframes(SHUTTER_OFFSETS, get_body_shutter_poses(body, frame, self._scene.shutter))

    def _get_camera_motion(self, camera: Camera, frame: int) -> Floats | Keyframes:
        if not self._scene.shutter:
            return camera.get_blender_pose(frame)
        shutter_camera = get_shutter_camera(camera, frame, self._scene.shutter)
        poses = np.array([shutter_camera.get_blender_pose(index) for index in range(len(SHUTTER_OFFSETS))])
        return make_keyframes(SHUTTER_OFFSETS, poses)
