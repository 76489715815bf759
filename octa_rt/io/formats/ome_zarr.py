"""OME-Zarr up to version 0.5, and plain Zarr arrays. The full resolution is read."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.formats.stored import Stored, choose_variable, read_in_slabs
from octa_rt.io.options import ReadOptions
from octa_rt.io.spacing import to_um

_CHUNK_NAME = re.compile(r"(c\.)?[\d.]+")
_LEAST_CUT_VOXELS, _LEAST_CUT_SHARE = 100, 0.01
"""Fewer voxels of a chunk's face, or a smaller share of it, may be a vessel that happens to end there."""


@contextmanager
def open_zarr(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    images = dict(_images(zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")))
    shapes = {name: array.shape for name, (array, _) in images.items() if name}
    wanted = options.get("variable")
    name = "" if "" in images and not (wanted and shapes) else choose_variable(shapes, wanted, path.name)
    array, scales = images[name]
    if "pickle" in repr([array.filters, array.compressors]).lower():
        raise InputError(f"{path.name} is stored as a pickle, which could run any code. Save it without one.")
    names, steps_um = _axes(array, scales)
    space = "".join(letter for letter in names if letter in ("z", "y", "x"))
    others = [
        names.index(letter) for letter in "ct" if letter in names and array.shape[names.index(letter)] > 1
    ]

    def read() -> Array:
        stored = _whole_files(path / array.path, array)
        # Along the first long axis, so that a slab is small also where time and channel come first.
        first = next((axis for axis, size in enumerate(array.shape) if size > 1), 0)
        slabs = read_in_slabs(
            lambda rows: array[(0,) * first + (rows,)],
            array.shape[first:],
            array.dtype,
            job,
            array.chunks[first],
        )
        data = slabs.reshape(array.shape)
        if stored < math.prod(_file_grid(array)):
            _check_absent_chunks(data, array, path.name, job)
        return data

    yield Stored(
        array.shape,
        array.dtype,
        read,
        space if sorted(space) == ["x", "y", "z"] else "zyx",
        steps_um,
        channel_axis=others[0] if others else None,
        variable=name or None,
        in_slabs=True,
    )


def _images(node: Any) -> Iterator[tuple[str, tuple[Any, Mapping[str, Any]]]]:
    """By its path, each image's finest array and its `multiscales` entry, which a plain array lacks."""
    if isinstance(node, zarr.Array):
        yield node.path, (node, {})
        return
    scales = node.attrs.get("ome", node.attrs).get("multiscales")
    if scales:
        yield node.path, (node[scales[0]["datasets"][0]["path"]], scales[0])
    for _, child in sorted(node.groups()) + ([] if scales else sorted(node.arrays())):
        yield from _images(child)


def _axes(array: Any, scales: Mapping[str, Any]) -> tuple[list[str], list[float | None]]:
    """The axes' names and steps. Before version 0.4 they have no units, and before 0.3 no names."""
    usual = "tczyx"[-array.ndim :] if scales else getattr(array.metadata, "dimension_names", None) or ()
    axes = [axis if isinstance(axis, Mapping) else {"name": axis} for axis in scales.get("axes", usual)]
    if len(axes) != array.ndim:
        return [], []
    steps = np.ones(array.ndim)
    for owner in (*scales.get("datasets", ())[:1], scales):
        for change in owner.get("coordinateTransformations") or ():
            steps *= change.get("scale", 1)
    return [str(axis["name"]).lower() for axis in axes], [
        to_um(step, axis.get("unit")) for step, axis in zip(steps, axes, strict=True)
    ]


def _file_grid(array: Any) -> list[int]:
    """The number of files along each axis, of which each holds a chunk or a shard of several."""
    return [-(-n // size) for n, size in zip(array.shape, array.shards or array.chunks, strict=True)]


def _whole_files(folder: Path, array: Any) -> int:
    """How many of those there are. Zarr reads an empty shard as blank, and Blosc reads past a chunk that breaks off."""
    is_blosc = not array.shards and "blosc" in repr(array.compressors[-1:]).lower()
    files = [file for file in folder.rglob("*") if _CHUNK_NAME.fullmatch(file.name) and file.is_file()]
    for file in files:
        least = 1
        if is_blosc:
            with file.open("rb") as stream:
                least = max(
                    int.from_bytes(stream.read(16)[12:], "little"), 16
                )  # Its header ends with its size.
        if file.stat().st_size < least:
            raise ValueError(f"its chunk {file.relative_to(folder).as_posix()} breaks off")
    return len(files)


def _check_absent_chunks(data: Array, array: Any, name: str, job: Job) -> None:
    """Zarr leaves out blank chunks, and so reads lost ones as blank. The data break off at the edge of a lost one."""
    blank, size = array.fill_value or 0, np.array(array.shards or array.chunks)

    def filled(box: list[slice]) -> Array:
        values = data[tuple(box)]
        return np.asarray(~np.isnan(values) if np.isnan(blank) else values != blank)

    for chunk in np.ndindex(*_file_grid(array)):
        job.check()
        box = [slice(start, start + n) for start, n in zip(size * chunk, size, strict=True)]
        if filled(box).any():
            continue
        for axis, side in enumerate(box):
            for at in {side.start - 1, side.stop} & {*range(data.shape[axis])}:
                face = filled([*box[:axis], slice(at, at + 1), *box[axis + 1 :]])
                if np.count_nonzero(face) >= max(_LEAST_CUT_VOXELS, _LEAST_CUT_SHARE * face.size):
                    raise InputError(
                        f"{name} is incomplete: the chunk {chunk} is not stored, and the data break off at its edge. "
                        "Copy or export it again. If that part is truly blank, save it with its empty chunks "
                        "(write_empty_chunks in Zarr)."
                    )
