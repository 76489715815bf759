"""cohort.csv: a row for each result in a folder, and for each scan that failed."""

import csv
import io
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from natsort import natsorted

from octa_rt.core.errors import InputError
from octa_rt.io.tables import as_text, read_text
from octa_rt.results import folder as folders
from octa_rt.results.summary import read_summary
from octa_rt.study.batch.task import Outcome

_FIRST_COLUMNS = ("name", "input", "status", "error")


class Cohort:
    """Starts from the results that `folder` holds, so a rerun on other scans drops no row."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "cohort.csv"
        folders.check_target(folder, overwrite=True, names=())
        if folders.our_files(folder):
            raise InputError(f"{folder} holds the result of a single scan. Name another folder for several.")
        self._rows: dict[str, dict[str, Any]] = {}
        self._columns, self._stale = dict.fromkeys(_FIRST_COLUMNS), True
        self._read()
        folder.mkdir(parents=True, exist_ok=True)
        for result in folder.iterdir():
            with suppress(InputError, KeyError):
                if folders.our_files(result):
                    self._set(_row(result))

    def add(self, outcome: Outcome) -> None:
        name, source = outcome.task.folder.name, outcome.task.source.name
        row = {"name": name, "input": source, "status": "failed", "error": outcome.error}
        try:
            self._set(row if outcome.status == "failed" else _row(outcome.task.folder))
        except InputError as error:
            self._set(row | {"error": str(error)})

    def _set(self, row: dict[str, Any]) -> None:
        self._stale |= self._rows.get(row["name"]) != row
        self._rows[row["name"]] = row
        self._columns |= dict.fromkeys(row)

    def write(self) -> None:
        """Columns that the user has added to the file, such as each scan's group, are kept."""
        if not self._stale and self.path.exists():
            return
        header, before = self._read()
        added = [column for column in header if column not in self._columns]
        rows = [
            {key: as_text(cell) if isinstance(cell, str) else cell for key, cell in self._rows[name].items()}
            for name in natsorted(self._rows)
        ]
        # A spreadsheet turns a name such as 007 into a number, but leaves the input 007.tif alone.
        by_name, by_input = ({row[key]: row for row in rows} for key in ("name", "input"))
        inputs = Counter(row["input"] for row in rows)
        for old in before:
            theirs = {column: old[column] for column in added if old[column]}
            row = by_name.get(old["name"]) or (by_input[old["input"]] if inputs[old["input"]] == 1 else None)
            if row is not None and not theirs.keys() & row.keys():
                row |= theirs
            elif theirs:
                rows.append({"name": old["name"], "input": old["input"], "status": "no result"} | theirs)
        partial = self.path.with_name(f".cohort-{os.getpid()}.partial")
        try:
            # The byte order mark tells Excel that the scans' names are UTF-8.
            with partial.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
                writer = csv.DictWriter(file, [*self._columns, *added])
                writer.writeheader()
                writer.writerows(rows)
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)
        self._stale = False

    def _read(self) -> tuple[list[str], list[dict[str, str]]]:
        """The file's header and rows, also after a spreadsheet has saved it in its own way."""
        if not self.path.exists():
            return [], []
        text = read_text(self.path)
        for separator in ",;\t":
            with suppress(csv.Error, ValueError):
                lines = csv.reader(
                    io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True
                )
                header, *rows = filter(any, lines)
                ours = {column.casefold(): column for column in self._columns}
                header = [ours.get(cell.strip().casefold(), cell) for cell in header]
                if set(header) >= set(_FIRST_COLUMNS):
                    names = _distinct_names(header, rows)
                    return list(names.values()), [
                        {name: row[at] if at < len(row) else "" for at, name in names.items()} for row in rows
                    ]
        raise InputError(
            f"{self.path} is not as octa_rt writes it, and would be replaced. Rename or move it."
        )


def _distinct_names(header: list[str], rows: list[list[str]]) -> dict[int, str]:
    """By position. A column of notes may have no heading, or that of another."""
    names: dict[int, str] = {}
    for at in range(max(map(len, (header, *rows)))):
        name = header[at] if at < len(header) else ""
        if name and name not in names.values():
            names[at] = name
        elif any(row[at] for row in rows if at < len(row)):
            names[at] = f"{name or 'column'} {at + 1}"
    return names


def _row(folder: Path) -> dict[str, Any]:
    summary = read_summary(folder)
    numbers = {key: value for key, value in summary.items() if not isinstance(value, dict | list)}
    spacing = {f"spacing_{axis}_um": step for axis, step in zip("zyx", summary["spacing_um"], strict=True)}
    identity = {"name": folder.name, "input": summary["input"].get("name"), "status": "done", "error": ""}
    return identity | numbers | spacing | {"seconds": round(sum(summary["timings_s"].values()), 2)}
