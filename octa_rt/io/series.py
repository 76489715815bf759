"""Volumes in time: how far each has moved, and their aligned mean."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import fft, ndimage

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job

_BAND_VOXELS = (1.0, 6.0)
"""Shifts are found in what lies between these two Gaussians: coarser than speckle, and finer than the light."""
_MOST_SHIFT = 0.25
"""Of the volume's extent."""


@dataclass(frozen=True)
class Series:
    frames: Array
    """(t, z, y, x) as stored. It may be in a file, so it is read one volume at a time."""

    shifts: Array
    """(t, 3) whole voxels by which the tissue has moved since the first volume."""

    def flipped(self, axes: tuple[int, ...]) -> Self:
        signs = [-1 if axis in axes else 1 for axis in range(3)]
        return replace(
            self, frames=np.flip(self.frames, tuple(1 + axis for axis in axes)), shifts=self.shifts * signs
        )


def aligned_mean(frames: Array, job: Job) -> tuple[Array, Series]:
    """The float32 mean of (t, z, y, x) `frames`, on the first one's grid. Each is aligned to those before it."""
    shape = frames.shape[1:]
    total, count = job.memory.zeros(shape, np.float32), job.memory.zeros(shape, np.uint16)
    shifts, known = np.zeros((len(frames), 3), np.int64), [np.zeros(shape[1:]), np.zeros(shape[::2])]
    for number, frame in enumerate(frames):
        job.report(number / len(frames))
        from_above, from_the_front = views = _views(frame)
        if number:
            dy, dx = _shift(known[0], from_above)
            shifts[number] = _shift(known[1], from_the_front, dx)[0], dy, dx
        for sum_so_far, view, shift in zip(
            known, views, (shifts[number, 1:], shifts[number, ::2]), strict=True
        ):
            here, there = _overlap(view.shape, shift)
            sum_so_far[here] += view[there]
        here, there = _overlap(shape, shifts[number])
        for sums, counts, plane in zip(total[here], count[here], frame[there], strict=True):
            is_finite = np.isfinite(plane)
            np.add(sums, plane, out=sums, where=is_finite, casting="unsafe")
            counts += is_finite
    for sums, counts in zip(total, count, strict=True):
        sums /= np.where(counts > 0, counts, np.float32(np.nan))
    return total, Series(frames, shifts)


def _overlap(shape: tuple[int, ...], shift: Array) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """The part of the first volume that a shifted one shows, and where that one has it."""
    here, there = (
        tuple(
            slice(max(sign * by, 0), size + min(sign * by, 0)) for size, by in zip(shape, shift, strict=True)
        )
        for sign in (-1, 1)
    )
    return here, there


def _views(frame: Array) -> list[Array]:
    """The (y, x) and (z, x) sums of a volume, with only the vessels' pattern left in them."""
    from_above, from_the_front = np.zeros(frame.shape[1:]), np.zeros(frame.shape[::2])
    for z, plane in enumerate(frame):
        values = np.where(np.isfinite(plane), plane, 0)
        from_above += values
        from_the_front[z] = values.sum(axis=0, dtype=float)
    from_above -= np.median(from_above, axis=1, keepdims=True)  # Motion brightens whole B-scans.
    fine, coarse = _BAND_VOXELS
    bands = [
        ndimage.gaussian_filter(view, fine) - ndimage.gaussian_filter(view, coarse)
        for view in (from_above, from_the_front)
    ]
    return [band / (band.std() or 1) for band in bands]


def _shift(fixed: Array, moved: Array, columns: int | None = None) -> tuple[int, int]:
    """The rows and columns by which a picture has moved. The `columns` may be known."""
    most = [int(_MOST_SHIFT * size) for size in fixed.shape]
    size = [fft.next_fast_len(each + more, real=True) for each, more in zip(fixed.shape, most, strict=True)]
    likeness = fft.irfft2(fft.rfft2(moved, size) * fft.rfft2(fixed, size).conj(), size)
    # The smallest come first, so that a blank picture stays where it is.
    down, across = (sorted(range(-each, each + 1), key=abs) for each in most)
    across = across if columns is None else [columns]
    row, column = divmod(int(likeness[np.ix_(down, across)].argmax()), len(across))
    return down[row], across[column]
