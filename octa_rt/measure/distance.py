"""The distance from tissue to the nearest vessel."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.measure.tissue import Tissue
from octa_rt.skeleton.bits import BitMask, set_bits

_MOST_SAMPLES = 300_000
"""Enough for the mean and the percentiles to a fraction of a voxel."""
_CHUNK = 128
"""The columns that are searched together: a few vectors, and few enough that they finish at about the same time."""


def vessel_distances(mask: BitMask, tissue: Tissue, job: Job) -> Array:
    """From the centres of tissue voxels outside `mask` to the centre of the nearest voxel in it, in µm.

    Each distance is exact. In a large volume they are taken on a lattice, which spares the time and the memory of
    a full transform. The stride is odd, so that it does not keep step with tiles or even patterns.
    """
    stride = 1
    while tissue.region.size > _MOST_SAMPLES * stride**3:
        stride += 2
    z, y, x = (np.arange((size - 1) % stride // 2, size, stride) for size in mask.shape)
    dz, dy, dx = map(float, tissue.spacing_um)
    in_slice = np.empty((mask.shape[0], len(x), len(y)))

    def slab(z0: int, z1: int) -> None:
        for depth in range(z0, z1):
            if len(addresses := set_bits(mask.words[depth + 1])):
                in_slice[depth] = _nearest(_along_columns(addresses, mask.row, mask.shape[2], y, dy), x, dx)
            else:
                in_slice[depth] = np.inf

    job.map_slabs(slab, mask.shape)
    lines = in_slice.reshape(len(in_slice), -1)
    squares = np.concatenate(job.map_range(lambda a, b: _nearest(lines, z[a:b], dz), len(z), 8))
    measured = tissue.region[np.ix_(z, y, x)].swapaxes(1, 2).reshape(squares.shape)
    return np.asarray(np.sqrt(squares[measured & (squares > 0) & np.isfinite(squares)]))


@kernel
def _along_columns(addresses: Array, row: int, width: int, at: Array, spacing: float) -> Array:
    """(width, len(at)) µm² from the rising rows `at` to the nearest vessel in each column of a slice.

    The vessels are (n,) rising `addresses` within that slice of a `BitMask`, whose rows lie `row` apart.
    """
    steps, seen = np.full((len(at), width), np.inf, np.float32), np.empty(width, np.float32)
    for sign in (1, -1):
        seen[:] = np.inf * -sign
        n = 0 if sign > 0 else len(addresses) - 1
        for i in range(0 if sign > 0 else len(at) - 1, len(at) if sign > 0 else -1, sign):
            while 0 <= n < len(addresses):
                y, column = divmod(np.uint32(addresses[n]), np.uint32(row))
                if (at[i] + 1 - y) * sign < 0:
                    break
                seen[column - 8] = y - 1
                n += sign
            least, here = steps[i], np.float32(at[i])
            for x in range(width):
                apart, known = abs(here - seen[x]), least[x]
                least[x] = apart if apart < known else known
    squares = np.empty((width, len(at)))
    for x in range(width):
        for i in range(len(at)):
            squares[x, i] = (steps[i, x] * spacing) ** 2
    return squares


@kernel
def _nearest(squares: Array, at: Array, spacing: float) -> Array:
    """(len(at), columns) the least of `squares[j] + ((j - i) spacing)²` at each row i in `at`, in µm².

    The rows are tried outwards from i until none can be nearer. That vectorises, as an envelope of parabolas does not.
    """
    rows, columns = squares.shape
    least = np.empty((len(at), columns))
    for first in range(0, columns, _CHUNK):
        for i in range(len(at)):
            best = least[i, first : first + _CHUNK]
            best[:] = np.inf
            for step in range(rows):
                before = squares[max(at[i] - step, 0), first : first + _CHUNK]
                after = squares[min(at[i] + step, rows - 1), first : first + _CHUNK]
                across, further = (step * spacing) ** 2, False
                for k in range(len(best)):
                    square = (before[k] if before[k] < after[k] else after[k]) + across
                    best[k] = square if square < best[k] else best[k]
                    further |= best[k] > across
                if not further:
                    break
    return least
