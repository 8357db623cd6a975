"""Translates a Kubric scene to bodies, lights and an HDRI. An unsupported feature is an error, never dropped."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mvkubric.common.errors import MvkubricError, describe_error
from mvkubric.scene_specs import dome
from mvkubric.scene_specs.cameras.poses import convert_quaternions_to_matrices, make_rigid_transforms
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.scene import AssetRef, Body, Light, Material
from mvkubric.worker.assets.meshes import read_mesh
from mvkubric.worker.assets.model import GREY
from mvkubric.worker.blender.program.records import (
    KubricAsset,
    KubricLight,
    KubricObject,
    KubricPrincipledMaterial,
    KubricScene,
)
from mvkubric.worker.builders.kubric_function.function_assets import (
    cache_ambient_hdri,
    cache_cube,
    cache_hdri_file,
    cache_model,
    cache_sphere,
)
from mvkubric.worker.builders.protocol import RejectedSample, SceneContent

MOTION_PROPERTIES = {"position", "quaternion", "velocity", "angular_velocity"}
# A static cube is the floor if its top is at z = 0 and it extends this far from the origin on every side.
MIN_FLOOR_EXTENT = 15
FLOOR_HEIGHT_TOLERANCE = 1e-3
LIGHT_KINDS = {"DirectionalLight": "sun", "PointLight": "point", "SpotLight": "spot", "RectAreaLight": "area"}


class UnsupportedFeatureError(MvkubricError):
    """A Kubric asset has a feature that a `Scene` cannot represent. `problem` continues the asset's name."""

    def __init__(self, asset: KubricAsset, problem: str) -> None:
        super().__init__(f"the Kubric scene cannot be represented: {asset.class_name} {asset.uid!r} {problem}")


class SceneTranslator:
    """Translates the scene of one call of a function.

    Args:
        recipe: The recipe that names the function.
        argument_objects: The assets of `draw.objects`, in order.
        argument_hdri: The asset of `draw.hdri`.
    """

    def __init__(self, recipe: Recipe, argument_objects: Sequence[AssetRef], argument_hdri: AssetRef) -> None:
        self._recipe = recipe
        self._argument_objects = argument_objects
        self._argument_hdri = argument_hdri

    def translate_scene(self, scene: KubricScene) -> SceneContent:
        """Return the content of `scene`, and write the meshes and the HDRI that the function created to the cache.

        Raises:
            UnsupportedFeatureError: The scene has something that cannot be represented.
            RejectedSample: An object leaves the dome.
        """
        if (scene.frame_count, scene.fps) != (self._recipe.frames, self._recipe.fps):
            raise UnsupportedFeatureError(
                scene,
                f"has {scene.frame_count} frames at {scene.fps} fps, but the recipe has frames={self._recipe.frames} "
                f"and fps={self._recipe.fps:g}; use draw.frames and draw.fps",
            )
        bodies = []
        floors = []
        lights = []
        for asset in scene.assets:
            if isinstance(asset, KubricLight):
                lights.append(_translate_light(asset))
            elif not isinstance(asset, KubricObject):
                raise UnsupportedFeatureError(asset, "is an unsupported type of asset; remove it from the scene")
            elif _is_floor(asset):
                floors.append(asset)
            else:
                bodies.append(self._translate_body(asset))
        if not bodies:
            raise UnsupportedFeatureError(scene, "has no objects; add one that is not the floor")
        return SceneContent(tuple(bodies), self._translate_environment(scene, floors), tuple(lights))

    def _translate_body(self, asset: KubricObject) -> Body:
        _validate_animation(asset, MOTION_PROPERTIES)
        if not asset.is_static and not asset.has_position_keyframes:
            raise UnsupportedFeatureError(asset, "has no keyframes; run the simulator, or set static=True")
        is_inside_dome = np.linalg.norm(asset.positions - (0, 0, dome.CENTRE_HEIGHT), axis=1) < dome.RADIUS
        is_above_floor = asset.is_static or (asset.positions[:, 2] > 0).all()
        if not (is_inside_dome.all() and is_above_floor):
            raise RejectedSample(f"{asset.uid!r} leaves the dome of radius {dome.RADIUS:g}, or falls through z = 0")
        rotations = convert_quaternions_to_matrices(asset.quaternions.astype(float))
        poses = make_rigid_transforms(rotations, asset.positions)
        is_moving = bool(np.ptp(poses, axis=0).any())
        model_ref = self._translate_geometry(asset)
        return Body(model_ref, float(asset.scale.max()), is_moving, poses, material=self._translate_material(asset))

    def _translate_geometry(self, asset: KubricObject) -> AssetRef:
        """Return the model that has the object's shape when it is scaled by the largest of the object's scales."""
        scale = asset.scale
        if not scale.min() > 0:
            raise UnsupportedFeatureError(asset, f"has scale={scale.tolist()}; use a scale above 0")
        if asset.geometry == "cube":
            return cache_cube(scale / scale.max())
        if asset.geometry == "sphere":
            return cache_sphere(scale / scale.max())
        if asset.geometry != "file":
            raise UnsupportedFeatureError(asset, "is not a Cube, a Sphere or a FileBasedObject; use one of those")
        if np.ptp(scale) > 0:
            raise UnsupportedFeatureError(asset, f"has scale={scale.tolist()}; use the same scale on every axis")
        if asset.argument_index is not None:
            return self._argument_objects[asset.argument_index]
        return _cache_mesh_file(asset)

    def _translate_material(self, asset: KubricObject) -> Material | None:
        material = asset.material
        if material is None:
            return None
        if not isinstance(material, KubricPrincipledMaterial):
            raise UnsupportedFeatureError(asset, f"has a {material.class_name}; use a PrincipledBSDFMaterial")
        unsupported_values = {
            "transmission": material.transmission,
            "emission": any(material.emission),
            "specular_tint": material.specular_tint,
        }
        features = [name for name, value in unsupported_values.items() if value]
        features += [f"a changing {name}" for name in material.animated_properties]
        if features:
            raise UnsupportedFeatureError(asset, f"has a material with {' and '.join(features)}; remove that")
        if self._recipe.render.flatten:
            return Material(colour=material.colour)
        return Material(material.specular, material.roughness, material.metallic, material.colour)

    def _translate_environment(self, scene: KubricScene, floors: Sequence[KubricObject]) -> AssetRef:
        """Return the scene's HDRI, or else one with its ambient colour on the wall and its floor's colour below."""
        if scene.uses_argument_hdri:
            return self._argument_hdri
        if scene.hdri_path is not None:
            try:
                return cache_hdri_file(Path(scene.hdri_path))
            except (OSError, ValueError, LookupError, RuntimeError) as error:
                problem = f"has an HDRI that cannot be read from {scene.hdri_path}: {describe_error(error)}"
                raise UnsupportedFeatureError(scene, problem) from None
        floor_material = self._translate_material(floors[0]) if floors else None
        if any(scene.background_colour) and scene.background_colour != scene.ambient_colour:
            raise UnsupportedFeatureError(
                scene,
                f"has background={scene.background_colour}, but the dome's wall shows "
                f"ambient_illumination={scene.ambient_colour}; make them equal",
            )
        if floor_material and not floor_material.is_diffuse:
            raise UnsupportedFeatureError(floors[0], "is a glossy floor; give its material specular=0 and metallic=0")
        if not any(scene.ambient_colour) and not any(isinstance(asset, KubricLight) for asset in scene.assets):
            raise UnsupportedFeatureError(scene, "has no light, ambient_illumination or metadata['hdri']; add one")
        floor_colour = floor_material.colour if floor_material and floor_material.colour else GREY
        return cache_ambient_hdri(scene.ambient_colour, floor_colour)


