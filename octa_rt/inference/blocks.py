"""What networks read and write: blocks of a volume, so that none of them needs to see all of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, read_only
from octa_rt.core.jit import vector_kernel
from octa_rt.core.job import Job
from octa_rt.core.zone import Zone

_PACKED_UNIT = np.float32(2**-14)
"""The step of a packed scan, whose 16 bits then reach 4."""


@dataclass
class Block:
    """The voxels within `box` of a (z, y, x) volume of `shape`: float32, bool or packed."""

    values: Array
    box: Box
    shape: tuple[int, ...]
    on_gpu: Any = None
    """The same values, once a GPU has had them."""
    in_volume: Array | None = None
    """The whole volume, if `values` are some of its slices and the others are 0."""

    @classmethod
    def zeros(cls, box: Box, shape: tuple[int, ...], dtype: DTypeLike, job: Job) -> "Block":
        """Whole slices are made within a whole volume, which spares a copy. Its other slices take no memory."""
        if box[1:] != boxes.whole(shape)[1:]:
            return cls(job.memory.zeros(boxes.extent(box), dtype), box, shape)
        volume = job.memory.zeros(shape, dtype, boxes.extent(box)[0])
        return cls(volume[box[0]], box, shape, in_volume=volume)

    @classmethod
    def whole(cls, volume: Array) -> "Block":
        return cls(np.ascontiguousarray(volume), boxes.whole(volume.shape), volume.shape)

    @property
    def unit(self) -> np.float32:
        """What a 1 among the values is to a network."""
        return _PACKED_UNIT if self.values.dtype == np.uint16 else np.float32(1)

    def within(self, box: Box) -> Array:
        return self.values[boxes.within(box, self.box)]

    def clear_outside(self, zone: Zone, job: Job) -> None:
        def clear(z: int) -> None:
            # Slices that were never written must not be, since they would then take memory.
            if (plane := self.values[z - self.box[0].start]).any():
                plane *= zone.plane(z, self.box)

        job.map(clear, zone.unfilled(self.box))

    def volume(self, job: Job) -> Array:
        """With zeros around the block."""
        if self.in_volume is None:
            return boxes.pasted(self.values, self.box, boxes.whole(self.shape), job.memory.zeros)
        return self.in_volume


def pack(values: Array, out: Array) -> None:
    """Store preprocessed float32 `values`, from 0 to 4, in the uint16 `out`. Both are in C order.

    The rounding is far below any scanner's noise.
    """
    _pack(read_only(values).ravel(), out.ravel())


@vector_kernel
def _pack(values: Array, out: Array) -> None:
    """Round (n,) float32 `values` into the (n,) uint16 `out`, in steps of `_PACKED_UNIT`."""
    for i in range(len(values)):
        out[i] = np.int32(
            min(max(values[i] / _PACKED_UNIT + np.float32(0.5), np.float32(0)), np.float32(65535))
        )
