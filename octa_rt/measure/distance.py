"""The distance from tissue to the nearest vessel."""

import numpy as np

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.measure.tissue import Tissue

_MOST_SAMPLES = 300_000
"""Enough for the mean and the percentiles to a fraction of a voxel."""
_RUN = 32
"""The voxels that one vector instruction tests for being empty."""


def vessel_distances(mask: Array, tissue: Tissue, job: Job) -> Array:
    """From the centres of tissue voxels outside `mask` to the centre of the nearest voxel in it, in µm.

    Each distance is exact. In a large volume they are taken on a lattice, which spares the time and the memory of
    a full transform. The stride is odd, so that it does not keep step with tiles or even patterns.
    """
    stride = 1
    while mask.size > _MOST_SAMPLES * stride**3:
        stride += 2
    z, y, x = (np.arange((size - 1) % stride // 2, size, stride) for size in mask.shape)
    dz, dy, dx = map(float, tissue.spacing_um)
    in_slice, voxels = np.empty((len(x), len(y), mask.shape[0])), read_only(mask)

    def slab(z0: int, z1: int) -> None:
        for depth in range(z0, z1):
            in_slice[:, :, depth] = _nearest(_along_rows(voxels[depth], x, dx), y, dy)

    job.map_slabs(slab, mask.shape)
    squares = np.array(job.map(lambda plane: _nearest(plane, z, dz), in_slice))
    measured = tissue.region[np.ix_(z, y, x)].T
    return np.asarray(np.sqrt(squares[measured & (squares > 0) & np.isfinite(squares)]))


@kernel
def _along_rows(plane: Array, at: Array, spacing: float) -> Array:
    """(len(at), rows) µm² from the columns `at` to the nearest vessel in each row of a (rows, x) bool plane."""
    rows, width = plane.shape
    squares = np.full((len(at), rows), np.inf)
    hits = np.empty(width + 1, np.int64)
    for row in range(rows):
        count = 0
        for start in range(0, width, _RUN):
            block = plane[row, start : start + _RUN]
            if len(block) == _RUN:
                any_set = False
                for k in range(_RUN):
                    any_set |= block[k]
                if not any_set:
                    continue
            for k in range(len(block)):
                hits[count] = start + k
                count += block[k]
        hit = 0
        for i in range(len(at) if count else 0):
            while hit + 1 < count and hits[hit + 1] + hits[hit] < 2 * at[i]:
                hit += 1
            squares[i, row] = ((hits[hit] - at[i]) * spacing) ** 2
    return squares


@kernel
def _nearest(squares: Array, at: Array, spacing: float) -> Array:
    """(rows, len(at)) the least of `squares[row, j] + ((j - i) spacing)²` at each i in `at`, in µm².

    The lower envelope of parabolas, after Felzenszwalb and Huttenlocher (2012).
    """
    rows, width = squares.shape
    least = np.full((rows, len(at)), np.inf)
    place, height = np.empty(width), np.empty(width)
    for row in range(rows):
        count = 0
        for j in range(width):
            if squares[row, j] == np.inf:
                continue
            x = j * spacing
            lifted = squares[row, j] + x * x
            while count > 1 and (height[count - 1] - height[count - 2]) * (x - place[count - 1]) >= (
                lifted - height[count - 1]
            ) * (place[count - 1] - place[count - 2]):
                count -= 1
            place[count], height[count] = x, lifted
            count += 1
        k = 0
        for i in range(len(at) if count else 0):
            x = at[i] * spacing
            while k + 1 < count and height[k + 1] - height[k] < 2 * x * (place[k + 1] - place[k]):
                k += 1
            least[row, i] = squares[row, round(place[k] / spacing)] + (place[k] - x) ** 2
    return least
