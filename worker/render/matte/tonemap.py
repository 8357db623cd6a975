"""Blender's Filmic view transform, in kernels."""

import drjit as dr
import mitsuba as mi

from mvkubric.worker.render import filmic
from mvkubric.worker.render.matte.device_arrays import interpolate_bilinear, unpack_rgb

OPAQUE_ALPHA = 0xFF000000


class ToneMapper:
    """A copy of the Filmic lookup table on the device."""

    def __init__(self) -> None:
        self._table = mi.UInt32(filmic.load_filmic_table())

    def convert_to_rgba(self, radiance: mi.Vector3f) -> mi.UInt32:
        """Return opaque 8-bit sRGB for linear `radiance`, packed with red in the lowest byte."""
        # The table is a cube with logarithmic axes, which is interpolated trilinearly.
        stops = dr.log2(dr.maximum(radiance, 1e-10)) - filmic.LOWEST_STOP
        coordinates = dr.clip(stops * (filmic.STEPS / filmic.STOPS), 0, filmic.STEPS - 1e-3)
        red_index, green_index, blue_index = mi.Vector3u(coordinates)
        red_fraction, green_fraction, blue_fraction = coordinates - dr.floor(coordinates)
        side = filmic.STEPS + 1

        def interpolate_slice(red_offset: int) -> mi.Vector3f:
            first_entry = ((red_index + red_offset) * side + green_index) * side + blue_index

            def fetch_entry(blue_offset: int, green_offset: int) -> mi.Vector3f:
                packed = dr.gather(mi.UInt32, self._table, first_entry + green_offset * side + blue_offset)
                return unpack_rgb(packed, 10)

            return interpolate_bilinear(fetch_entry, blue_fraction, green_fraction)

        quarter_levels = dr.lerp(interpolate_slice(0), interpolate_slice(1), red_fraction)
        red, green, blue = mi.Vector3u(quarter_levels / 4 + 0.5)
        return red | (green << 8) | (blue << 16) | OPAQUE_ALPHA
