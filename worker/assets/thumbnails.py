"""Thumbnails of assets, and contact sheets of thumbnails."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from mvkubric.common.arrays import Floats, normalize_vectors
from mvkubric.scene_specs.cameras.projection import make_camera, make_centred_intrinsics, make_look_at_extrinsics
from mvkubric.scene_specs.scene import AssetRef, Body
from mvkubric.worker.assets.colours import encode_srgb, sample_nearest_texels
from mvkubric.worker.assets.model import Model
from mvkubric.worker.labels.raycast import RayCaster

THUMBNAIL_SIDE = 192  # Pixels.
CAPTION_HEIGHT = 16
MAX_CAPTION_LENGTH = 32  # Characters.
MAX_COLUMN_COUNT = 10
THUMBNAILS_PER_SHEET = 100
BACKGROUND_COLOUR = (70, 74, 80)
SUPERSAMPLING = 2


def render_model_thumbnail(model: Model) -> Image.Image:
    """Render `model` with the labels' ray caster, lit from the camera."""
    side = SUPERSAMPLING * THUMBNAIL_SIDE
    resolution = (side, side)
    pose = np.eye(4)
    pose[2, 3] = 2  # Above the floor.
    position = pose[:3, 3]
    ref = AssetRef("", "")
    bounding_radius = float(np.linalg.norm(model.hull_vertices, axis=1).max())
    body = Body(ref, 1 / bounding_radius, False, pose[None])

    camera_direction = normalize_vectors(np.array([0.6, -1, 0.7]))
    extrinsics = make_look_at_extrinsics(position + 5 * camera_direction, position)
    camera = make_camera(resolution, make_centred_intrinsics(resolution, 72, 32), extrinsics, 1)
    view = RayCaster([body], {ref: model}).get_view(camera, 0)

    pixels = np.full((side * side, 3), BACKGROUND_COLOUR, float)
    for _, pixel_indices, hits in view.find_pixel_hits(view.cast_pixel_rays()[1]):
        normals = normalize_vectors(hits.interpolate_attribute(model, model.normals))
        shading = 0.45 + 0.55 * abs(normals @ camera_direction)
        uv = hits.interpolate_attribute(model, model.uv)
        for material_index in range(len(model.materials)):
            mask = model.face_materials[hits.faces] == material_index
            texture = model.load_texture(material_index, model.size / side)
            pixels[pixel_indices[mask]] = sample_nearest_texels(texture, uv[mask]) * shading[mask, None]
    return Image.fromarray(pixels.astype(np.uint8).reshape(side, side, 3)).reduce(SUPERSAMPLING)


def render_hdri_thumbnail(radiance: Floats) -> Image.Image:
    """Tone-map (height, width, 3) linear radiance, and pad it to a square."""
    stride = max(len(radiance) // THUMBNAIL_SIDE, 1)
    subsampled = radiance[::stride, ::stride]
    image = Image.fromarray(encode_srgb(subsampled / (subsampled + 0.7)))
    return ImageOps.pad(image, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), color=BACKGROUND_COLOUR)


def render_contact_sheet(thumbnails: Sequence[tuple[str, Path]]) -> Image.Image:
    """Arrange thumbnails, given as (caption, image file), in a grid."""
    column_count = min(len(thumbnails), MAX_COLUMN_COUNT)
    row_count = math.ceil(len(thumbnails) / column_count)
    row_height = THUMBNAIL_SIDE + CAPTION_HEIGHT
    sheet = Image.new("RGB", (column_count * THUMBNAIL_SIDE, row_count * row_height))
    for index, (caption, path) in enumerate(thumbnails):
        row, column = divmod(index, column_count)
        x = column * THUMBNAIL_SIDE
        y = row * row_height
        with Image.open(path) as thumbnail:
            sheet.paste(thumbnail, (x, y))
        short_caption = caption if len(caption) <= MAX_CAPTION_LENGTH else f"{caption[:15]}..{caption[-15:]}"
        ImageDraw.Draw(sheet).text((x + 3, y + THUMBNAIL_SIDE + 1), short_caption)
    return sheet
