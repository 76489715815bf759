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
_FIT_DOUBT, _BLUR_DOUBT, _MOST_DOUBT = 0.03, 0.35, 0.07
"""On simulated scans, the common error of fitted diameters differs between two scans by up to the first share, plus
the second times the change in the blur's FWHM over the diameter. No more than the third is put down to the window."""
_FADE = 1.5
"""A common change of this many times the doubt is kept whole."""
_THINNEST = 2.0
"""The window moves every wall by about the same distance, but that is at most this many times the typical share."""
_SCATTER_LENGTH_UM, _LEAST_SCATTER = 40.0, 0.01
"""The error of a track's change falls with the root of its length up to about this one."""


def log_changes(paths: Centrelines, lines: Centrelines, partner: Array, is_fitted: Array) -> tuple[Array, Array]:
    """(tracks,) the logarithm of the radius in a scan's `lines` over the track's own, and the length compared.

    Both are taken at the same places, so it does not matter where either scan's segments end. Where the (points,)
    `is_fitted` fails, the masks' radii are compared, since one of the two scans has no others.
    """
    ours, theirs = (
        np.where(is_fitted, each.values["radius_um"][rows], each.values["mask_radius_um"][rows])
        for each, rows in ((paths, slice(None)), (lines, partner))
    )
    change = np.log(np.maximum(theirs, 1e-3) / np.maximum(ours, 1e-3))
    weights = own_lengths(paths) * (partner >= 0) * np.where(lines.values["measured"][partner], 1, 1e-3)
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
    first_um: Array, later_um: Array, length_um: Array, first: Visit, later: Visit
) -> tuple[Array, CommonChange]:
    """The (tracks,) diameters `later_um`, less a change that all vessels share and that the window can explain."""
    both = np.isfinite(first_um + later_um)
    if both.sum() < _LEAST_TRACKS:
        return later_um, CommonChange()
    diameter = np.sqrt(np.where(both, first_um, later_um) * later_um)
    typical = float(np.median(diameter[both]))
    thin = np.minimum(typical / diameter, _THINNEST)
    change, weights = np.log(later_um / first_um)[both], _precision(length_um[both])
    common = float(np.median(change))
    scale = 2 * np.median(np.abs(change - common)) + _LEAST_SCATTER
    for _ in range(10):  # The commonest change, which the few vessels that have really changed hardly move.
        near = weights * np.exp(-0.5 * ((change - common * thin[both]) / scale) ** 2) + 1e-12
        common = float(near @ (change * thin[both]) / (near @ thin[both] ** 2))
    doubt = _doubt(first, later, typical, common)
    window = common * float(np.interp(abs(common), (doubt, _FADE * doubt), (1, 0))) if doubt else 0.0
    return later_um * np.exp(-window * thin), CommonChange(common, window)


def _doubt(first: Visit, later: Visit, diameter_um: float, change: float) -> float:
    """The largest common change in the direction of `change` that the two scans' quality can explain."""
    if not (first.summary.get("models") or later.summary.get("models") or first.summary["quality"]):
        return 0.0  # Of given masks, nothing is known but their walls.
    before, after = (visit.summary["quality"].get("blur_fwhm_um") for visit in (first, later))
    if before is None or after is None:
        return _MOST_DOUBT
    widening = math.copysign(1, change) * (after - before) / diameter_um
    return float(min(_FIT_DOUBT + _BLUR_DOUBT * max(widening, 0), _MOST_DOUBT))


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
