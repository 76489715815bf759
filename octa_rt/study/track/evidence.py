"""Whether a scan shows each track, decided from the image along its path."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.core.neighbours import kd_tree
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.lumen import section_axes
from octa_rt.study.track.paths import own_lengths
from octa_rt.study.track.visit import Visit

PRESENT, ABSENT, UNSEEN = "present", "absent", "unseen"

_LEAST_SEEN, _SEEN_WHOLE = 0.5, 0.8
"""The shares of a track that must lie in a scan's region for it to be present, and to be absent."""
_TRACED = 0.6
"""A track with this share of its length in the scan's mask or along its centrelines is present."""
_BESIDE_VOXELS = 2.0
"""The background is read this far past the wall."""
_SITES = np.array([(0.0, 0.0), (1, 0), (-1, 0), (0, 1), (0, -1)])
_SPOTS = np.array([(0.0, 0.0), *(0.55 * np.array([np.cos(a), np.sin(a)]) for a in np.arange(6) * np.pi / 3)])
"""The axis, the two sides, above and below. Each is read at these spots around it, in radii, to even out speckle."""
_NEIGHBOURS = 24
"""So many of the nearest traced vessels tell how bright a vessel should be at a place, and how noisy it is."""
_GONE = 0.4
"""A vessel has gone if less than this share of its expected contrast is left. Its flow alone can halve it."""
_FAINT = 0.5
"""A stretch that first had less than this share of its neighbours' contrast fades by chance, and is never absent."""
_FLOW = 0.15
"""The standard deviation of a vessel's contrast from scan to scan, as a share of it."""
_FALSE_DISCOVERIES = 0.25
"""Benjamini and Hochberg's rate over all tracks, so that a lone loss needs more proof than one among many. Far fewer
are false, since the networks must have missed the vessel too."""
_SHADED = 0.55
"""A path lies in a shadow if its background has fallen to this share of what its neighbours' has."""
_POINTS_PER_PIECE = 20_000


@dataclass(frozen=True)
class Sight:
    """What one scan shows at each of the tracks' points."""

    in_region: Array
    in_mask: Array
    is_whole: Array
    """Whether the vessel's section lies in the region, with some background all round."""
    greys: Array
    """(5, points) at the `_SITES`. NaN outside the region."""


def look(visit: Visit, paths: Centrelines, job: Job) -> Sight:
    """`paths` are in the scan's coordinates. A result without a scan has its mask for an image."""
    grey = visit.preview()
    grey = visit.unpacked(visit.mask_bits).view(np.uint8) if grey is None else grey
    level, upright = section_axes(paths.tangents)
    radius, spacing = paths.values["mask_radius_um"], np.array(visit.made.spacing_um)
    above = upright * np.where(upright[:, :1] > 0, -1, 1) * (not visit.is_flat)
    of_points = (
        visit.voxels(paths.points),
        level / spacing,
        above / spacing,
        radius,
        radius + _BESIDE_VOXELS * visit.voxel_um,
    )
    volumes = [read_only(each) for each in (grey, visit.region_bits, visit.mask_bits)]

    def piece(start: int, stop: int) -> tuple[Array, Array]:
        return _greys(*volumes, *(read_only(each[start:stop]) for each in of_points))

    pieces = job.map_range(piece, len(paths.points), _POINTS_PER_PIECE)
    is_whole, greys = map(np.hstack, zip(*pieces, strict=True))
    if visit.is_flat:
        greys[3:] = np.nan
    in_region, in_mask = (visit.is_set(bits, paths.points) for bits in (visit.region_bits, visit.mask_bits))
    return Sight(in_region, in_mask, is_whole, greys)


@kernel
def _greys(
    grey: Array,
    region: Array,
    mask: Array,
    points: Array,
    level: Array,
    above: Array,
    radius: Array,
    reach: Array,
) -> tuple[Array, Array]:
    """Whether the `_SITES` round (n, 3) `points` in voxels are all in the region, and the (5, n) means of `grey` there.

    `level` and `above` are (n, 3) steps of 1 µm across the vessel, and `radius` and `reach` are (n,) in µm. Only voxels
    of the packed `region` count, and beside the axis only those outside the packed `mask`.
    """
    means, (nz, ny, nx) = np.empty((len(_SITES), len(points)), np.float32), grey.shape
    is_whole = np.ones(len(points), np.bool_)
    for i in range(len(points)):
        for site in range(len(_SITES)):
            total = count = 0.0
            for spot in range(len(_SPOTS)):
                u = _SITES[site, 0] * reach[i] + _SPOTS[spot, 0] * radius[i]
                v = _SITES[site, 1] * reach[i] + _SPOTS[spot, 1] * radius[i]
                z = math.floor(points[i, 0] + u * level[i, 0] + v * above[i, 0] + 0.5)
                y = math.floor(points[i, 1] + u * level[i, 1] + v * above[i, 1] + 0.5)
                x = math.floor(points[i, 2] + u * level[i, 2] + v * above[i, 2] + 0.5)
                bit = 128 >> (x & 7)
                if not (0 <= z < nz and 0 <= y < ny and 0 <= x < nx and region[z, y, x >> 3] & bit):
                    is_whole[i] &= spot > 0
                elif not (site and mask[z, y, x >> 3] & bit):
                    total, count = total + grey[z, y, x], count + 1
            means[site, i] = total / count if count else np.nan
    return is_whole, means


