"""Tables as CSV files that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from octa_rt.core.arrays import Array

Table = Mapping[str, Array]
Cells = dict[str, list[str]]

_ROWS_AT_ONCE = 1024
"""As text, a row takes some twenty times its memory."""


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


def write_csv(table: Table, path: Path) -> None:
    """Numbers in full, flags as 0 or 1, and NaN as an empty cell."""
    for _ in written_cells(table, path):
        pass


def written_cells(table: Table, path: Path) -> Iterator[Cells]:
    """`write_csv`, yielding the cells of each run of rows, so that another file can be written from them too."""
    whole = {name for name, column in table.items() if _holds_counts(column)}
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(table)
        for start in range(0, max(map(len, table.values()), default=0), _ROWS_AT_ONCE):
            cells = {k: _texts(v[start : start + _ROWS_AT_ONCE], k in whole) for k, v in table.items()}
            columns = [map(cache(as_text), v) if table[k].dtype.kind == "U" else v for k, v in cells.items()]
            writer.writerows(zip(*columns, strict=True))
            yield cells


def _holds_counts(column: Array) -> bool:
    """They are stored as floats where they can be empty."""
    if column.dtype.kind not in "bf":
        return False
    filled = np.nan_to_num(column)
    return bool((np.abs(filled) < 2**53).all() and (filled == np.floor(filled)).all())


def _texts(column: Array, whole: bool) -> list[str]:
    """As `str` writes them, which for numbers is several times slower than JSON's encoder."""
    if column.dtype.kind not in "biuf":
        return list(map(str, column.tolist()))
    values = (np.nan_to_num(column).astype(np.int64) if whole else column).tolist()
    texts = msgspec.json.encode(values).decode()[1:-1].split(",")
    if column.dtype.kind == "f":
        sizes = np.abs(column, dtype=float)
        has_exponent = (sizes > 0) & (sizes < 1e-4) | (sizes >= 1e16)  # JSON spells these otherwise.
        for row in np.flatnonzero(has_exponent).tolist():
            texts[row] = str(values[row])
        for row in np.flatnonzero(np.isnan(column)).tolist():
            texts[row] = ""
    return texts
