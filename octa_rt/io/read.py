"""Any supported file as a (z, y, x) volume."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.formats.opening import check_size, format_of, opened
from octa_rt.io.formats.stored import Stored
from octa_rt.io.layout import axis_order, contiguous, find_layout, shape_text
from octa_rt.io.options import ReadOptions, split_keywords
from octa_rt.io.volume import Volume

Inspect = Callable[[Volume], Volume]
"""Sees a volume whose data has its shape but no voxels yet, and refuses it or fills in its spacing."""


def read_volume(
    path: str | os.PathLike[str], axes: str | None = None, **options: Unpack[ReadOptions]
) -> Volume:
    """Read a file or a folder of slices, with its values and type as they are stored.

    `axes` names the order of the file's axes, such as "yzx" for a stack of B-scans.
    """
    job = Job(threads=1)
    volume = view_file(Path(path), axes, options, job)
    return replace(volume, data=contiguous(volume.data, volume.data.dtype.newbyteorder("="), job))


def read_image(path: str | os.PathLike[str], **options: Unpack[ReadOptions]) -> Array:
    """Read a single 2D grey picture, as (row, column)."""
    name, channel = Path(path).name, options.get("channel")
    with opened(Path(path), options, Job(threads=1)) as stored:
        layout = find_layout(stored.shape, stored.channel_axis, channel, name, ndim=2)
        return np.ascontiguousarray(layout.view(stored.read(), channel, name))


def view_file(
    path: Path, axes: str | None, options: ReadOptions, job: Job, inspect: Inspect = lambda volume: volume
) -> Volume:
    """The file's volume as a (z, y, x) view of the array that was read, in any memory order."""
    if unknown := split_keywords(options)[1]:
        raise TypeError(f"Unexpected keyword arguments: {', '.join(unknown)}")
    path = Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its own name, which tells the format.
    with opened(path, options, job) as stored:
        record = {"name": path.name, "format": format_of(path, options), "variable": stored.variable}
        # The slices of a folder had their channel picked one by one.
        channel = None if path.is_dir() else options.get("channel")
        return _view(stored, Volume(np.empty(0), None, record, path, stored.geometry), axes, channel, inspect)


def view_array(array: Any, axes: str | None, channel: int | None, inspect: Inspect) -> Volume:
    """The caller's array as a (z, y, x) view."""
    try:
        data = np.asarray(np.ma.filled(array, 0))
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected a path or a 3D array: {error}") from error
    stored = Stored(data.shape, data.dtype, lambda: data)
    check_size(stored, "the array")
    return _view(stored, Volume(data, None, {"format": "array"}), axes, channel, inspect)


def _view(stored: Stored, volume: Volume, axes: str | None, channel: int | None, inspect: Inspect) -> Volume:
    layout = find_layout(stored.shape, stored.channel_axis, channel, volume.name)
    assumed = stored.axes if axes is None else axes
    if assumed is None:
        raise InputError(
            f"The slices in {volume.name} ({shape_text(stored.shape)}) may be B-scans or depth slices. "
            "Say which: --axes yzx for B-scans with depth running down, --axes zyx for depth slices."
        )
    order = axis_order(assumed)
    space = [layout.space[axis] for axis in order]
    steps = stored.steps_um
    if len(steps) == 3:  # Given for the spatial axes alone.
        spacing = _whole([steps[axis] for axis in order])
    else:
        spacing = _whole([steps[axis] for axis in space]) if len(steps) == len(stored.shape) else None
    shape = tuple(stored.shape[axis] for axis in space)
    record = {**volume.record, "shape": shape, "axes": assumed.lower(), "axes_given": axes is not None}
    if spacing:
        record |= {"spacing_source": "file", "file_spacing_um": spacing}
    if channel is not None:
        record["channel"] = channel
    volume = inspect(replace(volume, data=np.broadcast_to(0, shape), spacing_um=spacing, record=record))
    data = stored.read()
    check_size(replace(stored, dtype=data.dtype), volume.name)  # MAT headers do not tell of complex values.
    return replace(volume, data=layout.view(data, channel, volume.name).transpose(order))


def _whole(steps: Sequence[float | None]) -> Spacing | None:
    z, y, x = steps
    # ITK, and so Slicer and most converters, state 1 mm where they know no spacing.
    return (z, y, x) if z and y and x and not z == y == x == 1000 else None
