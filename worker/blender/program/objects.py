"""Creates the meshes, lights and dome of the current Blender scene."""

import bpy
import numpy as np

from .records import Array, DomeData, LightData, MeshData
from .shaders import create_body_material, create_floor_material, create_wall_material

WALL_SEGMENT_COUNT = 256
WALL_RING_COUNT = 64


def add_object(data: bpy.types.ID) -> bpy.types.Object:
    """Add an object to the scene for `data`, which is a mesh, a light or a camera, and return it."""
    blender_object = bpy.data.objects.new(data.name, data)
    blender_object.cycles.shadow_terminator_geometry_offset = 0  # Blender 2.93 had none.
    bpy.context.scene.collection.objects.link(blender_object)
    return blender_object


def create_body_mesh(data: MeshData) -> bpy.types.Mesh:
    """Return a mesh with the texture coordinates, normals and materials of `data`."""
    mesh = _create_mesh("body", data.vertices, data.faces)
    mesh.uv_layers.new().uv.foreach_set("vector", data.uv[data.faces].ravel())
    mesh.polygons.foreach_set("material_index", data.face_materials)
    mesh.shade_smooth()
    mesh.normals_split_custom_set_from_vertices(data.normals)
    for material in data.materials:
        mesh.materials.append(create_body_material(material))
    return mesh


def add_light(data: LightData) -> None:
    """Add the light that `data` describes to the scene."""
    light = bpy.data.lights.new(data.light_type.lower(), data.light_type)
    for name, value in data.properties.items():
        setattr(light, name, value)
    set_world_matrix(add_object(light), data.pose)


def set_world_matrix(blender_object: bpy.types.Object, matrix: Array) -> None:
    """Set the object-to-world matrix, shape (4, 4)."""
    blender_object.matrix_world = matrix.T.tolist()  # Blender reads nested lists as columns.


def add_dome(dome: DomeData) -> None:
    """Add the wall, which only camera rays hit, and the floor."""
    azimuths = np.linspace(0, 2 * np.pi, WALL_SEGMENT_COUNT, endpoint=False)
    elevations = np.linspace(-np.arcsin(dome.centre_height / dome.radius), np.pi / 2, WALL_RING_COUNT)[:, None]
    components = np.cos(elevations) * np.cos(azimuths), np.cos(elevations) * np.sin(azimuths), np.sin(elevations)
    rings = dome.radius * np.stack(np.broadcast_arrays(*components), -1) + (0, 0, dome.centre_height)
    indices = np.arange(WALL_RING_COUNT * WALL_SEGMENT_COUNT).reshape(WALL_RING_COUNT, WALL_SEGMENT_COUNT)
    next_indices = np.roll(indices, -1, axis=1)
    quads = np.stack([indices[:-1], next_indices[:-1], next_indices[1:], indices[1:]], axis=-1).reshape(-1, 4)

    wall = add_object(_create_mesh("wall", rings.reshape(-1, 3), quads))
    wall.visible_diffuse = False
    wall.visible_glossy = False
    wall.visible_transmission = False
    wall.visible_shadow = False
    wall.data.materials.append(create_wall_material(dome))

    floor = add_object(_create_mesh("floor", rings[0] * (1, 1, 0), indices[:1]))
    floor.data.materials.append(create_floor_material(dome))


def _create_mesh(name: str, vertices: Array, polygons: Array) -> bpy.types.Mesh:
    """`vertices` has shape (vertices, 3), and `polygons` has shape (polygons, corners)."""
    mesh = bpy.data.meshes.new(name)
    mesh.vertices.add(len(vertices))
    mesh.vertices.foreach_set("co", vertices.astype(np.float32).ravel())
    mesh.loops.add(polygons.size)
    mesh.loops.foreach_set("vertex_index", polygons.astype(np.int32).ravel())
    mesh.polygons.add(len(polygons))
    mesh.polygons.foreach_set("loop_start", np.arange(0, polygons.size, polygons.shape[1], dtype=np.int32))
    mesh.update()
    return mesh
