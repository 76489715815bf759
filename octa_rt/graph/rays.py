"""Rays through a mask's voxels, after Amanatides and Woo (1987).

A voxel counts as a full box and each ray is followed from wall to wall, so areas have no bias at any angle or spacing,
and the work grows with a vessel's radius and not with its area. A ray takes only a few steps, and a branch at each
would cost more than the step. So rays go in bundles that step together, in loops that vectorise.

A `mask` is the `padded` bytes of a `BitMask` of that `shape`, `spacing` is (3,), and all lengths are in µm.
"""

import math

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import inline, kernel

SECTION_RAYS = 12
"""Enough, since each section turns them and a segment averages many."""
_LANES = 2 * SECTION_RAYS

# Where each quantity starts in a bundle, which is flat so that the compiler sees that they do not overlap.
_ORIGIN, _DIRECTION, _NEXT_WALL, _BETWEEN_WALLS, _STRIDE = range(0, 15 * _LANES, 3 * _LANES)
_LIMIT, _TO_FACE, _FACE, _GAP, _VOXEL, _VALUE, _AT, _REACH, _SQUARES, _CUBES, _SIZE = range(
    15 * _LANES, 26 * _LANES, _LANES
)
_TIE = (
    1e-9  # Walls that are this close are crossed at once, so that rounding does not pick a way round an edge.
)


@kernel
def _cast(mask: Array, shape: tuple[int, ...], spacing: Array, in_vessel: bool, bundle: Array) -> None:
    """Follow each ray of a `bundle` from its origin until its limit, or until it has crossed a voxel's width of tissue.

    A narrower gap is a notch in this vessel's wall; another component is never as close. Unless `in_vessel`, a ray
    runs through tissue instead, and stops at the first vessel. Fills in its reach `t`, the axis of the face that it
    leaves through or -1, and the sums of Δ(t²) and Δ(t³) over its voxels.
    """
    _start(mask, shape, spacing, in_vessel, bundle)
    voxels, running = mask.reshape(-1), 1
    while running:
        for i in range(_LANES):
            address = np.int64(bundle[_VOXEL + i])
            bundle[_VALUE + i] = voxels[np.uint64(address >> 3)] >> (address & 7) & 1 ^ (not in_vessel)
        running = 0
        for i in range(_LANES):
            t, limit, voxel = bundle[_AT + i], bundle[_LIMIT + i], bundle[_VOXEL + i]
            walls = (
                bundle[_NEXT_WALL + i],
                bundle[_NEXT_WALL + _LANES + i],
                bundle[_NEXT_WALL + 2 * _LANES + i],
            )
            end = _least(_least(walls[0], walls[1]), _least(walls[2], limit))
            own = bundle[_VALUE + i] * (end > t)
            reach = _most(bundle[_REACH + i], own * end)
            bundle[_SQUARES + i] += own * (end * end - t * t)
            bundle[_CUBES + i] += own * (end * end * end - t * t * t)
            goes_on = (end + _TIE < limit) & (end - reach < bundle[_GAP + i])
            for axis in range(3):
                crosses = 1.0 if goes_on & (walls[axis] <= end + _TIE) else 0.0
                bundle[_NEXT_WALL + axis * _LANES + i] += crosses * bundle[_BETWEEN_WALLS + axis * _LANES + i]
                voxel += crosses * bundle[_STRIDE + axis * _LANES + i]
            bundle[_AT + i], bundle[_REACH + i], bundle[_VOXEL + i] = end, reach, voxel
            running += goes_on
    for i in range(_LANES):
        bundle[_FACE + i] = (
            bundle[_FACE + i] if bundle[_REACH + i] + 2 * _TIE >= bundle[_TO_FACE + i] else -1.0
        )


@inline
def _start(mask: Array, shape: tuple[int, ...], spacing: Array, in_vessel: bool, bundle: Array) -> None:
    """Find each ray's first voxel and walls, and shorten its limit to the volume."""
    for i in range(_LANES):
        bundle[_TO_FACE + i] = bundle[_GAP + i] = np.inf
        bundle[_VOXEL + i] = bundle[_AT + i] = bundle[_REACH + i] = 0.0
        bundle[_SQUARES + i] = bundle[_CUBES + i] = 0.0
    for axis in range(3):
        stride = float((8 * mask.shape[1] * mask.shape[2], 8 * mask.shape[2], 1)[axis])
        last, size, per_um = shape[axis] - 1.0, spacing[axis], 1 / spacing[axis]
        face = float(axis) if last else -1.0
        for i in range(_LANES):
            place = bundle[_ORIGIN + axis * _LANES + i] * per_um
            direction = bundle[_DIRECTION + axis * _LANES + i]
            own = np.floor(place + 0.5)
            voxel = _least(own if own > 0 else 0.0, last)
            sign = 1.0 if direction > 0 else -1.0
            between = size / _most(abs(direction), 1e-12)
            wall = (0.5 + sign * (voxel - place)) * between
            to_face = wall + between * (last - voxel if direction > 0 else voxel) if own == voxel else 0.0
            bundle[_NEXT_WALL + axis * _LANES + i] = _most(wall, 0.0)
            bundle[_BETWEEN_WALLS + axis * _LANES + i] = between
            bundle[_STRIDE + axis * _LANES + i] = sign * stride
            bundle[_VOXEL + i] += voxel * stride + max(stride, 8.0)  # Past the padding.
            bundle[_FACE + i] = face if to_face < bundle[_TO_FACE + i] else bundle[_FACE + i]
            bundle[_TO_FACE + i] = _least(to_face, bundle[_TO_FACE + i])
            # Short of the face by more than the rounding errors of a long ray, so that no voxel past it is read.
            bundle[_LIMIT + i] = _least(bundle[_LIMIT + i], to_face * (1 - 1e-11))
            bundle[_GAP + i] = _least(0.999 * between if in_vessel else _TIE, bundle[_GAP + i])
    for i in range(_LANES):
        bundle[_TO_FACE + i] *= 1 - 1e-11


