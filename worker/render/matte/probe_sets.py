"""The probes on the device, on the floor and on the bodies, with their interpolation and blur."""

import math
from dataclasses import dataclass

import drjit as dr
import mitsuba as mi
import numpy as np

from mvkubric.common.arrays import Floats, Ints
from mvkubric.scene_specs import dome
from mvkubric.worker.render.matte.device_arrays import (
    ROW_LENGTH,
    Table,
    TiledGrid,
    interpolate_bilinear,
    make_opaque_float,
    make_opaque_uint,
    upload_rows,
)
from mvkubric.worker.render.matte.geometry import PosedMesh
from mvkubric.worker.render.matte.probe_placement import ProbeLayout

FLOOR_FALLOFF_RADIUS = 13.0  # Beyond about this distance there are few objects and pixels, so probes are sparser.
FLOOR_BLUR_RADIUS = 5  # Probes.
FLOOR_BLUR_WEIGHTS = {
    offset: math.comb(2 * FLOOR_BLUR_RADIUS, FLOOR_BLUR_RADIUS + offset) / 4**FLOOR_BLUR_RADIUS
    for offset in range(-FLOOR_BLUR_RADIUS, FLOOR_BLUR_RADIUS + 1)
}
WIDE_PENUMBRA = 9  # Floor probe spacings.
BODY_BLUR_ITERATIONS = 2
PROBE_OFFSET = 0.1  # Pixels above the surface, so that a probe's rays do not meet its own faces.


@dataclass(frozen=True, eq=False)
class ProbePoints:
    """The world-space `positions` and unit `normals` of probes, one per lane."""

    positions: mi.Vector3f
    normals: mi.Vector3f


class FloorProbes:
    """A square grid of probes on the floor, stretched towards the rim.

    Along each axis, the uniform coordinate s is at x = s / sqrt(1 - (s / FLOOR_FALLOFF_RADIUS)^2).

    Args:
        spacing: The distance between probes at the centre.

    Attributes:
        probe_count: The number of probes.
        points: Their positions and normals.
        wide_penumbra: The width from which a penumbra is wide enough to be blurred in full.
    """

    def __init__(self, spacing: float) -> None:
        uniform_radius = dome.RADIUS / math.hypot(1, dome.RADIUS / FLOOR_FALLOFF_RADIUS)
        half_width = math.ceil(uniform_radius / spacing) + 1
        self._spacing = make_opaque_float(spacing)
        self._centre_index = make_opaque_float(half_width)
        self._max_index = make_opaque_uint(2 * half_width)
        self._grid = TiledGrid((2 * half_width + 1,) * 2)
        self.probe_count = self._grid.lane_count
        self.wide_penumbra = make_opaque_float(WIDE_PENUMBRA * spacing)

        uniform = (mi.Vector2f(*self._grid.get_cell_indices()) - self._centre_index) * self._spacing
        stretched = uniform * dr.rsqrt(dr.maximum(1 - dr.square(uniform / FLOOR_FALLOFF_RADIUS), 1e-2))
        self.points = ProbePoints(mi.Vector3f(stretched.x, stretched.y, 0), normals=mi.Vector3f(0, 0, 1))

    def find_nearest_probe(self, point: mi.Vector3f) -> mi.UInt32:
        """Return the index of the probe that is nearest to a world-space `point` on the floor."""
        column, row = mi.Vector2u(self._compute_grid_coordinates(point) + 0.5)
        return self._grid.get_lane_index(column, row)

    def interpolate_values(self, values: Table, point: mi.Vector3f, active: mi.Bool) -> mi.Vector3f:
        """Interpolate `values`, one row per probe, at a world-space `point` on the floor, in the `active` lanes."""
        coordinates = self._compute_grid_coordinates(point)
        column, row = mi.Vector2u(coordinates)
        fractions = coordinates - dr.floor(coordinates)

        def fetch_value(column_offset: int, row_offset: int) -> mi.Vector3f:
            return values.gather_vector(self._grid.get_lane_index(column + column_offset, row + row_offset), active)

        return interpolate_bilinear(fetch_value, fractions.x, fractions.y)

    def blur_values(self, values: mi.Vector3f) -> mi.Vector3f:
        """Apply a separable binomial blur to `values`, one lane per probe."""
        column, row = (mi.Int32(index) for index in self._grid.get_cell_indices())
        max_index = mi.Int32(self._max_index)
        for column_step, row_step in ((1, 0), (0, 1)):
            table = Table.pack_vectors(values)
            values = mi.Vector3f(0)
            for offset, weight in FLOOR_BLUR_WEIGHTS.items():
                source_column = mi.UInt32(dr.clip(column + offset * column_step, 0, max_index))
                source_row = mi.UInt32(dr.clip(row + offset * row_step, 0, max_index))
                values += weight * table.gather_vector(self._grid.get_lane_index(source_column, source_row))
        return values

    def _compute_grid_coordinates(self, point: mi.Vector3f) -> mi.Vector2f:
        stretched = dr.clip(mi.Vector2f(point.x, point.y), -dome.RADIUS, dome.RADIUS)
        uniform = stretched * dr.rsqrt(1 + dr.square(stretched / FLOOR_FALLOFF_RADIUS))
        return uniform / self._spacing + self._centre_index


