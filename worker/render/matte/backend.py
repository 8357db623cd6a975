"""Selects Dr.Jit's backend: CUDA with OptiX on a GPU, or LLVM with Embree on the CPU."""

import ctypes
import os

import drjit as dr
import mitsuba as mi

from mvkubric.common.errors import MvkubricError, describe_error
from mvkubric.worker.render import RenderSettings, validate_cpu_fallback


def select_backend(settings: RenderSettings) -> str:
    """Set Mitsuba's variant, which defines `mi.Float` and the other array types for the whole process.

    Args:
        settings: The requested device, and the thread count for the CPU.

    Returns:
        `cuda` or `cpu`.

    Raises:
        GpuUnavailableError: See `validate_cpu_fallback`.
        MvkubricError: If the CPU is selected and the machine has no supported LLVM library.
    """
    if settings.device != "cpu":
        failure_cause = _try_start_cuda()
        if failure_cause is None:
            return "cuda"
        validate_cpu_fallback(settings, failure_cause)
    _start_llvm(settings.threads)
    return "cpu"


def _try_start_cuda() -> str | None:
    """Return None if CUDA and OptiX start, and the cause of the failure otherwise."""
    if not dr.has_backend(dr.JitBackend.CUDA):
        return _diagnose_cuda()
    try:
        mi.set_variant("cuda_ad_rgb")
        mi.load_dict({"type": "scene", "shape": {"type": "cube"}})  # OptiX is loaded only with the first scene.
    except (RuntimeError, ImportError) as error:
        return f"OptiX does not start: {describe_error(error)}"
    return None


def _diagnose_cuda() -> str:
    """Return why Dr.Jit has no CUDA backend. Dr.Jit does not report it, so this repeats its first steps."""
    try:
        status = ctypes.CDLL(os.environ.get("DRJIT_LIBCUDA_PATH") or "libcuda.so.1").cuInit(0)
    except (OSError, AttributeError) as error:
        return f"the CUDA driver library cannot be loaded ({error})"
    if status != 0:
        return f"the CUDA driver failed to initialise (cuInit returned {status})"
    return "Dr.Jit needs a device of compute capability 7.5 or later, and a driver of version 535 or later"


def _start_llvm(thread_count: int) -> None:
    if not dr.has_backend(dr.JitBackend.LLVM):
        library_path = os.environ.get("DRJIT_LIBLLVM_PATH")
        location = f"at DRJIT_LIBLLVM_PATH={library_path}" if library_path else "on this machine"
        raise MvkubricError(
            f"render.engine=matte needs LLVM 19 on the CPU, and Dr.Jit finds no supported version {location}; "
            "install it (on Debian or Ubuntu: apt install libllvm19), or set DRJIT_LIBLLVM_PATH to its shared library"
        )
    mi.set_variant("llvm_ad_rgb")
    dr.set_thread_count(thread_count)
