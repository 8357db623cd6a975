"""Sampling of the surface points whose tracks are the labels."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from mvkubric.common.arrays import Floats, Ints
from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.scene_specs.recipe.schema import PointSettings
from mvkubric.scene_specs.sampling import sample_in_disc
from mvkubric.scene_specs.scene import BACKGROUND, Body, SurfacePoints
from mvkubric.worker.assets.model import Models
from mvkubric.worker.assets.triangles import compute_area_normals
from mvkubric.worker.labels.raycast import RayCaster, View

MAX_SAMPLED_FRAMES = 24
CANDIDATES_PER_POINT = 12
FLOOR_ROUNDING_ERROR = 1e-9  # Scene units. An unprojected point this close to z = 0 is on the floor.


def sample_surface_points(
    rng: Generator, settings: PointSettings, bodies: Sequence[Body], models: Models, first_camera: Camera
) -> SurfacePoints:
    """Return `settings.count` points on the bodies and the background, sorted by instance id.

    Args:
        rng: The source of the samples.
        settings: The recipe's `points`.
        bodies: The scene's objects.
        models: Their geometry.
        first_camera: The camera whose pixels are sampled if `settings.sampling` is `pixels`.
    """
    if settings.sampling == "pixels":
        return _sample_by_pixels(rng, settings.count, bodies, models, first_camera)
    return _sample_by_area(rng, settings, bodies, models)


def _sample_by_area(rng: Generator, settings: PointSettings, bodies: Sequence[Body], models: Models) -> SurfacePoints:
    """Sample uniformly by area, over the bodies and the disc of floor within `settings.floor_radius`."""
    face_areas_by_asset = {
        asset: np.linalg.norm(compute_area_normals(model.vertices.astype(float), model.faces), axis=1)
        for asset, model in models.items()
    }
    floor_area = np.pi * settings.floor_radius**2
    body_areas = [face_areas_by_asset[body.asset].sum() * body.scale**2 for body in bodies]
    instance_areas = [floor_area, *body_areas]
    point_counts = rng.multinomial(settings.count, np.divide(instance_areas, sum(instance_areas)))

    local_positions = [sample_in_disc(rng, settings.floor_radius, point_counts[BACKGROUND])]
    for body, point_count in zip(bodies, point_counts[1:], strict=True):
        model = models[body.asset]
        face_areas = face_areas_by_asset[body.asset]
        face_indices = rng.choice(len(face_areas), point_count, p=face_areas / face_areas.sum())
        triangles = model.vertices[model.faces[face_indices]]
        barycentric_weights = rng.dirichlet(np.ones(3), point_count)
        local_positions.append((barycentric_weights[..., None] * triangles).sum(axis=1))
    instance_ids = np.repeat(np.arange(len(point_counts), dtype=np.int32), point_counts)
    return SurfacePoints(instance_ids, np.concatenate(local_positions))


def _sample_by_pixels(
    rng: Generator, point_count: int, bodies: Sequence[Body], models: Models, camera: Camera
) -> SurfacePoints:
    """Sample the surfaces that `camera` sees during the clip, including the dome's wall."""
    ray_caster = RayCaster(bodies, models)
    frames = np.unique(np.linspace(0, len(camera.extrinsics) - 1, MAX_SAMPLED_FRAMES).round().astype(int))
    candidates_per_frame = math.ceil(CANDIDATES_PER_POINT * point_count / len(frames))
    candidates = [
        _sample_view(rng, ray_caster.get_view(camera, frame), candidates_per_frame, bodies, models)
        for frame in frames.tolist()
    ]
    instance_ids: Ints = np.concatenate([points.instance_ids for points in candidates])
    local_positions: Floats = np.concatenate([points.local_positions for points in candidates])

    # An instance with n candidates gets a total weight of sqrt(n), so that small objects get enough points.
    weights = np.bincount(instance_ids)[instance_ids] ** -0.5
    indices = rng.choice(len(instance_ids), point_count, replace=False, p=weights / weights.sum())
    indices = indices[np.argsort(instance_ids[indices], kind="stable")]
    return SurfacePoints(instance_ids[indices], local_positions[indices])


def _sample_view(rng: Generator, view: View, point_count: int, bodies: Sequence[Body], models: Models) -> SurfacePoints:
    """Return the surface points at `point_count` uniformly sampled image coordinates."""
    width, height = view.camera.size
    u = rng.uniform(0, width, point_count)
    v = rng.uniform(0, height, point_count)
    _, instance_ids = view.cast_rays(np.stack([u, v], axis=1))
    local_positions = view.camera.unproject(u, v, view.get_dome_depth(u, v), view.frame)
    local_positions[abs(local_positions[:, 2]) < FLOOR_ROUNDING_ERROR, 2] = 0
    for instance_id, ray_indices, hits in view.find_hits(u, v, instance_ids):
        model = models[bodies[instance_id - 1].asset]
        local_positions[ray_indices] = hits.interpolate_attribute(model, model.vertices)
    return SurfacePoints(instance_ids.astype(np.int32), local_positions)
