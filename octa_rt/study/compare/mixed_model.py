"""A linear mixed model: statsmodels fits it by REML, and its tests get Satterthwaite's degrees of freedom.

statsmodels itself has only z tests, whose intervals are too short with few animals. The degrees of freedom follow
lmerTest (Kuznetsova, Brockhoff and Christensen, J. Stat. Softw. 82, 2017). A test along which the subjects scatter
more than the model has it rests on their own scatter instead.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from octa_rt.core.arrays import Array
from octa_rt.study.compare.robust import Scatter

_ROUNDING = 1e-9
"""What is smaller than this share of its like is rounding error."""
_DOUBTED = 0.2
"""Below this p, the model's covariance is not trusted for a test. Five animals seldom disprove it: with 0.05, intervals
covered as little as 88% in simulated studies. Robust errors throughout would lose most of the power."""
_SAME_DF = 0.999
"""With this share of the model's degrees of freedom, the subjects' scatter is the model's own but for rounding."""


@dataclass(frozen=True)
class Estimate:
    estimate: float = math.nan
    ci95_low: float = math.nan
    ci95_high: float = math.nan
    t: float = math.nan
    df: float = math.nan
    p: float = math.nan
    robust: bool = False


@dataclass(frozen=True)
class JointTest:
    f: float = math.nan
    df_effect: float = math.nan
    df: float = math.nan
    p: float = math.nan
    robust: bool = False


class Model:
    """`fixed` is the (row, column) design matrix, of any rank. `random` numbers each row's level of each random
    intercept. The first is the subject, and the others lie within it. Those that the rows cannot show are dropped.
    """

    def __init__(self, fixed: Array, random: Mapping[str, Array]) -> None:
        left, scales, right = np.linalg.svd(fixed, full_matrices=False)
        rank = int((scales > _ROUNDING * scales.max(initial=0)).sum())
        self.x, self._scales, self._right = left[:, :rank], scales[:rank], right[:rank]
        levels = {name: np.unique(codes, return_inverse=True)[1] for name, codes in random.items()}
        rows, self._subject = len(fixed), next(iter(levels.values()))
        within = {name: _Within(self.x, codes) for name, codes in levels.items()}
        of_subject = next(iter(within.values()))

        self.is_testable = of_subject.df < rows - rank
        """Something is left to tell how much subjects vary."""

        self.random: dict[str, Array] = {}
        for name, codes in levels.items():
            most = rows - rank if codes is self._subject else of_subject.df
            if 0 < within[name].df < most and not any(
                _same_partition(codes, b) for b in self.random.values()
            ):
                self.random[name] = codes
        self._within = [within[name] for name in self.random]
        # Subjects are independent, so every matrix is a stack of their blocks, padded to one size.
        counts = np.bincount(self._subject)
        self._filled = np.arange(counts.max(initial=0)) < counts[:, None]
        filled = self._filled[:, :, None] & self._filled[:, None]
        stacks = map(self.stacked, [np.arange(rows), *self.random.values()])
        self.patterns = np.array([(codes[:, :, None] == codes[:, None]) & filled for codes in stacks], float)

    def fit(self, y: Array) -> "Fit":
        """Where nothing varies by chance, there are estimates but no tests."""
        coefficients = self.x.T @ y
        rest = y - self.x @ coefficients
        least = min([rest @ rest, *(within.squares(y) for within in self._within)])
        if not self.is_testable or least <= _ROUNDING**2 * (y @ y):
            return Fit(self, coefficients)
        spread = float(rest.std())
        rest, ratios = rest / spread, np.ones(len(self.patterns))
        if self.random:
            from octa_rt.study.compare.reml import variance_ratios

            ratios[1:] = variance_ratios(rest, self.x, self._subject, [*self.random.values()])
        at = _Weighted(self, rest, ratios)
        # A variance of zero is at its bound, and adds no uncertainty. The others count in units of themselves.
        free, variance = ratios > 0, ratios @ at.squares / (len(y) - self.x.shape[1])
        information = (at.curvature / variance - at.traces / 2) * np.outer(ratios, ratios)
        return Fit(
            self,
            coefficients + spread * at.coefficients,
            spread**2 * variance * at.covariance,
            spread**2 * variance * (at.gradients * ratios[:, None, None])[free],
            np.linalg.pinv(information[np.ix_(free, free)]),
            Scatter(self.stacked(self.x), at.rest / math.sqrt(variance), at.inverse, at.covariance),
        )

    def determines(self, contrasts: Array) -> Array:
        """Whether the rows tell each contrast. A contrast weighs the first columns of the design matrix."""
        along = contrasts @ self._right.T[: contrasts.shape[1]]
        return np.asarray((along**2).sum(1) >= (1 - _ROUNDING) * (contrasts**2).sum(1))

    def weights(self, contrasts: Array) -> Array:
        """(contrast, column) weights on the columns of `x`. NaN where a contrast is not determined."""
        along = contrasts @ self._right.T[: contrasts.shape[1]]
        return np.where(self.determines(contrasts)[:, None], along / self._scales, np.nan)

    def stacked(self, rows: Array) -> Array:
        """(row, ...) as (subject, that subject's row, ...), padded with zeros."""
        stack = np.zeros(self._filled.shape + rows.shape[1:])
        stack[self._filled] = rows[np.argsort(self._subject, kind="stable")]
        return stack


