"""Results that do not depend on which way round a scanner stores each axis.

Thinning has to break ties, and in an irregular vessel a tie can decide on a short branch. So each axis is turned to the
direction that the mask itself picks, and the result is turned back.
"""

from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job


@dataclass(frozen=True)
class Mirror:
    """Reverses some axes of a volume. Applied twice, it changes nothing."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]

    @classmethod
    def picked_by(cls, mask: Array) -> "Mirror":
        """Turns a mask and its mirror images alike, unless its outline is symmetric. Padding plays no part."""
        top, front = mask.any(axis=0), mask.any(axis=1)
        outlines = (front.sum(axis=1), top.sum(axis=1), top.sum(axis=0))
        trimmed = [np.trim_zeros(outline).tolist() for outline in outlines]
        return cls(mask.shape, tuple(axis for axis, outline in enumerate(trimmed) if outline[::-1] < outline))

    def volume(self, volume: Array) -> Array:
        """A view."""
        return np.flip(volume, self.axes)

    def copied(self, volume: Array, job: Job) -> Array:
        """A bool volume's copy in C order."""
        source, turned = read_only(volume), np.empty(volume.shape, bool)
        z, y, x = (axis in self.axes for axis in range(3))
        job.map_slabs(lambda z0, z1: _copy(source, turned, z0, z1, z, y, x), volume.shape)
        return turned

    def points(self, points: Array, spacing: Array | int = 1) -> Array:
        """(n, 3) voxels, or places in µm if the `spacing` is given."""
        return np.where(np.isin(range(3), self.axes), (np.array(self.shape) - 1) * spacing - points, points)


@kernel
def _copy(source: Array, turned: Array, z0: int, z1: int, flip_z: bool, flip_y: bool, flip_x: bool) -> None:
    """Fill slices `z0:z1` of the (z, y, x) `turned`. numpy would reverse a row one byte at a time."""
    depth, rows, width = source.shape
    for z in range(z0, z1):
        for y in range(rows):
            row, out = source[depth - 1 - z if flip_z else z, rows - 1 - y if flip_y else y], turned[z, y]
            if flip_x:
                for x in range(width):
                    out[x] = row[np.uint64(width - 1 - x)]
            else:
                for x in range(width):
                    out[x] = row[x]


def flattened(image: Array) -> tuple[Array, tuple[int, int, int, int]]:
    """A volume or a mirrored view of one as flat float32, with the index of voxel (0, 0, 0) and the three steps.

    A kernel then reads either without a copy, and is compiled once.
    """
    backwards = tuple(axis for axis, stride in enumerate(image.strides) if stride < 0)
    flat = read_only(np.asarray(np.flip(image, backwards), np.float32, order="C")).ravel()
    _, height, width = image.shape
    steps = [height * width, width, 1]
    first = sum((image.shape[axis] - 1) * steps[axis] for axis in backwards)
    z, y, x = (-step if axis in backwards else step for axis, step in enumerate(steps))
    return flat, (first, z, y, x)
