"""The irradiance estimator: one ray per probe and stratum.

The irradiance at a probe with normal n is the integral of L(w) max(n . w, 0) over all directions w. It is estimated as

    E = sum over strata i of P_i max(n . w_i, 0),

where w_i is the stratum's direction. P_i is the stratum's irradiance from the sky if its ray escapes, and otherwise the
radiance of the surface that the ray meets, from the previous pass, times the stratum's solid angle.

All probes trace the strata in the same order, so the rays of a packet are nearly parallel, and several times faster to
trace than random ones.
"""

from dataclasses import dataclass
from typing import Self

import drjit as dr
import mitsuba as mi

from mvkubric.scene_specs import dome
from mvkubric.worker.render.matte.device_arrays import (
    LANES_PER_TILE,
    Table,
    get_xyz,
    make_opaque_uint,
    run_symbolic_loop,
)
from mvkubric.worker.render.matte.direction_samples import DeviceDirectionSamples
from mvkubric.worker.render.matte.geometry import PosedMesh, Rays
from mvkubric.worker.render.matte.probe_sets import FloorProbes, ProbePoints

HASH_MULTIPLIER = 0x9E3779B1  # Knuth's multiplicative hash: a prime near 2^32 over the golden ratio.
SAMPLE_OFFSET_PER_PASS = 7  # Odd, so that successive passes trace different samples of a stratum.


@dataclass(frozen=True, eq=False)
class SurfaceColours:
    """An RGB quantity on all surfaces, with one lane per vertex in `vertices` and one per floor probe in `floor`."""

    vertices: mi.Vector3f
    floor: mi.Vector3f


@dataclass(frozen=True, eq=False)
class StratumEstimate:
    """One term of the estimator, per probe.

    Attributes:
        direction: w_i.
        cosine: n . w_i.
        irradiance: P_i, which is zero where the cosine is not positive.
        distant_change: The change in P_i that is due to an occluder so distant that its shadow should be smooth.
    """

    direction: mi.Vector3f
    cosine: mi.Float
    irradiance: mi.Vector3f
    distant_change: mi.Vector3f


@dataclass(eq=False)  # Not frozen, because Dr.Jit assigns to the fields of a loop's state.
class BodyIrradiance:
    """The estimator's sums at probes on the bodies.

    Attributes:
        vectors: For red, green and blue, the irradiance vector: the sum of P_i w_i. Its dot product with the probe's
            normal is E, and with the normal of a nearby vertex an approximation of E there.
        distant_change: The part of E that is due to distant occluders.
    """

    vectors: list[mi.Vector3f]
    distant_change: mi.Vector3f

    @classmethod
    def make_zeros(cls, probe_count: int = 1) -> Self:
        """Return empty sums with `probe_count` lanes."""
        return cls([dr.zeros(mi.Vector3f, probe_count) for _ in range(3)], dr.zeros(mi.Vector3f, probe_count))

    def add_stratum(self, estimate: StratumEstimate) -> Self:
        """Return the sums with `estimate` added."""
        vectors = [
            dr.fma(estimate.direction, channel, vector)
            for channel, vector in zip(estimate.irradiance, self.vectors, strict=True)
        ]
        return type(self)(vectors, dr.fma(estimate.distant_change, estimate.cosine, self.distant_change))


@dataclass(eq=False)  # Not frozen, because Dr.Jit assigns to the fields of a loop's state.
class FloorIrradiance:
    """The estimator's sums at probes on the floor, which has one normal and so needs no irradiance vector.

    Attributes:
        total: E.
        distant_change: The part of E that is due to distant occluders.
    """

    total: mi.Vector3f
    distant_change: mi.Vector3f

    @classmethod
    def make_zeros(cls, probe_count: int = 1) -> Self:
        """Return empty sums with `probe_count` lanes."""
        return cls(dr.zeros(mi.Vector3f, probe_count), dr.zeros(mi.Vector3f, probe_count))

    def add_stratum(self, estimate: StratumEstimate) -> Self:
        """Return the sums with `estimate` added."""
        total = dr.fma(estimate.irradiance, estimate.cosine, self.total)
        return type(self)(total, dr.fma(estimate.distant_change, estimate.cosine, self.distant_change))


