"""Crashes, signals and full disks on one machine."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import mvkubric
from support.cli import MVKUBRIC, get_cli_error, run_cli, run_generate
from support.files import hash_files
from support.network import needs_root
from support.processes import find_marked_processes, find_scene_workers, wait_until

SCENES = "test=1,train=2-3"
# Runs the statement in argv[2], and kills the process just before its Nth change to a name on disk.
KILLING_SCRIPT = """
import itertools, os, sys
step_counter = itertools.count()

def kill_at_step(event, arguments):
    changes_name = event == "os.rename" or event in ("os.remove", "os.rmdir") and os.path.isabs(arguments[0])
    if changes_name and next(step_counter) == int(sys.argv[1]):
        os.kill(os.getpid(), 9)

sys.addaudithook(kill_at_step)
exec(sys.argv[2])
os._exit(0)
"""
GENERATE_SCENE = """
import mvkubric
from mvkubric.worker.generate_scene import generate_scene
from mvkubric.worker.jobs import SceneJob
recipe = mvkubric.load_recipe(sys.argv[4])
generate_scene(SceneJob(root=sys.argv[3], recipe=recipe, engine="matte", device="auto", key=("train", 3), threads=1))
"""


def run_until_step(step, statement, *arguments):
    """Return whether the process was killed, and did not finish first."""
    status = subprocess.run([sys.executable, "-c", KILLING_SCRIPT, str(step), statement, *arguments]).returncode
    assert status in (0, -signal.SIGKILL)
    return status != 0


def assert_published_files_are_complete(root, expected_root):
    for trial in root.glob("[!.]*/*/trial"):
        pattern = f"{trial.relative_to(root)}/**/*"
        assert hash_files(root, pattern) == hash_files(expected_root, pattern)
    for shard in root.glob("data/[!.]*.tar"):
        assert shard.read_bytes() == (expected_root / "data" / shard.name).read_bytes()


def resize_file_system(mount_point, size):
    subprocess.run(["mount", "-o", f"remount,size={size}", mount_point], check=True)


@pytest.mark.slow
def test_kill_at_each_step_of_packing_loses_nothing(dataset, tmp_path):
    for step in itertools.count():
        root = shutil.copytree(dataset, tmp_path / str(step), ignore=shutil.ignore_patterns("data", "index.csv"))
        (root / "SHA256SUMS").unlink()
        was_killed = run_until_step(step, "import mvkubric; mvkubric.pack(sys.argv[3], keep='shards')", root)
        assert_published_files_are_complete(root, dataset)
        assert mvkubric.status(root).done == 3
        mvkubric.pack(root, keep="both")
        assert hash_files(root, "**/*") == hash_files(dataset, "**/*")
        if not was_killed:
            break
    assert step > 10


@pytest.mark.slow
def test_kill_at_each_step_of_publishing_leaves_complete_trial_or_none(recipe, dataset, tmp_path):
    root = shutil.copytree(dataset, tmp_path / "out", ignore=shutil.ignore_patterns("data"))
    missing_scenes = set()
    for step in itertools.count():
        shutil.rmtree(root / "train/3", ignore_errors=True)
        if not run_until_step(step, GENERATE_SCENE, root, recipe):
            break
        assert_published_files_are_complete(root, dataset)
        missing_scenes.add(mvkubric.status(root).missing)
    assert missing_scenes == {"train=3", ""}
    mvkubric.pack(root)
    assert hash_files(root, "**/*") == hash_files(dataset, "**/*")
    assert not list((root / ".mvkubric/drafts").iterdir())


@pytest.mark.slow
@needs_root
def test_full_disk_error_names_path_and_next_run_completes(recipe, dataset, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "small", tmp_path], check=True)
    try:
        error = get_cli_error("generate", recipe, "--out", tmp_path, "--scenes", SCENES)
        assert error.startswith(f"error: {tmp_path}/")
        assert "No space left" in error
        assert_published_files_are_complete(tmp_path, dataset)
        resize_file_system(tmp_path, "50m")
        run_generate(recipe, tmp_path, "--scenes", SCENES, "--keep", "trials")

        resize_file_system(tmp_path, shutil.disk_usage(tmp_path).used + 30_000)
        assert "test-000001-000001.tar: No space left" in get_cli_error("pack", tmp_path, "--keep", "shards")
        assert hash_files(tmp_path) == hash_files(dataset)
        assert not list(tmp_path.glob("data/*.tar"))
        resize_file_system(tmp_path, "50m")
        run_generate(recipe, tmp_path, "--scenes", SCENES, "--keep", "both")
        assert hash_files(tmp_path, "**/*") == hash_files(dataset, "**/*")
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopped_driver_leaves_no_process(recipe, tmp_path, signal_number):
    command = [MVKUBRIC, "generate", recipe, "--out", tmp_path, "--scenes", "train=1-9", "--set", "frames=5000"]
    environment = os.environ | {"MVKUBRIC_TEST_MARK": str(tmp_path)}
    # A shell hands a background job its SIGINT ignored.
    driver = subprocess.Popen(["env", "--default-signal", *command], env=environment)
    wait_until(lambda: find_scene_workers(tmp_path))
    homes = {Path(process.info["environ"].get("HOME", "/")) for process in find_marked_processes(tmp_path)}
    (ray_home,) = (home for home in homes if home.match("/tmp/mvk*"))
    assert mvkubric.status(tmp_path).running
    assert "another run" in get_cli_error("generate", recipe, "--out", tmp_path)
    driver.send_signal(signal_number)
    assert driver.wait(60) != 0
    wait_until(lambda: not find_marked_processes(tmp_path), 60)
    assert not ray_home.exists()
    if signal_number == signal.SIGKILL:
        assert not mvkubric.status(tmp_path).running
    else:  # No scene was generated, so nothing is left that would refuse a corrected recipe.
        assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_scene_that_keeps_crashing_is_logged_while_others_are_generated(recipe, tmp_path):
    command = [MVKUBRIC, "generate", recipe, "--out", tmp_path, "--scenes", "train=1-3"]
    driver = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    def crash_second_scene():
        for worker in find_scene_workers(tmp_path):
            with suppress(psutil.Error):
                if any("/train-2-" in file.path for file in worker.open_files()):
                    worker.send_signal(signal.SIGSEGV)
        return driver.poll() is not None

    wait_until(crash_second_scene)
    errors = driver.stderr.read()
    assert driver.returncode == 1
    assert errors.count("retrying") == 2
    assert "Missing: train=2." in errors
    assert "train/2: killed by SIGSEGV" in run_cli("status", tmp_path).stdout
    assert "Segmentation fault" in (tmp_path / ".mvkubric/failed/train-2.log").read_text()
    assert not list((tmp_path / ".mvkubric/drafts").iterdir())


@pytest.mark.slow
def test_peak_memory_barely_grows_with_frame_count(recipe, tmp_path):
    peak_bytes = []
    for frame_count in (24, 120):
        overrides = {"frames": frame_count, "fps": 60, "resolution": 512, "cameras.count": 1}
        generation = mvkubric.generate(recipe, tmp_path / str(frame_count), overrides=overrides, keep="trials")
        peak_bytes += [result.peak_bytes for result in generation.made.values()]
    assert peak_bytes[1] < 1.25 * peak_bytes[0]


def test_workers_stay_within_affinity_mask(recipe, tmp_path):
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    assert "1 at a time" in run_generate(recipe, tmp_path, "--scenes", "train=1-2", prefix=one_core).stderr
