"""Connected components, found on runs of voxels along x so that no label volume is needed."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import inline, kernel
from octa_rt.core.job import Job


def remove_small(mask: Array, min_voxels: int, job: Job, *, in_place: bool = False) -> Array:
    """The bool mask without its 26-connected components of under `min_voxels` voxels."""
    starts, stops = _runs(mask, job)
    row, plane = _strides(mask)
    roots = connect_runs(starts, stops, np.array([row, plane - row, plane, plane + row]), 1)
    small = (np.bincount(roots, stops - starts) < min_voxels)[roots]
    return _cleared(mask if in_place else mask.copy(), starts[small], stops[small])


def _strides(mask: Array) -> tuple[int, int]:
    """Runs are numbered in a volume with one more row and column, which keeps the faces from touching."""
    return mask.shape[2] + 1, (mask.shape[1] + 1) * (mask.shape[2] + 1)


def _runs(mask: Array, job: Job) -> tuple[Array, Array]:
    _, ny, nx = mask.shape

    def edges(z0: int, z1: int) -> Array:
        slab = mask[z0:z1]
        changes = np.zeros((z1 - z0, ny + 1, nx + 1), bool)
        np.not_equal(slab[..., 1:], slab[..., :-1], out=changes[:, :ny, 1:nx])
        changes[:, :ny, 0] = slab[..., 0]
        changes[:, :ny, nx] = slab[..., -1]
        return np.flatnonzero(changes) + z0 * _strides(mask)[1]

    slabs = job.map_slabs(edges, mask.shape)
    return np.concatenate([slab[0::2] for slab in slabs]), np.concatenate([slab[1::2] for slab in slabs])


@inline
def _root(parents: Array, run: int) -> int:
    """The run that stands for `run`'s component in the (runs,) forest `parents`, whose paths it halves."""
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel
def connect_runs(starts: Array, stops: Array, row_offsets: Array, reach: int) -> Array:
    """(runs,) each run's component, as its first run, from their (runs,) rising ends in a padded volume's C order.

    Runs touch if they are within `reach` voxels along x, in rows that are one of `row_offsets` apart.
    """
    parents = np.arange(len(starts))
    for offset in row_offsets:
        first = 0
        for run in range(len(starts)):
            while stops[first] + reach <= starts[run] - offset:
                first += 1
            other = first
            while other < run and starts[other] < stops[run] - offset + reach:
                a, b = _root(parents, run), _root(parents, other)
                parents[max(a, b)] = min(a, b)
                other += 1
    for run in range(len(starts)):
        parents[run] = parents[parents[run]]
    return parents


@kernel
def _cleared(mask: Array, starts: Array, stops: Array) -> Array:
    """The (z, y, x) `mask`, cleared in place from each of the (runs,) `starts` to its stop."""
    _, ny, nx = mask.shape
    for run in range(len(starts)):
        row, x = divmod(starts[run], nx + 1)
        mask[row // (ny + 1), row % (ny + 1), x : x + stops[run] - starts[run]] = False
    return mask
