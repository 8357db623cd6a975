"""The collision shape and the mass of an object, derived from its visual mesh."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import trimesh

from mvkubric.common.arrays import Floats
from mvkubric.common.cache import ensure_cache_entry
from mvkubric.worker.assets.collision import compute_convex_hull
from mvkubric.worker.assets.model import MeshPart

MAX_HULL_COUNT = 24
MIN_MASS = 1e-5  # A flat mesh has no volume, and Bullet gives a nearly massless body extreme velocities in contacts.


def gather_corners(parts: Sequence[MeshPart]) -> Floats:
    """Return the (face count * 3, 3) positions of the corners of all faces of `parts`."""
    return np.concatenate([part.vertices[part.faces.ravel()] for part in parts]).astype(float)


def build_merged_mesh(corners: Floats) -> trimesh.Trimesh:
    """Return the mesh of (face count * 3, 3) corners, with coincident ones merged. It must have an area."""
    mesh = trimesh.Trimesh(corners, np.arange(len(corners)).reshape(-1, 3))
    if not mesh.area > 0:
        raise ValueError("its faces have no area")
    return mesh


def decompose_mesh(mesh: trimesh.Trimesh) -> list[Floats]:
    """Return the (n, 3) points of each convex part, by V-HACD, which tolerates holes. The result is cached."""

    def fill_cache_entry(directory: Path) -> None:
        hulls = trimesh.decomposition.convex_decomposition(
            mesh, maxConvexHulls=MAX_HULL_COUNT, resolution=100_000, maxNumVerticesPerCH=32, asyncACD=False
        )
        np.savez(directory / "hulls.npz", *(hull["vertices"] for hull in hulls))

    mesh_digest = hashlib.sha256(mesh.triangles.tobytes()).hexdigest()
    with np.load(ensure_cache_entry(f"hulls-{mesh_digest}", fill_cache_entry) / "hulls.npz") as arrays:
        solid_hulls = [hull for hull in arrays.values() if len(hull) >= 4]
    return solid_hulls or [np.array(mesh.vertices)]


def compute_mass(mesh: trimesh.Trimesh, hulls: Sequence[Floats]) -> float:
    """Return Kubric's mass: the volume of `mesh` or, if it encloses none, that of its convex parts `hulls`."""
    volume = mesh.volume if mesh.is_volume else sum(compute_convex_hull(hull).volume for hull in hulls)
    return max(float(volume), MIN_MASS)
