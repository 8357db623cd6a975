"""The engines conserve energy and agree with each other, and `matte`'s cached light matches newly computed light."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from trimesh.transformations import rotation_matrix, translation_matrix

from support.assets import make_sky
from support.rendering import compute_psnr, invert_filmic, render_views
from support.scenes import make_box, make_static_scene, make_test_camera

IMAGE_SIZE = (80, 64)
SUN_RADIANCE = 2500
NOISE_TEXTURE = np.random.default_rng(0).integers(20, 235, (8, 8, 3), np.uint8)


def make_rolling_box_scene(asset_directory, speed, frame_count):
    """Return a sunlit scene with a box at rest, and one that moves `speed` units and radians per frame."""
    meshes = [make_box((1.2, 1.2, 1.2), (0, 0, 0)), make_box((1, 1, 1), (0, 0, 0))]
    camera = make_test_camera(IMAGE_SIZE, (3, -7, 4), (0, 0, 0.5))
    scene, assets = make_static_scene(asset_directory, meshes, [camera], make_sky(SUN_RADIANCE), NOISE_TEXTURE)
    rolling_poses = [
        translation_matrix((-1.5 + speed * frame, 0, 1.3)) @ rotation_matrix(speed * frame, (0.3, 1, 0))
        for frame in range(frame_count)
    ]
    rolling_box = replace(scene.bodies[0], poses=np.array(rolling_poses))
    resting_box = replace(scene.bodies[1], poses=np.array([translation_matrix((1, 2, 0.5))] * frame_count))
    static_camera = replace(camera, extrinsics=np.repeat(camera.extrinsics, frame_count, axis=0))
    return replace(scene, bodies=(rolling_box, resting_box), cameras=(static_camera,)), assets


@pytest.mark.parametrize("engine", ["matte", "cycles"])
def test_render_passes_white_furnace(tmp_path, engine):
    """With every albedo 1 under a uniform sky, no light is lost, so every surface is as bright as the sky."""
    sphere = trimesh.creation.icosphere(3, 1).apply_translation((0, 0, 4))
    # The floor's albedo is the sky's radiance, so that must be at least 1. Level 208 is far from a rounding boundary.
    uniform_sky = np.full((16, 32, 3), invert_filmic(208), np.float32)
    camera = make_test_camera((48, 48), target=(0, 0, 4))
    scene, assets = make_static_scene(tmp_path, [sphere], [camera], uniform_sky)
    (image,) = render_views(scene, assets, engine)
    sky_level = image[5:11].mean()
    sphere_level = image[19:29, 19:29].mean()
    floor_level = image[38:44].mean()
    assert sky_level == pytest.approx(208, abs=0.7)
    assert sphere_level == pytest.approx(sky_level, abs=0.7)
    assert floor_level == pytest.approx(sky_level, abs=0.7)


@pytest.mark.parametrize("sun_radiance", [0, SUN_RADIANCE])
def test_matte_converges_to_cycles(tmp_path, sun_radiance):
    meshes = [
        make_box((2, 1.2, 1.5), (-1, 0.5, 0.75)),
        trimesh.creation.icosphere(3, 0.8).apply_translation((1.1, -0.4, 0.8)),
        trimesh.creation.torus(0.9, 0.25).apply_translation((0.3, 0.4, 2.4)),
    ]
    cameras = [
        make_test_camera(IMAGE_SIZE, (3, -6, 2), (0, 0, 1.2)),
        make_test_camera(IMAGE_SIZE, (-3, 3, 7), (0, 0, 0)),
    ]
    scene, assets = make_static_scene(tmp_path, meshes, cameras, make_sky(sun_radiance), NOISE_TEXTURE)
    expected = render_views(scene, assets, "cycles", "reference")
    assert compute_psnr(render_views(scene, assets, "matte", "reference"), expected) > 46
    assert compute_psnr(render_views(scene, assets, "matte", "standard"), expected) > 41


@pytest.mark.slow
def test_kubric_matches_cycles(tmp_path):
    box = make_box((2, 1.2, 1.5), (-1, 0.5, 0.75))
    camera = make_test_camera(IMAGE_SIZE, (3, -6, 2), (0, 0, 1.2))
    scene, assets = make_static_scene(tmp_path, [box], [camera], make_sky(SUN_RADIANCE), NOISE_TEXTURE)
    assert compute_psnr(render_views(scene, assets, "kubric"), render_views(scene, assets, "cycles")) > 45


def test_matte_matches_cycles_for_blurred_body_and_shadow(tmp_path):
    sharp_scene, assets = make_rolling_box_scene(tmp_path, speed=0.5, frame_count=3)
    blurred_scene = replace(sharp_scene, shutter=1)
    expected = render_views(blurred_scene, assets, "cycles", "reference", frames=[1])
    blurred_psnr = compute_psnr(render_views(blurred_scene, assets, "matte", frames=[1]), expected)
    sharp_psnr = compute_psnr(render_views(sharp_scene, assets, "matte", frames=[1]), expected)
    assert blurred_psnr > 41
    assert blurred_psnr > sharp_psnr + 5


def test_cached_irradiance_matches_new_renderer_after_slow_motion(tmp_path):
    scene, assets = make_rolling_box_scene(tmp_path, speed=0.015, frame_count=60)
    cached = render_views(scene, assets, "matte", frames=range(60))[-1]
    (expected,) = render_views(scene, assets, "matte", frames=[59])
    assert compute_psnr(cached, expected) > 55
    assert abs(cached - expected).max() <= 4


def test_light_by_view_matches_shared_light_and_ignores_other_cameras(tmp_path):
    frames = range(6)
    scene, assets = make_rolling_box_scene(tmp_path, speed=0.5, frame_count=len(frames))
    rolling_box, resting_box = scene.bodies
    (static_camera,) = scene.cameras
    orbit = [make_test_camera(IMAGE_SIZE, (7 * np.sin(frame), -7 * np.cos(frame), 4), (0, 0, 0.5)) for frame in frames]
    orbiting_camera = replace(static_camera, extrinsics=np.concatenate([camera.extrinsics for camera in orbit]))
    # The box stops in frame 2, so the orbiting camera later sees sides that it has not seen since the box moved.
    stopping_box = replace(rolling_box, poses=rolling_box.poses[[0, 1, 2, 2, 2, 2]])
    scene = replace(scene, bodies=(stopping_box, resting_box), cameras=(orbiting_camera, static_camera))

    shared = render_views(scene, assets, "matte", frames=frames, light="shared")
    by_view = render_views(scene, assets, "matte", frames=frames, light="by_view")
    assert min(map(compute_psnr, by_view, shared, strict=True)) > 55

    one_camera_scene = replace(scene, cameras=(static_camera,))
    one_camera_images = render_views(one_camera_scene, assets, "matte", frames=frames, light="by_view")
    assert np.array_equal(one_camera_images, by_view[1::2])
