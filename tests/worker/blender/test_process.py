"""The life cycle and the errors of a real Blender process."""

import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from mvkubric import MvkubricError
from mvkubric.worker.blender.process import BlenderCrashError, BlenderProcess
from support.processes import wait_until

SERVICE = ("cycles", "cycles_engine", "CyclesService")
# Starts a render that would take hours.
PARENT_PROGRAM = f"""
import numpy as np
from mvkubric.worker.blender.environment import ensure_blender_data
from mvkubric.worker.blender.process import BlenderProcess
from mvkubric.worker.blender.program.records import CameraData, CyclesSettings, DomeData, SceneData

blender = BlenderProcess(*{SERVICE})
dome = DomeData(str(ensure_blender_data() / "studiolights/world/city.exr"), 40, 5)
blender.call_method("load_scene", SceneData(dome, (), (), (), 1, 0))
blender.get_result(str, "configure_cycles", CyclesSettings(False, 1, 100_000, 0, False))
print(blender.pid, blender.cpu_seconds, flush=True)
camera = CameraData((512, 512), (1, 1), 1, (0, 0))
blender.call_method("render_to_file", camera, np.eye(4), str(blender.scratch_directory / "image.tga"))
"""


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def test_close_waits_for_blender_and_removes_its_files():
    start_seconds = get_child_cpu_seconds()
    blender = BlenderProcess(*SERVICE)
    blender.close()
    assert not psutil.pid_exists(blender.pid)
    assert not blender.scratch_directory.exists()
    assert get_child_cpu_seconds() - start_seconds >= blender.cpu_seconds > 0.05


def test_blender_exits_when_its_parent_is_killed_during_a_render(tmp_path):
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", PARENT_PROGRAM], env=variables, stdout=subprocess.PIPE) as parent:
        try:
            pid, idle_seconds = parent.stdout.readline().split()
            blender = psutil.Process(int(pid))
            wait_until(lambda: sum(blender.cpu_times()[:2]) > float(idle_seconds) + 2)
        finally:
            parent.kill()
    try:
        wait_until(lambda: has_exited(blender), 20)
    finally:
        if not has_exited(blender):
            blender.kill()


def test_exception_in_blender_is_a_retryable_error_with_the_log():
    blender = BlenderProcess(*SERVICE)
    with pytest.raises(BlenderCrashError) as raised:
        blender.call_method("set_sampling", "many", True)
    *log_lines, summary = str(raised.value).splitlines()
    assert any("in set_sampling" in line for line in log_lines)
    assert summary.startswith("Blender exited with status 1: TypeError")
    assert not isinstance(raised.value, MvkubricError)


def test_killed_blender_is_reported_with_the_signal():
    blender = BlenderProcess(*SERVICE)
    os.kill(blender.pid, signal.SIGKILL)
    with pytest.raises(BlenderCrashError, match=r"killed by SIGKILL, perhaps for lack of memory$"):
        blender.call_method("set_sampling", 1, True)
    assert not blender.scratch_directory.exists()


def test_unloadable_system_library_is_named_with_the_apt_command(tmp_path, monkeypatch):
    (tmp_path / "libXi.so.6").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with pytest.raises(MvkubricError, match=r"Blender cannot start: .*libXi\.so\.6.* apt install .*libxi6"):
        BlenderProcess(*SERVICE)


def test_python_path_does_not_replace_blender_packages(tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise ImportError('built for another Python')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    blender = BlenderProcess(*SERVICE)
    blender.call_method("set_sampling", 1, False)
    blender.close()
