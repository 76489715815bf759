"""How each track's diameter changes, and how much of that a window could have caused."""

import math
from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.centrelines import Centrelines
from octa_rt.study.track.paths import own_lengths
from octa_rt.study.track.visit import Visit

_OUTLIER = 0.25
"""A section whose logarithmic change is this far from its track's has met a neighbour or a tail, and counts half."""
_LEAST_TRACKS = 10
_LEAST_DOUBT, _BLUR_DOUBT, _MOST_DOUBT = np.array([(0.015, 0.045), (0.5, 1.2), (0.08, 0.2)])
"""By how much image quality alone changes the typical diameter of simulated scans, in the masks and as fitted: by up to
the first share either way. Blur widens by up to the second times the rise of its FWHM over the diameter. No more than
the last is put down to the window."""
_BLUR_ERROR = np.array([0, 0.1])
"""A fitted blur is off by up to this share, and then moves the fitted diameters the other way."""
_NOISE_DOUBT, _SPACING_DOUBT = 0.05, 0.2
"""Noise thins by up to the first times the logarithm of its rise. Other voxels move the diameters either way, by up to
the second times the logarithm of their ratio."""
_UNKNOWN_DOUBT = 0.08
"""For a scan without figures of its quality, such as an eye's image."""
_FADE = 1.5
"""A common change of this many times the doubt is kept whole."""
_DAMPED = 0.15
"""The networks and the fit draw a thin vessel's diameter towards a usual one, so its change reads too small.
This share is added back. Simulated scanners need from 0.05 to over 0.3."""
_THINNEST = 2.0
"""The window moves every wall by about the same distance, but that is at most this many times the typical share."""
_SCATTER_LENGTH_UM, _LEAST_SCATTER = 40.0, 0.01
"""The error of a track's change falls with the root of its length up to about this one."""


def log_changes(
    paths: Centrelines, lines: Centrelines, partner: Array, is_whole: Array, is_fitted: Array | bool
) -> tuple[Array, Array]:
    """(tracks,) the logarithm of the radius in a scan's `lines` over the track's own, and the length compared.

    Both are taken at the same places, so it does not matter where either scan's segments end. A section that
    a region's edge may cut fails the (points,) `is_whole`, and counts only if there is no other. Where
    `is_fitted` fails, the masks' radii are compared, since one of the two scans has no others.
    """
    ours, theirs = (
        np.where(is_fitted, each.values["radius_um"][rows], each.values["mask_radius_um"][rows])
        for each, rows in ((paths, slice(None)), (lines, partner))
    )
    change = np.log(np.maximum(theirs, 1e-3) / np.maximum(ours, 1e-3))
    weights = (
        own_lengths(paths) * (partner >= 0) * np.where(lines.values["measured"][partner] & is_whole, 1, 1e-3)
    )
    mean = paths.mean(change, weights)
    for _ in range(3):
        mean = paths.mean(change, weights / (1 + (np.nan_to_num(change - mean[paths.line]) / _OUTLIER) ** 4))
    return mean, paths.sum(weights)


@dataclass(frozen=True)
class CommonChange:
    """Of the typical vessel's diameter since the first scan, as logarithms."""

    measured: float = 0.0
    put_down_to_window: float = 0.0


def without_window(
    diameters_um: Array, mask_change: Array, length_um: Array, first: Visit, later: Visit
) -> tuple[Array, CommonChange]:
    """The later of the (2, tracks) `diameters_um`, less a change that all share and that the window can explain.

    The error of a scan's fit of the blur is common to all its vessels too. So a small common change is believed only
    if `mask_change`, the logarithmic change in the masks, bears it out. A large one needs no such proof: masks hardly
    narrow below the blur, and a clouded window widens them.
    """
    before, after = diameters_um
    both = np.isfinite(before + after + mask_change)
    if both.sum() < _LEAST_TRACKS:
        return after, CommonChange()
    diameter = np.sqrt(np.where(both, before, after) * after)
    typical = float(np.median(diameter[both]))
    thin = np.minimum(typical / diameter, _THINNEST)
    common, in_masks = (
        _commonest(change[both], thin[both], _precision(length_um[both]))
        for change in (np.log(after / before), mask_change)
    )
    way = math.copysign(1, common)
    doubt = _doubt(first, later, typical, way)
    excess = max(way * np.array([in_masks, common]) / doubt) if doubt.all() else np.inf
    window = common * float(np.interp(excess, (1, _FADE), (1, 0)))
    own = np.where(both, np.log(after / before) - common * thin, 0) * np.minimum(thin, 1)
    is_damped = all(visit.made.models and visit.made.diameters for visit in (first, later))
    restored = _DAMPED * (own + (common - window) * thin) * is_damped
    return after * np.exp(restored - window * thin), CommonChange(common, window)


def _commonest(change: Array, thin: Array, weights: Array) -> float:
    """The factor on `thin` that fits most of the changes. The few vessels that differ hardly move it."""
    common = float(np.median(change))
    scale = 2 * np.median(np.abs(change - common)) + _LEAST_SCATTER
    for _ in range(10):
        near = weights * np.exp(-0.5 * ((change - common * thin) / scale) ** 2) + 1e-12
        common = float(near @ (change * thin) / (near @ thin**2))
    return common


def _doubt(first: Visit, later: Visit, diameter_um: float, way: float) -> Array:
    """The largest change that the imaging can explain, in the masks and as fitted. `way` is 1 for a widening, or -1."""
    if not any(visit.made.models or visit.made.diameters for visit in (first, later)):
        return np.zeros(2)  # Of given masks, nothing is known but their walls.
    blurs, signals = (
        [visit.summary["quality"].get(name) for visit in (first, later)]
        for name in ("blur_fwhm_um", "signal_to_noise")
    )
    if not all((*blurs, *signals)):
        return np.full(2, _UNKNOWN_DOUBT)
    blurrier_um = np.maximum(way * (blurs[1] - blurs[0]) - _BLUR_ERROR * min(blurs), 0)
    doubt = (
        _LEAST_DOUBT
        + _BLUR_DOUBT * blurrier_um / diameter_um
        + _NOISE_DOUBT * max(way * math.log(abs(signals[1] / signals[0])), 0)
        + _SPACING_DOUBT * np.abs(np.log(np.divide(later.made.spacing_um, first.made.spacing_um))).max()
    )
    return np.asarray(np.minimum(doubt, _MOST_DOUBT))


def errors(change: Array, length_um: Array) -> Array:
    """(tracks,) the standard error of each logarithmic `change`, from how they all scatter."""
    known, precision = np.isfinite(change), _precision(length_um)
    if not known.any():
        return np.full(len(change), np.nan)
    deviations = np.abs(change[known] - np.median(change[known])) * np.sqrt(precision[known])
    scatter = max(float(np.median(deviations)) / 0.675, _LEAST_SCATTER)
    return np.where(known, scatter / np.sqrt(precision), np.nan)


def _precision(length_um: Array) -> Array:
    return np.asarray((length_um + 1e-3) / (length_um + _SCATTER_LENGTH_UM))
