"""Collision shapes: sets of convex hulls, fitted to the visual mesh."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import ConvexHull, KDTree

from mvkubric.common.arrays import Floats

FIT_TOLERANCE = 0.004  # A fraction of the object's longest side.
POINTS_PER_CHUNK = 256  # Bounds the size of the (points, planes) distance matrix.


def compute_convex_hull(points: Floats) -> ConvexHull:
    """Return the convex hull of (n, 3) points. Qhull joggles the input, so that coplanar points have a hull too."""
    return ConvexHull(points, qhull_options="QJ")


def fit_hulls(hulls: Sequence[Floats], vertices: Floats, hull_vertices: Floats) -> list[Floats]:
    """Adjust convex parts to the outer bounds of a mesh, so that it neither hovers above a floor nor sinks into it.

    Decompositions are computed from voxels or simplified meshes, and miss those bounds by up to a few percent.

    Args:
        hulls: The (n, 3) points of each convex part.
        vertices: The (vertex count, 3) vertices of the visual mesh.
        hull_vertices: The (n, 3) vertices of the visual mesh's convex hull.

    Returns:
        The adjusted points of each convex part.
    """
    tolerance = FIT_TOLERANCE * np.ptp(hull_vertices, axis=0).max()
    points = np.concatenate(hulls)
    hull_indices = np.repeat(np.arange(len(hulls)), [len(hull) for hull in hulls])

    # Move each point that protrudes from the mesh's hull to the nearest vertex.
    is_protruding = _measure_distances_outside(points, hull_vertices) > tolerance
    _, nearest_vertex_indices = KDTree(vertices).query(points[is_protruding])
    points[is_protruding] = vertices[nearest_vertex_indices]

    # Add hull_vertices vertices to their nearest parts, the farthest sixteenth at a time, until none is outside.
    gaps = _measure_distances_outside(hull_vertices, points)
    while gaps.max() > tolerance:
        is_outside = gaps > tolerance
        added_count = max(1, int(np.count_nonzero(is_outside)) // 16)
        added_points = hull_vertices[np.argsort(gaps)[-added_count:]]
        _, nearest_point_indices = KDTree(points).query(added_points)
        hull_indices = np.r_[hull_indices, hull_indices[nearest_point_indices]]
        points = np.r_[points, added_points]
        hull_vertices = hull_vertices[is_outside]
        gaps = _measure_distances_outside(hull_vertices, points)
    return [points[hull_indices == index] for index in range(len(hulls))]


def format_collision_obj(hulls: Sequence[Floats]) -> str:
    """Return an OBJ with one group for the hull of each (n, 3) point set. Bullet reads it as a compound shape."""
    lines = []
    first_vertex_number = 1
    for index, points in enumerate(hulls):
        hull = compute_convex_hull(points)
        faces = np.searchsorted(hull.vertices, hull.simplices) + first_vertex_number
        lines.append(f"o part{index}")
        lines += [f"v {x:.9g} {y:.9g} {z:.9g}" for x, y, z in points[hull.vertices]]
        lines += [f"f {a} {b} {c}" for a, b, c in faces]
        first_vertex_number += len(hull.vertices)
    return "\n".join(lines) + "\n"


def _measure_distances_outside(points: Floats, hull_points: Floats) -> Floats:
    """Return each point's largest signed distance to a face plane of the convex hull of `hull_points`."""
    planes = compute_convex_hull(hull_points).equations
    chunks = np.array_split(points, len(points) // POINTS_PER_CHUNK + 1)
    return np.concatenate([(chunk @ planes[:, :3].T + planes[:, 3]).max(axis=1) for chunk in chunks])
