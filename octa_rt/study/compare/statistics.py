"""Tests between two groups, their correction for multiplicity, and a straight-line fit. NaN is no value."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

from octa_rt.core.arrays import Array
from octa_rt.study.compare.mixed_model import Estimate

SIGNIFICANT = 0.05
"""A corrected p below this is marked, by convention."""

_ROUNDING = 1e-12
"""A standard deviation below this share of the mean is rounding error: nothing varies."""


@dataclass(frozen=True)
class Difference:
    """Of group b from group a."""

    n_a: int
    n_b: int
    mean_a: float
    mean_b: float
    sd_a: float
    sd_b: float
    difference: float
    ci95_low: float = math.nan
    ci95_high: float = math.nan
    t: float = math.nan
    df: float = math.nan
    p: float = math.nan
    cohens_d: float = math.nan
    hedges_g: float = math.nan


@dataclass(frozen=True)
class Line:
    n: int
    slope: float = math.nan
    intercept: float = math.nan
    r: float = math.nan
    r_squared: float = math.nan
    p: float = math.nan


def difference(a: Array, b: Array, *, paired: bool = False) -> Difference:
    """Welch's t-test, or the paired one. The effect is in pooled standard deviations, or in the differences' own.

    There is no test with fewer than two values in a group, or where nothing varies.
    """
    keep_a, keep_b = np.isfinite(a), np.isfinite(b)
    a, b = (a[keep_a & keep_b], b[keep_a & keep_b]) if paired else (a[keep_a], b[keep_b])
    (mean_a, sd_a), (mean_b, sd_b) = mean_and_sd(a), mean_and_sd(b)
    change = mean_b - mean_a
    described = (len(a), len(b), mean_a, mean_b, sd_a, sd_b, change)
    if min(len(a), len(b)) < 2:
        return Difference(*described)
    if paired:
        freedom, sd = len(a) - 1, mean_and_sd(b - a)[1]
    else:
        freedom, sd = len(a) + len(b) - 2, _pooled(a, b)
    if sd <= _ROUNDING * max(abs(mean_a), abs(mean_b)):
        return Difference(*described)
    # A constant group, as counts can be, is moved to zero. Anywhere else SciPy warns of lost precision.
    origin = (a if sd_a <= sd_b else b)[0]
    test = stats.ttest_rel(b, a) if paired else stats.ttest_ind(b - origin, a - origin, equal_var=False)
    low, high, t, df, p = map(float, (*test.confidence_interval(0.95), test.statistic, test.df, test.pvalue))
    d = change / sd
    return Difference(*described, low, high, t, df, p, d, _hedges(d, freedom))


def modelled(a: Array, b: Array, found: Estimate) -> Difference:
    """A model's estimate beside the values that it rests on. The effect is in their pooled standard deviation."""
    a, b = a[np.isfinite(a)], b[np.isfinite(b)]
    (mean_a, sd_a), (mean_b, sd_b) = mean_and_sd(a), mean_and_sd(b)
    freedom, d, g = len(a) + len(b) - 2, math.nan, math.nan
    if math.isfinite(found.p) and min(len(a), len(b)) > 1 and (sd := _pooled(a, b)):
        d = found.estimate / sd
        g = _hedges(d, freedom)
    test = (found.estimate, found.ci95_low, found.ci95_high, found.t, found.df, found.p)
    return Difference(len(a), len(b), mean_a, mean_b, sd_a, sd_b, *test, d, g)


def holm(p: Array) -> Array:
    """Holm's (1979) step-down correction, over the tests that have a p-value."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    corrected = np.full(len(p), np.nan)
    corrected[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return corrected


def fit_line(x: Array, y: Array) -> Line:
    keep = np.isfinite(x) & np.isfinite(y)
    x, y = x[keep], y[keep]
    if len(x) < 3 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return Line(len(x))
    fit = stats.linregress(x, y)
    return Line(len(x), *map(float, (fit.slope, fit.intercept, fit.rvalue, fit.rvalue**2, fit.pvalue)))


def mean_and_sd(values: Array) -> tuple[float, float]:
    mean = float(values.mean()) if len(values) else math.nan
    return mean, float(values.std(ddof=1)) if len(values) > 1 else math.nan


def _pooled(a: Array, b: Array) -> float:
    return math.sqrt((len(a) * a.var() + len(b) * b.var()) / (len(a) + len(b) - 2))


def _hedges(d: float, freedom: int) -> float:
    return d * (1 - 3 / (4 * freedom - 1))
