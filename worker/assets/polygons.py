"""Triangulation of concave polygons, for which a triangle fan is wrong."""

from collections.abc import Iterator

import manifold3d
import numpy as np

from mvkubric.common.arrays import Floats, Ints

COLLINEAR_SINE = 1e-6  # A turn with a smaller sine is rounding error.


def triangulate_concave_polygons(polygons: Floats) -> Iterator[tuple[int, Ints]]:
    """Yield the index of each concave polygon, and its (triangle count, 3) corner indices.

    Args:
        polygons: (polygon count, corner count, 3) positions. Convex polygons are omitted from the result.
    """
    corners = polygons - polygons[:, :1]
    edges = np.roll(corners, -1, axis=1) - corners
    edge_lengths = np.linalg.norm(edges, axis=2)
    normals = np.cross(corners, edges).sum(axis=1)
    normal_lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    turns = np.einsum("pcx,px->pc", np.cross(edges, np.roll(edges, -1, axis=1)), normals)
    tolerances = COLLINEAR_SINE * edge_lengths * np.roll(edge_lengths, -1, axis=1) * normal_lengths
    is_concave = (turns < -tolerances).any(axis=1)
    for index in np.flatnonzero(is_concave).tolist():
        # Project along the dominant axis of the normal, such that the corners run anticlockwise.
        normal_axis = abs(normals[index]).argmax()
        plane_axes = (normal_axis + np.array([1, 2] if normals[index, normal_axis] > 0 else [2, 1])) % 3
        yield index, manifold3d.triangulate([np.ascontiguousarray(corners[index][:, plane_axes])])
