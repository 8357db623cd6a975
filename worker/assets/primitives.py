"""Solid primitives, each built together with its convex decomposition. Lengths are in arbitrary units."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from manifold3d import CrossSection, Manifold

from mvkubric.common.arrays import Floats, normalize_vectors
from mvkubric.worker.assets.triangles import compute_area_normals

type Vector = Sequence[float] | Floats

SEGMENT_COUNT = 40  # Around a solid of revolution.
SECTOR_COUNT = 10  # Convex parts around a hollow solid of revolution.


@dataclass(frozen=True, eq=False)
class Shape:
    """A solid, and the (n, 3) points of each convex part of its collision shape."""

    solid: Manifold
    hulls: tuple[Floats, ...]

    def normalize_size(self, size: float) -> Shape:
        """Return the shape with its centre of mass at the origin, scaled so that its longest side is `size`."""
        mesh = self.solid.to_mesh()
        vertices = np.asarray(mesh.vert_properties, dtype=float)
        faces = np.asarray(mesh.tri_verts)
        # Each face forms a tetrahedron with the origin. The weights are proportional to their signed volumes.
        weights = (compute_area_normals(vertices, faces) * vertices[faces[:, 0]]).sum(axis=1)
        centre = np.average(vertices[faces].sum(axis=1) / 4, axis=0, weights=weights)
        scale = size / np.ptp(vertices, axis=0).max()
        matrix = scale * np.eye(3)
        translation = -scale * centre
        hulls = tuple(hull @ matrix.T + translation for hull in self.hulls)
        return Shape(self.solid.transform(np.c_[matrix, translation]), hulls)


def make_union(first: Shape, *others: Shape) -> Shape:
    """Return the union of the shapes, with the convex parts of them all."""
    union = first
    for shape in others:
        union = Shape(union.solid + shape.solid, union.hulls + shape.hulls)
    return union


def make_convex_shape(points: Floats) -> Shape:
    """Return the convex hull of (n, 3) points."""
    return Shape(Manifold.hull_points(points), (points,))


def make_box(size: Vector, centre: Vector = (0, 0, 0)) -> Shape:
    """Return an axis-aligned box with the side lengths `size`."""
    unit_corners = np.indices((2, 2, 2)).reshape(3, -1).T - 0.5
    return make_convex_shape(unit_corners * size + centre)


def make_ellipsoid(radii: Vector, centre: Vector = (0, 0, 0)) -> Shape:
    """Return an axis-aligned ellipsoid with the semi-axes `radii`."""
    solid = Manifold.hull_points(_make_fibonacci_sphere(400) * radii + centre)
    return Shape(solid, (_make_fibonacci_sphere(100) * radii + centre,))


def make_rod(start: Vector, end: Vector, radius: float, end_radius: float | None = None, side_count: int = 20) -> Shape:
    """Return a prism with `side_count` sides from `start` to `end`. With `end_radius`, it tapers."""
    axis = normalize_vectors(np.subtract(end, start, dtype=float))
    perpendicular = normalize_vectors(np.cross(axis, np.eye(3)[np.abs(axis).argmin()]))
    angles = np.linspace(0, 2 * np.pi, side_count, endpoint=False)[:, None]
    circle = np.cos(angles) * perpendicular + np.sin(angles) * np.cross(axis, perpendicular)
    return make_convex_shape(np.r_[circle * radius + start, circle * (end_radius or radius) + end])


def make_revolved_solid(*profile: tuple[float, float]) -> Shape:
    """Return a solid of revolution about the z axis. `profile` is its (radius, z) points, bottom first."""
    outline = np.array([(0, profile[0][1]), *profile, (0, profile[-1][1])])
    slices = [np.array([(0, lower[1]), lower, upper, (0, upper[1])]) for lower, upper in pairwise(profile)]
    return _revolve_outline(outline, slices)


def make_vessel(wall_thickness: float, *profile: tuple[float, float]) -> Shape:
    """Return a hollow solid of revolution that is open at the top. `profile` is as in `make_revolved_solid`."""
    outer = np.array(profile, dtype=float)
    inner = outer - (wall_thickness, 0)
    inner[0, 1] += wall_thickness / 2
    base = np.array([(0, inner[0, 1]), (0, outer[0, 1]), outer[0], inner[0]])
    walls = [np.r_[outer[index : index + 2], inner[index : index + 2]] for index in range(len(outer) - 1)]
    return _revolve_outline(np.r_[base[:2], outer, inner[::-1]], [base, *walls])


def make_torus(major_radius: float, minor_radius: float) -> Shape:
    """Return a torus about the z axis."""
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    section = np.c_[major_radius + minor_radius * np.cos(angles), minor_radius * np.sin(angles)]
    return _revolve_outline(section, [section[::2]])


def _make_fibonacci_sphere(point_count: int) -> Floats:
    z = 1 - 2 * (np.arange(point_count) + 0.5) / point_count
    angles = np.arange(point_count) * np.pi * (3 - 5**0.5)
    radii = np.sqrt(1 - z * z)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), z])


def _revolve_points(profile: Floats, start_angle: float, end_angle: float, step_count: int) -> Floats:
    angles = np.linspace(start_angle, end_angle, step_count + 1)[:, None]
    radii, z = profile.T
    points = np.stack(np.broadcast_arrays(radii * np.cos(angles), radii * np.sin(angles), z), axis=-1)
    unique_points: Floats = np.unique(points.reshape(-1, 3).round(9), axis=0)
    return unique_points


def _revolve_outline(outline: Floats, convex_pieces: Sequence[Floats]) -> Shape:
    """Revolve a polygon of (radius, z) points about the z axis. `convex_pieces` are polygons that cover it."""
    hulls = []
    for piece in convex_pieces:
        # A piece that does not touch the axis sweeps a ring, which is convex only in sectors.
        sector_count = 1 if piece[:, 0].min() == 0 else SECTOR_COUNT
        step_count = SEGMENT_COUNT // 2 // sector_count
        sector_angles = pairwise(np.linspace(0, 2 * np.pi, sector_count + 1))
        hulls += [_revolve_points(piece, start, end, step_count) for start, end in sector_angles]
    return Shape(Manifold.revolve(CrossSection([outline]), SEGMENT_COUNT), tuple(hulls))
