"""Provisioning, with the real uv and a local directory of small wheels in place of the package index."""

import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from mvkubric import MvkubricError
from mvkubric.worker.blender import environment
from mvkubric.worker.blender.environment import (
    ensure_blender_data,
    ensure_blender_environment,
    get_blender_variables,
    is_blender_data_ready,
    is_blender_environment_ready,
)


def write_wheel(directory, version):
    """Write a wheel that has the name and the data directories of `bpy`."""
    files = {
        "bpy/__init__.py": f"VERSION = {version!r}",
        "bpy/9.9/datafiles/colormanagement/config.ocio": "config",
        "bpy/9.9/datafiles/studiolights/world/city.exr": "hdri",
        "bpy/9.9/datafiles/fonts/unused.ttf": "font",
        f"bpy-{version}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: bpy\nVersion: {version}\n",
        f"bpy-{version}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record_path = f"bpy-{version}.dist-info/RECORD"
    files[record_path] = "".join(f"{name},,\n" for name in (*files, record_path))
    with zipfile.ZipFile(directory / f"bpy-{version}-py3-none-any.whl", "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)


def run_python(interpreter, code, **options):
    return subprocess.run([interpreter, "-c", code], capture_output=True, text=True, check=True, **options).stdout


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty Blender root, offline, whose `cycles` environment pins bpy 9.9.0. `bin` has Python 3.13 and is PATH."""
    python_path = ensure_blender_environment("cycles").resolve()
    for name in ("bin", "wheels", "requirements"):
        (tmp_path / name).mkdir()
    (tmp_path / "bin/python3.13").symlink_to(python_path)
    (tmp_path / "requirements/cycles.txt").write_text("bpy==9.9.0\n")
    (tmp_path / "uv.toml").write_text("no-index = true\n")
    write_wheel(tmp_path / "wheels", "9.9.0")
    monkeypatch.setattr(environment, "REQUIREMENTS_DIRECTORY", tmp_path / "requirements")
    variables = {
        "MVKUBRIC_BLENDER": tmp_path / "my blender, é",
        "PATH": tmp_path / "bin",
        "UV_CACHE_DIR": tmp_path / "uv-cache",
        "UV_CONFIG_FILE": tmp_path / "uv.toml",
        "UV_FIND_LINKS": tmp_path / "wheels",
        "UV_OFFLINE": "1",
        "UV_PYTHON_DOWNLOADS": "never",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("UV_PYTHON_INSTALL_DIR", raising=False)
    return tmp_path


def test_concurrent_callers_install_environment_once(workspace):
    assert not is_blender_environment_ready("cycles")
    reports = []
    with ThreadPoolExecutor(4) as executor:
        (interpreter,) = set(executor.map(lambda _: ensure_blender_environment("cycles", reports.append), range(4)))
    assert is_blender_environment_ready("cycles")
    assert [report.note for report in reports].count("Downloading Blender.") == 1
    assert run_python(interpreter, "import sys, bpy; print(sys.version_info[:2], bpy.VERSION)") == "(3, 13) 9.9.0\n"


def test_ready_environment_needs_no_packages_and_reports_no_progress(workspace):
    interpreter = ensure_blender_environment("cycles")
    shutil.rmtree(workspace / "wheels")
    shutil.rmtree(workspace / "uv-cache")
    reports = []
    assert ensure_blender_environment("cycles", reports.append) == interpreter
    assert reports == []


def test_failed_installation_is_not_ready_and_retry_starts_clean(workspace):
    (workspace / "requirements/cycles.txt").write_text("bpy==9.9.1\n")
    with pytest.raises(MvkubricError, match=r"could not install .* `mvkubric setup`.* uv reported: .*bpy==9\.9\.1"):
        ensure_blender_environment("cycles")
    assert not is_blender_environment_ready("cycles")

    (incomplete_directory,) = environment.get_blender_root().glob("cycles-*")
    (incomplete_directory / "partial").touch()
    write_wheel(workspace / "wheels", "9.9.1")
    assert run_python(ensure_blender_environment("cycles"), "import bpy; print(bpy.VERSION)") == "9.9.1\n"
    assert not (incomplete_directory / "partial").exists()


def test_changed_requirements_keep_the_previous_environment(workspace):
    old_interpreter = ensure_blender_environment("cycles")
    write_wheel(workspace / "wheels", "9.9.1")
    (workspace / "requirements/cycles.txt").write_text("bpy==9.9.1\n")
    assert run_python(ensure_blender_environment("cycles"), "import bpy; print(bpy.VERSION)") == "9.9.1\n"
    assert run_python(old_interpreter, "import bpy; print(bpy.VERSION)") == "9.9.0\n"


def test_environment_whose_python_was_uninstalled_is_relinked_with_its_packages(workspace):
    interpreter = ensure_blender_environment("cycles")
    (site_packages,) = interpreter.parent.parent.glob("lib/*/site-packages")
    (site_packages / "added_by_user.py").touch()
    interpreter.unlink()
    interpreter.symlink_to(workspace / "uninstalled")
    assert not is_blender_environment_ready("cycles")
    run_python(ensure_blender_environment("cycles"), "import bpy, added_by_user")


def test_missing_python_is_named_and_data_files_do_not_need_it(workspace):
    (workspace / "bin/python3.13").unlink()
    with pytest.raises(MvkubricError, match=r"could not get Python 3\.13 for Blender .* put python3\.13 on PATH"):
        ensure_blender_environment("cycles")

    assert not is_blender_data_ready()
    directory = ensure_blender_data()
    assert is_blender_data_ready()
    files = {str(path.relative_to(directory)): path.read_text() for path in directory.rglob("*.*") if path.suffix}
    assert files == {"colormanagement/config.ocio": "config", "studiolights/world/city.exr": "hdri"}


def test_unwritable_root_is_named(workspace, monkeypatch):
    monkeypatch.setenv("MVKUBRIC_BLENDER", str(workspace / "uv.toml/blender"))
    with pytest.raises(MvkubricError, match=r"MVKUBRIC_BLENDER=.*uv\.toml/blender is not writable"):
        ensure_blender_environment("cycles")


def test_variables_give_a_process_with_another_home_the_same_root(tmp_path, monkeypatch):
    for name in ("MVKUBRIC_BLENDER", "MVKUBRIC_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "driver"))
    variables = os.environ | get_blender_variables() | {"HOME": str(tmp_path / "worker")}
    code = "from mvkubric.worker.blender.environment import get_blender_root; print(get_blender_root())"
    assert run_python(sys.executable, code, env=variables) == f"{tmp_path}/driver/.cache/mvkubric/blender\n"
