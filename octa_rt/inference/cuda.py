"""Whether CUDA works on this computer, and if not, why."""

import ctypes
import functools
import importlib.metadata
import sys
from typing import Any

import numpy as np

from octa_rt.errors import DeviceError, InputError
from octa_rt.inference.sessions import CUDA_PROVIDER, glue_model, open_session, ort

_LIBRARIES = "Install the `cuda` extra, which brings NVIDIA's CUDA and cuDNN libraries"


def choose_device(device: str) -> tuple[str, str | None]:
    """`cpu` or `cuda`, and the reason if `auto` had to take the CPU."""
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"The device must be auto, cpu or cuda, not {device!r}.")
    if device == "cpu":
        return "cpu", None
    problem = cuda_problem()
    if problem and device == "cuda":
        raise DeviceError(f"CUDA does not work here: {problem}. To run without it, use --device cpu.")
    return ("cpu" if problem else "cuda"), problem


@functools.cache
def cuda_problem() -> str | None:
    """None if a convolution really runs on the GPU. ONNX Runtime lists the provider even where it cannot."""
    if CUDA_PROVIDER not in ort.get_available_providers():
        return "this ONNX Runtime has no CUDA provider (on Linux and Windows, keep only onnxruntime-gpu installed)"
    try:
        version = ctypes.c_int()
        _call("cuInit", 0)
        _call("cuDriverGetVersion", ctypes.byref(version))
    except OSError:
        return "no NVIDIA driver is installed"
    except DeviceError as error:
        return f"the NVIDIA driver finds no usable GPU ({error})"
    has, needs = version.value // 1000, int((getattr(ort, "cuda_version", "") or "0").partition(".")[0])
    if has < needs:
        return (
            f"the driver supports CUDA {has} and ONNX Runtime {ort.__version__} needs CUDA {needs}. "
            "Update the driver, or install onnxruntime-gpu 1.26 for CUDA 12"
        )
    try:
        if any(importlib.metadata.distributions(name=f"nvidia-cudnn-cu{needs}")):  # Otherwise it only prints.
            ort.preload_dlls()
        # cuDNN loads at the first convolution, not before.
        open_session(glue_model("probe"), "cuda").run(None, {"input": np.ones((1, 1, 4, 4, 4), np.float32)})
    except Exception as error:  # ONNX Runtime's errors share no base class.
        return f"{' '.join(str(error).split())[:400]}. {_LIBRARIES}"
    return None


def gpu_name() -> str:
    name = ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", name, len(name), _device())
    return name.value.decode()


def free_gpu_bytes() -> int:
    context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), _device())
    _call("cuCtxPushCurrent_v2", context)
    _call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    _call("cuCtxPopCurrent_v2", ctypes.byref(context))
    _call("cuDevicePrimaryCtxRelease_v2", _device())
    return free.value


def _device() -> ctypes.c_int:
    device = ctypes.c_int()
    _call("cuDeviceGet", ctypes.byref(device), 0)
    return device


def _call(function: str, *arguments: Any) -> None:
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    if status := getattr(driver, function)(*arguments):
        raise DeviceError(f"{function} returned CUDA error {status}")
