"""Any supported file as a (z, y, x) volume."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import DTypeLike

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.paging import followed
from octa_rt.io.formats.opening import check_size, format_of, opened
from octa_rt.io.formats.stored import Stored
from octa_rt.io.layout import FOURTH_AXES, axis_order, contiguous, find_fourth_axis, find_layout, shape_text
from octa_rt.io.masks import mask_values
from octa_rt.io.options import ReadOptions, flipped_axes, frame_interval, split_keywords, vessel_choice
from octa_rt.io.shading import inverse_if_meant
from octa_rt.io.volume import Volume

Inspect = Callable[[Volume], Volume]
"""Sees a volume whose data has its shape but no voxels yet, and refuses it or fills in its spacing."""

Expected = Literal["volume", "picture", "either"]
"""A picture becomes a volume of one slice."""


def _accept(volume: Volume) -> Volume:
    return volume


def read_volume(
    path: str | os.PathLike[str], axes: str | None = None, **options: Unpack[ReadOptions]
) -> Volume:
    """Read a file or a folder of slices, with its values as its header means them.

    `axes` names the order of the file's axes, such as "yzx" for a stack of B-scans. With r among them for
    repeated B-scans, the data is their angiogram, and with t for volumes in time their aligned mean.
    With `label` or `invert`, it is the bool mask that they pick.
    """
    job, choice = Job(), vessel_choice(options)
    volume = view_file(Path(path), axes, options, job)
    data = mask_values(volume.data, volume.name, job, **choice)[0] if choice else volume.data
    return replace(volume, data=contiguous(data, data.dtype.newbyteorder("="), job))


def read_image(path: str | os.PathLike[str], **options: Unpack[ReadOptions]) -> Array:
    """Read a single 2D grey picture, as (row, column)."""
    volume = view_file(Path(path), None, options, Job(threads=1), expected="picture")
    return np.ascontiguousarray(volume.data[0])


def view_file(
    path: Path,
    axes: str | None,
    options: ReadOptions,
    job: Job,
    inspect: Inspect = _accept,
    expected: Expected = "volume",
) -> Volume:
    """The file's volume as a (z, y, x) view of the array that was read, in any memory order."""
    if unknown := split_keywords(options)[1]:
        raise TypeError(f"Unexpected keyword arguments: {', '.join(unknown)}")
    path = Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its own name, which tells the format.
    with opened(path, options, job) as stored:
        record = {"name": path.name, "format": format_of(path, options), "variable": stored.variable}
        volume = Volume(np.empty(0), None, {**record, **stored.facts}, path, stored.geometry)
        return _view(stored, volume, axes, options, job, inspect, expected)


def view_array(
    array: Any,
    axes: str | None,
    options: ReadOptions,
    inspect: Inspect = _accept,
    expected: Expected = "volume",
    job: Job | None = None,
) -> Volume:
    """The caller's array as a (z, y, x) view."""
    try:
        data = followed(np.asarray(np.ma.filled(array, 0)))
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected a path or a 3D array: {error}") from error
    stored = Stored(data.shape, data.dtype, lambda: data)
    check_size(stored, "the array")
    volume = Volume(data, None, {"format": "array"})
    return _view(stored, volume, axes, options, job or Job(threads=1), inspect, expected)


def flipped(volume: Volume, axes: str) -> Volume:
    """`volume` reversed along the named `axes`. The mask that overlays its file is turned back when it is written."""
    if not axes:
        return volume
    if "z" in axes and len(volume.data) == 1:
        raise InputError(f"{volume.name} is a single picture, (y, x), so --flip z does not apply.")
    if geometry := volume.geometry:
        in_file = tuple(map(volume.record["axes"].index, axes))
        geometry = replace(geometry, write=partial(_write_flipped, geometry.write, in_file))
    in_all = "".join(axis for axis in "zyx" if (axis in axes) != (axis in volume.record.get("flip", "")))
    turn = partial(np.flip, axis=(numbers := tuple(map("zyx".index, axes))))
    volume = replace(volume, series=volume.series and volume.series.flipped(numbers))
    structure = None if volume.structure is None else turn(volume.structure)
    record = {**volume.record, "flip": in_all}
    return replace(volume, data=turn(volume.data), structure=structure, record=record, geometry=geometry)


