"""A worker on a machine with an NVIDIA device node but no usable driver, through the command line."""

import subprocess

import pytest

from support.cli import get_cli_error, run_cli, run_generate

UNSHARE = ["unshare", "--mount", "--map-root-user"]
# Replaces /dev with the directory $0, which gets the basic devices and an empty file named nvidia0.
MOUNT_SCRIPT = """
mount -t tmpfs tmpfs "$0"
for name in null zero random urandom; do
    touch "$0/$name"
    mount --bind "/dev/$name" "$0/$name"
done
mkdir "$0/shm"
touch "$0/nvidia0"
mount --rbind "$0" /dev
exec "$@"
"""


@pytest.fixture
def namespace_prefix(tmp_path, monkeypatch):
    """A command prefix that runs a program in a private mount namespace with a /dev/nvidia0."""
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not create a mount namespace")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    device_directory = tmp_path / "dev"
    device_directory.mkdir()
    return [*UNSHARE, "sh", "-ec", MOUNT_SCRIPT, str(device_directory)]


def prepare_dataset(recipe, output_directory, engine):
    settings = ["--set=render.device=auto", f"--set=render.engine={engine}"]
    run_generate(recipe, output_directory, "--scenes=train=1", "--prepare-only", *settings)


@pytest.mark.parametrize("engine", ["matte", "cycles"])
def test_auto_device_stops_on_unusable_gpu(recipe, tmp_path, namespace_prefix, engine):
    output_directory = tmp_path / "out"
    prepare_dataset(recipe, output_directory, engine)
    error = get_cli_error("worker", output_directory, prefix=namespace_prefix)
    assert "render.device is auto" in error
    assert "CUDA driver" in error
    assert "render.device=cpu" in error
    assert "render.device is gpu" not in error
    assert not (output_directory / "train/1").exists()


def test_generate_stops_if_ray_finds_no_gpu(recipe, tmp_path, namespace_prefix):
    arguments = ["--out", tmp_path / "out", "--set=render.device=auto"]
    error = get_cli_error("generate", recipe, *arguments, prefix=namespace_prefix)
    assert "libnvidia-ml.so.1" in error
    assert "render.device=cpu" in error


def test_auto_device_uses_cpu_if_gpu_is_hidden(recipe, tmp_path, namespace_prefix):
    output_directory = tmp_path / "out"
    prepare_dataset(recipe, output_directory, "matte")
    result = run_cli("worker", output_directory, prefix=[*namespace_prefix, "env", "CUDA_VISIBLE_DEVICES="])
    assert result.returncode == 0, result.stderr
    assert (output_directory / "train/1/trial/metadata.yaml").is_file()
