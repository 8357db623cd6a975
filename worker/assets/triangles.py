"""Geometry of triangle meshes. `vertices` is (vertex count, 3), and `faces` is (face count, 3) vertex indices."""

import numpy as np

from mvkubric.common.arrays import Floats, Ints, normalize_vectors

CREASE_COSINE = 0.75  # A corner is shaded flat if its face is over 41 degrees from the vertex's smooth normal.


def compute_area_normals(vertices: Floats, faces: Ints) -> Floats:
    """Return the (face count, 3) normals of the faces, each with the area of its face as its length."""
    first, second, third = vertices[faces.T]
    normals: Floats = np.cross(second - first, third - first) / 2
    return normals


def compute_surface_area(vertices: Floats, faces: Ints) -> np.floating:
    """Return the total area of the faces, in the precision of `vertices`."""
    area: np.floating = np.linalg.norm(compute_area_normals(vertices, faces), axis=1).sum()
    return area


def compute_corner_normals(vertices: Floats, faces: Ints) -> Floats:
    """Return (face count, 3, 3) unit normals at the corners of the faces: smooth, except across creases."""
    position_indices = _index_positions(vertices)[faces]
    face_normals = normalize_vectors(compute_area_normals(vertices, faces))[:, None]
    corners = vertices[faces]
    edges = normalize_vectors(np.roll(corners, -1, axis=1) - corners)
    corner_cosines = -(edges * np.roll(edges, 1, axis=1)).sum(axis=2, keepdims=True)
    corner_angles = np.arccos(np.clip(corner_cosines, -1, 1))
    normal_sums = np.zeros((position_indices.max() + 1, 3))
    np.add.at(normal_sums, position_indices, face_normals * corner_angles)
    smooth_normals = normalize_vectors(normal_sums)[position_indices]
    is_smooth = (smooth_normals * face_normals).sum(axis=2, keepdims=True) > CREASE_COSINE
    return np.where(is_smooth, smooth_normals, face_normals)


def is_closed(vertices: Floats, faces: Ints) -> bool:
    """Return whether every edge occurs equally often in both directions, and the faces point outwards."""
    edge_starts = _index_positions(vertices)[faces].astype(np.int64)
    edge_ends = np.roll(edge_starts, -1, axis=1)
    forward_edges = np.sort(edge_starts << 32 | edge_ends, axis=None)
    backward_edges = np.sort(edge_ends << 32 | edge_starts, axis=None)
    if not np.array_equal(forward_edges, backward_edges):
        return False
    signed_volume = (compute_area_normals(vertices, faces) * vertices[faces[:, 0]]).sum() / 3
    return bool(signed_volume > 0)


def _index_positions(vertices: Floats) -> Ints:
    """Return the same index for vertices at the same position, as those on a texture seam are."""
    _, position_indices = np.unique(vertices + 0.0, axis=0, return_inverse=True)  # Adding 0.0 turns -0.0 into 0.0.
    return position_indices.ravel()
