"""All that a design tells of one measure."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from octa_rt.core.arrays import Array
from octa_rt.study.compare.design import GROUP, INTERACTION, TIME, Contrast, Design
from octa_rt.study.compare.mixed_model import Estimate, Fit, JointTest, Model
from octa_rt.study.compare.statistics import Difference, difference, mean_and_sd, modelled


@dataclass(frozen=True)
class Mean:
    """`mean` and `sd` describe the values. The `estimate` also allows for covariates and missing visits."""

    n: int
    mean: float
    sd: float
    estimate: float
    ci95_low: float
    ci95_high: float


@dataclass(frozen=True)
class Effects:
    differences: dict[Contrast, Difference]
    means: dict[tuple[str, int], Mean]

    overall: dict[str, JointTest]
    """For the group, the time and their interaction. Empty without times."""

    slopes: dict[str, Estimate]
    """For each covariate, the change in the measure for one of its units."""

    robust: frozenset[Contrast] = frozenset()
    """The differences whose errors are from the subjects' own scatter."""


class Analysis:
    """Measures that lack the same units share a model."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self._models: dict[bytes, Model] = {}
        self._subjects, self._groups, _, self._times = map(np.array, zip(*design.units, strict=True))
        self._weights = np.reshape([*map(design.weights, design.contrasts)], (-1, design.cells.shape[1]))
        self._cells = [(group, time) for group in design.groups for time in design.visits]
        places = {unit: place for place, unit in enumerate(design.units)}
        self._baseline = np.array([places.get(unit._replace(time=0), -1) for unit in design.units])

    def of(self, values: Array, *, robust: bool = True) -> Effects:
        """`values` has one for each unit, or NaN. Unless `robust`, all errors are the model's."""
        design, known = self.design, np.isfinite(values)
        sides = {contrast: self._sides(values, contrast) for contrast in design.contrasts}
        if not design.needs_model or not known.any():
            differences = {
                key: difference(*pair, paired=design.paired and not design.needs_model)
                for key, pair in sides.items()
            }
            return Effects(differences, self.described(values), {}, {})
        if (key := known.tobytes()) not in self._models:
            self._models[key] = design.model(known)
        fit = self._models[key].fit(values[known])
        fit, groups = fit if robust else replace(fit, scatter=None), self.replicated(known)
        estimates = dict(zip(design.contrasts, fit.estimates(self._weights), strict=True))
        differences = {
            contrast: modelled(
                *sides[contrast], found if {*contrast[1:3]} <= {*groups} else Estimate(found.estimate)
            )
            for contrast, found in estimates.items()
        }
        means = {
            cell: _mean(self._in(values, *cell), found if cell[0] in groups else Estimate(found.estimate))
            for cell, found in zip(self._cells, fit.estimates(np.eye(len(self._cells))), strict=True)
        }
        widened = frozenset(key for key in estimates if estimates[key].robust and differences[key].df > 0)
        return Effects(differences, means, self._overall(fit, groups), self._slopes(fit, known), widened)

    def described(self, values: Array) -> dict[tuple[str, int], Mean]:
        """Without a model."""
        return {cell: _mean(self._in(values, *cell)) for cell in self._cells}

    def replicated(self, known: Array) -> list[str]:
        """The groups that can be tested. One animal does not stand for a group, however often it was scanned."""
        return [g for g in self.design.groups if len({*self._subjects[known & (self._groups == g)]}) > 1]

    def _in(self, values: Array, group: str, time: int) -> Array:
        """A straight line's ends have no values of their own."""
        return np.asarray(
            values[(self._groups == group) & (self._times == time) & (not self.design.is_trend)]
        )

    def _sides(self, values: Array, contrast: Contrast) -> tuple[Array, Array]:
        effect, a, b, early, late = contrast
        if effect == INTERACTION:
            values, early = values - np.append(values, np.nan)[self._baseline], late
        return self._in(values, a, early), self._in(values, b, late)

    def _overall(self, fit: Fit, groups: list[str]) -> dict[str, JointTest]:
        """Type III tests, over the times at which each of the `groups` has a mean."""
        design = self.design
        if not design.timeline:
            return {}
        cells = (
            np.reshape([design.cell(g, time) for g in groups], (-1, len(self._cells)))
            for time in design.visits
        )
        means = np.array([each for each in cells if fit.model.determines(each).all()])
        tests = dict.fromkeys((GROUP, TIME, INTERACTION) if len(design.groups) > 1 else (TIME,), JointTest())
        if means.size:
            gaps, changes = means[:, 1:] - means[:, :1], means[1:] - means[:1]
            weights = {GROUP: gaps.mean(0), TIME: changes.mean(1), INTERACTION: gaps[1:] - gaps[:1]}
            tests = {
                effect: fit.joint_test(weights[effect].reshape(-1, len(self._cells))) for effect in tests
            }
        return tests

    def _slopes(self, fit: Fit, known: Array) -> dict[str, Estimate]:
        labels = [label for covariate in self.design.covariates for label in covariate.labels]
        spread = self.design.adjusters[known].std(0)
        per_unit = np.diag(1 / np.where(spread > 0, spread, 1))
        return dict(
            zip(labels, fit.estimates(np.pad(per_unit, ((0, 0), (len(self._cells), 0)))), strict=True)
        )


def _mean(values: Array, found: Estimate | None = None) -> Mean:
    """Without a model's estimate, the interval is Student's."""
    values = values[np.isfinite(values)]
    count, (mean, sd) = len(values), mean_and_sd(values)
    if found is None:
        half = float(special.stdtrit(count - 1, 0.975)) * sd / math.sqrt(count) if count > 1 else math.nan
        found = Estimate(mean, mean - half, mean + half)
    return Mean(count, mean, sd, found.estimate, found.ci95_low, found.ci95_high)
