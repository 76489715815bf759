"""A part of a volume as one range of depths in each A-line: where a stage has work to do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array, Box

_NEVER = 2**30
"""The first depth of an A-line that has none. Its negative is the last, so that minima and maxima pass it over."""


@dataclass(frozen=True)
class Zone:
    first: Array
    """(y, x) int32. Like `stop`, it may lie beyond the volume."""
    stop: Array

    @classmethod
    def of(cls, bounds: Array) -> "Zone":
        """From (2, y, x) first voxels and those past the last."""
        empty = bounds[1] <= bounds[0]
        first, stop = np.where(empty, np.array([_NEVER, -_NEVER], np.int32)[:, None, None], bounds)
        return cls(first, stop)

    def grown(self, by: Sequence[int], cell: Sequence[int] = (1, 1, 1)) -> "Zone":
        """All that lies within (z, y, x) `by` voxels of a `cell` that the zone touches."""
        ends = [self.first // cell[0] * cell[0] - by[0], -self.stop // cell[0] * cell[0] - by[0]]
        for axis in (1, 2):
            ends = [_least_within(end, by[axis] + cell[axis] - 1).T for end in ends]
        return Zone.of(np.stack([ends[0], -ends[1]]))

    def resampled(self, shape: Sequence[int], new_shape: Sequence[int]) -> "Zone":
        """On another grid of the same volume: the voxels that are read to interpolate this zone."""
        if tuple(shape) == tuple(new_shape):
            return self
        ratio = np.divide(new_shape, shape)
        wider = self.grown(np.ceil(1 / ratio).astype(int).tolist())
        lines = np.ix_(*(((np.arange(new_shape[k]) + 0.5) / ratio[k]).astype(int) for k in (1, 2)))
        bounds = np.stack([wider.first[lines], wider.stop[lines]]).clip(0, shape[0]) * ratio[0]
        return Zone.of(
            np.stack([np.floor(bounds[0]), np.ceil(bounds[1]) * (bounds[1] > bounds[0])]).astype(np.int32)
        )

    def around(self, box: Box) -> Box | None:
        """The smallest part of `box` that holds all of the zone in it, if there is any."""
        z, y, x = box
        first, stop = self.first[y, x], self.stop[y, x]
        lines = (first < z.stop) & (stop > z.start)
        if not lines.any():
            return None
        rows, columns = np.flatnonzero(lines.any(1)), np.flatnonzero(lines.any(0))
        return (
            slice(
                int(first.min(where=lines, initial=z.stop).clip(z.start)),
                int(stop.max(where=lines, initial=0).clip(0, z.stop)),
            ),
            slice(y.start + int(rows[0]), y.start + int(rows[-1]) + 1),
            slice(x.start + int(columns[0]), x.start + int(columns[-1]) + 1),
        )

    def unfilled(self, box: Box) -> list[int]:
        """The depths of `box` that the zone does not fill."""
        z, y, x = box
        filled = range(self.first[y, x].max(), self.stop[y, x].min())
        return [depth for depth in range(z.start, z.stop) if depth not in filled]

    def plane(self, depth: int, box: Box) -> Array:
        """(y, x) which A-lines of `box` it holds at `depth`."""
        return np.asarray((self.first[box[1:]] <= depth) & (depth < self.stop[box[1:]]))


def _least_within(values: Array, reach: int) -> Array:
    """The minimum over the rows up to `reach` away, by steps that double."""
    values, done = np.array(values, order="C"), 0
    while done < reach:
        step, before = min(done + 1, reach - done), values.copy()
        np.minimum(values[step:], before[:-step], out=values[step:])
        np.minimum(values[:-step], before[step:], out=values[:-step])
        done += step
    return values