class _Within:
    """What is left beside the fixed effects `x` when each level of `codes` has its own mean."""

    def __init__(self, x: Array, codes: Array) -> None:
        self._codes, self._counts = codes, np.bincount(codes)
        left, scales, _ = np.linalg.svd(self._rest(x), full_matrices=False)
        self._x = left[:, scales > _ROUNDING]
        self.df = len(x) - self._x.shape[1] - len(self._counts)

    def squares(self, y: Array) -> float:
        rest = self._rest(y[:, None])
        return float(np.sum((rest - self._x @ (self._x.T @ rest)) ** 2))

    def _rest(self, columns: Array) -> Array:
        sums = np.zeros((len(self._counts), columns.shape[1]))
        np.add.at(sums, self._codes, columns)
        return np.asarray(columns - (sums / self._counts[:, None])[self._codes])


class _Weighted:
    """Generalised least squares for the covariance V = Σ ratios[i] G[i], where G[0] is the identity.

    With P = V⁻¹ - V⁻¹X(X'V⁻¹X)⁻¹X'V⁻¹, it holds what REML's derivatives are made of: `squares` y'PG[i]Py, `traces`
    tr(PG[i]PG[j]), `curvature` y'PG[i]PG[j]Py, and the `gradients` of the coefficients' covariance.
    """

    def __init__(self, model: Model, y: Array, ratios: Array) -> None:
        patterns, x, y = model.patterns, model.stacked(model.x), model.stacked(y[:, None])
        padding = np.eye(patterns.shape[-1]) - patterns[0]
        self.inverse = inverse = np.linalg.inv(np.tensordot(ratios, patterns, 1) + padding)
        weighted = inverse @ x
        self.covariance = np.linalg.inv(_product(x, weighted))
        self.coefficients = (self.covariance @ _product(weighted, y))[:, 0]
        self.rest = y - x @ self.coefficients[:, None]
        # The residuals ride along as a last column.
        both = np.concatenate([weighted, inverse @ self.rest], axis=-1)
        spread = patterns @ both
        once = np.array([_product(both, each) for each in spread])
        twice = np.array([[_product(each, other) for other in inverse @ spread] for each in spread])
        shares, mixed, scaled = self.covariance @ once[:, :-1, :-1], once[:, :-1, -1], inverse @ patterns
        self.gradients, self.squares = shares @ self.covariance, once[:, -1, -1]
        self.curvature = twice[:, :, -1, -1] - mixed @ self.covariance @ mixed.T
        self.traces = (
            np.einsum("isab,jsba->ij", scaled, scaled)
            - 2 * np.einsum("ab,ijba->ij", self.covariance, twice[:, :, :-1, :-1])
            + np.einsum("iab,jba->ij", shares, shares)
        )


