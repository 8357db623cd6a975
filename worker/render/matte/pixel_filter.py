"""The positions of a pixel's samples, and their weights under Cycles' pixel filter.

The filter is a Blackman-Harris window three pixels wide, so every sample contributes to a 3 x 3 block of pixels. That
is worth about twice as many samples that contribute to one pixel each. A pixel's contribution to one pixel of the block
is a tap.
"""

import drjit as dr
import mitsuba as mi
import numpy as np

from mvkubric.common.arrays import Floats
from mvkubric.worker.render.matte.device_arrays import Table, make_opaque_uint, run_symbolic_loop
from mvkubric.worker.render.matte.quality import MAX_SAMPLES_PER_PIXEL

# The column and row of each tap in the block. The sample's own pixel is (1, 1).
TAP_POSITIONS = [(column, row) for row in range(3) for column in range(3)]
ROTATED_GRID_OFFSETS = [(0.125, 0.375), (0.375, 0.875), (0.625, 0.125), (0.875, 0.625)]
# For each sample count, the generator of the rank-1 lattice that covers a pixel most evenly.
LATTICE_GENERATORS = {1: 1, 8: 3, 16: 5, 32: 7, 64: 19}

# One radiance for each of `TAP_POSITIONS`, with one lane per pixel.
type Taps = list[mi.Vector3f]


def _make_sample_offsets(sample_count: int) -> Floats:
    """Return positions in the unit square, shape (sample_count, 2)."""
    if sample_count == len(ROTATED_GRID_OFFSETS):
        return np.array(ROTATED_GRID_OFFSETS)
    columns = np.arange(sample_count)
    rows = columns * LATTICE_GENERATORS[sample_count] % sample_count
    return (np.column_stack([columns, rows]) + 0.5) / sample_count


def _compute_axis_weights(offsets: Floats) -> Floats:
    """Return the weights along one axis for the previous pixel, the sample's own and the next, shape (samples, 3)."""
    phase = 2 * np.pi * (offsets[:, None] + 0.5 - np.arange(3)) / 3
    window = 0.35875 + 0.48829 * np.cos(phase) + 0.14128 * np.cos(2 * phase) + 0.01168 * np.cos(3 * phase)
    weights: Floats = window / window.sum(axis=1, keepdims=True)
    return weights


_MEAN_AXIS_WEIGHTS = _compute_axis_weights(_make_sample_offsets(MAX_SAMPLES_PER_PIXEL)[:, 0]).mean(axis=0)
_MEAN_TAP_WEIGHTS = np.outer(_MEAN_AXIS_WEIGHTS, _MEAN_AXIS_WEIGHTS).ravel()


def compute_uniform_taps(radiance: mi.Vector3f) -> Taps:
    """Return the taps of pixels that have the same `radiance` over their whole area."""
    return [radiance * weight for weight in _MEAN_TAP_WEIGHTS.tolist()]


class SamplePattern:
    """The samples of one pixel.

    Args:
        sample_count: A power of two up to `MAX_SAMPLES_PER_PIXEL`, other than 2.

    Attributes:
        sample_count: As given.
        opaque_sample_count: The same for use in kernels, so that all patterns share them.
        opaque_index_bits: Its base-2 logarithm.
        offsets: One row per sample: x and y from the pixel's top left corner, between 0 and 1.
    """

    def __init__(self, sample_count: int) -> None:
        offsets = _make_sample_offsets(sample_count)
        column_weights = _compute_axis_weights(offsets[:, 0])
        row_weights = _compute_axis_weights(offsets[:, 1])
        tap_weights = (row_weights[:, :, None] * column_weights[:, None]).reshape(sample_count, len(TAP_POSITIONS))
        # Each tap has the same total weight in every pattern, so that no seam shows where the pattern changes.
        tap_weights *= _MEAN_TAP_WEIGHTS / tap_weights.sum(axis=0)
        self.sample_count = sample_count
        self.opaque_sample_count = make_opaque_uint(sample_count)
        self.opaque_index_bits = make_opaque_uint(sample_count.bit_length() - 1)
        self.offsets = Table.upload_columns(offsets)
        self._tap_weights = Table.upload_columns(tap_weights.reshape(-1, 3))

    def compute_taps(self, radiance: Table, pixel_count: int) -> Taps:
        """Filter `radiance`, which has `sample_count` consecutive rows for each of `pixel_count` pixels."""
        first_row = dr.arange(mi.UInt32, pixel_count) * self.opaque_sample_count

        def add_sample(sample_index: mi.UInt32, taps: Taps) -> Taps:
            colour = radiance.gather_vector(first_row + sample_index)
            weights = [self._tap_weights.gather_row(sample_index * 3 + row) for row in range(3)]
            return [
                dr.fma(colour, weights[row][column], tap)
                for tap, (column, row) in zip(taps, TAP_POSITIONS, strict=True)
            ]

        return run_symbolic_loop(self.opaque_sample_count, add_sample, [mi.Vector3f(0) for _ in TAP_POSITIONS])
