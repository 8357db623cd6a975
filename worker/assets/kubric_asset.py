"""Reading the files of an unpacked Kubric asset, and deriving the properties that they lack."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mvkubric.common.arrays import Floats
from mvkubric.worker.assets.hdri import write_hdri
from mvkubric.worker.assets.kubric_format import ASSET_DIRECTORY_PREFIX, URDF_FILE, VISUAL_FILE
from mvkubric.worker.assets.meshes import read_mesh
from mvkubric.worker.assets.model import MeshPart, write_model
from mvkubric.worker.assets.physical_properties import build_merged_mesh, compute_mass, decompose_mesh, gather_corners
from mvkubric.worker.assets.references import MissingReferenceError, ReferenceResolver
from mvkubric.worker.assets.urdf import read_collision_hulls

DEFAULT_MASS = 1  # Kubric's, for an entry without the key.
DEFAULT_FILE_NAMES = {"render_filename": VISUAL_FILE, "simulation_filename": URDF_FILE}


class KubricAsset:
    """The files of one asset.

    Args:
        root: The directory that its archive was unpacked into. The files are there, or in `<root>/<asset_id>`.
        asset_id: Its id in the manifest.
        kwargs: The `kwargs` of its manifest entry.
    """

    def __init__(self, root: Path, asset_id: str, kwargs: Mapping[str, Any]) -> None:
        self._directory = root / asset_id if (root / asset_id).is_dir() else root
        self._resolver = ReferenceResolver(root)
        self._kwargs = kwargs

    def find_file(self, key: str) -> Path:
        """Return the file that `kwargs[key]` names, or else the file with Kubric's usual name for that key."""
        name = self._kwargs.get(key) or DEFAULT_FILE_NAMES.get(key)
        if not isinstance(name, str):
            raise ValueError(f"its manifest entry has no {key}")
        return self._resolver.resolve_reference(self._directory, name.removeprefix(ASSET_DIRECTORY_PREFIX))

    def read_visual_mesh(self) -> list[MeshPart]:
        """Return the parts of an object's visual mesh."""
        return read_mesh(self.find_file("render_filename"), self._resolver)

    def write_hdri(self, output_directory: Path) -> None:
        """Write an HDRI's cached form into the empty `output_directory`."""
        write_hdri(output_directory, self.find_file("filename"))

    def write_model(self, output_directory: Path) -> None:
        """Write an object's cached form into the empty `output_directory`."""
        parts = self.read_visual_mesh()
        hulls = self._read_hulls() or decompose_mesh(build_merged_mesh(gather_corners(parts)))
        mass = self._read_mass() or _derive_mass(parts, hulls)
        write_model(output_directory, parts, hulls, mass)

    def _read_hulls(self) -> list[Floats]:
        try:
            return read_collision_hulls(self.find_file("simulation_filename"), self._resolver)
        except MissingReferenceError:
            return []

    def _read_mass(self) -> float | None:
        try:
            mass = float(self._kwargs.get("mass", DEFAULT_MASS))
        except TypeError, ValueError, OverflowError:
            return None
        return mass if 0 < mass < math.inf else None


def _derive_mass(parts: Sequence[MeshPart], hulls: Sequence[Floats]) -> float:
    mesh = build_merged_mesh(gather_corners(parts))
    if mesh.volume < 0:  # Faces that point inwards are the usual cause of a negative mass in a manifest.
        mesh.invert()
    return compute_mass(mesh, hulls)
