"""Building blocks for Dr.Jit kernels.

Dr.Jit compiles a Python number into the kernel that uses it. A value that differs between scenes or frames must be
opaque instead, as a `Table` or from a `make_opaque_*` function, so that each kernel is compiled only once.

`mi.Float` and the other array types exist only after `select_backend`, so no module may evaluate them on import.
"""

from collections.abc import Callable, Sequence
from typing import Self

import drjit as dr
import mitsuba as mi
import numpy as np
from numpy.typing import ArrayLike

from mvkubric.common.arrays import Floats

ROW_LENGTH = 4
ROW_ALIGNMENT_BYTES = 64
TILE_SIDE = 4
LANES_PER_TILE = TILE_SIDE**2


class Table:
    """A device array of rows of four 32-bit numbers. Both backends read such a row with one load.

    Args:
        values: The concatenated rows.
    """

    def __init__(self, values: mi.Float | mi.UInt32) -> None:
        self._values = values
        self._row_type = mi.Vector4f if dr.is_float_v(values) else mi.Vector4u
        dr.make_opaque(self._values)

    @classmethod
    def upload_columns(cls, *columns: ArrayLike) -> Self:
        """Make a table from host arrays. It is unsigned if all of them are integers.

        Args:
            columns: Each of shape (rows,) or (rows, n), with at most four columns in all. The rest are zero.
        """
        rows = np.column_stack(columns)
        is_integer = rows.dtype.kind in "iu"
        value_count = ROW_LENGTH * len(rows)
        # The LLVM backend uses NumPy's memory without a copy, and reads a row with one load only if it is aligned.
        buffer = np.zeros(value_count + ROW_ALIGNMENT_BYTES // 4, np.uint32 if is_integer else np.float32)
        start = (-buffer.ctypes.data % ROW_ALIGNMENT_BYTES) // buffer.itemsize
        values = buffer[start : start + value_count]
        values.reshape(-1, ROW_LENGTH)[:, : rows.shape[1]] = rows
        return cls(mi.UInt32(values) if is_integer else mi.Float(values))

    @classmethod
    def pack_vectors(cls, vectors: mi.Vector3f, last_column: mi.Float | float = 0) -> Self:
        """Evaluate `vectors` and `last_column` into a table with one row per lane."""
        return cls(dr.ravel(mi.Vector4f(vectors.x, vectors.y, vectors.z, last_column)))

    @classmethod
    def pack_index_pairs(cls, first_column: mi.UInt32, second_column: mi.UInt32) -> Self:
        """Evaluate two integer arrays into a table with one row per lane."""
        return cls(dr.ravel(mi.Vector4u(first_column, second_column, 0, 0)))

    def gather_row(self, index: mi.UInt32 | int, active: mi.Bool | bool = True) -> mi.Vector4f | mi.Vector4u:
        """Return the row at each lane's `index`, or zeros where `active` is false."""
        return dr.gather(self._row_type, self._values, index, active)

    def gather_vector(self, index: mi.UInt32 | int, active: mi.Bool | bool = True) -> mi.Vector3f:
        """Return the first three columns of the row at each lane's `index`, or zeros where `active` is false."""
        return get_xyz(self.gather_row(index, active))

    def gather_all_rows(self) -> mi.Vector4f | mi.Vector4u:
        """Return every row, one per lane."""
        return self.gather_row(dr.arange(mi.UInt32, len(self._values) // ROW_LENGTH))


def upload_rows(rows: ArrayLike) -> mi.Vector4f | mi.Vector4u:
    """Copy a host array of shape (rows,) or (rows, n <= 4) to the device, one zero-padded row per lane.

    Dr.Jit's own conversion of a 2D array would compile the row count into kernels.
    """
    device_rows = Table.upload_columns(rows).gather_all_rows()
    dr.eval(device_rows)
    return device_rows


def get_xyz(row: mi.Vector4f) -> mi.Vector3f:
    """Return the first three components of `row`."""
    return mi.Vector3f(row.x, row.y, row.z)


def make_opaque_uint(value: int) -> mi.UInt32:
    """Return `value` as a kernel parameter, so that another value reuses the compiled kernel."""
    return dr.opaque(mi.UInt32, value)


def make_opaque_float(value: float) -> mi.Float:
    """Return `value` as a kernel parameter, so that another value reuses the compiled kernel."""
    return dr.opaque(mi.Float, float(value))


def make_opaque_vector(vector: Floats) -> mi.Vector3f:
    """Return `vector`, shape (3,), as kernel parameters, so that another value reuses the compiled kernel."""
    return mi.Vector3f(*(make_opaque_float(component) for component in vector))


def run_symbolic_loop[State](
    iteration_count: mi.UInt32, update_state: Callable[[mi.UInt32, State], State], initial_state: State
) -> State:
    """Run `state = update_state(index, state)` for each index below `iteration_count`, as a loop inside the kernel.

    Args:
        iteration_count: Opaque, unless it is the same for all scenes.
        update_state: The loop body. Python calls it only to record its operations.
        initial_state: A Dr.Jit array, or a list, tuple or mutable dataclass of them.

    Returns:
        The state after the last iteration.
    """
    final_state: State
    _, final_state = dr.while_loop(
        state=(mi.UInt32(0), initial_state),
        cond=lambda index, _: index < iteration_count,
        body=lambda index, state: (index + 1, update_state(index, state)),
        mode="symbolic",
    )
    return final_state


def interpolate_bilinear(
    fetch_corner: Callable[[int, int], mi.Vector3f], x_fraction: mi.Float, y_fraction: mi.Float
) -> mi.Vector3f:
    """Interpolate within a grid cell.

    Args:
        fetch_corner: Returns the value at a corner, given its x and y offsets, each 0 or 1.
        x_fraction: The position between the corners along x, from 0 to 1.
        y_fraction: The same along y.
    """
    first_row = dr.lerp(fetch_corner(0, 0), fetch_corner(1, 0), x_fraction)
    second_row = dr.lerp(fetch_corner(0, 1), fetch_corner(1, 1), x_fraction)
    return dr.lerp(first_row, second_row, y_fraction)


def unpack_rgb(packed: mi.UInt32, bits_per_channel: int) -> mi.Vector3f:
    """Return the three unsigned channels of `packed`, without scaling. Red is in the lowest bits."""
    mask = 2**bits_per_channel - 1
    channels = [(packed >> (index * bits_per_channel)) & mask for index in range(3)]
    # The conversion from a signed integer is one instruction on AVX2, unlike that from an unsigned one.
    return mi.Vector3f(*(mi.Float(mi.Int32(channel)) for channel in channels))


class TiledGrid:
    """Maps the cells of a 2D grid to lanes, tile by tile, so that the rays of one SIMD packet are close together.

    Args:
        size: The column and row counts. Each is rounded up to a multiple of `TILE_SIDE`.

    Attributes:
        lane_count: The number of cells after rounding.
    """

    def __init__(self, size: Sequence[int]) -> None:
        tile_column_count, tile_row_count = (-(-side // TILE_SIDE) for side in size)
        self.lane_count = tile_column_count * tile_row_count * LANES_PER_TILE
        self._tile_column_count = make_opaque_uint(tile_column_count)

    def get_cell_indices(self) -> tuple[mi.UInt32, mi.UInt32]:
        """Return the column and the row of every lane."""
        lane = dr.arange(mi.UInt32, self.lane_count)
        tile = lane // LANES_PER_TILE
        column = (tile % self._tile_column_count) * TILE_SIDE + lane % TILE_SIDE
        row = (tile // self._tile_column_count) * TILE_SIDE + (lane // TILE_SIDE) % TILE_SIDE
        return column, row

    def get_lane_index(self, column: mi.UInt32, row: mi.UInt32) -> mi.UInt32:
        """Return the lane of the cell at `column` and `row`, which must be inside the grid."""
        tile = (row // TILE_SIDE) * self._tile_column_count + column // TILE_SIDE
        return tile * LANES_PER_TILE + (row % TILE_SIDE) * TILE_SIDE + column % TILE_SIDE
