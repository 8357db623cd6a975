"""Samples an image adaptively: one ray through every pixel's centre, then more where the image has detail."""

import math
from dataclasses import dataclass

import drjit as dr
import mitsuba as mi

from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.worker.render.matte.device_arrays import Table, make_opaque_float, make_opaque_uint
from mvkubric.worker.render.matte.device_camera import RayGenerator, project_points
from mvkubric.worker.render.matte.film import Film
from mvkubric.worker.render.matte.motion_blur import MovingMesh
from mvkubric.worker.render.matte.pixel_filter import SamplePattern, Taps, compute_uniform_taps
from mvkubric.worker.render.matte.quality import QualitySettings, SamplingTier
from mvkubric.worker.render.matte.shading import Shader

MAX_BATCH_SAMPLES = 2**21  # Bounds the memory that a large image needs.
DITHER_BLOCK_PIXELS = 16
THIN_PART_MIN_GAP = 6  # Pixel widths in front of the surface that the pixel's centre shows.
LONG_BLUR_LENGTH = 8  # Pixels.
# The detail that is assumed where one sample may miss something, in 8-bit levels.
THIN_PART_DETAIL = 10.0
DETAIL_PER_BLUR_PIXEL = 4.0
LONG_BLUR_DETAIL = 1000.0  # More than any image has, so that only a long blur reaches the last tier.


@dataclass(frozen=True, eq=False)
class ImageJob:
    """The inputs for one image.

    Attributes:
        camera: The view's camera.
        frame: The frame index.
        film: The pixel grid for the camera's size.
        ray_generator: The camera's rays in this frame.
        shader: What those rays see.
        vertex_positions: The bodies' vertices in world space, at the instant of the frame.
    """

    camera: Camera
    frame: int
    film: Film
    ray_generator: RayGenerator
    shader: Shader
    vertex_positions: mi.Vector3f


@dataclass(frozen=True, eq=False)
class _DeviceTier:
    """The pattern for the pixels with `min_detail` <= detail < `max_detail`."""

    min_detail: mi.Float
    max_detail: mi.Float
    pattern: SamplePattern


class AdaptiveSampler:
    """Chooses and traces the samples of each image.

    Args:
        quality: Gives the sampling tiers.
        has_motion_blur: Whether to add a tier for the pixels that a fast body crosses.
    """

    def __init__(self, quality: QualitySettings, has_motion_blur: bool) -> None:
        tiers = list(quality.sampling_tiers)
        if has_motion_blur:
            tiers.append(SamplingTier(LONG_BLUR_DETAIL, quality.motion_blur_sample_count))
        upper_bounds = [*(tier.min_detail for tier in tiers[1:]), math.inf]
        self._tiers = [
            _DeviceTier(make_opaque_float(tier.min_detail), make_opaque_float(bound), SamplePattern(tier.sample_count))
            for tier, bound in zip(tiers, upper_bounds, strict=True)
        ]
        self._centre_pattern = SamplePattern(1)
        self._light_sample_count = quality.max_sample_count

    def sample_image(self, job: ImageJob) -> Taps:
        """Return the filter taps of every lane of `job.film.grid`."""
        grid = job.film.grid
        cell_indices = Table.pack_index_pairs(*grid.get_cell_indices())

        # 1. Trace the pixel centres, and estimate the detail from them.
        all_pixels = dr.arange(mi.UInt32, grid.lane_count)
        centre_samples = self._trace_samples(job, cell_indices, all_pixels, self._centre_pattern)
        centre_radiance = centre_samples.gather_vector(all_pixels)
        detail = job.film.estimate_detail(centre_radiance, _detect_thin_parts(job, centre_samples))
        if isinstance(job.shader.geometry, MovingMesh):
            detail = _add_motion_detail(job, job.shader.geometry, detail)
        taps = compute_uniform_taps(centre_radiance)
        dr.eval(detail, taps)

        # 2. Replace the taps of the pixels in each tier with those of its pattern.
        for tier in self._tiers:
            tier_pixels = dr.compress((detail >= tier.min_detail) & (detail < tier.max_detail))
            max_batch_size = MAX_BATCH_SAMPLES // tier.pattern.sample_count
            for start in range(0, len(tier_pixels), max_batch_size):
                batch_size = min(max_batch_size, len(tier_pixels) - start)
                pixels = dr.gather(mi.UInt32, tier_pixels, dr.arange(mi.UInt32, batch_size) + make_opaque_uint(start))
                dr.eval(pixels)
                samples = self._trace_samples(job, cell_indices, pixels, tier.pattern)
                dr.scatter(taps, tier.pattern.compute_taps(samples, batch_size), pixels)
                dr.eval(taps)
        return taps

    def _trace_samples(self, job: ImageJob, cell_indices: Table, pixels: mi.UInt32, pattern: SamplePattern) -> Table:
        """Return one row per sample of `pixels`: the RGB radiance, then the depth."""
        # A pixel's samples are consecutive, so the rays of a packet meet the same few faces.
        lane = dr.arange(mi.UInt32, len(pixels) * pattern.sample_count)
        column, row, _, _ = cell_indices.gather_row(dr.gather(mi.UInt32, pixels, lane >> pattern.opaque_index_bits))
        index_mask = pattern.opaque_sample_count - 1
        sample_index = lane & index_mask
        offset = pattern.offsets.gather_row(sample_index)
        x = mi.Float(column) + (offset.x - 1)  # The film's border shifts the cells by one.
        y = mi.Float(row) + (offset.y - 1)

        # A pixel has few samples, so the pixels of a block take different parts of the sequences of light strata and
        # of times. The pixel filter then averages them.
        dither_index = _compute_dither_index(column, row)
        sequence_start = dither_index << pattern.opaque_index_bits
        light_sample_index = (sample_index + sequence_start) & (self._light_sample_count - 1)
        # The XOR pairs the times with other positions and light strata in each pixel.
        time_index = (sample_index ^ (dither_index & index_mask)) + sequence_start
        time = _compute_radical_inverse(time_index) + 0.5 / mi.Float(DITHER_BLOCK_PIXELS * pattern.opaque_sample_count)

        radiance, depth = job.shader.compute_radiance(job.ray_generator.generate_rays(x, y, time), light_sample_index)
        return Table.pack_vectors(radiance, depth)


