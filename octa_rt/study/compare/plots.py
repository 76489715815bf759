"""Every unit as a dot, so that the reader sees what a p-value rests on."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from octa_rt.core.words import shown
from octa_rt.measure.layers import measure_named
from octa_rt.output.report.drawing import figure
from octa_rt.study.compare.statistics import SIGNIFICANT
from octa_rt.study.compare.study import Comparison, subject_means

# Okabe and Ito's, which all eyes tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_ROW_IN, _LINE_IN, _CHARACTERS_PER_INCH = 2.6, 0.15, 14
_SHEET_IN, _SHEET_ROWS = 9.3, 4
"""A figure of this width and with so many rows is still legible on a sheet of paper."""


def panels_per_sheet(comparison: Comparison) -> int:
    return _SHEET_ROWS * _across(comparison)[1]


def _across(comparison: Comparison) -> tuple[float, int]:
    """A panel's width in inches, and how many fit in a row."""
    width = max(2.3, 0.7 * len(comparison.groups) + 0.6)
    return width, max(int(_SHEET_IN / width), 1)


def plot_measures(comparison: Comparison, labels: Mapping[str, str], path: Path) -> None:
    count, (width, columns) = len(labels), _across(comparison)
    columns = min(count, columns)
    ticks, key = _group_labels(comparison.groups, round(_CHARACTERS_PER_INCH * width * columns))
    height = _ROW_IN * -(-count // columns) + _LINE_IN * len(key)
    # Fixed margins in inches, since fitting them to dozens of plots takes many seconds.
    with figure(path, width * columns, height, layout="none") as canvas:
        for index, (measure, label) in enumerate(labels.items()):
            row, column = divmod(index, columns)
            box = np.array([column * width + 0.62, height - (row + 1) * _ROW_IN + 0.4, width - 0.75, 1.45])
            axes = canvas.add_axes(tuple(box / np.tile(canvas.get_size_inches(), 2)))
            _strips(axes, comparison, measure, label)
            axes.set_xticks(range(len(ticks)), ticks, fontsize=8)
        canvas.text(0.01, 0.05 / height, "\n".join(key), va="bottom", fontsize=8)


def plot_regression(comparison: Comparison, path: Path) -> None:
    points = partial(subject_means, comparison.design, comparison.values)
    pairs = list(dict.fromkeys((row["y"], row["x"]) for row in comparison.regression))
    with figure(path, 4.2 * len(pairs), 3.6) as canvas:
        for index, (y, x) in enumerate(pairs, 1):
            axes = canvas.add_subplot(
                1, len(pairs), index, xlabel=measure_named(x).label, ylabel=measure_named(y).label
            )
            dots = [
                axes.plot(points(x, group), points(y, group), "o", color=colour_of(place))[0]
                for place, group in enumerate(comparison.groups)
            ]
            axes.locator_params(nbins=5)
            axes.legend(dots, comparison.groups, frameon=False)
            for row in comparison.regression:
                if (row["y"], row["group"]) == (y, "") and np.isfinite(row["slope"]):
                    span = np.array([np.nanmin(points(x, None)), np.nanmax(points(x, None))])
                    axes.plot(span, row["intercept"] + row["slope"] * span, "k", lw=1)
                    axes.set_title(
                        f"slope {shown(row['slope'])}, R² {row['r_squared']:.2f}, p {shown(row['p'], 2)}"
                    )


def _group_labels(groups: Sequence[str], characters: int) -> tuple[list[str], list[str]]:
    """What stands under each group, and the lines of a key if the names are too long to stand there whole."""
    wrapped = [textwrap.wrap(group, 11, break_long_words=False) for group in groups]
    if all(len(lines) <= 2 and all(len(line) <= 13 for line in lines) for lines in wrapped):
        return ["\n".join(lines) for lines in wrapped], []
    numbers = [str(place + 1) for place in range(len(groups))]
    entries = (f"{number}: {group}" for number, group in zip(numbers, groups, strict=True))
    return numbers, [line for entry in entries for line in textwrap.wrap(entry, characters)]


def _strips(axes: Axes, comparison: Comparison, measure: str, label: str) -> None:
    """The dots of each group, with its mean and standard deviation."""
    columns = [comparison.column(measure, group) for group in comparison.groups]
    subjects = defaultdict(list)
    for unit, value in zip(comparison.design.units, comparison.column(measure), strict=True):
        subjects[unit.subject].append((comparison.groups.index(unit.group), value))
    lines = [points for points in subjects.values() if points[0][0] != points[-1][0]]
    axes.add_collection(LineCollection(lines, color="#c3cad3", linewidths=0.7, zorder=1))
    for place, values in enumerate(columns):
        values = values[np.isfinite(values)]
        spread = 0 if lines else 0.4 * ((np.arange(len(values)) * 0.618 + 0.5) % 1 - 0.5)
        axes.plot(
            np.full(len(values), place) + spread, values, "o", ms=4, alpha=0.8, mew=0, color=colour_of(place)
        )
        if len(values) > 1:
            axes.errorbar(place + 0.3, values.mean(), values.std(ddof=1), fmt="_", color="k", lw=1, ms=7)
    axes.set_xlim(-0.5, len(columns) - 0.4)
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.ticklabel_format(axis="y", useOffset=False)
    tests = [row["p_corrected"] for row in comparison.statistics if row["measure"] == measure]
    title = textwrap.fill(label, 28)
    if known := [p for p in tests if np.isfinite(p)]:
        title += f"\n{'least ' * (len(tests) > 1)}corrected p {shown(min(known), 2)}"
    axes.set_title(title, fontsize=8.5, y=1, weight="bold" if min(known, default=1) < SIGNIFICANT else None)


def colour_of(place: int) -> str:
    return _COLOURS[place % len(_COLOURS)]
