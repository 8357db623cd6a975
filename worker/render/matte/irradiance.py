"""Solves for one frame's diffuse light, and caches it across frames.

The rendering equation is solved by iteration. Each pass gathers the sky, and the light that the surfaces reflect given
the previous pass, so each adds one bounce:

    1. The key pass finds the key lights' direct irradiance, which serves only as a source of reflected light.
    2. The bounce passes gather with few strata.
    3. The final pass gathers with many strata, and blurs the shadows of distant occluders.
"""

from collections.abc import Callable
from dataclasses import dataclass

import drjit as dr
import mitsuba as mi

from mvkubric.worker.render.matte.device_arrays import get_xyz, upload_rows
from mvkubric.worker.render.matte.direction_samples import DeviceDirectionSamples
from mvkubric.worker.render.matte.gather import BodyIrradiance, FloorIrradiance, GatherPass, SurfaceColours
from mvkubric.worker.render.matte.geometry import PosedMesh
from mvkubric.worker.render.matte.invalidation import MotionTracker, ProbeFilter, StalenessCounter, select_all_probes
from mvkubric.worker.render.matte.probe_sets import BodyProbes, FloorProbes, ProbePoints
from mvkubric.worker.render.matte.quality import QualitySettings
from mvkubric.worker.render.matte.scene_mesh import SceneMesh
from mvkubric.worker.render.matte.sky import Sky
from mvkubric.worker.render.matte.textures import DomeTexture

MAX_BLUR_GAIN = 4  # The largest factor by which the blur may brighten or darken a body probe.


@dataclass(frozen=True, eq=False)
class StaleProbes:
    """The indices of the probes to gather in this frame, among those of the `bodies` and those of the `floor`."""

    bodies: mi.UInt32
    floor: mi.UInt32

    def is_empty(self) -> bool:
        """Return whether no probe is stale."""
        return len(self.bodies) == 0 and len(self.floor) == 0


class IrradianceCache:
    """The sums of one kind of pass at all probes, each from the frame in which it was last gathered."""

    def __init__(self, body_probe_count: int, floor_probe_count: int) -> None:
        self.bodies = BodyIrradiance.make_zeros(body_probe_count)
        self.floor = FloorIrradiance.make_zeros(floor_probe_count)
        dr.make_opaque(self.bodies, self.floor)


@dataclass(frozen=True, eq=False)
class _FrameProbes:
    """The probes of one frame. The bounce selection also serves the key pass."""

    mesh: PosedMesh
    body_points: ProbePoints
    bounce_selection: StaleProbes
    final_selection: StaleProbes


