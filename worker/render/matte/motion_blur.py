"""Ray queries against bodies that move while the shutter is open.

Each ray has its own time, and no BVH holds the bodies at every time. The bodies therefore lie side by side in one BVH
that is built once per scene, and a ray is transformed to each body whose bounding sphere it crosses. OptiX allows one
BVH per kernel, so the irradiance, which uses the BVH of a `PosedMesh`, must be evaluated before this one is used.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import drjit as dr
import mitsuba as mi
import numpy as np

from mvkubric.common.arrays import Floats
from mvkubric.scene_specs.cameras.poses import make_rigid_transforms
from mvkubric.worker.render.matte.device_arrays import Table, get_xyz, make_opaque_uint, run_symbolic_loop
from mvkubric.worker.render.matte.geometry import (
    AffineTransform,
    DeviceMesh,
    Intersection,
    Rays,
    SurfaceHit,
    compute_max_displacement,
    upload_transforms,
)
from mvkubric.worker.shutter import SHUTTER_OFFSETS

KEYFRAME_COUNT = len(SHUTTER_OFFSETS)
BOUNDING_SPHERE_MARGIN = 1.01
BODY_SEPARATION = 2.1  # Radii of the largest body. Above 2, no bounding spheres overlap.


class AnimatedTransforms:
    """Transforms that are interpolated linearly between keyframes.

    Args:
        keyframes: Each item's matrix at each of `SHUTTER_OFFSETS`, shape (items, KEYFRAME_COUNT, 3 or 4, 4).
    """

    def __init__(self, keyframes: Floats) -> None:
        self._keyframes = upload_transforms(keyframes)

    def interpolate_transform(self, item_index: mi.UInt32 | int, time: mi.Float) -> AffineTransform:
        """Return the transform of the item at `item_index` at `time`, which is in [0, 1) as for `Rays`."""
        position = time * (KEYFRAME_COUNT - 1)
        keyframe_index = item_index * KEYFRAME_COUNT + mi.UInt32(position)
        fraction = position - dr.floor(position)
        start = AffineTransform.gather_from_table(self._keyframes, keyframe_index)
        end = AffineTransform.gather_from_table(self._keyframes, keyframe_index + 1)
        return AffineTransform([dr.lerp(*rows, fraction) for rows in zip(start.rows, end.rows, strict=True)])


class SeparatedBodies:
    """The bodies, unrotated, at the nodes of a cubic lattice.

    Args:
        mesh: The bodies.
        body_radii: `SceneMesh.body_radii`.

    Attributes:
        mesh: The bodies in lattice space. Their normals are those of their local frames.
        radii: The radii of the bounding spheres, shape (bodies,).
        spheres: One row per body: its origin in lattice space, then that radius.
        body_count: The number of bodies, opaque.
    """

    def __init__(self, mesh: DeviceMesh, body_radii: Floats) -> None:
        self.radii = body_radii * BOUNDING_SPHERE_MARGIN
        nodes_per_side = math.ceil(len(body_radii) ** (1 / 3))
        nodes = np.indices((nodes_per_side,) * 3).reshape(3, -1).T[: len(body_radii)]
        origins = (nodes - (nodes_per_side - 1) / 2) * BODY_SEPARATION * self.radii.max()
        self.spheres = Table.upload_columns(origins, self.radii)
        self.body_count = make_opaque_uint(len(body_radii))
        self.mesh = mesh.apply_poses(make_rigid_transforms(np.eye(3), origins))


@dataclass(frozen=True, eq=False)
class _BodyRay:
    """The part of a ray inside one body's bounding sphere. It starts `entry_distance` along the original ray."""

    body_index: mi.UInt32
    lattice_ray: mi.Ray3f
    entry_distance: mi.Float


