"""Results that do not depend on which way round a scanner stores each axis.

Thinning has to break ties, and in an irregular vessel a tie can decide on a short branch. So each axis is turned to the
direction that the mask itself picks, and the result is turned back.
"""

from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array, read_only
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
        """A copy in C order."""
        view, turned = self.volume(volume), np.empty(volume.shape, volume.dtype)
        job.map_slabs(lambda z0, z1: np.copyto(turned[z0:z1], view[z0:z1]), volume.shape)
        return turned

    def points(self, points: Array, spacing: Array | int = 1) -> Array:
        """(n, 3) voxels, or places in µm if the `spacing` is given."""
        return np.where(np.isin(range(3), self.axes), (np.array(self.shape) - 1) * spacing - points, points)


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
