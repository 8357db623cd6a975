"""Writes the meshes and HDRIs that a function created to the cache, where the asset library finds them by digest."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path

import imagecodecs
import numpy as np
import trimesh

from mvkubric.common.arrays import Floats
from mvkubric.common.cache import ensure_cache_entry, get_cached_sha256
from mvkubric.scene_specs import dome
from mvkubric.scene_specs.scene import AssetRef
from mvkubric.worker.assets.hdri import write_hdri
from mvkubric.worker.assets.model import MeshPart, write_model
from mvkubric.worker.builders.protocol import FUNCTION_ASSET_PREFIX

AMBIENT_HDRI_HEIGHT = 256
MIN_FLOOR_ALBEDO = 1e-3


def cache_model(name: str, parts: Sequence[MeshPart]) -> AssetRef:
    """Cache the model that consists of `parts`, and return its reference, whose id ends in `name`."""
    arrays = [array for part in parts for array in (part.vertices, part.faces, part.uv, part.texture)]
    content = b"".join(np.asarray(array).tobytes() for array in arrays)
    content += repr([(part.normals is None, astuple(part.material), part.lacks_colour) for part in parts]).encode()

    def write_entry(directory: Path) -> None:
        # Kubric has run the simulation, so the collision hull and the mass are not used.
        write_model(directory, parts, [np.vstack([part.vertices for part in parts])], 1)

    return _cache_asset(name, content, write_entry)


def cache_cube(half_extents: Floats) -> AssetRef:
    """Cache a box with `half_extents`, shape (3,), and return its reference."""
    mesh = trimesh.creation.box((2, 2, 2))
    return cache_model("cube", [MeshPart.from_geometry(mesh.vertices * half_extents, mesh.faces)])


def cache_sphere(radii: Floats) -> AssetRef:
    """Cache an ellipsoid with `radii`, shape (3,), and return its reference."""
    mesh = trimesh.creation.icosphere(4)
    return cache_model("sphere", [MeshPart.from_geometry(mesh.vertices * radii, mesh.faces, mesh.vertices / radii)])


def cache_hdri_file(path: Path) -> AssetRef:
    """Cache the HDRI at `path`, and return its reference."""
    return _cache_asset(path.stem, get_cached_sha256(path).encode(), lambda directory: write_hdri(directory, path))


def cache_ambient_hdri(ambient_colour: Sequence[float], floor_colour: Sequence[float]) -> AssetRef:
    """Cache an HDRI of two linear RGB colours, one on the dome's wall and one on its floor. Return its reference."""
    elevations = np.linspace(90, -90, AMBIENT_HDRI_HEIGHT)[:, None, None]
    is_floor = elevations < -np.degrees(np.arcsin(dome.CENTRE_HEIGHT / dome.RADIUS))
    column = np.where(is_floor, np.maximum(floor_colour, MIN_FLOOR_ALBEDO), ambient_colour)
    content = bytes(imagecodecs.rgbe_encode(column.repeat(2 * AMBIENT_HDRI_HEIGHT, axis=1).astype(np.float32)))

    def write_entry(directory: Path) -> None:
        (directory / "environment.hdr").write_bytes(content)

    return _cache_asset("ambient", content, write_entry)


def _cache_asset(name: str, content: bytes, write_entry: Callable[[Path], None]) -> AssetRef:
    digest = hashlib.sha256(content).hexdigest()
    ensure_cache_entry(digest, write_entry)
    return AssetRef(FUNCTION_ASSET_PREFIX + name, digest)
