"""Installs Blender's Python environments and data files with uv, once for all the processes of a machine."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

from filelock import FileLock

from mvkubric.common.cache import get_cache_root
from mvkubric.common.errors import MvkubricError
from mvkubric.common.progress import Progress, ProgressCallback

type EnvironmentName = Literal["cycles", "kubric"]

BLENDER_VARIABLE = "MVKUBRIC_BLENDER"
BLENDER_PYTHON_VERSION = "3.13"
REQUIREMENTS_DIRECTORY = Path(__file__).parent / "requirements"
COMPLETION_MARKER = ".complete"
# The subdirectories of Blender's `datafiles` that are read without starting Blender.
DATA_SUBDIRECTORIES = ("colormanagement", "studiolights/world")
UV_LOG_LINE_COUNT = 12

_PYTHON_REMEDY = f"put python{BLENDER_PYTHON_VERSION} on PATH, or connect to the internet so that uv can download it"
_DOWNLOAD_REMEDY = (
    "check the disk space and the connection to the package index (UV_DEFAULT_INDEX selects a mirror); for an offline "
    f"machine, run `mvkubric setup` on a connected one with {BLENDER_VARIABLE} set to a directory that both share"
)
_COMPILER_REMEDY = (
    f"pybullet is compiled, so install g++ and the headers of Python {BLENDER_PYTHON_VERSION}, and {_DOWNLOAD_REMEDY}"
)


def get_blender_root() -> Path:
    """Return the directory of the environments and data files: `MVKUBRIC_BLENDER`, or `blender` in the cache."""
    return Path(os.environ.get(BLENDER_VARIABLE) or get_cache_root() / "blender").absolute()


def get_blender_variables() -> dict[str, str]:
    """Return the environment variables with which a native process that has another HOME finds the same Blender."""
    return {BLENDER_VARIABLE: str(get_blender_root())}


def is_blender_environment_ready(name: EnvironmentName) -> bool:
    """Return whether the environment `name` is completely installed, and the Python that it links to still exists."""
    directory = _get_environment_directory(name)
    return _is_complete(directory) and _get_interpreter(directory).exists()


def ensure_blender_environment(name: EnvironmentName, progress: ProgressCallback | None = None) -> Path:
    """Install an environment unless it is ready. One process installs it while the others wait.

    Args:
        name: "cycles" has `bpy`. "kubric" also has Kubric, TensorFlow and PyBullet.
        progress: Receives a note as each step starts. It is not called if the environment is ready.

    Returns:
        The environment's Python interpreter.

    Raises:
        MvkubricError: The directory is not writable, or uv could not get Python or a package.
    """
    directory = _get_environment_directory(name)
    if not is_blender_environment_ready(name):
        _report_step(progress, 0, 2, f"Installing Blender's {name} environment in {directory}. This happens once.")
        with _make_lock(directory):
            if not is_blender_environment_ready(name):
                _install_environment(name, directory, progress)
        _report_step(progress, 2, 2)
    return _get_interpreter(directory)


def is_blender_data_ready() -> bool:
    """Return whether Blender's data files are completely installed."""
    return _is_complete(_get_data_directory())


def ensure_blender_data(progress: ProgressCallback | None = None) -> Path:
    """Copy the builtin HDRIs and the colour configuration out of the `bpy` wheel, unless that has been done.

    This needs neither Blender's Python version nor its system libraries.

    Args:
        progress: Receives a note before the download. It is not called if the files are present.

    Returns:
        The directory that holds `DATA_SUBDIRECTORIES`.

    Raises:
        MvkubricError: The directory is not writable, or uv could not get the wheel.
    """
    directory = _get_data_directory()
    if not _is_complete(directory):
        _report_step(progress, 0, 1, "Downloading Blender for its HDRIs and colour tables. This happens once.")
        with _make_lock(directory):
            if not _is_complete(directory):
                _install_data(directory)
        _report_step(progress, 1, 1)
    return directory


def _get_requirements_path(name: EnvironmentName) -> Path:
    return REQUIREMENTS_DIRECTORY / f"{name}.txt"


def _get_environment_directory(name: EnvironmentName) -> Path:
    """The name has a digest of the pinned versions, so that two releases of mvkubric can share a root."""
    digest = hashlib.sha256(_get_requirements_path(name).read_bytes()).hexdigest()
    return get_blender_root() / f"{name}-{digest[:12]}"


def _get_bpy_version() -> str:
    requirements = _get_requirements_path("cycles").read_text().splitlines()
    return next(line.removeprefix("bpy==") for line in requirements if line.startswith("bpy=="))