class IrradianceSolver:
    """Computes the irradiance on all surfaces, frame after frame.

    Args:
        mesh: The bodies and their probes.
        dome_texture: Gives the floor's albedo.
        sky: The light sources.
        quality: Gives the floor's probe spacing and the number of passes.
        pixel_size: `Scene.pixel_size`.

    Attributes:
        floor_probes: The grid on which the floor's irradiance is given.
    """

    def __init__(
        self, mesh: SceneMesh, dome_texture: DomeTexture, sky: Sky, quality: QualitySettings, pixel_size: float
    ) -> None:
        self._vertex_count = len(mesh.positions)
        self._body_probes = BodyProbes(mesh.probes, pixel_size)
        self.floor_probes = FloorProbes(quality.floor_probe_spacing * pixel_size)
        self._albedo = SurfaceColours(
            vertices=get_xyz(upload_rows(mesh.bounce_albedo)),
            floor=dome_texture.sample_colour(self.floor_probes.points.positions, is_floor=True),
        )
        dr.eval(self.floor_probes.points.positions, self._albedo)

        self._key_lights = None if sky.bounce_key_lights is None else DeviceDirectionSamples(sky.bounce_key_lights)
        self._bounce_light = DeviceDirectionSamples(sky.bounce_soft_light)
        self._final_light = DeviceDirectionSamples(sky.final_soft_light)
        self._bounce_pass_count = quality.bounce_pass_count

        body_probe_count = self._body_probes.probe_count
        floor_probe_count = self.floor_probes.probe_count
        self._key_cache = IrradianceCache(body_probe_count, floor_probe_count)
        self._bounce_cache = IrradianceCache(body_probe_count, floor_probe_count)
        self._final_cache = IrradianceCache(body_probe_count, floor_probe_count)
        self._bounce_body_staleness = StalenessCounter(body_probe_count)
        self._bounce_floor_staleness = StalenessCounter(floor_probe_count)
        self._final_body_staleness = StalenessCounter(body_probe_count)
        self._final_floor_staleness = StalenessCounter(floor_probe_count)

    def update_irradiance(
        self, mesh: PosedMesh, motion: MotionTracker, probe_filter: ProbeFilter
    ) -> SurfaceColours | None:
        """Gather at the stale probes. Call it once per frame.

        Args:
            mesh: The bodies in this frame.
            motion: Already updated with this frame's poses.
            probe_filter: Where the result must be up to date. Reflected light is updated everywhere.

        Returns:
            The irradiance without the key lights' direct part, or None if the previous result is still valid.
        """
        probes = self._select_stale_probes(mesh, motion, probe_filter)
        if probes.bounce_selection.is_empty() and probes.final_selection.is_empty():
            return None

        zero_irradiance = SurfaceColours(
            vertices=dr.zeros(mi.Vector3f, self._vertex_count),
            floor=dr.zeros(mi.Vector3f, self.floor_probes.probe_count),
        )
        key_irradiance = zero_irradiance
        if self._key_lights is not None:
            key_pass = self._make_pass(mesh, self._key_lights, zero_irradiance, pass_index=0)
            key_irradiance = self._run_coarse_pass(key_pass, probes, self._key_cache)

        soft_irradiance = zero_irradiance
        for pass_index in range(self._bounce_pass_count):
            irradiance = _add_colours(key_irradiance, soft_irradiance)
            bounce_pass = self._make_pass(mesh, self._bounce_light, irradiance, pass_index)
            soft_irradiance = self._run_coarse_pass(bounce_pass, probes, self._bounce_cache)

        irradiance = _add_colours(key_irradiance, soft_irradiance)
        final_pass = self._make_pass(mesh, self._final_light, irradiance, self._bounce_pass_count)
        return self._run_final_pass(final_pass, probes)

    def _select_stale_probes(self, mesh: PosedMesh, motion: MotionTracker, probe_filter: ProbeFilter) -> _FrameProbes:
        body_points = self._body_probes.compute_points(mesh)
        floor_points = self.floor_probes.points
        body_angles = motion.estimate_swept_solid_angle(body_points.positions)
        floor_angles = motion.estimate_swept_solid_angle(floor_points.positions)
        dr.eval(body_angles, floor_angles)

        def pop_stale_probes(bodies: StalenessCounter, floor: StalenessCounter, select: ProbeFilter) -> StaleProbes:
            return StaleProbes(
                bodies=bodies.pop_stale_probes(body_angles, select(body_points.positions, body_points.normals)),
                floor=floor.pop_stale_probes(floor_angles, select(floor_points.positions, floor_points.normals)),
            )

        bounce = pop_stale_probes(self._bounce_body_staleness, self._bounce_floor_staleness, select_all_probes)
        final = pop_stale_probes(self._final_body_staleness, self._final_floor_staleness, probe_filter)
        return _FrameProbes(mesh, body_points, bounce, final)

    def _make_pass(
        self, mesh: PosedMesh, light: DeviceDirectionSamples, irradiance: SurfaceColours, pass_index: int
    ) -> GatherPass:
        # A Lambertian surface reflects the radiance L = E albedo / pi.
        radiance = SurfaceColours(
            vertices=irradiance.vertices * self._albedo.vertices * dr.inv_pi,
            floor=irradiance.floor * self._albedo.floor * dr.inv_pi,
        )
        return GatherPass(mesh, self.floor_probes, light, radiance, pass_index)

    def _run_coarse_pass(self, gather: GatherPass, probes: _FrameProbes, cache: IrradianceCache) -> SurfaceColours:
        """Run the key pass or a bounce pass. It needs no blur, because the next pass averages its error."""
        self._update_cache(gather, probes.body_points, probes.bounce_selection, cache)
        return self._resolve_irradiance(probes.mesh, cache.bodies.vectors, cache.floor.total)

    def _run_final_pass(self, gather: GatherPass, probes: _FrameProbes) -> SurfaceColours:
        cache = self._final_cache
        self._update_cache(gather, probes.body_points, probes.final_selection, cache)

        # The blur applies to the irradiance for each probe's own normal, and its vectors are scaled to match.
        channels = [dr.dot(vector, probes.body_points.normals) for vector in cache.bodies.vectors]
        total = dr.maximum(mi.Vector3f(*channels), 1e-12)
        blurred_total = _blur_distant_shadows(total, cache.bodies.distant_change, self._body_probes.blur_values)
        gains = dr.clip(blurred_total / total, 1 / MAX_BLUR_GAIN, MAX_BLUR_GAIN)
        vectors = [vector * gain for vector, gain in zip(cache.bodies.vectors, gains, strict=True)]
        dr.eval(vectors)

        floor = _blur_distant_shadows(cache.floor.total, cache.floor.distant_change, self.floor_probes.blur_values)
        return self._resolve_irradiance(probes.mesh, vectors, floor)

    def _update_cache(
        self, gather: GatherPass, body_points: ProbePoints, stale: StaleProbes, cache: IrradianceCache
    ) -> None:
        if len(stale.bodies):
            positions = dr.gather(mi.Vector3f, body_points.positions, stale.bodies)
            normals = dr.gather(mi.Vector3f, body_points.normals, stale.bodies)
            gather.update_probes(cache.bodies, stale.bodies, ProbePoints(positions, normals))
        if len(stale.floor):
            floor_points = self.floor_probes.points
            positions = dr.gather(mi.Vector3f, floor_points.positions, stale.floor)
            gather.update_probes(cache.floor, stale.floor, ProbePoints(positions, floor_points.normals))

    def _resolve_irradiance(self, mesh: PosedMesh, vectors: list[mi.Vector3f], floor: mi.Vector3f) -> SurfaceColours:
        vertices = self._body_probes.interpolate_irradiance(vectors, mesh.normals)
        dr.eval(vertices, floor)
        return SurfaceColours(vertices, mi.Vector3f(floor))  # A copy, since a later pass overwrites the cache.


def _add_colours(first: SurfaceColours, second: SurfaceColours) -> SurfaceColours:
    return SurfaceColours(first.vertices + second.vertices, first.floor + second.floor)


def _blur_distant_shadows(
    total: mi.Vector3f, distant_change: mi.Vector3f, blur_values: Callable[[mi.Vector3f], mi.Vector3f]
) -> mi.Vector3f:
    """Return near * blur(total) / blur(near), where `near` is the irradiance without the distant occluders.

    Their effect is blurred as a ratio and not as a difference, so that the contact shadow under a body stays sharp.
    """
    near = dr.maximum(total - distant_change, 1e-12)
    return near * blur_values(total) / blur_values(near)
