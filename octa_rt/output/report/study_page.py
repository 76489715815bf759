"""overview.html: every scan of a study in one table, to check them by eye."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.words import counted
from octa_rt.output.report import document
from octa_rt.output.report.numbers import Figure, headlines, quality_figures
from octa_rt.output.report.thumbnail import THUMBNAIL
from octa_rt.results.loading import REPORT

_OUTLIER_SCORE, _SD_PER_MAD = 3.5, 1.4826
"""An outlier lies this many standard deviations from the median, as estimated from the median absolute deviation."""
_LEAST_ALIKE = 5
"""Fewer scans say too little of what is usual. The spread of n is uncertain too, so it is taken 1 + 5 / n times."""
_LEAST_SPREAD, _LEAST_SPREAD_OF_SHARES = 0.03, 0.01
"""Of the median, and for a share of the scan, which is mostly 0, of the whole. Repeated scans differ by about the
first, so where all values are nearly the same, a trifle makes no outlier."""


@dataclass(frozen=True)
class ScanRow:
    name: str
    error: str = ""
    """Why the last attempt failed. Any numbers are then those of an earlier result."""

    reviewed: str = ""
    kind: tuple[object, ...] = ()
    """Only scans of one kind are held against each other."""

    facts: str = ""
    report: str = ""
    picture: str = ""
    """Both are addresses, relative to the page."""

    warnings: Sequence[Mapping[str, str]] = ()
    figures: Mapping[str, Figure] = field(default_factory=dict)


def row_of(study: Path, folder: Path, summary: Mapping[str, Any], reviewed: str) -> ScanRow:
    """`folder` holds the result that `summary` is of: a scan's folder in `study`, or the review's within that."""

    def address(*names: str) -> str:
        found = [folder / name for name in names if (folder / name).is_file()]
        return quote(os.fsencode(found[0].relative_to(study).as_posix())) if found else ""

    return ScanRow(
        folder.relative_to(study).parts[0],
        reviewed=reviewed,
        kind=(summary["kind"], summary.get("slab") or "inner"),
        facts=" · ".join(filter(None, ((summary.get("eye") or "").upper(), summary.get("slab")))),
        report=address(REPORT),
        picture=address(THUMBNAIL, "enface.png"),  # Release 0.2.0 wrote no thumbnail.
        warnings=summary["warnings"],
        figures=quality_figures(summary["quality"]) | headlines(summary),
    )


def study_page(title: str, rows: Sequence[ScanRow]) -> bytes:
    titles = {name: figure.label for row in rows for name, figure in row.figures.items()}
    sides = _outliers(rows)
    doubtful = [bool(row.error or row.warnings or own) for row, own in zip(rows, sides, strict=True)]
    counts = {
        "failed": sum(bool(row.error) for row in rows),
        "with warnings": sum(bool(row.warnings) for row in rows),
        "with outliers": sum(map(bool, sides)),
    }
    return document.render(
        "study.html",
        title=title,
        subtitle=" · ".join((counted(len(rows), "scan"), *(f"{n:,} {what}" for what, n in counts.items()))),
        titles=titles,
        rows=list(zip(rows, sides, doubtful, strict=True)),
        n_doubtful=sum(doubtful),
    )


def _outliers(rows: Sequence[ScanRow]) -> list[dict[str, str]]:
    """For each row, the names of its figures that are "high" or "low" among the scans of its kind."""
    alike: dict[tuple[object, str], dict[int, float]] = defaultdict(dict)
    for number, row in enumerate(rows):
        for name, figure in row.figures.items():
            if figure.value is not None:
                alike[row.kind, name][number] = figure.value
    sides: list[dict[str, str]] = [{} for _ in rows]
    for (_, name), values in alike.items():
        if len(values) >= _LEAST_ALIKE:
            scores = _scores(np.array(list(values.values()), float), name.endswith("_share"))
            for number, score in zip(values, scores.tolist(), strict=True):
                if abs(score) > _OUTLIER_SCORE:
                    sides[number][name] = "high" if score > 0 else "low"
    return sides


def _scores(values: Array, is_share: bool) -> Array:
    deviations = values - (median := np.median(values))
    least = max(_LEAST_SPREAD * abs(median), _LEAST_SPREAD_OF_SHARES if is_share else 1e-9)
    spread = max(_SD_PER_MAD * np.median(np.abs(deviations)), least)
    return np.asarray(deviations / (spread * (1 + _LEAST_ALIKE / len(values))))
