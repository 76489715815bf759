"""Boxes of voxels: one slice an axis, each with its start and stop."""

import operator
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from octa_rt.core.arrays import Array, Box
from octa_rt.core.errors import InputError
from octa_rt.core.settings import Roi

Zeros = Callable[[Sequence[int], DTypeLike, int], Array]
"""Makes a volume from its shape, its type and the number of slices that will be written."""


def _in_memory(shape: Sequence[int], dtype: DTypeLike, _: int) -> Array:
    return np.zeros(shape, dtype)


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, n) for n in shape)


def extent(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def corner(box: Box) -> tuple[int, ...]:
    return tuple(side.start for side in box)


def ranges(box: Box) -> list[tuple[int, int]]:
    return [(side.start, side.stop) for side in box]


def overlap(a: Box, b: Box) -> Box:
    return tuple(slice(max(p.start, q.start), min(p.stop, q.stop)) for p, q in zip(a, b, strict=True))


def grown(box: Box, by: Sequence[int], shape: Sequence[int]) -> Box:
    return overlap(tuple(slice(s.start - n, s.stop + n) for s, n in zip(box, by, strict=True)), whole(shape))


def within(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    return tuple(slice(s.start - o.start, s.stop - o.start) for s, o in zip(box, outer, strict=True))


def pasted(part: Array, box: Box, outer: Box, zeros: Zeros = _in_memory) -> Array:
    """An array for `outer` that holds `part` at `box`, and zeros elsewhere."""
    if box == outer:
        return part
    array = zeros(extent(outer), part.dtype, len(part))
    array[within(box, outer)] = part
    return array


def between(bounds: Array | None, shape: Sequence[int], zeros: Zeros = _in_memory) -> Array:
    """(z, y, x) True from each A-line's first depth in the (2, y, x) `bounds` up to its second. None is everywhere.

    Where that is every voxel, the array is read-only and takes no memory.
    """
    if bounds is None or (bounds[0].max() <= 0 and bounds[1].min() >= shape[0]):
        return np.broadcast_to(True, shape)
    first, stop = bounds.clip(0, shape[0]).astype(np.min_scalar_type(shape[0]))
    inside = zeros(shape, bool, max(int(stop.max()) - int(first.min()), 0))
    for z in range(first.min(), stop.max()):
        np.logical_and(first <= z, z < stop, out=inside[z])
    return inside


def around(mask: Array, start: Sequence[int]) -> Box:
    """The smallest box that holds all of a (z, y, x) mask, which begins at `start` and is not empty."""
    if not any(mask.strides):  # What `between` gives for everywhere.
        return tuple(slice(at, at + n) for at, n in zip(start, mask.shape, strict=True))
    from_above = np.asarray(mask.any(axis=0))
    used = map(np.flatnonzero, (mask.any(axis=(1, 2)), from_above.any(axis=1), from_above.any(axis=0)))
    return tuple(
        slice(at + int(places[0]), at + int(places[-1]) + 1) for at, places in zip(start, used, strict=True)
    )


def roi_box(roi: Roi | Box | None, shape: Sequence[int]) -> Box:
    """The voxels that a region of interest names, given as (start, stop) pairs or slices."""
    if roi is None:
        return whole(shape)
    try:
        pairs = [(side.start, side.stop) if isinstance(side, slice) else side for side in roi]
        box = tuple(
            slice(operator.index(start or 0), n if stop is None else operator.index(stop))
            for (start, stop), n in zip(pairs, shape, strict=True)
        )
    except (TypeError, ValueError):
        raise InputError(
            f"The ROI must be three (start, stop) pairs of voxels, for z, y and x, not {roi!r}."
        ) from None
    for axis, side, n in zip("zyx", box, shape, strict=True):
        if not 0 <= side.start < side.stop <= n:
            raise InputError(
                f"The ROI's {axis} range {side.start}:{side.stop} is empty or not within the scan's 0:{n}."
            )
    return box


def lattice(shape: Sequence[int], count: int = 64) -> Box:
    """A sample of every B-scan, at `count` to twice as many depths and places along x."""
    return (
        slice(None, None, max(shape[0] // count, 1)),
        slice(None),
        slice(None, None, max(shape[2] // count, 1)),
    )
