"""NRRD. The file's axes are those of its `sizes`, which is (x, y, z) unless the user says otherwise."""

import bz2
import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.io.formats.stored import Stored, read_stream
from octa_rt.io.options import ReadOptions
from octa_rt.io.spacing import to_um
from octa_rt.io.volume import Geometry

_STREAMS: dict[str, Any] = {
    "raw": nullcontext,
    "gzip": gzip.open,
    "gz": gzip.open,
    "bzip2": bz2.open,
    "bz2": bz2.open,
}
_SKIPS = {"line skip", "lineskip", "byte skip", "byteskip"}
_OF_THE_SPACE = ("space", "space dimension", "space origin", "space units", "measurement frame")
_OF_EACH_AXIS = ("space directions", "spacings", "units", "kinds", "centerings", "axis mins", "axis maxs")


@contextmanager
def open_nrrd(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    with path.open("rb") as file:
        header = nrrd.read_header(file)
        shape = tuple(int(size) for size in header["sizes"])
        steps, units = header.get("spacings", ()), header.get("units", header.get("space units", ()))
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
            if header["encoding"] not in _STREAMS or header.keys() & _SKIPS:
                return np.asarray(nrrd.read_data(header, file, str(path)))
            # pynrrd would hold the voxels twice, in one call that cannot be cancelled.
            detached = header.get("data file", header.get("datafile"))
            with (
                (path.parent / detached).open("rb") if detached else file as source,
                _STREAMS[header["encoding"]](source) as stream,
            ):
                data = read_stream(stream, shape[::-1], dtype, job).T
                if stream.read(1):
                    raise ValueError("it holds more voxels than its header says")
            return data

        yield Stored(
            shape,
            dtype,
            read,
            axes="xyz",
            steps_um=[to_um(step, unit) for step, unit in zip(steps, units, strict=False)],
            geometry=Geometry("mask.nrrd", partial(_write_mask, geometry)),
        )


def _write_mask(geometry: dict[str, Any], mask: Array, path: Path) -> None:
    nrrd.write(str(path), mask, dict(geometry), compression_level=1)
