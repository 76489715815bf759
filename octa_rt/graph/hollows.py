"""The inside of hollow vessels, as a stain of their walls shows them.

Tissue is inside a tube if nearly every line through it soon meets a wall on both sides. Through the hole of a
capillary loop, most lines meet none. So neither open ends nor branches nor small holes in the wall matter.
"""

import math
from itertools import count, product

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel
from octa_rt.graph.centrelines import norms, unit
from octa_rt.graph.lumen import GOLDEN_RATIO, Lumen

# The 13 lines through a cube's centre and its faces, edges and corners.
_LINES = unit(np.array([d for d in product((-1.0, 0.0, 1.0), repeat=3) if d > (0, 0, 0)]))
_NEIGHBOURS = np.concatenate([np.eye(3, dtype=np.int64), -np.eye(3, dtype=np.int64)])

_WIDEST_VOXELS = 80  # The widest inside that is looked for. The search takes time in proportion.
_CHORD_DIAMETERS = 2.2  # Every chord of a tube is shorter, unless it lies within 27° of the axis.
_OPEN_LINES = 2  # No more of `_LINES` fit within that angle. Between two flat walls, four or more stay open.
# Shares of walled lines: well within a tube, and where the inside stops at an open end or a hole.
_SURELY_INSIDE, _INSIDE = 0.8, 0.45
_RAYS = 96
_ON_CYLINDER = 0.85  # Of the rays. The others leave along the axis or through holes.
_OUT_OF_ROUND = 0.25  # In radii: enough for a section that is half as wide again as it is high.
_THICKEST_WALL = 2.5  # In radii of the inside.
_NARROWEST_VOXELS = 2.0  # The shape of a narrower tunnel cannot be told. It is opened as a tiny loop.
_ENOUGH_SAMPLES, _SPARSEST = 3000, 151  # Of the vessel's voxels, so that even a short tube has a dozen.
_ALL_TRIED_VOXELS = 12  # The width of a gap up to which all of those samples are tried.
_VOXELS_PER_PIECE, _WALLS_PER_PIECE = 8192, 3072


def hollow_voxels(lumen: Lumen) -> Array:
    """The (n, 3) voxels of tissue that lie inside a tube."""
    found = [np.empty((0, 3), np.int64)]
    if lumen.flat_axis is not None:
        return found[0]
    voxels, diameter = _seeds(lumen)
    if not len(voxels):
        return voxels
    shape = lumen.mask.shape
    known = lumen.mask.copy(lumen.job)  # The vessels, and the tissue that has been tried.
    steps_left = np.zeros(len(voxels))
    while len(voxels):
        addresses, first = np.unique(known.addresses(voxels), return_index=True)
        new = first[~known.holds_at(addresses)]
        known.set(voxels[new])
        voxels, diameter, steps_left = voxels[new], diameter[new], steps_left[new]
        share = _walled_share(lumen, voxels * lumen.spacing, _CHORD_DIAMETERS * diameter)
        # Past an opening the filling runs out within a diameter, however crowded the tissue is.
        steps_left = np.where(share > _SURELY_INSIDE, diameter / lumen.pitch, steps_left - 1)
        inside = (share > _INSIDE) & (steps_left > 0)
        found.append(voxels[inside])
        voxels = (found[-1][:, None] + _NEIGHBOURS).reshape(-1, 3).clip(0, np.array(shape) - 1)
        diameter, steps_left = (column[inside].repeat(len(_NEIGHBOURS)) for column in (diameter, steps_left))
    return np.concatenate(found)


