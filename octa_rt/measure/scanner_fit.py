"""One fit to all of a scan's profiles: the scanner's blur and response, and by how much the mask is off."""

import math
from dataclasses import dataclass, replace

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.measure.blurred_disc import PARAMETERS, compare_profiles
from octa_rt.measure.profiles import Profiles
from octa_rt.measure.speckle_power import Response

FWHM_PER_SIGMA = 2 * math.sqrt(2 * math.log(2))

_USUAL_BLUR_UM = 1.5
_RULE_BLURS_UM, _RULE_WIDENINGS = (0.6, 1.2, 2.5, 3.5), (0.0, 0.03, 0.17, 0.22)
"""The rule for masks: on simulated scanners whose blur has these standard deviations, the logarithm of a capillary's
radius is too large by about this much in the mask. It decides only what the scan leaves open: the gain of a
logarithm, and a power that the speckle allows."""
_RULE_SPREAD = 0.035
"""The rule's standard deviation."""
_RULE_LIMIT = 0.05
"""The most by which the fit may depart from the rule. Under a fine blur the profiles misjudge the gain."""
_WANDERS_UM, _EXCESSES = (0.55, 1.2), (0.0, 0.055)
"""A centreline follows the speckle, by about the blur times a voxel's noise over the vessels' height. The blur is then
estimated low. On simulated scans that left typical vessels too wide by these shares, which are taken off."""
_THINNING = 0.5
"""One more in the power thins a vessel by about this share, times the blur's standard deviation over its radius."""
_POWER_STEPS = 4
"""The power has settled after this many changes."""
_THINNEST = 2.0
"""Vessels that are more than this many times thinner than the typical one are corrected by the same share."""
_USUAL_STEEPNESS = 0.3
"""The mean squared cosine of the angle to the beam, for vessels that run in all directions."""

# The unknowns, each with the standard deviation of its prior and the most that one step may change it.
_UNKNOWNS = np.array(
    [
        (1.0, 0.3),  # The logarithm of the lateral blur's standard deviation in µm.
        (0.3, 0.4),  # The logarithm of the axial blur over the lateral one.
        (0.05, 0.2),  # Half the logarithm of the blur along y over that along x.
        (0.1, 0.3),  # The change of the first with each 100 µm of depth,
        (0.03, 0.2),  # and with the square of that: a beam has a focus.
        (0.25, 0.3),  # The wall's loss of signal,
        (0.3, 0.5),  # the haze,
        (2.0, 1.5),  # and the compression, as in `blurred_disc`.
        (1.0, 0.2),  # The logarithm of the true radius over the mask's: for a typical vessel,
        (0.1, 0.2),  # and for a very wide one.
        (0.05, 0.2),  # What is added to that for a typical vessel 100 µm deeper,
        (0.1, 0.2),  # and for one along the beam.
    ]
)
_BLUR, _WALL, _HAZE, _COMPRESSION, _TYPICAL = 0, 5, 6, 7, 8
_LOG_COMPRESSION = 4.5
"""The prior's centre for a logarithmic scan: its brightest voxels are about e⁴·⁵ = 90 times its darkest."""
_HAZE_COST, _WALL_COST = 60.0, 35.0
"""Exponential priors, which hold these at 0 unless the profiles clearly show them. Either can mimic blur."""
_MASK_NOISE = 0.05
"""The standard deviation of the logarithm of a stretch's radius, given the mask's."""
_TAPER = 0.03
"""The radius varies by about this share within a stretch, which smooths a wide vessel's wall."""
_LEAST_BLUR_UM, _MOST_BLUR_UM = 0.1, 10.0
"""Beyond any scanner that shows capillaries. They keep a fit without support finite."""
_FIXED = 1e-5
"""The standard deviation of what is not to move."""
_OUTLIER = 4.0
"""A stretch whose own radius is this many standard errors from the common one has a quarter of the weight."""
_MOST_EVIDENCE = 400
"""More stretches than this count as this many, since by then the model's own error outweighs the noise."""
_ROUGH_STEPS, _ROUGH_ROWS = 7, 500
"""The fit converges on this many stretches, spread over the depths, and takes its last step on all."""
_ROWS_PER_PIECE = 256
_NOISE_LEVELS, _RARE_LEVEL = 16, 0.002
"""The noise is measured in this many bands of brightness, but for those with less than this share of the voxels."""
_LEAST_MISFIT = 0.1
"""Few profiles can fit better than their noise by chance, which must not make them more certain than this."""
_LEAST_NOISE = 1e-5
"""The variance that rounding to 8 bits leaves in a scan without noise."""