def _get_data_directory() -> Path:
    return get_blender_root() / f"datafiles-{_get_bpy_version()}"


def _get_interpreter(directory: Path) -> Path:
    return directory / "bin" / "python"


def _is_complete(directory: Path) -> bool:
    return (directory / COMPLETION_MARKER).is_file()


def _mark_complete(directory: Path) -> None:
    os.sync()  # After a power failure, the marker must not exist without the files.
    (directory / COMPLETION_MARKER).touch()


def _report_step(progress: ProgressCallback | None, done: int, total: int, note: str | None = None) -> None:
    if progress is not None:
        progress(Progress(done, total, note))


def _make_lock(directory: Path) -> FileLock:
    """Return the lock that guards the installation of `directory`, after checking that it can be created."""
    lock_path = directory.with_name(f".{directory.name}.lock")
    try:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        lock_path.touch()
    except OSError as error:
        raise MvkubricError(
            f"Blender's {directory.name} is not installed, and {BLENDER_VARIABLE}={directory.parent} is not writable "
            f"({error.strerror}); set it to a writable directory, or use an image that has it (Kubric needs the image "
            "target `kubric`)"
        ) from None
    return FileLock(lock_path)


def _install_environment(name: EnvironmentName, directory: Path, progress: ProgressCallback | None) -> None:
    # A complete environment whose Python was uninstalled keeps its packages, and is linked to another Python.
    if not _is_complete(directory):
        shutil.rmtree(directory, ignore_errors=True)
    _run_uv(
        ["venv", "--no-project", "--allow-existing", f"--python={BLENDER_PYTHON_VERSION}", str(directory)],
        action=f"get Python {BLENDER_PYTHON_VERSION} for Blender",
        remedy=_PYTHON_REMEDY,
    )
    has_pybullet = name == "kubric"
    packages = "Blender, Kubric and TensorFlow, and compiling PyBullet (minutes)" if has_pybullet else "Blender"
    _report_step(progress, 1, 2, f"Downloading {packages}.")
    interpreter_option = f"--python={_get_interpreter(directory)}"
    _run_uv(
        ["pip", "install", "--no-deps", interpreter_option, f"--requirements={_get_requirements_path(name)}"],
        action=f"install Blender's {name} environment",
        remedy=_COMPILER_REMEDY if has_pybullet else _DOWNLOAD_REMEDY,
    )
    _mark_complete(directory)


def _install_data(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    with tempfile.TemporaryDirectory(dir=directory) as wheel_directory:
        # The wheel is only unpacked, so any interpreter can do it. uv caches the download for the environments.
        wheel_options = [f"--python-version={BLENDER_PYTHON_VERSION}", "--python-platform=x86_64-manylinux_2_28"]
        target_options = [f"--python={sys.executable}", f"--target={wheel_directory}", "--no-compile-bytecode"]
        _run_uv(
            ["pip", "install", "--no-deps", *wheel_options, *target_options, f"bpy=={_get_bpy_version()}"],
            action="download Blender's data files",
            remedy=_DOWNLOAD_REMEDY,
        )
        (source_directory,) = Path(wheel_directory).glob("bpy/*/datafiles")
        for subdirectory in DATA_SUBDIRECTORIES:
            shutil.copytree(source_directory / subdirectory, directory / subdirectory)
    _mark_complete(directory)


def _run_uv(arguments: list[str], action: str, remedy: str) -> None:
    """Run uv. If it fails, raise an error that names the `action`, the `remedy` and the end of uv's output."""
    from uv import find_uv_bin  # A machine whose environments are ready does not need uv.

    root = get_blender_root()
    variables = {
        # A downloaded Python goes inside the root, so that machines that share the root share it too.
        "UV_PYTHON_INSTALL_DIR": str(root / "python"),
        # Another uv may hold its cache's lock while it compiles PyBullet, for longer than the default of 300 seconds.
        "UV_LOCK_TIMEOUT": "3600",
        **os.environ,
        "PYENV_VERSION": BLENDER_PYTHON_VERSION,  # pyenv's shims run only the selected version.
    }
    result = subprocess.run(
        [find_uv_bin(), "--quiet", "--color=never", *arguments],
        cwd=root,  # The settings of a uv project in the user's working directory do not apply.
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        last_lines = result.stderr.strip().splitlines()[-UV_LOG_LINE_COUNT:]
        uv_message = " ".join(" ".join(last_lines).split())
        raise MvkubricError(f"could not {action} in {root}; {remedy}. uv reported: {uv_message}")
