"""Results that do not depend on which way round a scanner stores each axis.

Thinning has to break ties, and in an irregular vessel a tie can decide on a short branch. So each axis is turned to the
direction that the mask itself picks, y and x are put in the order that it picks, and the result is turned back.
"""

from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.skeleton.bits import BitMask, set_bits


@dataclass(frozen=True)
class Mirror:
    """Reverses some axes of a volume, and then puts them in an `order`."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    order: list[int]

    @classmethod
    def picked_by(cls, mask: BitMask) -> "Mirror":
        """Turns a mask and its mirror images alike, unless its outline is symmetric. Padding plays no part."""
        top = mask.from_above()
        outlines = (mask.slice_counts(), top.sum(axis=1), top.sum(axis=0))
        trimmed = [np.trim_zeros(outline).tolist() for outline in outlines]
        axes = tuple(axis for axis, outline in enumerate(trimmed) if outline[::-1] < outline)
        y, x = (min(outline, outline[::-1]) for outline in trimmed[1:])
        return cls(mask.shape, axes, [0, 2, 1] if x < y else [0, 1, 2])

    def volume(self, volume: Array) -> Array:
        """A view."""
        return np.flip(volume, self.axes).transpose(self.order)

    def copied(self, mask: BitMask, job: Job) -> BitMask:
        turned = BitMask.empty(tuple(self.shape[axis] for axis in self.order))
        steps = [
            (turned.plane, turned.row, 1)[self.order[axis]] * (-1) ** (axis in self.axes) for axis in (1, 2)
        ]
        first = (
            turned.row
            + 8
            + sum(max(-step, 0) * (size - 1) for step, size in zip(steps, self.shape[1:], strict=True))
        )
        source, slices = mask.words[1:-1], turned.words[1:-1][:: -1 if 0 in self.axes else 1]

        def slab(z0: int, z1: int) -> None:
            for z in range(z0, z1):
                _move(set_bits(source[z]), mask.row, slices[z].view(np.uint8), first, steps[0], steps[1])

        job.map_slabs(slab, self.shape)
        return turned

    def points(self, points: Array, spacing: Array | int = 1) -> Array:
        """(n, 3) voxels, or places in µm if the volume's `spacing` is given, turned back."""
        points, last = points.take(self.order, axis=1), (np.array(self.shape) - 1) * spacing
        for axis in self.axes:
            points[:, axis] = last[axis] - points[:, axis]
        return points


@kernel
def _move(addresses: Array, row: int, bits: Array, first: int, y_step: int, x_step: int) -> None:
    """Set the voxels at (n,) `addresses` of one slice in another's `bits`, where voxel (0, 0) lies at `first`."""
    for address in addresses:
        y, x = np.uint64(address) // np.uint64(row), np.uint64(address) % np.uint64(row)
        to = first + (np.int64(y) - 1) * y_step + (np.int64(x) - 8) * x_step
        bits[np.uint64(to >> 3)] |= 1 << (to & 7)


def flattened(image: Array) -> tuple[Array, tuple[int, int, int, int]]:
    """A volume or a mirrored view of one as flat float32, with the index of voxel (0, 0, 0) and the three steps.

    A kernel then reads either without a copy, and is compiled once.
    """
    if abs(image.strides[1]) < abs(image.strides[2]):
        flat, (first, z, x, y) = flattened(image.swapaxes(1, 2))
        return flat, (first, z, y, x)
    backwards = tuple(axis for axis, stride in enumerate(image.strides) if stride < 0)
    flat = read_only(np.asarray(np.flip(image, backwards), np.float32, order="C")).ravel()
    _, height, width = image.shape
    steps = [height * width, width, 1]
    first = sum((image.shape[axis] - 1) * steps[axis] for axis in backwards)
    z, y, x = (-step if axis in backwards else step for axis, step in enumerate(steps))
    return flat, (first, z, y, x)
