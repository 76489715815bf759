"""A comparison's folder: its tables, its plots and a page."""

import codecs
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from octa_rt.core.errors import InputError
from octa_rt.io.tables import as_text, write_csv
from octa_rt.measure.layers import measure_named
from octa_rt.results import folder as folders
from octa_rt.results.provenance import versions
from octa_rt.results.summary import FORMAT_VERSION, write_summary
from octa_rt.study.compare.courses import PANELS, plot_course, plot_courses
from octa_rt.study.compare.page import findings, formula, name_of_test, page_of
from octa_rt.study.compare.plots import panels_per_sheet, plot_measures, plot_regression
from octa_rt.study.compare.quality import title_of
from octa_rt.study.compare.study import Comparison

_TABLES = ("statistics", "effects", "means", "covariates", "quality", "regression", "values")
_MOST_SINGLE = 6
"""So many measures get a figure of their own: those that were named, or else those with the clearest findings."""


def write_comparison(comparison: Comparison, directory: Path, overwrite: bool) -> None:
    if "graph.npz" in folders.our_files(directory):
        raise InputError(f"{directory} holds the result of a scan. Save the comparison in another folder.")
    if directory.resolve() in {scan.folder.parent for scan in comparison.scans}:
        raise InputError(
            f"{directory} holds the results that are compared. Name another folder, or one inside it."
        )
    tables = {name: getattr(comparison, name) for name in _TABLES}
    timeline = comparison.design.timeline
    with folders.writing(directory, overwrite) as folder:
        for name, rows in tables.items():
            if rows:
                columns = {as_text(key): np.array([row[key] for row in rows]) for key in rows[0]}
                write_csv(columns, path := folder / f"{name}.csv")
                path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())  # For Excel, and the groups' names.
        (folder / "report.html").write_bytes(page_of(comparison, _plot(comparison, folder / "figures")))
        record = {
            "format_version": FORMAT_VERSION,
            "kind": "comparison",
            "unit": comparison.unit,
            "test": name_of_test(comparison),
            "formula": formula(comparison) if comparison.design.needs_model else None,
            "times": comparison.times,
            "correction": "Holm",
            "notes": comparison.notes,
            "scans": [
                vars(scan.member)
                | {
                    "time": timeline.labels[timeline.of_members[at]] if timeline else None,
                    "reviewed": "review" in scan.summary,
                    "warnings": scan.summary["warnings"],
                    "versions": scan.summary["versions"],
                }
                for at, scan in enumerate(comparison.scans)
            ],
            **tables,
            "versions": versions(),
        }
        write_summary(record, folder)


def _plot(comparison: Comparison, folder: Path) -> dict[str, list[Path]]:
    """Draws the figures, and returns the SVG files of each section of the page."""
    figures: dict[str, list[Path]] = {name: [] for name in ("single", "measures", "quality", "regression")}

    def new(section: str, name: str) -> Path:
        figures[section].append(folder / f"{name}.svg")
        return folder / name

    def sheets(size: int) -> Iterator[tuple[str, dict[str, str]]]:
        for start in range(0, len(labels), size):
            name = f"measures_{start // size + 1}" if start else "measures"
            yield name, {key: labels[key] for key in comparison.measures[start : start + size]}

    labels = {name: measure_named(name).label for name in comparison.measures}
    names = dict.fromkeys(row["measure"] for row in comparison.quality)
    varying = {name: title_of(name) for name in names if np.nanstd(comparison.column(name)) > 0}
    if timeline := comparison.design.timeline:
        found = dict.fromkeys(name for name, _, _ in sorted(findings(comparison), key=lambda each: each[2]))
        for name in list(labels if len(labels) <= _MOST_SINGLE else found)[:_MOST_SINGLE]:
            plot_course(comparison, timeline, name, labels[name], new("single", name.replace("@", "_")))
        for name, sheet in sheets(PANELS) if len(labels) > _MOST_SINGLE else ():
            plot_courses(comparison, timeline, sheet, new("measures", name))
        if varying:
            plot_courses(comparison, timeline, varying, new("quality", "quality"))
    else:
        for name, sheet in sheets(panels_per_sheet(comparison)):
            plot_measures(comparison, sheet, new("measures", name))
        if varying:
            plot_measures(comparison, varying, new("quality", "quality"))
    if comparison.regression:
        plot_regression(comparison, new("regression", "regression"))
    return figures
