"""Moving a skeleton onto the bright ridge of an image."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.skeleton.bits import BitMask
from octa_rt.skeleton.orientation import flattened
from octa_rt.skeleton.topology import classify, climb, new_memo

_SLAB_SLICES = 32  # A thread's share: thick enough that few voxels lie in a seam.
_SEAM_SLICES = 2  # A voxel's turn touches nothing further from it.


def recentre(skeleton: BitMask, mask: BitMask, image: Array, job: Job) -> None:
    """Recentre a `skeleton` in place, within `mask`, by the rules of Stefan and Lee (2020).

    Each voxel but the ends is deleted if it is simple, or else moved to a brighter neighbour, or
    else has a brighter neighbour activated, until nothing changes. Each step sets or clears one simple voxel, so
    the topology is kept. No voxel joins the skeleton twice, so it ends within two changes for each voxel of the mask.
    """
    bits, (flat, layout) = skeleton.bits, flattened(image)
    unused, calm = mask.copy(job), BitMask.empty(mask.shape).bits

    def inner(addresses: Array) -> Array:
        """The voxels that are no ends. None of the skeleton's is unused."""
        unused.set(mask.voxels_at(addresses), False)
        return np.asarray(addresses[~classify(bits, addresses, mask.plane, mask.row)[1]])

    waiting = np.concatenate(job.map(inner, skeleton.address_pieces(job)))

    def settle(waiting: Array, low: int, high: int) -> Array:
        """Work between two addresses until nothing changes there. Returns the voxels that wait elsewhere."""
        memo, elsewhere = new_memo(), [waiting[:0]]
        while len(waiting):
            job.check()
            here = (waiting >= low) & (waiting < high)
            elsewhere.append(waiting[~here])
            waiting = climb(bits, unused.bits, calm, waiting[here], mask.plane, mask.row, flat, layout, memo)
        return np.concatenate(elsewhere)

    def slab(z: int) -> Array:
        low, high, seam = z * mask.plane, (z + _SLAB_SLICES) * mask.plane, _SEAM_SLICES * mask.plane
        return settle(waiting[(waiting >= low) & (waiting < high)], low + seam, high - seam)

    # Slabs are independent but for their seams. They start from the skeleton, so that padding changes nothing.
    slices = waiting // mask.plane
    seams = job.map(slab, range(slices.min(), slices.max() + 1, _SLAB_SLICES)) if len(slices) else []
    settle(np.concatenate([waiting[:0], *seams]), 0, 8 * len(bits))
