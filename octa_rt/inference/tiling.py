"""Cut a volume into overlapping tiles, such that the cut never shows.

Each tile starts on the network's alignment and carries its whole halo, and beyond its faces the volume is
mirrored or repeated. So every voxel sees the same neighbours whatever the tile size.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from octa_rt.core.arrays import Array, Box
from octa_rt.core.boxes import extent
from octa_rt.core.jit import kernel
from octa_rt.inference.blocks import Block
from octa_rt.inference.model_set import NetworkSpec

_LEAST_GAIN = 0.05
"""A further split must save this share of the time, since the estimate leaves out each tile's overhead."""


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
    region: Box, network: NetworkSpec, largest: Sequence[int], max_voxels: float, workers: int = 1
) -> list[list[slice]]:
    """The tiles that cover `region`, as their ranges along each axis.

    A tile is no larger than `largest`, has at most `max_voxels` working voxels unless it cannot shrink any
    further, and is split again where that lets `workers` finish sooner.
    """
    region, free_axes = aligned(region, network), range(3)
    if network.whole_slices:
        largest, free_axes = (largest[0], *extent(region)[1:]), range(1)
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
    while working_voxels(size(counts), network) > max_voxels and splits(counts):
        counts = splits(counts)[0]
    while splits(counts) and min(map(duration, splits(counts))) < (1 - _LEAST_GAIN) * duration(counts):
        counts = min(splits(counts), key=duration)
    return [
        [slice(start, min(start + length, side.stop)) for start in range(side.start, side.stop, length)]
        for side, length in zip(region, size(counts), strict=True)
    ]


def batches(ranges: list[list[slice]], network: NetworkSpec, max_voxels: float) -> list[list[Box]]:
    """The tiles in groups of one shape, each of one tile or at most `max_voxels`. The largest come first."""
    tiles = sorted(
        itertools.product(*ranges), key=lambda tile: (math.prod(extent(tile)), extent(tile)), reverse=True
    )
    groups: list[list[Box]] = []
    for size, same in itertools.groupby(tiles, extent):
        alike: list[Box] = list(same)
        count = max(1, int(max_voxels // working_voxels(size, network)))
        groups += [alike[i : i + count] for i in range(0, len(alike), count)]
    return groups


def mirrored(places: Array, length: int) -> Array:
    """Indices along an axis of `length` voxels, reflected at its ends."""
    return np.asarray(np.minimum(places % (2 * length), (-1 - places) % (2 * length)))


def source_indices(tile: Box, network: NetworkSpec, block: Block) -> list[Array]:
    """Along each axis, the voxels of the block that make up the tile and its halo."""
    indices = []
    for side, halo, length, held in zip(tile, network.halo, block.shape, block.box, strict=True):
        places = np.arange(side.start - halo, side.stop + halo, dtype=np.int64)
        indices.append(
            (mirrored(places, length) if network.mirror else places.clip(0, length - 1)) - held.start
        )
        assert 0 <= indices[-1].min() <= indices[-1].max() < held.stop - held.start, "The block is too small."
    return indices


@kernel
def cut(
    volume: Array, step: np.float32, z_indices: Array, y_indices: Array, x_indices: Array, out: Array
) -> None:
    """Fill the float32 (z, y, x) `out` with `step` times the voxels of `volume` at these indices."""
    columns = x_indices.astype(np.uint32)  # Unsigned indices need no check for wrapping around.
    straight = x_indices[-1] - x_indices[0] == len(x_indices) - 1
    for z in range(len(z_indices)):
        for y in range(len(y_indices)):
            source, target = volume[z_indices[z], y_indices[y]], out[z, y]
            if straight:
                source = source[x_indices[0] :]
                for x in range(len(columns)):
                    target[x] = step * np.float32(source[x])
            else:
                for x in range(len(columns)):
                    target[x] = step * np.float32(source[columns[x]])