@dataclass(frozen=True, eq=False)
class _WeightedProbe:
    """One term of a weighted sum over probes, per lane."""

    index: mi.UInt32
    weight: mi.Float


class BodyProbes:
    """A copy of a `ProbeLayout` on the device.

    Args:
        layout: The probes of all bodies.
        pixel_size: `Scene.pixel_size`.

    Attributes:
        probe_count: The number of probes.
    """

    def __init__(self, layout: ProbeLayout, pixel_size: float) -> None:
        self.probe_count = len(layout.vertex_indices)
        self._vertex_indices = upload_rows(layout.vertex_indices).x
        self._interpolation_terms = _upload_terms(layout.interpolation_indices, layout.interpolation_weights)
        self._blur_terms = _upload_terms(layout.blur_indices, layout.blur_weights)
        self._surface_offset = make_opaque_float(PROBE_OFFSET * pixel_size)

    def compute_points(self, mesh: PosedMesh) -> ProbePoints:
        """Return where the probes are on the posed `mesh`."""
        normals = dr.gather(mi.Vector3f, mesh.normals, self._vertex_indices)
        positions = dr.gather(mi.Vector3f, mesh.positions, self._vertex_indices) + normals * self._surface_offset
        positions.z = dr.maximum(positions.z, self._surface_offset)  # A resting body may sink into the floor.
        dr.eval(positions, normals)
        return ProbePoints(positions, normals)

    def interpolate_irradiance(self, irradiance_vectors: list[mi.Vector3f], normals: mi.Vector3f) -> mi.Vector3f:
        """Return the irradiance at every vertex: the weighted sum over its probes of max(vector . normal, 0).

        Args:
            irradiance_vectors: For red, green and blue, one vector per probe. See `gather.BodyIrradiance`.
            normals: One world-space unit vector per vertex.
        """
        irradiance = mi.Vector3f(0)
        for term in self._interpolation_terms:
            channels = [dr.dot(dr.gather(mi.Vector3f, vector, term.index), normals) for vector in irradiance_vectors]
            irradiance += term.weight * dr.maximum(mi.Vector3f(*channels), 0)
        return irradiance

    def blur_values(self, values: mi.Vector3f) -> mi.Vector3f:
        """Blur `values`, one lane per probe, among nearby probes that have similar normals."""
        for _ in range(BODY_BLUR_ITERATIONS):
            table = Table.pack_vectors(values)
            values = sum(table.gather_vector(term.index) * term.weight for term in self._blur_terms)
        return values


def _upload_terms(indices: Ints, weights: Floats) -> list[_WeightedProbe]:
    """Return one term per column of `indices` and `weights`, whose column count is a multiple of `ROW_LENGTH`."""
    block_count = indices.shape[1] // ROW_LENGTH
    terms = []
    for index_block, weight_block in zip(np.hsplit(indices, block_count), np.hsplit(weights, block_count), strict=True):
        for index, weight in zip(upload_rows(index_block), upload_rows(weight_block), strict=True):
            terms.append(_WeightedProbe(index, weight))
    return terms
