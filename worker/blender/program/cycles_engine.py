"""The Blender side of the `cycles` engine."""

from collections.abc import Sequence

import bpy

from .objects import add_dome, add_light, add_object, create_body_mesh, set_world_matrix
from .records import Array, CameraData, Keyframes, SceneData
from .settings import EngineService, apply_intrinsics
from .shaders import create_world

MOTION_STEPS = 3  # Cycles samples an object's pose at 2 ** 3 + 1 times while the shutter is open.

# A rigid object-to-world matrix of shape (4, 4); or, for motion blur, keyframes at offsets from the frame's time.
type Motion = Array | Keyframes


class CyclesService(EngineService):
    """Renders every image at the same Blender frame, and moves the objects between images."""

    def load_scene(self, scene: SceneData) -> None:
        """Replace Blender's scene with `scene`."""
        bpy.ops.wm.read_factory_settings(use_empty=True)
        bpy.context.scene.world = create_world(scene.dome)
        add_dome(scene.dome)
        for light in scene.lights:
            add_light(light)
        meshes = [create_body_mesh(mesh) for mesh in scene.meshes]
        self._body_objects = [add_object(meshes[body.mesh_index]) for body in scene.bodies]
        self._body_scales = [body.scale for body in scene.bodies]
        bpy.context.scene.camera = add_object(bpy.data.cameras.new("camera"))

        render = bpy.context.scene.render
        render.use_persistent_data = True
        render.use_motion_blur = scene.shutter > 0
        render.motion_blur_shutter = 1  # The keyframes of a `Motion` span one Blender frame.
        render.image_settings.file_format = "TARGA_RAW"
        render.image_settings.color_mode = "RGB"

    def move_bodies(self, motions: Sequence[Motion]) -> None:
        """Apply one motion to each body."""
        for body_object, scale, motion in zip(self._body_objects, self._body_scales, motions, strict=True):
            _apply_motion(body_object, motion, scale)

    def render_to_file(self, camera: CameraData, motion: Motion, output_path: str) -> None:
        """Render one view to an uncompressed TGA file. Blender gives its pixels to Python only through a file."""
        _apply_motion(bpy.context.scene.camera, motion, scale=1)
        apply_intrinsics(camera)
        bpy.context.scene.render.filepath = output_path
        bpy.ops.render.render(write_still=True)


def _apply_motion(blender_object: bpy.types.Object, motion: Motion, scale: float) -> None:
    if not isinstance(motion, Keyframes):
        set_world_matrix(blender_object, motion * [scale, scale, scale, 1])
        return
    blender_object.rotation_mode = "QUATERNION"
    blender_object.scale = [scale] * 3
    blender_object.cycles.motion_steps = MOTION_STEPS
    for time_offset, position, quaternion in zip(motion.times, motion.positions, motion.quaternions, strict=True):
        frame = bpy.context.scene.frame_current + time_offset
        blender_object.location = position
        blender_object.rotation_quaternion = quaternion
        blender_object.keyframe_insert("location", frame=frame)
        blender_object.keyframe_insert("rotation_quaternion", frame=frame)
