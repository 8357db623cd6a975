"""Damages a trial's files, and lists what `verify` reports about them."""

from contextlib import contextmanager

import numpy as np
import yaml
from PIL import Image

import mvkubric


def find_problems(trial_directory):
    """Verify the dataset of a loose trial. Return each problem by its path relative to the trial; `.` is the trial."""
    faults = mvkubric.verify(trial_directory.parents[2]).faults
    return {f"{fault.file}/".removeprefix(f"{trial_directory}/").rstrip("/") or ".": fault.problem for fault in faults}


def flip_bit(path, offset):
    """Invert one bit of the byte at `offset`."""
    content = bytearray(path.read_bytes())
    content[offset] ^= 4
    path.write_bytes(content)


def swap_paths(first_path, second_path):
    """Exchange two files or directories."""
    temporary_path = first_path.rename(first_path.with_name("swapping"))
    second_path.rename(first_path)
    temporary_path.rename(second_path)


def fill_image(path, level):
    """Replace an image with a valid, opaque one of the same size, whose colour channels are all `level`."""
    with Image.open(path) as image:
        size = image.size
    Image.new("RGBA", size, (level, level, level, 255)).save(path)


def transform_png(path, transform):
    """Replace the pixels of an 8-bit or a greyscale PNG file with `transform(pixels)`."""
    with Image.open(path) as image:
        pixels = np.array(image)
    Image.fromarray(np.asarray(transform(pixels)).astype(pixels.dtype)).save(path)


@contextmanager
def edit_arrays(path):
    """Yield the arrays of an `.npz` file, and save them after the block."""
    with np.load(path) as archive:
        arrays = dict(archive)
    yield arrays
    np.savez(path, **arrays)


@contextmanager
def edit_yaml(path):
    """Yield the values of a YAML file, and save them after the block."""
    values = yaml.safe_load(path.read_bytes())
    yield values
    path.write_text(yaml.safe_dump(values, sort_keys=False))
