"""Ray casting from a camera against the render meshes and the dome.

Image coordinates (u, v) are in pixels, and the first pixel's centre is (0.5, 0.5). Depth is z-depth in scene units.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene

from mvkubric.common.arrays import Floats, Ints
from mvkubric.scene_specs import dome
from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.scene_specs.scene import BACKGROUND, Body
from mvkubric.worker.assets.model import Model, Models

# A body's projection is bounded by a convex polygon (a k-DOP): one interval along each of these axes in the image.
# Rays outside the polygon are not cast.
_AXIS_COUNT = 8
_AXIS_ANGLES = np.arange(_AXIS_COUNT) * np.pi / _AXIS_COUNT
_BOUND_AXES = np.stack([np.cos(_AXIS_ANGLES), np.sin(_AXIS_ANGLES)], axis=1)
_U_AXIS = 0
_V_AXIS = _AXIS_COUNT // 2
_NON_VERTICAL_AXES = np.arange(_AXIS_COUNT) != _V_AXIS
_BOUND_MARGIN = 0.01  # Pixels.
_UNBOUNDED = 1e9  # Pixels.


@dataclass(frozen=True, eq=False)
class Hits:
    """Intersections of rays with one model.

    Attributes:
        faces: (rays,), indices into the model's faces.
        barycentric_weights: (rays, 3), of each face's vertices.
    """

    faces: Ints
    barycentric_weights: Floats

    def interpolate_attribute(self, model: Model, vertex_values: Floats) -> Floats:
        """Return `vertex_values`, (vertices of `model`, channels), at the intersections, as (rays, channels)."""
        corner_values = vertex_values[model.faces[self.faces]]
        values: Floats = np.einsum("nk,nkc->nc", self.barycentric_weights.astype(float), corner_values)
        return values


@dataclass(frozen=True, eq=False)
class _ProjectedBody:
    """One body as seen by one camera in one frame.

    Attributes:
        instance_id: The body's index in the scene, plus 1.
        bvh: Its asset's acceleration structure.
        ray_origin: (3,), the camera's position in the asset's coordinates.
        ray_matrix: (3, 3), from (u, v, 1) to a direction in the asset's coordinates. The ray parameter is z-depth.
        lower_bounds: The minimum of its projection along each of `_BOUND_AXES`.
        upper_bounds: The maximum.
    """

    instance_id: int
    bvh: EmbreeScene
    ray_origin: Floats
    ray_matrix: Floats
    lower_bounds: Floats
    upper_bounds: Floats

    def update_depth_buffer(self, depth: Floats, instance_ids: Ints, indices: Ints, u: Floats, v: Floats) -> None:
        """Cast rays through (u, v), and write each hit that is nearer than `depth[indices]` to both flat buffers."""
        hit_depth = self.bvh.run(*self._make_rays(u, v), query="DISTANCE")
        is_nearer = hit_depth < depth[indices]
        nearer_indices = indices[is_nearer]
        depth[nearer_indices] = hit_depth[is_nearer]
        instance_ids[nearer_indices] = self.instance_id

    def find_hits(self, u: Floats, v: Floats) -> Hits:
        """Return the intersections of the rays through (u, v), all of which must hit the body."""
        intersection = self.bvh.run(*self._make_rays(u, v), output=True)
        second_weights = intersection["u"]
        third_weights = intersection["v"]
        first_weights = 1 - second_weights - third_weights
        return Hits(intersection["primID"], np.stack([first_weights, second_weights, third_weights], axis=1))

    def rasterize_bounds(self, width: int, height: int) -> tuple[Ints, Ints]:
        """Return the column and row indices of the pixels whose centres are inside the bounding polygon."""
        bounds = np.array([self.lower_bounds, self.upper_bounds])
        start_row, stop_row = _find_next_pixel(bounds[:, _V_AXIS], height)
        rows = np.arange(start_row, stop_row)

        # In the row at v, an axis (cos, sin) limits u to the values with lower <= u * cos + v * sin <= upper.
        cosines, sines = _BOUND_AXES[_NON_VERTICAL_AXES].T[..., None]
        u_limits = (bounds[:, _NON_VERTICAL_AXES, None] - sines * (rows + 0.5)) / cosines  # (2, axes, rows)
        start_columns = _find_next_pixel(u_limits.min(axis=0).max(axis=0), width)
        stop_columns = _find_next_pixel(u_limits.max(axis=0).min(axis=0), width)

        # This concatenates range(start, stop) of all rows, without a Python loop.
        pixel_counts = np.maximum(stop_columns - start_columns, 0)
        row_offsets = pixel_counts.cumsum() - pixel_counts
        columns = np.arange(pixel_counts.sum()) + np.repeat(start_columns - row_offsets, pixel_counts)
        return columns, np.repeat(rows, pixel_counts)

    def select_in_bounding_box(self, u: Floats, v: Floats) -> Ints:
        """Return the indices of the coordinates (u, v) inside the axis-aligned bounds. `u` must be sorted."""
        start, stop = np.searchsorted(u, (self.lower_bounds[_U_AXIS], self.upper_bounds[_U_AXIS]))
        candidates = v[start:stop]
        is_inside = (candidates >= self.lower_bounds[_V_AXIS]) & (candidates <= self.upper_bounds[_V_AXIS])
        indices: Ints = start + np.flatnonzero(is_inside)
        return indices

    def _make_rays(self, u: Floats, v: Floats) -> tuple[Floats, Floats]:
        """Return origins and directions, each (rays, 3), in the single precision that Embree takes."""
        directions = np.empty((len(u), 3), np.float32)
        for axis, (u_factor, v_factor, offset) in enumerate(self.ray_matrix.tolist()):
            directions[:, axis] = u_factor * u + v_factor * v + offset
        origins = np.broadcast_to(self.ray_origin.astype(np.float32), directions.shape)
        return origins, directions


def _find_next_pixel(coordinates: Floats, pixel_count: int) -> Ints:
    """Return the index of the first pixel whose centre is at or after each coordinate, from 0 to `pixel_count`."""
    indices: Ints = np.ceil(coordinates - 0.5).clip(0, pixel_count).astype(int)
    return indices


class View:
    """Casts rays from one camera in one frame. `RayCaster.get_view` creates it.

    Attributes:
        camera: The camera.
        frame: The frame index.
    """

    def __init__(self, camera: Camera, frame: int, bodies: Sequence[_ProjectedBody]) -> None:
        self.camera = camera
        self.frame = frame
        self._bodies = bodies

    def get_dome_depth(self, u: Floats, v: Floats) -> Floats:
        """Return the depth of the floor or wall at the image coordinates `u` and `v`, which are broadcast together."""
        ray_matrix = self.camera.get_ray_matrix(self.frame).tolist()
        x, y, z = (u_factor * u + (v_factor * v + offset) for u_factor, v_factor, offset in ray_matrix)
        return dome.compute_exit_distance(self.camera.get_position(self.frame), x, y, z)

    def cast_pixel_rays(self) -> tuple[Floats, Ints]:
        """Return the depth and the instance id at each pixel's centre, both (height, width)."""
        width, height = self.camera.size
        depth = self.get_dome_depth(*self.camera.get_pixel_centres()).ravel()
        instance_ids = np.full(depth.shape, BACKGROUND, np.uint16)
        for body in self._bodies:
            columns, rows = body.rasterize_bounds(width, height)
            body.update_depth_buffer(depth, instance_ids, rows * width + columns, columns + 0.5, rows + 0.5)
        return depth.reshape(height, width), instance_ids.reshape(height, width)

    def cast_rays(self, pixels: Floats) -> tuple[Floats, Ints]:
        """Return the depth and the instance id, both (rays,), at the image coordinates `pixels`, (rays, 2)."""
        # Sorted by u, the rays that may hit a body are found by binary search.
        order = np.argsort(pixels[:, 0])
        u, v = pixels[order].T.copy()
        depth = np.empty(len(order))
        depth[order] = self.get_dome_depth(u, v)
        instance_ids = np.full(len(order), BACKGROUND, np.uint16)
        for body in self._bodies:
            indices = body.select_in_bounding_box(u, v)
            body.update_depth_buffer(depth, instance_ids, order[indices], u[indices], v[indices])
        return depth, instance_ids

    def find_hits(self, u: Floats, v: Floats, instance_ids: Ints) -> Iterator[tuple[int, Ints, Hits]]:
        """Find where on their meshes rays hit the bodies.

        Args:
            u: (rays,), horizontal image coordinates.
            v: (rays,), vertical image coordinates.
            instance_ids: (rays,), as `cast_rays` returned them for these coordinates.

        Yields:
            For each body that was hit: its instance id, the indices of the rays that hit it, and their intersections.
        """
        for body in self._bodies:
            ray_indices = np.flatnonzero(instance_ids == body.instance_id)
            if len(ray_indices):
                yield body.instance_id, ray_indices, body.find_hits(u[ray_indices], v[ray_indices])

    def find_pixel_hits(self, instance_ids: Ints) -> Iterator[tuple[int, Ints, Hits]]:
        """Call `find_hits` for the pixel centres, in row-major order. `instance_ids` is from `cast_pixel_rays`."""
        u, v = np.broadcast_arrays(*self.camera.get_pixel_centres())
        return self.find_hits(u.astype(float).ravel(), v.astype(float).ravel(), instance_ids.ravel())


