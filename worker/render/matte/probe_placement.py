"""Places irradiance probes on a body's vertices, and computes the weights that interpolate and blur between them."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from mvkubric.common.arrays import Floats, Ints

INTERPOLATED_PROBE_COUNT = 4
BLUR_NEIGHBOUR_COUNT = 12
BLUR_SIGMA = 1.5  # Probe spacings.
NORMAL_QUANTIZATION = 1.2  # Vertices share a probe only if their normals times this round to the same integers.
MORTON_BITS_PER_AXIS = 10
# The probe spacings that a unit difference between two normals counts as. The blur must not cross an edge.
INTERPOLATION_NORMAL_WEIGHT = 2.5
BLUR_NORMAL_WEIGHT = 10


@dataclass(frozen=True, eq=False)
class ProbeLayout:
    """The probes of a mesh.

    Attributes:
        vertex_indices: The vertex at which each probe is, shape (probes,).
        interpolation_indices: The probes that light each vertex, shape (vertices, INTERPOLATED_PROBE_COUNT).
        interpolation_weights: Their weights, of the same shape.
        blur_indices: The nearest probes of each probe, itself included, shape (probes, BLUR_NEIGHBOUR_COUNT).
        blur_weights: Their weights, of the same shape. Each row sums to 1.
    """

    vertex_indices: Ints
    interpolation_indices: Ints
    interpolation_weights: Floats
    blur_indices: Ints
    blur_weights: Floats


def place_probes(positions: Floats, normals: Floats, spacing: float) -> ProbeLayout:
    """Select the vertices of one body that become probes.

    Args:
        positions: Shape (vertices, 3).
        normals: Unit vectors, shape (vertices, 3).
        spacing: The distance between probes.
    """
    features = np.c_[positions / spacing, normals * INTERPOLATION_NORMAL_WEIGHT]
    vertex_indices = _select_central_vertices(features, _compute_cluster_keys(positions, normals, spacing))
    probe_normals = normals[vertex_indices]

    distances, interpolation_indices = _find_nearest(features[vertex_indices], features, INTERPOLATED_PROBE_COUNT)
    weights = np.exp(-2 * (distances**2 - distances[:, :1] ** 2))
    # A probe samples only its own hemisphere, so in uniform light it underestimates the irradiance for another
    # normal by the cosine between the two. The normalization compensates for that.
    cosines = np.maximum((probe_normals[interpolation_indices] * normals[:, None]).sum(axis=2), 0.5)
    interpolation_weights = weights / (weights * cosines).sum(axis=1, keepdims=True)

    blur_features = np.c_[positions[vertex_indices] / spacing, probe_normals * BLUR_NORMAL_WEIGHT]
    blur_distances, blur_indices = _find_nearest(blur_features, blur_features, BLUR_NEIGHBOUR_COUNT)
    blur_weights = np.exp(-0.5 * (blur_distances / BLUR_SIGMA) ** 2)
    return ProbeLayout(
        vertex_indices=vertex_indices,
        interpolation_indices=interpolation_indices,
        interpolation_weights=interpolation_weights,
        blur_indices=blur_indices,
        blur_weights=blur_weights / blur_weights.sum(axis=1, keepdims=True),
    )


def compute_voxel_indices(positions: Floats, voxel_size: float) -> Ints:
    """Return the non-negative grid coordinates, shape (points, 3), of `positions` of the same shape."""
    voxel_indices: Ints = ((positions - positions.min(axis=0)) / voxel_size).astype(np.int64)
    return voxel_indices


def compute_dominant_axes(normals: Floats) -> Ints:
    """Return which of +x, +y, +z, -x, -y and -z is nearest to each of `normals`, (points, 3), as 0 to 5."""
    dominant_axes: Ints = np.c_[normals, -normals].argmax(axis=1)
    return dominant_axes


def compute_cluster_means(values: Floats, cluster_indices: Ints, cluster_sizes: Ints) -> Floats:
    """Average rows by cluster.

    Args:
        values: Shape (points, n).
        cluster_indices: Each point's cluster, shape (points,).
        cluster_sizes: The point counts, shape (clusters,).

    Returns:
        The mean of each point's cluster, shape (points, n).
    """
    sums = np.stack([np.bincount(cluster_indices, column) for column in values.T], axis=1)
    means: Floats = sums / cluster_sizes[:, None]
    return means[cluster_indices]


def _compute_cluster_keys(positions: Floats, normals: Floats, spacing: float) -> Ints:
    """Return one key per voxel and normal. In key order, the probes of a ray packet are close and face alike."""
    voxels = compute_voxel_indices(positions, spacing)
    morton_codes = sum(
        (((voxels >> bit) & 1) << (3 * bit + np.arange(3))).sum(axis=1) for bit in range(MORTON_BITS_PER_AXIS)
    )
    normal_codes = (np.round(normals * NORMAL_QUANTIZATION).astype(np.int64) + 2) @ (25, 5, 1)
    keys: Ints = (compute_dominant_axes(normals) << 40) | (morton_codes << 8) | normal_codes
    return keys


def _select_central_vertices(features: Floats, cluster_keys: Ints) -> Ints:
    """Return the index of the vertex nearest to each cluster's mean, in ascending order of the keys."""
    _, cluster_indices, cluster_sizes = np.unique(cluster_keys, return_inverse=True, return_counts=True)
    offsets = features - compute_cluster_means(features, cluster_indices, cluster_sizes)
    order = np.lexsort((np.square(offsets).sum(axis=1), cluster_indices))
    cluster_starts = cluster_sizes.cumsum() - cluster_sizes
    central_vertices: Ints = order[cluster_starts]
    return central_vertices


def _find_nearest(points: Floats, queries: Floats, count: int) -> tuple[Floats, Ints]:
    """Return the distances and indices of the `count` nearest points. A missing one is point 0, infinitely far."""
    distances, indices = KDTree(points).query(queries, count)
    return distances, indices % len(points)
