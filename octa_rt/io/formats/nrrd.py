"""NRRD. The file's axes are those of its `sizes`, which is (x, y, z) unless the user says otherwise."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from octa_rt.arrays import Array
from octa_rt.io.formats.stored import Stored
from octa_rt.io.options import ReadOptions
from octa_rt.io.spacing import to_um
from octa_rt.io.volume import Geometry
from octa_rt.job import Job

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
        yield Stored(
            shape,
            np.float32,  # pynrrd tells the type only with the data; this stands in for the memory check.
            lambda: nrrd.read_data(header, file, str(path)),
            axes="xyz",
            steps_um=[to_um(step, unit) for step, unit in zip(steps, units, strict=False)],
            geometry=Geometry("mask.nrrd", partial(_write_mask, geometry)),
        )


def _write_mask(geometry: dict[str, Any], mask: Array, path: Path) -> None:
    nrrd.write(str(path), mask, dict(geometry), compression_level=1)
