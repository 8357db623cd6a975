"""The command that runs a worker in Podman, Docker or Apptainer."""

import csv
import io
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from mvkubric.common.records import Record

Runtime = Literal["podman", "docker", "apptainer"]

WORKER_ARGUMENTS = ("-P", "-m", "mvkubric.worker.main")
IMAGE_PYTHON = "/opt/mvkubric/bin/python"
_FORWARDED_VARIABLES = ("DRJIT_LIBCUDA_PATH", "DRJIT_LIBOPTIX_PATH")
# Apptainer's --nv brings the host's libGL, which may need a newer glibc than the image has. The image's goes first.
_APPTAINER_LIBRARY_PATH = "/usr/lib/x86_64-linux-gnu:/.singularity.d/libs:/usr/local/nvidia/lib64"


class Container(Record):
    """The `image` that workers run in, as a name or the absolute path of a file, and the `runtime` that runs it."""

    image: str
    runtime: Runtime


def build_container_command(
    container: Container,
    name: str,
    directories: Mapping[Path, bool],
    variables: Mapping[str, str],
    threads: int | None,
    gpu: str | None,
) -> list[str]:
    """Return the command line that runs one worker.

    Args:
        container: The image and the runtime.
        name: A unique name for the container.
        directories: The directories to mount at their own paths, and whether each is writable.
        variables: The worker's environment variables.
        threads: The number of cores that it may use, or None for no limit.
        gpu: The one device that it may see, as `CUDA_VISIBLE_DEVICES` names it on the host, or None.
    """
    variables = {**variables, **{key: os.environ[key] for key in _FORWARDED_VARIABLES if key in os.environ}}
    if container.runtime == "apptainer":
        options = ["exec", "--containall", "--pwd=/", *([] if gpu is None else ["--nv"])]
        # --nv exposes every GPU, so the device keeps its index.
        variables |= {"CUDA_VISIBLE_DEVICES": gpu or "", "LD_LIBRARY_PATH": _APPTAINER_LIBRARY_PATH}
    else:
        options = _build_run_options(container.runtime, name, threads, gpu)
        variables["CUDA_VISIBLE_DEVICES"] = "" if gpu is None else "0"
    mounts = [_format_mount(directory, writable) for directory, writable in sorted(directories.items())]
    assignments = [f"{key}={value}" for key, value in variables.items()]
    worker_command = ["env", *assignments, IMAGE_PYTHON, *WORKER_ARGUMENTS]
    return [container.runtime, *options, *mounts, "--", container.image, *worker_command]


def build_removal_command(container: Container, name: str) -> list[str] | None:
    """Return the command that removes the container `name`, or None if it ends with the process that started it."""
    if container.runtime == "apptainer":
        return None
    immediately = ["--time=0"] if container.runtime == "podman" else []
    return [container.runtime, "rm", "--force", *immediately, name]


def _build_run_options(runtime: Runtime, name: str, threads: int | None, gpu: str | None) -> list[str]:
    options = ["run", "--rm", "--interactive", f"--name={name}", "--read-only", "--network=none", "--tmpfs=/tmp"]
    options += ["--cap-drop=all", "--security-opt=label=disable", "--log-driver=none", "--entrypoint="]
    is_root = os.getuid() == 0
    if is_root:
        options.append("--cap-add=dac_override")
    if runtime == "podman" and not is_root:
        options.append("--userns=keep-id")  # Rootless Podman may not limit cores, but the job's thread count does.
    else:
        options.append(f"--user={os.getuid()}:{os.getgid()}")
        if threads:
            options.append(f"--cpus={threads}")
    if gpu is not None:
        host_gpu = _get_host_gpu_id(gpu)
        options.append(f"--gpus=device={host_gpu}" if runtime == "docker" else f"--device=nvidia.com/gpu={host_gpu}")
    return options


def _format_mount(directory: Path, writable: bool) -> str:
    """All three runtimes parse this option as CSV, so a comma in a path stays part of it."""
    fields = ["type=bind", f"source={directory}", f"destination={directory}"]
    if not writable:
        fields.append("ro")
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"


def _get_host_gpu_id(gpu: str) -> str:
    """Slurm numbers a job's GPUs from 0, while Docker and Podman number the host's."""
    if not (gpu.isdecimal() and "SLURM_JOB_ID" in os.environ):
        return gpu
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader", f"--id={gpu}"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
