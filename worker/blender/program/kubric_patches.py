"""Adapts Kubric's renderer, which was written for Blender 2.93, to Blender 5."""

from collections.abc import Sequence
from pathlib import Path

import bpy
from kubric.renderer import blender as kubric_blender
from kubric.renderer import blender_utils

from .records import Array

AUXILIARY_VIEW_LAYER = "AuxOutputs"
SOCKET_TYPES = {"Depth": "FLOAT", "UV": "VECTOR", "Normal": "VECTOR"}  # The other passes are RGBA.

_read_channels_by_exact_name = blender_utils.read_channels_from_exr


def patch_kubric_renderer() -> None:
    """Replace the functions of Kubric that use Blender's former compositor API or its former EXR channel names."""
    blender_utils.set_up_exr_output_node = _set_up_compositor
    blender_utils.read_channels_from_exr = _read_channels
    kubric_blender.Blender.set_exr_output_path = _set_exr_output_path


def _set_up_compositor(
    default_layers: Sequence[str] = ("Image", "Depth"),
    aux_layers: Sequence[str] = ("UV", "Normal", "CryptoObject00", "ObjectCoordinates"),
    motion_blur: float | None = None,
) -> bpy.types.CompositorNodeOutputFile:
    """Write Kubric's passes to a multilayer EXR file, and blur the image by its flow. Return the file output node."""
    tree = bpy.data.node_groups.new("kubric", "CompositorNodeTree")
    tree.interface.new_socket("Image", in_out="OUTPUT", socket_type="NodeSocketColor")
    bpy.context.scene.compositing_node_group = tree
    bpy.context.scene.render.compositor_device = "CPU"  # The default needs an OpenGL context.

    main_passes = tree.nodes.new("CompositorNodeRLayers").outputs
    auxiliary_node = tree.nodes.new("CompositorNodeRLayers")
    auxiliary_node.layer = AUXILIARY_VIEW_LAYER
    passes = {name: main_passes[name] for name in default_layers}
    passes |= {name: auxiliary_node.outputs[name] for name in (*aux_layers, "Vector")}

    if motion_blur is not None:
        blur_node = tree.nodes.new("CompositorNodeVecBlur")
        blur_node.inputs["Shutter"].default_value = 2 * motion_blur  # The former `factor` was half the shutter.
        tree.links.new(main_passes["Image"], blur_node.inputs["Image"])
        tree.links.new(main_passes["Depth"], blur_node.inputs["Depth"])
        tree.links.new(passes["Vector"], blur_node.inputs["Speed"])
        passes["Image"] = blur_node.outputs["Image"]
    tree.links.new(passes["Image"], tree.nodes.new("NodeGroupOutput").inputs["Image"])

    output_node = tree.nodes.new("CompositorNodeOutputFile")
    output_node.format.file_format = "OPEN_EXR_MULTILAYER"
    output_node.format.use_exr_interleave = True  # Kubric reads only the first part of a multipart file.
    for name, socket in passes.items():
        output_node.file_output_items.new(SOCKET_TYPES.get(name, "RGBA"), name)
        tree.links.new(socket, output_node.inputs[name])
    return output_node


def _set_exr_output_path(renderer: kubric_blender.Blender, path_prefix: Path | None) -> None:
    """Write each frame to `<path_prefix><frame:04d>.exr`, or to no file if `path_prefix` is None."""
    output_node = renderer.exr_output_node
    output_node.mute = path_prefix is None
    if path_prefix is not None:
        output_node.directory = str(Path(path_prefix).parent)
        output_node.file_name = f"{Path(path_prefix).name}####"


def _read_channels(exr_file: blender_utils.OpenEXR.InputFile, channel_names: Sequence[str]) -> Array:
    """Read channels whose names may differ in case, as Cryptomatte's do since Blender 4."""
    stored_names = {name.lower(): name for name in exr_file.header()["channels"]}
    channels: Array = _read_channels_by_exact_name(exr_file, [stored_names[name.lower()] for name in channel_names])
    return channels
