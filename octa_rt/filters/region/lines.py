"""What is left out line by line: runs of zeros, and blank B-scans. `bounds` are as in `Region`."""

import numpy as np

from octa_rt.core.arrays import Array, Spacing, read_only
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.filters.region import windows
from octa_rt.filters.region.blocks import NoiseScale, sample_lines, spread

_LINES, _DEPTHS = 48, 32
"""The samples along a row and along an A-line."""
_MOST_ZEROS, _LEAST_PRESENT = 0.05, 0.5
"""With more zeros between its other values, or fewer other values, a scan is thresholded or drawn."""
_LEAST_FIELD, _LEAST_LIT = 0.2, 0.8
"""So it is, too, if a smaller share of the A-lines holds anything, or a smaller share of their voxels."""
_SHORTEST_RUN = 4
"""In voxels. A shorter run of zeros may be chance, and so may a longer one where the tissue has some."""
_UPPER_UM = 100.0
"""Rows are compared down to this depth, where the signal is strong."""
_BLANK_UM = 40.0
"""A wider band of blank rows is found as a shadow is."""


def present_lines(volume: Array) -> Array:
    """A (y, x) mask without the A-lines that are all zero, unless zeros are dark tissue."""
    lit = volume[spread(len(volume), _DEPTHS // 2)] != 0
    present = lit.any(0)
    if present.all():
        return np.asarray(present)
    # A bright B-scan may go on outside the window.
    present &= windows.opened(present | ~present.any(1)[:, None] | ~present.any(0), (2, 2))
    if present.mean() < _LEAST_FIELD or (lit & present).mean() < _LEAST_LIT * present.mean():
        return np.ones_like(present)
    return np.asarray(present)


def without_zeros(volume: Array, bounds: Array, job: Job) -> Array:
    """`bounds` without the zeros at the ends of each A-line, unless zeros are dark tissue."""
    first, last = sample_lines(bounds, (_LINES, _LINES))
    depths = np.arange(len(volume))[:, None, None]
    inside = (depths >= first) & (depths < last)
    present = (sample_lines(volume, (_LINES, _LINES)) != 0) & inside
    spanned = np.maximum.accumulate(present) & np.maximum.accumulate(present[::-1])[::-1]
    zeros = 1 - present.sum() / max(spanned.sum(), 1)
    if zeros > _MOST_ZEROS or present.sum() < _LEAST_PRESENT * inside.sum():
        return bounds
    extent = np.zeros_like(bounds)
    extent[1] = len(volume)
    job.map_range(lambda y0, y1: _trim_zeros(read_only(volume), y0, y1, extent), bounds.shape[1], 64)
    shortest = _SHORTEST_RUN * (1 if zeros < 1e-4 else 3)
    extent[0, extent[0] < shortest] = 0
    extent[1, (extent[1] > len(volume) - shortest) & (extent[1] > 0)] = len(volume)
    return np.stack([np.maximum(bounds[0], extent[0]), np.minimum(bounds[1], extent[1])])


def blank_rows(volume: Array, bounds: Array, scale: NoiseScale, spacing_um: Spacing, axis: int) -> Array:
    """Along `axis`, the rows in which nearly all A-lines are darker than most of those in the rows beside it."""
    volume, bounds = volume.swapaxes(1, axis), bounds.swapaxes(1, axis)
    y, x = np.arange(volume.shape[1])[:, None], spread(volume.shape[2], _LINES)
    first, last = bounds[:, :, x]
    thickness = np.minimum(last - first, round(_UPPER_UM / spacing_um[0]))
    depths = first + (thickness * (np.arange(_DEPTHS)[:, None, None] + 0.5) / _DEPTHS).astype(int)
    lines = scale(volume[depths.clip(0, len(volume) - 1), y, x]).mean(0)
    usable = thickness >= _DEPTHS / 2
    lines, counts = np.sort(np.where(usable, lines, np.nan)), usable.sum(1)
    blank, known = np.zeros(len(y), bool), np.flatnonzero(counts >= _LINES / 4)
    if len(known) * spacing_um[axis] > 2 * _BLANK_UM:
        dark, bright = (lines[known, (share * counts[known]).astype(int)] for share in (0.35, 0.9))
        # Beside a large vessel that runs along the rows, ordinary ones would look dark.
        usual = np.minimum(
            windows.median(dark, [round(_BLANK_UM / spacing_um[axis])]), windows.quantile(dark, 0.5)
        )
        flicker = windows.quantile(np.abs(np.diff(dark)), 0.5)
        blank[known] = bright < usual - max(2 * flicker, 0.05)
    return blank


@kernel
def _trim_zeros(volume: Array, y0: int, y1: int, extent: Array) -> None:
    """Move the (2, y, x) `extent` of the rows `y0:y1` inwards past the zeros of a (z, y, x) volume."""
    depth, _, nx = volume.shape
    for y in range(y0, y1):
        first, last = extent[0, y], extent[1, y]
        for z in range(depth):
            moved = 0
            for x in range(nx):
                step = (first[x] == z) & (volume[z, y, x] == 0)
                first[x] += step
                moved += step
            if not moved:
                break
        for z in range(depth, 0, -1):
            moved = 0
            for x in range(nx):
                step = (last[x] == z) & (first[x] < z) & (volume[z - 1, y, x] == 0)
                last[x] -= step
                moved += step
            if not moved:
                break
        for x in range(nx):
            if first[x] == depth:
                first[x] = last[x] = 0
