"""cohort.csv: a row for each result in a folder, and for each scan that failed."""

import codecs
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
        if self.path.exists() and not self._is_ours():
            raise InputError(f"{self.path} was not written by octa_rt. Move it, or name another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        self._rows: dict[str, dict[str, Any]] = {}
        for result in folder.iterdir():
            with suppress(InputError, KeyError):
                if folders.our_files(result):
                    self._rows[result.name] = _row(result)

    def add(self, outcome: Outcome) -> None:
        name, source = outcome.task.folder.name, outcome.task.source.name
        row = {"name": name, "input": source, "status": "failed", "error": outcome.error}
        try:
            self._rows[name] = row if outcome.status == "failed" else _row(outcome.task.folder)
        except InputError as error:
            self._rows[name] = row | {"error": str(error)}

    def write(self) -> None:
        rows = [self._rows[name] for name in natsorted(self._rows)]
        columns = dict.fromkeys((*_FIRST_COLUMNS, *(column for row in rows for column in row)))
        partial = self.path.with_name(f".cohort-{os.getpid()}.partial")
        try:
            # The byte order mark tells Excel that the scans' names are UTF-8.
            with partial.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
                writer = csv.DictWriter(file, list(columns))
                writer.writeheader()
                writer.writerows(
                    {key: as_text(cell) if isinstance(cell, str) else cell for key, cell in row.items()}
                    for row in rows
                )
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def _is_ours(self) -> bool:
        header = self.path.read_bytes().removeprefix(codecs.BOM_UTF8)
        return header.startswith(",".join(_FIRST_COLUMNS).encode())


def _row(folder: Path) -> dict[str, Any]:
    summary = read_summary(folder)
    numbers = {key: value for key, value in summary.items() if not isinstance(value, dict | list)}
    spacing = {f"spacing_{axis}_um": step for axis, step in zip("zyx", summary["spacing_um"], strict=True)}
    identity = {"name": folder.name, "input": summary["input"].get("name"), "status": "done", "error": ""}
    return identity | numbers | spacing | {"seconds": round(sum(summary["timings_s"].values()), 2)}
