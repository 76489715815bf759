"""Moving a skeleton onto the bright ridge of an image."""

import numpy as np

from octa_rt.arrays import Array
from octa_rt.job import Job
from octa_rt.skeleton.bits import BitGrid
from octa_rt.skeleton.topology import classify, climb


def recentre(voxels: Array, mask: Array, image: Array, job: Job) -> Array:
    """Recentre the (n, 3) `voxels` of a skeleton within `mask`, by the rules of Stefan and Lee (2020).

    Each voxel but the ends, darkest first, is deleted if it is simple, or else moved to a brighter neighbour, or
    else has a brighter neighbour activated, until nothing changes. Each step sets or clears one simple voxel, so
    the topology is kept. No voxel joins the skeleton twice, so it ends within two changes for each voxel of the mask.
    `image` is float32, as from `read_only`.
    """
    grid = BitGrid(mask.shape)
    bits = grid.pack_voxels(voxels)
    unused = grid.pack(mask) & ~bits
    addresses = grid.addresses(voxels)
    ends = addresses[classify(bits, addresses, grid.plane, grid.row)[1]]
    while True:
        job.check()
        addresses = grid.addresses(voxels)
        movable = np.flatnonzero(~np.isin(addresses, ends))
        order = movable[np.argsort(image[tuple(voxels[movable].T)], kind="stable")]
        if not climb(bits, unused, voxels[order], addresses[order], image, grid.plane, grid.row):
            return voxels
        voxels = grid.voxels(bits)
