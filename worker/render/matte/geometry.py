"""Ray queries against the dome, and against the bodies at one instant."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import drjit as dr
import mitsuba as mi
import numpy as np

from mvkubric.common.arrays import Floats
from mvkubric.scene_specs import dome
from mvkubric.worker.render.matte.device_arrays import Table, get_xyz, upload_rows
from mvkubric.worker.render.matte.scene_mesh import SceneMesh


@dataclass(frozen=True, eq=False)
class Rays:
    """One ray per lane.

    Attributes:
        origin: In world space.
        direction: Need not be a unit vector. Distances along the ray are multiples of it.
        time: From 0, when the shutter opens, up to but excluding 1, when it closes.
    """

    origin: mi.Vector3f
    direction: mi.Vector3f
    time: mi.Float


@dataclass(eq=False)  # Not frozen, because Dr.Jit assigns to the fields of a loop's state.
class Intersection:
    """The first face along each ray.

    Attributes:
        distance: In multiples of the ray's direction. Infinite if the ray meets no body.
        face_index: The index into `SceneMesh.front_faces`.
        barycentrics: The weights of the face's second and third vertices.
        body_index: The body whose motion applies to the face. A `PosedMesh` has no motion, and leaves it zero.
    """

    distance: mi.Float
    face_index: mi.UInt32
    barycentrics: mi.Vector2f
    body_index: mi.UInt32


@dataclass(frozen=True, eq=False)
class SurfaceHit:
    """What is needed to shade an `Intersection`.

    Attributes:
        vertex_indices: The three vertices of the side of the face that the ray sees.
        vertex_weights: Their barycentric weights.
        texture_index: The index into `SceneMesh.textures`.
        face_normal: A unit vector in world space, on the side that the ray comes from.
        rotate_to_world: Takes a vector from the space of `Geometry.normals` to world space.
    """

    vertex_indices: mi.Vector3u
    vertex_weights: mi.Vector3f
    texture_index: mi.UInt32
    face_normal: mi.Vector3f
    rotate_to_world: Callable[[mi.Vector3f], mi.Vector3f]

    def interpolate_attribute(self, vertex_table: Table, active: mi.Bool) -> mi.Vector4f:
        """Interpolate `vertex_table`, which has one row per vertex, in the `active` lanes."""
        value = mi.Vector4f(0)
        for vertex_index, weight in zip(self.vertex_indices, self.vertex_weights, strict=True):
            value += vertex_table.gather_row(vertex_index, active) * weight
        return value


@dataclass(frozen=True, eq=False)
class AffineTransform:
    """A 3 x 4 matrix per lane, as its three `rows`."""

    rows: list[mi.Vector4f]

    @classmethod
    def gather_from_table(cls, table: Table, matrix_index: mi.UInt32) -> Self:
        """Read the matrix at `matrix_index` from a table that `upload_transforms` made."""
        first_row = matrix_index * 3
        return cls([table.gather_row(first_row + row) for row in range(3)])

    def get_translation(self) -> mi.Vector3f:
        """Return the last column."""
        return mi.Vector3f(*(row.w for row in self.rows))

    def transform_vector(self, vector: mi.Vector3f) -> mi.Vector3f:
        """Multiply `vector` by the first three columns."""
        return mi.Vector3f(*(dr.dot(get_xyz(row), vector) for row in self.rows))

    def transform_point(self, point: mi.Vector3f) -> mi.Vector3f:
        """Multiply `point` by the first three columns, and add the translation."""
        return self.transform_vector(point) + self.get_translation()

    def rotate_inverse(self, vector: mi.Vector3f) -> mi.Vector3f:
        """Multiply `vector` by the transpose of the first three columns, which inverts a rotation."""
        first, second, third = (get_xyz(row) for row in self.rows)
        return first * vector.x + second * vector.y + third * vector.z


def upload_transforms(matrices: Floats) -> Table:
    """Copy the first three rows of each of `matrices`, shape (..., 3 or 4, 4), to the device."""
    return Table.upload_columns(matrices[..., :3, :].reshape(-1, 4))


class Geometry(Protocol):
    """The bodies of one frame, as camera rays and shadow rays see them."""

    @property
    def normals(self) -> mi.Vector3f:
        """One unit vector per vertex. `SurfaceHit.rotate_to_world` takes it to world space."""

    def intersect(self, rays: Rays) -> Intersection:
        """Return the first face along each of `rays`."""

    def is_occluded(self, rays: Rays, active: mi.Bool) -> mi.Bool:
        """Return whether each of `rays` meets any face. The result is undefined where `active` is false."""

    def compute_surface_hit(self, intersection: Intersection, rays: Rays, active: mi.Bool) -> SurfaceHit:
        """Return the shading data for the `intersection` of `rays`, in the `active` lanes."""


@dataclass(frozen=True, eq=False)
class PosedMesh:
    """The `Geometry` of the bodies at one instant. It ignores the time of a ray.

    Attributes:
        positions: One world-space point per vertex.
        normals: One world-space unit vector per vertex.
        face_normals: One row per face: the unit normal of its front.
        face_sides: Two rows per face, the front and then the back: three vertex indices and the texture index.
        bvh: The Embree or OptiX acceleration structure.
    """

    positions: mi.Vector3f
    normals: mi.Vector3f
    face_normals: Table
    face_sides: Table
    bvh: mi.Scene

    def intersect(self, rays: Rays, *, coherent: bool = True, active: mi.Bool | bool = True) -> Intersection:
        """Return the first face along each ray.

        Args:
            rays: The rays to trace.
            coherent: Whether neighbouring rays share an origin. It selects the faster of Embree's traversals.
            active: The lanes to trace.
        """
        result = self.bvh.ray_intersect_preliminary(
            mi.Ray3f(rays.origin, rays.direction), coherent=coherent, active=active
        )
        return Intersection(result.t, result.prim_index, mi.Vector2f(result.prim_uv), body_index=mi.UInt32(0))

    def is_occluded(self, rays: Rays, active: mi.Bool) -> mi.Bool:
        """See `Geometry.is_occluded`."""
        return self.bvh.ray_test(mi.Ray3f(rays.origin, rays.direction), coherent=True, active=active)

    def compute_surface_hit(self, intersection: Intersection, rays: Rays, active: mi.Bool) -> SurfaceHit:
        """See `Geometry.compute_surface_hit`."""
        front_normal = self.face_normals.gather_vector(intersection.face_index, active)
        is_back_side = dr.dot(front_normal, rays.direction) > 0
        side = self.face_sides.gather_row(intersection.face_index * 2 + dr.select(is_back_side, 1, 0), active)
        second_weight, third_weight = intersection.barycentrics
        return SurfaceHit(
            vertex_indices=mi.Vector3u(side.x, side.y, side.z),
            vertex_weights=mi.Vector3f(1 - second_weight - third_weight, second_weight, third_weight),
            texture_index=side.w,
            face_normal=dr.select(is_back_side, -front_normal, front_normal),
            rotate_to_world=lambda vector: vector,
        )


class DeviceMesh:
    """A copy of the vertices and faces of `mesh` on the device.

    Attributes:
        uv: The texture coordinates, one lane per vertex.
    """

    def __init__(self, mesh: SceneMesh) -> None:
        self._vertex_count = len(mesh.positions)
        self._face_count = len(mesh.front_faces)
        self._local_positions = Table.upload_columns(mesh.positions)
        self._local_normals = Table.upload_columns(mesh.normals)
        self._body_indices = upload_rows(mesh.body_indices).x
        uv_rows = upload_rows(mesh.uv)
        self.uv = mi.Vector2f(uv_rows.x, uv_rows.y)
        side_vertices = np.stack([mesh.front_faces, mesh.back_faces], axis=1).reshape(-1, 3)
        self._face_sides = Table.upload_columns(side_vertices, np.repeat(mesh.texture_indices, 2))
        self._face_indices = mi.UInt32(mesh.front_faces.astype(np.uint32).ravel())

    def apply_poses(self, poses: Floats) -> PosedMesh:
        """Transform the bodies by `poses`, local to world, shape (bodies, 4, 4), and build a BVH over them."""
        transform = AffineTransform.gather_from_table(upload_transforms(poses), self._body_indices)
        positions = transform.transform_point(get_xyz(self._local_positions.gather_all_rows()))
        normals = transform.transform_vector(get_xyz(self._local_normals.gather_all_rows()))
        dr.eval(positions, normals)
        face_normals = self._compute_face_normals(positions)
        return PosedMesh(positions, normals, face_normals, self._face_sides, self._build_bvh(positions))

    def _compute_face_normals(self, positions: mi.Vector3f) -> Table:
        front_side = self._face_sides.gather_row(dr.arange(mi.UInt32, self._face_count) * 2)
        first, second, third = (dr.gather(mi.Vector3f, positions, front_side[corner]) for corner in range(3))
        normal = dr.cross(second - first, third - first)
        return Table.pack_vectors(normal * dr.rsqrt(dr.squared_norm(normal) + 1e-30))  # A face may be degenerate.

    def _build_bvh(self, positions: mi.Vector3f) -> mi.Scene:
        mesh = mi.Mesh("bodies", face_normals=True)  # Otherwise Mitsuba computes vertex normals that nothing reads.
        mesh.from_fields(
            faces=mi.TensorXu(self._face_indices, (self._face_count, 3)),
            positions=mi.TensorXf(dr.ravel(positions), (self._vertex_count, 3)),
        )
        return mi.load_dict({"type": "scene", "bodies": mesh})


def intersect_dome(rays: Rays) -> tuple[mi.Float, mi.Bool]:
    """Return the distance at which `rays`, which start inside the dome, leave it, and whether through its floor."""
    # The wall is at the positive root of |offset + t direction|^2 = RADIUS^2, or a t^2 + 2 b t - c = 0.
    offset = rays.origin - mi.Vector3f(0, 0, dome.CENTRE_HEIGHT)
    a = dr.squared_norm(rays.direction)
    b = dr.dot(offset, rays.direction)
    c = dome.RADIUS**2 - dr.squared_norm(offset)
    wall_distance = (dr.sqrt(b * b + a * c) - b) / a
    floor_distance = rays.origin.z / dr.maximum(-rays.direction.z, 1e-12)
    return dr.minimum(floor_distance, wall_distance), floor_distance < wall_distance


def compute_max_displacement(start_poses: Floats, end_poses: Floats, radii: Floats) -> Floats:
    """Return an upper bound on the distance that any point of a body moves between two poses.

    Args:
        start_poses: Rigid transforms, shape (..., 4, 4).
        end_poses: The same shape.
        radii: The radius of each body around its origin. It broadcasts to the result's shape, (...).
    """
    difference = (end_poses - start_poses)[..., :3, :]
    # Rotations an angle apart differ by 2 sqrt(2) sin(angle / 2) in Frobenius norm, and the chord is 2 sin(angle / 2).
    unit_chord = np.linalg.norm(difference[..., :3], axis=(-2, -1)) / np.sqrt(2)
    displacement: Floats = np.linalg.norm(difference[..., 3], axis=-1) + radii * unit_chord
    return displacement