@dataclass(frozen=True)
class Fit:
    model: Model
    coefficients: Array
    covariance: Array | None = None

    gradients: Array | None = None
    """Of `covariance`, for each variance that is not zero."""

    uncertainty: Array | None = None
    """The covariance of those variances."""

    scatter: Scatter | None = None

    def estimates(self, contrasts: Array) -> list[Estimate]:
        """A t test of each row of `contrasts`, which weigh the columns of the design matrix."""
        weights = self.model.weights(contrasts)
        found = []
        for row, model_error, model_df in zip(weights, *self._error_and_df(weights), strict=True):
            factor, _, df = self._checked(row[None], float(model_df))
            value, error = float(row @ self.coefficients), math.sqrt(factor) * float(model_error)
            t, half = value / error, float(special.stdtrit(df, 0.975)) * error
            p = float(2 * special.stdtr(df, -abs(t)))
            found.append(Estimate(value, value - half, value + half, t, df, p, factor > 1))
        return found

    def joint_test(self, contrasts: Array) -> JointTest:
        """An F test that all the rows of `contrasts` are zero. They must be independent."""
        weights = self.model.weights(contrasts)
        if self.covariance is None or not len(weights) or np.isnan(weights).any():
            return JointTest()
        weights = np.linalg.eigh(weights @ self.covariance @ weights.T)[1].T @ weights
        error, dfs = self._error_and_df(weights)
        f, count = float(np.mean((weights @ self.coefficients / error) ** 2)), len(weights)
        df = float(dfs[0]) if count == 1 else 2.0
        if dfs.min() > 2:  # The F distribution with the same mean, after Fai and Cornelius (1996).
            mean = float(np.sum(dfs / (dfs - 2)))
            df = 2 * mean / (mean - count)
        factor, df_effect, df = self._checked(weights, df)
        p = float(special.fdtrc(df_effect, df, f / factor))
        return JointTest(f / factor, df_effect, df, p, factor > 1 or df_effect < count)

    def _checked(self, weights: Array, df: float) -> tuple[float, float, float]:
        """The factor on the variance of uncorrelated contrasts, and both degrees of freedom of their F test.

        They are the model's own, whose denominator has `df`, unless the subjects' scatter speaks against it.
        """
        factor, count = 1.0, len(weights)
        if self.scatter is None or math.isnan(df):
            return factor, count, df
        covariance, each_df = self.scatter.of(weights)
        if not each_df:
            return factor, count, df
        ratio, own_df = float(np.trace(covariance)) / count, count * each_df
        # If the model holds, the contrasts' sum of squares is a part of its own, and that share is a beta variate.
        share, is_part = min(ratio * own_df / df, 1), own_df < _SAME_DF * df
        if ratio > 1 and is_part and special.betaincc(own_df / 2, (df - own_df) / 2, share) < _DOUBTED:
            factor, df = ratio, own_df
        # Contrasts that scatter unequally, by John's test, count as fewer, after Greenhouse and Geisser.
        epsilon = count * ratio**2 / float(np.sum(covariance**2)) if count > 1 and ratio else 1.0
        if (
            special.chdtrc(count * (count + 1) / 2 - 1, own_df * (1 / epsilon - 1) / 2) < _DOUBTED
            and count > 1
        ):
            return factor, epsilon * count, epsilon * df
        return factor, count, df

    def _error_and_df(self, weights: Array) -> tuple[Array, Array]:
        if self.covariance is None or self.gradients is None:
            return np.full(len(weights), np.nan), np.full(len(weights), np.nan)
        variance = ((weights @ self.covariance) * weights).sum(-1)
        slopes = ((weights @ self.gradients) * weights).sum(-1)
        return np.sqrt(variance), 2 * variance**2 / (slopes * (self.uncertainty @ slopes)).sum(0)


def _product(a: Array, b: Array) -> Array:
    """a'b of two stacks."""
    return np.asarray(a.reshape(-1, a.shape[-1]).T @ b.reshape(-1, b.shape[-1]))


def _same_partition(a: Array, b: Array) -> bool:
    return len({*zip(a, b, strict=True)}) == len({*a}) == len({*b})