def _seeds(lumen: Lumen) -> tuple[Array, Array]:
    """(n, 3) voxels that are surely inside a tube, and (n,) its inner diameter there in µm."""
    shape = lumen.mask.shape
    least = min(int(lumen.mask.slice_counts().sum()) // _ENOUGH_SAMPLES + 1, _SPARSEST)
    stride = next(step for step in count(least) if math.gcd(step, shape[1] * shape[2]) == 1)
    walls = np.transpose(np.unravel_index(_sampled(lumen.mask.padded, shape, stride), shape))
    gaps = lumen.job.map_range(lambda a, b: _walled_gaps(lumen, walls[a:b], a), len(walls), _WALLS_PER_PIECE)
    points, gap = np.split(np.concatenate([np.empty((0, 4)), *gaps]), [3], axis=1)
    pieces = lumen.job.map_range(lambda a, b: _in_tubes(lumen, points[a:b], gap[a:b, 0]), len(points), 64)
    found = np.concatenate([np.empty((0, 4)), *pieces])
    return np.rint(found[:, :3] / lumen.spacing).astype(np.int64), found[:, 3]


@kernel
def _sampled(mask: Array, shape: tuple[int, ...], stride: int) -> Array:
    """(n,) the multiples of `stride` that number a set voxel in C order. `mask` is a `BitMask`'s `padded` bytes."""
    found, x = [0][:0], 0
    for z in range(shape[0]):
        for y in range(shape[1]):
            while x < shape[2]:
                if mask[z + 1, y + 1, (x >> 3) + 1] >> (x & 7) & 1:
                    found.append((z * shape[1] + y) * shape[2] + x)
                x += stride
            x -= shape[2]
    return np.array(found, np.int64)


def _walled_gaps(lumen: Lumen, walls: Array, first: int) -> Array:
    """(m, 4) the middle and the width in µm of the gaps that are walled all round.

    They are sought from the (n, 3) voxels `walls`, numbered from `first`: out of the wall and across to the next one.
    """
    numbers, widest = first + np.arange(len(walls)), _WIDEST_VOXELS * lumen.pitch
    heading, limits = _NEIGHBOURS[numbers % 6].astype(float), np.full(len(walls), widest)
    start = walls * lumen.spacing
    start += heading * (lumen.reach(start, heading, limits)[0][:, None] + 1e-3 * lumen.pitch)
    gap, face = (found[:, 0] for found in lumen.fans(start, heading[:, None], limits, in_vessel=False))
    across = (face < 0) & (gap > 0) & (gap < widest - 1e-6)
    # A wide tube has more wall, so a smaller share of it will do. Its long chords would take most of the time.
    across &= numbers * GOLDEN_RATIO % 1 * gap < _ALL_TRIED_VOXELS * lumen.pitch
    points, gap = (start + heading * gap[:, None] / 2)[across], gap[across]

    open_lines = np.zeros(len(points), np.int64)
    for line in _LINES:
        open_lines += ~np.isfinite(_chords(lumen, points, line, _CHORD_DIAMETERS * gap))
        points, gap, open_lines = (column[open_lines <= _OPEN_LINES] for column in (points, gap, open_lines))
    return np.column_stack([points, gap])


def _in_tubes(lumen: Lumen, points: Array, gap: Array) -> Array:
    """(m, 4) the place and the diameter in µm of those `points` round which the wall is a thin cylinder.

    A pocket between solid vessels can be walled on all sides too, but has no such shape.
    """
    height = np.linspace(-1, 1, 2 * _RAYS + 1)[1::2]
    turn, ring = np.pi * (3 - math.sqrt(5)) * np.arange(_RAYS), np.sqrt(1 - height**2)
    rays = np.stack([height, ring * np.cos(turn), ring * np.sin(turn)], axis=1)[None]
    limits = _CHORD_DIAMETERS * gap
    for _ in range(3):  # Each round moves to the axis that the last one found.
        reach, face = lumen.fans(points, rays, limits, in_vessel=False)
        hits = rays * reach[..., None]
        axis = np.linalg.eigh(hits.transpose(0, 2, 1) @ hits)[1][:, :, -1:]
        across = hits - hits @ axis * axis.transpose(0, 2, 1)
        ends, points = (points[:, None] + hits).reshape(-1, 3), points + 2 * across.mean(axis=1)
    distance = norms(across)
    radius = np.median(distance, axis=1, keepdims=True)
    outwards = np.tile(rays[0], (len(points), 1))
    wall = lumen.reach(ends + 1e-3 * lumen.pitch * outwards, outwards, limits.repeat(_RAYS))[0]
    thickness = wall.reshape(-1, _RAYS) * distance / np.maximum(reach, 1e-9)
    fits = (np.abs(distance - radius) < _OUT_OF_ROUND * radius + lumen.pitch / 2) & (
        thickness < _THICKEST_WALL * radius
    )
    fits &= (face < 0) & (reach < limits[:, None] - 1e-6)
    good = (fits.mean(axis=1) > _ON_CYLINDER) & (2 * radius[:, 0] > _NARROWEST_VOXELS * lumen.pitch)
    good &= (np.abs(points - lumen.corner / 2) <= lumen.corner / 2).all(axis=1)
    return np.column_stack([points[good], 2 * radius[good]])


def _walled_share(lumen: Lumen, points: Array, longest: Array) -> Array:
    """(n,) the share of the lines through each point that meet two walls within `longest` µm of each other."""

    def piece(start: int, stop: int) -> Array:
        chords = np.array([_chords(lumen, points[start:stop], line, longest[start:stop]) for line in _LINES])
        return np.asarray(np.isfinite(chords).sum(axis=0) / np.maximum((~np.isnan(chords)).sum(axis=0), 1))

    return np.concatenate([np.empty(0), *lumen.job.map_range(piece, len(points), _VOXELS_PER_PIECE)])


def _chords(lumen: Lumen, points: Array, line: Array, longest: Array) -> Array:
    """(n,) the length from wall to wall through each point: inf from `longest` on, and NaN if it meets a face."""
    ahead, face = lumen.fans(points, line[None, None], longest, in_vessel=False)
    behind, other_face = lumen.fans(points, -line[None, None], longest - ahead[:, 0], in_vessel=False)
    chord = np.where((ahead + behind)[:, 0] < longest - 1e-6, (ahead + behind)[:, 0], np.inf)
    return np.where(((face < 0) & (other_face < 0))[:, 0], chord, np.nan)
