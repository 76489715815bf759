"""What is left out line by line: runs of zeros, and blank B-scans. `bounds` are as in `Region`."""

import numpy as np

from octa_rt.core.arrays import Array, Spacing, Voxels
from octa_rt.filters.region import windows
from octa_rt.filters.region.blocks import NoiseScale, sample_lines, spread
from octa_rt.io.padding import between_runs

_LINES, _DEPTHS = 48, 32
"""The samples along a row and along an A-line."""
_MOST_ZEROS, _LEAST_PRESENT = 0.05, 0.5
"""With more zeros between its other values, or fewer other values, a scan is thresholded or drawn."""
_LEAST_FIELD, _LEAST_PEAKS = 0.35, 0.1
"""So it is if a smaller share of the A-lines holds anything, or if fewer voxels are peaks, as a third are in noise."""
_RIM_BRIGHTNESS, _RIM_DEPTHS = 0.5, 0.7
"""An A-line on a window's rim is outside with less than these shares of the usual brightness and of the lit depths."""
_SKIRT_VOXELS = 5
"""The blur spreads a faint signal so far into the black around a window."""
_SHORTEST_RUN = 4
"""In voxels. A shorter run of zeros may be chance, and so may a longer one where the tissue has some."""
_UPPER_UM = 100.0
"""Rows are compared down to this depth, where the signal is strong."""
_BLANK_UM = 40.0
"""A wider band of blank rows is found as a shadow is."""


def present_lines(volume: Voxels) -> Array:
    """A (y, x) mask without black B-scans and the black outside of a window, unless zeros are dark tissue."""
    sample = volume[spread(volume.shape[0], _DEPTHS // 2)]
    present, everywhere = np.asarray(sample.any(0)), np.ones(volume.shape[1:], bool)
    if present.all() or not present.any():
        return everywhere
    scanned = np.ix_(present.any(1), present.any(0))
    field = windows.opened(present[scanned], (2, 2))  # A bright B-scan may go on outside the window.
    holes = (_spanned(field) | _spanned(field.T).T) & ~field
    if field.sum() < _LEAST_FIELD * present.size or holes.mean() > _MOST_ZEROS:
        return everywhere
    rim = ~windows.shrunk(field, _SKIRT_VOXELS)
    present[scanned] = field
    for amount, least in ((sample.mean(0), _RIM_BRIGHTNESS), (np.count_nonzero(sample, axis=0), _RIM_DEPTHS)):
        usual = windows.quantile(amount[scanned][field], 0.3)
        present[scanned] &= ~rim | (amount[scanned] >= least * usual)
    peaks = (sample[..., 1:-1] > np.maximum(sample[..., :-2], sample[..., 2:])) & present[:, 1:-1]
    is_noisy = windows.quantile(np.count_nonzero(peaks, axis=(1, 2)), 0.85) > _LEAST_PEAKS * present.sum()
    return present if is_noisy else everywhere


def _spanned(mask: Array) -> Array:
    """From the first to the last true value along the first axis."""
    return np.asarray(np.maximum.accumulate(mask) & np.maximum.accumulate(mask[::-1])[::-1])


def without_zeros(volume: Voxels, bounds: Array) -> Array:
    """`bounds` without the zeros at the ends of each A-line, unless zeros are dark tissue."""
    first, last = sample_lines(bounds, (_LINES, _LINES))
    depths = np.arange(volume.shape[0])[:, None, None]
    inside = (depths >= first) & (depths < last)
    present = (sample_lines(volume, (_LINES, _LINES)) != 0) & inside
    zeros = 1 - present.sum() / max(_spanned(present).sum(), 1)
    if zeros > _MOST_ZEROS or present.sum() < _LEAST_PRESENT * inside.sum():
        return bounds
    extent = between_runs(volume, 0)
    shortest = _SHORTEST_RUN * (1 if zeros < 1e-4 else 3)
    extent[0, extent[0] < shortest] = 0
    extent[1, (extent[1] > volume.shape[0] - shortest) & (extent[1] > 0)] = volume.shape[0]
    return np.stack([np.maximum(bounds[0], extent[0]), np.minimum(bounds[1], extent[1])])


def blank_rows(volume: Voxels, bounds: Array, scale: NoiseScale, spacing_um: Spacing, axis: int) -> Array:
    """Along `axis`, the rows in which nearly all A-lines are darker than most of those in the rows beside it."""
    bounds = bounds.swapaxes(1, axis)
    y, x = np.arange(bounds.shape[1])[:, None], spread(bounds.shape[2], _LINES)
    first, last = bounds[:, :, x]
    thickness = np.minimum(last - first, round(_UPPER_UM / spacing_um[0]))
    depths = first + (thickness * (np.arange(_DEPTHS)[:, None, None] + 0.5) / _DEPTHS).astype(int)
    lines = scale(volume[depths.clip(0, volume.shape[0] - 1), *((y, x) if axis == 1 else (x, y))]).mean(0)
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
