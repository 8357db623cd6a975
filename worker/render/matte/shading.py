"""Shades camera rays. With the cached irradiance E, a diffuse surface with normal n has the radiance

    L = albedo / pi * (E + sum over key lights k of E_k V_k max(n . w_k, 0)),

where w_k and E_k are a key light's direction and irradiance, and V_k is its visibility along one shadow ray.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import drjit as dr
import mitsuba as mi

from mvkubric.common.arrays import normalize_vectors
from mvkubric.worker.render.matte.device_arrays import Table, get_xyz, make_opaque_vector
from mvkubric.worker.render.matte.direction_samples import DeviceDirectionSamples, DirectionSamples
from mvkubric.worker.render.matte.geometry import Geometry, Intersection, Rays, intersect_dome
from mvkubric.worker.render.matte.probe_sets import FloorProbes
from mvkubric.worker.render.matte.textures import DomeTexture, TextureAtlas

SHADOW_RAY_OFFSET = 2e-4  # Along the face normal, so that a shadow ray does not meet the face that it leaves.


class KeyLight:
    """A key light on the device.

    Args:
        samples: Its strata, which have one sample each and equal irradiance.

    Attributes:
        samples: Their copy on the device.
        mean_direction: The unit vector towards the light's centre.
    """

    def __init__(self, samples: DirectionSamples) -> None:
        self.samples = DeviceDirectionSamples(samples)
        self.mean_direction = make_opaque_vector(normalize_vectors(samples.directions.mean(axis=(0, 1))))

    def get_irradiance(self) -> mi.Vector3f:
        """Return E_k, the irradiance that the whole light gives an unoccluded surface that faces it."""
        return self.samples.weights.gather_vector(0) * self.samples.stratum_count


@dataclass(frozen=True, eq=False)
class SoftLight:
    """The result of an `IrradianceSolver`, packed for shading.

    Attributes:
        irradiance_and_v: One row per vertex: the RGB irradiance, then the second texture coordinate.
        floor_irradiance: One row per floor probe.
        floor_probes: The grid of those probes.
    """

    irradiance_and_v: Table
    floor_irradiance: Table
    floor_probes: FloorProbes


@dataclass(eq=False)  # Not frozen, because Dr.Jit assigns to the fields of a branch's result.
class _ShadingPoint:
    albedo: mi.Vector3f
    soft_irradiance: mi.Vector3f
    shading_normal: mi.Vector3f
    face_normal: mi.Vector3f


@dataclass(frozen=True, eq=False)
class Shader:
    """Everything that the camera rays of one image see.

    Attributes:
        geometry: The bodies.
        normal_and_u: One row per vertex: `geometry.normals`, then the first texture coordinate. The texture
            coordinates fill the spare columns of two tables, which saves a third load per vertex.
        soft_light: The cached irradiance.
        key_lights: The lights whose shadows are traced per sample.
        textures: The bodies' textures.
        dome_texture: The dome's texture.
    """

    geometry: Geometry
    normal_and_u: Table
    soft_light: SoftLight
    key_lights: Sequence[KeyLight]
    textures: TextureAtlas
    dome_texture: DomeTexture

    def compute_radiance(self, rays: Rays, light_sample_index: mi.UInt32) -> tuple[mi.Vector3f, mi.Float]:
        """Trace and shade one sample per lane.

        Args:
            rays: Camera rays, which start inside the dome.
            light_sample_index: The stratum of each key light that the shadow ray tests.

        Returns:
            The radiance, and the distance along the ray to the surface.
        """
        # 1. Find the nearest surface: a body, the floor or the wall.
        intersection = self.geometry.intersect(rays)
        dome_distance, hits_floor = intersect_dome(rays)
        hits_body = intersection.distance < dome_distance
        distance = dr.minimum(intersection.distance, dome_distance)
        position = rays.origin + rays.direction * distance

        # 2. Look up the albedo and E. This is a branch and not a select, since most packets need only one side.
        point: _ShadingPoint = dr.if_stmt(
            args=(),
            cond=hits_body,
            true_fn=lambda: self._evaluate_body(intersection, rays, hits_body),
            false_fn=lambda: self._evaluate_dome(position, hits_floor),
            mode="symbolic",
        )

        # 3. Add the key lights. The cosine uses the light's centre, so that only the shadow varies between samples.
        irradiance = point.soft_irradiance
        shadow_origin = position + point.face_normal * SHADOW_RAY_OFFSET
        for light in self.key_lights:
            cosine = dr.dot(point.shading_normal, light.mean_direction)
            is_facing = (hits_body | hits_floor) & (cosine > 0)
            shadow_rays = Rays(shadow_origin, light.samples.directions.gather_vector(light_sample_index), rays.time)
            is_lit = is_facing & ~self.geometry.is_occluded(shadow_rays, is_facing)
            irradiance = irradiance + dr.select(is_lit, light.get_irradiance() * cosine, 0)

        # 4. Apply the Lambertian BRDF, albedo / pi.
        return point.albedo * irradiance * dr.inv_pi, distance

    def _evaluate_body(self, intersection: Intersection, rays: Rays, active: mi.Bool) -> _ShadingPoint:
        hit = self.geometry.compute_surface_hit(intersection, rays, active)
        normal_and_u = hit.interpolate_attribute(self.normal_and_u, active)
        irradiance_and_v = hit.interpolate_attribute(self.soft_light.irradiance_and_v, active)
        uv = mi.Vector2f(normal_and_u.w, irradiance_and_v.w)
        return _ShadingPoint(
            albedo=self.textures.sample_albedo(hit.texture_index, uv, active),
            soft_irradiance=get_xyz(irradiance_and_v),
            shading_normal=dr.normalize(hit.rotate_to_world(get_xyz(normal_and_u))),
            face_normal=hit.face_normal,
        )

    def _evaluate_dome(self, position: mi.Vector3f, is_floor: mi.Bool) -> _ShadingPoint:
        light = self.soft_light
        floor_irradiance = light.floor_probes.interpolate_values(light.floor_irradiance, position, is_floor)
        return _ShadingPoint(
            albedo=self.dome_texture.sample_colour(position, is_floor),
            # The wall emits its texture. An irradiance of pi cancels the BRDF's 1 / pi.
            soft_irradiance=dr.select(is_floor, floor_irradiance, dr.pi),
            shading_normal=mi.Vector3f(0, 0, 1),
            face_normal=mi.Vector3f(0, 0, 1),
        )
