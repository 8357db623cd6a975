"""The rigid-body simulation of a scene: some objects settle on the floor, and then more are thrown among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from mvkubric.common.arrays import Floats
from mvkubric.scene_specs import dome
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.worker.assets.model import Model
from mvkubric.worker.builders.object_placement import FIXED_REGION_SCHEDULE, GroupSettings, Placement, place_object
from mvkubric.worker.builders.physics_world import PhysicsWorld
from mvkubric.worker.builders.protocol import PlacementRejected, RejectedSample
from mvkubric.worker.shutter import SHUTTER_OFFSETS, interpolate_poses

MAX_FLOOR_PENETRATION = 0.02  # As a fraction of the object's size.


@dataclass(frozen=True, eq=False)
class Motion:
    """The simulated motion of one object.

    Attributes:
        scale: The factor from the asset's coordinates to scene units.
        poses: (frames, 4, 4), from scaled object coordinates to the world.
        shutter_poses: (frames, offsets, 4, 4), the poses at each of `SHUTTER_OFFSETS`, or None without motion blur.
        region_scale: The factor by which the spawn region was scaled to place it. 1 is the recipe's region.
    """

    scale: float
    poses: Floats
    shutter_poses: Floats | None
    region_scale: float


def simulate_objects(
    recipe: Recipe,
    resting: Sequence[Model],
    thrown: Sequence[Model],
    rng: Generator,
    shutter: float = 0,
    schedule: Sequence[float] = FIXED_REGION_SCHEDULE,
) -> list[Motion]:
    """Simulate one attempt at a scene.

    Args:
        recipe: Gives the `objects` and `physics` settings, `frames` and `fps`.
        resting: The objects that settle before the first frame.
        thrown: The objects that are launched in the first frame.
        rng: The source of sizes, initial poses and velocities.
        shutter: The exposure time in frames. 0 means no motion blur.
        schedule: The spawn region's scale for each initial pose that may be sampled for an object.

    Returns:
        The motion of each resting object, and then of each thrown object.

    Raises:
        PlacementRejected: If an object could not be placed.
        RejectedSample: If the simulation's result is not physically plausible.
    """
    physics = recipe.physics
    models = [*resting, *thrown]
    scales = [rng.uniform(*recipe.objects.size) / model.size for model in models]
    scaled_models = list(zip(models, scales, strict=True))
    region_scales = []
    with PhysicsWorld(physics, recipe.fps) as world:
        # Full friction and no restitution make the resting objects settle quickly.
        world.set_contact_properties(world.floor_id, friction=1, restitution=0)
        for body_id, placement in _add_group(world, recipe, "resting", scaled_models[: len(resting)], schedule, rng):
            world.set_contact_properties(body_id, friction=1, restitution=0)
            region_scales.append(placement.region_scale)
        if resting:
            world.run_steps(round(recipe.objects.resting.settle_seconds / world.time_step))
        for body_id in world.body_ids:
            world.set_velocity(body_id, np.zeros(3))

        for body_id, placement in _add_group(world, recipe, "thrown", scaled_models[len(resting) :], schedule, rng):
            world.set_velocity(body_id, _sample_velocity(recipe, placement.position, world.time_step, rng))
            region_scales.append(placement.region_scale)

        world.set_contact_properties(world.floor_id, physics.floor_friction, physics.floor_restitution)
        for body_id in world.body_ids:
            world.set_contact_properties(body_id, physics.friction, physics.restitution)
        trajectories = _record_clip(world, recipe.frames, shutter)

    motions = [
        Motion(scale, poses, shutter_poses, region_scale)
        for scale, (poses, shutter_poses), region_scale in zip(scales, trajectories, region_scales, strict=True)
    ]
    for model, motion in zip(models, motions, strict=True):
        _validate_motion(recipe, model, motion)
    return motions


def _add_group(
    world: PhysicsWorld,
    recipe: Recipe,
    group_name: Literal["resting", "thrown"],
    scaled_models: Sequence[tuple[Model, float]],
    schedule: Sequence[float],
    rng: Generator,
) -> Iterator[tuple[int, Placement]]:
    """Add and place a group's objects one at a time, and yield the body id and the placement of each."""
    group: GroupSettings = getattr(recipe.objects, group_name)
    for placed_count, (model, scale) in enumerate(scaled_models):
        body_id = world.add_body(model, scale)
        placement = place_object(world, body_id, scale * model.hull_vertices, group, schedule, rng)
        if placement is None:
            growth = f" with the spawn region scaled by up to {max(schedule):g}" if max(schedule) > 1 else ""
            raise PlacementRejected(
                f"placed {placed_count} of objects.{group_name}.count={len(scaled_models)}{growth}; "
                f"increase objects.{group_name}.spread ({group.spread:g}) or reduce objects.size"
            )
        yield body_id, placement


def _sample_velocity(recipe: Recipe, position: Floats, time_step: float, rng: Generator) -> Floats:
    """Return a thrown object's initial velocity, (3,). On average it reaches the vertical axis after one second."""
    max_speed = recipe.objects.thrown.speed
    horizontal_velocity = rng.uniform(-max_speed, max_speed, 2) - position[:2]
    # Bullet's semi-implicit Euler step applies gravity before it moves a body. This offset cancels that error.
    vertical_velocity = recipe.physics.gravity * time_step / 2
    return np.append(horizontal_velocity, vertical_velocity)


def _record_clip(world: PhysicsWorld, frame_count: int, shutter: float) -> list[tuple[Floats, Floats | None]]:
    """Simulate `frame_count` frames, and return each body's `poses` and `shutter_poses` as `Motion` defines them."""
    frame_steps = np.arange(frame_count) * world.steps_per_frame
    if not shutter:
        return [(poses, None) for poses in world.record_poses(frame_steps)]

    # Exposures are interpolated between simulation steps, not between frames, so that blur follows a bounce.
    shutter_steps = frame_steps[:, None] + shutter * SHUTTER_OFFSETS * world.steps_per_frame
    preceding_steps = np.maximum(shutter_steps, 0).astype(int)
    recorded_steps = np.unique([preceding_steps, preceding_steps + 1])
    frame_indices = np.searchsorted(recorded_steps, frame_steps)
    shutter_indices = np.searchsorted(recorded_steps, preceding_steps) + shutter_steps - preceding_steps
    return [
        (poses[frame_indices], interpolate_poses(poses, shutter_indices))
        for poses in world.record_poses(recorded_steps)
    ]


def _validate_motion(recipe: Recipe, model: Model, motion: Motion) -> None:
    """Raise `RejectedSample` if an object penetrates the floor or leaves the dome."""
    positions = motion.poses[:, :3, 3]
    vertex_heights = motion.scale * motion.poses[:, 2, :3] @ model.hull_vertices.T + positions[:, 2:]
    is_penetrating = vertex_heights.min(axis=1) < -MAX_FLOOR_PENETRATION * motion.scale * model.size
    # An impact may cause penetration briefly, so only three consecutive frames of it count.
    is_persistent = is_penetrating[:-2] & is_penetrating[1:-1] & is_penetrating[2:]
    if is_persistent.any() or (positions[:, 2] < 0).any():
        raise RejectedSample(f"an object penetrated the floor; increase physics.step_rate ({recipe.physics.step_rate})")
    if (np.linalg.norm(positions - (0, 0, dome.CENTRE_HEIGHT), axis=1) > dome.RADIUS).any():
        raise RejectedSample(
            f"an object left the dome of radius {dome.RADIUS:g}; "
            f"reduce objects.thrown.speed ({recipe.objects.thrown.speed:g}) or the objects' spread and height"
        )
