"""An 8-bit copy of a volume to look at, so that the scan itself can be freed."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from octa_rt.core.arrays import Array, Box, Voxels
from octa_rt.core.job import Job

_BLOCK_VOXELS = 2**17  # Small enough to stay in the processor's cache from one pass to the next.


def grey_range(volume: Voxels) -> tuple[float, float]:
    """The values to show as black and as white. Zeros are padding or missing data, and set neither."""
    sample = volume[tuple(slice(None, None, max(n // 40, 1)) for n in volume.shape)].ravel()
    sample = np.sort(sample[sample != 0])
    if not sample.size:
        return 0.0, 1.0
    low, high = float(sample[sample.size // 100]), float(sample[-1 - sample.size // 1000])
    return (low, high) if low < high else (min(low, 0.0), max(high, 0.0))


def to_grey(values: Array, low: float, high: float, *, root: bool = False) -> Array:
    """`low` to `high` as 0 to 255. The square root brings out dim vessels beside bright ones."""
    scaled = np.subtract(values, low, dtype=np.float32)
    top = 255.5**2 if root else 255.5
    scaled *= np.float32(top / (high - low))
    scaled.clip(0, top, out=scaled)
    return (np.sqrt(scaled, out=scaled) if root else scaled).astype(np.uint8)


def make_preview(scan: Voxels, scale: str, job: Job) -> Array:
    """A (z, y, x) scan as uint8. `scale` is "linear" or "log", as in `Settings`."""
    low, high = grey_range(scan)
    preview = job.memory.zeros(scan.shape, np.uint8)
    rows = max(_BLOCK_VOXELS // scan.shape[2], 1)

    def convert(z0: int, z1: int) -> None:
        for z in range(z0, z1):
            for y in range(0, scan.shape[1], rows):
                block = scan[z, y : y + rows]
                grey = to_grey(block, low, high, root=scale == "linear")
                preview[z, y : y + rows] = grey * (block != 0) if low < 0 else grey

    job.map_slabs(convert, scan.shape)
    return preview


@dataclass(frozen=True)
class GreyScan:
    """A preview with what its greys stand for, so that the scan can still be measured in it."""

    grey: Array
    """(z, y, x) as `make_preview` gives it."""
    scale: str
    """The scan's: "linear" or "log"."""
    ceiling: int = 255
    """The voxels of this grey or more were clipped, when the scan was stored or at white."""

    @classmethod
    def of(cls, scan: Voxels, scale: str, job: Job, clipped_at: float = math.inf) -> Self:
        black, white = grey_range(scan)
        ceiling = to_grey(np.array([clipped_at]), black, white, root=scale == "linear")
        return cls(make_preview(scan, scale, job), scale, int(ceiling[0]))

    def within(self, box: Box) -> Self:
        return replace(self, grey=self.grey[box])
