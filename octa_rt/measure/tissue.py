"""The region that densities and distances refer to, and the surface that depths count from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, Spacing
from octa_rt.core.job import Job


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
        surface, depths = self.surface.ravel(), len(mask)
        above, count = max(int(surface.max()), 0), max(depths - int(surface.min()), 0) + 1

        def by_depth(z: int, plane: Array) -> Array:
            return np.bincount(above + z - surface[np.flatnonzero(plane)], minlength=above + count)

        def slab(z0: int, z1: int) -> Array:
            # The region is counted by where its A-lines begin and end, which are few.
            found = np.zeros((2, above + count), np.int64)
            for z in range(z0, z1):
                plane = self.region[z]
                found[0] += by_depth(z, plane > self.region[z - 1] if z else plane)
                found[0] -= by_depth(z + 1, plane > self.region[z + 1] if z + 1 < depths else plane)
                found[1] += by_depth(z, mask[z] & plane)
            return found

        steps, vessel = np.sum(job.map_slabs(slab, mask.shape), axis=0)
        firsts = np.append(0, np.arange(above + 1, above + count))
        return np.add.reduceat(np.cumsum(steps), firsts), np.add.reduceat(vessel, firsts)

    def _voxels(self, points: Array) -> Array:
        return np.clip(
            np.rint(points / self.spacing_um).astype(np.int64), 0, np.array(self.region.shape) - 1
        ).T
