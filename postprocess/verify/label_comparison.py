"""Whether a scene that was generated again has the labels that survive in its damaged trial."""

import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

import imagecodecs
import numpy as np

from mvkubric.common.errors import InvalidFileError
from mvkubric.postprocess.format.checksums import get_dataset_path, parse_checksums
from mvkubric.postprocess.format.file_list import CHECKSUM_FILE, METADATA_FILE
from mvkubric.postprocess.format.metadata import parse_metadata
from mvkubric.postprocess.store.trial_copy import CheckedTrial
from mvkubric.postprocess.store.trial_files import TrialFiles
from mvkubric.scene_specs.splits import SceneKey

# Another CPU or library release rounds differently, which changes the last digits and a few labels on outlines.
_COORDINATE_TOLERANCE = 1e-6
_MAX_DIFFERING_SHARE = 1e-3
_COMPARED_FRAME_DIRECTORIES = ("depth/", "segmentation/")


def find_label_difference(
    key: SceneKey, damaged: TrialFiles, damaged_locations: Sequence[str], replacement: TrialFiles
) -> str | None:
    """Return the name of an intact file of `damaged` whose labels `replacement` does not reproduce, or None.

    Files are compared by value, because an `.npz` file's zip headers differ between Python releases.

    Args:
        key: The scene.
        damaged: A copy of its trial that has faults.
        damaged_locations: The files and directories that those faults name.
        replacement: The trial that was generated again.
    """
    names = CheckedTrial(key, replacement).names
    names = [name for name in names if "/" not in name or name.startswith(_COMPARED_FRAME_DIRECTORIES)]
    names.remove(CHECKSUM_FILE)
    for name, labels in _read_intact_labels(key, damaged, damaged_locations, names):
        expected_labels = _decode_labels(name, replacement.read_file(name))
        for label, values in labels.items():
            if label in expected_labels and not _are_equivalent(values, expected_labels[label], name):
                return name
    return None


def _read_intact_labels(
    key: SceneKey, files: TrialFiles, damaged_locations: Sequence[str], names: Sequence[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    if _is_other_scene(key, files):
        return
    trial_location = files.get_location("").rstrip("/")
    damaged_prefixes = tuple(location for location in damaged_locations if location.rstrip("/") != trial_location)
    for name in names:
        if files.get_location(name).startswith(damaged_prefixes):
            continue
        try:
            labels = _decode_labels(name, files.read_file(name))
        except Exception:  # A decoder may raise anything on damaged bytes. Such a file has not survived.
            continue
        yield name, labels


def _is_other_scene(key: SceneKey, files: TrialFiles) -> bool:
    """Whether another trial has been copied over this one, so that none of its files survive."""
    try:
        listed_paths = parse_checksums(files.read_file(CHECKSUM_FILE)) if files.has_file(CHECKSUM_FILE) else {}
        if listed_paths:
            return not any(path.startswith(get_dataset_path(key, "")) for path in listed_paths)
        return parse_metadata(files.read_file(METADATA_FILE)).get_provenance("scene_id") not in (None, key.id)
    except InvalidFileError:
        return False


def _decode_labels(name: str, content: bytes) -> dict[str, Any]:
    if name == METADATA_FILE:
        metadata = parse_metadata(content)
        return {
            "intrinsics": np.array([matrix for _, matrix in sorted(metadata.intrinsic_matrices.items())]),
            "extrinsics": np.array([matrix for _, matrix in sorted(metadata.extrinsic_matrices.items())]),
            "assets": np.array(json.dumps([metadata.get_provenance(kind) for kind in ("hdri", "objects")])),
        }
    if name.endswith(".png"):
        return {"codes": imagecodecs.png_decode(content).astype(np.int32)}
    arrays = dict(np.load(io.BytesIO(content)))
    if "description" in arrays:  # The rest of it holds messages, which a release may reword.
        description = json.loads(str(arrays["description"]))
        assets = [description["hdri"], *(body["asset"] for body in description["bodies"])]
        arrays["description"] = np.array(json.dumps(assets))
    return arrays


def _are_equivalent(values: np.ndarray[Any, Any], expected: np.ndarray[Any, Any], name: str) -> bool:
    if values.shape != expected.shape:
        return False
    if values.dtype.kind == "f":
        return np.allclose(values, expected, rtol=0, atol=_COORDINATE_TOLERANCE, equal_nan=True)
    if name.startswith("depth/"):
        differs = abs(values - expected) > 1
    elif values.dtype.kind == "b" or name.endswith(".png"):
        differs = values != expected
    else:
        return np.array_equal(values, expected)
    return bool(differs.sum() <= _MAX_DIFFERING_SHARE * differs.size)
