"""Detecting an NVIDIA device. It needs no renderer, so the driver can use it too."""

import errno
import os
from pathlib import Path

# Where WSL mounts the Windows driver's CUDA library: in a distribution, and in a container.
_WSL_CUDA_LIBRARY_PATTERNS = ("usr/lib/wsl/lib/libcuda.so*", "usr/lib/wsl/drivers/*/libcuda.so*")


def has_nvidia_device(root_directory: Path = Path("/")) -> bool:
    """Return whether an NVIDIA device is present and not hidden from this process. It need not be usable.

    A device is hidden by `CUDA_VISIBLE_DEVICES`, by a container that lacks its device node, or by a device cgroup, as
    in a Slurm job that requested no GPU. `NVIDIA_VISIBLE_DEVICES` is no evidence: the container toolkit sets it to
    `void` in containers that do have a device.

    Args:
        root_directory: The root of the file system to inspect.
    """
    if _is_hidden_by_environment():
        return False
    if any(not _is_denied_by_cgroup(node) for node in root_directory.glob("dev/nvidia[0-9]*")):
        return True
    # WSL has one device node for the GPUs of all vendors, so the CUDA library identifies NVIDIA's.
    has_wsl_cuda_library = any(any(root_directory.glob(pattern)) for pattern in _WSL_CUDA_LIBRARY_PATTERNS)
    return has_wsl_cuda_library and (root_directory / "dev/dxg").exists()


def _is_hidden_by_environment() -> bool:
    # CUDA ignores the list from its first invalid entry, so "", "-1" and Slurm's "NoDevFiles" hide every device.
    first_entry = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    return not (first_entry.isdecimal() or first_entry.startswith(("GPU-", "MIG-")))


def _is_denied_by_cgroup(device_node: Path) -> bool:
    try:
        os.close(os.open(device_node, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        # A cgroup denies with EPERM. Other errors, such as EACCES from the node's mode, are faults to report.
        return error.errno == errno.EPERM
    return False
