"""The tables for spreadsheets and for MATLAB."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from octa_rt.graph.vessel_graph import positions
from octa_rt.io.tables import write_csv
from octa_rt.results.result import Result

_ROWS_PER_SHEET = 1_048_575  # Excel's limit, less the heading.


def write_points(result: Result, path: Path) -> None:
    write_csv(result.graph.points, path)


def write_workbook(result: Result, path: Path) -> None:
    """The sheets Summary, Segments, Nodes and Depth. An empty value is an empty cell, and text stays text."""
    import xlsxwriter

    summary = dict(result.summary)
    tables: dict[str, Mapping[str, Any]] = {
        "Segments": {name: column.tolist() for name, column in result.graph.segments.items()},
        "Nodes": {name: column.tolist() for name, column in result.graph.nodes.items()},
        "Depth": summary.pop("by_depth", {}),
    }
    options = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as book:
        bold = book.add_format({"bold": True})

        def add_sheet(title: str, heading: Sequence[str], rows: Iterable[Sequence[Any]], width: int) -> None:
            sheet = book.add_worksheet(title)
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, max(len(heading), 1) - 1, width)
            sheet.write_row(0, 0, heading, bold)
            for number, row in enumerate(rows, 1):
                for place, value in enumerate(row):
                    if isinstance(value, str):
                        sheet.write_string(number, place, value)
                    elif value is not None and math.isfinite(value):
                        sheet.write(number, place, value)

        add_sheet("Summary", ["name", "value"], _flattened(summary), 40)
        for title, table in tables.items():
            rows = list(zip(*table.values(), strict=True))
            for part, start in enumerate(range(0, max(len(rows), 1), _ROWS_PER_SHEET), 1):
                name = title if part == 1 else f"{title} {part}"
                add_sheet(
                    name, list(table), rows[start : start + _ROWS_PER_SHEET], 24 if title == "Depth" else 15
                )


def _flattened(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[list[Any]]:
    """A row for each entry: its dotted name, then its value or the items of its list."""
    for name, value in mapping.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            items = value if isinstance(value, list | tuple) else [value]
            yield [
                f"{prefix}{name}",
                *(str(i) if isinstance(i, list | tuple | Mapping) else i for i in items),
            ]


def write_mat(result: Result, path: Path) -> None:
    """MAT v5 with the structs `segments` and `nodes` of column vectors, `centrelines` and `spacing_um`.

    `centrelines` has a cell for each segment, with rows of z, y, x and the radius in µm. The ids are those of the
    CSV files; `segments.node_rows` holds the rows of each segment's two nodes, counted from 1.
    """
    from scipy.io import savemat

    graph = result.graph
    points = np.column_stack([positions(graph.points), graph.points["radius_um"]])
    starts = graph.starts
    centrelines = np.empty((len(starts) - 1, 1), object)
    for row in range(len(centrelines)):
        centrelines[row, 0] = points[starts[row] : starts[row + 1]]
    segments = {**graph.segments, "node_rows": graph.end_rows + 1}
    # MATLAB's integers round whatever they are multiplied with.
    variables = {
        name: {
            key: column.astype(float) if column.dtype.kind in "iu" else column
            for key, column in table.items()
        }
        for name, table in (("segments", segments), ("nodes", graph.nodes))
    }
    spacing = np.array([result.provenance.spacing_um], float)
    with path.open("wb") as file:
        savemat(
            file,
            {**variables, "centrelines": centrelines, "spacing_um": spacing},
            oned_as="column",
            long_field_names=True,
        )
