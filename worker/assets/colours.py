"""Conversions between linear RGB and sRGB, and the construction of textures."""

import math

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from mvkubric.common.arrays import Floats, Pixels

LUMINANCE = np.array([0.2126, 0.7152, 0.0722], np.float32)  # The weights of linear R, G and B (Rec. 709).
MIN_DOWNSAMPLED_SIDE = 32  # Texels. A texture with a shorter side gets no further mipmap level.


def decode_srgb(values: Floats) -> Floats:
    """Convert sRGB values in [0, 1], of any shape, to linear values."""
    return np.where(values < 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def encode_srgb(linear_values: ArrayLike) -> Pixels:
    """Convert linear values of any shape to 8-bit sRGB. Values outside [0, 1] are clipped."""
    clipped = np.clip(linear_values, 0, 1)
    encoded = np.where(clipped < 0.0031308, 12.92 * clipped, 1.055 * clipped ** (1 / 2.4) - 0.055)
    codes: Pixels = np.round(255 * encoded).astype(np.uint8)
    return codes


def convert_to_rgb(image: Image.Image) -> Pixels:
    """Return the (height, width, 3) 8-bit pixels of an image in any mode."""
    if image.mode.startswith("I;16"):  # Pillow would clip 16-bit values to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB"))


def make_solid_texture(linear_colour: ArrayLike) -> Pixels:
    """Return a (1, 1, 3) sRGB texture of one linear RGB colour."""
    return encode_srgb(linear_colour).reshape(1, 1, 3)


def bake_corner_colours(corner_colours: Pixels) -> tuple[Floats, Pixels]:
    """Convert vertex colours, which Kubric's asset format lacks, to a texture.

    Each face gets 2 x 2 texels, whose bilinear interpolation equals the barycentric interpolation of its corners.
    The texture's side is odd, so that it gets no mipmap level, which would mix faces.

    Args:
        corner_colours: (faces, 3, 3) sRGB colour at each corner of each face.

    Returns:
        The (faces * 3, 2) texture coordinates of the corners, and the square texture.
    """
    faces_per_row = math.ceil(math.sqrt(len(corner_colours)))
    side = 2 * faces_per_row + 1
    rows, columns = 2 * np.array(np.divmod(np.arange(len(corner_colours)), faces_per_row))
    first, second, third = corner_colours.astype(int).swapaxes(0, 1)
    texture = np.zeros((side, side, 3), np.uint8)
    texture[rows, columns] = first
    texture[rows, columns + 1] = second
    texture[rows + 1, columns] = third
    texture[rows + 1, columns + 1] = np.clip(second + third - first, 0, 255)
    texel_centres = np.stack([columns, rows], axis=1)[:, None] + np.array([(0.5, 0.5), (1.5, 0.5), (0.5, 1.5)])
    uv = texel_centres.reshape(-1, 2) / side * (1, -1) + (0, 1)  # v increases upwards.
    return uv, texture


def build_mipmaps(texture: Pixels) -> list[Pixels]:
    """Return a (height, width, 3) sRGB texture and its successive halvings, averaged in linear RGB."""
    decoding_table = decode_srgb(np.arange(256) / 255).astype(np.float32)
    code_boundaries = decode_srgb(np.arange(0.5, 255) / 255)
    encoding_table = np.searchsorted(code_boundaries, np.arange(2**16) / 65535).astype(np.uint8)
    levels = [texture]
    linear = decoding_table[texture]
    while all(side >= MIN_DOWNSAMPLED_SIDE and side % 2 == 0 for side in linear.shape[:2]):
        linear = (linear[::2, ::2] + linear[1::2, ::2] + linear[::2, 1::2] + linear[1::2, 1::2]) / 4
        levels.append(encoding_table[(linear * 65535 + 0.5).astype(np.uint16)])
    return levels


def sample_nearest_texels(texture: Pixels, uv: Floats) -> Pixels:
    """Return the (n, 3) texels of a repeating (height, width, 3) texture at (n, 2) texture coordinates."""
    height, width = texture.shape[:2]
    columns, rows = (uv * (1, -1) % 1 * (width, height)).astype(int).T
    texels: Pixels = texture[rows % height, columns % width]
    return texels
