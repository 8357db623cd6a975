"""An object's mesh, textures and collision shape, and their files in the cache."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import imagecodecs
import numpy as np

from mvkubric.common.arrays import Floats, Ints, Pixels, normalize_vectors
from mvkubric.scene_specs.scene import AssetRef, Body, Material
from mvkubric.worker.assets.collision import compute_convex_hull, fit_hulls, format_collision_obj
from mvkubric.worker.assets.colours import bake_corner_colours, build_mipmaps, make_solid_texture
from mvkubric.worker.assets.triangles import (
    compute_area_normals,
    compute_corner_normals,
    compute_surface_area,
    is_closed,
)

GREY = (0.8, 0.8, 0.8)  # Linear RGB of a surface whose file gives no colour.
MATTE = Material()

PROPERTIES_FILE = "model.json"
MESH_FILE = "mesh.npz"
COLLISION_FILE = "collision.obj"
TEXTURE_FILE = "texture{material_index}-{level}.png"


@dataclass(frozen=True, eq=False)
class MeshPart:
    """Triangles that share a material, as read from a mesh file.

    Attributes:
        vertices: (vertex count, 3) positions in object units.
        faces: (face count, 3) vertex indices.
        uv: (vertex count, 2) texture coordinates, with v increasing upwards.
        texture: (height, width, 3) sRGB, top row first. A solid colour is one texel.
        normals: (vertex count, 3), or None to compute them.
        material: The reflectance parameters.
        lacks_colour: Whether the file gives these triangles no colour.
    """

    vertices: Floats
    faces: Ints
    uv: Floats
    texture: Pixels
    normals: Floats | None = None
    material: Material = MATTE
    lacks_colour: bool = False

    @staticmethod
    def from_geometry(vertices: Floats, faces: Ints, normals: Floats | None = None) -> MeshPart:
        """Return a part without a colour. The arguments are as the attributes."""
        return MeshPart(
            vertices, faces, np.zeros((len(vertices), 2)), make_solid_texture(GREY), normals, lacks_colour=True
        )

    @staticmethod
    def from_corner_colours(
        vertices: Floats, faces: Ints, corner_colours: Pixels, normals: Floats | None, material: Material
    ) -> MeshPart:
        """Return a part whose texture is baked from (face count, 3, 3) sRGB colours at the corners of the faces."""
        if (corner_colours == corner_colours[0, 0]).all():
            return MeshPart(vertices, faces, np.zeros((len(vertices), 2)), corner_colours[:1, :1], normals, material)
        uv, texture = bake_corner_colours(corner_colours)
        vertex_indices = faces.ravel()
        unshared_faces = np.arange(faces.size).reshape(-1, 3)
        corner_normals = None if normals is None else normals[vertex_indices]
        return MeshPart(vertices[vertex_indices], unshared_faces, uv, texture, corner_normals, material)

    def remove_unused_vertices(self) -> MeshPart:
        """Return a copy without the vertices that no face uses."""
        used_indices, faces = np.unique(self.faces, return_inverse=True)
        return replace(
            self,
            vertices=self.vertices[used_indices],
            faces=faces.reshape(-1, 3),
            uv=self.uv[used_indices],
            normals=None if self.normals is None else self.normals[used_indices],
        )


@dataclass(frozen=True, eq=False)
class Model:
    """An object as physics, labels and renderers use it. Lengths are in object units, before a body's scale.

    Attributes:
        directory: The cache directory that holds its files.
        vertices: (vertex count, 3) positions.
        normals: (vertex count, 3) unit shading normals.
        uv: (vertex count, 2) texture coordinates, with v increasing upwards.
        faces: (face count, 3) vertex indices.
        face_materials: (face count,) indices into `materials`.
        hull_vertices: (n, 3) vertices of the convex hull.
        materials: The reflectance parameters of each material. Each has one texture.
        texel_sizes: For each material, the length on the surface of one texel of mipmap level 0.
        mipmap_counts: For each material, the number of mipmap levels.
        is_closed: Whether the mesh is closed and faces outwards, so that no back face is visible.
        lacks_colour: Whether its file gives it no colour.
        mass: The mass in the simulation, at any scale. By Kubric's convention it is the unscaled volume.
    """

    directory: Path
    vertices: Floats
    normals: Floats
    uv: Floats
    faces: Ints
    face_materials: Ints
    hull_vertices: Floats
    materials: tuple[Material, ...]
    texel_sizes: tuple[float, ...]
    mipmap_counts: tuple[int, ...]
    is_closed: bool
    lacks_colour: bool
    mass: float

    @property
    def size(self) -> float:
        """The longest side of the axis-aligned bounding box."""
        return float(np.ptp(self.hull_vertices, axis=0).max())

    @property
    def collision_path(self) -> Path:
        """The OBJ file of the collision shape, with one group for each convex part."""
        return self.directory / COLLISION_FILE

    def is_diffuse_for(self, body: Body) -> bool:
        """Return whether every material is diffuse, after the material override of `body`."""
        return all((body.material or material).is_diffuse for material in self.materials)

    def get_texture_path(self, material_index: int, level: int = 0) -> Path:
        """Return the PNG file of a material's texture. Each mipmap `level` is half as wide as the previous one."""
        return self.directory / TEXTURE_FILE.format(material_index=material_index, level=level)

    def load_texture(self, material_index: int, texel_size: float) -> Pixels:
        """Return the smallest (height, width, 3) sRGB mipmap whose texels span at most `texel_size` object units."""
        ideal_level = np.log2(texel_size / self.texel_sizes[material_index])
        level = int(np.clip(ideal_level, 0, self.mipmap_counts[material_index] - 1))
        pixels: Pixels = imagecodecs.png_decode(self.get_texture_path(material_index, level).read_bytes())
        return pixels

    @staticmethod
    def load(directory: Path) -> Model:
        """Read the model that `write_model` stored in `directory`."""
        properties = json.loads((directory / PROPERTIES_FILE).read_text())
        with np.load(directory / MESH_FILE) as archive:
            mesh_arrays = dict(archive)
        return Model(
            directory,
            hull_vertices=mesh_arrays.pop("outline"),
            **mesh_arrays,
            materials=read_materials(directory),
            texel_sizes=tuple(properties["texel_sizes"]),
            mipmap_counts=tuple(properties["texture_levels"]),
            is_closed=properties["closed"],
            lacks_colour=properties["bare"],
            mass=properties["mass"],
        )


