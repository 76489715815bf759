"""Radii of the vessels themselves, where a mask gives those of their blurred image. See docs/diameters.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.filters.preview import GreyScan
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.lumen import Lumen
from octa_rt.measure.own_radii import UNTRUSTED_SCATTER, own_radii
from octa_rt.measure.profiles import Profiles, level_profiles, stretches
from octa_rt.measure.scanner_fit import FWHM_PER_SIGMA, ScannerFit
from octa_rt.measure.speckle_scale import SpeckleScale

_LEAST_INSIDE, _LEAST_OUTSIDE, _OUTSIDE_UM = 4, 8, 2.0
"""A profile needs this many voxels within the mask's wall, and this many more than this far beyond it."""
_STATED_WIDENING, _GRID_BLUR = 1.025, 0.18
"""The centreline's own error widens a stated blur by this factor, and the grid adds a blur of this many voxels."""
_UNRESOLVED_VOXELS, _UNRESOLVED_DOUBT = (0.4, 0.6), 0.3
"""What remains of a finer blur than this depends on how the voxels sample it, so the fit may adjust it."""
_SPECKLE_FREE_HEIGHT = 8.0
"""Vessels that are higher than this on the speckle's scale leave too little speckle for that scale to be right."""

_DRAWN_ERROR = 0.06
"""The share by which a vessel's correction differs from that of others like it."""
_JUNCTION_ERROR, _GRID_ERROR = 0.16, 0.08
"""Errors that no profile shows, as found on simulated scans. The first is a share of the radius, for a segment
that is measured over half a radius, and falls with the root of that length. The second is in voxels."""


@dataclass(frozen=True)
class DiameterFit:
    """What the fit took and found of the scan as a whole. It is the summary's entry "diameters"."""

    scale: str
    ceiling: int
    """These two are the `GreyScan`'s."""
    blur_fwhm_um: float | None = None
    """Laterally, with the voxels' own share. None if no vessel has a profile."""
    correction_weight: float = 0.0
    """1 if the radii are the fitted ones, and 0 if the model does not fit and they are the mask's."""


def blur_quality(fit: DiameterFit | None) -> dict[str, float | None]:
    """The fit's part of the summary's "quality"."""
    return {"blur_fwhm_um": fit.blur_fwhm_um} if fit else {}


def with_mask_radii(lines: Centrelines) -> Centrelines:
    """Lines whose `radius_um` is the mask's, with the values that `fit_diameters` adds to it."""
    radius = lines.values["radius_um"]
    return lines.with_values(mask_radius_um=radius, radius_error_um=np.full(len(radius), np.nan))


def fit_diameters(
    lines: Centrelines, lumen: Lumen, scan: GreyScan, resolution_um: Sequence[float] | None, striped: Array
) -> tuple[Centrelines, DiameterFit]:
    """The lines with `radius_um` and `radius_error_um` from their `mask_radius_um` and the scan.

    `resolution_um` is the blur's (z, y, x) full width at half maximum. None estimates it.
    `striped` marks the B-scans that motion has made too bright or too dark.
    """
    taken = DiameterFit(scan.scale, scan.ceiling)
    if not len(lines):
        return lines, taken
    stretch, blur = stretches(lines), None if resolution_um is None else _stated_blur(resolution_um, lumen)
    profiles, scale = level_profiles(lines, stretch, lumen, scan, striped)
    if not len(usable := _usable(profiles)):
        return _corrected(lines, lumen, 0.0, UNTRUSTED_SCATTER**2), taken

    fit = ScannerFit(profiles.rows(usable), scale, blur, lumen.job)
    if fit.height > _SPECKLE_FREE_HEIGHT:
        profiles, scale = level_profiles(lines, stretch, lumen, scan, striped, SpeckleScale.as_stored(scan))
        fit = ScannerFit(profiles.rows(usable), scale, blur, lumen.job)
    correction, variance = fit.correction(profiles)
    own = own_radii(fit, profiles.radius_um[usable])
    correction[usable] += own.shift
    variance += own.scatter**2
    variance[usable] += own.variance - own.scatter**2
    variance += (1 - own.trust) * (own.scatter**2 + correction**2)
    lines = _corrected(lines, lumen, own.trust * correction[stretch], variance[stretch])
    return lines, replace(taken, blur_fwhm_um=fit.blur_fwhm_um, correction_weight=own.trust)


def corrected_like(lines: Centrelines, others: dict[str, Array]) -> Centrelines:
    """New lines that were measured in the mask alone, corrected as the points `others` of about their radius."""
    lines = with_mask_radii(lines)
    known = np.flatnonzero(np.isfinite(others.get("radius_error_um", np.empty(0))))
    if not len(known):
        return lines
    known = known[np.argsort(others["mask_radius_um"][known], kind="stable")]
    groups = np.array_split(known, math.ceil(len(known) ** (1 / 3)))
    mask, radius, error = (
        np.array([others[name][group].mean() for group in groups])
        for name in ("mask_radius_um", "radius_um", "radius_error_um")
    )
    own = lines.values["mask_radius_um"]
    factor, share = (np.interp(own, mask, values / mask) for values in (radius, error))
    return lines.with_values(radius_um=own * factor, radius_error_um=own * np.hypot(share, _DRAWN_ERROR))


def _stated_blur(resolution_um: Sequence[float], lumen: Lumen) -> tuple[Array, float]:
    """The blur that the profiles will show, as `ScannerFit` takes it."""
    stated = np.divide(resolution_um, FWHM_PER_SIGMA)
    doubt = np.interp(np.mean(stated[1:] / lumen.spacing[1:]), _UNRESOLVED_VOXELS, (_UNRESOLVED_DOUBT, 0))
    return np.hypot(_STATED_WIDENING * stated, _GRID_BLUR * lumen.spacing), float(doubt)


def _usable(profiles: Profiles) -> Array:
    """The rows whose profile shows both the vessel and its background."""
    beyond = profiles.distance_um - profiles.radius_um[:, None]
    inside, outside = ((profiles.count * part).sum(axis=1) for part in (beyond < 0, beyond > _OUTSIDE_UM))
    return np.flatnonzero((inside >= _LEAST_INSIDE) & (outside >= _LEAST_OUTSIDE))


def _corrected(
    lines: Centrelines, lumen: Lumen, correction: Array | float, variance: Array | float
) -> Centrelines:
    """`correction` is the logarithm of each point's radius over the mask's, and `variance` the fit's for it."""
    radius, measured = lines.values["mask_radius_um"] * np.exp(correction), lines.values["measured"]
    in_radii = lines.sum(np.where(measured, lines.shares / radius, 0))[lines.line]
    variance = variance + _JUNCTION_ERROR**2 / (in_radii + 0.5)
    error = np.hypot(radius * np.sqrt(variance), _GRID_ERROR * lumen.pitch)
    return lines.with_values(radius_um=radius, radius_error_um=error)
