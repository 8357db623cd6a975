"""Texture lookups on the device, for the bodies and for the dome."""

from collections.abc import Sequence

import drjit as dr
import mitsuba as mi
import numpy as np

from mvkubric.common.arrays import Floats, Pixels
from mvkubric.scene_specs import dome
from mvkubric.worker.render.matte.device_arrays import (
    Table,
    interpolate_bilinear,
    make_opaque_float,
    make_opaque_uint,
    unpack_rgb,
)


def _fit_srgb_polynomial() -> list[float]:
    """Fit the power segment of the sRGB curve within 0.2% of white. The highest degree is first."""
    encoded = np.linspace(0.04, 1, 200)
    linear = ((encoded + 0.055) / 1.055) ** 2.4
    # Rounding makes the coefficients, which are compiled into kernels, the same on every machine.
    coefficients: list[float] = np.polyfit(encoded, linear, 5, w=1 / linear).round(6).tolist()
    return coefficients


_SRGB_COEFFICIENTS = _fit_srgb_polynomial()


def _decode_srgb(encoded: mi.Vector3f) -> mi.Vector3f:
    power_segment = mi.Vector3f(0)
    for coefficient in _SRGB_COEFFICIENTS:
        power_segment = dr.fma(power_segment, encoded, coefficient)
    return dr.select(encoded < 0.04045, encoded / 12.92, power_segment)


class TextureAtlas:
    """All body textures in one array of packed 8-bit texels.

    Args:
        textures: sRGB images, each of shape (height, width, 3).
    """

    def __init__(self, textures: Sequence[Pixels]) -> None:
        # With the first row and column repeated at the end, a lookup need not wrap the neighbouring texels.
        padded_textures = [np.pad(texture, ((0, 1), (0, 1), (0, 0)), "wrap") for texture in textures]
        offsets = np.cumsum([0, *(texture[..., 0].size for texture in padded_textures)])
        texels = np.zeros((offsets[-1], 4), np.uint8)
        np.concatenate([texture.reshape(-1, 3) for texture in padded_textures], out=texels[:, :3])
        self._texels = mi.UInt32(texels.view(np.uint32).ravel())
        sizes = [(texture.shape[1], texture.shape[0]) for texture in textures]
        self._layout = Table.upload_columns(sizes, offsets[:-1])

    def sample_albedo(self, texture_index: mi.UInt32, uv: mi.Vector2f, active: mi.Bool) -> mi.Vector3f:
        """Return the linear colour of a repeating texture.

        Args:
            texture_index: The index into the constructor's `textures`.
            uv: Texture coordinates. (0, 0) is the bottom left corner, and (1, 1) the top right.
            active: The lanes to evaluate.
        """
        width, height, offset, _ = self._layout.gather_row(texture_index, active)
        x = uv.x * mi.Float(width) - 0.5
        y = -uv.y * mi.Float(height) - 0.5
        x = x - dr.floor(x / width) * width
        y = y - dr.floor(y / height) * height
        stride = width + 1
        first_texel = offset + dr.minimum(mi.UInt32(y), height - 1) * stride + dr.minimum(mi.UInt32(x), width - 1)

        def fetch_texel(x_offset: int, y_offset: int) -> mi.Vector3f:
            packed = dr.gather(mi.UInt32, self._texels, first_texel + y_offset * stride + x_offset, active)
            return unpack_rgb(packed, 8)

        # Cycles also interpolates the encoded values and decodes the result.
        return _decode_srgb(interpolate_bilinear(fetch_texel, x - dr.floor(x), y - dr.floor(y)) / 255)


class DomeTexture:
    """The HDRI, projected onto the dome as `scene_specs.dome` describes.

    Args:
        hdri: Equirectangular linear radiance, shape (height, width, 3).
    """

    def __init__(self, hdri: Floats) -> None:
        # With a border of one texel, a lookup need not wrap or clamp the neighbouring texels.
        padded = np.pad(hdri, ((0, 0), (1, 1), (0, 0)), "wrap")
        padded = np.pad(padded, ((1, 1), (0, 0), (0, 0)), "edge")
        self._texels = Table.upload_columns(padded.reshape(-1, 3))
        self._height = make_opaque_float(hdri.shape[0])
        self._width = make_opaque_float(hdri.shape[1])
        self._stride = make_opaque_uint(padded.shape[1])

    def sample_colour(self, point: mi.Vector3f, is_floor: mi.Bool | bool) -> mi.Vector3f:
        """Return the floor's albedo where `is_floor`, and the wall's radiance elsewhere, at a world-space `point`."""
        radius = dr.norm(mi.Vector2f(point.x, point.y))
        # A floor point shows the point of the sphere that is directly below it.
        height = dr.select(is_floor, -dr.safe_sqrt(dome.RADIUS**2 - radius * radius), point.z - dome.CENTRE_HEIGHT)
        x = (0.5 - dr.atan2(point.y, point.x) * dr.inv_two_pi) * self._width + 0.5
        y = dr.atan2(radius, height) * dr.inv_pi * self._height + 0.5
        first_texel = mi.UInt32(y) * self._stride + mi.UInt32(x)

        def fetch_texel(x_offset: int, y_offset: int) -> mi.Vector3f:
            return self._texels.gather_vector(first_texel + y_offset * self._stride + x_offset)

        colour = interpolate_bilinear(fetch_texel, x - dr.floor(x), y - dr.floor(y))
        return dr.select(is_floor, dr.minimum(colour, 1), colour)
