"""Deterministic stratified sampling, in NumPy."""

import numpy as np

from mvkubric.common.arrays import Floats, Ints


def make_midpoints(count: int) -> Floats:
    """Return the midpoints of `count` equal intervals of [0, 1], shape (count,)."""
    return (np.arange(count) + 0.5) / count


def partition_points(points: Floats, group_count: int) -> Ints:
    """Partition points into compact groups of equal size, by repeated median splits along the widest axis.

    Args:
        points: Shape (points, dimensions). `group_count` must divide their number.
        group_count: A power of two.

    Returns:
        Indices into `points`, shape (group_count, points / group_count). Consecutive groups are close in space.
    """
    groups = np.arange(len(points))[None]
    while len(groups) < group_count:
        group_points = points[groups]
        widest_axes = group_points.var(axis=1).argmax(axis=1)
        coordinates = group_points[np.arange(len(groups)), :, widest_axes]
        order = np.argsort(coordinates, axis=1, kind="stable")
        groups = np.take_along_axis(groups, order, axis=1).reshape(2 * len(groups), -1)
    return groups


def make_bit_reversal_permutation(count: int) -> Ints:
    """Return an order of `count` strata, a power of two, in which consecutive entries spread over all strata."""
    bit_count = count.bit_length() - 1
    return np.arange(count).reshape((2,) * bit_count).T.ravel()
