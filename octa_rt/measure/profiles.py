"""A scan's brightness across its vessels, averaged along them so that the speckle cancels.

The profiles are level: they run across the beam, and so keep clear of the tail under each vessel.
"""

import math
from dataclasses import dataclass, fields

import numpy as np

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.jit import kernel
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.lumen import Lumen, section_axes

BINS = 24
"""From the axis outwards. For a capillary they are about 0.5 µm wide, which is a fraction of any blur."""

_STRETCH_UM = 40.0
"""Longer segments are averaged in pieces, since a taper would look like blur."""
_REACH_RADII, _REACH_UM = 1.3, 10.0
"""A profile ends this far from the axis: three standard deviations of the widest usual blur past the wall."""
_MOST_STEPS = 64
"""Along one ray, which bounds the work for a very wide vessel."""
_BAND_RADII, _MOST_ROWS = 0.25, 4
"""Rays start up to this far above and below the axis, a voxel apart, and at most this many on each side."""
_MERGED_RADII = 1.4
"""A ray that is still in the mask a voxel past this has entered another vessel."""
_CLEARANCE_UM = 2.0
"""A ray stops this far short of another vessel, whose blur it would take for background."""
_STRETCHES_PER_PIECE = 512

_CUTS = np.linspace(3, -3, 61)
_CUT_SHARES = np.array([math.erfc(cut / math.sqrt(2)) / 2 for cut in _CUTS])
_MEAN_ABOVE = np.exp(-(_CUTS**2) / 2) / math.sqrt(2 * math.pi) / _CUT_SHARES - _CUTS
"""The share of a standard normal distribution that lies above each cut, and its mean distance from the cut."""
_WIDTH_FACTOR = 1.03
"""Averaging before the logarithm hides a part of the speckle's width: this much, on simulated scans."""
_CLIPPED_WEIGHT = 0.1
"""A clipped voxel says little, so a bin that holds no others must not decide the fit."""
_DARKEST = 0.01
"""In ceilings. It keeps the logarithm of a black bin finite."""


@dataclass(frozen=True)
class Profiles:
    """One row for each stretch of vessel. Both sides of the axis are folded into one profile."""

    radius_um: Array
    """(n,) the mask's."""
    z_um: Array
    """(n,)"""
    level_axis: Array
    """(n, 3) the mean squared (z, y, x) components of the direction in which the profile runs."""
    upright_axis: Array
    """(n, 3) the same for the section's other direction."""
    smear_um2: Array
    """(n, 2) the variance of the voxels' places within a bin, along those two directions."""
    count: Array
    """(n, BINS) the voxels in each bin. A clipped one counts as a fraction."""
    distance_um: Array
    """(n, BINS) their mean distance from the axis."""
    brightness: Array
    """(n, BINS) their mean."""
    scatter: Array
    """(n, BINS) the sum of their squared differences from that mean."""

    def rows(self, index: Array | slice) -> "Profiles":
        return Profiles(*(getattr(self, field.name)[index] for field in fields(self)))


def stretches(lines: Centrelines) -> Array:
    """(points,) the number of each point's stretch, rising from 0 without gaps."""
    pieces = np.maximum(np.rint(lines.lengths / _STRETCH_UM), 1)[lines.line]
    along = lines.arc / np.maximum(lines.lengths, 1e-9)[lines.line]
    piece = np.minimum(np.floor(along * pieces), pieces - 1)
    return np.asarray(np.cumsum((lines.place == 0) | (np.diff(piece, prepend=0) != 0)) - 1)


def level_profiles(lines: Centrelines, stretch: Array, lumen: Lumen, grey: Array, levels: Array) -> Profiles:
    """Average the (z, y, x) uint8 `grey`, whose values stand for the (256,) `levels`, at the measured points.

    The last level is a ceiling: the voxels that reach it were clipped, and may have been any brighter.
    """
    count, measured = int(stretch[-1]) + 1, lines.values["measured"]
    at = np.flatnonzero(measured)
    starts = np.searchsorted(stretch[at], np.arange(count + 1))
    # A stretch that lies within a junction has no profile, but it has a radius and a direction.
    weights = np.where(measured, 1.0, 1e-9)
    firsts = np.searchsorted(stretch, np.arange(count))
    total = np.add.reduceat(weights, firsts)

    def mean(values: Array) -> Array:
        return np.asarray(np.add.reduceat(values * weights, firsts) / total)

    radius = np.maximum(mean(np.nan_to_num(lines.values["mask_radius_um"])), lumen.spacing.min() / 4)
    level, upright = section_axes(lines.tangents)
    sums, heights = np.zeros((count, 6, BINS)), np.zeros(count)
    volumes = read_only(np.ascontiguousarray(grey)), levels, lumen.mask.padded, lumen.spacing

    def piece(start: int, stop: int) -> None:
        part = slice(start, stop)
        rays = lines.points, level, upright, at, starts[start : stop + 1], radius[part]
        _sample(*volumes, *rays, sums[part], heights[part])

    lumen.job.map_range(piece, count, _STRETCHES_PER_PIECE)
    voxels, distances, squared_distances, values, squared_values, clipped = sums.transpose(1, 0, 2)
    lost = _over_ceiling(voxels, clipped, values / levels[-1])
    values = values + clipped * levels[-1] * (lost - 1)
    squared_values = squared_values + clipped * levels[-1] ** 2 * (lost**2 - 1)
    distance, brightness = distances / np.maximum(voxels, 1), values / np.maximum(voxels, 1)
    smear = np.stack([(squared_distances - distances * distance).sum(axis=1), heights], axis=1)
    return Profiles(
        radius,
        mean(lines.points[:, 0]),
        np.stack([mean(part**2) for part in level.T], axis=1),
        np.stack([mean(part**2) for part in upright.T], axis=1),
        smear / np.maximum(voxels.sum(axis=1), 1)[:, None],
        voxels - (1 - _CLIPPED_WEIGHT) * clipped,
        distance,
        brightness,
        np.maximum(squared_values - values * brightness, 0),
    )


