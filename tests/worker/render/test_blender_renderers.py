"""What is particular to the engines that run in a Blender process."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest
import trimesh

from mvkubric.common.stage_timer import StageTimer
from mvkubric.worker import render
from mvkubric.worker.render import GpuUnavailableError, RenderSettings, open_renderer
from support.scenes import make_static_scene, make_test_camera

IMAGE_WIDTH = 96
CAMERA_DISTANCE = 8


@pytest.fixture
def ball_scene(tmp_path):
    """A black ball at the image centre against a uniform sky, with its assets."""
    ball = trimesh.creation.icosphere(3, 0.5).apply_translation((0, 0, 20))
    camera = make_test_camera((IMAGE_WIDTH, 32), (0, -CAMERA_DISTANCE, 20), (0, 0, 20))
    sky = np.full((16, 32, 3), 0.5, np.float32)
    return make_static_scene(tmp_path, [ball], [camera], sky, np.zeros((1, 1, 3), np.uint8))


def list_blender_processes():
    return [child for child in psutil.Process().children() if "CyclesService" in child.cmdline()]


def test_one_process_renders_a_scene_and_its_cpu_time_is_counted(ball_scene):
    timer = StageTimer()
    with closing(open_renderer(*ball_scene, RenderSettings("cycles", "cpu", "draft", 1), timer)) as renderer:
        (blender,) = list_blender_processes()
        images = [renderer.render_image(0, 0) for _ in range(2)]
        assert list_blender_processes() == [blender]
        assert sum(timer.seconds.values()) == pytest.approx(sum(blender.cpu_times()[:2]), rel=0.3)
    assert list_blender_processes() == []
    assert images[0].shape == (32, IMAGE_WIDTH, 4)
    np.testing.assert_array_equal(*images)


@pytest.mark.parametrize("device", ["auto", "gpu"])
def test_cycles_names_the_cause_when_an_nvidia_device_is_unusable(ball_scene, tmp_path, monkeypatch, device):
    (tmp_path / "libcuda.so.1").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setattr(render, "has_nvidia_device", lambda: True)
    with pytest.raises(GpuUnavailableError, match=r"cannot load the CUDA driver .*libcuda\.so\.1.*render\.device=cpu"):
        open_renderer(*ball_scene, RenderSettings("cycles", device, "draft", 1), StageTimer())
    assert list_blender_processes() == []


@pytest.mark.slow
def test_kubric_blurs_along_the_motion_and_keeps_the_centre(ball_scene):
    scene, assets = ball_scene
    poses = np.array([trimesh.transformations.translation_matrix((x, 0, 0)) for x in (-1, 0, 1)])
    camera = replace(scene.cameras[0], extrinsics=np.repeat(scene.cameras[0].extrinsics, 3, axis=0))
    scene = replace(scene, bodies=(replace(scene.bodies[0], poses=poses),), cameras=(camera,))
    extents = []
    for shutter in (0, 0.5):
        settings = RenderSettings("kubric", "cpu", "draft", 2)
        with closing(open_renderer(replace(scene, shutter=shutter), assets, settings, StageTimer())) as renderer:
            image = renderer.render_image(1, 0)[..., 1]
        rows, columns = np.nonzero(image < np.median(image) - 4)
        assert columns.mean() + 0.5 == pytest.approx(IMAGE_WIDTH / 2, abs=1)
        extents.append((np.ptp(columns), np.ptp(rows)))
    added_width, added_height = np.subtract(extents[1], extents[0])
    pixels_per_frame = IMAGE_WIDTH / CAMERA_DISTANCE
    assert 0.25 * pixels_per_frame < added_width <= pixels_per_frame
    assert abs(added_height) <= 2
