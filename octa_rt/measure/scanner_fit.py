"""One fit to all of a scan's profiles: the scanner's blur, the gain of their scale, and by how much the mask is off."""

import math
from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.measure.blurred_disc import PARAMETERS, compare_profiles
from octa_rt.measure.profiles import Profiles
from octa_rt.measure.speckle_scale import SpeckleScale

FWHM_PER_SIGMA = 2 * math.sqrt(2 * math.log(2))

_USUAL_BLUR_UM = 1.5
_RULE_BLURS_UM, _RULE_WIDENINGS = (0.6, 1.2, 2.5, 3.5), (0.0, 0.025, 0.135, 0.175)
"""The rule for masks: on simulated scanners whose blur has these standard deviations, the logarithm of a capillary's
radius is too large by about this much in the mask."""
_RULE_HEIGHTS, _RULE_FACTORS = (2.5, 3.5, 6.0), (1.9, 1.0, 0.35)
"""The masks of faint vessels widen more: by these factors at these heights, in units of the `SpeckleScale`."""
_RULE_SPREAD, _SPECKLE_SPREAD, _SHAPE_SPREADS = 0.07, 0.1, (1.0, 0.4, 0.4)
"""Standard deviations on simulated scanners, which weigh the three signs of the gain. The rule's is of the logarithm
of the radius, the speckle's of the gain, and that of the profiles' shape of the gain times the vessels' height, at
the rule's heights. In a faint vessel the centreline follows the speckle, which spoils the shape."""
_MOST_CONTRAST = 3.2
"""The speckle is not believed if it makes typical vessels over e³·² = 25 times as bright as their background."""
_THINNING = 0.38
"""One more in the gain thins a vessel by about this share, times its height, times the blur over its radius."""
_GAIN_ERROR = 0.03
"""What the doubt about the gain adds to the standard error of the logarithm of a typical radius."""
_SOFTENING_HEIGHTS, _SOFTENINGS = (1.5, 11.0), (1.0, 1.24)
"""The centreline's own errors pass for speckle at the wall, where the scale is then too flat. The profiles of vessels
of these heights show a blur that is wider than the scanner's by these factors."""
_LEAST_HEIGHT = 0.5
"""In units of the `SpeckleScale`. It keeps the fit finite for a scan that does not show the vessels."""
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
        (0.3, 0.15),  # and the gain of the scale, as in `blurred_disc`.
        (1.0, 0.2),  # The logarithm of the true radius over the mask's: for a typical vessel,
        (0.1, 0.2),  # and for a very wide one.
        (0.05, 0.2),  # What is added to that for a typical vessel 100 µm deeper,
        (0.1, 0.2),  # and for one along the beam.
    ]
)
_BLUR, _WALL, _HAZE, _GAIN, _TYPICAL = 0, 5, 6, 7, 8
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
_FREE_STEPS, _SETTLED_STEPS, _ROUGH_ROWS = 4, 2, 500
"""The fit converges on this many stretches, spread over the depths, before and after the gain is settled. Each time
it takes one more step on all, or the choice of those stretches would move every diameter by 1%."""
_ROWS_PER_PIECE = 256
_NOISE = math.pi / 4
"""The variance of one voxel on the `SpeckleScale`."""
_LEAST_MISFIT = 0.1
"""Few profiles can fit better than their noise by chance, which must not make them more certain than this."""


@dataclass(frozen=True)
class Comparison:
    """The model against each profile."""

    products: Array
    """As `compare_profiles` gives them, in units of the noise."""
    heights: Array
    fitted: Array


