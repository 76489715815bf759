"""The tests of all measures as rows, corrected together."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.words import counted
from octa_rt.study.compare.design import Contrast, Design
from octa_rt.study.compare.effects import Analysis, Mean
from octa_rt.study.compare.quality import p_beyond, quality_of
from octa_rt.study.compare.statistics import SIGNIFICANT, Difference, holm
from octa_rt.study.mixing import some

Row = dict[str, Any]
Columns = Mapping[str, Sequence[float | None]]
"""A value for each scan, by name."""

_UNCORRECTED = {"p_corrected": math.nan}
"""Holds the column's place until all tests are known."""


def tables_of(
    design: Design, unit: str, measures: Columns, figures: Columns, ignore_quality: bool
) -> tuple[dict[str, list[Row]], list[str]]:
    """The tables by their names in `Comparison`, and notes on them. The `figures` are of the images' quality."""
    analysis = Analysis(design)
    quality = quality_of(analysis, figures)
    allowances = quality.allowances if any(quality.allowances.values()) and not ignore_quality else None
    values = {measure: design.averaged(column) for measure, column in measures.items()}
    found = {measure: analysis.of(own) for measure, own in values.items()}
    tables: dict[str, list[Row]] = {name: [] for name in ("statistics", "effects", "means", "covariates")}
    for measure, effects in found.items():
        start, known = {"measure": measure}, values[measure][np.isfinite(values[measure])]
        level = float(np.abs(known).mean()) if known.any() else 1.0
        rows = [
            start | {"group_a": key.group_a, "group_b": key.group_b} | vars(test) | _UNCORRECTED | _times(design, key)
            | ({"robust": key in effects.robust} if design.needs_model else {})
            | (_beyond_quality(test, allowances[key] * level) if allowances else {})
            for key, test in effects.differences.items()
        ]  # fmt: skip
        tables["statistics"] += rows
        for effect, overall in effects.overall.items():
            parts = [row for row in rows if row["effect"] == effect]
            doubt = _overall_beyond_quality(overall.p, parts) if allowances else {}
            tables["effects"].append(start | {"effect": effect} | vars(overall) | _UNCORRECTED | doubt)
        tables["means"] += _means(design, measure, effects.means)
        tables["covariates"] += [
            start | {"covariate": name} | vars(each) for name, each in effects.slopes.items()
        ]
    tables["quality"] = [row for name, means in quality.means.items() for row in _means(design, name, means)]
    tables["values"] = _values(design, unit, values | quality.values)
    tests, notes = tables["statistics"] + tables["effects"], quality.notes
    plain, corrected = _corrected(tests, "p"), _corrected(tests, "p_beyond_quality" if allowances else "p")
    for row, p in zip(tests, corrected.tolist(), strict=True):
        row["p_corrected"] = p
    if lost := [
        tests[at]["measure"] for at in np.flatnonzero((plain < SIGNIFICANT) & ~(corrected < SIGNIFICANT))
    ]:
        notes.append(
            f"A difference in image quality could explain {counted(len(lost), 'significant test')} of "
            f"{some([*dict.fromkeys(lost)])}. Such a test is no finding, unless you give --ignore-quality."
        )
    return tables, notes


def _corrected(tests: Sequence[Row], column: str) -> Array:
    """An overall test that only repeats a single difference counts once."""
    keys = [(row["measure"], f"{row['p']:.9g}") for row in tests]
    single = {key: at for at, key in enumerate(keys) if "t" in tests[at]}
    twin = np.array([at if "t" in tests[at] else single.get(key, at) for at, key in enumerate(keys)], int)
    p = np.array([row[column] if twin[at] == at else np.nan for at, row in enumerate(tests)])
    return np.asarray(holm(p)[twin])


def _beyond_quality(test: Difference, allowance: float) -> Row:
    doubt = "confounded" if allowance == math.inf else "differs" if allowance else ""
    return {"quality": doubt, "p_beyond_quality": p_beyond(test, allowance)}


def _overall_beyond_quality(p: float, parts: Sequence[Row]) -> Row:
    """Where the quality differs, an overall test is no stronger than the best of its single differences."""
    if not any(row["quality"] for row in parts):
        return {"quality": "", "p_beyond_quality": p}
    best = np.fmin.reduce([row["p_beyond_quality"] for row in parts])
    return {
        "quality": "confounded" if np.isnan(best) else "differs",
        "p_beyond_quality": float(np.maximum(p, best)),
    }


def _times(design: Design, contrast: Contrast) -> Row:
    if not design.timeline:
        return {}
    labels = design.timeline.labels
    return {"effect": contrast.effect, "time_a": labels[contrast.time_a], "time_b": labels[contrast.time_b]}


def _time(design: Design, time: int) -> Row:
    return {"time": design.timeline.labels[time]} if design.timeline else {}


def _means(design: Design, name: str, means: Mapping[tuple[str, int], Mean]) -> list[Row]:
    return [
        {"measure": name, "group": group} | _time(design, time) | vars(mean)
        for (group, time), mean in means.items()
    ]


def _values(design: Design, name: str, values: Mapping[str, Array]) -> list[Row]:
    rows = []
    for place, (unit, scans) in enumerate(design.units.items()):
        row: Row = {name: unit.subject, "group": unit.group} | ({} if unit.eye is None else {"eye": unit.eye})
        row |= _time(design, unit.time) | {"n_scans": len(scans)}
        row |= {} if design.elapsed is None else {"elapsed": float(design.elapsed[place])}
        row |= {measure: float(column[place]) for measure, column in values.items()}
        for covariate in design.covariates:
            own = covariate.values[scans]
            row[covariate.heading] = float(own.mean()) if own.dtype.kind == "f" else "/".join(np.unique(own))
        rows.append(row)
    return rows
