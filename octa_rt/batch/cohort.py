"""cohort.csv: a row for each result in a folder, and for each scan that failed."""

import csv
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from natsort import natsorted

from octa_rt.batch.task import Outcome
from octa_rt.errors import InputError
from octa_rt.io import folder as folders
from octa_rt.io.summary import read_summary
from octa_rt.io.tables import as_text

_FIRST_COLUMNS = ("name", "input", "status", "error")


class Cohort:
    """Starts from the results that `folder` holds, so a rerun on other scans drops no row."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "cohort.csv"
        folders.check_target(folder, overwrite=True, names=())
        if folders.our_files(folder):
            raise InputError(f"{folder} holds the result of a single scan. Name another folder for several.")
        self._read()
        folder.mkdir(parents=True, exist_ok=True)
        self._rows: dict[str, dict[str, Any]] = {}
        self._columns = dict.fromkeys(_FIRST_COLUMNS)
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
        self._rows[row["name"]] = row
        self._columns |= dict.fromkeys(row)

    def write(self) -> None:
        """Columns that the user has added to the file, such as each scan's group, are kept."""
        ours, before = self._columns, self._read()
        added = dict.fromkeys(
            column for row in before.values() for column in row if column and column not in ours
        )
        partial = self.path.with_name(f".cohort-{os.getpid()}.partial")
        try:
            # The byte order mark tells Excel that the scans' names are UTF-8.
            with partial.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
                writer = csv.DictWriter(file, [*ours, *added])
                writer.writeheader()
                for name in natsorted(self._rows):
                    row = {
                        key: as_text(c) if isinstance(c, str) else c for key, c in self._rows[name].items()
                    }
                    writer.writerow(
                        row | {column: before.get(row["name"], {}).get(column) for column in added}
                    )
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def _read(self) -> dict[str, dict[str, str]]:
        """The file's rows by name."""
        if not self.path.exists():
            return {}
        with suppress(UnicodeError, csv.Error), self.path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file)
            if set(reader.fieldnames or ()) >= set(_FIRST_COLUMNS):
                return {row["name"]: row for row in reader}
        raise InputError(
            f"{self.path} is not as octa_rt writes it, and would be replaced. Rename or move it."
        )


def _row(folder: Path) -> dict[str, Any]:
    summary = read_summary(folder)
    numbers = {key: value for key, value in summary.items() if not isinstance(value, dict | list)}
    spacing = {f"spacing_{axis}_um": step for axis, step in zip("zyx", summary["spacing_um"], strict=True)}
    identity = {"name": folder.name, "input": summary["input"].get("name"), "status": "done", "error": ""}
    return identity | numbers | spacing | {"seconds": round(sum(summary["timings_s"].values()), 2)}
