"""Depth slices that follow the retina's layers, so that a plexus lies flat in a few of them."""

from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.segment.retina.layers import Layers

_FINEST_UM = 3.0
"""No OCT resolves depths that are closer."""
_THICK_QUANTILE = 0.75
"""The thickness that sets the number of slices: outside the fovea, but not in the odd swelling."""


@dataclass(frozen=True)
class Slices:
    """In every A-line, each plexus is cut into the same number of slices of equal thickness."""

    layers: Layers
    counts: tuple[int, int]
    step_um: float
    """The usual distance between slices."""

    @classmethod
    def through(cls, layers: Layers, depth_um: float) -> "Slices":
        """About one slice for each voxel where the plexuses are thick."""
        step_um = max(depth_um, _FINEST_UM)
        thickness_um = (
            np.quantile(np.diff(layers.depths, axis=0)[:, layers.found], _THICK_QUANTILE, axis=1) * depth_um
        )
        superficial, deep = np.maximum(np.rint(thickness_um / step_um), 1).astype(int).tolist()
        return cls(layers, (superficial, deep), step_um)

    def cut(self, volume: Array, job: Job, blur: int = 0) -> Array:
        """A (z, y, x) volume as (slice, y, x) float32, averaged over `blur` voxels above and below."""
        out = np.zeros((sum(self.counts), *volume.shape[1:]), np.float32)
        source, depths = read_only(volume), read_only(self.layers.depths)
        job.map_range(lambda y0, y1: _cut(source, depths, self.counts, blur, y0, y1, out), out.shape[1], 32)
        return out

    def stacked(self, slices: Array, depth: int, job: Job) -> Array:
        """Slices of bool or uint8 back in a volume of `depth`, which is 0 outside the inner retina."""
        out = np.zeros((depth, *slices.shape[1:]), np.uint8)
        source, depths = read_only(slices.view(np.uint8)), read_only(self.layers.depths)
        job.map_range(lambda y0, y1: _stack(source, depths, self.counts, y0, y1, out), out.shape[1], 32)
        return out.view(slices.dtype)


@kernel
def _cut(
    volume: Array, depths: Array, counts: tuple[int, int], blur: int, y0: int, y1: int, out: Array
) -> None:
    """Rows `y0:y1` of a (z, y, x) volume into (slice, y, x) `out`. `depths` (3, y, x) and `blur` are in voxels."""
    for y in range(y0, y1):
        for plexus in range(2):
            tops, bottoms, count = depths[plexus, y], depths[plexus + 1, y], counts[plexus]
            for n in range(count):
                share, target = (n + 0.5) / count, out[plexus * counts[0] + n, y]
                for x in range(len(target)):
                    if bottoms[x] > tops[x]:
                        z, total = int(tops[x] + share * (bottoms[x] - tops[x])), np.float32(0)
                        for near in range(z - blur, z + blur + 1):
                            total += volume[min(max(near, 0), len(volume) - 1), y, x]
                        target[x] = total / np.float32(2 * blur + 1)


@kernel
def _stack(slices: Array, depths: Array, counts: tuple[int, int], y0: int, y1: int, out: Array) -> None:
    """The reverse of `_cut`: each voxel of (z, y, x) `out` between the `depths` takes its nearest slice's value."""
    for y in range(y0, y1):
        for plexus in range(2):
            for x in range(out.shape[2]):
                top, bottom = depths[plexus, y, x], depths[plexus + 1, y, x]
                step = counts[plexus] / max(bottom - top, 1)
                for z in range(top, bottom):
                    out[z, y, x] = slices[plexus * counts[0] + int((z - top + 0.5) * step), y, x]
