"""Telling from the data which axis is depth, and which way is down.

Along the beam, an angiogram's signal rises sharply into a vessel and fades slowly in the tail below, so its steps are
skewed. Left and right look alike, and so do up and down in a scan without tails. Only the order of the values counts.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from octa_rt.core.arrays import Array

_LEAST_SIDE, _LEAST_LENGTH = 16, 24
"""In voxels across and along an axis. Less holds too few vessels to judge."""
_TILE, _MOST_TILES = 24, 5
"""An axis is judged on columns this many voxels wide, of which at most so many lie along each of the other axes."""
_CELL = 2
"""The width, in bins of two voxels, of the bundles of lines whose scatter gives the standard error."""
_LAG = 2
"""The length of a step in bins, about that of a vessel's upper wall."""
_BRIGHTEST_SHARE = 0.02
"""Voxels brighter than all but this share count alike, so that one bright vessel cannot decide."""
_SHEET = 0.5
"""Where a column's mean step holds this share of its steps' power, it meets a sheet: glass, a surface or a stripe."""
_PATTERN_LAG, _PATTERN_REACH = 2, 8
"""In bins. Speckle lasts for less than the first. The second, either way, spans the gaps between vessels."""
_FAINTEST_PATTERN = 0.25
"""As a share of the clearest ones in the scan."""
_LEAST_SCORE = 4.0
"""In standard errors. Axes without tails reached 3.9 in 1,500 simulated trials."""
_LEAST_EVIDENCE = 1.0
"""The score times the asymmetry, so that a large scan's slight lean does not count. Tails have an asymmetry of 0.15
to 0.8, and uneven light one of under 0.1."""
_LAYER_SAMPLES, _LEAST_EYE_SIDE = 48, 40
_LEAST_LAYERING, _LAYERING_LEAD = 0.08, 15.0
"""The share of the variance that lies between a retina's depths, and how many times that along the other axes."""


def depth_by_tails(data: Array) -> tuple[int, bool] | None:
    """The axis of `data` that is depth and whether it is reversed, or None if no tails show."""
    axes = []
    for axis in range(3):
        asymmetry, score = _tails(np.moveaxis(data, axis, 0))
        is_clear = abs(score) >= _LEAST_SCORE and asymmetry * score >= _LEAST_EVIDENCE
        if is_clear and axis == 0 and score > 0:
            return 0, False
        axes.append((asymmetry * score, is_clear, axis, score < 0))
    _, is_clear, axis, is_reversed = max(axes)
    return (axis, is_reversed) if is_clear else None


def depth_by_layers(data: Array) -> int | None:
    """The axis along which a retina's layers change the brightness far more than along the others, if there is one."""
    if min(data.shape) < _LEAST_EYE_SIDE:
        return None
    sample = data[np.ix_(*(np.linspace(0, size - 1, _LAYER_SAMPLES).astype(int) for size in data.shape))]
    ranks = _ranks(sample, sample)
    shares = np.array([ranks.mean(others).var() for others in ((1, 2), (0, 2), (0, 1))]) / (ranks.var() or 1)
    _, second, first = np.sort(shares)
    return int(shares.argmax()) if first > max(_LEAST_LAYERING, _LAYERING_LEAD * second) else None


