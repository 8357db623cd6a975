"""The dome around every scene: a sphere whose part more than 7 degrees below its equator is flattened onto z = 0.

A point of the wall shows the HDRI in its direction from the sphere's centre. A point of the floor shows what the
sphere showed directly below it. Lengths are in scene units.
"""

import math

import numpy as np

from mvkubric.common.arrays import Floats

RADIUS = 40.0
CENTRE_HEIGHT = RADIUS * math.sin(math.radians(7))
FLOOR_RADIUS = RADIUS * math.cos(math.radians(7))


def compute_exit_distance(origin: Floats, x: Floats, y: Floats, z: Floats) -> Floats:
    """Return the ray parameter t at which `origin + t * (x, y, z)` intersects the floor or the wall.

    Args:
        origin: A world position inside the dome, (3,).
        x: The x components of the ray directions, which need not be normalized. The result has their shape.
        y: Their y components.
        z: Their z components.
    """
    origin_x, origin_y, origin_height = map(float, origin)
    origin_z = origin_height - CENTRE_HEIGHT
    # The positive root of a t^2 + 2 b t - c = 0, which is |origin + t direction| = RADIUS about the sphere's centre.
    a = x * x + y * y + z * z
    b = origin_x * x + origin_y * y + origin_z * z
    c = RADIUS**2 - origin_x * origin_x - origin_y * origin_y - origin_z * origin_z
    wall_distance = (np.sqrt(b * b + a * c) - b) / a
    floor_distance = origin_height / np.maximum(-z, 1e-12)
    distance: Floats = np.minimum(wall_distance, floor_distance)
    return distance