def _validate_animation(asset: KubricAsset, supported_properties: set[str]) -> None:
    names = [name for name in asset.animated_properties if name not in supported_properties]
    if names:
        raise UnsupportedFeatureError(asset, f"has a changing {' and '.join(names)}; remove those keyframes")


def _is_floor(asset: KubricObject) -> bool:
    if asset.asset_id == "dome":
        return True
    lower_corner, upper_corner = asset.bounds
    is_wide = lower_corner[:2].max() <= -MIN_FLOOR_EXTENT and upper_corner[:2].min() >= MIN_FLOOR_EXTENT
    is_at_floor_height = abs(upper_corner[2]) < FLOOR_HEIGHT_TOLERANCE
    return bool(asset.geometry == "cube" and asset.is_static and is_wide and is_at_floor_height)


def _translate_light(light: KubricLight) -> Light:
    kind = LIGHT_KINDS.get(light.class_name)
    if kind is None:
        raise UnsupportedFeatureError(light, f"is an unsupported type of light; use one of {', '.join(LIGHT_KINDS)}")
    _validate_animation(light, set())
    # A light shines along its -z axis.
    if kind == "sun" and light.pose[2, 2] <= 0:
        raise UnsupportedFeatureError(light, "shines from below the floor; point it downwards")
    return Light(kind, tuple(light.pose.ravel().tolist()), light.colour, light.intensity, light.shape)


def _cache_mesh_file(asset: KubricObject) -> AssetRef:
    if asset.mesh_path is None:
        raise UnsupportedFeatureError(asset, "has no render_filename; give it a mesh file")
    if asset.mesh_axes != ("Y", "Z"):
        raise UnsupportedFeatureError(
            asset, f"has (axis_forward, axis_up)={asset.mesh_axes}; use ('Y', 'Z'), and rotate the mesh in its file"
        )
    path = Path(asset.mesh_path)
    try:
        return cache_model(asset.asset_id or path.stem, read_mesh(path, path.parent.parent))
    except Exception as error:  # A decoder may raise any exception for corrupt input.
        raise UnsupportedFeatureError(asset, f"cannot be read from {path}: {describe_error(error)}") from None
