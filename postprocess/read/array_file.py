"""The arrays of an `.npz` file, validated as they are accessed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mvkubric.common.errors import InvalidFileError


@dataclass(frozen=True, eq=False)
class ArrayFile:
    """The `arrays` of the file at `location`, by name."""

    location: str
    arrays: dict[str, NDArray[Any]]

    def get_array(self, name: str, shape: tuple[int, ...] | None = None, dtype: type = np.generic) -> NDArray[Any]:
        """Return one array, or raise `InvalidFileError`.

        Args:
            name: The array's name.
            shape: The shape that it must have, or None for any.
            dtype: Its dtype must be this one or a subtype, such as float64 for `np.floating`.
        """
        array = self.arrays.get(name)
        if array is None:
            raise InvalidFileError(self.location, f"has no array {name}")
        if shape is not None and array.shape != shape:
            raise InvalidFileError(
                self.location, f"has {name} of shape {array.shape}; metadata.yaml and its other arrays give {shape}"
            )
        if not np.issubdtype(array.dtype, dtype):
            raise InvalidFileError(self.location, f"has {name} of dtype {array.dtype}; expected {dtype.__name__}")
        return array
