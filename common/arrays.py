"""Type aliases for NumPy arrays, and vector normalization."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]


def normalize_vectors(vectors: Floats) -> Floats:
    """Return `vectors`, of shape (..., dimensions), scaled to unit length. A zero vector stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    unit_vectors: Floats = vectors / np.maximum(lengths, 1e-30)
    return unit_vectors
