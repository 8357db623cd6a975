"""Estimates of one scene's disk use, memory and CPU time, fitted to the measurements in docs/performance.md."""

import math
import tarfile
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from mvkubric.scene_specs.engines import ENGINES, Engine
from mvkubric.scene_specs.layers import LAYERS
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.track_motion import EVALUATION_TRACK_COUNT

REFERENCE_PIXEL_COUNT = 512 * 512  # The image size of the registries' figures.
REFERENCE_OBJECT_COUNT = 33  # The most objects in a measured scene.

# Compressed sizes. A smaller image has more detail in each pixel, so these are by the side of a square image.
IMAGE_BYTES_PER_PIXEL = {48: 1.55, 256: 1.53, 512: 1.2}
DEPTH_BYTES_PER_PIXEL = {48: 0.62, 256: 0.38, 512: 0.3}
POSITION_BYTES = 23  # Of a moving point in one frame. Static points are stored once.
VISIBILITY_BYTES = 0.12  # Of a point in one view and frame.
SURFACE_POINT_BYTES = 19
BODY_POSE_BYTES = 90
EVALUATION_BYTES_PER_TRACK_FRAME = 20  # For both evaluation files, of which one repeats 100 tracks.
METADATA_BYTES = 4000  # metadata.yaml, and the headers of the .npz files.
CHECKSUM_LINE_BYTES = 95
SUMMARY_FILE_COUNT = 7  # The files that are not frames.
AREA_PER_SQUARED_SIZE = 2.0  # An object's surface area, over the square of its longest side.
PIXEL_SAMPLING_MOVING_FRACTION = 0.6
FILE_SYSTEM_BLOCK_BYTES = 4096

# Memory.
PIXEL_MEMORY_FRACTION = 0.4  # The part of an engine's `worker_bytes` that grows with the image size.
BYTES_PER_OBJECT = 8e6
TRACK_COPY_COUNT = 3.4  # At a worker's peak.

# Core-seconds.
SETUP_SECONDS = 6
LABEL_SECONDS_PER_IMAGE = 0.06
BLUR_SECONDS_PER_IMAGE = 0.25
PIXEL_TIME_FRACTION = 0.9  # The part of an image's time that grows with its size.
BY_VIEW_LIGHTING_FRACTION = 0.5  # One view's lighting under `render.light=by_view`, relative to shared lighting.
# After this much of a clip, objects have settled, and a frame recomputes only this fraction of its lighting.
SETTLING_SECONDS = 2
SETTLED_LIGHTING_FRACTION = 0.3


@dataclass(frozen=True)
class _FileGroup:
    """`count` files of about `mean_bytes` each."""

    count: int
    mean_bytes: float

    def estimate_allocated_bytes(self, block_bytes: int) -> float:
        """Return their total size when each is padded to whole blocks: by half a block, on average."""
        return self.count * max(self.mean_bytes + block_bytes / 2, block_bytes)


def estimate_trial_bytes(recipe: Recipe) -> int:
    """Return the bytes of one trial of `recipe` in a shard, with its tar headers and padding.

    It does not depend on the splits, so that runs over different scenes choose the same shard boundaries.
    """
    groups = _list_file_groups(recipe)
    header_bytes = tarfile.BLOCKSIZE * sum(group.count for group in groups)
    return round(header_bytes + sum(group.estimate_allocated_bytes(tarfile.BLOCKSIZE) for group in groups))


def estimate_loose_trial_bytes(recipe: Recipe) -> int:
    """Return the disk use in bytes of one unpacked trial of `recipe`, with its directories, in 4 KiB blocks."""
    frame_kind_count = len(_list_bytes_per_pixel(recipe))
    # The scene's directory and `trial`; then one for each kind of frame, with one inside it for each view.
    directory_count = 2 + frame_kind_count * (1 + recipe.cameras.count)
    file_bytes = sum(group.estimate_allocated_bytes(FILE_SYSTEM_BLOCK_BYTES) for group in _list_file_groups(recipe))
    return round(file_bytes + directory_count * FILE_SYSTEM_BLOCK_BYTES)


def estimate_worker_bytes(recipe: Recipe, engine: Engine) -> float:
    """Return the peak memory in bytes of a worker that generates a scene of `recipe` with `engine`."""
    pixel_ratio = max(math.prod(recipe.resolution) / REFERENCE_PIXEL_COUNT, 1)
    engine_bytes = ENGINES[engine].worker_bytes * (1 + PIXEL_MEMORY_FRACTION * (pixel_ratio - 1))
    extra_object_bytes = BYTES_PER_OBJECT * REFERENCE_OBJECT_COUNT * (_compute_object_ratio(recipe) - 1)
    return engine_bytes + extra_object_bytes + TRACK_COPY_COUNT * recipe.track_bytes