class MovingMesh:
    """The `Geometry` of the bodies during one frame's exposure.

    Args:
        bodies: The BVH, which all frames share.
        shutter_poses: Local to world, at each of `SHUTTER_OFFSETS`, shape (bodies, KEYFRAME_COUNT, 4, 4).

    Attributes:
        normals: One unit vector per vertex, in its body's local frame.
    """

    def __init__(self, bodies: SeparatedBodies, shutter_poses: Floats) -> None:
        self._bodies = bodies
        self.normals = bodies.mesh.normals
        self._transforms = AnimatedTransforms(shutter_poses)

        # One world-space sphere per body contains it during the whole exposure.
        origins = shutter_poses[:, :, :3, 3]
        centres = origins.mean(axis=1)
        radii = bodies.radii + np.linalg.norm(origins - centres[:, None], axis=2).max(axis=1)
        self._swept_spheres = Table.upload_columns(centres, radii)

        steps = compute_max_displacement(shutter_poses[:, :-1], shutter_poses[:, 1:], bodies.radii[:, None])
        self._path_lengths = Table.upload_columns(steps.sum(axis=1))

    def intersect(self, rays: Rays) -> Intersection:
        """See `Geometry.intersect`."""

        def update_nearest(body_ray: _BodyRay, nearest: Intersection) -> Intersection:
            ray = body_ray.lattice_ray
            result = self._bodies.mesh.bvh.ray_intersect_preliminary(ray, coherent=True, active=ray.maxt > 0)
            is_nearer = result.t < ray.maxt
            return Intersection(
                distance=dr.select(is_nearer, result.t + body_ray.entry_distance, nearest.distance),
                face_index=dr.select(is_nearer, result.prim_index, nearest.face_index),
                barycentrics=dr.select(is_nearer, mi.Vector2f(result.prim_uv), nearest.barycentrics),
                body_index=dr.select(is_nearer, body_ray.body_index, nearest.body_index),
            )

        miss = Intersection(mi.Float(dr.inf), mi.UInt32(0), mi.Vector2f(0), mi.UInt32(0))
        return self._traverse_bodies(rays, miss, update_nearest, lambda nearest: nearest.distance)

    def is_occluded(self, rays: Rays, active: mi.Bool) -> mi.Bool:
        """See `Geometry.is_occluded`."""

        # A maximum distance of zero marks a ray as occluded, and skips the remaining bodies.
        def update_max_distance(body_ray: _BodyRay, max_distance: mi.Float) -> mi.Float:
            ray = body_ray.lattice_ray
            return dr.select(self._bodies.mesh.bvh.ray_test(ray, coherent=True, active=ray.maxt > 0), 0, max_distance)

        initial_max_distance = dr.select(active, mi.Float(dr.inf), 0)
        return self._traverse_bodies(rays, initial_max_distance, update_max_distance, lambda distance: distance) == 0

    def compute_surface_hit(self, intersection: Intersection, rays: Rays, active: mi.Bool) -> SurfaceHit:
        """See `Geometry.compute_surface_hit`."""
        transform = self._transforms.interpolate_transform(intersection.body_index, rays.time)
        hit = self._bodies.mesh.compute_surface_hit(intersection, _transform_to_local(rays, transform), active)
        face_normal = transform.transform_vector(hit.face_normal)
        return replace(hit, face_normal=face_normal, rotate_to_world=transform.transform_vector)

    def estimate_blur_angle(self, rays: Rays) -> mi.Float:
        """Return the largest path length over distance, about radians, of the bodies that each of `rays` passes."""

        def update_maximum(body_index: mi.UInt32, maximum: mi.Float) -> mi.Float:
            entry_distance, exit_distance = self._intersect_swept_sphere(body_index, rays)
            angle = 2 * self._path_lengths.gather_row(body_index).x / (entry_distance + exit_distance)
            return dr.maximum(maximum, dr.select(entry_distance < exit_distance, angle, 0))

        return run_symbolic_loop(self._bodies.body_count, update_maximum, mi.Float(0))

    def _intersect_swept_sphere(self, body_index: mi.UInt32, rays: Rays) -> tuple[mi.Float, mi.Float]:
        sphere = self._swept_spheres.gather_row(body_index)
        return _intersect_sphere(rays.origin - get_xyz(sphere), rays.direction, sphere.w)

    def _make_body_ray(self, body_index: mi.UInt32, rays: Rays, max_distance: mi.Float) -> _BodyRay:
        local_rays = _transform_to_local(rays, self._transforms.interpolate_transform(body_index, rays.time))
        sphere = self._bodies.spheres.gather_row(body_index)
        # Clipped to the bounding sphere, the ray cannot meet the neighbouring bodies of the lattice.
        entry_distance, exit_distance = _intersect_sphere(local_rays.origin, local_rays.direction, sphere.w)
        entry_point = local_rays.origin + local_rays.direction * entry_distance + get_xyz(sphere)
        lattice_ray = mi.Ray3f(entry_point, local_rays.direction)
        lattice_ray.maxt = dr.minimum(exit_distance, max_distance) - entry_distance
        return _BodyRay(body_index, lattice_ray, entry_distance)

    def _traverse_bodies[State](
        self,
        rays: Rays,
        initial_state: State,
        update_state: Callable[[_BodyRay, State], State],
        get_max_distance: Callable[[State], mi.Float],
    ) -> State:
        """Call `update_state` for each body whose swept sphere a ray enters before `get_max_distance(state)`."""

        def visit_body(body_index: mi.UInt32, state: State) -> State:
            def trace_body(state: State) -> State:
                return update_state(self._make_body_ray(body_index, rays, get_max_distance(state)), state)

            entry_distance, exit_distance = self._intersect_swept_sphere(body_index, rays)
            may_intersect = entry_distance < dr.minimum(exit_distance, get_max_distance(state))
            next_state: State = dr.if_stmt((state,), may_intersect, trace_body, lambda state: state, mode="symbolic")
            return next_state

        return run_symbolic_loop(self._bodies.body_count, visit_body, initial_state)


def _transform_to_local(rays: Rays, local_to_world: AffineTransform) -> Rays:
    origin = local_to_world.rotate_inverse(rays.origin - local_to_world.get_translation())
    return Rays(origin, local_to_world.rotate_inverse(rays.direction), rays.time)


def _intersect_sphere(origin: mi.Vector3f, direction: mi.Vector3f, radius: mi.Float) -> tuple[mi.Float, mi.Float]:
    """Return the entry and exit distances for a sphere around zero. A ray that misses exits no later than it enters."""
    inverse_squared_length = dr.rcp(dr.squared_norm(direction))
    closest_distance = -dr.dot(origin, direction) * inverse_squared_length
    closest_point = origin + direction * closest_distance
    half_chord = dr.safe_sqrt((radius * radius - dr.squared_norm(closest_point)) * inverse_squared_length)
    return dr.maximum(closest_distance - half_chord, 0), closest_distance + half_chord
