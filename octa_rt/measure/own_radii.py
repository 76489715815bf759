"""What each stretch's own profile says of its radius, and whether the profiles bear the scanner's fit out."""

import math
from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.measure.scanner_fit import ScannerFit

_NOISE_CORRELATION = 1.5
"""Neighbouring bins share speckle, which multiplies the variance of a stretch's own radius by about this."""
_FREEDOM = 4
"""Of the Student's t distribution of the stretches' own radii. Its tails let a clear profile overrule the mask."""
_LEAST_SCATTER, _MOST_SCATTER = 0.04, 0.06
"""The limits of that distribution's scale, as a share of the radius. More scatter is mostly noise."""
_PLAUSIBLE_OWN, _MOST_OWN = 0.25, 0.5
"""A profile whose radius is off by the second logarithm shows another vessel. From the first it counts for less."""

# Three signs that the scan does not show round tubes where the mask has them. Between the two values of each, the
# trust in the fit falls from 1 to 0. Simulated scans keep to the first, unless they are very faint.
UNTRUSTED_SCATTER = 0.23
_SCATTERS = (0.17, UNTRUSTED_SCATTER)
_UNCLEAR_SHARES, _UNCLEAR_ERROR = (0.4, 0.6), 0.5
"""Of the profiles whose radius has a standard error of more than this share."""
_STRAY_SHARES, _STRAY_UM, _STRAY_FWHMS = (0.15, 0.3), 1.0, 0.25
"""Of the clearest profiles whose wall lies further from the expected place than both of these."""
_CLEAREST, _SPARE_STRETCHES = 0.3, 5
"""The clearest are this share of all. This many more count as no strays, so that one among few does not decide."""


@dataclass(frozen=True)
class OwnRadii:
    shift: Array
    """(n,) what is added to the logarithm of the radius that the scanner's fit expects."""
    variance: Array
    """(n,) of that."""
    scatter: float
    """The scale of the true shifts."""
    trust: float
    """From 0 to 1."""


def own_radii(fit: ScannerFit, radius_um: Array) -> OwnRadii:
    """For the fit's profiles, of about this radius. Each is shrunk towards the expected radius by its noise."""
    own, scatter = np.zeros(len(radius_um)), _MOST_SCATTER
    for _ in range(2):
        products = fit.compare(free=1, own=own).products / _NOISE_CORRELATION
        information = products[:, 0, 0]
        score = products[:, 0, 1] + information * own
        for _ in range(10):
            tail = np.minimum(1, (_FREEDOM + 1) / (_FREEDOM + (own / scatter) ** 2))
            own = (score / (information + tail / scatter**2)).clip(-_MOST_OWN, _MOST_OWN)
            informed = np.sum(information / (information + scatter**-2))
            # Outliers count as three times the scale. One more stretch of the usual scatter steadies a few.
            squares = np.minimum(own**2, (3 * scatter) ** 2).sum() + _MOST_SCATTER**2
            scatter = max(math.sqrt(squares / (informed + 1)), _LEAST_SCATTER)

    clearest = information >= np.quantile(information, 1 - _CLEAREST)
    strays = np.abs(score) * radius_um > information * max(_STRAY_UM, _STRAY_FWHMS * fit.blur_fwhm_um)
    signs = (
        (scatter, _SCATTERS),
        (np.mean(information < _UNCLEAR_ERROR**-2), _UNCLEAR_SHARES),
        (strays[clearest].sum() / (clearest.sum() + _SPARE_STRETCHES), _STRAY_SHARES),
    )
    trust = math.prod(float(np.interp(value, limits, (1, 0))) for value, limits in signs)
    own = score / (information + tail / min(scatter, _MOST_SCATTER) ** 2)
    kept = own * np.interp(np.abs(own), (_PLAUSIBLE_OWN, _MOST_OWN), (1, 0))
    doubt = np.minimum(np.abs(own - kept), _MOST_OWN) ** 2
    return OwnRadii(kept, 1 / (information + tail / scatter**2) + doubt, scatter, trust)
