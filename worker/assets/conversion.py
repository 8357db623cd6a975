"""Converting one mesh, zipped scan or HDRI to the files and the manifest entry of a Kubric asset."""

import filecmp
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mvkubric.common.archives import validate_archive_size
from mvkubric.scene_specs.assets.sources import ASSET_TYPES
from mvkubric.worker.assets.builtin import SCAN_SIZE
from mvkubric.worker.assets.hdri import HDRI_SUFFIXES, get_hdri_path, read_hdri, write_hdri
from mvkubric.worker.assets.input_files import InputTree
from mvkubric.worker.assets.kubric_asset import KubricAsset
from mvkubric.worker.assets.kubric_format import (
    ASSET_DIRECTORY_PREFIX,
    VISUAL_FILE,
    write_collision_files,
    write_visual_files,
)
from mvkubric.worker.assets.meshes import GLTF_SUFFIXES, read_mesh
from mvkubric.worker.assets.model import MeshPart, Model, write_model
from mvkubric.worker.assets.physical_properties import build_merged_mesh, compute_mass, decompose_mesh, gather_corners
from mvkubric.worker.assets.references import ReferenceResolver
from mvkubric.worker.assets.thumbnails import render_hdri_thumbnail, render_model_thumbnail

type JsonEntry = dict[str, Any]  # A manifest entry as JSON, with any keys that users add.

ASPECT_RATIO_TOLERANCE = 0.05
COORDINATE_TOLERANCE = 1e-6  # Converted OBJ files have 7 significant digits.


@dataclass(frozen=True)
class ConvertedAsset:
    """The result of converting one file.

    Attributes:
        entry: The manifest entry, without a checksum or a licence.
        directory: The directory with the files for the archive.
        thumbnail: An image for the contact sheet.
        input_files: Every file that was read, relative to the input directory.
    """

    entry: JsonEntry
    directory: Path
    thumbnail: Image.Image
    input_files: frozenset[Path]


def convert_file(input_directory: Path, file: Path, asset_id: str, work_directory: Path) -> ConvertedAsset:
    """Convert the relative path `file` to the asset `asset_id`, in subdirectories of the empty `work_directory`."""
    output_directory = work_directory / "asset"
    output_directory.mkdir()
    path = input_directory / file
    input_resolver = ReferenceResolver(input_directory)
    resolver = input_resolver
    if file.suffix.lower() == ".zip":
        resolver = ReferenceResolver(work_directory / "unzipped")
        path = _extract_single_asset(path, work_directory / "unzipped")

    kwargs: dict[str, Any]
    metadata: dict[str, Any] = {"category": "None", "original_file": file.as_posix()}
    if path.suffix.lower() in HDRI_SUFFIXES:
        radiance = read_hdri(path)
        height, width = radiance.shape[:2]
        if abs(width / height - 2) > ASPECT_RATIO_TOLERANCE:
            raise ValueError(f"it is {width}x{height}, and an equirectangular image is twice as wide as high")
        write_hdri(output_directory, path)
        asset_type = ASSET_TYPES["hdris"]
        kwargs = {"filename": get_hdri_path(output_directory).name}
        metadata["resolution"] = f"{width / 1024:g}k"
        thumbnail = render_hdri_thumbnail(radiance)
    else:
        model, original_size = _build_model(_read_z_up_mesh(path, resolver), work_directory / "model")
        asset_type = ASSET_TYPES["objects"]
        kwargs = {**write_collision_files(model, output_directory), "render_filename": VISUAL_FILE}
        metadata |= write_visual_files(model, output_directory)
        metadata["original_size"] = original_size
        thumbnail = render_model_thumbnail(model)

    kwargs |= {key: ASSET_DIRECTORY_PREFIX + name for key, name in kwargs.items() if key.endswith("filename")}
    entry = {"id": asset_id, "metadata": metadata, "asset_type": asset_type, "kwargs": kwargs}
    entry_json = json.dumps(entry, indent=2)
    (output_directory / "data.json").write_text(entry_json)
    input_files = frozenset({file, *input_resolver.resolved_paths})
    return ConvertedAsset(json.loads(entry_json), output_directory, thumbnail, input_files)


def has_same_content(converted: ConvertedAsset, other_directory: Path, other_entry: Mapping[str, Any]) -> bool:
    """Return whether an unpacked asset has the same image, or the same mesh and materials, as `converted`.

    It compares values: other library versions encode the same asset in other bytes, with another collision shape.
    """
    if other_entry["asset_type"] != converted.entry["asset_type"]:
        return False
    asset = KubricAsset(converted.directory, converted.entry["id"], converted.entry["kwargs"])
    other = KubricAsset(other_directory, converted.entry["id"], other_entry["kwargs"])
    if other_entry["asset_type"] == ASSET_TYPES["hdris"]:
        return filecmp.cmp(asset.find_file("filename"), other.find_file("filename"), shallow=False)
    parts = asset.read_visual_mesh()
    other_parts = other.read_visual_mesh()
    return len(parts) == len(other_parts) and all(map(_are_parts_equal, parts, other_parts, strict=True))


def _are_parts_equal(first: MeshPart, second: MeshPart) -> bool:
    if first.faces.shape != second.faces.shape or (first.material, first.lacks_colour) != (
        second.material,
        second.lacks_colour,
    ):
        return False
    if first.normals is None or second.normals is None:
        return False  # Every converted mesh has normals.
    attributes = [(first.vertices, second.vertices), (first.uv, second.uv), (first.normals, second.normals)]
    return np.array_equal(first.texture, second.texture) and all(
        np.allclose(first_values[first.faces], second_values[second.faces], atol=COORDINATE_TOLERANCE)
        for first_values, second_values in attributes
    )


def _extract_single_asset(zip_path: Path, output_directory: Path) -> Path:
    """Extract a zip, and return the one mesh or HDRI in it."""
    output_directory.mkdir()
    with zipfile.ZipFile(zip_path) as archive:
        members = archive.infolist()
        validate_archive_size(len(members), sum(member.file_size for member in members))
        archive.extractall(output_directory)
    files = [file for file in InputTree(output_directory).files if file.suffix.lower() != ".zip"]
    if len(files) != 1:
        raise ValueError(f"it holds {len(files)} meshes or HDRIs, and a zip must hold one; unpack it")
    return output_directory / files[0]


def _read_z_up_mesh(path: Path, resolver: ReferenceResolver) -> list[MeshPart]:
    parts = read_mesh(path, resolver)
    if path.suffix.lower() not in GLTF_SUFFIXES:  # Only glTF specifies an up axis, which is y.
        return parts
    return [replace(part, vertices=part.vertices[:, [0, 2, 1]] * (1, -1, 1)) for part in parts]


def _build_model(parts: Sequence[MeshPart], output_directory: Path) -> tuple[Model, float]:
    """Return the model, centred on its centre of mass and scaled to `SCAN_SIZE`, and its original longest side."""
    corners = gather_corners(parts)
    minimum = corners.min(axis=0)
    original_size = float(np.ptp(corners, axis=0).max())
    scale = SCAN_SIZE / (original_size or 1)
    mesh = build_merged_mesh((corners - minimum) * scale)
    hulls = decompose_mesh(mesh)
    centre = mesh.center_mass if mesh.is_volume else mesh.centroid
    centred_parts = [
        replace(part, vertices=(part.vertices - minimum) * scale - centre).remove_unused_vertices() for part in parts
    ]
    output_directory.mkdir()
    write_model(output_directory, centred_parts, [hull - centre for hull in hulls], compute_mass(mesh, hulls))
    return Model.load(output_directory), original_size
