"""The region that densities and distances refer to, and the surface that depths count from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, Spacing
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.skeleton.bits import BitMask, set_bits


@dataclass(frozen=True)
class Tissue:
    region: Array
    """(z, y, x) True in the voxels that are measured."""

    spacing_um: Spacing

    bounds: Array | None = None
    """(2, y, x) the surface of each A-line and the end of its tissue, in voxels. They may lie beyond the volume."""

    origin_um: Spacing = (0.0, 0.0, 0.0)
    """The place of voxel (0, 0, 0) in the whole scan, whose first slice is the surface if there are no `bounds`."""

    @classmethod
    def of(
        cls,
        box: Box,
        spacing_um: Spacing,
        bounds: Array | None = None,
        region: Array | None = None,
        origin_um: ArrayLike = 0.0,
    ) -> Self:
        """For `box` of a volume that begins at `origin_um`. The region defaults to all between the `bounds`."""
        z, y, x = np.add(origin_um, np.multiply(boxes.corner(box), spacing_um)).tolist()
        region = boxes.between(bounds, boxes.extent(box)) if region is None else region
        return cls(region, spacing_um, bounds, (z, y, x))

    @property
    def voxel_mm3(self) -> float:
        return float(np.prod(self.spacing_um) / 1e9)

    @cached_property
    def surface(self) -> Array:
        """(y, x) the index along z at which the depth is 0."""
        if self.bounds is None:
            return np.full(self.region.shape[1:], -round(self.origin_um[0] / self.spacing_um[0]))
        return np.asarray(self.bounds[0], np.int64)

    def depth_um(self, points: Array) -> Array:
        """The depth of (n, 3) points, given in µm from voxel (0, 0, 0)."""
        _, y, x = self._voxels(points)
        return np.asarray(points[:, 0] - self.surface[y, x] * self.spacing_um[0])

    def contains(self, points: Array) -> Array:
        """Whether the voxel nearest to each of the (n, 3) points is measured."""
        return np.asarray(self.region[tuple(self._voxels(points))])

    def _voxels(self, points: Array) -> Array:
        """(3, n). Axis by axis, since numpy is slow along a short one."""
        voxels = np.rint(np.divide(points.T, np.array(self.spacing_um)[:, None], order="C")).astype(np.int64)
        return np.asarray(voxels.clip(0, np.array(self.region.shape)[:, None] - 1))


def voxels_by_depth(region: BitMask, mask: BitMask, surface: Array, job: Job) -> tuple[Array, Array]:
    """The numbers of measured voxels and of the vessel voxels among them, at 0, 1, 2, ... voxels under the `surface`.

    What is measured above the surface, as a vessel that bulges from it may be, counts at depth 0.
    """
    depth, height, width = mask.shape
    above, count = max(int(surface.max()), 0), max(depth - int(surface.min()), 0) + 1
    top = np.zeros((height + 2, mask.row), np.int64)
    top[1:-1, 8 : width + 8] = surface - above

    def slab(z0: int, z1: int) -> Array:
        """Where the region begins, where it ends, and the vessels. Few voxels are any of these."""
        counts = np.zeros((3, above + count), np.int64)
        for z in range(z0, z1):
            own, before = region.words[z + 1], region.words[z]
            for words, sums in zip(
                (own & ~before, before & ~own, own & mask.words[z + 1]), counts, strict=True
            ):
                _count_by_depth(set_bits(words), top.ravel(), z, sums)
        return counts

    begun, ended, vessel = np.sum(job.map_slabs(slab, (depth + 1, height, width)), axis=0)
    firsts = np.append(0, np.arange(above + 1, above + count))
    return np.add.reduceat(np.cumsum(begun - ended), firsts), np.add.reduceat(vessel, firsts)


@kernel
def _count_by_depth(addresses: Array, top: Array, z: int, counts: Array) -> None:
    """Add the (n,) `addresses` within slice `z` to `counts`, by voxels under each address's `top`."""
    for address in addresses:
        counts[z - top[address]] += 1
