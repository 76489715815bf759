"""Our rows of cohort.csv, merged with whatever the user has typed into the file."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from octa_rt.core.errors import InputError
from octa_rt.core.words import listed
from octa_rt.io.tables import as_text, read_text

FIRST_COLUMNS = ("name", "input", "status", "error", "warnings", "reviewed", "input_path")

_IN_EVERY_RELEASE = FIRST_COLUMNS[:4]
_NOT_IN_RELEASE_0_2 = {*FIRST_COLUMNS[4:], "version"}
_STATUSES = ("done", "failed", "no result")
_NUMBER = re.compile(r"-?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)

Cells = dict[str, str]


def merged_table(
    path: Path, columns: Sequence[str], rows: Sequence[Mapping[str, Any]], written: Sequence[str]
) -> bytes:
    """The file with our `rows`, and with the columns, rows and titles that the user has added to it.

    `written` are the columns that we wrote before. Any other is the user's, even if it is now one of our `columns`.
    """
    new = [{key: _cell(value) for key, value in row.items()} for row in rows]
    titles, header, old = _read(path, bool(written))
    written = written or _likely_written(header, old, columns, new)
    ours = _our_places(header, old, written, new)
    names = _headings(header, old, ours, columns)
    theirs = [name for at, name in names.items() if at not in ours]
    find = _RowFinder(new)
    others = []
    for line in old:
        cells = {name: line[at] for at, name in names.items()}
        typed = {name: cells[name] for name in theirs if cells[name]}
        if (row := find(cells)) is not None and all(
            row.get(name, cell) == cell for name, cell in typed.items()
        ):
            row |= typed
        elif cells.get("status", "").strip() not in _STATUSES:  # Such as a row of means.
            others.append(cells)
        elif typed:
            identity = {name: cells.get(name, "") for name in ("name", "input", "input_path")}
            others.append(identity | {"status": "no result"} | typed)

    order = [name for name in names.values() if name in columns or name in theirs]
    for before, name in zip([None, *columns], columns, strict=False):
        if name not in order:
            order.insert(0 if before is None else order.index(before) + 1, name)
    text = io.StringIO(newline="")
    lines = ([row.get(name, "") for name in order] for row in (*new, *others))
    csv.writer(text).writerows([*titles, order, *lines])
    # The byte order mark tells Excel that the scans' names are UTF-8.
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


def has_row(path: Path, name: str) -> bool:
    return any(as_text(name) in row for row in _read(path, is_known=False)[2])


def _cell(value: object) -> str:
    return "" if value is None else as_text(value) if isinstance(value, str) else str(value)


def _loose(heading: str) -> str:
    return "_".join(heading.casefold().split())


def _read(path: Path, is_known: bool) -> tuple[list[list[str]], list[str], list[list[str]]]:
    """The titles, header and rows, also after a spreadsheet has saved them in its own way."""
    if not path.exists() or not (text := read_text(path)).strip():
        return [], [], []
    needed = _IN_EVERY_RELEASE[: 1 if is_known else None]
    for separator in ",;\t|":
        with suppress(csv.Error):
            reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
            lines = [line for line in reader if any(map(str.strip, line))]
            for at, line in enumerate(lines):
                if len(line) > 1 and set(needed) <= set(map(_loose, line)):
                    width = max(map(len, lines[at:]))
                    header, *rows = (row + [""] * (width - len(row)) for row in lines[at:])
                    titles = [title for title in lines[:at] if not title[0].startswith("sep=")]
                    return titles, [cell.strip() for cell in header], [row for row in rows if row != header]
    raise InputError(
        f"{path} has no header with {listed(needed)}, so it is not as octa_rt writes it, and would be replaced. "
        "Rename or move it."
    )


def _likely_written(
    header: list[str], old: list[list[str]], columns: Sequence[str], new: list[Cells]
) -> list[str]:
    """Our columns in a table from release 0.2.0, or of a study whose register is lost."""

    def is_plausible(name: str) -> bool:
        if name not in header or name in _IN_EVERY_RELEASE:
            return True
        cells, values = {line[header.index(name)] for line in old} - {""}, {row.get(name, "") for row in new}
        # A spreadsheet may have rounded our numbers.
        are_numbers = all(any(map(_NUMBER.fullmatch, each)) for each in (cells, values))
        return not cells or bool(cells & values) or are_numbers or header.count(name) > 1

    is_recent = "input_path" in header
    return [name for name in columns if (is_recent or name not in _NOT_IN_RELEASE_0_2) and is_plausible(name)]


def _our_places(
    header: list[str], old: list[list[str]], written: Sequence[str], new: list[Cells]
) -> dict[int, str]:
    """Where each column of ours is. Its heading may have been retyped, and one of the user's may look the same."""
    alike = defaultdict(list)
    for at, heading in enumerate(header):
        alike[_loose(heading)].append(at)
    places = {}
    for name in written:
        candidates = alike[_loose(name)]
        if [header[at] for at in candidates] != [name]:
            values = {"", *(_STATUSES if name == "status" else ()), *(row.get(name, "") for row in new)}
            strange = {at: sum(line[at].strip() not in values for line in old) for at in candidates}
            candidates.sort(key=lambda at: (header[at] != name, strange[at]))
            if candidates and header[candidates[0]] != name and name not in ("name", "input"):
                candidates = [at for at in candidates if not strange[at]]
        if candidates:
            places[candidates[0]] = name
    return places


def _headings(
    header: list[str], old: list[list[str]], ours: dict[int, str], columns: Sequence[str]
) -> dict[int, str]:
    """A distinct heading for each place that is kept. A column of notes may have none, or that of another."""
    names, taken = {}, {*columns, *ours.values()}
    for at, heading in enumerate(header):
        if at in ours:
            names[at] = ours[at]
        elif heading or any(line[at] for line in old):
            name = heading or f"column {at + 1}"
            while name in taken:
                name += " (yours)"
            taken.add(name)
            names[at] = name
    return names


class _RowFinder:
    """A spreadsheet turns a name such as 007 into a number, but leaves the input 007.tif alone."""

    _KEYS = (("name", "input"), ("input_path",), ("name",), ("input",))

    def __init__(self, rows: list[Cells]) -> None:
        self._rows = defaultdict(list)
        for row in rows:
            for keys in self._KEYS:
                self._rows[self._key(keys, row)].append(row)

    def __call__(self, cells: Cells) -> Cells | None:
        for keys in self._KEYS:
            found = self._rows.get(self._key(keys, cells), ())
            if len(found) == 1 and all(cells.get(key) for key in keys):
                # A namesake from elsewhere must not inherit the notes of a scan whose result was removed.
                paths = {found[0].get("input_path"), cells.get("input_path")}
                if keys != ("input",) or len(paths - {None, ""}) < 2:
                    return found[0]
        return None

    @staticmethod
    def _key(keys: tuple[str, ...], cells: Cells) -> tuple[tuple[str, str], ...]:
        return tuple(
            (key, unicodedata.normalize("NFC", cells.get(key, "")).strip().removeprefix("'")) for key in keys
        )