def _tails(data: Array) -> tuple[float, float]:
    """How far the steps along the first axis lean towards sharp rises: from -1 to 1, and in standard errors."""
    if len(data) < _LEAST_LENGTH or min(data.shape[1:]) < _LEAST_SIDE:
        return 0.0, 0.0
    bins = _binned_columns(data)
    # Padding repeats a line's first or last value, and its edge is no step of the scan.
    inside = (
        ~np.logical_and.accumulate(bins == bins[0]) & ~np.logical_and.accumulate(bins[::-1] == bins[-1])[::-1]
    )
    for axis in (0, 2, 3):  # Bins beside it may hold some of it.
        side = np.moveaxis(inside, axis, 0)
        side[1:] &= side[:-1]
        side[:-1] &= side[1:]
    inside &= _has_pattern(bins)[..., None, None]
    if not (depths := np.flatnonzero(inside.any((1, 2, 3)))).size:
        return 0.0, 0.0
    bins, inside = (array[depths[0] : depths[-1] + 1] for array in (bins, inside))
    levels = -np.log(1 + _BRIGHTEST_SHARE - _ranks(bins, bins[inside]))
    steps, known = levels[_LAG:] - levels[:-_LAG], inside[_LAG:] & inside[:-_LAG]
    for _ in range(2):  # Neighbouring lines are summed to calm the speckle.
        steps = (steps[..., 1:] + steps[..., :-1]).swapaxes(2, 3)
        known = (known[..., 1:] & known[..., :-1]).swapaxes(2, 3)
    steps *= known
    count = known.sum((2, 3), np.float32, keepdims=True).clip(1)
    mean = steps.sum((2, 3), keepdims=True) / count
    sheet = mean * mean * count > _SHEET * (steps * steps).sum((2, 3), keepdims=True)
    steps -= mean
    steps *= known & ~(sheet | np.roll(sheet, 1, 0) | np.roll(sheet, -1, 0))
    cubes = steps * steps * steps
    cells = cubes.sum(0, np.float64)
    for axis in (1, 2):
        cells = np.add.reduceat(cells, range(0, cells.shape[axis], _CELL), axis)
    if not cells.any():
        return 0.0, 0.0
    return float(cells.sum() / np.abs(cubes).sum()), float(cells.sum() / np.linalg.norm(cells))


def _has_pattern(bins: Array) -> Array:
    """(length, column): where the pattern across a column lasts along it, as that of vessels and tails does.

    Most of a scan may be empty, and the steps of its noise would drown those of the tissue.
    """
    pattern = bins - bins.mean(2, keepdims=True)  # Glass and stripes are even along one side.
    pattern -= pattern.mean(3, keepdims=True)
    pattern /= np.abs(pattern).max((2, 3), keepdims=True).clip(np.finfo(np.float32).tiny)
    pattern /= np.sqrt((pattern * pattern).sum((2, 3), keepdims=True)).clip(1)
    likeness = (pattern[_PATTERN_LAG:] * pattern[:-_PATTERN_LAG]).sum((2, 3))
    likeness = np.pad(likeness, ((_PATTERN_REACH + _PATTERN_LAG // 2,) * 2, (0, 0)), "symmetric")
    likeness = sliding_window_view(likeness, 2 * _PATTERN_REACH + 1, 0).mean(-1)
    return np.asarray(likeness > _FAINTEST_PATTERN * np.quantile(likeness, 0.97))


def _binned_columns(data: Array) -> Array:
    """Sums of 2×2×2 voxels as (length, column, width, width), in columns spread evenly over the other axes."""
    sides = []
    for size in data.shape[1:]:
        count = max(round(size / _TILE), 1)
        width, count = size // count // 2 * 2, min(count, _MOST_TILES)
        centres = (np.arange(count) * 2 + 1) * size // (2 * count)
        sides.append([slice(centre - width // 2, centre + width // 2) for centre in centres])
    bins = np.stack(
        [data[: len(data) // 2 * 2, rows, columns] for rows in sides[0] for columns in sides[1]], 1
    )
    bins = np.add(bins[::2], bins[1::2], dtype=np.float32)
    bins = bins[:, :, ::2] + bins[:, :, 1::2]
    return np.asarray(bins[..., ::2] + bins[..., 1::2])


def _ranks(values: Array, among: Array) -> Array:
    """The share of `among` that is darker than each value, as float32."""
    ordered = np.sort(among.ravel()[:: among.size // 5000 + 1])
    knots = ordered[:: len(ordered) // 200 + 1]
    return np.asarray(np.interp(values, knots, np.linspace(0, 1, len(knots))), np.float32)
