"""HDF5 files, and MATLAB's v7.3 files, which are HDF5 with the axes reversed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from octa_rt.arrays import Array
from octa_rt.io.formats.stored import Stored, choose_variable, read_in_slabs
from octa_rt.io.options import ReadOptions
from octa_rt.io.spacing import to_um
from octa_rt.job import Job


@contextmanager
def open_hdf5(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    with h5py.File(path, "r") as file:
        datasets = {}

        def collect(key: str, item: Any) -> None:
            # MATLAB keeps the contents of cells and objects under "#refs#" and "#subsystem#".
            if isinstance(item, h5py.Dataset) and item.shape and not key.startswith("#"):
                datasets[key.replace("/", ".") if _is_matlab(item, path) else key] = item

        file.visititems(collect)
        shapes = {key: item.shape[:: -1 if _is_matlab(item, path) else 1] for key, item in datasets.items()}
        variable = choose_variable(shapes, options.get("variable"), path.name)
        dataset = datasets[variable]

        def read() -> Array:
            chunk = dataset.chunks[0] if dataset.chunks else 1
            data = read_in_slabs(dataset.__getitem__, dataset.shape, dataset.dtype, job, chunk)
            return data.T if _is_matlab(dataset, path) else data

        # The first name is the convention of Fiji's HDF5 plugin and of ilastik.
        steps = np.ravel(dataset.attrs.get("element_size_um", dataset.attrs.get("spacing_um", [])))
        steps_um = [to_um(step, "um") for step in steps]
        yield Stored(shapes[variable], dataset.dtype, read, steps_um=steps_um, variable=variable)


def _is_matlab(dataset: Any, path: Path) -> bool:
    return path.suffix.lower() == ".mat" or "MATLAB_class" in dataset.attrs
