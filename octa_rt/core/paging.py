"""Volumes that live in files, of which only the parts in use take memory."""

import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError

RESIDENT_BYTES = 128 * 2**20
"""Once so much of these files is mapped into the process, it is handed back to the system's file cache."""
_LOOK_S = 0.005
"""A core reads some 50 MB in this time."""

_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_lock = threading.Lock()


def zeros_on_disk(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """An array in a temporary file that has no name, and goes when the array does."""
    size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
    try:
        with tempfile.TemporaryFile(prefix="octa_rt-") as file:
            file.truncate(size)
            if sys.platform == "linux":  # A full disk must show now, since later it would end the process.
                os.posix_fallocate(file.fileno(), 0, size)
            memory = mmap.mmap(file.fileno(), size)
    except OSError as error:
        raise InputError(
            f"A scan this large is worked on in temporary files, but {size / 2**30:.1f} GiB more cannot be written to "
            f"{tempfile.gettempdir()}: {error.strerror}. Free some space, or set TMPDIR to a folder on a larger disk."
        ) from error
    with _lock:
        _maps.add(memory)
    return np.ndarray(shape, dtype, memory)


def followed(array: Array) -> Array:
    """`array`. If it is a view of a `numpy.memmap`, `paging_out` now looks after that."""
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    # The pages of a private map may hold changes, which would be lost.
    if isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap) and owner.mode != "c":
        with _lock:
            _maps.add(owner.base)
    return array


@contextmanager
def paging_out() -> Iterator[None]:
    """Keep little of the followed arrays resident, which Linux by itself does only when memory runs out."""
    if sys.platform != "linux":
        yield
        return
    finished = threading.Event()

    def watch() -> None:
        import psutil

        process, level = psutil.Process(), 0
        while not finished.wait(_LOOK_S if _maps else 10 * _LOOK_S):
            if _maps and process.memory_info().shared > level + RESIDENT_BYTES:
                _page_out()
                level = process.memory_info().shared

    watcher = threading.Thread(target=watch, name="octa_rt-paging", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


def _page_out() -> None:
    if sys.platform == "linux":
        with _lock:
            maps = [each for each in _maps if not each.closed]
        for each in maps:
            each.madvise(mmap.MADV_DONTNEED)
