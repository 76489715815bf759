"""Results that do not depend on which way round a scanner stores each axis.

Thinning has to break ties, and in an irregular vessel a tie can decide on a short branch. So each axis is turned to the
direction that the mask itself picks, y and x are put in the order that it picks, and the result is turned back.
"""

from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job


@dataclass(frozen=True)
class Mirror:
    """Reverses some axes of a volume, and then puts them in an `order`."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    order: list[int]

    @classmethod
    def picked_by(cls, mask: Array) -> "Mirror":
        """Turns a mask and its mirror images alike, unless its outline is symmetric. Padding plays no part."""
        top = mask.any(axis=0)
        outlines = (np.array([np.count_nonzero(plane) for plane in mask]), top.sum(axis=1), top.sum(axis=0))
        trimmed = [np.trim_zeros(outline).tolist() for outline in outlines]
        axes = tuple(axis for axis, outline in enumerate(trimmed) if outline[::-1] < outline)
        y, x = (min(outline, outline[::-1]) for outline in trimmed[1:])
        return cls(mask.shape, axes, [0, 2, 1] if x < y else [0, 1, 2])

    def volume(self, volume: Array) -> Array:
        """A view."""
        return np.flip(volume, self.axes).transpose(self.order)

    def copied(self, volume: Array, job: Job) -> Array:
        """A bool volume's copy in C order."""
        source, view = read_only(volume), self.volume(volume)
        turned = np.empty(view.shape, bool)
        if self.order[1] == 2:
            job.map_slabs(lambda z0, z1: np.copyto(turned[z0:z1], view[z0:z1]), view.shape)
            return turned
        z, y, x = (axis in self.axes for axis in range(3))
        job.map_slabs(lambda z0, z1: _copy(source, turned, z0, z1, z, y, x), volume.shape)
        return turned

    def points(self, points: Array, spacing: Array | int = 1) -> Array:
        """(n, 3) voxels, or places in µm if the volume's `spacing` is given, turned back."""
        points = points.take(self.order, axis=1)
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
