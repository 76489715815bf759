"""The exceptions that callers are meant to catch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The input or an option cannot be used. The message names the cause and the way out."""


class DeviceError(InputError):
    """The device that was asked for does not work on this computer."""


class Cancelled(Exception):
    """The caller set the `cancel` event."""


@contextmanager
def loading_libraries() -> Iterator[None]:
    """Explain why numba or ONNX Runtime does not load on Windows, which says only "DLL load failed"."""
    try:
        yield
    except (ImportError, OSError) as error:
        if sys.platform != "win32" or isinstance(error, ModuleNotFoundError):
            raise
        first_line = str(error).strip().partition("\n")[0]
        raise ImportError(
            "A library does not load, most likely because Microsoft's Visual C++ runtime is missing or too old. "
            "Install the latest Microsoft Visual C++ Redistributable (vc_redist.x64.exe), and try again. "
            f"The error was: {first_line}"
        ) from error
