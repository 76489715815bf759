"""Whether CUDA works on this computer, and if not, why.

The driver is called through ctypes, since this module must diagnose any driver. cuda-bindings (30 MB) is built for
one major version of CUDA, and nvidia-ml-py ignores CUDA_VISIBLE_DEVICES, so it may describe another card.
"""

import ctypes
import functools
import importlib.metadata
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from octa_rt.core.devices import checked_device, split_device
from octa_rt.core.errors import DeviceError
from octa_rt.inference.sessions import CUDA_PROVIDER, glue_model, open_session, ort

_INSTALL_LIBRARIES = "Install the `cuda` extra, which brings NVIDIA's CUDA and cuDNN libraries"
_CUDA_12_RELEASE = "onnxruntime-gpu 1.26, which is for CUDA 12"
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # Of the driver's CUdevice_attribute.
_MINOR_VERSION = 1  # Of CUDA's libraryPropertyType.
_CUDNN = 9
_TURING = (7, 5)  # The oldest compute capability that CUDA 13 supports.


def choose_device(device: str, start: Callable[[str], object] = lambda card: None) -> tuple[str, str | None]:
    """`cpu` or the card, and the reason if `auto` had to take the CPU. The card must also get through `start`."""
    if checked_device(device) == "cpu":
        return "cpu", None
    card = "cuda" if device == "auto" else device
    problem = card_problem(card, start)
    if problem and device != "auto":
        raise DeviceError(f"CUDA does not work here: {problem}. To run without it, use --device cpu.")
    return ("cpu" if problem else card), problem


def card_problem(card: str, start: Callable[[str], object]) -> str | None:
    """None if CUDA works on the card, and `start` gets through."""
    if problem := cuda_problem(card):
        return problem
    try:
        start(card)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        return _explained(error)
    return None


@functools.cache
def cuda_problem(card: str = "cuda") -> str | None:
    """None if a convolution really runs on the card. ONNX Runtime lists the provider even where it cannot."""
    if getattr(sys, "frozen", False) and not any(Path(ort.__file__).parent.glob("capi/*providers_cuda*")):
        return "this program was frozen without --cuda"
    if CUDA_PROVIDER not in ort.get_available_providers():
        return "this ONNX Runtime has no CUDA provider (on Linux and Windows, keep only onnxruntime-gpu installed)"
    try:
        _call("cuInit", 0)
        version = _driver_version()
    except OSError:
        return "no NVIDIA driver is installed"
    except DeviceError as error:
        return f"the NVIDIA driver finds no usable GPU ({error})"
    if split_device(card)[1] >= len(found := cards()):
        return f"there is no card {card}. The NVIDIA driver finds {', '.join(found) or 'none'}"
    has, needs = version // 1000, _cuda_major()
    try:
        if needs >= 13 and _capability(card) < _TURING:
            return (
                f"the card is older than Turing, which ONNX Runtime {ort.__version__} needs. "
                f"Install {_CUDA_12_RELEASE}"
            )
        if has < needs:
            return (
                f"the driver supports CUDA {has} and ONNX Runtime {ort.__version__} needs CUDA {needs}. "
                f"Update the driver{f', or install {_CUDA_12_RELEASE}' if has == 12 else ''}"
            )
        if any(importlib.metadata.distributions(name=f"nvidia-cudnn-cu{needs}")):  # Otherwise it only prints.
            ort.preload_dlls()
        if library := _missing_library():
            return f"{library} is missing. {_INSTALL_LIBRARIES}"
        # cuDNN loads its own parts at the first convolution, not before.
        open_session(glue_model("probe"), card).run(None, {"input": np.ones((1, 1, 4, 4, 4), np.float32)})
    except Exception as error:  # ONNX Runtime's errors share no base class.
        return _explained(error, _INSTALL_LIBRARIES)
    return None


def cards() -> list[str]:
    """The device name of each card that the driver lets us use."""
    found: dict[int, str] = {}
    with suppress(OSError, DeviceError):  # There is no driver, or no further card.
        _call("cuInit", 0)
        while (handle := _device(card := f"cuda:{len(found)}").value) not in found:
            found[handle] = card
    return list(found.values())


