"""Time courses: a line for each animal, under each group's means and their intervals."""

import itertools
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from octa_rt.core.arrays import Array
from octa_rt.core.words import shown
from octa_rt.output.report.drawing import figure
from octa_rt.study.compare.design import INTERACTION, TIME
from octa_rt.study.compare.plots import colour_of
from octa_rt.study.compare.statistics import SIGNIFICANT
from octa_rt.study.compare.study import Comparison
from octa_rt.study.compare.timeline import Timeline
from octa_rt.study.compare.times import NUMBER, unit_in, words

PANELS = 12
"""So many fill a sheet of paper."""
_COLUMN_IN = 3.5
"""The width of a journal's column."""
_PANEL_IN = (2.4, 2.2)
_MARKERS = "os^Dv<>PXph*"
"""The groups stay apart in grey."""
_LEAST_GAP = 0.06
"""As a share of the whole time. If two visits are closer, as in 1 h, 1 d and 4 weeks, all are spaced evenly."""


def plot_course(comparison: Comparison, timeline: Timeline, measure: str, label: str, path: Path) -> None:
    """One measure, as a figure for a paper."""
    with figure(path, _COLUMN_IN, 2.9) as canvas:
        axes = canvas.add_subplot(ylabel=textwrap.fill(label, 30))
        _course(axes, comparison, timeline, measure)
        axes.set_title(_verdict(comparison, measure), fontsize=8, loc="left")
        handles, names, columns = _key(comparison, 52)
        canvas.legend(handles, names, loc="outside upper center", ncols=columns, frameon=False, fontsize=8)


def plot_courses(comparison: Comparison, timeline: Timeline, labels: Mapping[str, str], path: Path) -> None:
    """Up to `PANELS` measures, by their `labels`."""
    (width, height), columns = _PANEL_IN, min(len(labels), 3)
    handles, names, across = _key(comparison, 32 * columns)
    top = 0.1 + 0.2 * -(-len(names) // across) * max(name.count("\n") + 1 for name in names)
    size = np.array([width * columns, height * -(-len(labels) // columns) + top])
    # Fixed margins in inches, since fitting them to dozens of plots takes many seconds.
    with figure(path, *size, layout="none") as canvas:
        for index, (measure, label) in enumerate(labels.items()):
            row, column = divmod(index, columns)
            box = np.array(
                [column * width + 0.6, size[1] - top - (row + 1) * height + 0.48, width - 0.8, 1.2]
            )
            axes = canvas.add_axes(tuple(box / np.tile(size, 2)))
            _course(axes, comparison, timeline, measure)
            title = "\n".join(filter(None, (textwrap.fill(label, 36), _verdict(comparison, measure))))
            axes.set_title(title, fontsize=7.5, y=1, pad=4)
        canvas.legend(handles, names, loc="upper center", ncols=across, frameon=False, fontsize=8)


def _course(axes: Axes, comparison: Comparison, timeline: Timeline, measure: str) -> None:
    x, design, values = _time_axis(axes, timeline), comparison.design, comparison.column(measure)
    step = np.diff(x[design.visits]).min()
    dodge = min(0.03 * np.ptp(x), 0.5 * step / len(design.groups))
    for place, group in enumerate(design.groups):
        at, colour = x + dodge * (place - (len(design.groups) - 1) / 2), colour_of(place)
        own = [
            (u, y) for u, y in zip(design.units, values, strict=True) if u.group == group and np.isfinite(y)
        ]
        lines = [
            [(at[u.time], y) for u, y in series] for _, series in itertools.groupby(own, lambda p: p[0][:3])
        ]
        faint: dict[str, Any] = {"color": colour, "alpha": 0.4 if len(lines) <= 12 else 0.2}
        axes.add_collection(LineCollection(lines, linewidths=0.6, **faint))
        axes.plot(
            [at[u.time] for u, _ in own],
            [y for _, y in own],
            "o",
            ms=2.2 if len(lines) < len(own) else 4.5,
            mew=0,
            **faint,
        )
        rows = [
            r for r in comparison.means + comparison.quality if (r["measure"], r["group"]) == (measure, group)
        ]
        mean, low, high = (
            np.array([row[key] for row in rows]) for key in ("estimate", "ci95_low", "ci95_high")
        )
        known = np.isfinite(mean)
        bars = np.abs([mean - low, high - mean])[:, known]
        axes.errorbar(
            at[design.visits][known], mean[known], bars, elinewidth=1, capsize=2, zorder=3, **_style(place)
        )
    axes.set_xlim(x[0] - 0.08 * np.ptp(x), x[-1] + 0.08 * np.ptp(x))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.tick_params(labelsize=8)


def _time_axis(axes: Axes, timeline: Timeline) -> Array:
    """Labels it, and returns where each time lies."""
    x, ticks, unit = timeline.positions, timeline.labels, timeline.unit
    if not timeline.is_trend and np.diff(x).min() < _LEAST_GAP * np.ptp(x) and np.ptp(np.diff(x)) > 0:
        x = np.arange(len(x), dtype=float)
    if len({unit_in(tick) for tick in ticks} - {None}) > 1 and not timeline.is_trend:
        axes.set_xlabel("Time")  # 1 h and 4 weeks read best as they were typed.
    elif unit:
        axes.set_xlabel(f"{'Age' if 'age' in words(timeline.heading) else 'Time'} ({unit})")
        numbers = (f"{round(at, 2):g}" for at in timeline.positions)
        ticks = [number if NUMBER.search(tick) else tick for number, tick in zip(numbers, ticks, strict=True)]
    else:
        axes.set_xlabel(timeline.heading[0].upper() + timeline.heading[1:])
    if timeline.is_trend:
        return x
    every = -(-len(x) // 8)
    room = 24 * np.diff(x[::every]).min() / np.ptp(x)  # In characters.
    is_tight = any(len(a) + len(b) > 2 * room for a, b in itertools.pairwise(ticks[::every]))
    slant: dict[str, Any] = {"rotation": 25, "ha": "right", "rotation_mode": "anchor"} if is_tight else {}
    axes.set_xticks(x[::every], ticks[::every], **slant)
    return x


def _verdict(comparison: Comparison, measure: str) -> str:
    """The test of whether the groups' courses differ, or of whether one group changes."""
    effect, name = (INTERACTION, "Group × time") if len(comparison.groups) > 1 else (TIME, "Time")
    for row in comparison.effects:
        if (row["measure"], row["effect"]) == (measure, effect) and np.isfinite(row["p"]):
            p = row["p_corrected"]
            if np.isnan(p):
                return f"{name}: confounded by image quality"
            return f"{name}: corrected p = {shown(p, 2)}{' *' * (p < SIGNIFICANT)}"
    return ""


def _key(comparison: Comparison, characters: int) -> tuple[list[Artist], list[str], int]:
    """A legend's handles, names and number of columns, for a width of so many characters."""
    groups = [f"{group} (n = {len(comparison.design.subjects_of(group))})" for group in comparison.groups]
    names = [textwrap.fill(group, characters - 8) for group in groups]
    columns = min(len(groups), max(characters // (max(map(len, groups)) + 8), 1))
    return [Line2D([], [], **_style(place)) for place in range(len(groups))], names, columns


def _style(place: int) -> dict[str, Any]:
    return {
        "color": colour_of(place),
        "marker": _MARKERS[place],
        "ms": 4.5,
        "lw": 1.6,
        "mec": "white",
        "mew": 0.5,
    }
