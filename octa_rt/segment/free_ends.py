"""Run a network that closes gaps only where a vessel ends freely, and keep only what joins that end to another vessel.

Such a network can then build no vessel of its own in a tail, and its time follows the number of ends.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, read_only
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.inference import tiling
from octa_rt.inference.blocks import Block
from octa_rt.inference.model_set import NetworkSpec

PATCH = 16
"""The side, in voxels, of the cube around an end within which a gap can be closed."""
_CELL = 4
"""One voxel is tried in each cube of this side, so that one lies within a capillary's width of any end."""
_LEAST_IN_CELL = 3
"""A cell with fewer voxels of the mask only grazes a vessel, which a neighbouring cell then tries."""
_WALK = 7
"""The steps that are walked through the mask from that voxel: well past the width of a capillary."""
_MOST_WALKED = 220
"""A walk that covers more voxels is in a wide vessel, whose signal does not break off."""
_ONE_SIDED = 0.65
"""At an end, the mean direction of a walk's last voxels has at least this length. Along a vessel it is near 0."""
_AHEAD = 3
"""A patch is centred this many voxels beyond the voxel that was tried, where the gap lies."""
_IN_REACH = np.linalg.norm(np.indices((PATCH,) * 3) - PATCH // 2, axis=0) <= 7
"""A patch is only run if another vessel lies in this ball around its centre. Most ends have none to join."""
_PATCHES_AT_ONCE = 64
"""About 30 MB of input."""


def reach(network: NetworkSpec) -> list[int]:
    """The (z, y, x) voxels around a box on which its result depends."""
    return [max(PATCH + halo, PATCH // 2 + _AHEAD + 2 * _CELL + _WALK) for halo in network.halo]


def joined_ends(
    channels: Sequence[Block],
    box: Box,
    network: NetworkSpec,
    run: Callable[[list[Block], Box], Block],
    job: Job,
) -> Block:
    """The mask within `box` with its gaps closed. `run` gives the network's mask in a box of other `channels`."""
    mask = channels[network.inputs.index("mask")]
    joined, patches = Block.zeros(box, mask.shape, bool, job), []
    joined.values[:] = mask.within(box)
    values, corner = read_only(np.ascontiguousarray(mask.values)), np.array(boxes.corner(mask.box))
    places, centres = free_ends(mask, job)
    ends = np.ascontiguousarray(np.hstack([places - corner, centres - corner - PATCH // 2]), np.int64)
    reaching = job.map_range(lambda first, stop: _reach_another(values, ends[first:stop]), len(ends), 512)
    for number in np.flatnonzero(np.concatenate([[], *reaching])):
        patch = tuple(slice(at - PATCH // 2, at + PATCH // 2) for at in centres[number].tolist())
        if min(boxes.extent(boxes.overlap(patch, box))) > 0:
            patches.append((patch, *_sides(values, ends[number])))
    for first in range(0, len(patches), _PATCHES_AT_ONCE):
        group = patches[first : first + _PATCHES_AT_ONCE]
        outputs = _on_patches([patch for patch, *_ in group], channels, network, run)
        for (patch, own, others), output in zip(group, outputs, strict=True):
            inside = boxes.within(boxes.overlap(patch, boxes.whole(mask.shape)), patch)
            added = np.zeros_like(own)
            added[inside] = (output & ~own & ~others)[inside]
            for side in (own, others):
                _spread(side, side | added)
            kept = boxes.overlap(patch, box)
            joined.within(kept)[:] |= (own & others)[boxes.within(kept, patch)]
    return joined


def _on_patches(
    patches: Sequence[Box],
    channels: Sequence[Block],
    network: NetworkSpec,
    run: Callable[[list[Block], Box], Block],
) -> list[Array]:
    """The network's mask in each patch. They are stacked along z, each with its halo, and run as one volume."""
    sides = [PATCH + 2 * halo for halo in network.halo]
    stacks = np.empty((len(channels), len(patches), *sides), np.float32)
    for channel, stack in zip(channels, stacks, strict=True):
        for patch, out in zip(patches, stack, strict=True):
            z, y, x = tiling.source_indices(patch, network, channel)
            tiling.cut(read_only(channel.values), channel.unit, z, y, x, out)
    blocks = [Block.whole(stack.reshape(-1, *sides[1:])) for stack in stacks]
    inner = tuple(slice(halo, n - halo) for halo, n in zip(network.halo, blocks[0].shape, strict=True))
    output = run(blocks, inner).within(inner)
    return [output[n * sides[0] :][:PATCH] for n in range(len(patches))]


def free_ends(mask: Block, job: Job) -> tuple[Array, Array]:
    """(n, 3) a voxel of the mask near each free end, and (n, 3) the voxel ahead of it, in the whole volume."""
    corner, values = np.array(boxes.corner(mask.box)), read_only(np.ascontiguousarray(mask.values))
    # The cells are those of the whole volume, so that the result does not depend on the block.
    origin = -(corner % _CELL)
    cells = -((origin - values.shape) // _CELL)
    found = np.concatenate(job.map_range(lambda z0, z1: _ends(values, origin, z0, z1), cells[0], 4))
    places, sidedness = found[:, :3].astype(int), np.linalg.norm(found[:, 3:], axis=1)
    # Several cells see each end. The one that sees it best speaks for its neighbours.
    cell = np.ravel_multi_index(tuple(((places - origin) // _CELL + 1).T), cells + 2)
    best = np.ones(len(cell), bool)
    for step in np.indices((3, 3, 3)).reshape(3, -1).T - 1:
        beside = cell + np.polyval(step[:2], cells[1] + 2) * (cells[2] + 2) + step[2]
        at = np.searchsorted(cell, beside).clip(max=len(cell) - 1)
        best &= (cell[at] != beside) | (sidedness[at] <= sidedness)
    ahead = np.rint(-_AHEAD * found[:, 3:] / sidedness[:, None]).astype(int)
    return (places + corner)[best], (places + ahead + corner)[best]


@kernel
def _ends(mask: Array, origin: Array, first: int, stop: int) -> Array:
    """The ends in the layers of cells from `first` to `stop` of a (z, y, x) mask, whose first cell starts at `origin`.

    Returns (n, 6), in the order of the cells: each one's voxel, and the mean direction in which the vessel leaves it.
    """
    nz, ny, nx = mask.shape
    found, middle = [0.0 for _ in range(0)], (_CELL - 1) / 2
    side = 2 * _WALK + 1
    seen, walked = np.zeros((side, side, side), np.int32), np.empty((_MOST_WALKED + 6, 3), np.int64)
    columns, walks = np.empty(nx, np.uint8), 0
    for cz in range(origin[0] + first * _CELL, origin[0] + stop * _CELL, _CELL):
        for cy in range(origin[1], ny, _CELL):
            z0, z1, y0, y1 = max(cz, 0), min(cz + _CELL, nz), max(cy, 0), min(cy + _CELL, ny)
            columns[:] = 0
            for z in range(z0, z1):
                for y in range(y0, y1):
                    for x in range(nx):
                        columns[x] += mask[z, y, x]
            for cx in range(origin[2], nx, _CELL):
                x0, x1, count = max(cx, 0), min(cx + _CELL, nx), 0
                for x in range(x0, x1):
                    count += columns[x]
                if count < _LEAST_IN_CELL or count == _CELL**3:
                    continue
                least, start = np.inf, (0, 0, 0)
                for z in range(z0, z1):
                    for y in range(y0, y1):
                        for x in range(x0, x1):
                            distance = (
                                (z - cz - middle) ** 2 + (y - cy - middle) ** 2 + (x - cx - middle) ** 2
                            )
                            if mask[z, y, x] and distance < least:
                                least, start = distance, (z, y, x)
                walks += 1
                dz, dy, dx = _way_out(mask, start, seen, walks, walked)
                if dz * dz + dy * dy + dx * dx > _ONE_SIDED**2:
                    found.extend([float(start[0]), float(start[1]), float(start[2]), dz, dy, dx])
    return np.array(found).reshape(-1, 6)


@kernel
def _way_out(
    mask: Array, start: tuple[int, int, int], seen: Array, stamp: int, walked: Array
) -> tuple[float, float, float]:
    """The mean (z, y, x) direction of the voxels that lie `_WALK` steps from `start` within the mask.

    It is 0 in a speck, in a wide vessel, and where the vessel leaves the volume. `seen`, which holds only earlier
    stamps, and `walked` are scratch space for the voxels' offsets.
    """
    nz, ny, nx = mask.shape
    walked[0], seen[_WALK, _WALK, _WALK], done, count = 0, stamp, 0, 1
    for _ in range(_WALK):
        front = count
        for i in range(done, front):
            for dz, dy, dx in ((-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0), (0, 0, -1), (0, 0, 1)):
                a, b, c = walked[i, 0] + dz, walked[i, 1] + dy, walked[i, 2] + dx
                z, y, x = start[0] + a, start[1] + b, start[2] + c
                if not (0 <= z < nz and 0 <= y < ny and 0 <= x < nx):
                    if i == 0:
                        return 0.0, 0.0, 0.0
                elif mask[z, y, x] and seen[a + _WALK, b + _WALK, c + _WALK] != stamp:
                    seen[a + _WALK, b + _WALK, c + _WALK] = stamp
                    walked[count, 0], walked[count, 1], walked[count, 2] = a, b, c
                    count += 1
            if count > _MOST_WALKED:
                return 0.0, 0.0, 0.0
        done = front
    along_z = along_y = along_x = 0.0
    for i in range(done, count):
        a, b, c = walked[i, 0], walked[i, 1], walked[i, 2]
        share = 1 / ((count - done) * math.sqrt(a * a + b * b + c * c))
        along_z, along_y, along_x = along_z + share * a, along_y + share * b, along_x + share * c
    return along_z, along_y, along_x


@kernel
def _reach_another(mask: Array, ends: Array) -> Array:
    """Which of the (n, 6) `ends`, as `_sides` takes them, have another vessel within reach."""
    reaching = np.zeros(len(ends), np.bool_)
    for number in range(len(ends)):
        reaching[number] = (_sides(mask, ends[number])[1] & _IN_REACH).any()
    return reaching


@kernel
def _sides(mask: Array, end: Array) -> tuple[Array, Array]:
    """Within a patch of the (z, y, x) mask, an end's own vessel and all others.

    `end` holds a voxel of that vessel and then the patch's corner, which may lie outside the mask.
    """
    own, vessels = np.zeros((PATCH, PATCH, PATCH), np.bool_), np.zeros((PATCH, PATCH, PATCH), np.bool_)
    for z in range(max(end[3], 0), min(end[3] + PATCH, mask.shape[0])):
        for y in range(max(end[4], 0), min(end[4] + PATCH, mask.shape[1])):
            for x in range(max(end[5], 0), min(end[5] + PATCH, mask.shape[2])):
                vessels[z - end[3], y - end[4], x - end[5]] = mask[z, y, x]
    own[end[0] - end[3], end[1] - end[4], end[2] - end[5]] = True
    _spread(own, vessels)
    return own, vessels & ~own


@kernel
def _spread(marked: Array, allowed: Array) -> None:
    """Mark all of the (z, y, x) `allowed` that is connected to what is `marked`, by faces, edges or corners."""
    nz, ny, nx = marked.shape
    waiting = [(z, y, x) for z in range(nz) for y in range(ny) for x in range(nx) if marked[z, y, x]]
    while waiting:
        a, b, c = waiting.pop()
        for z in range(max(a - 1, 0), min(a + 2, nz)):
            for y in range(max(b - 1, 0), min(b + 2, ny)):
                for x in range(max(c - 1, 0), min(c + 2, nx)):
                    if allowed[z, y, x] and not marked[z, y, x]:
                        marked[z, y, x] = True
                        waiting.append((z, y, x))