def _explained(error: Exception, remedy: str = "") -> str:
    if is_out_of_memory(error):
        remedy = "Close other programs that use the card"
    elif "no kernel image" in str(error).lower():
        remedy = f"ONNX Runtime {ort.__version__} was not built for this card. Try another release of onnxruntime-gpu"
    return ". ".join(filter(None, (" ".join(str(error).split()).rstrip("."), remedy)))


def identity(card: str) -> tuple[object, ...]:
    """This very card, since computers may share a home folder, and the versions of what computes on it."""
    uuid, runtime, cublas = ctypes.create_string_buffer(16), ctypes.c_int(), ctypes.c_int()
    libraries: Any = {stem: _library(stem, version) for stem, version in _needed_libraries()}
    with suppress(AttributeError, DeviceError):  # What a library does not tell stays blank.
        _call("cuDeviceGetUuid", uuid, _device(card))
    with suppress(AttributeError):
        libraries["cudart"].cudaRuntimeGetVersion(ctypes.byref(runtime))
        libraries["cublas"].cublasGetProperty(_MINOR_VERSION, ctypes.byref(cublas))
    cudnn = libraries["cudnn"] and libraries["cudnn"].cudnnGetVersion()
    return (
        (split_device(card)[1], gpu_name(card), uuid.raw.hex()),
        (_driver_version(), _driver_release()),
        (ort.__version__, runtime.value, cublas.value, cudnn),
    )


def _driver_release() -> str:
    """Such as 580.82.07, which only the driver's management library tells. Empty without that."""
    release = ctypes.create_string_buffer(80)
    with suppress(OSError):
        management = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
        management.nvmlInit_v2()
        management.nvmlSystemGetDriverVersion(release, len(release))
        management.nvmlShutdown()
    return release.value.decode()


def is_out_of_memory(error: Exception) -> bool:
    """As ONNX Runtime's arena, CUDA, cuDNN and cuBLAS word it."""
    return bool(re.search("Failed to allocate memory|out of memory|ALLOC(ATION)?_FAILED", str(error)))


def _cuda_major() -> int:
    """Of the CUDA that ONNX Runtime was built for."""
    return int((getattr(ort, "cuda_version", "") or "12").partition(".")[0])


def _needed_libraries() -> list[tuple[str, int]]:
    return [("cudart", _cuda_major()), ("cublas", _cuda_major()), ("cudnn", _CUDNN)]


def _missing_library() -> str | None:
    """ONNX Runtime would find this out too, but writes it to the host's stderr instead of telling the caller."""
    return next((_file_name(*each) for each in _needed_libraries() if _library(*each) is None), None)


def _library(stem: str, version: int) -> ctypes.CDLL | None:
    for winmode in (None, 0):  # On Windows: Python's search, then the system's, which includes PATH.
        with suppress(OSError):
            return ctypes.CDLL(_file_name(stem, version), winmode=winmode)
    return None


def _file_name(stem: str, version: int) -> str:
    return f"{stem}64_{version}.dll" if sys.platform == "win32" else f"lib{stem}.so.{version}"


def _driver_version() -> int:
    """The newest CUDA that the driver supports: 12080 is 12.8."""
    version = ctypes.c_int()
    _call("cuDriverGetVersion", ctypes.byref(version))
    return version.value


def gpu_name(card: str) -> str:
    name = ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", name, len(name), _device(card))
    return name.value.decode()


def free_gpu_bytes(card: str) -> int:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    _call("cuCtxPushCurrent_v2", _context(card))
    try:
        _call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
    return free.value


@functools.cache
def _context(card: str) -> ctypes.c_void_p:
    """The context that ONNX Runtime uses too. It is kept, since making it takes a good part of a second."""
    context = ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), _device(card))
    return context


def _capability(card: str) -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call("cuDeviceGetAttribute", ctypes.byref(major), _CAPABILITY_MAJOR, _device(card))
    _call("cuDeviceGetAttribute", ctypes.byref(minor), _CAPABILITY_MINOR, _device(card))
    return major.value, minor.value


def _device(card: str) -> ctypes.c_int:
    handle = ctypes.c_int()
    _call("cuDeviceGet", ctypes.byref(handle), split_device(card)[1])
    return handle


def _call(function: str, *arguments: Any) -> None:
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    if status := getattr(driver, function)(*arguments):
        raise DeviceError(f"{function} returned CUDA error {status}")
