"""Closing and smoothing of masks."""

import math

import numpy as np

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.jit import vector_kernel
from octa_rt.core.job import Job


def close(mask: Array, job: Job) -> Array:
    """Close a (z, y, x) bool mask with a 3×3×3 cube. Outside is background, so nothing grows towards a face."""
    nz, ny, nx = mask.shape

    def close_slab(z0: int, z1: int) -> None:
        first, last = max(z0 - 2, 0), min(z1 + 2, nz)
        # 64 voxels a word, with empty rows, slices and bits around them to grow into.
        words = np.zeros((last - first + 2, ny + 2, (nx + 1) // 64 + 1), np.uint64)
        packed = words.view(np.uint8)[1:-1, 1:-1, : (nx + 7) // 8]
        packed[:] = np.packbits(mask[first:last], axis=2, bitorder="little")
        words[:] = ~_dilate(~_dilate(words))
        closed[z0:z1] = np.unpackbits(packed[z0 - first : z1 - first], axis=2, count=nx, bitorder="little")

    closed = np.empty(mask.shape, np.uint8)
    job.map_slabs(close_slab, mask.shape)
    return closed.view(bool)


def _dilate(words: Array) -> Array:
    flat = words.ravel()
    grown = flat | (flat << 1) | (flat >> 1)
    grown[1:] |= flat[:-1] >> 63
    grown[:-1] |= flat[1:] << 63
    for step in (words.shape[2], words.shape[1] * words.shape[2]):
        before = grown.copy()
        grown[step:] |= before[:-step]
        grown[:-step] |= before[step:]
    return np.reshape(grown, words.shape)


def gaussian_radius(sigma: float) -> int:
    """The kernel ends at two sigmas, as MATLAB's imgaussfilt3 does."""
    return math.ceil(2 * sigma)


def smooth(mask: Array, sigma: float, above: float, job: Job) -> Array:
    """Where a Gaussian of `sigma` voxels over the bool mask exceeds `above`. The faces repeat outwards."""
    radius = gaussian_radius(sigma)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    weights = (weights / weights.sum()).astype(np.float32)
    voxels = read_only(mask).view(np.uint8)
    smoothed = np.empty(mask.shape, bool)
    job.map_slabs(
        lambda z0, z1: _smooth_slab(voxels, weights, np.float32(above), z0, z1, smoothed), mask.shape
    )
    return smoothed


@vector_kernel
def _smooth_slab(mask: Array, weights: Array, above: np.float32, z0: int, z1: int, out: Array) -> None:
    """Set slices `z0:z1` of `out` where `mask`, both (z, y, x), exceeds `above` once blurred by the (n,) `weights`."""
    nz, ny, nx = mask.shape
    taps, radius = len(weights), len(weights) // 2
    rows = np.empty((taps, nx), np.float32)  # The last few rows, smoothed along z.
    line = np.empty(nx + 2 * radius, np.float32)
    total = np.empty(nx, np.float32)
    inner = line[radius:]
    for z in range(z0, z1):
        for y in range(-radius, ny + radius):
            row = rows[(y + radius) % taps]
            row[:] = 0
            for k in range(taps):
                source, weight = mask[min(max(z + k - radius, 0), nz - 1), min(max(y, 0), ny - 1)], weights[k]
                for x in range(nx):
                    row[x] += weight * np.float32(source[x])
            if y < radius:
                continue
            line[:] = 0
            for k in range(taps):
                row, weight = rows[(y - radius + k) % taps], weights[k]
                for x in range(nx):
                    inner[x] += weight * row[x]
            line[:radius] = inner[0]
            inner[nx:] = inner[nx - 1]
            total[:] = 0
            for k in range(taps):
                shifted, weight = line[k:], weights[k]
                for x in range(nx):
                    total[x] += weight * shifted[x]
            result = out[z, y - radius]
            for x in range(nx):
                result[x] = total[x] > above
