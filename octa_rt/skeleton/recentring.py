"""Moving a skeleton onto the bright ridge of an image."""

import numpy as np

from octa_rt.arrays import Array
from octa_rt.job import Job
from octa_rt.skeleton.bits import BitGrid
from octa_rt.skeleton.orientation import flattened
from octa_rt.skeleton.topology import classify, climb, neighbours, new_memo


def recentre(voxels: Array, mask: Array, image: Array, job: Job) -> Array:
    """Recentre the (n, 3) `voxels` of a skeleton within `mask`, by the rules of Stefan and Lee (2020).

    Each voxel but the ends is deleted if it is simple, or else moved to a brighter neighbour, or
    else has a brighter neighbour activated, until nothing changes. Each step sets or clears one simple voxel, so
    the topology is kept. No voxel joins the skeleton twice, so it ends within two changes for each voxel of the mask.
    """
    grid, (flat, layout) = BitGrid(mask.shape), flattened(image)
    bits = grid.pack_voxels(voxels)
    unused = grid.pack(mask) & ~bits
    addresses = grid.addresses(voxels)
    ends = addresses[classify(bits, addresses, grid.plane, grid.row)[1]]
    waiting, memo = addresses[~np.isin(addresses, ends)], new_memo()
    while len(waiting):
        job.check()
        indices = layout[0] + grid.voxels_at(waiting) @ np.array(layout[1:])
        left, joined = climb(bits, unused, waiting, grid.plane, grid.row, flat, indices, layout[1:], memo)
        joined = joined[joined > 0]
        stirred = np.sort(neighbours(bits, np.concatenate([waiting[left], joined]), grid.plane, grid.row))
        stirred = stirred[np.diff(stirred, prepend=0) > 0]
        # New voxels come last, or an activated one would be the first to be deleted again.
        older = stirred[~np.isin(stirred, np.concatenate([ends, joined]), assume_unique=True)]
        waiting = np.concatenate([older, joined])
    return grid.voxels(bits)
