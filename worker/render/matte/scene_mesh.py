"""Merges a scene's bodies into one finely subdivided mesh with textures and probes, once per scene, in NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvkubric.common.arrays import Floats, Ints, Pixels, normalize_vectors
from mvkubric.scene_specs.engines import make_glossy_asset_error
from mvkubric.scene_specs.scene import Body, Scene
from mvkubric.worker.assets.colours import decode_srgb, make_solid_texture, sample_nearest_texels
from mvkubric.worker.assets.model import Model, SceneAssets
from mvkubric.worker.render.matte.probe_placement import (
    ProbeLayout,
    compute_cluster_means,
    compute_dominant_axes,
    compute_voxel_indices,
    place_probes,
)
from mvkubric.worker.render.matte.quality import QualitySettings

# These three lengths are in probe spacings.
MAX_EDGE_LENGTH = 1.5  # Irradiance is interpolated along edges, so a longer one would lose the probes' detail.
ALBEDO_PATCH_SIZE = 3
MAX_BODY_SIZE = 400  # A larger body gets sparser probes, which bounds the work.

# The columns of an array of vertex attributes.
_POSITION = slice(0, 3)
_NORMAL = slice(3, 6)
_UV = slice(6, 8)
_NORMAL_FLIP_FACTORS = (1, 1, 1, -1, -1, -1, 1, 1)


@dataclass(frozen=True, eq=False)
class SceneMesh:
    """One or more bodies, scaled but not posed.

    Attributes:
        positions: In each body's local frame, shape (vertices, 3).
        normals: Unit vectors in the same frame, shape (vertices, 3).
        uv: Texture coordinates, shape (vertices, 2).
        bounce_albedo: The mean albedo around each vertex, for reflected light, shape (vertices, 3).
        body_indices: Each vertex's body, shape (vertices,).
        front_faces: Vertex indices, shape (faces, 3).
        back_faces: The vertices that shade each face when it is seen from behind, shape (faces, 3). An open mesh has
            a second copy of its vertices for this, with reversed normals.
        texture_indices: Each face's index into `textures`, shape (faces,).
        textures: sRGB images, each of shape (height, width, 3).
        body_radii: The radius of the bounding sphere around each body's origin, shape (bodies,).
        probes: The irradiance probes.
    """

    positions: Floats
    normals: Floats
    uv: Floats
    bounce_albedo: Floats
    body_indices: Ints
    front_faces: Ints
    back_faces: Ints
    texture_indices: Ints
    textures: list[Pixels]
    body_radii: Floats
    probes: ProbeLayout


@dataclass(frozen=True, eq=False)
class _Subdivision:
    vertex_attributes: Floats
    faces: Ints
    parent_faces: Ints  # The original face that each face is part of.


def build_scene_mesh(scene: Scene, assets: SceneAssets, quality: QualitySettings) -> SceneMesh:
    """Merge `scene.bodies`, whose models are in `assets`, at the probe spacing and texel size of `quality`.

    Raises:
        MvkubricError: If a body is glossy.
    """
    probe_spacing = quality.body_probe_spacing * scene.pixel_size
    max_texel_size = quality.max_texel_size * scene.pixel_size
    meshes = [_build_body_mesh(body, assets.models[body.asset], probe_spacing, max_texel_size) for body in scene.bodies]
    return _concatenate_meshes(meshes)


def _build_body_mesh(body: Body, model: Model, probe_spacing: float, max_texel_size: float) -> SceneMesh:
    if not model.is_diffuse_for(body):
        raise make_glossy_asset_error(body.asset.id)
    probe_spacing = max(probe_spacing, body.scale * model.size / MAX_BODY_SIZE)
    model_attributes = np.c_[model.vertices * np.float32(body.scale), model.normals, model.uv]
    subdivision = _subdivide_faces(model_attributes, model.faces, MAX_EDGE_LENGTH * probe_spacing)
    attributes = subdivision.vertex_attributes
    texture_indices = model.face_materials[subdivision.parent_faces]
    textures = _load_textures(body, model, max_texel_size)
    albedo = _sample_vertex_albedo(textures, attributes[:, _UV], subdivision.faces, texture_indices)

    back_faces = subdivision.faces
    if not model.is_closed:
        # The two sides of an open surface receive different light, so each needs its own vertices and probes.
        back_faces = subdivision.faces + len(attributes)
        attributes = np.r_[attributes, attributes * _NORMAL_FLIP_FACTORS]
        albedo = np.r_[albedo, albedo]

    positions = attributes[:, _POSITION]
    normals = normalize_vectors(attributes[:, _NORMAL])
    return SceneMesh(
        positions=positions,
        normals=normals,
        uv=attributes[:, _UV],
        bounce_albedo=_average_albedo(albedo, positions, normals, ALBEDO_PATCH_SIZE * probe_spacing),
        body_indices=np.zeros(len(positions), int),
        front_faces=subdivision.faces,
        back_faces=back_faces,
        texture_indices=texture_indices,
        textures=textures,
        body_radii=np.linalg.norm(positions, axis=1).max(keepdims=True),
        probes=place_probes(positions, normals, probe_spacing),
    )


def _subdivide_faces(attributes: Floats, faces: Ints, max_edge_length: float) -> _Subdivision:
    """Bisect the longest edge of each face until none exceeds `max_edge_length`. Faces stay in their parents' order."""
    pending = np.c_[faces, np.arange(len(faces))].astype(np.int64)  # Three vertex indices, then the parent face.
    finished_batches = []
    while len(pending):
        corners = attributes[pending[:, :3], _POSITION]
        squared_lengths = np.square(np.roll(corners, -1, axis=1) - corners).sum(axis=2)
        needs_split = squared_lengths.max(axis=1) > max_edge_length**2
        finished_batches.append(pending[~needs_split])

        # Rotate each face so that its longest edge runs from `start` to `end`.
        corner_order = (squared_lengths[needs_split].argmax(axis=1)[:, None] + np.arange(3)) % 3
        start, end, opposite = np.take_along_axis(pending[needs_split, :3], corner_order, axis=1).T
        parent = pending[needs_split, 3]

        # Faces that split the same edge share its midpoint.
        edge_keys, midpoint = np.unique((np.minimum(start, end) << 32) | np.maximum(start, end), return_inverse=True)
        midpoint += len(attributes)
        attributes = np.r_[attributes, (attributes[edge_keys >> 32] + attributes[edge_keys & 0xFFFFFFFF]) / 2]
        pending = np.r_[np.c_[start, midpoint, opposite, parent], np.c_[midpoint, end, opposite, parent]]
    finished = np.concatenate(finished_batches)
    finished = finished[np.argsort(finished[:, 3], kind="stable")]
    return _Subdivision(attributes, faces=finished[:, :3], parent_faces=finished[:, 3])


