"""MAT files. An array's axes are in MATLAB's order, whatever the file's version."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat, whosmat

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.io.formats.hdf5 import open_hdf5
from octa_rt.io.formats.stored import Stored, choose_variable, long_axes
from octa_rt.io.options import ReadOptions

_NUMERIC = {"double", "single", "logical"} | {f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}


class _CancellableFile(io.BufferedReader):
    """Decompressing a variable takes seconds, in one call that reads the file block by block."""

    def __init__(self, path: Path, job: Job) -> None:
        super().__init__(io.FileIO(path))
        self._job = job

    def read(self, size: int | None = -1, /) -> bytes:
        self._job.check()
        return super().read(size)


@contextmanager
def open_mat(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    if h5py.is_hdf5(path):
        with open_hdf5(path, options, job) as stored:
            yield stored
        return
    with _CancellableFile(path, job) as file:
        listed, wanted = whosmat(file), options.get("variable")
        shapes = {key: shape for key, shape, kind in listed if kind in _NUMERIC}
        types = {key: "bool" if kind == "logical" else kind for key, _, kind in listed}
        # A struct's fields have no header of their own, so they are read only where they may be meant.
        fields: dict[str, Array] = {}
        structs = [key for key, _, kind in listed if kind == "struct"]
        has_volume = any(long_axes(shape) >= 3 for shape in shapes.values())
        if structs and wanted not in shapes and (wanted or not has_volume):
            fields = dict(_numeric_fields(loadmat(file, variable_names=structs, simplify_cells=True)))
            shapes |= {key: array.shape for key, array in fields.items()}
        variable = choose_variable(shapes, wanted, path.name)

        def read() -> Array:
            found = fields if variable in fields else loadmat(file, variable_names=[variable])
            return np.asarray(found[variable])

        dtype = fields[variable].dtype if variable in fields else types[variable]
        yield Stored(shapes[variable], dtype, read, variable=variable)


def _numeric_fields(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    for key, value in struct.items():
        if isinstance(value, dict):
            yield from _numeric_fields(value, f"{prefix}{key}.")
        elif isinstance(value, np.ndarray) and value.dtype.kind in "buifc":
            yield prefix + key, value
