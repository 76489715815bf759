"""Whether an OCT volume or an angiogram holds linear or logarithmic values."""

import math

import numpy as np

from octa_rt.core.arrays import Array, Voxels

_SAMPLE_VOXELS = 2**17
_LEAST_VOXELS = 100
_BANDS = (0.02, 0.2, 0.4, 0.6, 0.8, 0.97, 1.0)
"""The quantiles of local brightness between which the noise is averaged."""
_LINEAR_GROWTH = 1.7
"""The noise in bright parts over that in the background. Logarithmic scans reach 1.3, linear ones 2 to 20."""
_CLIPPED_GROWTH, _CLIPPED_SHARE = 1.2, 0.1
"""The limit falls to this growth when this share of the sample is clipped, since the bright parts are lost."""
_GRAIN_VOXELS = 3
"""The noise of voxels this far apart is independent."""
_LINEAR_SKEW = 0.08
"""The background's noise has a skewness of 0.2 to 0.6 in a linear scan, and a negative one after a logarithm."""
_MOST_BLACK = 0.2
"""If a larger share of the sample touches a black level, that cuts off the dark side of the noise."""
_LINEAR_REACH = 6.0
"""How much further the brightness reaches above its median than below. A logarithm evens the two out."""
_EVEN_NOISE = 1.025
"""The darkest parts' noise over the background's. Additive noise gives 1, the logarithm of speckle more."""


def spread_evenly(count: int, rows: int, columns: int) -> tuple[Array, Array]:
    """The rows and columns of `count` places on a lattice that shares no period with stripes or frames."""
    steps, golden = np.arange(count), (math.sqrt(5) - 1) / 2
    return steps * rows // count, (steps * golden % 1 * columns).astype(int)


def sample_rows(volume: Voxels, voxels: int = 2**19) -> Array:
    """About `voxels` values as float32 (row, x), from rows spread evenly over depth and B-scans."""
    nz, ny, nx = volume.shape
    count = max(voxels // nx, 1)
    if nz * ny <= count:
        return np.array(volume[:], np.float32).reshape(-1, nx)
    return np.asarray(volume[spread_evenly(count, nz, ny)], np.float32)


def looks_logarithmic(volume: Voxels) -> bool:
    """Speckle multiplies: its size grows with the brightness in a linear scan, but not in a logarithmic one.

    Zeros are missing data. Only differences of the other values count, so gain and offset change nothing.
    """
    rows = sample_rows(volume, _SAMPLE_VOXELS)
    if _leans_bright(_triples(rows, _GRAIN_VOXELS)):
        return False
    triples = _triples(rows, 1)
    triples = triples[:, triples.all(0)]
    clipped = (triples == triples.max(initial=-np.inf)).any(0)
    left, centre, right = triples[:, ~clipped].astype(np.float64)
    if len(centre) < _LEAST_VOXELS:
        return False
    level = left + centre + right
    order = np.argsort(level, kind="stable")
    bands = np.split(np.abs(left - 2 * centre + right)[order], [int(share * len(order)) for share in _BANDS])
    bands[-2] = bands[-2].clip(max=3 * np.quantile(bands[-2], 0.97) or np.inf)  # Hot voxels must not decide.
    darkest, dark, middle, *bright = (band.mean() for band in bands[1:-1])
    limit = np.interp(clipped.mean(), (0, _CLIPPED_SHARE), (_LINEAR_GROWTH, _CLIPPED_GROWTH))
    if max(bright) >= limit * (darkest + dark + middle) / 3:
        return False
    # Noise that is the same everywhere was either added to a linear scan, or is speckle after a logarithm.
    low, median, high = np.quantile(level, (0.01, 0.5, 0.99))
    return bool(high - median < _LINEAR_REACH * (median - low) or darkest > _EVEN_NOISE * middle)


def _triples(rows: Array, gap: int) -> Array:
    """(3, n) values that lie `gap` apart along x."""
    return np.stack([rows[:, : -2 * gap].ravel(), rows[:, gap:-gap].ravel(), rows[:, 2 * gap :].ravel()])


def _leans_bright(triples: Array) -> bool:
    """Noise that drowns the signal does not grow with it, but its skewness still shows that no logarithm was taken."""
    left, centre, right = triples[:, triples.all(0)].astype(np.float64)
    if len(centre) < max(_LEAST_VOXELS, (1 - _MOST_BLACK) * np.count_nonzero(triples.any(0))):
        return False
    level = left + centre + right
    noise = (3 * centre - level)[level <= np.median(level)]
    return bool(np.mean(noise * noise * noise) > _LINEAR_SKEW * np.mean(noise * noise) ** 1.5)
