"""A comparison's report."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from octa_rt.core.words import counted, listed, shown
from octa_rt.measure.layers import measure_named
from octa_rt.output.report import document
from octa_rt.output.report.content import Table
from octa_rt.study.compare.design import GROUP, INTERACTION, TIME
from octa_rt.study.compare.quality import title_of
from octa_rt.study.compare.statistics import SIGNIFICANT
from octa_rt.study.compare.study import Comparison
from octa_rt.study.compare.tables import Row

_EFFECTS = {GROUP: "Group", TIME: "Time", INTERACTION: "Group × time"}
_MOST_DETAILED = 12
"""With more measures, only those with a finding get a table of all their differences."""


def page_of(comparison: Comparison, figures: dict[str, list[Path]]) -> bytes:
    """`figures` are the SVG files of each section."""
    has_times, has_tests = bool(comparison.times), bool(comparison.statistics)
    # Without times, the tables of the differences hold the means.
    shows_means = len(comparison.groups) == 1 or (has_times and len(comparison.measures) <= _MOST_DETAILED)
    return document.render(
        "comparison.html",
        Path(__file__).parent,
        title=" versus ".join(comparison.groups) if len(comparison.groups) > 1 else "One group",
        subtitle=group_sizes(comparison),
        notes=comparison.notes,
        unit=comparison.unit,
        has_times=has_times,
        methods=methods(comparison) if has_tests else "",
        tests=[*_overall(comparison), *_details(comparison)] if has_times else list(_pairs(comparison)),
        means=list(_means(comparison, comparison.means)) if shows_means else [],
        quality=list(_means(comparison, comparison.quality)),
        plots={
            section: [document.data_address(path.read_bytes(), "image/svg+xml") for path in paths]
            for section, paths in figures.items()
        },
        lines=_lines(comparison.regression),
    )


def group_sizes(comparison: Comparison) -> str:
    subjects = comparison.design.subjects_of
    sizes = listed(f"{name} ({counted(len(subjects(name)), comparison.unit)})" for name in comparison.groups)
    return f"{sizes} at {counted(len(comparison.times), 'time')}" if comparison.times else sizes


def findings(comparison: Comparison) -> Iterator[tuple[str, str, float]]:
    """The measure, the test in words and the corrected p of each that is significant. Overall tests come first."""
    for row in comparison.effects:
        if row["p_corrected"] < SIGNIFICANT:
            yield row["measure"], _EFFECTS[row["effect"]].lower(), row["p_corrected"]
    for row, name in _named(comparison):
        if row["p_corrected"] < SIGNIFICANT:
            yield row["measure"], f"{name}: {_interval(row)}", row["p_corrected"]


def name_of_test(comparison: Comparison) -> str:
    if not comparison.design.needs_model:
        return "paired t-test" if comparison.paired else "Welch's t-test"
    return "linear mixed model" if comparison.design.model().random else "linear model"


def formula(comparison: Comparison) -> str:
    """The model as lme4 writes it, for the columns of values.csv."""
    design = comparison.design
    factors = ["group"] * (len(design.groups) > 1) + [
        "elapsed" if design.is_trend else "factor(time)"
    ] * bool(design.timeline)
    covariates = (
        each.heading if each.heading.isidentifier() else f"`{each.heading}`" for each in design.covariates
    )
    terms = [" * ".join(factors) or "1", *covariates, *(f"(1 | {name})" for name in design.model().random)]
    return f"measure ~ {' + '.join(terms)}"


def methods(comparison: Comparison) -> str:
    tests = comparison.statistics + comparison.effects
    if not comparison.design.needs_model:
        unit = "subject, whose scans were averaged" if comparison.unit == "subject" else "scan"
        how = f"The unit of analysis was the {unit}. Groups were compared by two-sided {name_of_test(comparison)}s."
    elif comparison.design.model().random:
        how = (
            f"Each measure was fitted by the linear mixed model {formula(comparison)}, with REML in statsmodels. The t "
            "and type III F tests and the intervals use Satterthwaite's degrees of freedom."
        )
    else:
        how = (
            f"Each measure was fitted by the linear model {formula(comparison)}, with t and type III F tests."
        )
    how += comparison.design.needs_model * (
        " Where the subjects scattered more along a test than the model has it, or unequally (p < 0.2), the test has "
        "cluster-robust errors (CR2) with Bell and McCaffrey's degrees of freedom, or Greenhouse and Geisser's "
        "correction. Its p is then marked with an r."
    )
    doubted = (
        " A dagger marks a test along which the image quality differs. It counts only what exceeds half of that "
        "difference, in percent, and has no corrected p where the quality differs by over 20%."
    )
    return (
        f"{how} P values were corrected by Holm's method over all measures and tests together. Effect sizes are "
        f"Hedges' g. A star marks a corrected p below {SIGNIFICANT}."
        f"{doubted * any(row.get('quality') for row in tests)}"
    )


def _named(comparison: Comparison) -> Iterator[tuple[Row, str]]:
    names = [*map(comparison.design.named, comparison.design.contrasts)]
    return zip(comparison.statistics, names * len(comparison.measures), strict=True)


def _pairs(comparison: Comparison) -> Iterator[Table]:
    for pair in dict.fromkeys((row["group_a"], row["group_b"]) for row in comparison.statistics):
        header = ("Measure", *(f"{name}, mean ± SD" for name in pair), *_TEST_HEADER)
        rows = [
            (measure_named(row["measure"]).label, *(_spread(row, side) for side in ("_a", "_b")), *_test(row))
            for row in comparison.statistics
            if (row["group_a"], row["group_b"]) == pair
        ]
        yield Table(f"{pair[1]} against {pair[0]}", header, rows)


def _overall(comparison: Comparison) -> Iterator[Table]:
    names = [_EFFECTS[effect] for effect in dict.fromkeys(row["effect"] for row in comparison.effects)]
    rows: dict[str, list[str]] = {}
    for row in comparison.effects:
        cells = rows.setdefault(row["measure"], [measure_named(row["measure"]).label])
        cells += [_p(row), _corrected(row)]
    header = ("Measure", *(text for name in names for text in (f"{name}, p", "Corrected p")))
    yield Table("Overall tests", header, list(rows.values()))


def _details(comparison: Comparison) -> Iterator[Table]:
    found, named = {measure for measure, _, _ in findings(comparison)}, list(_named(comparison))
    for measure in comparison.measures:
        if measure in found or len(comparison.measures) <= _MOST_DETAILED:
            rows = [(name, *_test(row)) for row, name in named if row["measure"] == measure]
            yield Table(measure_named(measure).label, ("", *_TEST_HEADER), rows)


def _means(comparison: Comparison, means: Sequence[Row]) -> Iterator[Table]:
    """A table for each group, with a column for each time."""
    title = title_of if means is comparison.quality else lambda name: measure_named(name).label
    if means and not comparison.times and len(comparison.groups) == 1:
        rows = [(title(r["measure"]), r["n"], _spread(r), _interval(r, "estimate")) for r in means]
        yield Table(comparison.groups[0], ("Measure", "n", "Mean ± SD", "Mean (95% CI)"), rows)
        return
    for group in (comparison.groups if comparison.times else [None]) if means else ():
        own = [row for row in means if group in (None, row["group"])]
        cells: dict[str, list[str]] = {}
        for row in own:
            cells.setdefault(row["measure"], [title(row["measure"])]).append(
                _spread(row) if row["n"] else shown(row["estimate"])
            )
        header = dict.fromkeys(str(row.get("time", row["group"])) for row in own)
        yield Table(f"{group}, mean ± SD" if group else "Mean ± SD", ("", *header), list(cells.values()))


_TEST_HEADER = ("n", "Difference (95% CI)", "g", "p", "Corrected p")


def _test(row: Row) -> Sequence[str]:
    counts = f"{row['n_a']}, {row['n_b']}" if row["n_a"] + row["n_b"] else "–"
    return counts, _interval(row), shown(row["hedges_g"], 2), _p(row), _corrected(row)


def _spread(row: Row, side: str = "") -> str:
    return f"{shown(row[f'mean{side}'])} ± {shown(row[f'sd{side}'], 2)}"


def _interval(row: Row, key: str = "difference") -> str:
    if not np.isfinite(row["ci95_low"]):
        return shown(row[key])
    return f"{shown(row[key])} ({shown(row['ci95_low'])} to {shown(row['ci95_high'])})"


def _p(row: Row) -> str:
    return shown(row["p"], 2) + " r" * bool(row.get("robust"))


def _corrected(row: Row) -> str:
    return (
        "★ " * bool(row["p_corrected"] < SIGNIFICANT)
        + shown(row["p_corrected"], 2)
        + " †" * bool(row.get("quality"))
    )


def _lines(rows: Sequence[Row]) -> Table:
    keys = ("n", "slope", "intercept", "r_squared", "p")
    cells = [
        (measure_named(row["y"]).label, row["group"] or "all groups", *(row[key] for key in keys))
        for row in rows
    ]
    return Table("Fitted lines", ("Measure", "Group", "n", "Slope", "Intercept", "R²", "p"), cells)
