"""Reading OBJ, glTF, PLY and STL files as mesh parts."""

import logging
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import trimesh
from PIL import Image
from trimesh.visual.material import PBRMaterial

from mvkubric.common.arrays import Floats, Pixels
from mvkubric.scene_specs.scene import Material
from mvkubric.worker.assets.colours import convert_to_rgb, decode_srgb, encode_srgb
from mvkubric.worker.assets.model import MeshPart
from mvkubric.worker.assets.references import MissingReferenceError, ReferenceResolver
from mvkubric.worker.assets.wavefront import read_obj

MESH_SUFFIXES = (".obj", ".glb", ".gltf", ".ply", ".stl")
GLTF_SUFFIXES = (".glb", ".gltf")
MAX_FILE_BYTES = 10**9
MAX_FACE_COUNT = 2_000_000
GLTF_SPECULAR = 0.5  # glTF's fixed dielectric reflectance, as Blender's specular level.
PLACEHOLDER_TEXTURE_SIZE = (2, 2)  # trimesh gives a material that has no texture an image of this size.

logging.getLogger("trimesh").addHandler(logging.NullHandler())


def read_mesh(path: Path, root: Path | ReferenceResolver) -> list[MeshPart]:
    """Read a mesh with its axes and units unchanged, as Kubric does.

    Args:
        path: A file with one of `MESH_SUFFIXES`, in any letter case.
        root: The directory tree that must contain the files that the mesh refers to, or a resolver for that tree.

    Raises:
        ValueError: The mesh is empty, too large or incomplete. Decoders may raise other types on invalid bytes.
    """
    resolver = ReferenceResolver(root) if isinstance(root, Path) else root
    suffix = path.suffix.lower()
    if suffix not in MESH_SUFFIXES:
        raise ValueError(f"{path.name} is none of {', '.join(MESH_SUFFIXES)}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
    parts = read_obj(path, resolver) if suffix == ".obj" else _read_with_trimesh(path, resolver)
    _validate_face_count(sum(len(part.faces) for part in parts))
    if not parts or not all(np.isfinite(part.vertices).all() for part in parts):
        raise ValueError("it has no faces, or vertices that are not finite")
    return parts


class _TrimeshResolver(trimesh.resolvers.Resolver):  # type: ignore[misc]
    """Gives trimesh the files that a mesh refers to. trimesh ignores a missing one, so `errors` collects those."""

    def __init__(self, directory: Path, resolver: ReferenceResolver) -> None:
        self._directory = directory
        self._resolver = resolver
        self.errors: list[MissingReferenceError] = []

    def get(self, key: str) -> bytes:
        try:
            return self._resolver.resolve_reference(self._directory, unquote(key)).read_bytes()
        except MissingReferenceError as error:
            self.errors.append(error)
            raise

    write = namespaced = keys = None  # Abstract in the base class, and unused when reading.


def _validate_face_count(face_count: int) -> None:
    if face_count > MAX_FACE_COUNT:
        raise ValueError(f"it has {face_count:,} faces, and the limit is {MAX_FACE_COUNT:,}; decimate it")


def _read_with_trimesh(path: Path, resolver: ReferenceResolver) -> list[MeshPart]:
    suffix = path.suffix.lower()
    trimesh_resolver = _TrimeshResolver(path.parent, resolver)
    with path.open("rb") as file:
        scene = trimesh.load_scene(file, suffix.removeprefix("."), trimesh_resolver, process=False)
    if trimesh_resolver.errors:
        raise trimesh_resolver.errors[0]
    nodes = [(scene.geometry[name], pose) for pose, name in map(scene.graph.get, scene.graph.nodes_geometry)]
    instances = [(mesh, pose) for mesh, pose in nodes if len(getattr(mesh, "faces", ()))]
    # Instancing lets a small file expand to many faces, so count them before they are copied.
    _validate_face_count(sum(len(mesh.faces) for mesh, _ in instances))
    return [_convert_instance(mesh, pose, is_gltf=suffix in GLTF_SUFFIXES) for mesh, pose in instances]


def _convert_gltf_material(material: PBRMaterial) -> Material:
    """A metallic-roughness texture is replaced by its mean. A fully rough dielectric is diffuse."""
    factors = [1 if value is None else value for value in (material.roughnessFactor, material.metallicFactor)]
    image = material.metallicRoughnessTexture
    texture_means = 1 if image is None else convert_to_rgb(image).mean(axis=(0, 1))[1:] / 255
    roughness, metallic = np.multiply(factors, texture_means).round(3).tolist()
    is_diffuse = roughness == 1 and metallic == 0
    return Material(0 if is_diffuse else GLTF_SPECULAR, roughness, metallic)


def _tint_texture(image: Image.Image, tint: Floats) -> Pixels:
    """Multiply an sRGB image by a linear RGB colour."""
    lookup_table = encode_srgb(decode_srgb(np.arange(256) / 255)[:, None] * tint)
    return lookup_table[convert_to_rgb(image), np.arange(3)]


def _convert_instance(mesh: trimesh.Trimesh, pose: Floats, is_gltf: bool) -> MeshPart:
    """Convert one node of a trimesh scene. `pose` is its (4, 4) transform to the scene's frame."""
    is_mirrored = np.linalg.det(pose[:3, :3]) < 0
    faces = np.asarray(mesh.faces)[:, :: -1 if is_mirrored else 1]
    vertices = trimesh.transform_points(mesh.vertices, pose)
    visual = mesh.visual
    loaded_material = getattr(visual, "material", None)

    material = Material()
    tint = np.ones(3)
    image = None
    corner_colours = None  # (face count, 3, 3) in [0, 255]: linear in glTF, and sRGB in other formats.
    if visual.kind == "face":
        corner_colours = np.repeat(visual.face_colors[:, None, :3], 3, axis=1)
    elif visual.kind == "vertex":
        corner_colours = visual.vertex_colors[faces, :3]
    elif isinstance(loaded_material, PBRMaterial):
        material = _convert_gltf_material(loaded_material)
        image = loaded_material.baseColorTexture
        if loaded_material.baseColorFactor is not None:
            tint = loaded_material.baseColorFactor[:3] / 255
        if image is None:
            vertex_colours = visual.vertex_attributes.get("color", np.ones((len(vertices), 3)))
            max_value = np.iinfo(vertex_colours.dtype).max if vertex_colours.dtype.kind == "u" else 1
            corner_colours = 255 * vertex_colours[faces, :3].astype(float) / max_value
    elif loaded_material is not None and loaded_material.image is not None:
        image = None if loaded_material.image.size == PLACEHOLDER_TEXTURE_SIZE else loaded_material.image

    if image is not None and visual.uv is not None:
        return MeshPart(vertices, faces, visual.uv, _tint_texture(image, tint), None, material)
    if corner_colours is None:
        return MeshPart.from_geometry(vertices, faces)
    if is_gltf:
        corner_colours = encode_srgb(corner_colours / 255 * tint)
    return MeshPart.from_corner_colours(vertices, faces, corner_colours, None, material)
