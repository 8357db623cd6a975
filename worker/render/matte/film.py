"""The pixel grid of an image: estimates the detail at each pixel, and resolves the final image."""

import drjit as dr
import mitsuba as mi
import numpy as np

from mvkubric.common.arrays import Pixels
from mvkubric.worker.render.matte.device_arrays import TiledGrid, make_opaque_uint, unpack_rgb
from mvkubric.worker.render.matte.pixel_filter import TAP_POSITIONS, Taps
from mvkubric.worker.render.matte.tonemap import ToneMapper

NEIGHBOUR_DETAIL_FRACTION = 0.4  # The fraction of a pixel's detail that its four neighbours are assumed to have.


class Film:
    """The pixels of an image and a border of one pixel, which the pixel filter reads.

    Args:
        size: The image's width and height, in pixels.
        tone_mapper: Converts radiance to display colours.

    Attributes:
        grid: One lane per pixel. The border is column and row 0, so the image's first pixel is cell (1, 1).
    """

    def __init__(self, size: tuple[int, int], tone_mapper: ToneMapper) -> None:
        self._width, self._height = size
        self._tone_mapper = tone_mapper
        self.grid = TiledGrid((self._width + 2, self._height + 2))
        self._opaque_width = make_opaque_uint(self._width)
        self._max_column = make_opaque_uint(self._width + 1)
        self._max_row = make_opaque_uint(self._height + 1)

    def get_clamped_lane_index(self, column: mi.Int32, row: mi.Int32) -> mi.UInt32:
        """Return the lane of the cell at `column` and `row` of `grid`, or of the nearest cell if that is outside."""
        clamped_column = mi.UInt32(dr.clip(column, 0, mi.Int32(self._max_column)))
        clamped_row = mi.UInt32(dr.clip(row, 0, mi.Int32(self._max_row)))
        return self.grid.get_lane_index(clamped_column, clamped_row)

    def estimate_detail(self, radiance: mi.Vector3f, min_detail: mi.Float) -> mi.Float:
        """Return how far the displayed image departs from a linear gradient at each pixel, in 8-bit levels.

        The detail at pixel p is the largest |I(p + d) + I(p - d) - 2 I(p)| / 2 over the channels and four directions
        d. The filter leaves a linear gradient unchanged, so one sample is enough where the detail is small.

        Args:
            radiance: One sample per lane of `grid`.
            min_detail: A lower bound for each lane.
        """
        rgba = self._tone_mapper.convert_to_rgba(radiance)
        dr.eval(rgba)

        def fetch_levels(column_offset: int, row_offset: int) -> mi.Vector3f:
            return unpack_rgb(dr.gather(mi.UInt32, rgba, self._get_neighbour_lanes(column_offset, row_offset)), 8)

        doubled_centre = 2 * fetch_levels(0, 0)
        max_difference = 2 * min_detail
        for column_step, row_step in ((1, 0), (0, 1), (1, 1), (1, -1)):
            difference = fetch_levels(column_step, row_step) + fetch_levels(-column_step, -row_step) - doubled_centre
            max_difference = dr.maximum(max_difference, dr.max(dr.abs(difference)))
        centre_detail = max_difference / 2
        dr.eval(centre_detail)

        detail = centre_detail
        for column_offset, row_offset in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            neighbour_detail = dr.gather(mi.Float, centre_detail, self._get_neighbour_lanes(column_offset, row_offset))
            detail = dr.maximum(detail, NEIGHBOUR_DETAIL_FRACTION * neighbour_detail)
        return detail

    def resolve_and_tonemap(self, taps: Taps) -> Pixels:
        """Sum the `taps` that reach each pixel, and return opaque 8-bit sRGB, shape (height, width, 4)."""
        pixel_index = dr.arange(mi.UInt32, self._width * self._height)
        column = pixel_index % self._opaque_width
        row = pixel_index // self._opaque_width
        radiance = mi.Vector3f(0)
        for tap, (tap_column, tap_row) in zip(taps, TAP_POSITIONS, strict=True):
            # The pixel is cell (column + 1, row + 1), and the tap comes from (tap_column - 1, tap_row - 1) before it.
            source_lane = self.grid.get_lane_index(column + 2 - tap_column, row + 2 - tap_row)
            radiance += dr.gather(mi.Vector3f, tap, source_lane)
        rgba = np.array(self._tone_mapper.convert_to_rgba(radiance))
        return rgba.view(np.uint8).reshape(self._height, self._width, 4)

    def _get_neighbour_lanes(self, column_offset: int, row_offset: int) -> mi.UInt32:
        column, row = self.grid.get_cell_indices()
        return self.get_clamped_lane_index(mi.Int32(column) + column_offset, mi.Int32(row) + row_offset)
