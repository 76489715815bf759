"""Whether the images' quality differs between groups or times, and which differences that could explain.

A clouding window changes the measures of all animals alike, and so passes any test for a change. The quality as a
covariate does not prevent that: it is measured with noise, so a regression removes only a part of its effect.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from octa_rt.core.arrays import Array
from octa_rt.core.words import label, shown
from octa_rt.study.compare.design import GROUP, TIME, Contrast, Design
from octa_rt.study.compare.effects import Analysis, Mean
from octa_rt.study.compare.statistics import SIGNIFICANT, Difference, holm

# Differences in quality are logarithms of ratios, or differences between shares.
_NEGLIGIBLE = 0.02
"""Less moves no measure by as much as a scan's own noise."""
_NOTABLE = 0.05
"""From here on, the reader is told."""
_LARGE = 0.2
"""The vessels alone change the quality by less: capillaries that are 15% wider raise the signal to noise by 8%."""
_SENSITIVITY = 0.5
"""The most that a measure is taken to move, over the change in quality. In simulated scans, most move by under 0.3."""

_TITLES = {"signal_to_noise": "Signal to noise", "blur_fwhm_um": "Blur (µm)"}


@dataclass(frozen=True)
class Quality:
    values: dict[str, Array]
    """Each figure in each unit."""

    means: dict[str, dict[tuple[str, int], Mean]]

    allowances: dict[Contrast, float]
    """The share of a measure that the quality could explain in each difference. It is infinite if any could be."""

    notes: list[str]


def title_of(figure: str) -> str:
    return _TITLES.get(figure, label(figure))


def quality_of(analysis: Analysis, of_scans: Mapping[str, Sequence[float | None]]) -> Quality:
    design = analysis.design
    values = {figure: design.averaged(column) for figure, column in of_scans.items()}
    allowances, means, notes = dict.fromkeys(design.contrasts, 0.0), {}, []
    for figure, own in values.items():
        means[figure] = analysis.of(own).means if design.is_trend else analysis.described(own)
        # Clouding scales the signal, so groups that cloud alike differ in no ratio.
        is_share = figure.endswith("_share")
        found = _differences(analysis, own if is_share else np.log(np.where(own > 0, own, np.nan)))
        # Where a figure does not vary by chance, any difference is certain.
        p = np.nan_to_num([each.p for each in found.values()])
        sizes = {key: abs(each.difference) for key, each in found.items()}
        sure = [
            key
            for key, each in zip(found, holm(p), strict=True)
            if each < SIGNIFICANT and sizes[key] > _NOTABLE
        ]
        worst = {key.effect: key for key in sorted(sure, key=sizes.__getitem__)}
        notes += [_note(design, figure, key, found[key], is_share) for key in worst.values()]
        for key, chance in zip(found, p, strict=True):
            # A cause that is large at one time has begun at the earlier ones.
            is_large = key.effect in worst and sizes[worst[key.effect]] > _LARGE
            if sizes[key] > _NEGLIGIBLE and (chance < SIGNIFICANT or key.effect in worst):
                allowance = math.inf if is_large and chance < SIGNIFICANT else _SENSITIVITY * sizes[key]
                allowances[key] = max(allowances[key], allowance)
    return Quality(values, means, allowances, notes)


def p_beyond(test: Difference, allowance: float) -> float:
    """That of a difference larger than `allowance`, which is in the measure's unit. NaN if it has no bound."""
    if not (allowance and test.difference):
        return test.p
    left = max(1 - allowance / abs(test.difference), 0) if math.isfinite(allowance) else math.nan
    return float(2 * special.stdtr(test.df, -abs(test.t) * left))


def _differences(analysis: Analysis, values: Array) -> dict[Contrast, Difference]:
    known = np.isfinite(values)
    if not known.any() or np.ptp(values[known]) <= _NEGLIGIBLE:
        return {}
    # Here the error to avoid is to overlook a difference, and robust errors would overlook more.
    groups, found = set(analysis.replicated(known)), analysis.of(values, robust=False).differences.items()
    return {
        key: each
        for key, each in found
        if np.isfinite(each.difference) and {key.group_a, key.group_b} <= groups
    }


def _note(design: Design, figure: str, contrast: Contrast, found: Difference, is_share: bool) -> str:
    change = found.difference if is_share else np.expm1(found.difference)
    size = f"{100 * abs(change):.0f}{' points' if is_share else '%'} {'higher' if change > 0 else 'lower'}"
    among = {GROUP: "between groups", TIME: "between times"}.get(contrast.effect, "in how the groups change")
    p = f", p = {shown(found.p, 2)}" if np.isfinite(found.p) else ""
    name = title_of(figure).partition(" (")[0].lower()
    return f"The image quality differs {among}: the {name} is {size} ({design.named(contrast)}{p})."
