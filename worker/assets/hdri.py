"""Equirectangular environment images (HDRIs), and their files in the cache."""

import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import OpenEXR

from mvkubric.common.arrays import Floats
from mvkubric.common.cache import ensure_cache_entry
from mvkubric.worker.assets.colours import LUMINANCE

HDRI_SUFFIXES = (".hdr", ".exr")


def read_hdri(path: Path) -> Floats:
    """Return the (height, width, 3) linear RGB radiance in an .hdr or .exr file, top row first."""
    match path.suffix.lower():
        case ".exr":
            channels = OpenEXR.File(str(path)).channels()
            pixels = channels["RGBA" if "RGBA" in channels else "RGB"].pixels[..., :3].astype(np.float32)
        case ".hdr":
            pixels = imagecodecs.rgbe_decode(path.read_bytes())
        case _:
            raise ValueError(f"{path.name} is neither an .hdr nor an .exr file")
    radiance: Floats = np.maximum(pixels, 0, out=pixels)  # Lossy EXR compression leaves slightly negative values.
    return radiance


def write_hdri(output_directory: Path, image_path: Path) -> None:
    """Validate the HDRI at `image_path`, and copy it into the empty `output_directory` for `get_hdri_path`."""
    radiance = read_hdri(image_path)
    if not (np.isfinite(radiance).all() and radiance.any()):
        raise ValueError(f"{image_path.name} is black or holds values that are not finite")
    shutil.copyfile(image_path, output_directory / f"environment{image_path.suffix.lower()}")


def get_hdri_path(directory: Path) -> Path:
    """Return the image that `write_hdri` stored in `directory`."""
    return next(directory.glob("environment.*"))


def brighten_hdri(directory: Path, min_luminance: float) -> Path:
    """Return the HDRI in the cache entry `directory`, scaled up if its mean luminance is below `min_luminance`.

    The HDRI is the floor's albedo as well as its illumination, so a night scene would otherwise have a black floor.
    """
    original_path = get_hdri_path(directory)

    def fill_cache_entry(output_directory: Path) -> None:
        radiance = read_hdri(original_path)
        row_solid_angles = np.sin(np.pi * (np.arange(len(radiance)) + 0.5) / len(radiance))
        mean_luminance = np.average(radiance.mean(axis=1, dtype=float) @ LUMINANCE, weights=row_solid_angles)
        if mean_luminance < min_luminance:
            scaled_radiance = radiance * np.float32(min_luminance / mean_luminance)
            (output_directory / "environment.hdr").write_bytes(imagecodecs.rgbe_encode(scaled_radiance))

    scaled_directory = ensure_cache_entry(f"{directory.name}-at-{min_luminance}", fill_cache_entry)
    return next(scaled_directory.glob("environment.*"), original_path)  # The entry is empty if no scaling is needed.