class ScannerFit:
    """Fits on construction. `profiles` holds at least one row.

    Their brightness is on the `scale`.
    A known `blur` is its (z, y, x) standard deviations in µm, and the share by which they may be off.
    """

    def __init__(
        self, profiles: Profiles, scale: SpeckleScale, blur: tuple[Array, float] | None, job: Job
    ) -> None:
        self._job = job
        self._radius_um = float(np.median(profiles.radius_um))
        self._z_um = float(np.average(profiles.z_um, weights=profiles.count.sum(axis=1)))
        self._z_range_um = profiles.z_um.min(), profiles.z_um.max()
        self._prior, self._spread = np.zeros(len(_UNKNOWNS)), _UNKNOWNS[:, 0].copy()
        self._prior[_BLUR] = math.log(_USUAL_BLUR_UM)
        if blur is not None:
            z, y, x = np.log(blur[0])
            self._prior[:3], self._spread[:_WALL] = ((y + x) / 2, z - (y + x) / 2, (y - x) / 2), _FIXED
            self._spread[_BLUR] += blur[1]
        self._unknowns = self._prior.copy()
        self._covariance = np.diag(self._spread**2)

        self._profiles, self._weights = profiles, profiles.count / _NOISE
        self._heights = np.zeros(len(profiles.radius_um))
        self._heights = self.compare(free=0).heights
        self._unknowns[_GAIN] = self._prior[_GAIN] = min(scale.gain, _MOST_CONTRAST / self.height)
        self._softening = float(np.interp(self.height * scale.of_speckle, _SOFTENING_HEIGHTS, _SOFTENINGS))
        if blur is not None:
            self._unknowns[_BLUR] = self._prior[_BLUR] = self._prior[_BLUR] + math.log(self._softening)
        rough = np.argsort(profiles.z_um)[:: -(-len(self._heights) // _ROUGH_ROWS)]
        every = np.arange(len(self._heights))
        for rows in [*[rough] * _FREE_STEPS, every]:
            self._step(rows)
        self._settle_gain(_SPECKLE_SPREAD if scale.of_speckle else math.inf)
        for rows in [*[rough] * _SETTLED_STEPS, every]:
            self._step(rows)

    def _settle_gain(self, speckle_spread: float) -> None:
        """A wider vessel looks much like one under a higher gain. The speckle, the profiles' shape and the rule for
        masks each tell the two apart, but none well, so the gain is fixed at their weighted mean."""
        now, height = self._unknowns, self.height
        blur_um = math.exp(now[_BLUR])
        thinning = _THINNING * height * blur_um / self._radius_um
        widening = np.interp(blur_um, _RULE_BLURS_UM, _RULE_WIDENINGS)
        excess = now[_TYPICAL] + widening * np.interp(height, _RULE_HEIGHTS, _RULE_FACTORS)
        shape_spread = np.interp(height, _RULE_HEIGHTS, _SHAPE_SPREADS) / height
        signs = [
            (self._prior[_GAIN], speckle_spread**2),
            (now[_GAIN], self._covariance[_GAIN, _GAIN] + shape_spread**2),
            (now[_GAIN] + excess / thinning, (_RULE_SPREAD / thinning) ** 2),
        ]
        gains, variances = np.transpose(signs)
        gain = max(float(np.average(gains, weights=1 / variances)), 0)
        now[_TYPICAL] -= thinning * (gain - now[_GAIN])
        now[_GAIN], self._prior[_GAIN], self._spread[_GAIN] = gain, gain, _FIXED

    @property
    def blur_fwhm_um(self) -> float:
        """Laterally, at the vessels' mean depth."""
        return FWHM_PER_SIGMA * math.exp(self._unknowns[_BLUR]) / self._softening

    @property
    def height(self) -> float:
        """Of a typical vessel over its background, in units of the `SpeckleScale`."""
        return max(float(np.median(self._heights)), _LEAST_HEIGHT)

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
        return terms @ self._unknowns[_TYPICAL:], variance + (_GAIN_ERROR * terms[:, 0]) ** 2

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
        step = _solve(normal, gradient, now, [])
        self._unknowns = now = now + step / max(1, np.abs(step / _UNKNOWNS[:, 1]).max())
        now[_BLUR] = min(max(now[_BLUR], math.log(_LEAST_BLUR_UM)), math.log(_MOST_BLUR_UM))
        now[_WALL] = min(now[_WALL], 1)
        self._covariance = np.linalg.inv(normal)


def _solve(normal: Array, gradient: Array, now: Array, zeros: list[int]) -> Array:
    """The step that takes the unknowns `zeros` to 0, and also any of wall, haze and gain that would pass it."""
    step, free = -now, np.setdiff1d(np.arange(len(now)), zeros)
    step[free] = np.linalg.solve(normal[np.ix_(free, free)], (gradient + normal[:, zeros] @ now[zeros])[free])
    negative = [j for j in (_WALL, _HAZE, _GAIN) if now[j] + step[j] < 0]
    return _solve(normal, gradient, now, zeros + negative) if negative else step
