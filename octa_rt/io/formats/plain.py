"""NumPy files and raw binary. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.formats.stored import Stored, choose_variable, read_stream
from octa_rt.io.layout import shape_text
from octa_rt.io.options import ReadOptions


def _npy_stream(stream: IO[bytes], job: Job, variable: str | None = None) -> Stored:
    old = npy.read_magic(stream) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)

    def read() -> Array:
        return (
            read_stream(stream, shape[::-1], dtype, job).T
            if fortran
            else read_stream(stream, shape, dtype, job)
        )

    return Stored(shape, dtype, read, variable=variable, in_slabs=True)


@contextmanager
def open_npy(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    with path.open("rb") as stream:
        yield _npy_stream(stream, job)


@contextmanager
def open_npz(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    with zipfile.ZipFile(path) as archive:
        shapes = {}
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as stream:
                    shapes[member.removesuffix(".npy")] = _npy_stream(stream, job).shape
        variable = choose_variable(shapes, options.get("variable"), path.name)
        with archive.open(f"{variable}.npy") as stream:
            yield _npy_stream(stream, job, variable)


@contextmanager
def open_raw(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    given, type_name, offset = (
        options.get("raw_shape"),
        options.get("raw_dtype"),
        options.get("raw_offset") or 0,
    )
    if given is None or type_name is None:
        raise InputError(f"Reading {path.name} as raw binary needs both --raw-shape and --raw-dtype.")
    shape = tuple(int(size) for size in given)
    if min(shape) < 1 or offset < 0:
        raise InputError(f"--raw-shape {shape_text(shape)} must be positive, and --raw-offset 0 or more.")
    try:
        dtype = np.dtype(type_name)
    except (TypeError, SyntaxError):
        raise InputError(
            f"--raw-dtype {type_name!r} is no type. Give one such as uint8, uint16, float32, or >u2 for "
            "big-endian uint16."
        ) from None
    expected, size = offset + math.prod(shape) * dtype.itemsize, path.stat().st_size
    if size != expected:
        raise InputError(
            f"{path.name} has {size:,} bytes, but {shape_text(shape)} of {dtype.name} takes {expected:,}. "
            "It is truncated, or --raw-shape, --raw-dtype or --raw-offset is wrong."
        )
    with path.open("rb") as stream:
        stream.seek(offset)
        yield Stored(shape, dtype, lambda: read_stream(stream, shape, dtype, job), in_slabs=True)
