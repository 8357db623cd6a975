"""The functions that the layer registry, `scene_specs.layers`, names. Each is a `LayerFunction`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from scipy.ndimage import find_objects

from mvkubric.common.arrays import Floats, Ints, normalize_vectors
from mvkubric.postprocess.format.trial_writer import write_objects
from mvkubric.postprocess.read.reader import Trial
from mvkubric.scene_specs import dome
from mvkubric.scene_specs.scene import BACKGROUND, Scene
from mvkubric.worker.assets.model import Models
from mvkubric.worker.labels.raycast import View
from mvkubric.worker.labels.visibility import ViewLabels

FLOOR_TOLERANCE = 1e-3  # Scene units. A background point below this height is on the floor, not the wall.


@dataclass(frozen=True, eq=False)
class LayerInputs:
    """What one view of one frame of a layer is computed from.

    Attributes:
        scene: The scene.
        models: The geometry of its bodies.
        view: The camera and frame.
        labels: That view's depth and instance ids.
    """

    scene: Scene
    models: Models
    view: View
    labels: ViewLabels

    def unproject_depth(self) -> Floats:
        """Return the world position of the surface at each pixel's centre, as (height, width, 3)."""
        camera = self.view.camera
        return camera.unproject(*camera.get_pixel_centres(), self.labels.depth, self.view.frame)


type LayerFunction = Callable[[LayerInputs], Floats | Ints]


class ClipFormat(Protocol):
    """Stores a layer in one file for the whole trial. Its values are an array of shape (frames, views, ...)."""

    def allocate_values(self, scene: Scene) -> Floats:
        """Return an uninitialized array for all frames and views of `scene`."""

    def read_values(self, trial: Trial) -> Floats:
        """Return the values that `trial` has stored."""

    def write_values(self, trial_directory: Path, scene: Scene, models: Models, values: Floats) -> None:
        """Write the layer's file in `trial_directory`, from the `values` of `scene`, whose geometry is `models`."""


def compute_segmentation(inputs: LayerInputs) -> Ints:
    """Return each pixel's instance id, as (height, width)."""
    return inputs.labels.instance_ids


def compute_forward_flow(inputs: LayerInputs) -> Floats:
    """Return the optical flow to the next frame, as (height, width, 2) pixels right and down. NaN is invalid."""
    return _compute_flow(inputs, target_frame=inputs.view.frame + 1)


def compute_backward_flow(inputs: LayerInputs) -> Floats:
    """Return the optical flow to the previous frame, as (height, width, 2) pixels right and down. NaN is invalid."""
    return _compute_flow(inputs, target_frame=inputs.view.frame - 1)


def _compute_flow(inputs: LayerInputs, target_frame: int) -> Floats:
    """Flow is invalid if `target_frame` is outside the clip, or the surface point is then behind the camera."""
    scene = inputs.scene
    view = inputs.view
    instance_ids = inputs.labels.instance_ids
    if not 0 <= target_frame < scene.frame_count:
        return np.full((*instance_ids.shape, 2), np.nan)

    body_transforms = [body.poses[target_frame] @ np.linalg.inv(body.poses[view.frame]) for body in scene.bodies]
    instance_transforms = np.array([np.eye(4), *body_transforms])
    on_body = instance_ids != BACKGROUND
    transforms = instance_transforms[instance_ids[on_body], :3]
    points = inputs.unproject_depth()
    points[on_body] = np.einsum("nij,nj->ni", transforms[..., :3], points[on_body]) + transforms[..., 3]

    target_pixels, target_depth = view.camera.project(points, target_frame)
    source_pixels = np.dstack(np.broadcast_arrays(*view.camera.get_pixel_centres()))
    flow: Floats = np.where((target_depth > 0)[..., None], target_pixels - source_pixels, np.nan)
    return flow


def compute_normals(inputs: LayerInputs) -> Floats:
    """Return unit shading normals in world coordinates, on each surface's visible side, as (height, width, 3)."""
    view = inputs.view
    instance_ids = inputs.labels.instance_ids
    camera_position = view.camera.get_position(view.frame)
    points = inputs.unproject_depth().reshape(-1, 3)
    wall_normals = (0, 0, dome.CENTRE_HEIGHT) - points
    normals = np.where(points[:, 2:] < FLOOR_TOLERANCE, (0, 0, 1), wall_normals)
    for instance_id, pixel_indices, hits in view.find_pixel_hits(instance_ids):
        body = inputs.scene.bodies[instance_id - 1]
        model = inputs.models[body.asset]
        asset_to_world = body.poses[view.frame, :3, :3].T  # Transposed, because it multiplies row vectors.
        first, second, third = model.vertices[model.faces[hits.faces].T]
        face_normals = np.cross(second - first, third - first) @ asset_to_world
        is_back_face = (face_normals * (camera_position - points[pixel_indices])).sum(axis=1) < 0
        shading_normals = hits.interpolate_attribute(model, model.normals) @ asset_to_world
        normals[pixel_indices] = shading_normals * np.where(is_back_face, -1, 1)[:, None]
    return normalize_vectors(normals).reshape(*instance_ids.shape, 3)


def compute_boxes_2d(inputs: LayerInputs) -> Floats:
    """Return the bounds of each body's visible pixels as (bodies, 4): left, top, right, bottom. NaN if it has none."""
    body_count = len(inputs.scene.bodies)
    boxes = np.full((body_count, 4), np.nan, np.float32)
    for body_index, slices in enumerate(find_objects(inputs.labels.instance_ids, body_count)):
        if slices is not None:
            rows, columns = slices
            boxes[body_index] = (columns.start, rows.start, columns.stop, rows.stop)
    return boxes


def compute_boxes_3d(scene: Scene, models: Models) -> Floats:
    """Return the world positions of the corners of each body's oriented bounding box, as (frames, bodies, 8, 3).

    Args:
        scene: The scene.
        models: The geometry of its bodies. A box is aligned with its asset's axes, and z varies fastest among corners.
    """
    takes_maximum = np.indices((2, 2, 2)).reshape(3, 8).T
    boxes = np.empty((scene.frame_count, len(scene.bodies), 8, 3))
    for body_index, body in enumerate(scene.bodies):
        hull_vertices = models[body.asset].hull_vertices
        corners = np.where(takes_maximum, hull_vertices.max(axis=0), hull_vertices.min(axis=0))
        boxes[:, body_index] = [body.transform_to_world(corners, frame) for frame in range(scene.frame_count)]
    return boxes


class ObjectsFormat:
    """The `ClipFormat` of `objects.npz`. Its values are 2D boxes, which the file has as (frames, bodies, views, 4)."""

    def allocate_values(self, scene: Scene) -> Floats:
        """Return an uninitialized array of shape (frames, views, bodies, 4)."""
        return np.empty((scene.frame_count, len(scene.cameras), len(scene.bodies), 4), np.float32)

    def read_values(self, trial: Trial) -> Floats:
        """Return `trial`'s 2D boxes, as (frames, views, bodies, 4)."""
        boxes: Floats = trial.objects()["boxes_2d"]
        return boxes.swapaxes(1, 2)

    def write_values(self, trial_directory: Path, scene: Scene, models: Models, values: Floats) -> None:
        """Write the 2D boxes `values` with the bodies' poses and 3D boxes. See `ClipFormat.write_values`."""
        write_objects(trial_directory, scene, compute_boxes_3d(scene, models), values.swapaxes(1, 2))


OBJECTS_FORMAT: ClipFormat = ObjectsFormat()
