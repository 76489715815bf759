"""Run a network that closes gaps only where a vessel ends freely, and keep only what joins that end to another vessel.

Such a network can then build no vessel of its own in a tail, and its time follows the number of ends.
The kernels hold a cube of 16 voxels as (z, y) numbers of 16 bits, and so take a step along a whole row at once.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, read_only
from octa_rt.core.jit import inline, kernel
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
_MARGIN = 16
"""The empty voxels around the packed mask, into which a patch or a walk may reach."""
_PATCHES_AT_ONCE = 64
"""About 30 MB of input."""


def _rows(cube: Array) -> Array:
    """A bool cube of 16 voxels as its rows, with x = 0 in the lowest bit."""
    return np.packbits(cube, axis=-1, bitorder="little").view("<u2")[..., 0]


_IN_REACH = _rows(np.linalg.norm(np.indices((PATCH,) * 3) - PATCH // 2, axis=0) <= 7)
"""A patch is only run if another vessel lies in this ball around its centre. Most ends have none to join."""
_NEAREST_FIRST = np.argsort(((np.indices((_CELL,) * 3) - (_CELL - 1) / 2) ** 2).sum(0), None, "stable")
"""A cell's voxels by their distance from its middle."""


def reach(network: NetworkSpec) -> list[int]:
    """The (z, y, x) voxels around a box on which its result depends."""
    return [max(PATCH + halo, PATCH // 2 + _AHEAD + 2 * _CELL + _WALK) for halo in network.halo]


def joined_ends(
    channels: Sequence[Block],
    box: Box,
    network: NetworkSpec,
    run: Callable[[list[Block], Box], Block],
    job: Job,
    in_place: bool = False,
) -> Block:
    """The mask within `box` with its gaps closed. `run` gives the network's mask in a box of other `channels`.

    `in_place` allows the mask among the channels to be overwritten.
    """
    mask = channels[network.inputs.index("mask")]
    bits, corner = _packed(mask.values, job), np.array(boxes.corner(mask.box))
    places, centres = _free_ends(bits, mask.box, job)
    ends = np.ascontiguousarray(np.hstack([places, centres - PATCH // 2]), np.int64)
    reaching = job.map_range(lambda first, stop: _reach_another(bits, ends[first:stop]), len(ends), 512)
    patches = []
    for end in ends[np.flatnonzero(np.concatenate([[], *reaching]))]:
        patch = tuple(slice(at, at + PATCH) for at in (end[3:] + corner).tolist())
        if min(boxes.extent(boxes.overlap(patch, box))) > 0:
            patches.append((patch, end))
    outputs, links = _on_patches([patch for patch, _ in patches], channels, network, run, job), []
    for (patch, end), output in zip(patches, outputs, strict=True):
        own, others = _sides(bits, end)
        inside, offered = (
            boxes.within(boxes.overlap(patch, boxes.whole(mask.shape)), patch),
            np.zeros_like(output),
        )
        offered[inside] = output[inside]
        added = _rows(offered) & ~own & ~others
        for side in (own, others):
            _spread(side, side | added)
        if (both := own & others).any():
            links.append((patch, both))
    if in_place and box == mask.box:
        joined = replace(mask, on_gpu=None)
    else:
        joined = Block.zeros(box, mask.shape, bool, job)
        job.map_slabs(lambda a, b: np.copyto(joined.values[a:b], mask.within(box)[a:b]), joined.values.shape)
    for patch, rows in links:
        link = np.unpackbits(rows[..., None].view(np.uint8), axis=-1, bitorder="little").view(bool)
        kept = boxes.overlap(patch, box)
        joined.within(kept)[:] |= link[boxes.within(kept, patch)]
    return joined


def _on_patches(
    patches: Sequence[Box],
    channels: Sequence[Block],
    network: NetworkSpec,
    run: Callable[[list[Block], Box], Block],
    job: Job,
) -> Iterator[Array]:
    """The network's mask in each patch. They are stacked along z, each with its halo, and run as one volume."""
    sides = [PATCH + 2 * halo for halo in network.halo]
    stacks = np.empty((len(channels), min(len(patches), _PATCHES_AT_ONCE), *sides), np.float32)

    def stack(number: int) -> None:
        for channel, out in zip(channels, stacks[:, number % _PATCHES_AT_ONCE], strict=True):
            z, y, x = tiling.source_indices(patches[number], network, channel)
            tiling.cut(read_only(channel.values), channel.unit, z, y, x, out)

    for first in range(0, len(patches), _PATCHES_AT_ONCE):
        count = len(job.map(stack, range(len(patches))[first : first + _PATCHES_AT_ONCE]))
        blocks = [Block.whole(each[:count].reshape(-1, *sides[1:])) for each in stacks]
        inner = tuple(slice(halo, n - halo) for halo, n in zip(network.halo, blocks[0].shape, strict=True))
        output = run(blocks, inner).within(inner)
        yield from (output[n * sides[0] :][:PATCH] for n in range(count))


def _packed(mask: Array, job: Job) -> Array:
    """(z, y, bytes) the mask at one bit a voxel, with `_MARGIN` on every side."""
    nz, ny, nx = np.add(mask.shape, 2 * _MARGIN)
    bits = np.zeros((nz, ny, -(-nx // 8)), np.uint8)
    inner = bits[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN, _MARGIN // 8 : -_MARGIN // 8]
    job.map_slabs(lambda a, b: np.copyto(inner[a:b], np.packbits(mask[a:b], 2, "little")), mask.shape)
    return bits


def _free_ends(bits: Array, box: Box, job: Job) -> tuple[Array, Array]:
    """(n, 3) a voxel of the mask near each free end, and (n, 3) the voxel ahead of it, counted within its `box`."""
    # The cells are those of the whole volume, so that the result does not depend on the block.
    origin, shape = -(np.array(boxes.corner(box)) % _CELL), np.array(boxes.extent(box))
    cells = -((origin - shape) // _CELL)
    found = np.concatenate(job.map_range(lambda z0, z1: _ends(bits, shape, origin, z0, z1), cells[0], 4))
    places, sidedness = found[:, :3].astype(int), np.linalg.norm(found[:, 3:], axis=1)
    # Several cells see each end. The one that sees it best speaks for its neighbours.
    cell = np.ravel_multi_index(tuple(((places - origin) // _CELL + 1).T), cells + 2)
    best = np.ones(len(cell), bool)
    for step in np.indices((3, 3, 3)).reshape(3, -1).T - 1:
        beside = cell + np.polyval(step[:2], cells[1] + 2) * (cells[2] + 2) + step[2]
        at = np.searchsorted(cell, beside).clip(max=len(cell) - 1)
        best &= (cell[at] != beside) | (sidedness[at] <= sidedness)
    ahead = np.rint(-_AHEAD * found[:, 3:] / sidedness[:, None]).astype(int)
    return places[best], (places + ahead)[best]


@inline
def _row(bits: Array, z: int, y: int, x: int) -> int:
    """The 16 voxels of the packed mask from (z, y, x) on."""
    at, x = (np.uint64(z + _MARGIN), np.uint64(y + _MARGIN)), x + _MARGIN
    word: Any = 0
    for k in range(3):
        word |= np.int64(bits[at[0], at[1], np.uint64((x >> 3) + k)]) << 8 * k
    return int(word >> (x & 7) & 0xFFFF)


@inline
def _ones(word: Any) -> int:
    count = 0
    while word:
        word, count = word & word - 1, count + 1
    return count


@kernel
def _ends(bits: Array, shape: Array, origin: Array, first: int, stop: int) -> Array:
    """The ends in the layers of cells from `first` to `stop` of a packed mask, whose first cell starts at `origin`.

    Returns (n, 6), in the order of the cells: each one's voxel, and the mean direction in which the vessel leaves it.
    An end on a face of the mask's (3,) `shape` is none, since the vessel leaves the volume there.
    """
    found, cubes = [0.0 for _ in range(0)], np.zeros((3, (PATCH + 2) * PATCH), np.uint16)
    for cz in range(origin[0] + first * _CELL, origin[0] + stop * _CELL, _CELL):
        for cy in range(origin[1], shape[1], _CELL):
            for cx in range(origin[2], shape[2], _CELL):
                cell = 0
                for k in range(_CELL**2):
                    cell |= (_row(bits, cz + k // _CELL, cy + k % _CELL, cx) & 2**_CELL - 1) << k * _CELL
                if not _LEAST_IN_CELL <= _ones(cell) < _CELL**3:
                    continue
                for k in _NEAREST_FIRST:
                    if cell >> k & 1:
                        break
                z, y, x = cz + k // _CELL**2, cy + k // _CELL % _CELL, cx + k % _CELL
                if 0 < z < shape[0] - 1 and 0 < y < shape[1] - 1 and 0 < x < shape[2] - 1:
                    dz, dy, dx = _way_out(bits, z, y, x, cubes)
                    if dz * dz + dy * dy + dx * dx > _ONE_SIDED**2:
                        found.extend([float(z), float(y), float(x), dz, dy, dx])
    return np.array(found).reshape(-1, 6)


@kernel
def _way_out(bits: Array, z: int, y: int, x: int, cubes: Array) -> tuple[float, float, float]:
    """The mean (z, y, x) direction of the voxels that lie `_WALK` steps from this one within the packed mask.

    It is 0 in a speck and in a wide vessel. `cubes` is room for three flat cubes, each between two empty slices.
    """
    vessel, walked, before = cubes[0], cubes[1], cubes[2]
    middle = (_WALK + 1) * PATCH + _WALK
    for a in range(-_WALK, _WALK + 1):
        for b in range(abs(a) - _WALK, _WALK - abs(a) + 1):
            vessel[middle + a * PATCH + b] = _row(bits, z + a, y + b, x - _WALK)
    cubes[1:] = 0
    walked[middle] = 1 << _WALK
    for _ in range(_WALK):
        walked, before = before, walked
        for i in range(PATCH, PATCH + PATCH**2):
            along = before[i] | before[i] << 1 | before[i] >> 1
            across = before[i - 1] | before[i + 1] | before[i - PATCH] | before[i + PATCH]
            walked[i] = (along | across) & vessel[i]
    count = last = 0
    along_z = along_y = along_x = 0.0
    for i in range(PATCH, PATCH + PATCH**2):
        if walked[i]:
            count += _ones(np.int64(walked[i]))
            a, b, front = i // PATCH - 1 - _WALK, i % PATCH - _WALK, np.int64(walked[i] & ~before[i])
            while front:
                c, front = _ones(~front & front - 1) - _WALK, front & front - 1
                share, last = 1 / math.sqrt(a * a + b * b + c * c), last + 1
                along_z, along_y, along_x = along_z + share * a, along_y + share * b, along_x + share * c
    if count > _MOST_WALKED or not last:
        return 0.0, 0.0, 0.0
    return along_z / last, along_y / last, along_x / last


@kernel
def _reach_another(bits: Array, ends: Array) -> Array:
    """Which of the (n, 6) `ends`, as `_sides` takes them, have another vessel within reach."""
    reaching = np.zeros(len(ends), np.bool_)
    for number in range(len(ends)):
        reaching[number] = (_sides(bits, ends[number])[1] & _IN_REACH).any()
    return reaching


@kernel
def _sides(bits: Array, end: Array) -> tuple[Array, Array]:
    """Within a patch of the packed mask, the rows of an end's own vessel and of all others.

    `end` holds a voxel of that vessel and then the patch's corner, which may lie outside the mask.
    """
    own, vessels = np.zeros((PATCH, PATCH), np.uint16), np.empty((PATCH, PATCH), np.uint16)
    for z in range(PATCH):
        for y in range(PATCH):
            vessels[z, y] = _row(bits, end[3] + z, end[4] + y, end[5])
    own[end[0] - end[3], end[1] - end[4]] = 1 << end[2] - end[5]
    _spread(own, vessels)
    return own, vessels & ~own


@kernel
def _spread(marked: Array, allowed: Array) -> None:
    """Mark all of the rows `allowed` that is connected to what is `marked`, by faces, edges or corners."""
    growing = True
    while growing:
        growing = False
        for z in range(PATCH):
            for y in range(PATCH):
                free, near = np.int64(allowed[z, y] & ~marked[z, y]), 0
                if free:
                    for k in range(max(z - 1, 0), min(z + 2, PATCH)):
                        for j in range(max(y - 1, 0), min(y + 2, PATCH)):
                            near |= int(np.int64(marked[k, j]))
                    new = (near | near << 1 | near >> 1) & free
                    marked[z, y] |= new
                    growing |= new != 0
