"""Where the tissue is, and how densely vessels fill it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, Spacing
from octa_rt.core.job import Job


@dataclass(frozen=True)
class Tissue:
    """The part of a volume that densities and distances refer to, and the surface that depths count from."""

    shape: tuple[int, ...]
    spacing_um: Spacing

    bounds: Array | None = None
    """(2, y, x) each A-line's first tissue voxel and one past its last, which may lie beyond the volume.
    None if all is tissue."""

    origin_um: Spacing = (0.0, 0.0, 0.0)
    """The place of voxel (0, 0, 0) in the whole scan, whose first slice is the surface if there are no `bounds`."""

    @classmethod
    def of(cls, box: Box, spacing_um: Spacing, bounds: Array | None = None) -> Self:
        """For the part `box` of a scan."""
        z, y, x = np.multiply(boxes.corner(box), spacing_um).tolist()
        return cls(boxes.extent(box), spacing_um, bounds, (z, y, x))

    @property
    def voxel_mm3(self) -> float:
        return float(np.prod(self.spacing_um) / 1e9)

    @cached_property
    def surface(self) -> Array:
        """(y, x) the index along z at which the depth is 0."""
        if self.bounds is None:
            return np.full(self.shape[1:], -round(self.origin_um[0] / self.spacing_um[0]))
        return self.bounds[0].astype(np.int64)  # type: ignore[no-any-return]

    @cached_property
    def inside(self) -> Array:
        """(2, y, x) the `bounds` within the volume."""
        if self.bounds is None:
            return np.broadcast_to(np.array([0, self.shape[0]])[:, None, None], (2, *self.shape[1:]))
        return np.maximum.accumulate(np.clip(self.bounds.astype(np.int64), 0, self.shape[0]))

    def depth_um(self, points: Array) -> Array:
        """The depth of (n, 3) points, given in µm from voxel (0, 0, 0)."""
        y, x = np.clip(np.rint(points / self.spacing_um).astype(np.int64), 0, np.array(self.shape) - 1).T[1:]
        return np.asarray(points[:, 0] - self.surface[y, x] * self.spacing_um[0])

    def voxels_by_depth(self, mask: Array, job: Job) -> tuple[Array, Array]:
        """The numbers of tissue voxels and of the vessel voxels among them, at 0, 1, 2, ... voxels of depth."""
        first, stop = np.maximum(self.inside - self.surface, 0).reshape(2, -1)
        count = int(stop.max()) + 1
        tissue = np.cumsum(np.bincount(first, minlength=count) - np.bincount(stop, minlength=count))
        surface, stops = self.surface.ravel(), self.inside[1].ravel()

        def slab(z0: int, z1: int) -> Array:
            vessel = np.zeros(count, np.int64)
            for z in range(z0, z1):
                if self.bounds is None:
                    vessel[z - surface[0]] = np.count_nonzero(mask[z])
                else:
                    lines = np.flatnonzero(mask[z])
                    depth = z - surface[lines]
                    vessel += np.bincount(depth[(depth >= 0) & (z < stops[lines])], minlength=count)
            return vessel

        return tissue, np.sum(job.map_slabs(slab, mask.shape), axis=0)