def _write_flipped(
    write: Callable[[Array, Path], None], axes: tuple[int, ...], mask: Array, path: Path
) -> None:
    write(np.flip(mask, axes), path)


def _view(
    stored: Stored,
    volume: Volume,
    axes: str | None,
    options: ReadOptions,
    job: Job,
    inspect: Inspect,
    expected: Expected,
) -> Volume:
    if isinstance(axes, str) and "t" in axes.lower():
        return _view_series(stored, volume, axes.lower(), options, job, inspect, expected)
    if options.get("frame_interval_s") is not None:
        raise InputError(
            "--frame-interval is for volumes in time. Name their axis as t in --axes, such as tzyx."
        )
    if isinstance(axes, str) and "r" in axes.lower():
        return _view_repeats(stored, volume, axes.lower(), options, job, inspect)
    _check_real(stored.dtype, volume.name)
    flip, choice = flipped_axes(options), vessel_choice(options)
    channel = None if stored.channel_picked else options.get("channel")
    has_two_axes = len(stored.shape) - (stored.channel_axis is not None) == 2 or len(str(axes)) == 2
    ndim = 2 if expected == "picture" or (expected == "either" and has_two_axes) else 3
    layout = find_layout(stored.shape, stored.channel_axis, channel, volume.name, ndim)
    assumed = _assumed_axes(stored, axes, ndim, volume.name)
    sizes = [stored.shape[axis] for axis in layout.space]
    if len(stored.steps_um) == len(stored.shape):
        steps = [stored.steps_um[axis] for axis in layout.space]
    else:  # They may be given for the spatial axes alone.
        steps = list(stored.steps_um[-ndim:]) if len(stored.steps_um) == 3 else [None] * ndim
    if ndim == 2:
        sizes.insert(assumed.index("z"), 1)
        steps.insert(assumed.index("z"), None)
    order = axis_order(assumed)
    shape = tuple(sizes[axis] for axis in order)
    spacing = _whole([steps[axis] for axis in order], shape)

    record = {**volume.record, "shape": shape, "axes": assumed, "axes_given": axes is not None, **choice}
    if spacing:
        record |= {"spacing_source": "file", "file_spacing_um": spacing}
    if options.get("channel") is not None:
        record["channel"] = options["channel"]
    if stored.shading.kind == "colours":
        record["indexed_colours"] = True
    volume = inspect(
        replace(
            volume, data=np.broadcast_to(np.zeros((), stored.dtype), shape), spacing_um=spacing, record=record
        )
    )

    data = stored.read()
    _check_real(data.dtype, volume.name)  # MAT headers do not tell of complex values.
    data = layout.view(data, channel, volume.name, stored.has_alpha).reshape(sizes).transpose(order)
    # `label` and `invert` speak of the stored values, which are those that ImageJ shows under the pointer.
    if not choice and (inverse := inverse_if_meant(data, stored.shading)) is not None:
        data, volume = inverse, replace(volume, record={**volume.record, "inverted_by_header": True})
    return flipped(replace(volume, data=data), flip)


def _header_of_one(
    stored: Stored, volume: Volume, axes: str, letter: str, options: ReadOptions, job: Job, inspect: Inspect
) -> tuple[Volume, Callable[[], Array]]:
    """One of the volumes along the axis `letter`, inspected as float32, and a reader of all as (z, y, x, n)."""
    space = axes.replace(letter, "", 1)
    order, at = axis_order(space), find_fourth_axis(stored.shape, axes, letter, volume.name)
    if options.get("channel") is not None and not stored.channel_picked:
        raise InputError(f"With --axes {axes}, {volume.name} has no axis of channels. Leave out --channel.")
    shape, steps = [*stored.shape], [*stored.steps_um]
    if len(steps) == len(shape):
        del steps[at]
    count = shape.pop(at)
    blank = np.broadcast_to(np.float32(0), shape)
    one = Stored(blank.shape, blank.dtype, lambda: blank, steps_um=steps)
    volume = replace(volume, record={**volume.record, FOURTH_AXES[letter][0]: count}, geometry=None)
    plain: ReadOptions = {**options, "channel": None, "flip": None, "frame_interval_s": None}
    volume = _view(one, volume, space, plain, job, inspect, "volume")
    sizes = np.take(volume.data.shape, np.argsort(order))
    return volume, lambda: np.moveaxis(stored.read(), at, -1).reshape(*sizes, count).transpose(*order, 3)


