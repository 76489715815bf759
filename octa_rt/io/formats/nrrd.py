"""NRRD. The file's axes are those of its `sizes`, which is (x, y, z) unless the user says otherwise."""

import gzip
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import nrrd
import numpy as np

from octa_rt.arrays import Array
from octa_rt.io.formats.stored import Stored, read_in_slabs
from octa_rt.io.options import ReadOptions
from octa_rt.io.spacing import to_um
from octa_rt.io.volume import Geometry
from octa_rt.job import Job

_PLACING_THE_DATA = {"data file", "datafile", "line skip", "lineskip", "byte skip", "byteskip"}
_OF_THE_SPACE = ("space", "space dimension", "space origin", "space units", "measurement frame")
_OF_EACH_AXIS = ("space directions", "spacings", "units", "kinds", "centerings", "axis mins", "axis maxs")


@contextmanager
def open_nrrd(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    with path.open("rb") as file:
        header = nrrd.read_header(file)
        shape = tuple(int(size) for size in header["sizes"])
        steps, units = header.get("spacings", ()), header.get("units", ())
        if "space directions" in header:
            steps = np.linalg.norm(np.asarray(header["space directions"], float), axis=1)
            space_units = set(header.get("space units", ()))
            units = [*space_units] * len(shape) if len(space_units) == 1 else header.get("space units", units)
        kinds = header.get("kinds", ["domain"] * len(shape))
        space = [axis for axis, kind in enumerate(kinds) if kind in ("domain", "space")]
        if len(space) != 3:
            space = sorted(np.argsort(shape, kind="stable")[-3:])
        geometry = {key: header[key] for key in _OF_THE_SPACE if key in header}
        geometry |= {key: [header[key][axis] for axis in space] for key in _OF_EACH_AXIS if key in header}
        no_voxels = {"dimension": 1, "sizes": np.array([0]), "encoding": "raw"}
        typed = {key: header[key] for key in ("type", "endian") if key in header}
        dtype = nrrd.read_data(typed | no_voxels, io.BytesIO()).dtype

        def read() -> Array:
            if header["encoding"] in ("gzip", "gz") and not header.keys() & _PLACING_THE_DATA:
                return _inflate(file, shape[::-1], dtype, job).T
            return np.asarray(nrrd.read_data(header, file, str(path)))

        yield Stored(
            shape,
            dtype,
            read,
            axes="xyz",
            steps_um=[to_um(step, unit) for step, unit in zip(steps, units, strict=False)],
            geometry=Geometry("mask.nrrd", partial(_write_mask, geometry)),
        )


def _inflate(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any], job: Job) -> Array:
    """The usual encoding, in slabs: pynrrd would hold the voxels twice, in one call that cannot be cancelled."""
    with gzip.GzipFile(fileobj=file) as stream:

        def read_slab(part: slice) -> Array:
            slab = (len(range(shape[0])[part]), *shape[1:])
            return np.frombuffer(stream.read(math.prod(slab) * dtype.itemsize), dtype).reshape(slab)

        data = read_in_slabs(read_slab, shape, dtype, job)
        if stream.read(1):
            raise ValueError("it holds more voxels than its header says")
    return data


def _write_mask(geometry: dict[str, Any], mask: Array, path: Path) -> None:
    nrrd.write(str(path), mask, dict(geometry), compression_level=1)