def estimate_core_seconds(recipe: Recipe, engine: Engine) -> float:
    """Return the core-seconds to generate one scene of `recipe` with `engine` on a CPU."""
    render_cost = ENGINES[engine].costs[recipe.render.quality]
    pixel_ratio = math.prod(recipe.resolution) / REFERENCE_PIXEL_COUNT
    size_factor = 1 + PIXEL_TIME_FRACTION * (pixel_ratio - 1)

    seconds_per_image = render_cost.per_image + LABEL_SECONDS_PER_IMAGE
    seconds_per_image += sum(LAYERS[layer].seconds_per_image for layer in recipe.layers)
    if any(recipe.cameras.shutter):
        seconds_per_image += BLUR_SECONDS_PER_IMAGE
    image_seconds = size_factor * recipe.frames * recipe.cameras.count * seconds_per_image

    seconds_per_frame = render_cost.per_frame
    if recipe.render.light == "by_view":
        seconds_per_frame *= BY_VIEW_LIGHTING_FRACTION * recipe.cameras.count
    settled_frame_count = max(recipe.frames - SETTLING_SECONDS * recipe.fps, 0)
    effective_frame_count = recipe.frames - (1 - SETTLED_LIGHTING_FRACTION) * settled_frame_count
    lighting_seconds = size_factor * effective_frame_count * seconds_per_frame

    return _compute_object_ratio(recipe) * (SETUP_SECONDS + lighting_seconds) + image_seconds


def _compute_object_ratio(recipe: Recipe) -> float:
    """Return the most objects in a scene relative to the measured scenes, and at least 1."""
    max_object_count = recipe.objects.resting.count[1] + recipe.objects.thrown.count[1]
    return max(max_object_count / REFERENCE_OBJECT_COUNT, 1)


def _list_bytes_per_pixel(recipe: Recipe) -> list[float]:
    """Return the compressed bytes per pixel of each kind of frame: image, depth, and each layer that has frames."""
    side = math.sqrt(math.prod(recipe.resolution))
    sizes = [
        float(np.interp(side, list(sizes_by_side), list(sizes_by_side.values())))
        for sizes_by_side in (IMAGE_BYTES_PER_PIXEL, DEPTH_BYTES_PER_PIXEL)
    ]
    # Like depth, layers are smooth but for the objects' outlines.
    outline_factor = sizes[1] / DEPTH_BYTES_PER_PIXEL[512]
    return sizes + [
        outline_factor * LAYERS[layer].bytes_per_pixel for layer in recipe.layers if LAYERS[layer].frame_format
    ]


def _list_file_groups(recipe: Recipe) -> list[_FileGroup]:
    """Return the files of a trial. It is a test trial, which is the larger kind."""
    image_count = recipe.frames * recipe.cameras.count
    pixel_count = math.prod(recipe.resolution)
    frame_groups = [_FileGroup(image_count, size * pixel_count) for size in _list_bytes_per_pixel(recipe)]

    object_count = fmean(recipe.objects.resting.count) + fmean(recipe.objects.thrown.count)
    moving_point_count = _estimate_moving_fraction(recipe, object_count) * recipe.points.count
    # pose3d.npz has the moving points' visibility, and surface_points.npz has every point's under both rules.
    visibility_count = image_count * (moving_point_count + 2 * recipe.points.count)
    summary_bytes = (
        POSITION_BYTES * recipe.frames * moving_point_count
        + VISIBILITY_BYTES * visibility_count
        + SURFACE_POINT_BYTES * recipe.points.count
        + BODY_POSE_BYTES * recipe.frames * object_count
        + EVALUATION_BYTES_PER_TRACK_FRAME * recipe.frames * EVALUATION_TRACK_COUNT
        + CHECKSUM_LINE_BYTES * image_count * len(frame_groups)
        + METADATA_BYTES
    )
    return [*frame_groups, _FileGroup(SUMMARY_FILE_COUNT, summary_bytes / SUMMARY_FILE_COUNT)]


def _estimate_moving_fraction(recipe: Recipe, object_count: float) -> float:
    """Return the fraction of the surface points that are on objects, nearly all of which move at least slightly."""
    if recipe.points.sampling == "pixels":
        return PIXEL_SAMPLING_MOVING_FRACTION
    object_area = object_count * AREA_PER_SQUARED_SIZE * fmean(recipe.objects.size) ** 2
    return object_area / (object_area + math.pi * recipe.points.floor_radius**2)
