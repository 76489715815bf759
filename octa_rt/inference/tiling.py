"""Cut a volume into overlapping tiles, such that the cut never shows.

Each tile starts on the network's alignment and carries its whole halo, and beyond its faces the volume is
mirrored or repeated. So every voxel sees the same neighbours whatever the tile size.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from octa_rt.core.arrays import Array, Box
from octa_rt.core.boxes import extent
from octa_rt.core.jit import inline, kernel
from octa_rt.core.prefetch import prefetch
from octa_rt.core.zone import Zone
from octa_rt.inference.blocks import Block
from octa_rt.inference.model_set import NetworkSpec

_LEAST_GAIN = 0.05
"""A further split must save this share of the time, since the estimate leaves out each tile's overhead."""
_MOST_LOSS = 1.25
"""A tile is halved for an idle thread only if its halves are less than this many times the work."""
_CACHE_LINE = 64


def aligned(box: Box, network: NetworkSpec) -> Box:
    """`box`, grown to multiples of the alignment. It may reach past the volume's end."""
    return tuple(
        slice(side.start // step * step, -(-side.stop // step) * step)
        for side, step in zip(box, network.alignment, strict=True)
    )


def working_voxels(size: Sequence[int], network: NetworkSpec) -> float:
    """A tile's voxels, and those of its halo at their share of the cost."""
    with_halo = math.prod(length + 2 * halo for length, halo in zip(size, network.halo, strict=True))
    return math.prod(size) + network.halo_cost * (with_halo - math.prod(size))


def plan(
    region: Box,
    network: NetworkSpec,
    largest: Sequence[int],
    max_voxels: float,
    workers: int = 1,
    rolls: bool = False,
) -> list[list[slice]]:
    """The tiles that cover `region`, as their ranges along each axis.

    A tile is no larger than `largest`, has at most `max_voxels` working voxels unless it cannot shrink any
    further, and is split again where that lets `workers` finish sooner. If the network `rolls`, a tile is a column,
    and both limits apply to one slab of it.
    """
    region, free_axes = aligned(region, network), range(3)
    if network.whole_slices:
        largest, free_axes = (largest[0], *extent(region)[1:]), range(1)
    slab = largest[0] if rolls else math.inf
    largest = (extent(region)[0], *largest[1:]) if rolls else largest
    units = [length // step for length, step in zip(extent(region), network.alignment, strict=True)]

    def size(counts: Sequence[int]) -> list[int]:
        return [
            -(-n // count) * step for n, count, step in zip(units, counts, network.alignment, strict=True)
        ]

    def splits(counts: list[int]) -> list[list[int]]:
        """One more tile along each axis that can take it, the split that adds the least halo first."""
        axes = sorted(
            free_axes, key=lambda axis: (network.halo[axis] + 1) * counts[axis] / extent(region)[axis]
        )
        return [
            [n + (i == axis) for i, n in enumerate(counts)] for axis in axes if counts[axis] < units[axis]
        ]

    def duration(counts: list[int]) -> float:
        return -(-math.prod(counts) // workers) * working_voxels(size(counts), network)

    counts = [
        -(-n // max(most // step, 1)) for n, most, step in zip(units, largest, network.alignment, strict=True)
    ]
    while working_voxels(np.minimum(size(counts), (slab, math.inf, math.inf)).tolist(), network) > max_voxels:
        if not (smaller := [more for more in splits(counts) if not rolls or more[0] == counts[0]]):
            break
        counts = smaller[0]
    while splits(counts) and min(map(duration, splits(counts))) < (1 - _LEAST_GAIN) * duration(counts):
        counts = min(splits(counts), key=duration)
    return [
        [slice(start, min(start + length, side.stop)) for start in range(side.start, side.stop, length)]
        for side, length in zip(region, size(counts), strict=True)
    ]


def within_zone(tiles: Iterable[Box], zone: Zone, network: NetworkSpec, workers: int) -> list[Box]:
    """The parts of the tiles that cover `zone`. They are halved where that saves work, or keeps `workers` busy."""

    def cost(*parts: Box) -> float:
        return sum(working_voxels(extent(part), network) for part in parts)

    def shrunk(parts: Iterable[Box]) -> list[Box]:
        return [aligned(box, network) for box in map(zone.around, parts) if box]

    def halves(tile: Box) -> list[Box]:
        ways = []
        for axis in (1, 2):
            side, step = tile[axis], network.alignment[axis]
            if (middle := side.start + (side.stop - side.start) // (2 * step) * step) > side.start:
                ends = slice(side.start, middle), slice(middle, side.stop)
                ways.append(shrunk((*tile[:axis], end, *tile[axis + 1 :]) for end in ends))
        return min(ways, key=lambda parts: cost(*parts), default=[tile])

    waiting, done = shrunk(tiles), []
    fair_share = (1 + 2 * _LEAST_GAIN) * cost(*waiting) / workers
    while waiting:
        parts = halves(tile := waiting.pop())
        too_long = cost(tile) > fair_share and cost(*parts) < _MOST_LOSS * cost(tile)
        if len(parts) > 1 and (too_long or cost(*parts) < (1 - _LEAST_GAIN) * cost(tile)):
            waiting += parts
        else:
            done.append(tile)
    return done


def batches(tiles: Iterable[Box], network: NetworkSpec, max_voxels: float) -> list[list[Box]]:
    """The tiles in groups of one shape, each of one tile or at most `max_voxels`. The largest come first."""
    tiles = sorted(tiles, key=lambda tile: (math.prod(extent(tile)), extent(tile)), reverse=True)
    groups: list[list[Box]] = []
    for size, same in itertools.groupby(tiles, extent):
        alike: list[Box] = list(same)
        count = max(1, int(max_voxels // working_voxels(size, network)))
        groups += [alike[i : i + count] for i in range(0, len(alike), count)]
    return groups


def mirrored(places: Array, length: int) -> Array:
    """Indices along an axis of `length` voxels, reflected at its ends."""
    return np.asarray(np.minimum(places % (2 * length), (-1 - places) % (2 * length)))


def source_indices(
    tile: Box, network: NetworkSpec, block: Block, halos: Sequence[int] | None = None
) -> list[Array]:
    """Along each axis, the voxels of the block that make up the tile and its halo, by default the network's."""
    axes = zip(tile, halos or network.halo, block.shape, block.box, strict=True)
    return [
        _indices(side.start - halo, side.stop + halo, length, held.start, held.stop, network.mirror)
        for side, halo, length, held in axes
    ]


@lru_cache(4096)
def _indices(start: int, stop: int, length: int, held_start: int, held_stop: int, mirror: bool) -> Array:
    """Many tiles share a range, so the array is shared too and must not be changed."""
    places = np.arange(start, stop, dtype=np.int64)
    places = mirrored(places, length) if mirror else places.clip(0, length - 1)
    assert held_start <= places.min() <= places.max() < held_stop, "The block is too small."
    return places - held_start


@kernel
def cut(
    volume: Array, step: np.float32, z_indices: Array, y_indices: Array, x_indices: Array, out: Array
) -> None:
    """Fill the float32 (z, y, x) `out` with `step` times the voxels of `volume` at these indices."""
    columns = x_indices.astype(np.uint32)  # Unsigned indices need no check for wrapping around.
    first, stop = _straight_run(x_indices)
    left, right, line = x_indices[first], x_indices[stop - 1], _CACHE_LINE // volume.itemsize
    for z in range(len(z_indices)):
        following = volume[z_indices[min(z + 1, len(z_indices) - 1)]]
        for y in range(len(y_indices)):
            for x in range(left, right + line, line):
                prefetch(following, y_indices[y] * volume.shape[2] + x)
            source, target = volume[z_indices[z], y_indices[y]], out[z, y]
            straight, middle = source[x_indices[first] :], target[first:stop]
            for x in range(len(middle)):
                middle[x] = step * np.float32(straight[x])
            for x in range(first):
                target[x] = step * np.float32(source[columns[x]])
            for x in range(stop, len(columns)):
                target[x] = step * np.float32(source[columns[x]])


@inline
def _straight_run(indices: Array) -> tuple[int, int]:
    """The part around the middle of the (n,) `indices` in which they count up, and so can be read as vectors."""
    first, stop = len(indices) // 2, len(indices) // 2 + 1
    while first > 0 and indices[first - 1] == indices[first] - 1:
        first -= 1
    while stop < len(indices) and indices[stop] == indices[stop - 1] + 1:
        stop += 1
    return first, stop


@kernel
def cut_pooled(
    volume: Array, step: np.float32, z_indices: Array, y_indices: Array, x_indices: Array, out: Array
) -> None:
    """Like `cut`, for an `out` that is smaller by a whole factor and gets the means of cubes."""
    pool, first = len(x_indices) // out.shape[2], x_indices.min()
    line, weight = np.empty(x_indices.max() + 1 - first, np.float32), step / np.float32(pool**3)
    columns = (x_indices - first).astype(np.uint32).reshape(-1, pool)
    for z in range(out.shape[0]):
        for y in range(out.shape[1]):
            line[:] = 0
            for k in range(z * pool, (z + 1) * pool):
                for j in range(y * pool, (y + 1) * pool):
                    source = volume[z_indices[k], y_indices[j], first:]
                    for x in range(len(line)):
                        line[x] += np.float32(source[x])
            for x in range(len(columns)):
                total = np.float32(0)
                for i in range(pool):
                    total += line[columns[x, i]]
                out[z, y, x] = weight * total
