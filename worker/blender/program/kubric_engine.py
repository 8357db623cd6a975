"""The Blender side of the `kubric` engine: Kubric's own scene objects and renderer."""

import shutil
from collections.abc import Sequence

import bpy
import kubric
from kubric.renderer import blender as kubric_blender
from kubric.renderer import blender_utils

from .kubric_patches import patch_kubric_renderer
from .objects import add_dome, add_light, add_object, create_body_mesh
from .records import Array, CameraData, Keyframes, SceneData
from .settings import EngineService, apply_intrinsics


class MeshObject(kubric.FileBasedObject):  # type: ignore[misc]
    """An object whose mesh is already in Blender. Kubric reads OBJ files with an operator that Blender 4 removed."""

    mesh: bpy.types.Mesh


class KubricService(EngineService):
    """Renders a scene that is animated with Kubric's keyframes."""

    def __init__(self) -> None:
        patch_kubric_renderer()
        add_asset = vars(kubric_blender.Blender)["add_asset"]
        add_asset.register(MeshObject, blender_utils.prepare_blender_object(_add_mesh_object))

    def load_scene(self, scene: SceneData) -> None:
        """Replace Blender's scene with `scene`."""
        self._scene = kubric.Scene(frame_start=0, frame_end=scene.frame_count - 1)
        self._renderer = kubric_blender.Blender(self._scene, motion_blur=float(scene.shutter) or None)
        self._renderer._set_ambient_light_hdri(scene.dome.hdri_path)
        add_dome(scene.dome)
        self._scene.camera = kubric.PerspectiveCamera()
        for light in scene.lights:
            add_light(light)
        meshes = [create_body_mesh(mesh) for mesh in scene.meshes]
        self._bodies = []
        for body in scene.bodies:
            mesh_object = MeshObject(asset_id=body.asset_id, scale=body.scale)
            mesh_object.mesh = meshes[body.mesh_index]
            self._scene.add(mesh_object)
            self._bodies.append(mesh_object)

    def animate_bodies(self, animations: Sequence[Keyframes]) -> None:
        """Give each body its keyframes, whose times are frame indices."""
        for body, keyframes in zip(self._bodies, animations, strict=True):
            _insert_keyframes(body, keyframes)

    def render_image(self, frame: int, camera: CameraData, camera_keyframes: Keyframes) -> Array:
        """Render one view of `frame`. Return 8-bit sRGB pixels, shape (height, width, 4)."""
        _insert_keyframes(self._scene.camera, camera_keyframes)
        apply_intrinsics(camera)
        pixels: Array = self._renderer.render_still(frame, return_layers=("rgba",))["rgba"]
        shutil.rmtree(self._renderer.scratch_dir / "exr")  # Kubric reads back every frame that it finds there.
        return pixels


def _add_mesh_object(renderer: kubric_blender.Blender, mesh_object: MeshObject) -> bpy.types.Object:
    blender_object = add_object(mesh_object.mesh)
    kubric_blender.register_object3d_setters(mesh_object, blender_object)
    mesh_object.observe(kubric_blender.AttributeSetter(blender_object, "scale"), "scale")
    return blender_object


def _insert_keyframes(asset: kubric.Object3D, keyframes: Keyframes) -> None:
    for time, position, quaternion in zip(keyframes.times, keyframes.positions, keyframes.quaternions, strict=True):
        asset.position = position
        asset.quaternion = quaternion
        asset.keyframe_insert("position", int(time))
        asset.keyframe_insert("quaternion", int(time))
