"""The region that densities and distances refer to, and the surface that depths count from."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, Spacing, read_only
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job

_RUN = 16  # The voxels that one vector instruction tests.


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

    def voxels_by_depth(self, mask: Array, job: Job) -> tuple[Array, Array]:
        """The numbers of measured voxels and of the vessel voxels among them, at 0, 1, 2, ... voxels of depth.

        What is measured above the surface, as a vessel that bulges from it may be, counts at depth 0.
        """
        surface, region, vessels = np.array(self.surface, np.int64), read_only(self.region), read_only(mask)
        above, count = max(int(surface.max()), 0), max(len(mask) - int(surface.min()), 0) + 1
        count_in = partial(_count_by_depth, region, vessels, surface - above, above + count)
        steps, vessel = np.sum(job.map_slabs(count_in, mask.shape), axis=0)
        steps -= np.bincount(above + len(mask) - surface[region[-1]], minlength=above + count)
        firsts = np.append(0, np.arange(above + 1, above + count))
        return np.add.reduceat(np.cumsum(steps), firsts), np.add.reduceat(vessel, firsts)

    def _voxels(self, points: Array) -> Array:
        return np.clip(
            np.rint(points / self.spacing_um).astype(np.int64), 0, np.array(self.region.shape) - 1
        ).T


@kernel
def _count_by_depth(region: Array, mask: Array, top: Array, size: int, z0: int, z1: int) -> Array:
    """(2, size) for slices `z0:z1`, by voxels under the (y, x) `top`: the change in the number of voxels of `region`
    from the depth above, and the voxels of `mask` in it. Both are 0 in most runs of voxels, which are passed over."""
    counts = np.zeros((2, size), np.int64)
    for z in range(z0, z1):
        for y in range(top.shape[0]):
            own, before, vessels, surface = region[z, y], region[max(z - 1, 0), y], mask[z, y], top[y]
            for start in range(0, len(own), _RUN):
                busy = z == 0 or start + _RUN > len(own)
                if not busy:
                    for k in range(_RUN):
                        at = np.uint64(start + k)
                        busy |= vessels[at] | (own[at] != before[at])
                for x in range(start, min(start + _RUN, len(own)) if busy else 0):
                    if own[x] != (before[x] and z > 0):
                        counts[0, z - surface[x]] += 1 if own[x] else -1
                    if vessels[x] & own[x]:
                        counts[1, z - surface[x]] += 1
    return counts