def _load_textures(body: Body, model: Model, max_texel_size: float) -> list[Pixels]:
    """Return one texture per material of `model`. A colour that the body sets replaces all of them."""
    if body.material and body.material.colour:
        return [make_solid_texture(body.material.colour) for _ in model.materials]
    return [model.load_texture(index, max_texel_size / body.scale) for index in range(len(model.materials))]


def _sample_vertex_albedo(textures: list[Pixels], uv: Floats, faces: Ints, texture_indices: Ints) -> Floats:
    srgb_levels = np.zeros((len(uv), 3))
    for texture_index, texture in enumerate(textures):
        vertex_indices = faces[texture_indices == texture_index].ravel()
        srgb_levels[vertex_indices] = sample_nearest_texels(texture, uv[vertex_indices])
    return decode_srgb(srgb_levels / 255)


def _average_albedo(albedo: Floats, positions: Floats, normals: Floats, patch_size: float) -> Floats:
    """Average over patches that face one way. A stratum covers a whole patch, so one texel would only add noise."""
    voxel_keys = compute_voxel_indices(positions, patch_size) @ (1 << 3, 1 << 23, 1 << 43)
    patch_keys = voxel_keys | compute_dominant_axes(normals)
    _, patch_indices, patch_sizes = np.unique(patch_keys, return_inverse=True, return_counts=True)
    return compute_cluster_means(albedo, patch_indices, patch_sizes)


def _concatenate_meshes(meshes: Sequence[SceneMesh]) -> SceneMesh:
    layouts = [mesh.probes for mesh in meshes]
    vertex_counts = [len(mesh.positions) for mesh in meshes]
    texture_counts = [len(mesh.textures) for mesh in meshes]
    probe_counts = [len(layout.vertex_indices) for layout in layouts]
    probes = ProbeLayout(
        vertex_indices=_concatenate_indices([layout.vertex_indices for layout in layouts], vertex_counts),
        interpolation_indices=_concatenate_indices([layout.interpolation_indices for layout in layouts], probe_counts),
        interpolation_weights=np.concatenate([layout.interpolation_weights for layout in layouts]),
        blur_indices=_concatenate_indices([layout.blur_indices for layout in layouts], probe_counts),
        blur_weights=np.concatenate([layout.blur_weights for layout in layouts]),
    )
    return SceneMesh(
        positions=np.concatenate([mesh.positions for mesh in meshes]),
        normals=np.concatenate([mesh.normals for mesh in meshes]),
        uv=np.concatenate([mesh.uv for mesh in meshes]),
        bounce_albedo=np.concatenate([mesh.bounce_albedo for mesh in meshes]),
        body_indices=np.repeat(np.arange(len(meshes)), vertex_counts),
        front_faces=_concatenate_indices([mesh.front_faces for mesh in meshes], vertex_counts),
        back_faces=_concatenate_indices([mesh.back_faces for mesh in meshes], vertex_counts),
        texture_indices=_concatenate_indices([mesh.texture_indices for mesh in meshes], texture_counts),
        textures=[texture for mesh in meshes for texture in mesh.textures],
        body_radii=np.concatenate([mesh.body_radii for mesh in meshes]),
        probes=probes,
    )


def _concatenate_indices(index_arrays: Sequence[Ints], target_lengths: Sequence[int]) -> Ints:
    """Concatenate indices into separate arrays, of `target_lengths`, as indices into those arrays' concatenation."""
    offsets = np.cumsum([0, *target_lengths[:-1]])
    return np.concatenate([indices + offset for indices, offset in zip(index_arrays, offsets, strict=True)])
