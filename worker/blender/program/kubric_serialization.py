"""Copies a `kubric.Scene` into records. The worker decides what the records mean, and which it supports."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import kubric
import numpy as np

from .records import Colour, KubricAsset, KubricLight, KubricObject, KubricPrincipledMaterial, KubricScene


def serialize_scene(
    scene: kubric.Scene, argument_objects: Sequence[kubric.FileBasedObject], argument_hdri: kubric.Texture
) -> KubricScene:
    """Return `scene` as a record. Relative paths in it are resolved against the working directory.

    Args:
        scene: What the user's function returned.
        argument_objects: The objects that the function was given, in their original order.
        argument_hdri: The texture that the function was given.
    """
    frames = range(scene.frame_start, scene.frame_end + 1)
    assets: list[KubricAsset] = []
    for asset in scene.assets:
        if isinstance(asset, kubric.Light):
            assets.append(_serialize_light(asset))
        elif isinstance(asset, kubric.PhysicalObject):
            assets.append(_serialize_object(asset, frames, argument_objects))
        elif not isinstance(asset, kubric.Camera | kubric.Material):
            assets.append(KubricAsset(*_identify_asset(asset)))
    hdri = scene.metadata.get("hdri")
    return KubricScene(
        class_name=type(scene).__name__,
        uid=scene.uid,
        animated_properties=(),
        frame_count=len(frames),
        fps=scene.frame_rate,
        assets=tuple(assets),
        ambient_colour=_get_rgb(scene.ambient_illumination),
        background_colour=_get_rgb(scene.background),
        uses_argument_hdri=hdri is argument_hdri,
        hdri_path=None if hdri is None else _get_absolute_path(getattr(hdri, "filename", hdri)),
    )


def _identify_asset(asset: kubric.Asset) -> tuple[str, str, tuple[str, ...]]:
    """Return the fields of `KubricAsset`."""
    animated_properties = [
        name for name, keyframes in asset.keyframes.items() if len({repr(value) for value in keyframes.values()}) > 1
    ]
    return type(asset).__name__, asset.uid, tuple(sorted(animated_properties))


def _get_rgb(colour: kubric.Color) -> Colour:
    return tuple(float(channel) for channel in colour[:3])


def _get_absolute_path(path: object) -> str:
    return str(Path(str(path)).absolute())


def _serialize_light(light: kubric.Light) -> KubricLight:
    shape: tuple[float, ...] = ()
    if isinstance(light, kubric.RectAreaLight):
        shape = (light.width, light.height)
    elif isinstance(light, kubric.SpotLight):
        shape = (light.spot_size, light.spot_blend)
    return KubricLight(
        *_identify_asset(light),
        pose=light.matrix_world,
        colour=_get_rgb(light.color),
        intensity=light.intensity,
        shape=shape,
    )


def _serialize_material(material: kubric.Material) -> KubricAsset | None:
    if isinstance(material, kubric.UndefinedMaterial):
        return None
    if not isinstance(material, kubric.PrincipledBSDFMaterial):
        return KubricAsset(*_identify_asset(material))
    return KubricPrincipledMaterial(
        *_identify_asset(material),
        colour=_get_rgb(material.color),
        specular=material.specular,
        roughness=material.roughness,
        metallic=material.metallic,
        transmission=material.transmission,
        emission=_get_rgb(material.emission),
        specular_tint=material.specular_tint,
    )


def _get_geometry(asset: kubric.PhysicalObject) -> Literal["cube", "sphere", "file", "other"]:
    if isinstance(asset, kubric.Cube):
        return "cube"
    if isinstance(asset, kubric.Sphere):
        return "sphere"
    return "file" if isinstance(asset, kubric.FileBasedObject) else "other"


def _serialize_object(
    asset: kubric.PhysicalObject, frames: range, argument_objects: Sequence[kubric.FileBasedObject]
) -> KubricObject:
    render_filename = getattr(asset, "render_filename", None)
    import_options = getattr(asset, "render_import_kwargs", {})
    return KubricObject(
        *_identify_asset(asset),
        geometry=_get_geometry(asset),
        is_static=asset.static,
        has_position_keyframes=bool(asset.keyframes.get("position")),
        scale=np.array(asset.scale, float),
        bounds=np.asarray(asset.aabbox),
        positions=asset.get_values_over_time("position", frames),
        quaternions=asset.get_values_over_time("quaternion", frames),
        material=_serialize_material(asset.material),
        asset_id=getattr(asset, "asset_id", None),
        argument_index=argument_objects.index(asset) if asset in argument_objects else None,
        mesh_path=_get_absolute_path(render_filename) if render_filename else None,
        mesh_axes=(import_options.get("axis_forward", "Y"), import_options.get("axis_up", "Z")),
    )