def _over_ceiling(voxels: Array, clipped: Array, values: Array) -> Array:
    """(n, BINS) how bright each bin's `clipped` voxels were. That and the sum of its `values` are in ceilings.

    Speckle is taken to be log-normal. The share that was clipped then tells where the ceiling cuts a bin's
    distribution, and the distribution's width follows from how far below the ceiling the other voxels lie.
    """
    share, others = clipped / (voxels + 1), voxels - clipped
    above, below = (np.interp(share, _CUT_SHARES, table) for table in (_MEAN_ABOVE, _MEAN_ABOVE[::-1]))
    shortfall = -np.log(np.maximum((values - clipped) / np.maximum(others, 1), _DARKEST))
    weights = others * share**2  # The bins nearest to the ceiling show the speckle there.
    width = _WIDTH_FACTOR * np.sum(weights * shortfall) / (np.sum(weights * below) + 1e-9)
    return np.asarray(np.exp(width * above))


@kernel
def _sample(
    grey: Array,
    levels: Array,
    mask: Array,
    spacing: Array,
    points: Array,
    level: Array,
    upright: Array,
    at: Array,
    starts: Array,
    radii: Array,
    sums: Array,
    heights: Array,
) -> None:
    """Cast level rays from the points `at[starts[i] : starts[i + 1]]` of each stretch `i`, and bin their voxels.

    `mask` is a `BitMask`'s `padded` bytes.
    `points` (µm), `level` and `upright` are (points, 3), and `radii` (n,) is in µm. A voxel counts at the distance
    of its own centre, so no interpolation adds to the blur. `sums` (n, 6, BINS) gains the count, the sums of
    distance, distance², value and value², and the count at the last of the `levels`; `heights` (n,) gains the sum of
    the squared heights above the profile's line.
    """
    nz, ny, nx = grey.shape
    dz, dy, dx = spacing
    ray = np.empty((_MOST_STEPS + 2, 3))
    for i in range(len(radii)):
        radius = radii[i]
        reach = _REACH_RADII * radius + _REACH_UM
        for point in at[starts[i] : starts[i + 1]]:
            pz, py, px = points[point, 0] / dz, points[point, 1] / dy, points[point, 2] / dx
            ly, lx = level[point, 1] * dy, level[point, 2] * dx
            uz, uy, ux = upright[point, 0] * dz, upright[point, 1] * dy, upright[point, 2] * dx
            step = max(math.sqrt(ly * ly + lx * lx), reach / _MOST_STEPS)
            pitch = math.sqrt(uz * uz + uy * uy + ux * ux)
            rows = min(1 + int(_BAND_RADII * radius / pitch), _MOST_ROWS)
            for number in range(4 * rows):
                height, signed_step = (number // 2 - rows + 0.5) * pitch, step if number % 2 else -step
                z = math.floor(pz + height * uz / dz**2 + 0.5)
                first_y, first_x = py + height * uy / dy**2 + 0.5, px + height * ux / dx**2 + 0.5
                step_y, step_x = signed_step * ly / dy**2, signed_step * lx / dx**2
                found, outside, limit = 0, False, reach
                for k in range(int(reach / step) + 2 if 0 <= z < nz else 0):
                    y, x = math.floor(first_y + (k + 0.5) * step_y), math.floor(first_x + (k + 0.5) * step_x)
                    if not (0 <= y < ny and 0 <= x < nx):
                        break
                    # The outer rows of a wide vessel count by their distance from its axis.
                    distance = math.sqrt(((y - py) * ly + (x - px) * lx) ** 2 + height**2 - pitch**2 / 4)
                    if not mask[z + 1, y + 1, (x >> 3) + 1] >> (x & 7) & 1:
                        outside |= distance > radius
                    elif outside or distance > _MERGED_RADII * radius + step:
                        limit = distance - _CLEARANCE_UM if distance - _CLEARANCE_UM > radius + step else 0.0
                        break
                    ray[found, 0], ray[found, 1] = distance, levels[grey[z, y, x]]
                    ray[found, 2] = ((z - pz) * uz + (y - py) * uy + (x - px) * ux - height) ** 2
                    found += 1
                for k in range(found):
                    distance, value = ray[k, 0], ray[k, 1]
                    if distance < min(limit, reach):
                        place = min(int(distance * (BINS / reach)), BINS - 1)
                        sums[i, 0, place] += 1
                        sums[i, 1, place] += distance
                        sums[i, 2, place] += distance * distance
                        sums[i, 3, place] += value
                        sums[i, 4, place] += value * value
                        sums[i, 5, place] += value == levels[-1]
                        heights[i] += ray[k, 2] + pitch**2 / 4
