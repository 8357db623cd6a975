"""Splits a scene's lighting into key lights and strata of soft light, once per scene, in NumPy."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mvkubric.common.arrays import Bools, Floats, Ints, normalize_vectors
from mvkubric.scene_specs.scene import Light
from mvkubric.worker.assets.colours import LUMINANCE
from mvkubric.worker.render.matte.direction_samples import DirectionSamples, compute_texel_directions
from mvkubric.worker.render.matte.key_lights import (
    find_key_lights,
    merge_key_lights,
    sample_hdri_key_light,
    sample_sun_lamp,
)
from mvkubric.worker.render.matte.quality import QualitySettings
from mvkubric.worker.render.matte.stratification import make_bit_reversal_permutation, make_midpoints, partition_points

MAX_HDRI_HEIGHT = 1024
RESAMPLED_TEXEL_COUNT = 2**16
SAMPLES_PER_STRATUM = 16
POINTS_PER_SAMPLE = 32
TYPICAL_ALBEDO = 0.3
MAX_RIM_SLOPE = 0.2  # How steeply a body may look down and still see past the rim of the floor.


@dataclass(frozen=True, eq=False)
class Sky:
    """All light that enters a scene.

    Attributes:
        key_lights: The key lights, for shading pixels.
        bounce_key_lights: One stratum per key light, for estimating their reflections. None if there is no key light.
        final_soft_light: The HDRI without its key lights, for the final gather.
        bounce_soft_light: The same in fewer strata, for the bounce passes.
    """

    key_lights: list[DirectionSamples]
    bounce_key_lights: DirectionSamples | None
    final_soft_light: DirectionSamples
    bounce_soft_light: DirectionSamples


@dataclass(frozen=True, eq=False)
class _Texels:
    """HDRI texels, one per row. `irradiance` is radiance times solid angle, and `importance` the sampling weight."""

    directions: Floats
    irradiance: Floats
    solid_angles: Floats
    importance: Floats


@dataclass(frozen=True, order=True)
class _Cluster:
    """Texels that may become one stratum. The cluster with the largest error sorts first."""

    negative_error: float
    first_texel: int
    texel_indices: Ints = field(compare=False)
    is_in_first_half: Bools = field(compare=False)


def build_sky(hdri: Floats, lamps: Sequence[Light], quality: QualitySettings) -> Sky:
    """Sample a scene's lighting.

    Args:
        hdri: Equirectangular linear radiance, shape (height, width, 3).
        lamps: The scene's lights besides the HDRI. Each becomes a key light.
        quality: Gives the stratum counts.

    Raises:
        MvkubricError: If a lamp is not a sun.
    """
    hdri = _downsample_hdri(hdri)
    rows, columns = np.indices(hdri.shape[:2], dtype=np.float32).reshape(2, -1) + 0.5
    directions = compute_texel_directions(rows, columns, hdri.shape)
    radiance = hdri.reshape(-1, 3)
    # d(omega) = sin(theta) d(theta) d(phi), with d(theta) = pi / height and d(phi) = 2 pi / width.
    solid_angles = np.sin(np.pi * rows / len(hdri)) * np.float32(2 * np.pi**2 / len(rows))
    irradiance = radiance * solid_angles[:, None]
    upper_power = (irradiance @ LUMINANCE) * (directions[:, 2] > 0)

    key_lights = [sample_sun_lamp(lamp, quality.max_sample_count) for lamp in lamps]
    white_floor_luminance = _compute_white_floor_luminance(directions, upper_power, key_lights)
    for indices in find_key_lights(directions, solid_angles, upper_power):
        key_light = sample_hdri_key_light(
            rows[indices], columns[indices], irradiance[indices], hdri.shape, quality.max_sample_count
        )
        key_lights.append(key_light)
        irradiance[indices] = 0  # What remains is the soft light.

    # A ray either reaches the sky or meets a surface, so its importance counts the expected light from both.
    sky_visibility = np.clip(1 + directions[:, 2] / MAX_RIM_SLOPE, 0, 1) ** 2
    reflected_luminance = white_floor_luminance * _estimate_occluder_albedo(directions, radiance)
    importance = (irradiance @ LUMINANCE) * sky_visibility + reflected_luminance * solid_angles
    texels = _resample_texels(_Texels(directions, irradiance, solid_angles, importance))
    return Sky(
        key_lights=key_lights,
        bounce_key_lights=merge_key_lights(key_lights) if key_lights else None,
        final_soft_light=_stratify_texels(texels, quality.final_stratum_count, use_stratum_means=True),
        bounce_soft_light=_stratify_texels(texels, quality.bounce_stratum_count, use_stratum_means=False),
    )


def _downsample_hdri(hdri: Floats) -> Floats:
    while len(hdri) > MAX_HDRI_HEIGHT and hdri.shape[0] % 2 == hdri.shape[1] % 2 == 0:
        hdri = (hdri[::2, ::2] + hdri[1::2, ::2] + hdri[::2, 1::2] + hdri[1::2, 1::2]) / 4
    return hdri


def _compute_white_floor_luminance(directions: Floats, upper_power: Floats, lamps: list[DirectionSamples]) -> float:
    """Return the luminance of an unoccluded floor of albedo 1: the sum of power times cosine, over pi."""
    from_hdri = float((upper_power * directions[:, 2]).sum(dtype=float))
    from_lamps = sum(float(lamp.irradiance @ LUMINANCE @ lamp.directions[:, 0, 2]) for lamp in lamps)
    return max((from_hdri + from_lamps) / np.pi, 1e-12)


def _estimate_occluder_albedo(directions: Floats, radiance: Floats) -> Floats:
    """Return the expected albedo of what a ray meets in each direction: a body above, a body or the floor below."""
    # The bottom sixth of the HDRI textures the centre of the floor.
    floor_albedo = float(np.minimum(radiance[-len(radiance) // 6 :] @ LUMINANCE, 1).mean())
    return np.where(directions[:, 2] > 0, TYPICAL_ALBEDO, (TYPICAL_ALBEDO + floor_albedo) / 2)


def _resample_texels(texels: _Texels) -> _Texels:
    """Reduce the texel count by systematic resampling, with weights that preserve the expected sums."""
    cumulative_importance = np.cumsum(texels.importance, dtype=float)
    step = cumulative_importance[-1] / RESAMPLED_TEXEL_COUNT
    samples = np.searchsorted(cumulative_importance, (np.arange(RESAMPLED_TEXEL_COUNT) + 0.5) * step)
    indices, sample_counts = np.unique(samples, return_counts=True)
    weights = sample_counts * step / texels.importance[indices]
    return _Texels(
        directions=texels.directions[indices].astype(float),
        irradiance=texels.irradiance[indices] * weights[:, None],
        solid_angles=texels.solid_angles[indices] * weights,
        importance=sample_counts * step,
    )


def _compute_mean_direction(texels: _Texels, indices: Ints) -> Floats:
    importance = texels.importance[indices]
    mean_direction: Floats = importance @ texels.directions[indices] / importance.sum()
    return mean_direction


def _make_cluster(texels: _Texels, indices: Ints) -> _Cluster:
    """Estimate the shadow error of one ray for the texels at `indices`, and split them across their principal axis."""
    importance = texels.importance[indices]
    offsets = texels.directions[indices] - _compute_mean_direction(texels, indices)
    variances, axes = np.linalg.eigh((offsets.T * importance) @ offsets / importance.sum())
    is_in_first_half = offsets @ axes[:, -1] > 0
    is_divisible = 0 < is_in_first_half.sum() < len(indices)
    # The error grows with the cluster's importance and with the square root of its angular width.
    error = importance.sum() * abs(variances[-1]) ** 0.25 if is_divisible else 0
    return _Cluster(-error, int(indices[0]), indices, is_in_first_half)


def _cluster_texels(texels: _Texels, max_cluster_count: int) -> list[Ints]:
    """Return the texel indices of each cluster, after repeatedly halving the one with the largest error."""
    # No cluster spans the horizon, so the floor sees all of a stratum or none of it.
    is_above_horizon = texels.directions[:, 2] > 0
    heap = sorted(_make_cluster(texels, np.flatnonzero(mask)) for mask in (is_above_horizon, ~is_above_horizon))
    while len(heap) < max_cluster_count and heap[0].negative_error < 0:
        cluster = heapq.heappop(heap)
        for mask in (cluster.is_in_first_half, ~cluster.is_in_first_half):
            heapq.heappush(heap, _make_cluster(texels, cluster.texel_indices[mask]))
    return [cluster.texel_indices for cluster in sorted(heap, key=lambda cluster: cluster.first_texel)]


def _stratify_texels(texels: _Texels, stratum_count: int, *, use_stratum_means: bool) -> DirectionSamples:
    """Divide the sphere into strata, and each stratum into `SAMPLES_PER_STRATUM` samples of equal importance.

    With `use_stratum_means`, all unoccluded samples of a stratum above the horizon give the same light, so that
    neighbouring probes in the open agree although they trace different samples.
    """
    directions = np.zeros((stratum_count, SAMPLES_PER_STRATUM, 3))
    weights = np.zeros((stratum_count, SAMPLES_PER_STRATUM, 4))  # The RGB irradiance, then the solid angle.
    mean_directions = np.zeros((stratum_count, 3))
    quantiles = make_midpoints(POINTS_PER_SAMPLE * SAMPLES_PER_STRATUM)
    sample_order = make_bit_reversal_permutation(SAMPLES_PER_STRATUM)
    for stratum, indices in enumerate(_cluster_texels(texels, stratum_count)):
        importance = texels.importance[indices]
        texel_weights = np.c_[texels.irradiance[indices], texels.solid_angles[indices]]
        points = np.searchsorted(importance.cumsum(), quantiles * importance.sum())
        groups = partition_points(texels.directions[indices[points]], SAMPLES_PER_STRATUM)
        points_by_sample = points[groups[sample_order]]
        directions[stratum] = texels.directions[indices[points_by_sample]].mean(axis=1)

        # Importance sampling weighs each point by f / p. The samples are scaled so that their mean is the exact sum.
        estimates = (texel_weights / importance[:, None])[points_by_sample].mean(axis=1)
        weights[stratum] = texel_weights.sum(axis=0) * estimates / np.maximum(estimates.mean(axis=0), 1e-30)
        if use_stratum_means:
            mean_directions[stratum] = _compute_mean_direction(texels, indices)
            if mean_directions[stratum, 2] > 0:
                weights[stratum, :, :3] = texel_weights[:, :3].sum(axis=0)
    return DirectionSamples(
        directions=normalize_vectors(directions),
        irradiance=weights[..., :3].reshape(-1, 3),
        solid_angles=weights[..., 3].ravel(),
        mean_directions=mean_directions if use_stratum_means else None,
    )