class GatherPass:
    """One evaluation of the estimator.

    Args:
        mesh: The occluders.
        floor: The floor's probes.
        light: The strata to trace.
        surface_radiance: The radiance that the surfaces reflect.
        pass_index: Selects other samples of the strata in each pass.
    """

    def __init__(
        self,
        mesh: PosedMesh,
        floor: FloorProbes,
        light: DeviceDirectionSamples,
        surface_radiance: SurfaceColours,
        pass_index: int,
    ) -> None:
        self._mesh = mesh
        self._floor = floor
        self._light = light
        self._vertex_radiance = Table.pack_vectors(surface_radiance.vertices)
        self._floor_radiance = Table.pack_vectors(surface_radiance.floor)
        # These are opaque, so that the passes share their kernels.
        self._stratum_count = make_opaque_uint(light.stratum_count)
        self._samples_per_stratum = make_opaque_uint(light.samples_per_stratum)
        self._pass_offset = make_opaque_uint(pass_index * SAMPLE_OFFSET_PER_PASS)

    def update_probes[Sums: (BodyIrradiance, FloorIrradiance)](
        self, cached_sums: Sums, probe_indices: mi.UInt32, points: ProbePoints
    ) -> None:
        """Estimate the irradiance at some probes, and overwrite their entries in `cached_sums`.

        Args:
            cached_sums: One lane for every probe of the bodies, or of the floor.
            probe_indices: The probes to update.
            points: One lane for each of `probe_indices`.
        """
        # One ray gives a whole stratum a hard shadow. The probes of a tile therefore trace different samples of it,
        # and a hash of the tile keeps the pattern from repeating. The blur then averages those samples.
        tile_hash = ((probe_indices // LANES_PER_TILE) * HASH_MULTIPLIER) >> 16
        probe_offset = probe_indices + tile_hash + self._pass_offset

        def add_stratum(stratum_index: mi.UInt32, sums: Sums) -> Sums:
            stratum_hash = (stratum_index * HASH_MULTIPLIER) >> 20
            sample_index = (probe_offset + stratum_hash) & (self._samples_per_stratum - 1)
            return sums.add_stratum(self._estimate_stratum(points, stratum_index, sample_index))

        sums = run_symbolic_loop(self._stratum_count, add_stratum, cached_sums.make_zeros())
        dr.scatter(cached_sums, sums, probe_indices)
        dr.eval(cached_sums)

    def _estimate_stratum(
        self, points: ProbePoints, stratum_index: mi.UInt32, sample_index: mi.UInt32
    ) -> StratumEstimate:
        # 1. Look up the sample.
        row_index = stratum_index * self._samples_per_stratum + sample_index
        sample_direction = self._light.directions.gather_vector(row_index)
        weights = self._light.weights.gather_row(row_index)
        solid_angle = weights.w
        shading_direction = sample_direction
        if self._light.mean_directions is not None:
            shading_direction = self._light.mean_directions.gather_vector(stratum_index)
        cosine = dr.dot(shading_direction, points.normals)
        is_facing = cosine > 0
        sky_irradiance = dr.select(is_facing, get_xyz(weights), 0)

        # 2. Trace it. A sample below the surface would meet the probe's own body, so the mean direction replaces it.
        is_above_surface = dr.dot(sample_direction, points.normals) > 0
        direction = dr.select(is_above_surface, sample_direction, dr.normalize(shading_direction))
        rays = Rays(points.positions, direction, time=mi.Float(0))
        intersection = self._mesh.intersect(rays, coherent=False, active=is_facing)
        is_downward = direction.z < 0
        floor_distance = dr.select(is_downward, -rays.origin.z / direction.z, dr.inf)
        floor_point = rays.origin + direction * floor_distance
        hits_body = is_facing & (intersection.distance < floor_distance)
        hits_floor = is_facing & ~hits_body & is_downward & (dr.squared_norm(floor_point) < dome.FLOOR_RADIUS**2)

        # 3. P_i = L omega for an occluder. The stratum is much wider than a face, so one vertex gives its radiance.
        hit = self._mesh.compute_surface_hit(intersection, rays, hits_body)
        radiance = self._vertex_radiance.gather_vector(hit.vertex_indices.x, hits_body)
        radiance += self._floor_radiance.gather_vector(self._floor.find_nearest_probe(floor_point), hits_floor)
        irradiance = dr.select(hits_body | hits_floor, radiance * solid_angle, sky_irradiance)

        # 4. The true penumbra is about distance * sqrt(omega) wide. From half of `wide_penumbra` to all of it, the
        #    occluder's effect is increasingly recorded as distant, which the final pass blurs.
        occluder_distance = dr.select(hits_body, intersection.distance, dr.select(hits_floor, floor_distance, 0))
        penumbra_width = occluder_distance * dr.sqrt(solid_angle)
        distant_fraction = dr.clip(2 * penumbra_width / self._floor.wide_penumbra - 1, 0, 1)
        return StratumEstimate(shading_direction, cosine, irradiance, (irradiance - sky_irradiance) * distant_fraction)