class Verdict(NamedTuple):
    """(tracks,) in one scan."""

    status: Array
    of_seen_part: Array
    """The status of as much of the track as lies in the region."""
    is_traced: Array
    contrast_left: Array
    """Where the graph lacks the track, the share of its expected contrast that the image shows."""


def decide(paths: Centrelines, sights: list[Sight], scan: int, partner: Array) -> Verdict:
    """`sights` are all the scans', and `partner` is this one's `Match.partner`."""
    sight, own, first = sights[scan], own_lengths(paths), paths.values["scan"][paths.starts[:-1]]
    seen = paths.mean(sight.in_region.astype(float), paths.shares + 1e-9)
    on_line = paths.mean((partner >= 0).astype(float), own * sight.in_region)
    covered = paths.mean((sight.in_mask | (partner >= 0)).astype(float), own * sight.in_region)
    is_open = (first == scan) | (covered >= _TRACED)
    status, left = np.where(is_open, PRESENT, UNSEEN), np.full(len(paths), np.nan)

    # Where the path runs through another vessel, the image says nothing of it. Of a track in doubt, only the stretch
    # that the graph lacks is read, since it may span a junction that its first scan missed.
    weights = own * sight.in_region * np.where(partner < 0, ~sight.in_mask, is_open[paths.line])
    chance, middles = np.ones(len(paths)), paths.points[paths.quartiles[:, 1]]
    now = _Contrast.of(paths, sight, weights)
    for origin in np.setdiff1d(first, scan):
        before = _Contrast.of(paths, sights[origin], weights)
        is_known = np.isfinite(now.height + before.height)
        asked = np.flatnonzero((first == origin) & ~is_open & is_known)
        peers = np.flatnonzero(is_open & is_known & (before.height > 0) & (on_line >= _TRACED))
        if not (len(asked) and len(peers)):
            continue
        nearest = kd_tree(middles[peers]).query(middles[asked], range(1, min(_NEIGHBOURS, len(peers)) + 1))[1]
        around = peers[nearest]
        gain = np.median(now.height[around] / before.height[around], axis=1)
        # A vessel that was unusually bright need not be so again.
        usual = np.median(before.height[around], axis=1)
        expected = gain * np.minimum(before.height[asked], usual)
        found, error = now.height[asked], now.error(asked, around)
        light = (now.background + 1) / (before.background + 1)
        is_lit = light[asked] > _SHADED * np.median(light[around], axis=1)
        was_clear = before.height[asked] > np.maximum(before.error(asked, around), _FAINT * usual)
        status[asked[found >= np.maximum(_GONE * expected, error)]] = PRESENT
        may_have_gone = (found < _GONE * expected) & was_clear & is_lit
        # Less than no contrast is clutter, and no further proof.
        shortfall = (expected - np.maximum(found, -error)) / np.hypot(error + 1e-9, _FLOW * expected)
        chance[asked] = np.where(may_have_gone, ndtr(-shortfall), 1)
        left[asked] = found / np.where(expected > 0, expected, np.nan)
    tested = (first == scan) | (seen >= _LEAST_SEEN)
    rising = np.sort(chance[tested])
    passes = rising <= _FALSE_DISCOVERIES * np.arange(1, len(rising) + 1) / len(rising)
    status[chance <= rising[passes].max(initial=-1)] = ABSENT
    is_seen = (first == scan) | (seen >= np.where(status == ABSENT, _SEEN_WHOLE, _LEAST_SEEN))
    is_traced = (first == scan) | (is_seen & (status == PRESENT) & (on_line >= 1 - _TRACED))
    return Verdict(np.where(is_seen, status, UNSEEN), status, is_traced, left)


@dataclass(frozen=True)
class _Contrast:
    """Means along each track, in grey levels."""

    height: Array
    """Of the axis over the background. That is the brighter of the sides and what is above, as under a tail."""
    background: Array
    length_um: Array
    scatter: Array
    """The difference between the two sides times the root of the length, which shows the noise and the clutter."""

    @classmethod
    def of(cls, paths: Centrelines, sight: Sight, weights: Array) -> "_Contrast":
        axis, left, right, above = (paths.mean(greys, weights) for greys in sight.greys[:4])
        sides, length_um = (np.fmin(left, right) + np.fmax(left, right)) / 2, paths.sum(weights)
        scatter = np.nan_to_num(np.abs(left - right)) * np.sqrt(length_um)
        return cls(axis - np.fmax(sides, above), sides, length_um, scatter)

    def error(self, tracks: Array, around: Array) -> Array:
        """The standard error of these tracks' `height`, from the (tracks, n) others `around` each."""
        # The median of a normal deviate's size is 0.675, and `height` has 3/4 of the sides' variance.
        return np.asarray(
            np.median(self.scatter[around], axis=1) / 0.675 * np.sqrt(0.75 / self.length_um[tracks])
        )