@inline
def _least(a: float, b: float) -> float:
    """`min` without its care for NaN, which does not vectorise."""
    return a if a < b else b


@inline
def _most(a: float, b: float) -> float:
    """`max`, likewise."""
    return a if a > b else b


@kernel
def reaches(
    mask: Array,
    shape: tuple[int, ...],
    spacing: Array,
    in_vessel: bool,
    points: Array,
    directions: Array,
    limits: Array,
) -> tuple[Array, Array]:
    """The (n, m) lengths and faces (see `_cast`) of m rays from each of (n, 3) `points`, up to its (n,) `limits`.

    The unit `directions` are (n, m, 3), or (1, m, 3) if all points share them.
    """
    count, each = len(points) * directions.shape[1], directions.shape[1]
    reach, face, bundle = np.empty(count), np.empty(count, np.int8), np.zeros(_SIZE)
    point = ray = 0
    for first in range(0, count, _LANES):
        lanes = min(_LANES, count - first)
        for i in range(lanes):
            for axis in range(3):
                bundle[_ORIGIN + axis * _LANES + i] = points[point, axis]
                bundle[_DIRECTION + axis * _LANES + i] = directions[point * (len(directions) > 1), ray, axis]
            bundle[_LIMIT + i] = limits[point]
            point, ray = (point, ray + 1) if ray + 1 < each else (point + 1, 0)
        _cast(mask, shape, spacing, in_vessel, bundle)
        for i in range(lanes):
            reach[first + i], face[first + i] = bundle[_REACH + i], bundle[_FACE + i]
    return reach.reshape(len(points), each), face.reshape(len(points), each)


@kernel
def find_sections(
    mask: Array,
    shape: tuple[int, ...],
    spacing: Array,
    points: Array,
    axes: Array,
    turns: Array,
    limits: Array,
) -> Array:
    """(n, 6) each section's area in µm², its width, whether it is cut, and its centroid.

    It lies across the two unit vectors of the (2, n, 3) `axes`. `turns` is the first ray's angle, in wedges.
    """
    wedge, half, each = 2 * math.pi / SECTION_RAYS, SECTION_RAYS // 2, _LANES // SECTION_RAYS
    cos_wedge, sin_wedge, bundle = math.cos(wedge), math.sin(wedge), np.zeros(_SIZE)
    found = np.empty((len(points), 6))
    for first in range(0, len(points), each):
        for n in range(first, min(first + each, len(points))):
            cos, sin = math.cos(wedge * turns[n]), math.sin(wedge * turns[n])
            for ray in range(SECTION_RAYS):
                i = (n - first) * SECTION_RAYS + ray
                for axis in range(3):
                    bundle[_ORIGIN + axis * _LANES + i] = points[n, axis]
                    bundle[_DIRECTION + axis * _LANES + i] = cos * axes[0, n, axis] + sin * axes[1, n, axis]
                bundle[_LIMIT + i] = limits[n]
                cos, sin = cos * cos_wedge - sin * sin_wedge, sin * cos_wedge + cos * sin_wedge
        _cast(mask, shape, spacing, True, bundle)
        for n in range(first, min(first + each, len(points))):
            lane = (n - first) * SECTION_RAYS
            squares = width = 0.0
            face = -1.0
            for i in range(lane, lane + SECTION_RAYS):
                squares += bundle[_SQUARES + i]
                face = _most(face, bundle[_FACE + i])
            for i in range(lane, lane + half):
                width = _most(width, bundle[_REACH + i] + bundle[_REACH + half + i])
            found[n, 0], found[n, 1], found[n, 2] = squares * wedge / 2, width, face >= 0
            for axis in range(3):
                moment = 0.0
                for i in range(lane, lane + SECTION_RAYS):
                    moment += bundle[_CUBES + i] * bundle[_DIRECTION + axis * _LANES + i]
                found[n, 3 + axis] = points[n, axis] + 2 / 3 * moment / max(squares, 1e-12)
    return found
