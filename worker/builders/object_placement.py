"""Initial poses of objects, by rejection sampling within a spawn region."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from mvkubric.common.arrays import Floats, normalize_vectors
from mvkubric.scene_specs.recipe.schema import RestingSettings, ThrownSettings
from mvkubric.worker.builders.physics_world import PhysicsWorld

type GroupSettings = RestingSettings | ThrownSettings

# A schedule has one entry for each pose that is sampled for an object: the factor by which the spawn region is scaled.
# The growing schedule restarts at 1 for each object, so only those that do not fit leave the recipe's region.
FIXED_REGION_SCHEDULE = (1.0,) * 200
GROWING_REGION_SCHEDULE = tuple(tenths / 10 for tenths in range(10, 21) for _ in range(40))


@dataclass(frozen=True, eq=False)
class Placement:
    """Where an object was placed.

    Attributes:
        position: (3,), in scene units.
        region_scale: The factor by which the spawn region was scaled. 1 is the recipe's region.
    """

    position: Floats
    region_scale: float


def place_object(
    world: PhysicsWorld,
    body_id: int,
    hull_vertices: Floats,
    group: GroupSettings,
    schedule: Sequence[float],
    rng: Generator,
) -> Placement | None:
    """Move a body to a random pose in which it overlaps nothing.

    Args:
        world: The simulation that contains the body.
        body_id: The body's id in `world`.
        hull_vertices: (vertices, 3), the body's convex hull at its scale in the scene.
        group: Its `spread` and `height` define the spawn region.
        schedule: The region's scale for each pose that may be sampled.
        rng: The source of the poses.

    Returns:
        The placement, or None if every sampled pose had an overlap.
    """
    for region_scale in schedule:
        quaternion = normalize_vectors(rng.normal(size=4))
        rotated_vertices = Rotation.from_quat(quaternion).apply(hull_vertices)
        position = _sample_position(rotated_vertices, group, region_scale, rng)
        world.set_pose(body_id, position, quaternion)
        if not world.has_overlap(body_id):
            return Placement(position, region_scale)
    return None


def _sample_position(vertices: Floats, group: GroupSettings, region_scale: float, rng: Generator) -> Floats:
    """Return a uniformly sampled translation that puts all `vertices` in the region, which grows sideways and up."""
    spread = region_scale * group.spread
    bottom, top = group.height
    top += (region_scale - 1) * (top - bottom)
    minimum = np.array([-spread, -spread, bottom]) - vertices.min(axis=0)
    maximum = np.array([spread, spread, top]) - vertices.max(axis=0)
    uniform_position = minimum + rng.random(3) * (maximum - minimum)
    # Along an axis on which the object is larger than the region, it is centred, but never below the region.
    position: Floats = np.where(minimum < maximum, uniform_position, (minimum + maximum) / 2)
    position[2] = max(position[2], minimum[2])
    return position
