"""HDF5 files, and MATLAB's v7.3 files, which are HDF5 with the axes reversed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.io.formats.stored import Stored, choose_variable, read_in_slabs
from octa_rt.io.options import ReadOptions
from octa_rt.io.spacing import to_um


@contextmanager
def open_hdf5(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    with h5py.File(path, "r") as file:
        datasets = {}

        def collect(key: str, item: Any) -> None:
            # MATLAB keeps the contents of cells and objects under "#refs#" and "#subsystem#".
            is_array = isinstance(item, h5py.Dataset) and item.shape and item.dtype.kind not in "OS"
            if is_array and not key.startswith("#"):
                datasets[key.replace("/", ".") if _is_matlab(item, path) else key] = item

        file.visititems(collect)
        if (wanted := options.get("variable")) and wanted in file:  # Links are not visited.
            collect(wanted.lstrip("/"), file[wanted])
        shapes = {key: item.shape[:: -1 if _is_matlab(item, path) else 1] for key, item in datasets.items()}
        variable = choose_variable(shapes, options.get("variable"), path.name)
        dataset = datasets[variable]
        is_complex = dataset.dtype.names == (
            "real",
            "imag",
        )  # As MATLAB saves them. h5py knows only its own way.
        dtype = np.result_type(dataset.dtype[0], np.complex64) if is_complex else dataset.dtype

        def read_slab(rows: slice) -> Array:
            slab: Array = dataset[rows]
            return slab["real"] + 1j * slab["imag"] if is_complex else slab

        def read() -> Array:
            chunk = dataset.chunks[0] if dataset.chunks else 1
            data = read_in_slabs(read_slab, dataset.shape, dtype, job, chunk)
            return data.T if _is_matlab(dataset, path) else data

        yield Stored(
            shapes[variable], dtype, read, steps_um=_steps_um(dataset), variable=variable, in_slabs=True
        )


def _steps_um(dataset: Any) -> list[float | None]:
    """`element_size_um` is the convention of Fiji's HDF5 plugin and of ilastik, with ones for "unknown"."""
    steps = np.ravel(dataset.attrs.get("element_size_um", dataset.attrs.get("spacing_um", [])))
    if steps.dtype.kind not in "uif" or ("element_size_um" in dataset.attrs and (steps == 1).all()):
        return []
    return [to_um(step, "um") for step in steps]


def _is_matlab(dataset: Any, path: Path) -> bool:
    return path.suffix.lower() == ".mat" or "MATLAB_class" in dataset.attrs
