"""A scan reduced to blocks of a capillary's size, in units of its own noise."""

from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array, Spacing, Voxels, read_only
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.filters.region import windows
from octa_rt.filters.region.mirror import mirrored_lines

_BLOCK_UM = (4.5, 6.0, 6.0)
_MOST_BLOCKS = 80
"""Along y and x. A wider field is sampled with gaps between the blocks, which bounds time and memory."""
_SAMPLED_LINES = 24
_KNOTS = 128
"""The number of quantiles at which the noise is measured."""
_NOISE_LAG_UM = 4.0
"""Voxels this far apart in depth have different speckle, but mostly the same signal."""
_LARGEST_STEP = 2.0
"""In units of noise. A value that fills much of the scan, such as black air, has no noise to measure by."""
_BLACK = 1e-4
"""Below this share of the bright values, all is equally dark."""
_INFINITY = np.float32(np.inf).view(np.int32)
_KEY_SHIFT = 15
"""A float32's leading 16 bits after the sign index a table, which resolves 0.4% of a value."""


def spread(size: int, count: int) -> Array:
    """`count` evenly spread indices below `size`. From the far end they are the same, if `count` is even."""
    places = ((np.arange(count) + 0.5) * size / count).astype(int)
    places[(count + 1) // 2 :] = size - 1 - places[: count // 2][::-1]
    return places


def sample_lines(volume: Voxels, counts: tuple[int, int]) -> Array:
    """`counts` evenly spread A-lines along y and x. A flipped volume gives the same lines."""
    y, x = (spread(size, count) for size, count in zip(volume.shape[1:], counts, strict=True))
    # A few slices at a time, since NumPy would otherwise go down each A-line, with a cache miss at every step.
    return np.concatenate([volume[z : z + 8, y[:, None], x] for z in range(0, volume.shape[0], 8)])


class NoiseScale:
    """Maps a scan's values to a scale on which its noise is about 1 at every brightness.

    The share of neighbouring voxels that lie on opposite sides of a value is the noise there, times the
    density of the values. So the scale follows from the values' order alone, and a gain, an offset or a
    logarithm leaves it as it is.
    """

    def __init__(self, volume: Voxels, step_um: float, present: Array) -> None:
        sample, kept = (sample_lines(a, (_SAMPLED_LINES, _SAMPLED_LINES)) for a in (volume, present[None]))
        sample = (sample[:, kept[0]] if kept.any() else sample).astype(np.float32)
        # Without a noise floor, a reflection's faintest skirt would count as many steps of noise.
        lowest = sample.min()
        lit = sample[sample > lowest] - lowest
        sample = np.maximum(sample, lowest + _BLACK * windows.quantile(lit, 0.9) if lit.size else lowest)
        lag = int(np.clip(round(_NOISE_LAG_UM / step_um), 1, volume.shape[0] - 1))
        pairs = np.minimum(sample[lag:], sample[:-lag]), np.maximum(sample[lag:], sample[:-lag])
        lower, upper, ordered = (np.sort(values, axis=None) for values in (*pairs, sample))
        shares = 1 / (1 + np.exp(-np.linspace(-7, 7, _KNOTS)))  # Closer together among the rare values.
        knots = np.unique(ordered[(shares * len(ordered)).astype(int)])
        ranks = np.mean([np.searchsorted(ordered, knots, side) for side in ("left", "right")], axis=0)
        middles = knots[:-1] + np.diff(knots) / 2
        straddling = np.searchsorted(lower, middles) - np.searchsorted(upper, middles)
        steps = np.minimum(np.diff(ranks) / np.maximum(straddling, 1), _LARGEST_STEP)
        self.lowest = knots[0]
        keys = (np.arange(2**16, dtype=np.int32) << _KEY_SHIFT).clip(max=_INFINITY).view(np.float32)
        levels = np.interp(keys, knots - self.lowest, np.cumsum([0, *steps]))
        # Whole numbers add up to the same in any order, so that a mirrored scan gives the same blocks.
        self.table = np.rint(256 * levels).astype(np.int32)

    def __call__(self, values: Array) -> Array:
        keys = np.maximum(values.astype(np.float32) - self.lowest, 0).view(np.uint32) >> _KEY_SHIFT
        return np.asarray(self.table.take(keys, mode="clip") / np.float32(256), np.float32)


@dataclass(frozen=True)
class Blocks:
    values: Array
    """(z, y, x) float32 means on the scan's `NoiseScale`."""
    scale: NoiseScale
    depth: int
    """A block's depth in voxels."""
    centres: tuple[Array, Array]
    """The blocks' places along y and x, in voxels."""
    pitch_um: Array
    """The (z, y, x) distances between them."""


def reduce_to_blocks(volume: Voxels, spacing_um: Spacing, present: Array, job: Job) -> Blocks:
    """The volume must be at least two voxels deep. Only the A-lines that are (y, x) `present` count.

    Blocks without any mirror the others, since the edge of a black area would outweigh every other sign.
    """
    size = np.clip(np.rint(np.divide(_BLOCK_UM, spacing_um)).astype(int), 1, volume.shape)
    counts = [
        min(2 * max(n // (2 * width), 1), _MOST_BLOCKS)
        for n, width in zip(volume.shape[1:], size[1:], strict=True)
    ]
    y, x = (
        np.concatenate(
            [half := np.rint(np.linspace(0, n - width, count)[: count // 2]), n - width - half[::-1]]
        ).astype(np.int64)
        for n, width, count in zip(volume.shape[1:], size[1:], counts, strict=True)
    )
    scale = NoiseScale(volume, spacing_um[0], present)
    rows, sums = (
        (y[:, None] + np.arange(size[1])).ravel(),
        np.zeros((volume.shape[0] // size[0], *counts), np.int32),
    )
    counted = read_only(present[rows])

    def add(k: int) -> None:
        layer = read_only(np.asarray(volume[k * size[0] : (k + 1) * size[0], rows], np.float32))
        _add_blocks(layer, counted, scale.lowest, scale.table, x, size[2], sums[k])

    job.map_range(lambda first, stop: [*map(add, range(first, stop))], len(sums), 16)
    pitch = np.multiply(spacing_um, [size[0], *np.divide(volume.shape[1:], counts)])
    centres = y + (size[1] - 1) / 2, x + (size[2] - 1) / 2
    lines = sum(present[np.ix_(y + j, x + i)] for j, i in np.ndindex(*size[1:])) + np.zeros(counts, int)
    means = sums.astype(np.float32) / (256 * size[0] * lines.clip(1)).astype(np.float32)
    if not (filled := 2 * lines > lines.max()).all():
        means = means.reshape(len(means), -1).take(mirrored_lines(filled), 1)
    return Blocks(means, scale, int(size[0]), centres, pitch)


@kernel
def _add_blocks(
    layer: Array, present: Array, lowest: np.float32, table: Array, xs: Array, width: int, sums: Array
) -> None:
    """Fill the (y, x) `sums` with the table's values, summed over the blocks of one (z, row, x) `layer`.

    It holds only the blocks' rows. They begin at `xs` and are `width` wide. Only the (row, x) `present` A-lines count.
    """
    above, height = np.empty(layer.shape[2], np.float32), layer.shape[1] // len(sums)
    keys, lines = above.view(np.int32), np.empty(layer.shape[2], np.int32)
    for j in range(len(sums)):
        lines[:] = 0
        for z in range(len(layer)):
            for y in range(j * height, (j + 1) * height):
                row, counted = layer[z, y], present[y]
                for x in range(len(row)):
                    above[x] = max(row[x] - lowest, np.float32(0)) * np.float32(counted[x])
                for x in range(len(row)):
                    lines[x] += table[np.uint16(keys[x] >> _KEY_SHIFT)]
        for i in range(len(xs)):
            sums[j, i] = lines[xs[i] : xs[i] + width].sum()
