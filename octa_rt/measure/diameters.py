"""Radii of the vessels themselves, where a mask gives those of their blurred image. See docs/diameters.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.boxes import lattice
from octa_rt.filters.preview import GreyScan
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.lumen import Lumen
from octa_rt.measure.own_radii import UNTRUSTED_SCATTER, own_radii
from octa_rt.measure.profiles import Profiles, level_profiles, stretches
from octa_rt.measure.scanner_fit import FWHM_PER_SIGMA, ScannerFit
from octa_rt.measure.speckle_power import response

_GREY_LEVELS = (np.arange(256) + 0.5) / 255.5
"""The middle of what `to_grey` maps onto each value, from 0 for black to 1 for white."""
_LEAST_INSIDE, _LEAST_OUTSIDE, _OUTSIDE_UM = 4, 8, 2.0
"""A profile needs this many voxels within the mask's wall, and this many more than this far beyond it."""
_STATED_WIDENING, _GRID_BLUR = 1.025, 0.18
"""The centreline's own error widens a stated blur by this factor, and the grid adds a blur of this many voxels."""
_UNRESOLVED_VOXELS, _UNRESOLVED_DOUBT = (0.4, 0.6), 0.3
"""What remains of a finer blur than this depends on how the voxels sample it, so the fit may adjust it."""

_NATS_PER_UNIT = np.array([math.log(10) / 20, math.log(10) / 10, 1.0])
"""The usual logarithms: decibels of an amplitude, decibels of a power, and natural ones."""
_USUAL_NATS = (1.2, 12.0)
"""From black to white, a scan spans between these natural logarithms, or 10 to 104 dB."""
_LEAST_FOUND_GAIN = 0.83
"""The fitted gain of a logarithm is seldom less than this share of the true one."""
_UNIT_TOLERANCE = 0.12
"""Whole numbers may be greys of any gain. They are no decibels if undoing those changes the typical radius by more
than this share. Other values get no such check, since true decibels fail it when they are very noisy or contrasty."""
_ROUNDED_SHARE = 0.6
"""Whole numbers that span a usual range of decibels fill less than this share of the preview's greys."""

_DRAWN_ERROR = 0.06
"""The share by which a vessel's correction differs from that of others like it."""
_JUNCTION_ERROR, _GRID_ERROR = 0.16, 0.08
"""Errors that no profile shows, as found on simulated scans. The first is a share of the radius, for a segment
that is measured over half a radius, and falls with the root of that length. The second is in voxels."""


@dataclass(frozen=True)
class DiameterFit:
    """What the fit took and found of the scan as a whole. It is the summary's entry "diameters"."""

    scale: str
    span: float
    ceiling: int
    """These three are the `GreyScan`'s."""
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
    lines: Centrelines, lumen: Lumen, scan: GreyScan, resolution_um: Sequence[float] | None
) -> tuple[Centrelines, DiameterFit]:
    """The lines with `radius_um` and `radius_error_um` from their `mask_radius_um` and the scan.

    `resolution_um` is the blur's (z, y, x) full width at half maximum. None estimates it.
    """
    taken = DiameterFit(scan.scale, scan.span, scan.ceiling)
    if not len(lines):
        return lines, taken
    stretch, blur = stretches(lines), None if resolution_um is None else _stated_blur(resolution_um, lumen)
    levels = np.minimum(_GREY_LEVELS, _GREY_LEVELS[scan.ceiling])
    levels **= 1 + (scan.scale == "linear")  # The preview of a linear scan holds square roots.
    profiles = level_profiles(lines, stretch, lumen, scan.grey, levels)
    if not len(usable := _usable(profiles)):
        return _corrected(lines, lumen, 0.0, UNTRUSTED_SCATTER**2), taken

    def linear_fit(profiles: Profiles, levels: Array) -> ScannerFit:
        shown = response(levels, scan.grey, lines, stretch, lumen.spacing, lumen.job)
        return ScannerFit(profiles.rows(usable), shown, blur, lumen.job)

    if scan.scale == "linear":
        fit = linear_fit(profiles, levels)
    else:
        fit = ScannerFit(profiles.rows(usable), None, blur, lumen.job)
    if scan.scale == "log" and (nats := _usual_gain(fit.compression, scan.span)):
        # Decibels are undone exactly, so that they give the numbers of the linear scan.
        linear = np.expm1(nats * levels) / np.expm1(nats)
        undone = linear_fit(level_profiles(lines, stretch, lumen, scan.grey, linear), linear)
        if abs(undone.typical_correction - fit.typical_correction) < _UNIT_TOLERANCE or not _is_rounded(scan):
            fit = undone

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


def _is_rounded(scan: GreyScan) -> bool:
    """Whether the scan was stored in coarse steps. The darker half is left out: a logarithm spreads any steps there."""
    counts = np.bincount(scan.grey[lattice(scan.grey.shape)].ravel(), minlength=256)
    return bool(np.mean(counts[scan.ceiling // 2 : scan.ceiling + 1] > 0) < _ROUNDED_SHARE)


def _usual_gain(compression: float, span: float) -> float | None:
    """The natural logarithm of white over black, if the scan could be in a usual unit.

    In doubt it is the smaller one, since a linear fit can make up for compression that is left, but not for too much.
    """
    gains = _NATS_PER_UNIT * span
    nats = float(gains[gains * _LEAST_FOUND_GAIN <= compression].max(initial=gains[0]))
    return nats if _USUAL_NATS[0] <= nats <= _USUAL_NATS[1] else None


def _corrected(
    lines: Centrelines, lumen: Lumen, correction: Array | float, variance: Array | float
) -> Centrelines:
    """`correction` is the logarithm of each point's radius over the mask's, and `variance` the fit's for it."""
    radius, measured = lines.values["mask_radius_um"] * np.exp(correction), lines.values["measured"]
    in_radii = lines.sum(np.where(measured, lines.shares / radius, 0))[lines.line]
    variance = variance + _JUNCTION_ERROR**2 / (in_radii + 0.5)
    error = np.hypot(radius * np.sqrt(variance), _GRID_ERROR * lumen.pitch)
    return lines.with_values(radius_um=radius, radius_error_um=error)
