"""Sliding windows and runs on small arrays. SciPy has them too, but takes longer to import than they to run."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from octa_rt.core.arrays import Array


def _windows(values: Array, reach: int, axis: int) -> Array:
    """(offset, ...) views of `values`, from `-reach` to `reach` along `axis`. The edges are repeated."""
    size = values.shape[axis]
    padded = values.take(np.arange(-reach, size + reach), axis, mode="clip")
    return np.moveaxis(sliding_window_view(padded, 2 * reach + 1, axis), -1, 0)


def slide(combine: np.ufunc, values: Array, reaches: Sequence[int]) -> Array:
    """The sum, minimum or maximum over a box that reaches so far along each axis."""
    for axis, reach in enumerate(reaches):
        if reach:
            first, second, *rest = _windows(values, reach, axis)
            values = combine(first, second)
            for shifted in rest:
                combine(values, shifted, out=values)
    return values


def mean(values: Array, reaches: Sequence[int]) -> Array:
    total = slide(np.add, values.astype(np.float32, copy=False), reaches)
    return np.asarray(total / np.float32(np.prod(2 * np.array(reaches) + 1)))


def opened(values: Array, reaches: Sequence[int]) -> Array:
    """Without the bright things that the box does not fit into."""
    return slide(np.maximum, slide(np.minimum, values, reaches), reaches)


def grown(mask: Array, reach: int) -> Array:
    return slide(np.maximum, mask, (reach, reach))


def shrunk(mask: Array, reach: int) -> Array:
    return slide(np.minimum, mask, (reach, reach))


def median(values: Array, reaches: Sequence[int]) -> Array:
    padded = np.pad(values, [(reach, reach) for reach in reaches], "symmetric")
    windows = sliding_window_view(padded, tuple(2 * reach + 1 for reach in reaches))
    return middle(windows.reshape(*values.shape, -1), -1)


def middle(values: Array, axis: int) -> Array:
    """The median along an axis. Sorting is several times quicker than `np.median`."""
    return np.asarray(np.sort(values, axis).take(values.shape[axis] // 2, axis))


def quantile(values: Array, share: float) -> float:
    """Of the values that are not NaN. NaN if there are none, so that every comparison with it fails."""
    count = values.size - np.count_nonzero(np.isnan(values))
    rank = int(share * count)
    return float(np.partition(values, rank, axis=None)[rank]) if count else np.nan


def between(values: Array, start: Array | float, stop: Array | float, columns: Array | bool = True) -> Array:
    """The (z, y, x) values from depth `start` up to `stop`, in some (y, x) columns."""
    first, last = max(int(np.min(start)), 0), max(int(np.max(stop)) + 1, 0)
    depths = np.arange(len(values), dtype=np.float32)[first:last, None, None]
    chosen = (depths >= np.float32(start)) & (depths < np.float32(stop)) & columns
    return np.asarray(values[first:last][np.broadcast_to(chosen, values[first:last].shape)])


def flattened(values: Array, top: Array, most: int) -> Array:
    """At most so many (y, x) planes of `values`, from each column's `top` down. NaN past their end."""
    depths = np.arange(min(most, len(values) - top.min()))[:, None, None] + top
    taken = values.take(depths * top.size + np.arange(top.size).reshape(top.shape), mode="clip")
    return np.where(depths < len(values), taken, np.float32(np.nan))


def average(values: Array) -> float:
    return float(values.mean(dtype=float)) if values.size else 0.0


def best_run(evidence: Array) -> tuple[Array, Array]:
    """The start and stop, along the first axis, of the run that has the largest sum. Empty if none is positive."""
    since, start, stop = np.zeros((3, *evidence.shape[1:]), int)
    running, best = np.zeros((2, *evidence.shape[1:]), np.float32)
    for z, plane in enumerate(evidence):
        since = np.where(running > 0, since, z)
        running = np.maximum(running, 0) + plane
        better = running > best
        best, start, stop = (
            np.maximum(best, running),
            np.where(better, since, start),
            np.where(better, z + 1, stop),
        )
    return start, stop


def interpolate(coarse: Array, centres: Sequence[Array], shape: Sequence[int]) -> Array:
    """A (y, x) map that is known at the voxels `centres` along each axis, at every voxel."""
    for axis, (known, size) in enumerate(zip(centres, shape, strict=True)):
        place = np.interp(np.arange(size), known, np.arange(len(known)))
        lower, upper = (coarse.take(step(place).astype(int), axis) for step in (np.floor, np.ceil))
        coarse = lower + np.expand_dims(place % 1, 1 - axis) * (upper - lower)
    return coarse
