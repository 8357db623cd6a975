"""A thin wrapper around PyBullet."""

import math
from typing import Self

import numpy as np
import pybullet
from scipy.spatial.transform import Rotation

from mvkubric.common.arrays import Floats, Ints
from mvkubric.scene_specs import dome
from mvkubric.scene_specs.cameras.poses import make_rigid_transforms
from mvkubric.scene_specs.recipe.schema import PhysicsSettings
from mvkubric.worker.assets.model import Model
from mvkubric.worker.builders.protocol import RejectedSample

# The boundary is an invisible polygonal wall that keeps objects inside the dome during long clips.
BOUNDARY_RADIUS = dome.FLOOR_RADIUS - 1.5
BOUNDARY_SIDE_COUNT = 16
BOUNDARY_HALF_EXTENTS = (1, 8.5, 20)  # Of one side: radial, tangential, vertical.
ANGULAR_DAMPING = 0.04  # Bullet's default. Linear damping is 0, so that free fall is exact.
BASE_LINK = -1  # Bullet's link index for the root of a body.


class PhysicsWorld:
    """One Bullet simulation with a floor at z = 0. As a context manager, it disconnects from Bullet on exit.

    Lengths are in scene units, and quaternions are (x, y, z, w).

    Attributes:
        steps_per_frame: Simulation steps between two frames.
        time_step: Seconds per simulation step.
        floor_id: The floor's body id.
        body_ids: The ids that `add_body` has returned, in order.
    """

    def __init__(self, settings: PhysicsSettings, fps: float) -> None:
        self.steps_per_frame = math.ceil(settings.step_rate / fps)
        self.time_step = 1 / (fps * self.steps_per_frame)
        self.body_ids: list[int] = []
        self._client_id: int = pybullet.connect(pybullet.DIRECT)
        pybullet.setGravity(0, 0, -settings.gravity, physicsClientId=self._client_id)
        # These are Kubric's solver settings.
        pybullet.setPhysicsEngineParameter(
            fixedTimeStep=self.time_step,
            restitutionVelocityThreshold=0,
            warmStartingFactor=0,
            useSplitImpulse=True,
            contactSlop=0,
            enableConeFriction=False,
            deterministicOverlappingPairs=True,
            physicsClientId=self._client_id,
        )
        plane_shape_id = pybullet.createCollisionShape(pybullet.GEOM_PLANE, physicsClientId=self._client_id)
        self.floor_id = self._create_body(plane_shape_id, mass=0)
        self._create_boundary()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pybullet.disconnect(physicsClientId=self._client_id)

    def add_body(self, model: Model, scale: float) -> int:
        """Add a dynamic body with `model`'s mass and its collision shape multiplied by `scale`, and return its id."""
        shape_id = pybullet.createCollisionShape(
            pybullet.GEOM_MESH,
            fileName=str(model.collision_path),
            meshScale=[scale] * 3,
            physicsClientId=self._client_id,
        )
        body_id = self._create_body(shape_id, model.mass)
        pybullet.changeDynamics(
            body_id,
            BASE_LINK,
            linearDamping=0,
            angularDamping=ANGULAR_DAMPING,
            contactProcessingThreshold=0,
            physicsClientId=self._client_id,
        )
        self.body_ids.append(body_id)
        return body_id

    def set_pose(self, body_id: int, position: Floats, quaternion: Floats) -> None:
        """Move a body to `position`, (3,), with the orientation `quaternion`, (4,)."""
        pybullet.resetBasePositionAndOrientation(body_id, position, quaternion, physicsClientId=self._client_id)

    def set_velocity(self, body_id: int, velocity: Floats) -> None:
        """Set a body's linear velocity to `velocity`, (3,) in units per second, and its angular velocity to 0."""
        pybullet.resetBaseVelocity(body_id, velocity, (0, 0, 0), physicsClientId=self._client_id)

    def set_contact_properties(self, body_id: int, friction: float, restitution: float) -> None:
        """Set a body's coefficients of lateral friction and restitution."""
        pybullet.changeDynamics(
            body_id, BASE_LINK, lateralFriction=friction, restitution=restitution, physicsClientId=self._client_id
        )

    def has_overlap(self, body_id: int) -> bool:
        """Return whether a body intersects the floor or another dynamic body."""
        return any(
            pybullet.getClosestPoints(body_id, other_id, 0, physicsClientId=self._client_id)
            for other_id in (self.floor_id, *self.body_ids)
            if other_id != body_id
        )

    def run_steps(self, step_count: int) -> None:
        """Advance the simulation by `step_count` steps."""
        for _ in range(step_count):
            pybullet.stepSimulation(physicsClientId=self._client_id)

    def record_poses(self, step_indices: Ints) -> Floats:
        """Advance the simulation, and return the dynamic bodies' poses as (bodies, len(step_indices), 4, 4).

        Args:
            step_indices: The steps to record, ascending. 0 is the current state.

        Raises:
            RejectedSample: If a pose is not finite.
        """
        positions = np.empty((len(self.body_ids), len(step_indices), 3))
        quaternions = np.empty((len(self.body_ids), len(step_indices), 4))
        for record_index, step_count in enumerate(np.diff(step_indices, prepend=0)):
            self.run_steps(step_count)
            for body_index, body_id in enumerate(self.body_ids):
                position, quaternion = pybullet.getBasePositionAndOrientation(body_id, physicsClientId=self._client_id)
                positions[body_index, record_index] = position
                quaternions[body_index, record_index] = quaternion
        if not (np.isfinite(positions).all() and np.isfinite(quaternions).all()):
            raise RejectedSample("the simulation diverged; increase physics.step_rate")
        return np.array(
            [
                make_rigid_transforms(Rotation.from_quat(body_quaternions).as_matrix(), body_positions)
                for body_positions, body_quaternions in zip(positions, quaternions, strict=True)
            ]
        )

    def _create_body(self, shape_id: int, mass: float) -> int:
        """Return the id of a new body, which is static if `mass` is 0."""
        body_id: int = pybullet.createMultiBody(
            mass, shape_id, useMaximalCoordinates=True, physicsClientId=self._client_id
        )
        return body_id

    def _create_boundary(self) -> None:
        shape_id = pybullet.createCollisionShape(
            pybullet.GEOM_BOX, halfExtents=BOUNDARY_HALF_EXTENTS, physicsClientId=self._client_id
        )
        centre_radius = BOUNDARY_RADIUS + BOUNDARY_HALF_EXTENTS[0]
        for angle in np.linspace(0, 2 * np.pi, BOUNDARY_SIDE_COUNT, endpoint=False):
            position = centre_radius * np.array([np.cos(angle), np.sin(angle), 0])
            quaternion = Rotation.from_euler("z", angle).as_quat()
            self.set_pose(self._create_body(shape_id, mass=0), position, quaternion)
