"""Where the tissue lies in each A-line: below any air or cover glass, and inside any zero padding."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from octa_rt.core.arrays import Array, Spacing, read_only
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job

_COLUMNS = 14
"""The surface is found in at most this many columns along each lateral axis, and interpolated."""
_LINES = 6
"""A column is sampled by this many A-lines along each lateral axis."""
_THICKNESS_UM = 30.0
"""Anything bright that is thinner, such as a cover glass's reflection, is not the tissue."""
_EDGE_UM = 12.0


def sample_lines(volume: Array, counts: tuple[int, int]) -> Array:
    """`counts` evenly spread A-lines along y and x. A flipped volume gives the same lines."""
    picks = []
    for size, count in zip(volume.shape[1:], counts, strict=True):
        places = ((np.arange(count) + 0.5) * size / count).astype(int)
        places[(count + 1) // 2 :] = size - 1 - places[: count // 2][::-1]
        picks.append(places)
    return volume[:, picks[0][:, None], picks[1]]


def find_tissue(volume: Array, spacing_um: Spacing, job: Job) -> Array:
    """A (2, y, x) array: each A-line's first voxel of tissue, and one past its last.

    Static tissue raises an angiogram's background above that of air, so the surface is the first lasting,
    sharp step up. Only the order of the values counts, so linear and logarithmic scans agree.
    """
    depth, ny, nx = volume.shape
    columns = [int(np.clip(n // (2 * _LINES), 1, _COLUMNS)) for n in (ny, nx)]
    sample = sample_lines(volume, (columns[0] * _LINES, columns[1] * _LINES))
    extent = np.empty((2, ny, nx), np.int32)
    extent[0], extent[1] = 0, depth
    present = sample != 0
    spanned = np.maximum.accumulate(present) & np.maximum.accumulate(present[::-1])[::-1]
    # Where zeros are most of the picture they are dark tissue, as in a thresholded scan or a drawn one.
    if present.mean() < 0.2 or present.sum() < 0.6 * spanned.sum():
        return extent
    job.map_range(lambda y0, y1: _trim_zeros(read_only(volume), y0, y1, extent), ny, 64)

    cells = np.where(present, sample, np.float32(-np.inf))
    cells = cells.reshape(depth, columns[0], _LINES, columns[1], _LINES).transpose(0, 1, 3, 2, 4)
    surface = _column_surfaces(np.sort(cells.reshape(depth, -1, _LINES**2)), spacing_um[0])
    if surface is not None:
        surface = _smooth_surface(surface.reshape(columns), spacing_um[0])
    if surface is not None:
        extent[0] = np.rint(interpolate_cells(surface, (ny, nx))).clip(extent[0], extent[1])
    return extent


@kernel
def _trim_zeros(volume: Array, y0: int, y1: int, extent: Array) -> None:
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


def _along_depth(levels: Array, before: int, after: int) -> Array:
    padded = np.pad(levels, ((before, after), (0, 0)), mode="edge")
    return sliding_window_view(padded, before + after + 1, axis=0)


def _column_surfaces(cells: Array, step_um: float) -> Array | None:
    """Each column's first depth of tissue (NaN in padding), from sorted (z, column, sample) values."""
    quartiles = cells[..., np.array([1, 2, 3]) * cells.shape[2] // 4]
    filled = np.isfinite(quartiles[..., 1])
    used = filled.mean(0) > 0.2
    thickness, edge = (max(round(um / step_um), 2) for um in (_THICKNESS_UM, _EDGE_UM))
    if not used.any() or len(cells) < thickness + 2:
        return None
    order = np.sort(quartiles[filled], axis=None)
    order = order[:: len(order) // 1000 + 1]
    ranks = (np.searchsorted(order, quartiles) + np.searchsorted(order, quartiles, "right")) / len(order) / 2
    noise = np.median((ranks[..., 2] - ranks[..., 0])[filled])
    start, column = filled.argmax(0)[used], np.flatnonzero(used)
    depths = np.arange(len(cells))[:, None]
    levels = ranks[np.maximum(depths, start), column, 1]

    smoothed = np.median(_along_depth(levels, 1, 1), axis=-1)
    ahead = np.sort(_along_depth(smoothed, 0, thickness - 1))
    lasting = ahead[..., thickness // 8]
    # The darkest of the first depths, since a cover glass may lie at the very top.
    top = np.take_along_axis(smoothed, np.minimum(start + depths[:thickness], len(cells) - 1), 0)
    air = np.quantile(np.quantile(top, 0.15, axis=0), 0.2)
    tissue = np.quantile(lasting[: len(cells) - thickness // 2].max(0), 0.2)
    if tissue - air < max(0.5 * noise, 0.02):
        return None
    threshold = air + min((tissue - air) / 2, max(noise, 0.02))
    inside = (lasting > threshold) & (smoothed > threshold)
    surface = inside.argmax(0)

    stepped = np.flatnonzero(inside.any(0) & (surface > start + 1))
    if len(stepped) < 0.15 * len(column):
        return None
    above = np.take_along_axis(smoothed[:, stepped], (surface[stepped] - depths[1 : edge + 1]).clip(0), 0)
    above, below = np.quantile(above, 0.3, axis=0), ahead[surface[stepped], stepped, thickness // 3]
    # The threshold lies low on the blurred edge. The surface is half-way up.
    edges = np.take_along_axis(
        smoothed[:, stepped], (surface[stepped] + depths[:edge]).clip(0, len(cells) - 1), 0
    )
    surface[stepped] += (edges >= (above + below) / 2).argmax(0)
    rise = below - above
    # A focus deep in the tissue brightens the background too, but slowly.
    if np.median(rise) < 1.1 * (threshold - air):
        return None
    surfaces = np.full(len(used), np.nan)
    surfaces[column] = np.where(inside.any(0), surface, np.nan)
    return surfaces


def _smooth_surface(surface: Array, step_um: float) -> Array | None:
    """A bowl through the columns that agree, with their smoothed departures. None if they do not agree."""
    y, x = (np.linspace(-1, 1, n)[i] for n, i in zip(surface.shape, np.indices(surface.shape), strict=True))
    terms = np.stack([np.ones(surface.shape), y, x, y * y, x * x, x * y], axis=-1)
    terms = terms[..., : 6 if min(surface.shape) > 4 else 3]
    known = np.isfinite(surface)
    misfit = np.where(known, surface - np.median(surface[known]), 0)
    for _ in range(4):
        trusted = known & (np.abs(misfit) <= 3 * np.median(np.abs(misfit[known])) + _EDGE_UM / step_um)
        bowl = terms @ np.linalg.lstsq(terms[trusted], surface[trusted], rcond=1e-2)[0]
        misfit = np.where(known, surface - bowl, 0)
    if np.quantile(np.abs(misfit[known]), 0.7) * step_um > _EDGE_UM:
        return None
    around = np.median(sliding_window_view(np.pad(misfit * trusted, 1, mode="edge"), (3, 3)), axis=(2, 3))
    return np.asarray(bowl + around)


def interpolate_cells(coarse: Array, shape: tuple[int, int]) -> Array:
    """Bilinear between the columns' centres, and straight on beyond them."""
    for axis, size in enumerate(shape):
        count = coarse.shape[axis]
        place = (np.arange(size) + 0.5) * count / size - 0.5
        below = place.astype(int).clip(0, max(count - 2, 0))
        lower, upper = coarse.take(below, axis), coarse.take(np.minimum(below + 1, count - 1), axis)
        coarse = lower + np.expand_dims(place - below, 1 - axis) * (upper - lower)
    return coarse
