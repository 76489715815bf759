"""The brightest way between two points of an image, by A* search (Hart, Nilsson and Raphael 1968)."""

import heapq
import math

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import inline, kernel

# How much dearer a µm is in the background than in a vessel as bright as the path's ends: e to this power.
_CONTRAST = 3.5
# A search through the dark would visit the whole box. After this many voxels it begins again, more greedily.
_PATIENCE = 12_000
# Added to a voxel's step, which is 1 to 27, once no cheaper way to it can be found.
_FINAL = 32


def bright_path(image: Array, spacing: Array, start_um: Array, stop_um: Array) -> Array:
    """(n, 3) points in µm from `start_um` to `stop_um`, through the centres of a uint8 `image`'s voxels."""
    ends = np.clip(np.rint([start_um / spacing, stop_um / spacing]), 0, np.array(image.shape) - 1).astype(
        np.int64
    )
    room_um = max(0.5 * math.dist(start_um, stop_um), 4 * spacing.max())
    room = np.ceil(min(room_um, 40 * spacing.min()) / spacing).astype(np.int64)
    corner = np.maximum(ends.min(axis=0) - room, 0)
    box = np.array(image[tuple(map(slice, corner, ends.max(axis=0) + room + 1))], np.uint8, order="C")
    background = float(np.median(box[tuple(slice(None, None, max(n // 12, 1)) for n in box.shape)]))
    # Zeros from the system cost nothing until they are touched, and the search touches few.
    state = np.zeros(box.size, np.float32), np.zeros(box.size, np.float32), np.zeros(box.size, np.uint8)
    voxels = _search(box, spacing, ends - corner, background, *state)
    return np.concatenate([[start_um], (voxels[-2:0:-1] + corner) * spacing, [stop_um]])


def warm_up() -> None:
    """Compile the search, or load it, ahead of the first edit."""
    bright_path(np.zeros((2, 2, 2), np.uint8), np.ones(3), np.zeros(3), np.ones(3))


@kernel
def _mean_around(box: Array, z: int, y: int, x: int) -> float:
    """Of the 3×3×3 voxels of the (z, y, x) `box` there, which calms speckle and favours a vessel's middle."""
    total = count = 0
    for k in range(max(z - 1, 0), min(z + 2, box.shape[0])):
        for j in range(max(y - 1, 0), min(y + 2, box.shape[1])):
            for i in range(max(x - 1, 0), min(x + 2, box.shape[2])):
                total, count = total + box[k, j, i], count + 1
    return total / count


@inline
def _length(spacing: Array, dz: int, dy: int, dx: int) -> float:
    """In µm, of a step in voxels on a grid with the (3,) `spacing`."""
    return math.sqrt((dz * spacing[0]) ** 2 + (dy * spacing[1]) ** 2 + (dx * spacing[2]) ** 2)


@kernel
def _search(
    box: Array, spacing: Array, ends: Array, background: float, price: Array, spent: Array, came: Array
) -> Array:
    """(n, 3) the voxels of the (z, y, x) `box` from the second of the (2, 3) `ends` back to the first.

    The last three arrays are flat. For each voxel, `price` is that of a µm there, `spent` the least known cost to
    reach it, and `came` the step that did so. All are 0 until the search comes by.
    """
    nz, ny, nx = box.shape
    start, goal = (ends[:, 0] * ny + ends[:, 1]) * nx + ends[:, 2]
    vessel = max(
        _mean_around(box, ends[0, 0], ends[0, 1], ends[0, 2]),
        _mean_around(box, ends[1, 0], ends[1, 1], ends[1, 2]),
    )
    span = max(vessel - background, 16.0)
    greed, seen = 1.0, [start]
    while came[goal] < _FINAL:
        for at in seen:
            came[at] = 0
        heap, seen, visits = [(0.0, start)], [start], 0
        came[start] = 14  # The step that goes nowhere.
        while came[goal] < _FINAL and visits < _PATIENCE + 2 * (nz + ny + nx):
            at = heapq.heappop(heap)[1]
            if came[at] > _FINAL:
                continue
            came[at], visits = came[at] + _FINAL, visits + 1
            z, y, x = at // (ny * nx), at // nx % ny, at % nx
            for step in range(27):
                dz, dy, dx = step // 9 - 1, step // 3 % 3 - 1, step % 3 - 1
                to = at + (dz * ny + dy) * nx + dx
                if not (0 <= z + dz < nz and 0 <= y + dy < ny and 0 <= x + dx < nx) or came[to] > _FINAL:
                    continue
                if price[to] == 0:
                    level = (_mean_around(box, z + dz, y + dy, x + dx) - background) / span
                    price[to] = math.exp(_CONTRAST * (1 - min(max(level, 0.0), 1.2)))
                cost = spent[at] + price[to] * _length(spacing, dz, dy, dx)
                if came[to] == 0 or cost < spent[to]:
                    came[to], spent[to] = step + 1, cost
                    seen.append(to)
                    left = _length(spacing, ends[1, 0] - z - dz, ends[1, 1] - y - dy, ends[1, 2] - x - dx)
                    heapq.heappush(heap, (cost + greed * left, to))
        greed *= 7
    way = [goal]
    while way[-1] != start:
        step = came[way[-1]] - _FINAL - 1
        way.append(way[-1] - ((step // 9 - 1) * ny + step // 3 % 3 - 1) * nx - (step % 3 - 1))
    voxels = np.empty((len(way), 3), np.int64)
    for row, at in enumerate(way):
        voxels[row, 0], voxels[row, 1], voxels[row, 2] = at // (ny * nx), at // nx % ny, at % nx
    return voxels
