"""The real image, in Podman. BASE_IMAGE replaces the Dockerfile's base where there is no registry."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

from mvkubric.cluster.launch.container import Container, build_container_command
from support.card import assert_trial_matches_card
from support.cli import MVKUBRIC, get_cli_error, run_generate
from support.files import ROOT, hash_files
from support.processes import find_scene_workers, wait_until

needs_podman = pytest.mark.skipif(not shutil.which("podman"), reason="Podman is not installed")


def run_podman(*arguments):
    result = subprocess.run(["podman", *map(str, arguments)], capture_output=True, text=True, timeout=1200)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_image(target):
    base = [f"--build-arg=BASE_IMAGE={os.environ['BASE_IMAGE']}"] if "BASE_IMAGE" in os.environ else []
    tag = f"localhost/mvkubric-test:{target}"
    run_podman("build", *base, "--file", ROOT / "docker/Dockerfile", "--target", target, "--tag", tag, ROOT)
    return tag


def list_kernel_times(kernel_cache):
    return {path: path.stat().st_mtime_ns for path in kernel_cache.rglob("*.o.lz4")}


@pytest.fixture(scope="module")
def image():
    return build_image("default")


@pytest.mark.slow
@needs_podman
def test_containers_give_native_labels_and_share_kernel_cache(image, recipe, dataset, tmp_path):
    root = tmp_path / "out, é"
    kernels = tmp_path / "kernels"
    environment = os.environ | {"MVKUBRIC_CACHE": str(tmp_path / "empty"), "MVKUBRIC_KERNEL_CACHE": str(kernels)}
    first_run = run_generate(recipe, root, "--scenes", "test=1", "--image", image, env=environment)
    assert "Rendering with matte" in first_run.stderr
    kernel_times = list_kernel_times(kernels)
    run_generate(recipe, root, "--scenes", "test=1,train=2-3", "--image", image, env=environment)
    assert hash_files(root, "*/*/trial/depth/*/*") == hash_files(dataset, "*/*/trial/depth/*/*")
    # By content, since Python's patch releases write a zip's headers differently.
    for file in dataset.rglob("*.npz"):
        np.testing.assert_equal(dict(np.load(root / file.relative_to(dataset))), dict(np.load(file)))
    assert kernel_times and kernel_times == list_kernel_times(kernels)
    assert {path.stat().st_uid for path in root.rglob("*")} == {os.getuid()}


@pytest.mark.slow
@needs_podman
def test_image_runs_read_only_as_any_user_without_home_or_network(image):
    settings = json.loads(run_podman("inspect", image))[0]["Config"]["Env"]
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics" in settings
    assert any(re.match("LD_LIBRARY_PATH=.*/usr/local/nvidia/lib64", setting) for setting in settings)
    small_scene_arguments = (
        "--scenes",
        "train=1",
        "--set",
        "resolution=32",
        "--set",
        "frames=3",
        "--set",
        "render.engine=matte",
    )
    restrictions = ("--rm", "--read-only", "--tmpfs=/tmp", "--network=none", "--user=54321:54321", "--cap-drop=all")
    assert "generated 1." in run_podman(
        "run", *restrictions, image, "mvkubric", "generate", "demo", "--out", "/tmp/out", *small_scene_arguments
    )


@pytest.mark.slow
@needs_podman
def test_killed_driver_and_timeout_leave_no_container(image, recipe, tmp_path):
    long_run_arguments = ("generate", recipe, "--out", tmp_path, "--set", "frames=5000", "--image", image)
    driver = subprocess.Popen([MVKUBRIC, *long_run_arguments])
    wait_until(lambda: find_scene_workers(tmp_path))
    driver.kill()
    driver.wait()
    wait_until(lambda: not run_podman("ps", "--all", "--quiet", "--filter=name=mvkubric-"), 60)
    assert "timed out after 2 s" in get_cli_error(*long_run_arguments, "--timeout", 2)
    assert not run_podman("ps", "--all", "--quiet", "--filter=name=mvkubric-") and not find_scene_workers(tmp_path)


@pytest.mark.slow
@needs_podman
def test_classic_preset_runs_in_kubric_image(recipe, dataset, tmp_path):
    values = yaml.safe_load(recipe.read_text()) | {"extends": "mv-kubric-classic"}
    classic = recipe.with_name("classic.yaml")
    classic.write_text(yaml.safe_dump(values))
    run_generate(classic, tmp_path, "--scenes", "train=2", "--image", build_image("kubric"))
    trial = tmp_path / "train/2/trial"
    assert_trial_matches_card(trial)
    metadata = yaml.safe_load((trial / "metadata.yaml").read_text())
    points = np.load(trial / "surface_points.npz")
    assert (metadata["provenance"]["engine"], metadata["visibility_rule"]) == ("kubric", "kubric")
    assert np.array_equal(np.load(trial / "pose3d.npz")["vis"][0], points["vis_kubric"][:, points["moving_indices"]])
    assert hash_files(tmp_path, "train/2/trial/depth/*/*").items() <= hash_files(dataset).items()


@pytest.mark.parametrize(
    ("runtime", "device"),
    [("podman", "--device=nvidia.com/gpu=3"), ("docker", "--gpus=device=3"), ("apptainer", "CUDA_VISIBLE_DEVICES=3")],
)
def test_container_gets_one_gpu_or_none(runtime, device):
    def build_command(gpu):
        return build_container_command(
            Container(image="image", runtime=runtime), "name", {Path("/a"): False}, {}, 2, gpu
        )

    assert device in build_command("3") and "--mount=type=bind,source=/a,destination=/a,ro" in build_command("3")
    assert "CUDA_VISIBLE_DEVICES=" in build_command(None)
    assert not any(argument.startswith(("--nv", "--gpus", "--device")) for argument in build_command(None))


@pytest.mark.parametrize("runtime", ["podman", "docker", "apptainer"])
def test_container_gets_driver_library_paths(runtime, monkeypatch):
    monkeypatch.setenv("DRJIT_LIBCUDA_PATH", "/usr/local/nvidia/lib64/libcuda.so.1")
    monkeypatch.setenv("DRJIT_LIBOPTIX_PATH", "/usr/local/nvidia/lib64/libnvoptix.so.1")
    command = build_container_command(Container(image="image", runtime=runtime), "name", {}, {}, 2, "0")
    assert "DRJIT_LIBCUDA_PATH=/usr/local/nvidia/lib64/libcuda.so.1" in command
    assert "DRJIT_LIBOPTIX_PATH=/usr/local/nvidia/lib64/libnvoptix.so.1" in command
