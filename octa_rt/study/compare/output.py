"""A comparison's folder: its tables, its plots and a page."""

import codecs
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from octa_rt.core.errors import InputError
from octa_rt.core.words import counted, listed, shown
from octa_rt.io.tables import write_csv
from octa_rt.measure.layers import measure_named
from octa_rt.output.report import document
from octa_rt.output.report.content import Table
from octa_rt.results import folder as folders
from octa_rt.results.provenance import versions
from octa_rt.results.summary import FORMAT_VERSION, write_summary
from octa_rt.study.compare.plots import plot_measures, plot_regression
from octa_rt.study.compare.statistics import SIGNIFICANT
from octa_rt.study.compare.study import Comparison, Row


def write_comparison(comparison: Comparison, directory: Path, overwrite: bool) -> None:
    if "graph.npz" in folders.our_files(directory):
        raise InputError(f"{directory} holds the result of a scan. Save the comparison in another folder.")
    if directory.resolve() in {scan.folder.parent for scan in comparison.scans}:
        raise InputError(
            f"{directory} holds the results that are compared. Name another folder, or one inside it."
        )
    tables = {name: getattr(comparison, name) for name in ("statistics", "regression", "values")}
    with folders.writing(directory, overwrite) as folder:
        for name, rows in tables.items():
            if rows:
                columns = {key: np.array([row[key] for row in rows]) for key in rows[0]}
                write_csv(columns, path := folder / f"{name}.csv")
                path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())  # For Excel, and the groups' names.
        plot_measures(comparison, folder / "figures" / "measures")
        if comparison.regression:
            plot_regression(comparison, folder / "figures" / "regression")
        (folder / "report.html").write_bytes(_page(comparison, folder / "figures"))
        record = {
            "format_version": FORMAT_VERSION,
            "kind": "comparison",
            "unit": comparison.unit,
            "test": "paired t-test" if comparison.paired else "Welch's t-test",
            "correction": "Holm",
            "notes": comparison.notes,
            "scans": [
                vars(scan.member)
                | {
                    "reviewed": "review" in scan.summary,
                    "warnings": scan.summary["warnings"],
                    "versions": scan.summary["versions"],
                }
                for scan in comparison.scans
            ],
            **tables,
            "versions": versions(),
        }
        write_summary(record, folder)


def group_sizes(comparison: Comparison) -> str:
    groups = [row["group"] for row in comparison.values]
    return listed(f"{name} ({counted(groups.count(name), comparison.unit)})" for name in comparison.groups)


def _page(comparison: Comparison, figures: Path) -> bytes:
    plots = {
        path.stem: document.data_address(path.read_bytes(), "image/svg+xml") for path in figures.glob("*.svg")
    }
    return document.render(
        "comparison.html",
        Path(__file__).parent,
        title=" versus ".join(comparison.groups),
        subtitle=group_sizes(comparison),
        notes=comparison.notes,
        unit=comparison.unit,
        methods=_methods(comparison),
        tests=_tests(comparison),
        plots=plots,
        lines=_lines(comparison.regression),
    )


def _methods(comparison: Comparison) -> str:
    unit = "subject, whose scans were averaged" if comparison.unit == "subject" else "scan"
    test = "paired t-tests" if comparison.paired else "Welch's t-tests"
    count = sum(bool(np.isfinite(row["p"])) for row in comparison.statistics)
    return (
        f"The unit of analysis was the {unit}. Groups were compared by two-sided {test}, with Holm's correction "
        f"over {counted(count, 'test')}. Effect sizes are Hedges' g. A star marks a corrected p below {SIGNIFICANT}."
    )


def _tests(comparison: Comparison) -> Iterator[Table]:
    for pair in dict.fromkeys((row["group_a"], row["group_b"]) for row in comparison.statistics):
        rows = [row for row in comparison.statistics if (row["group_a"], row["group_b"]) == pair]
        header = (
            "Measure",
            *(f"{name}, mean ± SD" for name in pair),
            "n",
            "Difference (95% CI)",
            "g",
            "p",
            "Corrected p",
        )
        yield Table(f"{pair[1]} against {pair[0]}", header, list(map(_test, rows)))


def _test(row: Row) -> Sequence[object]:
    return (
        measure_named(row["measure"]).label,
        *(f"{shown(row[f'mean_{side}'])} ± {shown(row[f'sd_{side}'], 2)}" for side in "ab"),
        f"{row['n_a']}, {row['n_b']}",
        f"{shown(row['difference'])} ({shown(row['ci95_low'], 2)} to {shown(row['ci95_high'], 2)})",
        shown(row["hedges_g"], 2),
        shown(row["p"], 2),
        "★ " * (row["p_corrected"] < SIGNIFICANT) + shown(row["p_corrected"], 2),
    )


def _lines(rows: Sequence[Row]) -> Table:
    keys = ("n", "slope", "intercept", "r_squared", "p")
    cells = [
        (measure_named(row["y"]).label, row["group"] or "all groups", *(row[key] for key in keys))
        for row in rows
    ]
    return Table("Fitted lines", ("Measure", "Group", "n", "Slope", "Intercept", "R²", "p"), cells)
