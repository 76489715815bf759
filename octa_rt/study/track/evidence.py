"""Whether a scan shows each track, decided from the image along its path."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from octa_rt.core.arrays import Array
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
"""A track with this share of its length in the scan's mask, or along its centrelines, is present."""
_BESIDE_VOXELS = 2.0
"""The background is read this far past the wall."""
_NEIGHBOURS = 24
"""So many of the nearest traced vessels tell how bright a vessel should be at a place, and how noisy it is."""
_GONE = 0.35
"""A vessel has gone if less than this share of its expected contrast is left. Its flow alone can halve it."""
_CLEAR = 3.0
"""In standard errors: how far the expected contrast must exceed both 0 and the found one."""
_SHADED = 0.7
"""A path lies in a shadow if its background has fallen to this share of what its neighbours' has."""
_POINTS_PER_PIECE = 20_000


@dataclass(frozen=True)
class Sight:
    """What one scan shows at each of the tracks' points."""

    in_region: Array
    in_mask: Array
    greys: Array
    """(4, points) on the axis, to the left, to the right and above. NaN outside the region."""


def look(visit: Visit, paths: Centrelines, job: Job) -> Sight:
    """`paths` are in the scan's coordinates. A result without a scan has its mask for an image."""
    grey = visit.preview()
    grey = visit.unpacked(visit.mask_bits).view(np.uint8) if grey is None else grey
    level, upright = section_axes(paths.tangents)
    reach = (paths.values["mask_radius_um"] + _BESIDE_VOXELS * visit.voxel_um)[:, None]
    # An image has no above, and a capillary right under the surface none within the region.
    ways = (0 * level, level, -level, upright * np.where(upright[:, :1] > 0, -1, 1))[: 4 - visit.is_flat]

    def piece(start: int, stop: int) -> Array:
        greys = np.full((4, stop - start), np.nan, np.float32)
        for row, way in enumerate(ways):
            places = paths.points[start:stop] + way[start:stop] * reach[start:stop]
            usable = visit.is_set(visit.region_bits, places) & ~(bool(row) & visit.is_set(visit.mask_bits, places))
            voxels = visit.voxels(places[usable]).T
            greys[row, usable] = ndimage.map_coordinates(grey, voxels, np.float32, order=1, mode="nearest")
        return greys

    greys = np.hstack(job.map_range(piece, len(paths.points), _POINTS_PER_PIECE))
    return Sight(np.isfinite(greys[0]), visit.is_set(visit.mask_bits, paths.points), greys)


def decide(paths: Centrelines, sights: list[Sight], scan: int, partner: Array) -> tuple[Array, Array, Array]:
    """(tracks,) each one's status in a scan, whether it is traced there, and its share of the expected contrast.

    `sights` are all the scans', and `partner` is this one's `Match.partner`.
    """
    sight, own, first = sights[scan], own_lengths(paths), paths.values["scan"][paths.starts[:-1]]
    seen = paths.mean(sight.in_region.astype(float), paths.shares + 1e-9)
    on_line = paths.mean((partner >= 0).astype(float), own * sight.in_region)
    covered = paths.mean((sight.in_mask | (partner >= 0)).astype(float), own * sight.in_region)
    is_open = (first == scan) | ((covered >= _TRACED) & (seen >= _LEAST_SEEN))
    status, left = np.where(is_open, PRESENT, UNSEEN), np.full(len(paths), np.nan)

    # Where the path runs through another vessel, the image says nothing of it.
    weights = own * sight.in_region * ~(sight.in_mask & (partner < 0))
    middles = paths.points[paths.quartiles[:, 1]]
    now = _Contrast.of(paths, sight, weights)
    for origin in np.setdiff1d(first, scan):
        before = _Contrast.of(paths, sights[origin], weights)
        is_known = np.isfinite(now.height + before.height)
        asked = np.flatnonzero((first == origin) & ~is_open & (seen >= _LEAST_SEEN) & is_known)
        peers = np.flatnonzero(is_open & is_known & (before.height > 0) & (on_line >= _TRACED))
        if not (len(asked) and len(peers)):
            continue
        nearest = kd_tree(middles[peers]).query(middles[asked], range(1, min(_NEIGHBOURS, len(peers)) + 1))[1]
        around = peers[nearest]
        gain = np.median(now.height[around] / before.height[around], axis=1)
        # A vessel that was unusually bright need not be so again.
        expected = gain * np.minimum(before.height[asked], np.median(before.height[around], axis=1))
        found, error = now.height[asked], now.error(asked, around)
        light = (now.background + 1) / (before.background + 1)
        is_lit = light[asked] > _SHADED * np.median(light[around], axis=1)
        was_clear = before.height[asked] > _CLEAR * before.error(asked, around)
        has_gone = (found < _GONE * expected) & (expected - np.maximum(found, 0) > _CLEAR * error)
        status[asked[found >= np.maximum(_GONE * expected, error)]] = PRESENT
        status[asked[has_gone & was_clear & is_lit & (seen[asked] >= _SEEN_WHOLE)]] = ABSENT
        left[asked] = found / np.where(expected > 0, expected, np.nan)
    return status, (status == PRESENT) & (on_line >= 1 - _TRACED), left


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
        axis, left, right, above = (paths.mean(greys, weights) for greys in sight.greys)
        sides, length_um = (np.fmin(left, right) + np.fmax(left, right)) / 2, paths.sum(weights)
        scatter = np.nan_to_num(np.abs(left - right)) * np.sqrt(length_um)
        return cls(axis - np.fmax(sides, above), sides, length_um, scatter)

    def error(self, tracks: Array, around: Array) -> Array:
        """The standard error of these tracks' `height`, from the (tracks, n) others `around` each."""
        # The median of a normal deviate's size is 0.675, and `height` has 3/4 of the sides' variance.
        return np.asarray(np.median(self.scatter[around], axis=1) / 0.675 * np.sqrt(0.75 / self.length_um[tracks]))
