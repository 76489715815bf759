"""Tables as CSV files that are safe to open in a spreadsheet."""

import csv
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from octa_rt.core.arrays import Array

Table = Mapping[str, Array]
Cells = dict[str, list[str]]


def as_text(value: str) -> str:
    """`value` for a CSV cell, such that a spreadsheet does not run it as a formula."""
    return (
        f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) or value[:1] in ("\t", "\r") else value
    )


def read_text(path: Path) -> str:
    """A table that was typed, or saved by a spreadsheet."""
    from charset_normalizer import from_bytes

    readings = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    # Any bytes pass for Windows-1252, and in a short table they may even look the likelier.
    return str(min(readings, key=lambda reading: reading.encoding == "cp1252", default=""))


def cells_of(table: Table) -> Cells:
    """Numbers in full, flags as 0 or 1, and NaN as an empty cell."""
    cells = {}
    for name, column in table.items():
        empty = np.flatnonzero(np.isnan(column)) if column.dtype.kind == "f" else np.empty(0, int)
        if column.dtype.kind in "bf":  # Counts are stored as floats where they can be empty.
            filled = np.nan_to_num(column)
            if (np.abs(filled) < 2**53).all() and (filled == np.floor(filled)).all():
                column = filled.astype(np.int64)
        cells[name] = list(map(str, column.tolist()))
        for row in empty.tolist():
            cells[name][row] = ""
    return cells


def write_csv(table: Table, path: Path, cells: Cells | None = None) -> None:
    """`cells` are the table's `cells_of`, if the caller has them already."""
    cells = cells or cells_of(table)
    columns = [
        map(as_text, texts) if table[name].dtype.kind == "U" else texts for name, texts in cells.items()
    ]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(cells)
        writer.writerows(zip(*columns, strict=True))
