"""From an array as it is stored to three axes in the order (z, y, x)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job

_MOST_COLOURS = 4  # Red, green, blue and alpha.
MOST_REPEATS = 64
"""No scanner repeats a B-scan more often for an angiogram, so a longer axis is a sign of a wrong order."""
FOURTH_AXES = {"r": ("repeats", MOST_REPEATS), "t": ("frames", 50_000)}
"""What each letter counts, and how many at most."""


def shape_text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "a single value"


def axis_order(axes: str) -> tuple[int, ...]:
    """The positions of z, y and x in `axes`."""
    if not isinstance(axes, str) or sorted(axes.lower()) != ["x", "y", "z"]:
        raise InputError(
            f"--axes must name z, y and x once each, in the file's order (such as zyx or yzx), and may "
            f"name either r for repeated B-scans (yrzx) or t for volumes in time (tzyx). It cannot be {axes!r}."
        )
    return tuple(axes.lower().index(letter) for letter in "zyx")


@dataclass(frozen=True)
class Layout:
    """Which stored axes are space and which holds channels. All others have size 1."""

    space: tuple[int, ...]
    channel_axis: int | None

    def view(self, data: Array, channel: int | None, name: str, has_alpha: bool = False) -> Array:
        """The spatial axes of `data`, in the stored order. `has_alpha` is that of `Stored`."""
        kept = (*self.space, self.channel_axis)
        index: list[int | slice] = [slice(None) if axis in kept else 0 for axis in range(data.ndim)]
        if self.channel_axis is None:
            return data[tuple(index)]
        planes = []
        for number in range(data.shape[self.channel_axis]):
            index[self.channel_axis] = number
            planes.append(data[tuple(index)])
        picture = _as_grey(planes, has_alpha) if channel is None else planes[channel]
        if picture is None:
            raise InputError(
                f"Expected one channel but {name} is {shape_text(data.shape)}, with {len(planes)} channels "
                "that differ. Pick a channel with --channel."
            )
        return picture


def find_layout(
    shape: Sequence[int], channel_axis: int | None, channel: int | None, name: str, ndim: int = 3
) -> Layout:
    """The `ndim` spatial axes of `shape`. `channel_axis` is None where the file does not name one."""
    found = f"Expected a {'3D volume' if ndim == 3 else '2D image'} but {name} is {shape_text(shape)}"
    if 0 in shape:
        raise InputError(f"{found}, which is empty.")
    if channel_axis is not None and shape[channel_axis] == 1:
        channel_axis = None
    space = [axis for axis in range(len(shape)) if axis != channel_axis]
    for axis in [axis for axis in space if shape[axis] == 1]:
        if len(space) > ndim:
            space.remove(axis)
    if len(space) == ndim + 1 and channel_axis is None:
        channel_axis = min(space, key=shape.__getitem__)
        space.remove(channel_axis)
    if len(space) < ndim:
        raise InputError(
            f"{found}, which is {len(space)}D. Give the whole stack, or the folder of its slices."
        )
    if len(space) > ndim:
        raise InputError(f"{found}. Save one time point of one channel.")
    channels = 1 if channel_axis is None else shape[channel_axis]
    if channel is None and channels > _MOST_COLOURS:
        raise InputError(
            f"{found}. Pick a channel or time point with --channel, or name repeated B-scans as r in --axes, "
            "or volumes in time as t."
        )
    if channel is not None and not (isinstance(channel, int | np.integer) and 0 <= channel < channels):
        raise InputError(
            f"{name} has {channels} channel(s), counted from 0, so --channel {channel!r} is none."
        )
    return Layout(tuple(space), channel_axis)


def find_fourth_axis(shape: Sequence[int], axes: str, letter: str, name: str) -> int:
    """Which stored axis `axes` names by `letter`, which is one of `FOURTH_AXES`."""
    long, (what, most) = (
        [axis for axis, size in enumerate(shape) if size != 1 or len(shape) == 4],
        FOURTH_AXES[letter],
    )
    if len(long) != 4 or shape[long[axes.index(letter)]] not in range(2, most + 1):
        raise InputError(
            f"--axes {axes} needs four axes, with 2 to {most} {what} along {letter}, but {name} is "
            f"{shape_text(shape)}. Check their order. If the {what} follow each other in one stack, save it with an "
            "axis of their own."
        )
    return long[axes.index(letter)]


def _as_grey(planes: list[Array], has_alpha: bool) -> Array | None:
    """The grey picture that was saved as these colours, as it looks on black. None if they are not one."""
    grey, last = planes[0], planes[-1]
    full = np.iinfo(last.dtype).max if last.dtype.kind == "u" else 1
    is_opaque = len(planes) in (2, 4) and last.min() == last.max() == full
    has_alpha = is_opaque or len(planes) == 4 or (has_alpha and len(planes) == 2)
    if not all(
        np.array_equal(grey, plane, grey.dtype.kind == "f") for plane in planes[1 : len(planes) - has_alpha]
    ):
        return None
    if not has_alpha or is_opaque or np.array_equal(grey, last, grey.dtype.kind == "f"):
        return grey
    if grey.min() == grey.max():  # One colour, drawn on a transparent layer.
        return last
    return grey if last.min() == last.max() else (grey * (last / np.float32(full))).astype(grey.dtype)


def spread_rows(data: Array) -> Array:
    """A sample of whole rows, spread evenly over a (z, y, x) volume."""
    planes = data[:: max(1, len(data) // 24)]
    return planes[:, :: max(1, len(planes) * data.shape[1] // 24**2)]


def contiguous(data: Array, dtype: DTypeLike, job: Job, gain: float = 1.0) -> Array:
    """The 3D `data` times `gain` as a C-ordered array of `dtype`; `data` itself if it is one."""
    if data.dtype == dtype and data.flags.c_contiguous and data.flags.aligned and gain == 1:
        return data
    out = job.memory.zeros(data.shape, dtype)
    # A transposition is several times faster in pieces that fit the cache, so cut along an axis
    # that is the fastest of neither array.
    axis = int(abs(data.strides[1]) > abs(data.strides[0]))
    source, target = np.moveaxis(data, axis, 0), np.moveaxis(out, axis, 0)
    step = max(1, 2**16 // source[0].size)

    def copy(start: int, stop: int) -> None:
        with np.errstate(all="ignore"):  # What overflows becomes infinite, and so counts as missing.
            for i in range(start, stop, step):
                piece = source[i : i + step] if gain == 1 else source[i : i + step] * gain
                target[i : i + step] = piece.astype(dtype, copy=source.strides[2] != data.itemsize)

    job.map_range(copy, len(source), 16 * step)
    return out
