"""Detection of an NVIDIA device, on file system trees that stand for each kind of machine."""

import pytest

from mvkubric.worker.devices import has_nvidia_device
from mvkubric.worker.render import GpuUnavailableError, RenderSettings, validate_cpu_fallback


def create_files(root_directory, paths):
    for path in paths:
        (root_directory / path).parent.mkdir(parents=True, exist_ok=True)
        (root_directory / path).touch()


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        pytest.param([], False, id="no_device"),
        pytest.param(["dev/nvidiactl", "dev/nvidia0"], True, id="host"),
        pytest.param(["dev/nvidiactl", "dev/nvidia13"], True, id="container_with_one_device"),
        pytest.param(["dev/nvidiactl", "dev/nvidia-uvm", "dev/nvidia-caps/nvidia-cap1"], False, id="driver_only"),
        pytest.param(["dev/dxg", "usr/lib/wsl/lib/libcuda.so.1"], True, id="wsl"),
        pytest.param(["dev/dxg", "usr/lib/wsl/drivers/nv_dispi.inf/libcuda.so.1.1"], True, id="wsl_container"),
        pytest.param(["dev/dxg", "usr/lib/wsl/lib/libd3d12.so"], False, id="wsl_with_other_vendor"),
        pytest.param(["usr/lib/wsl/lib/libcuda.so.1"], False, id="wsl_without_device"),
    ],
)
def test_has_nvidia_device_reads_device_nodes(tmp_path, monkeypatch, paths, expected):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    create_files(tmp_path, paths)
    assert has_nvidia_device(tmp_path) is expected


@pytest.mark.parametrize(
    ("visible_devices", "expected"),
    [
        ("0", True),
        ("2,3", True),
        ("1,-1", True),
        ("GPU-8932f937", True),
        ("MIG-8932f937", True),
        ("", False),
        ("-1", False),
        ("-1,0", False),
        ("NoDevFiles", False),
    ],
)
def test_has_nvidia_device_respects_cuda_visible_devices(tmp_path, monkeypatch, visible_devices, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    create_files(tmp_path, ["dev/nvidia0"])
    assert has_nvidia_device(tmp_path) is expected


def test_has_nvidia_device_counts_node_that_fails_to_open(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvidia0").symlink_to("missing")
    assert has_nvidia_device(tmp_path)


def test_gpu_error_names_setting_cause_and_remedies():
    with pytest.raises(GpuUnavailableError) as error:
        validate_cpu_fallback(RenderSettings("cycles", "gpu", "draft", 1), "the driver is too old")
    for phrase in (
        "render.device is gpu",
        "render.engine=cycles",
        "the driver is too old",
        "render.device=cpu",
        "NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics",
        "DRJIT_LIBCUDA_PATH",
        "DRJIT_LIBOPTIX_PATH",
    ):
        assert phrase in str(error.value)
