"""What networks read and write: blocks of a volume, so that none of them needs to see all of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, read_only
from octa_rt.core.jit import vector_kernel
from octa_rt.core.job import Job

_PACKED_UNIT = np.float32(2**-14)
"""The step of a `packed` scan, whose 16 bits then reach 4."""


@dataclass
class Block:
    """The voxels within `box` of a (z, y, x) volume of `shape`: float32, bool or `packed`."""

    values: Array
    box: Box
    shape: tuple[int, ...]
    on_gpu: Any = None
    """The same values, once a GPU has had them."""

    @classmethod
    def whole(cls, volume: Array) -> "Block":
        return cls(np.ascontiguousarray(volume), boxes.whole(volume.shape), volume.shape)

    @property
    def unit(self) -> np.float32:
        """What a 1 among the values is to a network."""
        return _PACKED_UNIT if self.values.dtype == np.uint16 else np.float32(1)

    def within(self, box: Box) -> Array:
        return self.values[boxes.within(box, self.box)]


def packed(volume: Array, job: Job) -> Array:
    """A preprocessed scan, from 0 to 4, in half the memory. Its rounding is far below any scanner's noise."""
    out = np.empty(volume.shape, np.uint16)
    job.map_slabs(lambda z0, z1: _pack(read_only(volume[z0:z1]).ravel(), out[z0:z1].ravel()), volume.shape)
    return out


@vector_kernel
def _pack(values: Array, out: Array) -> None:
    """Round (n,) float32 `values` into the (n,) uint16 `out`, in steps of `_PACKED_UNIT`."""
    for i in range(len(values)):
        out[i] = np.int32(
            min(max(values[i] / _PACKED_UNIT + np.float32(0.5), np.float32(0)), np.float32(65535))
        )
