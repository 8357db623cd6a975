"""`matte` names the cause and the remedy when a library is missing or a scene is unsupported."""

from dataclasses import replace

import numpy as np
import pytest

from mvkubric.scene_specs.scene import Light
from mvkubric.worker.render import RenderSettings
from support.rendering import run_render_process
from support.scenes import make_box, make_static_scene, make_test_camera


@pytest.fixture
def box_scene(tmp_path):
    return make_static_scene(tmp_path, [make_box((1, 1, 1), (0, 0, 3))], [make_test_camera((16, 16))])


def get_render_error(scene, assets, device, prefix=()):
    """Return the last line of the traceback of a render that must fail."""
    result = run_render_process(scene, assets, RenderSettings("matte", device, "draft", threads=1), prefix=prefix)
    assert result.returncode == 1, result.stderr.decode()
    return result.stderr.decode().splitlines()[-1]


def test_missing_llvm_error_names_version_and_path(box_scene, tmp_path):
    setting = f"DRJIT_LIBLLVM_PATH={tmp_path / 'libLLVM.so'}"
    error = get_render_error(*box_scene, "cpu", prefix=["env", setting])
    assert "MvkubricError" in error
    assert "LLVM 19" in error
    assert setting in error


def test_missing_cuda_driver_error_names_library(box_scene, tmp_path):
    library_path = tmp_path / "libcuda.so.1"
    error = get_render_error(*box_scene, "gpu", prefix=["env", f"DRJIT_LIBCUDA_PATH={library_path}"])
    assert "GpuUnavailableError: render.device is gpu" in error
    assert str(library_path) in error


def test_point_light_error_names_other_engine(box_scene):
    scene, assets = box_scene
    light = Light(kind="point", pose=tuple(np.eye(4).ravel()), colour=(1, 1, 1), power=1, shape=())
    error = get_render_error(replace(scene, lights=(light,)), assets, "cpu")
    assert "point light" in error
    assert "render.engine=cycles" in error
