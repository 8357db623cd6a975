"""Poses of bodies and cameras during a frame's exposure, for motion blur."""

import numpy as np
from scipy.spatial.transform import Rotation

from mvkubric.common.arrays import Floats
from mvkubric.scene_specs.cameras.poses import make_rigid_transforms
from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.scene_specs.scene import Body

# The times at which poses are sampled, as fractions of the exposure time, relative to the frame's timestamp.
# Renderers interpolate linearly between them.
SHUTTER_OFFSETS: Floats = np.linspace(-0.5, 0.5, 9)


def interpolate_poses(poses: Floats, indices: Floats) -> Floats:
    """Interpolate rigid transforms: positions linearly, and rotations at a constant angular velocity.

    Args:
        poses: (pose_count, 4, 4).
        indices: Fractional indices into `poses`, of any shape. Those outside its range are extrapolated.

    Returns:
        (*indices.shape, 4, 4).
    """
    last_index = len(poses) - 1
    start_indices = np.clip(np.floor(indices.ravel()), 0, max(last_index - 1, 0)).astype(int)
    start_poses = poses[start_indices]
    end_poses = poses[np.minimum(start_indices + 1, last_index)]
    fractions = (indices.ravel() - start_indices)[:, None]

    start_rotations = start_poses[:, :3, :3]
    relative_rotations = end_poses[:, :3, :3] @ start_rotations.transpose(0, 2, 1)
    rotation_vectors = Rotation.from_matrix(relative_rotations).as_rotvec()
    rotations = Rotation.from_rotvec(fractions * rotation_vectors).as_matrix() @ start_rotations
    positions = start_poses[:, :3, 3] + fractions * (end_poses - start_poses)[:, :3, 3]
    return make_rigid_transforms(rotations, positions).reshape(*indices.shape, 4, 4)


def get_body_shutter_poses(body: Body, frame: int, shutter: float) -> Floats:
    """Return a body's pose at each of `SHUTTER_OFFSETS`, as (offsets, 4, 4).

    Args:
        body: If it has no `shutter_poses` from its simulation, its per-frame poses are interpolated.
        frame: The frame index.
        shutter: The exposure time in frames.
    """
    if body.shutter_poses is None:
        return interpolate_poses(body.poses, shutter * SHUTTER_OFFSETS + float(frame))
    poses: Floats = body.shutter_poses[frame]
    return poses


def get_shutter_camera(camera: Camera, frame: int, shutter: float) -> Camera:
    """Return a camera whose frame i is `camera` at `SHUTTER_OFFSETS[i]`.

    Args:
        camera: A camera with extrinsics for each frame of the clip.
        frame: The frame index.
        shutter: The exposure time in frames, at most 2.
    """
    # Only the frames that the exposure can reach are inverted, so the cost does not grow with the clip's length.
    first_frame = max(frame - 2, 0)
    camera_to_world = np.linalg.inv(camera.extrinsics[first_frame : frame + 3])
    poses = interpolate_poses(camera_to_world, shutter * SHUTTER_OFFSETS + float(frame - first_frame))
    return Camera(camera.size, camera.intrinsics, np.linalg.inv(poses))