@dataclass(frozen=True)
class Comparison:
    """The model against each profile."""

    products: Array
    """As `compare_profiles` gives them, in units of the noise."""
    heights: Array
    fitted: Array


class ScannerFit:
    """Fits on construction. `profiles` holds at least one row.

    `response` is a linear scan's, and None for a logarithmic one.
    A known `blur` is its (z, y, x) standard deviations in µm, and the share by which they may be off.
    """

    def __init__(
        self, profiles: Profiles, response: Response | None, blur: tuple[Array, float] | None, job: Job
    ) -> None:
        self._is_linear, self._job = response is not None, job
        self._radius_um = float(np.median(profiles.radius_um))
        self._z_um = float(np.average(profiles.z_um, weights=profiles.count.sum(axis=1)))
        self._z_range_um = profiles.z_um.min(), profiles.z_um.max()
        self._prior, self._spread = np.zeros(len(_UNKNOWNS)), _UNKNOWNS[:, 0].copy()
        self._prior[[_BLUR, _COMPRESSION]] = math.log(_USUAL_BLUR_UM), _LOG_COMPRESSION * (response is None)
        if blur is not None:
            z, y, x = np.log(blur[0])
            self._prior[:3], self._spread[:_WALL] = ((y + x) / 2, z - (y + x) / 2, (y - x) / 2), _FIXED
            self._spread[_BLUR] += blur[1]
        self._unknowns = self._prior.copy()
        self._covariance = np.diag(self._spread**2)

        self._profiles, self._weights = profiles, profiles.count
        self._heights = np.zeros(len(profiles.radius_um))
        first = self.compare(free=0)
        noise = _noise(profiles, first.fitted)
        self._heights, self._weights = first.heights, profiles.count / noise
        at_wall = np.abs(profiles.distance_um - profiles.radius_um[:, None]).argmin(axis=1)
        faintness = np.median(np.sqrt(noise[np.arange(len(noise)), at_wall]) / (first.heights + 1e-9))
        rough = np.argsort(profiles.z_um)[:: -(-len(self._heights) // _ROUGH_ROWS)]
        for _ in range(_ROUGH_STEPS):
            self._step(rough)
        if response is not None and response.most_power > 1:
            self._find_power(response, rough)
        self._step(np.arange(len(self._heights)))
        wander_um = faintness * math.exp(self._unknowns[_BLUR]) * (self._is_linear and blur is None)
        self._excess = np.interp(wander_um, _WANDERS_UM, _EXCESSES)

    def _find_power(self, response: Response, rows: Array) -> None:
        """Raise the profiles to a power, as far as the speckle allows and as that brings the radii to the rule."""
        profiles, weights, power = self._profiles, self._weights, 1.0
        # The weights follow the fitted profile, or they would favour the bins that the noise has darkened.
        signal, smooth = (
            each.clip(0) + response.zero for each in (profiles.brightness, self.compare(free=0).fitted)
        )
        for _ in range(_POWER_STEPS):
            blur_um = math.exp(self._unknowns[_BLUR])
            excess = self.typical_correction + np.interp(blur_um, _RULE_BLURS_UM, _RULE_WIDENINGS)
            better = power + float(excess) * self._radius_um / (_THINNING * blur_um)
            if (better := min(max(better, 1), response.most_power)) == power == 1:
                return
            power = better
            self._profiles = replace(profiles, brightness=signal**power / power)
            self._weights = weights / smooth ** (2 * power - 2)
            self._step(rows)
            self._step(rows)

    @property
    def blur_fwhm_um(self) -> float:
        """Laterally, at the vessels' mean depth."""
        return FWHM_PER_SIGMA * math.exp(self._unknowns[_BLUR])

    @property
    def compression(self) -> float:
        """For a logarithmic scan, the natural logarithm of white over black."""
        return float(self._unknowns[_COMPRESSION])

    @property
    def typical_correction(self) -> float:
        """The logarithm of the true radius over the mask's, for a vessel of the median radius."""
        return float(self._unknowns[_TYPICAL])

    def _correction_terms(self, profiles: Profiles) -> Array:
        """(n, 4) what the last four unknowns add to the logarithm of each radius. A wall moves by about the same
        distance in any vessel, so most terms fall with the radius."""
        thin = np.minimum(self._radius_um / profiles.radius_um, _THINNEST)
        steepness = 1 - profiles.upright_axis[:, 0] - _USUAL_STEEPNESS
        return np.stack([thin, 1 - thin, thin * self._depth(profiles), thin * steepness], axis=1)

    def correction(self, profiles: Profiles) -> tuple[Array, Array]:
        """(n,) the logarithm of the true radius over the mask's for vessels like these, and its variance."""
        terms = self._correction_terms(profiles)
        variance = np.einsum("nj,jk,nk->n", terms, self._covariance[_TYPICAL:, _TYPICAL:], terms)
        return terms @ self._unknowns[_TYPICAL:] - self._excess * terms[:, 0], variance

    def compare(
        self, rows: Array | slice = slice(None), *, free: int, own: Array | float = 0.0
    ) -> Comparison:
        """The model against these profiles, with `own` added to the logarithms of their radii."""
        profiles = self._profiles.rows(rows)
        parameters = self._parameters(profiles, self._unknowns)
        parameters[:, 0] += own
        inputs = profiles.distance_um, profiles.brightness, self._weights[rows], self._heights[rows]

        def piece(start: int, stop: int) -> tuple[Array, Array, Array]:
            return compare_profiles(free, *(array[start:stop] for array in (parameters, *inputs)))

        pieces = self._job.map_range(piece, len(parameters), _ROWS_PER_PIECE)
        products, heights, fitted = map(np.concatenate, zip(*pieces, strict=True))
        if free:
            # Speckle is correlated and the model is not exact, so the residuals have the last word on the noise.
            left = products[:, -1, -1] - products[:, 0, -1] ** 2 / (products[:, 0, 0] + 1e-12)
            misfit = left / np.maximum(np.count_nonzero(profiles.count, axis=1) - 3, 1)
            usual = max(float(np.median(misfit)), _LEAST_MISFIT)
            products /= np.maximum((misfit + usual) / 2, usual)[:, None, None]
        return Comparison(products, heights, fitted)

    def _depth(self, profiles: Profiles) -> Array:
        return np.asarray((np.clip(profiles.z_um, *self._z_range_um) - self._z_um) / 100)

    def _parameters(self, profiles: Profiles, unknowns: Array) -> Array:
        """(n, PARAMETERS) for `disc_profile`."""
        blur, axial, oval, slope, bend = unknowns[:_WALL]
        depth = self._depth(profiles)
        lateral = blur + slope * depth + bend * depth**2
        variances = np.exp(
            2 * np.stack([np.full(len(depth), blur + axial), lateral + oval, lateral - oval], 1)
        )
        parameters = np.empty((len(depth), PARAMETERS))
        parameters[:, 0] = np.log(profiles.radius_um) + self._correction_terms(profiles) @ unknowns[_TYPICAL:]
        along = np.einsum("nk,nk->n", variances, profiles.level_axis) + (_TAPER * profiles.radius_um) ** 2
        across = np.einsum("nk,nk->n", variances, profiles.upright_axis)
        parameters[:, 1:3] = np.log(np.stack([along, across], axis=1) + profiles.smear_um2)
        parameters[:, 3:] = unknowns[_WALL:_TYPICAL]
        return parameters

    def _equations(self, rows: Array) -> tuple[Array, Array]:
        """The normal matrix and the gradient for a step of Gauss–Newton, from these profiles and the priors."""
        profiles, found = self._profiles.rows(rows), self.compare(rows, free=PARAMETERS)
        self._heights[rows] = found.heights
        now, nudge = self._unknowns, 1e-4
        nudged = [self._parameters(profiles, now + step) for step in nudge * np.eye(len(now))]
        chain = (np.stack(nudged, axis=2) - self._parameters(profiles, now)[:, :, None]) / nudge
        information, score = found.products[:, :-1, :-1], found.products[:, :-1, -1]
        # Each stretch's radius is left a little free of the mask's, and that unknown is eliminated.
        taken = information[:, :, 0] / (information[:, :1, 0] + _MASK_NOISE**-2)
        surprise = score[:, 0] ** 2 * (1 - taken[:, 0]) / (information[:, 0, 0] + 1e-9)
        weight = min(1, _MOST_EVIDENCE / len(rows)) / (1 + surprise / _OUTLIER**2) ** 2
        information = information - taken[:, :, None] * information[:, :1]
        weighted = (chain * weight[:, None, None]).reshape(-1, len(now))
        normal = np.einsum("ni,nj->ij", weighted, (information @ chain).reshape(-1, len(now)))
        gradient = np.einsum("ni,n->i", weighted, (score - taken * score[:, :1]).ravel())
        return normal + np.diag(self._spread**-2), gradient + (self._prior - now) / self._spread**2

    def _step(self, rows: Array) -> None:
        (normal, gradient), now = self._equations(rows), self._unknowns
        gradient[[_HAZE, _WALL]] -= _HAZE_COST, _WALL_COST
        if self._is_linear:
            step = _solve(normal, gradient, now, [_COMPRESSION])
            normal[_COMPRESSION, _COMPRESSION] += _FIXED**-2
        else:
            step, normal = _leaning_on_the_rule(normal, gradient, now)
        self._unknowns = now = now + step / max(1, np.abs(step / _UNKNOWNS[:, 1]).max())
        now[_BLUR] = min(max(now[_BLUR], math.log(_LEAST_BLUR_UM)), math.log(_MOST_BLUR_UM))
        now[_WALL] = min(now[_WALL], 1)
        self._covariance = np.linalg.inv(normal)


def _leaning_on_the_rule(normal: Array, gradient: Array, now: Array) -> tuple[Array, Array]:
    """The step and the normal matrix, with the rule for masks as one more observation: `rule @ step` is `wanted`."""
    below, at, above = np.interp(
        np.exp(now[_BLUR] + np.array([-0.1, 0, 0.1])), _RULE_BLURS_UM, _RULE_WIDENINGS
    )
    rule, wanted = np.zeros(len(now)), -at - now[_TYPICAL]
    rule[[_TYPICAL, _BLUR]] = 1, (above - below) / 0.2

    def solved(target: float, spread: float) -> Array:
        return _solve(
            normal + np.outer(rule, rule) / spread**2, gradient + rule * target / spread**2, now, []
        )

    step = solved(wanted, _RULE_SPREAD)
    if abs(excess := rule @ step - wanted) > _RULE_LIMIT:
        step = solved(wanted + math.copysign(_RULE_LIMIT, excess), _FIXED)
    return step, normal + np.outer(rule, rule) / _RULE_SPREAD**2


def _solve(normal: Array, gradient: Array, now: Array, zeros: list[int]) -> Array:
    """The step that takes the unknowns `zeros` to 0, and also any of wall, haze and compression that would pass it."""
    step, free = -now, np.setdiff1d(np.arange(len(now)), zeros)
    step[free] = np.linalg.solve(normal[np.ix_(free, free)], (gradient + normal[:, zeros] @ now[zeros])[free])
    negative = [j for j in (_WALL, _HAZE, _COMPRESSION) if now[j] + step[j] < 0]
    return _solve(normal, gradient, now, zeros + negative) if negative else step


def _noise(profiles: Profiles, fitted: Array) -> Array:
    """(n, BINS) the variance of one voxel at each bin's `fitted` brightness. Speckle grows with the signal."""
    freedom = np.maximum(profiles.count - 1, 0).ravel()
    level = (np.sqrt(fitted.clip(0, 1)) * _NOISE_LEVELS).astype(np.int64).ravel()
    total = np.bincount(level, freedom)
    if not (known := total > _RARE_LEVEL * total.sum()).any():
        return np.ones_like(fitted)
    brightness, variance = (
        np.bincount(level, values)[known] / total[known]
        for values in (fitted.ravel() * freedom, profiles.scatter.ravel())
    )
    return np.asarray(np.interp(fitted, brightness, np.maximum.accumulate(variance)) + _LEAST_NOISE)
