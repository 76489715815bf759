"""Resampling between two grids that fill the same box."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from octa_rt.core.arrays import Array, Box, read_only
from octa_rt.core.boxes import whole
from octa_rt.core.jit import vector_kernel
from octa_rt.core.job import Job


def resample(
    volume: Array,
    shape: Sequence[int],
    job: Job,
    *,
    box: Box | None = None,
    average: bool = False,
    cubic: bool = False,
) -> Array:
    """`volume` on a grid of `shape`, or the part `box` of that grid, as float32.

    It is linear. With `average`, a coarser grid takes the mean of the voxels it covers, which lowers noise but blurs.
    `cubic` is Catmull and Rom's spline instead, which blurs too little to move a curved wall inwards.
    """
    box = box or whole(shape)
    (z, wz), (y, wy), (x, wx) = (
        _taps(old, new, side.start, side.stop, average, cubic)
        for old, new, side in zip(volume.shape, shape, box, strict=True)
    )
    source = read_only(volume.view(np.uint8) if volume.dtype == bool else volume)
    out = np.empty((len(z), len(y), len(x)), np.float32)
    job.map_slabs(lambda a, b: _resample_slab(source, z[a:b], wz[a:b], y, wy, x, wx, out[a:b]), out.shape)
    return out


def source_box(box: Box, shape: Sequence[int], source_shape: Sequence[int]) -> Box:
    """The voxels that `resample` may read to fill `box`, without `average`."""
    taps = (
        _taps(old, new, side.start, side.stop, False, True)[0]
        for old, new, side in zip(source_shape, shape, box, strict=True)
    )
    return tuple(slice(int(indices.min()), int(indices.max()) + 1) for indices in taps)


@lru_cache(16)
def _taps(old: int, new: int, start: int, stop: int, average: bool, cubic: bool) -> tuple[Array, Array]:
    """For each new voxel from `start` to `stop`, the old voxels that it draws on and their weights.

    The slices of a volume share those across the beam, so they must not be changed.
    """
    centres = (np.arange(start, stop)[:, None] + 0.5) * old / new - 0.5
    if cubic and old != new:
        indices = np.floor(centres) + np.arange(-1, 3)
        d = np.abs(indices - centres)
        weights = np.where(d < 1, 1 + d * d * (1.5 * d - 2.5), -0.5 * (d - 1) * (d - 2) ** 2)
    else:
        width = max(old / new, 1) if average else 1
        count = 1 if old == new else int(np.ceil(width)) + 1
        indices = np.floor(centres - width / 2 + 0.5) + np.arange(count)
        overlap = np.minimum(indices + 0.5, centres + width / 2) - np.maximum(
            indices - 0.5, centres - width / 2
        )
        weights = overlap.clip(0) / overlap.clip(0).sum(axis=1, keepdims=True)
    return indices.clip(0, old - 1).astype(np.uint32), weights.astype(np.float32)


@vector_kernel
def _resample_slab(
    volume: Array, zs: Array, wz: Array, ys: Array, wy: Array, xs: Array, wx: Array, out: Array
) -> None:
    """Fill the (z, y, x) `out` from `volume`, by each axis's (new voxel, tap) indices and weights from `_taps`."""
    line = np.empty(volume.shape[2], np.float32)
    for z in range(len(zs)):
        for y in range(len(ys)):
            line[:] = 0
            for i in range(zs.shape[1]):
                for j in range(ys.shape[1]):
                    source, weight = volume[zs[z, i], ys[y, j]], wz[z, i] * wy[y, j]
                    for x in range(len(line)):
                        line[x] += weight * np.float32(source[x])
            target = out[z, y]
            if xs.shape[1] == 1:  # The same grid along x, so that this loop vectorises.
                kept = line[xs[0, 0] :]
                for x in range(len(xs)):
                    target[x] = kept[x]
                continue
            target[:] = 0
            for k in range(xs.shape[1]):
                for x in range(len(xs)):
                    target[x] += wx[x, k] * line[xs[x, k]]