def _view_series(
    stored: Stored,
    volume: Volume,
    axes: str,
    options: ReadOptions,
    job: Job,
    inspect: Inspect,
    expected: Expected,
) -> Volume:
    """The aligned mean of volumes in time. They themselves stay in a file."""
    from octa_rt.io.series import aligned_mean

    if expected != "volume":
        raise InputError(
            f"t in --axes is for cortex angiograms in time. Give one mask or image, not {volume.name}."
        )
    _check_real(stored.dtype, volume.name)
    record = {**volume.record, "frame_interval_s": frame_interval(options) or stored.interval_s}
    volume, read = _header_of_one(stored, replace(volume, record=record), axes, "t", options, job, inspect)
    with job.memory.in_files():
        frames = np.moveaxis(read(), -1, 0)
    _check_real(frames.dtype, volume.name)
    mean, series = aligned_mean(frames, job)
    record = {**volume.record, "largest_shift_voxels": int(np.abs(series.shifts).max())}
    return flipped(replace(volume, data=mean, series=series, record=record), flipped_axes(options))


def _view_repeats(
    stored: Stored, volume: Volume, axes: str, options: ReadOptions, job: Job, inspect: Inspect
) -> Volume:
    """The angiogram of repeated B-scans."""
    from octa_rt.io.repeats import angiogram

    volume, read = _header_of_one(stored, volume, axes, "r", options, job, inspect)
    job.memory.add_input(volume.data.nbytes)  # The structural volume.
    found = angiogram(data := read(), job, volume.record.get("scale"))
    facts = {"complex": np.iscomplexobj(data), "scale": found.scale, "shifted_b_scans": found.shifted_b_scans}
    record = {**volume.record, **facts}
    return flipped(
        replace(volume, data=found.flow, structure=found.structure, record=record), flipped_axes(options)
    )


def _check_real(dtype: DTypeLike, name: str) -> None:
    if np.dtype(dtype).kind == "c":
        raise InputError(
            f"The values of {name} are {np.dtype(dtype)}, not real numbers. Save their magnitude or, if it holds "
            "repeated B-scans, name their axis as r in --axes."
        )


def _assumed_axes(stored: Stored, axes: str | None, ndim: int, name: str) -> str:
    """The order of the file's axes. That of a picture gets a z at the slowest end."""
    if ndim == 2:
        columns_first = stored.axes == "xyz"
        plane = ("xy" if columns_first else "yx") if axes is None else str(axes).lower()
        if plane not in ("yx", "xy", "zyx", "xyz"):
            raise InputError(f"{name} is a single picture, so --axes takes yx or xy, not {axes!r}.")
        return plane.strip("z") + "z" if columns_first else "z" + plane.strip("z")
    assumed = stored.axes if axes is None else axes
    if assumed is None:
        raise InputError(
            f"The slices in {name} ({shape_text(stored.shape)}) may be B-scans or depth slices. "
            "Say which: --axes yzx for B-scans with depth running down, --axes zyx for depth slices."
        )
    axis_order(assumed)
    return assumed.lower()


def _whole(steps: Sequence[float | None], shape: Sequence[int]) -> Spacing | None:
    z, y, x = steps
    if shape[0] == 1 and z in (None, 1000):
        z = y
    # ITK, and so Slicer and most converters, state 1 mm where they know no spacing.
    return (z, y, x) if z and y and x and not z == y == x == 1000 else None
