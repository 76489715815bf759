"""The variances of a mixed model, by statsmodels. It takes half a second to import, so only a fit loads this file."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import optimize
from statsmodels.regression.mixed_linear_model import MixedLM, VCSpec

from octa_rt.core.arrays import Array

_LEAST, _MOST = 1e-8, 1e8
"""The bounds of a variance, as a share of the residual one. The least counts as zero."""
_KNEE = 0.1
"""The search is even below this share, so that it reaches zero, and logarithmic above it."""
_ROWS_AT_ONCE = 64
"""statsmodels loops over its groups in Python, so subjects are handed to it in bundles of about this many rows."""


def variance_ratios(y: Array, x: Array, subject: Array, random: Sequence[Array]) -> Array:
    """Each random effect's variance over the residual one. An effect is each row's level."""
    bundle = (np.cumsum(np.bincount(subject)) // _ROWS_AT_ONCE)[subject]
    rows = [bundle == each for each in np.unique(bundle)]
    levels = [[np.unique(codes[own]) for own in rows] for codes in random]
    matrices = [[1.0 * (codes[own, None] == np.unique(codes[own])) for own in rows] for codes in random]
    effects = VCSpec([*map(str, range(len(random)))], levels, matrices)
    model = MixedLM(y, x, bundle, exog_vc=effects, use_sqrt=False)
    # statsmodels' own search has no bounds, and goes astray near a variance of zero, which few animals often give.
    # So `fit` only selects the likelihood, and SciPy finds its maximum.
    with warnings.catch_warnings(action="ignore"):
        model.fit(np.ones(len(random)), reml=True, method="bfgs", maxiter=0)

    def cost(position: Array) -> tuple[float, Array]:
        ratios = np.exp(position) - _KNEE
        return -model.loglike(ratios), -model.score(ratios) * (ratios + _KNEE)

    bounds = [np.log([_LEAST + _KNEE, _MOST])] * len(random)
    found = optimize.minimize(cost, np.zeros(len(random)), jac=True, bounds=bounds, options={"ftol": 1e-12})
    ratios = np.exp(found.x) - _KNEE
    return np.where(ratios > 2 * _LEAST, ratios, 0)
