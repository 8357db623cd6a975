"""Rigid transforms and quaternions. Quaternions are (w, x, y, z), as in Kubric."""

import numpy as np

from mvkubric.common.arrays import Floats, normalize_vectors


def make_rigid_transforms(rotations: Floats, positions: Floats) -> Floats:
    """Return the matrices, (count, 4, 4), that apply `rotations`, (count, 3, 3), and add `positions`, (count, 3)."""
    transforms = np.tile(np.eye(4), (len(positions), 1, 1))
    transforms[:, :3, :3] = rotations
    transforms[:, :3, 3] = positions
    return transforms


def convert_quaternions_to_matrices(quaternions: Floats) -> Floats:
    """Return the rotation matrices, (count, 3, 3), of `quaternions`, (count, 4), which need not be normalized."""
    w, x, y, z = normalize_vectors(quaternions).T
    half_rows = [
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    ]
    return np.moveaxis(2 * np.array(half_rows), -1, 0)


def convert_matrices_to_quaternions(rotations: Floats) -> Floats:
    """Return the unit quaternions, (count, 4), of `rotations`, (count, 3, 3).

    Each has the sign that is nearer to the previous quaternion, so that a sequence interpolates along the short arc.
    """
    (r00, r01, r02), (r10, r11, r12), (r20, r21, r22) = np.moveaxis(rotations, 0, -1)
    # 4 q q^T for each quaternion q, (4, 4, count).
    outer_products = np.array(
        [
            [1 + r00 + r11 + r22, r21 - r12, r02 - r20, r10 - r01],
            [r21 - r12, 1 + r00 - r11 - r22, r01 + r10, r02 + r20],
            [r02 - r20, r01 + r10, 1 - r00 + r11 - r22, r12 + r21],
            [r10 - r01, r02 + r20, r12 + r21, 1 - r00 - r11 + r22],
        ]
    )
    # Each row is a multiple of q. The row with the largest diagonal entry has the smallest rounding error.
    row_indices = np.diagonal(outer_products).argmax(axis=1)
    quaternions = normalize_vectors(outer_products[row_indices, :, np.arange(len(rotations))])
    sign_changes = np.where((quaternions[1:] * quaternions[:-1]).sum(axis=1) < 0, -1, 1)
    continuous_quaternions: Floats = quaternions * np.r_[1, sign_changes].cumprod()[:, None]
    return continuous_quaternions
