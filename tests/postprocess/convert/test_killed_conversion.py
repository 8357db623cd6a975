"""The worker processes of a conversion exit when its command is killed."""

import os
import shutil
import subprocess

import pytest

from support.cli import MVKUBRIC
from support.processes import find_marked_processes, wait_until

TRIAL_COUNT = 150


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core runs jobs in the calling process")
@pytest.mark.parametrize(
    ("arguments", "output_pattern"),
    [(["subset", "--cameras=0"], "train/*"), (["export", "--format=tapvid3d"], "[!.]*/*.npz")],
    ids=["subset", "export"],
)
def test_workers_exit_after_command_is_killed(format1, tmp_path, arguments, output_pattern):
    source = tmp_path / "source"
    for scene_id in range(1, TRIAL_COUNT + 1):
        shutil.copytree(format1 / "dataset/train/2", source / f"train/{scene_id}", copy_function=os.link)
    output_directory = tmp_path / "out"
    environment = os.environ | {"MVKUBRIC_TEST_MARK": str(tmp_path)}
    with subprocess.Popen([MVKUBRIC, *arguments, source, "--out", output_directory], env=environment) as command:
        try:
            wait_until(lambda: any(output_directory.glob(output_pattern)) or command.poll() is not None)
            assert len(find_marked_processes(tmp_path)) > 2
        finally:
            command.kill()
    try:
        wait_until(lambda: not find_marked_processes(tmp_path), 20)
    finally:
        for process in find_marked_processes(tmp_path):
            process.kill()
