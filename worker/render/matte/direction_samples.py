"""Stratified directions towards a light source, with the light that each one represents."""

from dataclasses import dataclass

import numpy as np

from mvkubric.common.arrays import Floats
from mvkubric.worker.render.matte.device_arrays import Table


@dataclass(frozen=True, eq=False)
class DirectionSamples:
    """A light source, divided into strata. Any one sample of a stratum is an estimate for the whole stratum.

    Attributes:
        directions: Unit vectors towards the light, shape (strata, samples, 3). The sample count is a power of two.
        irradiance: What the stratum gives an unoccluded surface that faces it, shape (strata * samples, 3).
        solid_angles: The stratum's weight for the radiance of an occluder, in steradians, shape (strata * samples,).
        mean_directions: If not None, the direction to shade with in place of the sample's, shape (strata, 3). It is
            not normalized, so its dot product with a normal is the stratum's mean cosine.
    """

    directions: Floats
    irradiance: Floats
    solid_angles: Floats
    mean_directions: Floats | None = None


class DeviceDirectionSamples:
    """A copy of `samples` on the device. Sample `j` of stratum `i` is in row `i * samples_per_stratum + j`.

    Attributes:
        stratum_count: The number of strata.
        samples_per_stratum: A power of two.
        directions: One unit vector per sample.
        weights: Per sample, the RGB irradiance and then the solid angle.
        mean_directions: One vector per stratum, or None.
    """

    def __init__(self, samples: DirectionSamples) -> None:
        self.stratum_count, self.samples_per_stratum, _ = samples.directions.shape
        self.directions = Table.upload_columns(samples.directions.reshape(-1, 3))
        self.weights = Table.upload_columns(samples.irradiance, samples.solid_angles)
        self.mean_directions: Table | None = None
        if samples.mean_directions is not None:
            self.mean_directions = Table.upload_columns(samples.mean_directions)


def compute_texel_directions(rows: Floats, columns: Floats, hdri_shape: tuple[int, ...]) -> Floats:
    """Apply Blender's equirectangular mapping.

    Args:
        rows: Coordinates in texels from the HDRI's top edge, of any shape.
        columns: Coordinates in texels from its left edge, of the same shape.
        hdri_shape: Starts with the height and the width.

    Returns:
        Unit vectors in world space, shape (..., 3).
    """
    polar_angle = np.pi * rows / hdri_shape[0]
    azimuth = np.pi - 2 * np.pi * columns / hdri_shape[1]
    x = np.sin(polar_angle) * np.cos(azimuth)
    y = np.sin(polar_angle) * np.sin(azimuth)
    return np.stack([x, y, np.cos(polar_angle)], axis=-1)
