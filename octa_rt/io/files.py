"""The files that hold a scan, and whether they are still being written."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path

from octa_rt.io.formats.opening import is_slice, is_zarr


def files_of(source: Path) -> list[Path]:
    """Those whose change may change the voxels of the scan `source`: a folder's slices, or a header and its data."""
    if is_zarr(source):
        return sorted(filter(Path.is_file, source.rglob("*")))
    if source.is_dir():
        return sorted(filter(is_slice, source.iterdir()))
    if source.suffix.lower() in (".nhdr", ".nrrd"):
        from octa_rt.io.formats.nrrd import read_header
    elif source.suffix.lower() in (".mhd", ".mha"):
        from octa_rt.io.formats.metaimage import read_header
    else:
        return [source]
    return list(dict.fromkeys([source, *read_header(source)[1].files]))


def is_being_written(source: Path) -> bool:
    """Whether a program on this computer has the scan open for writing, as far as the system tells."""
    if sys.platform == "win32":
        # Opening for reading, while sharing only reading, fails if the file is open for writing.
        reading, share_reading, existing, sharing_violation = 0x80000000, 1, 3, 32
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateFileW.restype = ctypes.c_ssize_t
        with suppress(OSError):
            for path in files_of(source):
                handle = kernel.CreateFileW(
                    str(path), ctypes.c_uint32(reading), share_reading, None, existing, 0, None
                )
                if handle == -1:
                    return ctypes.get_last_error() == sharing_violation
                kernel.CloseHandle(ctypes.c_ssize_t(handle))
        return False
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                if getattr(file, "mode", "r") != "r" and Path(file.path).is_relative_to(source):
                    return True
    return False
