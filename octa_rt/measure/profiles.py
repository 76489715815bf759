"""A scan's brightness across its vessels, averaged along them so that the speckle cancels.

The profiles are level: they run across the beam, and so keep clear of the tail under each vessel.
"""

import math
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.jit import kernel
from octa_rt.filters.preview import GreyScan
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.lumen import Lumen, section_axes
from octa_rt.measure.speckle_scale import SpeckleScale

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
_SPECKLE_PIECES, _SPECKLE_STRETCHES = 32, 32
"""The speckle is sure enough after this many runs of this many stretches, which are spread over the scan."""

_CUTS = np.linspace(3, -3, 61)
_CUT_SHARES = np.array([math.erfc(cut / math.sqrt(2)) / 2 for cut in _CUTS])
_MEAN_ABOVE = np.exp(-(_CUTS**2) / 2) / math.sqrt(2 * math.pi) / _CUT_SHARES - _CUTS
"""The share of a standard normal distribution that lies above each cut, and its mean distance from the cut."""
_CLIPPED_SPREAD = 1.2
"""The standard deviation of a bin's voxels, in units of the `SpeckleScale`."""
_CLIPPED_WEIGHT = 0.1
"""A clipped voxel says little, so a bin that holds no others must not decide the fit."""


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
    """(n, BINS) their mean on the `SpeckleScale`."""

    def rows(self, index: Array | slice) -> "Profiles":
        return Profiles(*(getattr(self, field.name)[index] for field in fields(self)))


def stretches(lines: Centrelines) -> Array:
    """(points,) the number of each point's stretch, rising from 0 without gaps."""
    pieces = np.maximum(np.rint(lines.lengths / _STRETCH_UM), 1)[lines.line]
    along = lines.arc / np.maximum(lines.lengths, 1e-9)[lines.line]
    piece = np.minimum(np.floor(along * pieces), pieces - 1)
    return np.asarray(np.cumsum((lines.place == 0) | (np.diff(piece, prepend=0) != 0)) - 1)


