"""How much surface a mask has, which decides the time and the memory that its graph takes."""

import numpy as np

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.errors import InputError
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job

_CUBE = 16
"""The edge in voxels of the cubes in which the surface is counted: several vessels wide, so that one is no noise."""
_NOISE_FACES_PER_VOXEL = 0.6
"""Random voxels exceed this from 11% to 89% vessel. Hardly any cube of a real mask does."""
_THINNEST_VOLUME = 8
"""In voxels. A thinner mask is a projection, in which real vessels lie as densely as noise."""
MOST_NOISE_VOXELS = 1_000_000
"""So much noise gives some 40,000 false segments, and takes as long as a whole scan."""


def surface_faces(mask: Array, job: Job) -> Array:
    """(z, y, x) for each cube of a bool mask, the number of faces between a vessel voxel and a background one."""
    faces, voxels = np.zeros(-(-np.array(mask.shape) // _CUBE), np.int32), read_only(mask)
    job.map_range(lambda z0, z1: _count_faces(voxels, z0, z1, faces[z0 // _CUBE]), len(mask), _CUBE)
    return faces


def check_not_noise(mask: Array, name: str, job: Job) -> None:
    if min(mask.shape) < _THINNEST_VOLUME or mask.size <= MOST_NOISE_VOXELS:
        return
    z, y, x = np.ix_(*(np.minimum(n - np.arange(0, n, _CUBE), _CUBE) for n in mask.shape))
    sizes = z * y * x
    if (noisy := sizes[surface_faces(mask, job) > _NOISE_FACES_PER_VOXEL * sizes].sum()) > MOST_NOISE_VOXELS:
        raise InputError(
            f"In {noisy:,} voxels of {name}, vessel and background alternate as in noise, and the limit is "
            f"{MOST_NOISE_VOXELS:,}. Smooth the scan before you threshold it, or raise the threshold, or give the "
            "scan itself to `octa-rt analyze`."
        )


@kernel
def _count_faces(mask: Array, z0: int, z1: int, faces: Array) -> None:
    """Add the faces that follow the voxels in slices `z0:z1` of the (z, y, x) `mask` to the (y, x) cubes `faces`."""
    depth, rows, width = mask.shape
    columns = np.empty(width, np.uint16)
    for y0 in range(0, rows, _CUBE):
        columns[:] = 0
        for z in range(z0, z1):
            for y in range(y0, min(y0 + _CUBE, rows)):
                row, below, beside = mask[z, y], mask[min(z + 1, depth - 1), y], mask[z, min(y + 1, rows - 1)]
                for x in range(width):
                    columns[x] += np.uint16(row[x] != below[x]) + np.uint16(row[x] != beside[x])
                after = row[1:]
                for x in range(width - 1):
                    columns[x] += np.uint16(row[x] != after[x])
        for x in range(width):
            faces[y0 // _CUBE, x // _CUBE] += columns[x]
