"""Comparing exported files by value. Their bytes depend on the versions of Python and of the image encoders."""

import io
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ARRAY_SUFFIXES = (".npy", ".npz", ".tar")
TOLERANCE = 2e-3  # Two rounding steps of float16.


def _load_arrays(path: Path) -> dict[str, NDArray[Any]]:
    if path.suffix == ".npy":
        return {path.name: np.load(path)}
    if path.suffix == ".npz":
        with np.load(path) as npz_file:
            return dict(npz_file)
    arrays = {}
    with tarfile.open(path) as archive:
        for member in archive:
            content = archive.extractfile(member) if member.name.endswith(".npy") else None
            if content:
                arrays[member.name] = np.load(io.BytesIO(content.read()))
    return arrays


def _are_arrays_close(expected: NDArray[Any], actual: NDArray[Any]) -> bool:
    if expected.shape != actual.shape or expected.dtype.kind != actual.dtype.kind:
        return False
    is_encoded_image = expected.dtype.kind == "S"
    return is_encoded_image or bool(np.allclose(actual, expected, TOLERANCE, TOLERANCE, equal_nan=True))


def has_same_arrays(expected_path: Path, actual_path: Path) -> bool:
    """Return whether the file `actual_path` exists and has the numeric arrays of our file `expected_path`.

    Images, JSON files and pickles are only required to exist. Every format also has its tracks in plain arrays.
    """
    if not actual_path.is_file():
        return False
    if expected_path.suffix not in ARRAY_SUFFIXES:
        return True
    try:
        expected = _load_arrays(expected_path)
    except ValueError:  # A pickle. Loading the other one could run code.
        return True
    try:
        actual = _load_arrays(actual_path)
    except Exception:  # Decoders raise many exception types for files of another format.
        return False
    return expected.keys() == actual.keys() and all(_are_arrays_close(expected[key], actual[key]) for key in expected)
