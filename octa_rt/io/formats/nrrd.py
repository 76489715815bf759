"""NRRD. The file's axes are those of its `sizes`, which is (x, y, z) unless the user says otherwise."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.io.formats.stored import Stored
from octa_rt.io.formats.voxel_files import VoxelFiles, header_lines, named_files
from octa_rt.io.options import ReadOptions
from octa_rt.io.spacing import metric_unit, to_um
from octa_rt.io.volume import Geometry

_ENCODINGS = {"gz": "gzip", "bz2": "bzip2", "txt": "text", "ascii": "text"}
_INTEGER_BYTES = {"8": 1, "char": 1, "16": 2, "short": 2, "64": 8, "long": 8, "int": 4}
_OF_THE_SPACE = ("space", "space dimension", "space origin", "space units", "measurement frame")
_OF_EACH_AXIS = ("space directions", "spacings", "units", "kinds", "centerings", "axis mins", "axis maxs")


def read_header(path: Path) -> tuple[dict[str, Any], VoxelFiles]:
    """pynrrd is given text, since from bytes it drops the µ of µm. The format's comments and notes are left out."""
    fields, files = [], []
    with path.open("rb") as file:
        for line in (lines := header_lines(file)):
            if not line:
                break
            if detached := re.match(r"data ?file: *(.+)", line):
                files = named_files(detached[1], lines, path.parent)
            elif not re.match(r"[^:]*:=", line):
                fields.append(line)
        start = 0 if files else file.tell()
    header = nrrd.read_header(fields)
    encoding = header["encoding"].lower()
    skips = (header.get(f"{unit} skip", header.get(f"{unit}skip", 0)) for unit in ("line", "byte"))
    return header, VoxelFiles(files or [path], _ENCODINGS.get(encoding, encoding), start, *skips)


@contextmanager
def open_nrrd(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    header, voxels = read_header(path)
    shape, dtype = tuple(int(size) for size in header["sizes"]), _dtype(header["type"].lower())
    if dtype.itemsize > 1 and voxels.encoding != "text":
        dtype = dtype.newbyteorder(">" if header["endian"].lower() == "big" else "<")
    for key in header.keys() & {"units", "space units"}:
        header[key] = [metric_unit(unit) or "" for unit in header[key]]

    steps, units = header.get("spacings", ()), header.get("units", header.get("space units", ()))
    if "space directions" in header:
        steps = np.linalg.norm(np.asarray(header["space directions"], float), axis=1)
        space_units = set(header.get("space units", ()))
        units = [*space_units] * len(shape) if len(space_units) == 1 else header.get("space units", units)
    kinds = header.get("kinds", ["domain"] * len(shape))
    colours = [axis for axis, kind in enumerate(kinds) if kind.lower().endswith("-color")]
    space = [axis for axis, kind in enumerate(kinds) if kind in ("domain", "space")]
    if len(space) != 3:
        space = sorted([axis for axis in np.argsort(shape, kind="stable") if axis not in colours][-3:])
    geometry = {key: header[key] for key in _OF_THE_SPACE if key in header}
    geometry |= {key: [header[key][axis] for axis in space] for key in _OF_EACH_AXIS if key in header}
    yield Stored(
        shape,
        dtype,
        lambda: voxels.read(shape, dtype, job),
        axes="xyz",
        steps_um=[to_um(step, unit) for step, unit in zip(steps, units, strict=False)],
        channel_axis=colours[0] if colours else None,
        geometry=Geometry("mask.nrrd", partial(_write_mask, geometry, [shape[axis] for axis in space])),
    )


def _dtype(name: str) -> np.dtype[Any]:
    """The format has many names for each of C's types, such as "ushort", "unsigned short int" and "uint16_t"."""
    if name in ("float", "double"):
        return np.dtype("f4" if name == "float" else "f8")
    for word, size in _INTEGER_BYTES.items():
        if word in name:
            return np.dtype(f"{'u' if name.startswith('u') else 'i'}{size}")
    raise ValueError(f"its type, {name}, is not a number's")


def _write_mask(geometry: dict[str, Any], sizes: list[int], mask: Array, path: Path) -> None:
    nrrd.write(str(path), mask.reshape(sizes), dict(geometry), compression_level=1)
