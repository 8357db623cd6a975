"""The assets of the `builtin` source: procedural objects, and the HDRIs that ship with Blender."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mvkubric.common.cache import get_cached_sha256
from mvkubric.scene_specs.sampling import make_keyed_rng
from mvkubric.worker.assets.blender_data import get_blender_data_directory
from mvkubric.worker.assets.hdri import write_hdri
from mvkubric.worker.assets.model import MeshPart, write_model
from mvkubric.worker.assets.patterns import paint_panel
from mvkubric.worker.assets.primitives import Shape
from mvkubric.worker.assets.shapes import SHAPE_FACTORIES
from mvkubric.worker.assets.triangles import compute_area_normals

REVISION = 1  # Increment it with any change to the shapes or the patterns: the digests depend on it alone.
PANEL_SIDE = 256  # Texels.
SCAN_SIZE = 0.2  # A typical scan's longest side. The mass is the unscaled volume, so other objects get this size too.


@dataclass(frozen=True)
class BuiltinObject:
    """The `AssetContent` of the procedural object `asset_id`, which is `<shape name>_<variant>`."""

    asset_id: str

    def compute_digest(self) -> str:
        """Return the SHA-256 of the id and `REVISION`."""
        return hashlib.sha256(f"builtin {REVISION} {self.asset_id}".encode()).hexdigest()

    def unpack_files(self, output_directory: Path) -> None:
        """Build the model, and write it into `output_directory`."""
        rng = make_keyed_rng("builtin", self.asset_id)
        shape_name, _, _ = self.asset_id.rpartition("_")
        shape = SHAPE_FACTORIES[shape_name](rng).normalize_size(SCAN_SIZE)
        write_model(output_directory, [_apply_texture(shape, rng)], shape.hulls, mass=shape.solid.volume())


@dataclass(frozen=True)
class BuiltinHdri:
    """The `AssetContent` of Blender's studio light `asset_id`."""

    asset_id: str

    def compute_digest(self) -> str:
        """Return the SHA-256 of the image file."""
        return get_cached_sha256(self._get_path())

    def unpack_files(self, output_directory: Path) -> None:
        """Copy the image into `output_directory`."""
        write_hdri(output_directory, self._get_path())

    def _get_path(self) -> Path:
        return get_blender_data_directory() / "studiolights" / "world" / f"{self.asset_id}.exr"


def _apply_texture(shape: Shape, rng: np.random.Generator) -> MeshPart:
    """Box-map an atlas of 3 x 2 panels: a face's dominant axis selects the column, and its sign selects the row."""
    mesh = shape.solid.calculate_normals(min_sharp_angle=35).to_mesh()
    corners = np.asarray(mesh.vert_properties, dtype=float)[mesh.tri_verts]  # (faces, 3, position and normal)
    positions = corners[..., :3]
    face_normals = compute_area_normals(positions.reshape(-1, 3), np.arange(3 * len(positions)).reshape(-1, 3))
    dominant_axes = np.abs(face_normals).argmax(axis=1)[:, None, None]
    is_negative = np.take_along_axis(face_normals[:, None], dominant_axes, axis=2) < 0
    plane_axes = (dominant_axes + np.array([1, 2])) % 3
    projected = np.take_along_axis(positions - positions.min(axis=(0, 1)), plane_axes, axis=2)
    panel_uv = 0.02 + 0.96 * projected / np.ptp(positions, axis=(0, 1)).max()  # The margin separates the panels.
    uv = (panel_uv + np.concatenate([dominant_axes, is_negative], axis=2)) / (3, 2)
    attributes, faces = np.unique(np.concatenate([corners, uv], axis=2).reshape(-1, 8), axis=0, return_inverse=True)

    hue = rng.random()
    texture = np.vstack([np.hstack([paint_panel(rng, hue, PANEL_SIDE) for _ in range(3)]) for _ in range(2)])
    return MeshPart(attributes[:, :3], faces.reshape(-1, 3), attributes[:, 6:], texture, normals=attributes[:, 3:6])
