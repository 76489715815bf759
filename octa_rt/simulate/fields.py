"""Blur and random fields, quick enough for full-size scans and for feeding a training run."""

import numpy as np
from numpy.random import Generator

from octa_rt.core.arrays import Array
from octa_rt.core.jit import vector_kernel

QUANTILES = 1024
REACH = 4.5
"""A table of quantiles spans this many standard deviations of a normal field, either way."""


def _taps(sigma: float) -> Array:
    reach = int(3 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / max(sigma, 1e-3)) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


def blur(volume: Array, sigmas: Array, widening: Array | None = None) -> Array:
    """A Gaussian of (z, y, x) `sigmas` in voxels, the lateral ones times each depth's `widening`."""
    out, plane = np.empty_like(volume), np.empty_like(volume[0])
    depth_taps, lateral, made_for = _taps(sigmas[0]), (_taps(sigmas[1]), _taps(sigmas[2])), 1.0
    for z in range(len(volume)):
        if widening is not None and abs(widening[z] - made_for) > 0.02:
            made_for = widening[z]
            lateral = _taps(sigmas[1] * made_for), _taps(sigmas[2] * made_for)
        _mix_rows(volume.reshape(len(volume), -1), z, depth_taps, plane.reshape(-1))
        _blur_plane(plane, *lateral, out[z])
    return out


@vector_kernel
def _mix_rows(rows: Array, centre: int, taps: Array, out: Array) -> None:
    """Sum the (m, n) `rows` around `centre`, weighted by `taps`, into the (n,) `out`. The outer rows repeat."""
    out[:] = 0
    for k in range(len(taps)):
        row, tap = rows[min(max(centre + k - len(taps) // 2, 0), len(rows) - 1)], taps[k]
        for i in range(len(out)):
            out[i] += tap * row[i]


@vector_kernel
def _blur_plane(plane: Array, y_taps: Array, x_taps: Array, out: Array) -> None:
    """Convolve the (y, x) `plane` along both axes into `out`. Its edges repeat outwards."""
    reach, width = len(x_taps) // 2, plane.shape[1]
    padded = np.empty(width + 2 * reach, np.float32)
    for y in range(len(plane)):
        _mix_rows(plane, y, y_taps, padded[reach : reach + width])
        padded[:reach] = padded[reach]
        padded[reach + width :] = padded[reach + width - 1]
        row = out[y]
        row[:] = 0
        for k in range(len(x_taps)):
            shifted, tap = padded[k:], x_taps[k]
            for x in range(width):
                row[x] += tap * shifted[x]


def normal_field(rng: Generator, shape: tuple[int, ...], grain: Array) -> Array:
    """Standard normal values, correlated by a Gaussian of `grain` voxels."""
    taps = [_taps(sigma) for sigma in grain]
    # Drawn larger than needed, since the blur repeats the faces and would raise the variance there.
    field = rng.standard_normal([n + len(t) - 1 for n, t in zip(shape, taps, strict=True)], np.float32)
    inner = tuple(slice(len(t) // 2, len(t) // 2 + n) for n, t in zip(shape, taps, strict=True))
    return np.asarray(blur(field, grain)[inner] / np.prod([np.linalg.norm(t) for t in taps]), np.float32)


def apply_speckle(volume: Array, rng: Generator, repeats: float, grain: Array) -> None:
    """Multiply `volume` by gamma noise of mean 1 and shape `repeats`, with a grain of `grain` voxels."""
    from scipy.special import gammaincinv, ndtr

    table = gammaincinv(repeats, ndtr(np.linspace(-REACH, REACH, QUANTILES))) / repeats
    _multiply_by_quantile(
        volume.reshape(-1), normal_field(rng, volume.shape, grain).ravel(), table.astype(np.float32)
    )


@vector_kernel
def _multiply_by_quantile(values: Array, normal: Array, table: Array) -> None:
    """Multiply the (n,) `values` by the (QUANTILES,) `table`, read at the (n,) standard normal scores `normal`."""
    for i in range(len(values)):
        place = min(max((normal[i] + REACH) * ((QUANTILES - 1) / (2 * REACH)), 0.0), QUANTILES - 1.001)
        below = int(place)
        values[i] *= table[below] + (place - below) * (table[below + 1] - table[below])


def smooth_field(rng: Generator, shape: tuple[int, ...], size: Array) -> Array:
    """Roughly standard normal values with features `size` voxels wide, interpolated from a coarse grid."""
    field = rng.standard_normal([int(n / s) + 3 for n, s in zip(shape, size, strict=True)], np.float32)
    for axis in reversed(range(len(shape))):
        place = np.arange(shape[axis]) / size[axis] + rng.random()
        below = place.astype(int)
        share = np.sin((place - below) * np.pi / 2).astype(np.float32) ** 2
        lower, upper = field.take(below, axis), field.take(below + 1, axis)
        upper -= lower
        upper *= share.reshape([-1] + [1] * (len(shape) - 1 - axis))
        field = np.add(lower, upper, out=lower)
    field *= 1.15 ** len(shape)
    return field
