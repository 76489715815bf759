"""Small patches from where a volume is bright, for a network that has nothing to find elsewhere.

A patch is a run of cells along x, given as its (z, y, x) corner within a tile and its width. The last cells may reach
past the tile. The network gets many patches side by side along x, each with its halo.
"""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel
from octa_rt.core.prefetch import prefetch


@kernel
def find(volume: Array, start: Array, stop: Array, cell: Array, floor: np.float32, gap: int) -> Array:
    """The (n, 4) patches of (3,) `cell` that cover where the (z, y, x) `volume` exceeds `floor`.

    The tile reaches from the (3,) `start` to `stop`. Patches at most `gap` voxels apart become one.
    """
    nz, ny, nx = stop - start
    found = np.empty(((-((start - stop) // cell)).prod(), 4), np.int64)
    bright, count = np.zeros(nx, np.bool_), 0
    for z0 in range(0, nz, cell[0]):
        for y0 in range(0, ny, cell[1]):
            bright[:] = False
            for z in range(z0, min(z0 + cell[0], nz)):
                for y in range(y0, min(y0 + cell[1], ny)):
                    row = volume[start[0] + z, start[1] + y, start[2] :]
                    for x in range(nx):
                        bright[x] |= row[x] > floor
            end = -gap - 1
            for x in range(nx):
                if bright[x] and x >= end:
                    x0 = x - x % cell[2]
                    if x0 > end + gap:
                        found[count, 0], found[count, 1], found[count, 2] = z0, y0, x0
                        count += 1
                    end = x0 + cell[2]
                    found[count - 1, 3] = end - found[count - 1, 2]
    return found[:count]


@kernel
def gather(
    volume: Array, step: np.float32, zs: Array, ys: Array, xs: Array, patches: Array, gap: int, out: Array
) -> None:
    """Like `tiling.cut`, for (n, 4) `patches` whose halos add `gap` voxels to their width."""
    nz, ny, nx = out.shape
    source, target, at = volume.ravel(), out.ravel(), 0
    for n, (z0, y0, x0, core) in enumerate(patches):
        width, following = core + gap, patches[min(n + 1, len(patches) - 1)]
        to_next = (following[1] - y0) * volume.shape[2] + following[2] - x0 + gap
        straight = xs[x0 + width - 1] - xs[x0] == width - 1
        for z in range(nz):
            for y in range(ny):
                row = (zs[z0 + z] * volume.shape[1] + ys[y0 + y]) * volume.shape[2]
                first, place = np.uint64(row + xs[x0]), np.uint64((z * ny + y) * nx + at)
                prefetch(source, row + xs[x0] + to_next)
                if straight:  # Unsigned indices need no check for wrapping around.
                    for x in range(np.uint64(width)):
                        target[place + x] = step * np.float32(source[first + x])
                else:
                    for x in range(width):
                        out[z, y, at + x] = step * np.float32(source[row + xs[x0 + x]])
        at += width


@kernel
def scatter(outputs: Array, inputs: Array, floor: np.float32, patches: Array, tile: Array) -> None:
    """Put the (z, y, x) `outputs` for the (n, 4) `patches` into the `tile`.

    They count as 0 where the (z, y, x) `inputs` are at most `floor`, so that the patches' edges do not show.
    """
    nz, ny, nx = outputs.shape
    dz, dy, dx = (inputs.shape[0] - nz) // 2, (inputs.shape[1] - ny) // 2, (inputs.shape[2] - nx) // 2
    at = 0
    for z0, y0, x0, width in patches:
        for z in range(nz):
            for y in range(ny):
                found, given, row = (
                    outputs[z, y, at:],
                    inputs[dz + z, dy + y, dx + at :],
                    tile[z0 + z, y0 + y, x0:],
                )
                for x in range(width):
                    row[x] = found[x] * (given[x] > floor)
        at += width + 2 * dx
