"""The PNG files that a trial has for each view and frame: their paths, and how values are encoded in them.

A frame's `kind` is `img`, `depth`, or the name of a layer that has frame files.
"""

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from imagecodecs import PNG, png_encode
from numpy.typing import NDArray

from mvkubric.common.arrays import Floats, Ints, Pixels
from mvkubric.common.files import name_path_in_errors
from mvkubric.scene_specs.cameras.view_names import get_view_name
from mvkubric.scene_specs.layers import LAYERS

DEPTH_SCALE = 1000  # Codes per scene unit.
MAX_DEPTH_CODE = 65534
FLOW_SCALE = 64  # Codes per pixel, as in KITTI.
CODE_MIDPOINT = 2**15


@dataclass(frozen=True)
class FrameFormat:
    """How one kind of frame is stored.

    Attributes:
        description: The PNG's pixel type, for error messages.
        code_dtype: The dtype of the stored codes.
        code_channels: The shape of one stored pixel; `()` for greyscale.
        value_dtype: The dtype of the decoded values.
        value_channels: The shape of one decoded pixel.
        encode: Converts one frame's values to codes of shape (height, width, *code_channels).
        decode: Converts one frame's codes to values of shape (height, width, *value_channels).
    """

    description: str
    code_dtype: type[np.generic]
    code_channels: tuple[int, ...]
    value_dtype: type[np.generic]
    value_channels: tuple[int, ...]
    encode: Callable[[NDArray[Any]], NDArray[Any]]
    decode: Callable[[NDArray[Any]], NDArray[Any]]


def remove_alpha(rgba: Pixels) -> Pixels:
    """Return a (height, width, 3) view of a (height, width, 4) image."""
    return rgba[..., :3]


def encode_depth(depth: Floats) -> Ints:
    """Return uint16 codes for z-depth in scene units. A depth that 16 bits cannot hold becomes 0, which is invalid."""
    codes = np.rint(depth * DEPTH_SCALE)
    is_valid = (codes > 0) & (codes <= MAX_DEPTH_CODE)
    return np.where(is_valid, codes, 0).astype(np.uint16)


def decode_depth(codes: Ints, scale: float = DEPTH_SCALE) -> Floats:
    """Return float32 z-depth in scene units from uint16 `codes`, given the `scale` in codes per scene unit."""
    return codes / np.float32(scale)


def encode_flow(flow: Floats) -> Ints:
    """Return (height, width, 3) codes for (height, width, 2) flow in pixels. NaN and overflow are marked invalid."""
    offsets = np.rint(flow * FLOW_SCALE)
    is_valid = (abs(offsets[..., 0]) < CODE_MIDPOINT) & (abs(offsets[..., 1]) < CODE_MIDPOINT)
    codes = np.where(is_valid[..., None], offsets, 0) + CODE_MIDPOINT
    return np.dstack([codes, is_valid]).astype(np.uint16)


def decode_flow(codes: Ints) -> Floats:
    """Return (height, width, 2) float32 flow in pixels from (height, width, 3) codes, with NaN where it is invalid."""
    flow = (codes[..., :2].astype(np.float32) - CODE_MIDPOINT) / FLOW_SCALE
    return np.where(codes[..., 2:], flow, np.nan)


def encode_normals(normals: Floats) -> Ints:
    """Return uint16 codes for (height, width, 3) unit vectors: -1 becomes 0, and 1 becomes 65535."""
    return np.rint((normals + 1) * (CODE_MIDPOINT - 0.5)).astype(np.uint16)


def decode_normals(codes: Ints) -> Floats:
    """Return (height, width, 3) float32 unit vectors from their uint16 codes."""
    return codes.astype(np.float32) / (CODE_MIDPOINT - 0.5) - 1


IMAGE_FORMAT = FrameFormat(
    description="8-bit RGBA",
    code_dtype=np.uint8,
    code_channels=(4,),
    value_dtype=np.uint8,
    value_channels=(3,),
    encode=np.asarray,  # Renderers return RGBA.
    decode=remove_alpha,
)
DEPTH_FORMAT = FrameFormat(
    description="16-bit grey",
    code_dtype=np.uint16,
    code_channels=(),
    value_dtype=np.float32,
    value_channels=(),
    encode=encode_depth,
    decode=decode_depth,
)
SEGMENTATION_FORMAT = FrameFormat(
    description="16-bit grey",
    code_dtype=np.uint16,
    code_channels=(),
    value_dtype=np.uint16,
    value_channels=(),
    encode=np.asarray,  # Instance ids are stored as they are.
    decode=np.asarray,
)
FLOW_FORMAT = FrameFormat(
    description="16-bit RGB",
    code_dtype=np.uint16,
    code_channels=(3,),
    value_dtype=np.float32,
    value_channels=(2,),
    encode=encode_flow,
    decode=decode_flow,
)
NORMALS_FORMAT = FrameFormat(
    description="16-bit RGB",
    code_dtype=np.uint16,
    code_channels=(3,),
    value_dtype=np.float32,
    value_channels=(3,),
    encode=encode_normals,
    decode=decode_normals,
)

# By kind. The registry names formats of this module, so this must follow their definitions.
FRAME_FORMATS: dict[str, FrameFormat] = {
    "img": IMAGE_FORMAT,
    "depth": DEPTH_FORMAT,
    **{layer: pkgutil.resolve_name(spec.frame_format) for layer, spec in LAYERS.items() if spec.frame_format},
}


def list_frame_kinds(layers: Iterable[str]) -> list[str]:
    """Return the kinds of frame that a trial with these `layers` has."""
    return ["img", "depth", *(layer for layer in layers if layer in FRAME_FORMATS)]


def get_frame_directory(kind: str, view: int) -> str:
    """Return the directory of one view's frames of one kind, relative to the trial directory."""
    return f"{kind}/{get_view_name(view)}"


def get_frame_path(kind: str, view: int, frame: int) -> str:
    """Return the path of one frame file, relative to the trial directory."""
    return f"{get_frame_directory(kind, view)}/{kind}{frame:06d}.png"


def encode_png(pixels: Ints) -> bytes:
    """Return the PNG file for uint8 or uint16 `pixels` of shape (height, width) or (height, width, channels)."""
    if pixels.dtype == np.uint8:
        # On renders, run-length matching takes under half the time of the default search, and is within 3% of its size.
        return bytes(png_encode(np.ascontiguousarray(pixels), 1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.PAETH))
    return bytes(png_encode(pixels, 4, strategy=PNG.STRATEGY.FILTERED, filter=PNG.FILTER.UP))


def make_frame_directories(trial_directory: Path, view_count: int, layers: Iterable[str]) -> None:
    """Create in `trial_directory` the frame directories of `view_count` views with these `layers`."""
    for kind, view in product(list_frame_kinds(layers), range(view_count)):
        (trial_directory / get_frame_directory(kind, view)).mkdir(parents=True, exist_ok=True)


def write_frame(trial_directory: Path, kind: str, view: int, frame: int, values: NDArray[Any]) -> None:
    """Encode and write one frame file.

    Args:
        trial_directory: A staged trial whose frame directories exist.
        kind: A key of `FRAME_FORMATS`.
        view: The camera index.
        frame: The frame index.
        values: The input of that format's `encode`, (height, width, ...).
    """
    path = trial_directory / get_frame_path(kind, view, frame)
    content = encode_png(FRAME_FORMATS[kind].encode(values))
    with name_path_in_errors(path):
        path.write_bytes(content)