def _compute_dither_index(column: mi.UInt32, row: mi.UInt32) -> mi.UInt32:
    """Return the pixel's entry in a 4 x 4 Bayer matrix with its bits reversed, from 0 to 15."""
    diagonal = column ^ row
    return (diagonal & 1) | ((row & 1) << 1) | ((diagonal & 2) << 1) | ((row & 2) << 2)


def _compute_radical_inverse(index: mi.UInt32) -> mi.Float:
    """Return the van der Corput sequence at `index`, in [0, 1), to the 24 bits that a float holds."""
    return mi.Float(dr.brev(index) >> 8) * 2.0**-24


def _detect_thin_parts(job: ImageJob, centre_samples: Table) -> mi.Float:
    """Return the least detail for each pixel. A vertex well in front of the centre sample is a part that it missed."""
    projected = project_points(job.camera, job.frame, job.vertex_positions)
    depth = projected.z
    positive_depth = dr.maximum(depth, 1e-6)
    column = mi.Int32(dr.clip(projected.x / positive_depth + 1, 0, 1e6))
    row = mi.Int32(dr.clip(projected.y / positive_depth + 1, 0, 1e6))
    lane = job.film.get_clamped_lane_index(column, row)

    # A pixel is depth / focal length wide.
    gap_factor = make_opaque_float(1 + THIN_PART_MIN_GAP / job.camera.intrinsics[0, 0])
    is_in_front = (depth > 0) & (depth * gap_factor < centre_samples.gather_row(lane).w)
    min_detail = dr.zeros(mi.Float, job.film.grid.lane_count)
    dr.scatter(min_detail, THIN_PART_DETAIL, lane, is_in_front)
    return min_detail


def _add_motion_detail(job: ImageJob, mesh: MovingMesh, detail: mi.Float) -> mi.Float:
    """Raise `detail` around moving bodies, since a sample at one time misses what crosses the pixel at another."""
    column, row = job.film.grid.get_cell_indices()
    centre_rays = job.ray_generator.generate_rays(mi.Float(column) - 0.5, mi.Float(row) - 0.5, mi.Float(0.5))
    blur_length = mesh.estimate_blur_angle(centre_rays) * make_opaque_float(job.camera.intrinsics[0, 0])
    short_blur_detail = dr.maximum(detail, DETAIL_PER_BLUR_PIXEL * blur_length)
    return dr.select(blur_length > LONG_BLUR_LENGTH, LONG_BLUR_DETAIL, short_blur_detail)
