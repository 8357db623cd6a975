"""Procedural textures with many corners, which are the features that trackers follow."""

import colorsys
import string
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from mvkubric.common.arrays import Pixels

type ColourSampler = Callable[[], tuple[int, ...]]  # Each call returns another 8-bit RGB colour.

SUPERSAMPLING = 2  # Pillow does not antialias the edges of shapes.
NOISE_GRID_SIDES = (6, 24, 96)


def paint_panel(rng: Generator, hue: float, side: int) -> Pixels:
    """Return a (side, side, 3) sRGB image of shapes, text and noise, in colours mostly near `hue` (0 to 1)."""

    def sample_colour() -> tuple[int, ...]:
        sampled_hue = hue + rng.normal(0, 0.04) + rng.choice([0, 0.5, 0.33], p=[0.7, 0.2, 0.1])
        saturation = rng.uniform(0, 0.9)
        value = rng.uniform(0.15, 0.95)
        return tuple(int(255 * channel) for channel in colorsys.hsv_to_rgb(sampled_hue % 1, saturation, value))

    canvas_side = SUPERSAMPLING * side
    canvas = Image.new("RGB", (canvas_side, canvas_side), sample_colour())
    draw_pattern = (_draw_tiles, _draw_triangles, _draw_polygons, _draw_stripes)[rng.integers(4)]
    draw_pattern(ImageDraw.Draw(canvas), rng, sample_colour, canvas_side)
    _draw_text(ImageDraw.Draw(canvas), rng, sample_colour, canvas_side)

    noise_grids = [rng.normal(0, 0.04, (grid_side, grid_side)).astype(np.float32) for grid_side in NOISE_GRID_SIDES]
    noise = np.sum([np.asarray(Image.fromarray(grid).resize((side, side))) for grid in noise_grids], axis=0)
    noisy_image = np.asarray(canvas.reduce(SUPERSAMPLING)) * np.exp(noise)[..., None]
    pixels: Pixels = np.clip(noisy_image, 0, 255).astype(np.uint8)
    return pixels


def _draw_tiles(draw: ImageDraw.ImageDraw, rng: Generator, sample_colour: ColourSampler, side: int) -> None:
    width, height = (side // rng.integers(3, 9, 2)).tolist()
    for row, y in enumerate(range(0, side, height)):
        for x in range(-(row % 2) * width // 2, side, width):
            draw.rectangle((x, y, x + width, y + height), sample_colour())


def _draw_triangles(draw: ImageDraw.ImageDraw, rng: Generator, sample_colour: ColourSampler, side: int) -> None:
    for _ in range(30):
        corners = side * (rng.random(2) + rng.normal(0, 0.13, (3, 2)))
        draw.polygon(corners.ravel().tolist(), sample_colour())


def _draw_polygons(draw: ImageDraw.ImageDraw, rng: Generator, sample_colour: ColourSampler, side: int) -> None:
    for radius in sorted(side * rng.uniform(0.02, 0.1, 40), reverse=True):
        x, y = side * rng.random(2)
        corner_count = int(rng.choice([4, 5, 24]))
        rotation_degrees = rng.random() * 90
        draw.regular_polygon((x, y, radius), corner_count, rotation_degrees, sample_colour())


def _draw_stripes(draw: ImageDraw.ImageDraw, rng: Generator, sample_colour: ColourSampler, side: int) -> None:
    for index, offset in enumerate(side * rng.random(14)):
        endpoints = (offset, 0, offset, side) if index % 2 else (0, offset, side, offset)
        colour = sample_colour()
        draw.line(endpoints, colour, width=int(side * rng.uniform(0.02, 0.08)))


def _draw_text(draw: ImageDraw.ImageDraw, rng: Generator, sample_colour: ColourSampler, side: int) -> None:
    for _ in range(rng.integers(2, 6)):
        word = "".join(rng.choice(list(string.ascii_uppercase + string.digits), rng.integers(3, 8)))
        x, y = side * rng.uniform(-0.1, 0.8, 2)
        colour = sample_colour()
        draw.text((x, y), word, colour, font_size=int(side * rng.uniform(0.07, 0.18)), stroke_width=1)