def level_profiles(
    lines: Centrelines,
    stretch: Array,
    lumen: Lumen,
    scan: GreyScan,
    striped: Array,
    scale: SpeckleScale | None = None,
) -> tuple[Profiles, SpeckleScale]:
    """The scan's profiles at the measured points, and their scale, which by default is the speckle's.

    The (y,) `striped` B-scans are left out, since their steps would pass for speckle and for walls.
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
    volumes = read_only(np.ascontiguousarray(scan.grey)), striped, lumen.mask.padded, lumen.spacing

    def sample(levels: Array, start: int, stop: int) -> tuple[Array, Array, Array]:
        rays = lines.points, level, upright, at, starts[start : stop + 1], radius[start:stop]
        return _sample(*volumes, levels, *rays)

    def triples(start: int) -> Array:
        return sample(np.empty(0), start, start + _SPECKLE_STRETCHES)[2]

    runs = range(0, count, max(_SPECKLE_STRETCHES, -(-count // _SPECKLE_PIECES)))
    scale = scale or SpeckleScale.of(np.sum(lumen.job.map(triples, runs), axis=0), scan.ceiling)
    pieces = lumen.job.map_range(partial(sample, scale.levels), count, _STRETCHES_PER_PIECE)
    sums, heights, _ = map(np.concatenate, zip(*pieces, strict=True))
    voxels, distances, squared_distances, values, floored, clipped = sums.transpose(1, 0, 2)
    if scale.of_speckle:
        values = values + _beyond(voxels, clipped) - _beyond(voxels, floored)
    else:  # Black is then the background itself.
        floored = np.zeros_like(floored)
    distance, brightness = distances / np.maximum(voxels, 1), values / np.maximum(voxels, 1)
    smear = np.stack([(squared_distances - distances * distance).sum(axis=1), heights], axis=1)
    profiles = Profiles(
        radius,
        mean(lines.points[:, 0]),
        np.stack([mean(part**2) for part in level.T], axis=1),
        np.stack([mean(part**2) for part in upright.T], axis=1),
        smear / np.maximum(voxels.sum(axis=1), 1)[:, None],
        voxels - (1 - _CLIPPED_WEIGHT) * (floored + clipped).clip(max=voxels),
        distance,
        brightness,
    )
    return profiles, scale


def _beyond(voxels: Array, clipped: Array) -> Array:
    """(n, BINS) how far beyond a floor or a ceiling the `clipped` ones of each bin's `voxels` lay, in all.

    The speckle is about normal, so their share tells where the limit cuts the bin's distribution.
    """
    return np.asarray(clipped * _CLIPPED_SPREAD * np.interp(clipped / (voxels + 1), _CUT_SHARES, _MEAN_ABOVE))


@kernel
def _sample(
    grey: Array,
    striped: Array,
    mask: Array,
    spacing: Array,
    levels: Array,
    points: Array,
    level: Array,
    upright: Array,
    at: Array,
    starts: Array,
    radii: Array,
) -> tuple[Array, Array, Array]:
    """Cast level rays from the points `at[starts[i] : starts[i + 1]]` of each stretch `i`, and bin their voxels.

    `grey` is (z, y, x) uint8, `striped` (y,) bool, and `mask` a `BitMask`'s `padded` bytes. `points` (µm), `level` and
    `upright` are (points, 3), and `radii` (n,) is in µm. A voxel counts at the distance of its own centre, so no
    interpolation adds to the blur.

    With the (256,) `levels` of the greys it fills the first two results: the (n, 6, BINS) count, sums of distance,
    distance² and level, and counts at the first and the last level; and the (n,) sum of the squared heights above the
    profile's line. Without any it fills the third, for `SpeckleScale.of`, from the voxels that follow each other along
    the vessel in one bin of one ray.
    """
    nz, ny, nx = grey.shape
    dz, dy, dx = spacing
    sums, heights, triples = np.zeros((len(radii), 6, BINS)), np.zeros(len(radii)), np.zeros((3, 256))
    ray, voxels = np.empty((_MOST_STEPS + 2, 2)), np.empty((_MOST_STEPS + 2, 2), np.int64)
    recent = np.empty(
        (4 * _MOST_ROWS, BINS, 3), np.int64
    )  # The last voxel's place, its grey and the one before.
    for i in range(len(radii)):
        radius, recent[:] = radii[i], -1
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
                    if striped[y]:
                        continue
                    ray[found, 0] = distance
                    ray[found, 1] = ((z - pz) * uz + (y - py) * uy + (x - px) * ux - height) ** 2
                    voxels[found, 0], voxels[found, 1] = (z * ny + y) * nx + x, grey[z, y, x]
                    found += 1
                for k in range(found):
                    distance, voxel, value = ray[k, 0], voxels[k, 0], voxels[k, 1]
                    if not distance < min(limit, reach):  # On the axis, rounding can make it NaN.
                        continue
                    place = min(int(distance * (BINS / reach)), BINS - 1)
                    if len(levels):
                        sums[i, 0, place] += 1
                        sums[i, 1, place] += distance
                        sums[i, 2, place] += distance * distance
                        sums[i, 3, place] += levels[value]
                        sums[i, 4, place] += levels[value] == levels[0]
                        sums[i, 5, place] += levels[value] == levels[-1]
                        heights[i] += ray[k, 1] + pitch**2 / 4
                    elif voxel != recent[number, place, 0]:
                        last, before = recent[number, place, 1], recent[number, place, 2]
                        recent[number, place] = voxel, value, last
                        if before >= 0:
                            low, high = min(value, last, before), max(value, last, before)
                            triples[0, low] += 1
                            triples[1, value + last + before - low - high] += 1
                            triples[2, high] += 1
    return sums, heights, triples