class RayCaster:
    """Casts rays against a scene's bodies.

    Rays are transformed to each asset's coordinates, so an asset's BVH is built once however its bodies move.

    Args:
        bodies: The scene's objects. Body i has the instance id i + 1.
        models: Their geometry.
    """

    def __init__(self, bodies: Sequence[Body], models: Models) -> None:
        self._bodies = bodies
        self._models = models
        self._bvhs = {asset: _build_bvh(model) for asset, model in models.items()}

    def get_view(self, camera: Camera, frame: int) -> View:
        """Return the view of `camera` at the frame index `frame`."""
        return View(camera, frame, list(self._project_bodies(camera, frame)))

    def _project_bodies(self, camera: Camera, frame: int) -> Iterator[_ProjectedBody]:
        camera_position = camera.get_position(frame)
        ray_matrix = camera.get_ray_matrix(frame)
        for instance_id, body in enumerate(self._bodies, start=1):
            hull_vertices = body.transform_to_world(self._models[body.asset].hull_vertices, frame)
            pixels, depth = camera.project(hull_vertices, frame)
            if depth.max() <= 0:
                continue  # The body is entirely behind the camera.
            if depth.min() > 0:
                axis_coordinates = _BOUND_AXES @ pixels.T
            else:
                # A body that crosses the camera's plane may cover any part of the image.
                axis_coordinates = np.tile([-_UNBOUNDED, _UNBOUNDED], (_AXIS_COUNT, 1))
            world_to_asset = body.poses[frame, :3, :3].T / body.scale
            yield _ProjectedBody(
                instance_id=instance_id,
                bvh=self._bvhs[body.asset],
                ray_origin=world_to_asset @ (camera_position - body.poses[frame, :3, 3]),
                ray_matrix=world_to_asset @ ray_matrix,
                lower_bounds=axis_coordinates.min(axis=1) - _BOUND_MARGIN,
                upper_bounds=axis_coordinates.max(axis=1) + _BOUND_MARGIN,
            )


def _build_bvh(model: Model) -> EmbreeScene:
    bvh = EmbreeScene(robust=True)
    TriangleMesh(bvh, model.vertices, model.faces)  # The constructor adds the mesh to `bvh`.
    return bvh