type Models = Mapping[AssetRef, Model]


@dataclass(frozen=True, eq=False)
class SceneAssets:
    """What labels and renderers need besides the scene: the models of its bodies, and the path of its HDRI."""

    models: Models
    hdri: Path


def read_materials(directory: Path) -> tuple[Material, ...]:
    """Read the materials of the model in `directory`, without loading its mesh."""
    properties = json.loads((directory / PROPERTIES_FILE).read_text())
    return tuple(Material(**material) for material in properties["materials"])


def write_model(output_directory: Path, parts: Sequence[MeshPart], hulls: Sequence[Floats], mass: float) -> None:
    """Store an object for `Model.load`.

    Args:
        output_directory: An empty directory.
        parts: The visual mesh. Each part becomes one material.
        hulls: The (n, 3) points of each convex part of the collision shape, in the units of `parts`.
        mass: The mass in the simulation.
    """
    part_vertices, part_normals, part_uv, part_faces = zip(*map(_add_normals, parts), strict=True)
    vertex_offsets = np.cumsum([0, *map(len, part_vertices[:-1])])
    offset_faces = [faces + offset for faces, offset in zip(part_faces, vertex_offsets, strict=True)]
    vertices = np.concatenate(part_vertices).astype(np.float32)
    faces = np.concatenate(offset_faces).astype(np.int32)
    hull_vertices = vertices[compute_convex_hull(vertices).vertices]
    np.savez(
        output_directory / MESH_FILE,
        vertices=vertices,
        normals=np.concatenate(part_normals).astype(np.float32),
        uv=np.concatenate(part_uv).astype(np.float32),
        faces=faces,
        face_materials=np.repeat(np.arange(len(parts), dtype=np.int32), list(map(len, part_faces))),
        outline=hull_vertices,
    )
    mipmap_counts = [_write_mipmaps(output_directory, index, part.texture) for index, part in enumerate(parts)]
    (output_directory / COLLISION_FILE).write_text(format_collision_obj(fit_hulls(hulls, vertices, hull_vertices)))
    properties = {
        "materials": [asdict(part.material) for part in parts],
        "texel_sizes": [_compute_texel_size(part) for part in parts],
        "texture_levels": mipmap_counts,
        "closed": is_closed(vertices, faces),
        "bare": all(part.lacks_colour for part in parts),
        "mass": mass,
    }
    (output_directory / PROPERTIES_FILE).write_text(json.dumps(properties))


def _add_normals(part: MeshPart) -> tuple[Floats, Floats, Floats, Ints]:
    """Return vertices, unit normals, uv and faces. Computed normals split the vertices that lie on a crease."""
    if part.normals is not None and np.linalg.norm(part.normals[part.faces], axis=-1).min() > 0:
        return part.vertices, normalize_vectors(part.normals), part.uv, part.faces
    corner_normals = compute_corner_normals(part.vertices, part.faces).reshape(-1, 3)
    corner_keys = np.c_[part.faces.ravel(), corner_normals]
    _, corner_indices, faces = np.unique(corner_keys, axis=0, return_index=True, return_inverse=True)
    vertex_indices = part.faces.ravel()[corner_indices]
    return part.vertices[vertex_indices], corner_normals[corner_indices], part.uv[vertex_indices], faces.reshape(-1, 3)


def _compute_texel_size(part: MeshPart) -> float:
    surface_area = compute_surface_area(part.vertices, part.faces)
    uv_vertices = np.c_[part.uv, np.zeros(len(part.uv))]
    uv_area = np.abs(compute_area_normals(uv_vertices, part.faces)[:, 2]).sum()
    texel_count = np.maximum(uv_area * part.texture[..., 0].size, 1)
    return float(np.sqrt(surface_area / texel_count)) or 1.0


def _write_mipmaps(output_directory: Path, material_index: int, texture: Pixels) -> int:
    """Write one PNG file for each level, and return the number of levels."""
    mipmaps = build_mipmaps(texture)
    for level, pixels in enumerate(mipmaps):
        encoded = imagecodecs.png_encode(np.ascontiguousarray(pixels), level=1, filter=imagecodecs.PNG.FILTER.UP)
        (output_directory / TEXTURE_FILE.format(material_index=material_index, level=level)).write_bytes(encoded)
    return len(mipmaps)
