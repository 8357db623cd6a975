"""Finds and samples the key lights: small, bright regions of the HDRI, and a scene's sun lamps.

A key light has one stratum for each sample of a pixel. All have equal irradiance, so the samples have equal weight.
"""

from collections.abc import Sequence

import numpy as np

from mvkubric.common.arrays import Floats, Ints, normalize_vectors
from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.scene import SUN_ANGLE, Light
from mvkubric.worker.assets.colours import LUMINANCE
from mvkubric.worker.render.matte.direction_samples import DirectionSamples, compute_texel_directions
from mvkubric.worker.render.matte.stratification import make_bit_reversal_permutation, make_midpoints, partition_points

MAX_HDRI_KEY_LIGHTS = 3
ANGULAR_RADIUS = np.radians(2.5)
MIN_CONTRAST = 10  # A texel's luminance over the mean luminance above the horizon.
MIN_POWER_FRACTION = 0.08  # Of all light from above the horizon.
MIN_ISOLATION = 0.6  # Its fraction of the bright light within twice its radius. Less means part of a wide light.
CANDIDATE_COUNT = 128
SUBTEXELS_PER_SIDE = 8
GOLDEN_ANGLE = 2.4  # Radians.


def find_key_lights(directions: Floats, solid_angles: Floats, power: Floats) -> list[Ints]:
    """Select the HDRI's key lights greedily, strongest first.

    Args:
        directions: The texels' unit vectors, shape (texels, 3).
        solid_angles: In steradians, shape (texels,).
        power: Luminance times solid angle, and zero below the horizon, shape (texels,).

    Returns:
        The texel indices of each key light. No texel is in two.
    """
    total_power = float(power.sum(dtype=float))
    bright_texels = np.flatnonzero(power > MIN_CONTRAST * total_power / (2 * np.pi) * solid_angles)
    if len(bright_texels) == 0:
        return []
    bright_directions = directions[bright_texels]
    remaining_power = power[bright_texels]

    # Candidate centres are sampled in proportion to power, so every strong light has one.
    cumulative_power = np.cumsum(remaining_power, dtype=float)
    candidates = np.unique(np.searchsorted(cumulative_power, make_midpoints(CANDIDATE_COUNT) * cumulative_power[-1]))
    cosines = bright_directions[candidates] @ bright_directions.T
    is_in_disc = cosines > np.cos(ANGULAR_RADIUS)
    is_in_surround = cosines > np.cos(2 * ANGULAR_RADIUS)
    is_isolated = is_in_disc @ remaining_power > MIN_ISOLATION * (is_in_surround @ remaining_power)

    key_lights: list[Ints] = []
    while len(key_lights) < MAX_HDRI_KEY_LIGHTS:
        candidate_power = is_isolated * (is_in_disc @ remaining_power)
        if not candidate_power.max() > MIN_POWER_FRACTION * total_power:
            break
        members = np.flatnonzero(is_in_disc[candidate_power.argmax()] & (remaining_power > 0))
        remaining_power[members] = 0
        key_lights.append(bright_texels[members])
    return key_lights


def sample_hdri_key_light(
    rows: Floats, columns: Floats, irradiance: Floats, hdri_shape: tuple[int, ...], stratum_count: int
) -> DirectionSamples:
    """Divide the texels of one key light into strata of equal irradiance.

    Args:
        rows: The texel centres, in texels from the HDRI's top edge, shape (texels,).
        columns: The same from its left edge.
        irradiance: Radiance times solid angle, shape (texels, 3).
        hdri_shape: Starts with the height and the width.
        stratum_count: A power of two.
    """
    # Cycles interpolates the HDRI bilinearly, which spreads each texel over a tent two texels wide.
    quantiles = make_midpoints(SUBTEXELS_PER_SIDE)
    tent_offsets = np.where(quantiles < 0.5, np.sqrt(2 * quantiles) - 1, 1 - np.sqrt(2 - 2 * quantiles))
    subtexel_rows, subtexel_columns = np.broadcast_arrays(
        rows[:, None, None] + tent_offsets[:, None], columns[:, None, None] + tent_offsets
    )
    subtexel_directions = compute_texel_directions(subtexel_rows, subtexel_columns, hdri_shape).reshape(-1, 3)

    # Points sampled in proportion to luminance have equal power, and so do groups of equally many points.
    cumulative_power = np.repeat(irradiance @ LUMINANCE, SUBTEXELS_PER_SIDE**2).cumsum(dtype=float)
    point_count = 16 * max(stratum_count, 256)
    points = subtexel_directions[np.searchsorted(cumulative_power, make_midpoints(point_count) * cumulative_power[-1])]
    directions = normalize_vectors(points[partition_points(points, stratum_count)].mean(axis=1))
    order = make_bit_reversal_permutation(stratum_count)
    return _make_equal_strata(directions[order], irradiance.sum(axis=0) / stratum_count)


def sample_sun_lamp(light: Light, stratum_count: int) -> DirectionSamples:
    """Divide the disc of a sun lamp into `stratum_count` strata, a power of two, along a Fibonacci spiral.

    Raises:
        MvkubricError: If `light` is another kind of lamp.
    """
    if light.kind != "sun":
        raise MvkubricError(
            f"render.engine=matte cannot render the scene's {light.kind} light, only suns; use render.engine=cycles"
        )
    order = make_bit_reversal_permutation(stratum_count)
    radii = SUN_ANGLE / 2 * np.sqrt((order + 0.5) / stratum_count)
    angles = GOLDEN_ANGLE * order
    local_directions = np.stack([radii * np.cos(angles), radii * np.sin(angles), np.ones(stratum_count)], axis=1)
    rotation = np.reshape(light.pose, (4, 4))[:3, :3]
    directions = normalize_vectors(local_directions @ rotation.T)
    return _make_equal_strata(directions, np.multiply(light.colour, light.power / stratum_count))


def merge_key_lights(key_lights: Sequence[DirectionSamples]) -> DirectionSamples:
    """Return one stratum for each of `key_lights`, which is accurate enough for the light that surfaces reflect."""
    return DirectionSamples(
        directions=normalize_vectors(np.array([light.directions.mean(axis=0) for light in key_lights])),
        irradiance=np.array([light.irradiance.sum(axis=0) for light in key_lights]),
        solid_angles=np.zeros(len(key_lights)),
    )


def _make_equal_strata(directions: Floats, stratum_irradiance: Floats) -> DirectionSamples:
    """Return strata of one sample each. Their solid angle is zero, because the soft light covers the whole sphere."""
    return DirectionSamples(
        directions=directions[:, None],
        irradiance=np.tile(stratum_irradiance, (len(directions), 1)),
        solid_angles=np.zeros(len(directions)),
    )
