"""Small cameras, meshes and scenes for the tests of labels and renderers."""

import imagecodecs
import numpy as np
import trimesh

from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.scene_specs.scene import AssetRef, Body, Scene, SurfacePoints
from mvkubric.worker.assets.model import MeshPart, Model, SceneAssets, write_model
from support.assets import make_sky

TYPICAL_CAMERA_DISTANCE = 6


def make_test_camera(size, position=(0, -6, 3), target=(0, 0, 3), focal=None, centre=None):
    """Return a one-frame camera, built from the dataset card's conventions and not with the project's own helpers.

    Args:
        size: The width and height, in pixels.
        position: The camera's world position.
        target: The world point on its optical axis.
        focal: The focal lengths (fx, fy) in pixels. By default, both equal the longer side.
        centre: The principal point (cx, cy) in pixels. By default, the centre of the image.
    """
    forward = np.subtract(target, position) / np.linalg.norm(np.subtract(target, position))
    right = np.cross(forward, (0, 0, 1)) / np.linalg.norm(np.cross(forward, (0, 0, 1)))
    down = np.cross(forward, right)
    extrinsics = np.eye(4)
    extrinsics[:3, :3] = right, down, forward
    extrinsics[:3, 3] = -extrinsics[:3, :3] @ position
    fx, fy = focal or (max(size), max(size))
    cx, cy = centre or np.divide(size, 2)
    return Camera(size, np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]]), extrinsics[None])


# A `cameras.calibration` for 64 x 48 pixels. Like a real one, it has unequal focal lengths, off-centre principal points
# and four decimals.
CALIBRATION = [
    {"intrinsics": camera.intrinsics.tolist(), "extrinsics": camera.extrinsics[0, :3].round(4).tolist()}
    for camera in (
        make_test_camera((64, 48), (1, -9, 5), (0, 0, 2), focal=(70, 58), centre=(27.3, 28.1)),
        make_test_camera((64, 48), (7, -6, 4), (0, 0, 2), focal=(51, 53), centre=(36.8, 21.4)),
    )
]


def make_static_scene(asset_directory, meshes, cameras, hdri=None, texture=None):
    """Return a one-frame `Scene` without tracked points, and its `SceneAssets`.

    Args:
        asset_directory: An existing directory for the models and the HDRI.
        meshes: One trimesh mesh per body, in world coordinates.
        cameras: One-frame cameras. The first determines the scene's pixel size.
        hdri: Linear radiance, float32 of shape (height, width, 3). By default, `make_sky()`.
        texture: Every body's sRGB texture, uint8 of shape (height, width, 3). By default, white.
    """
    if hdri is None:
        hdri = make_sky()
    if texture is None:
        texture = np.full((1, 1, 3), 255, np.uint8)
    hdri_path = asset_directory / "sky.hdr"
    hdri_path.write_bytes(imagecodecs.rgbe_encode(hdri))
    models = {
        AssetRef(f"model{index}", ""): _create_model(asset_directory / f"model{index}", mesh, texture)
        for index, mesh in enumerate(meshes)
    }
    scene = Scene(
        seed=0,
        id=1,
        redraws=(),
        fps=12,
        pixel_size=TYPICAL_CAMERA_DISTANCE / cameras[0].intrinsics[0, 0],
        hdri=AssetRef("sky", ""),
        bodies=tuple(Body(asset, scale=1.0, thrown=False, poses=np.eye(4)[None]) for asset in models),
        cameras=tuple(cameras),
        points=SurfacePoints(np.zeros(0, int), np.zeros((0, 3))),
    )
    return scene, SceneAssets(models, hdri_path)


def make_box(size, centre):
    """Return an axis-aligned trimesh box with the side lengths `size` around the point `centre`."""
    return trimesh.creation.box(size).apply_translation(centre)


def _create_model(model_directory, mesh, texture):
    model_directory.mkdir()
    # An oblique projection, so that the texture varies across every face of a box.
    uv = 0.3 * (mesh.vertices[:, :2] + mesh.vertices[:, 2:] * (1, -1))
    write_model(model_directory, [MeshPart(mesh.vertices, mesh.faces, uv, texture)], [np.array(mesh.vertices)], 1)
    return Model.load(model_directory)
