"""Reading a Wavefront OBJ file with its MTL materials."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from PIL import Image

from mvkubric.scene_specs.scene import Material
from mvkubric.worker.assets.colours import convert_to_rgb, make_solid_texture
from mvkubric.worker.assets.model import GREY, MeshPart
from mvkubric.worker.assets.obj_text import parse_numbers, read_normalized_obj, read_statements
from mvkubric.worker.assets.references import ReferenceResolver

# The options that may precede a texture's file name, such as `-s 1 1 1 -clamp on`.
TEXTURE_OPTIONS = re.compile(r"^(?:-[a-z]+(?:\s+(?:[-+]?[\d.]+|on|off|[rgbmlz])(?=\s))*\s+)*")
MAX_SHININESS = 900


@dataclass(frozen=True)
class _MtlDefinition:
    """The values of one material's statements by lower-case keyword, and the directory of its MTL file."""

    statements: dict[str, str]
    directory: Path


def read_obj(path: Path, resolver: ReferenceResolver) -> list[MeshPart]:
    """Return one part for each material of the OBJ at `path`. `resolver` finds its MTL files and textures."""
    text = read_normalized_obj(path)
    definitions = _read_material_libraries(text, path.parent, resolver)

    # trimesh fails on many material names, and is needed only to group the faces, so it gets placeholders.
    placeholders = {name: f"m{index}" for index, name in enumerate(definitions)}
    text = re.sub(
        r"^usemtl +(.*\S)", lambda match: f"usemtl {placeholders.get(match[1], 'none')}", text, flags=re.MULTILINE
    )
    text = "mtllib all\n" + re.sub(r"^mtllib .*", "", text, flags=re.MULTILINE)
    library = "".join(f"newmtl {placeholder}\nKd 1 1 1\n" for placeholder in placeholders.values())
    loaded = trimesh.exchange.obj.load_obj(io.StringIO(text), resolver=trimesh.resolvers.ZipResolver({"all": library}))

    definitions_by_placeholder = {placeholders[name]: definition for name, definition in definitions.items()}
    parts = []
    for mesh in loaded.get("geometry", {}).values():
        placeholder = getattr(getattr(mesh.get("visual"), "material", None), "name", "")
        definition = definitions_by_placeholder.get(placeholder, _MtlDefinition({}, path.parent))
        parts.append(_convert_mesh(mesh, definition, resolver))
    return parts


def _read_material_libraries(obj_text: str, directory: Path, resolver: ReferenceResolver) -> dict[str, _MtlDefinition]:
    # Blender names a library even for a mesh with no material, and KuBasic's cube ships without that library.
    if not re.search(r"^usemtl +(?!\(null\) *$)\S", obj_text, re.MULTILINE):
        return {}
    definitions: dict[str, _MtlDefinition] = {}
    for library_names in re.findall(r"^mtllib +(.*\S)", obj_text, re.MULTILINE):
        for name in re.split(r"(?i)(?<=\.mtl) +", library_names):  # A name may contain spaces.
            definitions |= _read_mtl(resolver.resolve_reference(directory, name))
    return definitions


def _read_mtl(path: Path) -> dict[str, _MtlDefinition]:
    """trimesh's own reader would add a default gloss, and ignore an unreadable texture."""
    definitions = {}
    statements: dict[str, str] = {}
    for keyword, value in re.findall(r"^(\w+) +(.*\S)", read_statements(path), re.MULTILINE):
        if keyword.lower() == "newmtl":
            statements = {}
            definitions[value] = _MtlDefinition(statements, path.parent)
        else:
            statements[keyword.lower()] = value
    return definitions


def _parse_material(statements: Mapping[str, str]) -> Material:
    """Interpret the statements as Blender 2.93, which rendered the original dataset, does."""
    specular = float(parse_numbers(statements.get("ks", "0")).mean())
    shininess = min(max(float(statements.get("ns", 0)), 0), MAX_SHININESS)
    roughness = float(statements.get("pr", 1 - shininess**0.5 / 30))
    return Material(specular, roughness, float(statements.get("pm", 0)))


def _convert_mesh(mesh: Mapping[str, Any], definition: _MtlDefinition, resolver: ReferenceResolver) -> MeshPart:
    """Convert one geometry of `load_obj`. Its colour is the first of: texture, vertex colours, `Kd`, none."""
    vertices = np.asarray(mesh["vertices"])
    faces = trimesh.geometry.triangulate_quads(mesh["faces"])
    normals = mesh.get("vertex_normals")
    vertex_colours = mesh.get("vertex_colors")
    statements = definition.statements
    material = _parse_material(statements)
    if "map_kd" in statements:
        texture_path = resolver.resolve_reference(definition.directory, TEXTURE_OPTIONS.sub("", statements["map_kd"]))
        with Image.open(texture_path) as image:
            texture = convert_to_rgb(image)
    elif vertex_colours is not None:
        scale = 1 if vertex_colours.max() > 1 else 255
        codes = np.clip(np.round(vertex_colours * scale), 0, 255).astype(np.uint8)
        return MeshPart.from_corner_colours(vertices, faces, codes[faces, :3], normals, material)
    elif statements:
        texture = make_solid_texture(np.resize(parse_numbers(statements["kd"]), 3) if "kd" in statements else GREY)
    else:
        return MeshPart.from_geometry(vertices, faces, normals)
    loaded_uv = getattr(mesh.get("visual"), "uv", None)
    uv = np.zeros((len(vertices), 2)) if loaded_uv is None else np.asarray(loaded_uv)
    return MeshPart(vertices, faces, uv, texture, normals, material)
