"""The table that gives each file of a retina study its eye, field, slab and axial length."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from octa_rt.core.errors import InputError
from octa_rt.core.words import listed
from octa_rt.io.formats.opening import bare_name
from octa_rt.study.typed_table import EYES, UNKNOWN, letters, meaning_of, read_typed_table, tidy

_FILES = ("oct", "layers", "region", "exclude", "enface_mask", "faz")
_HEADINGS = {
    "file": "file filename image imagename scan scanname input path filepath name",
    "eye": "eye laterality side odos",
    "field_mm": "field fieldsize fieldwidth fieldofview fov scansize size width",
    "slab": "slab plexus layer",
    "axial_length_mm": "axiallength axial al",
    **{name: name.replace("_", "") for name in _FILES},
}
"""For each keyword of `RetinaPipeline.run`, the headings that mean it, without their spaces, signs and unit."""

_SLABS = {
    "inner": "inner innerretina retina full fullretina whole wholeretina",
    "superficial": "superficial superficialplexus sup scp svp svc srl",
    "deep": "deep deepplexus dcp dvp dvc drl",
    "choriocapillaris": "choriocapillaris cc",
}
_MILLIMETRES = re.compile(r"(\d+(?:[.,]\d*)?(?:e[+-]?\d+)?) ?(?:mm)?(?: ?[x×*] ?\1 ?(?:mm)?)?", re.IGNORECASE)
"""A number with a point or a comma, or a square such as 6x6 mm."""


class EyeTable:
    """A row names its file by the end of its path, with or without its ending."""

    def __init__(self, path: Path) -> None:
        table = read_typed_table(
            path, partial(_columns, name=path.name), "table", "file, eye, field, slab and axial length"
        )
        self.path, self.unused_columns = path.absolute(), table.unused_columns
        self._rows: defaultdict[str, list[tuple[int, dict[str, str]]]] = defaultdict(list)
        for line, cells in table.rows:
            if not cells["file"]:
                raise InputError(f"Line {line} of {path.name} names no file. Fill it in, or remove the line.")
            self._rows[_key(PureWindowsPath(cells["file"]).parts)].append((line, cells))
            self._options(line, cells)  # A slip is found now, and not after an hour's work.

    @property
    def files(self) -> list[Path]:
        return [self._place(cells["file"]) for rows in self._rows.values() for _, cells in rows]

    def options_of(self, source: Path) -> dict[str, Any]:
        """The keywords of `RetinaPipeline.run` in the row that names the most of the path of `source`."""
        folders = source.absolute().parts[:-1]
        own = bare_name(source)
        # A spreadsheet saves the name 007 as 7.
        names = (source.name, own, *[own.lstrip("0")] * own.isdecimal())
        keys = (_key((*folders[start:], name)) for start in range(len(folders) + 1) for name in names)
        rows = next((self._rows[key] for key in keys if key in self._rows), None) or [
            row
            for rows in self._rows.values()
            for row in rows
            if self._place(row[1]["file"]).resolve() == source.resolve()
        ]
        if not rows:
            raise InputError(
                f"{self.path.name} has no row for {source.name}. Add one, or correct the name there."
            )
        if len(rows) > 1:
            raise InputError(
                f"The lines {listed(str(line) for line, _ in rows)} of {self.path.name} name {source.name}. Keep one."
            )
        return self._options(*rows[0])

    def _options(self, line: int, cells: dict[str, str]) -> dict[str, Any]:
        readers: dict[str, tuple[Callable[[str], Any], str]] = {
            "eye": (partial(meaning_of, EYES), "OD or OS"),
            "slab": (partial(meaning_of, _SLABS), " or ".join(_SLABS)),
            "field_mm": (_millimetres, "a width in mm"),
            "axial_length_mm": (_millimetres, "a length in mm"),
            **dict.fromkeys(_FILES, (self._place, "a file")),
        }
        options = {}
        for name, cell in cells.items():
            if name != "file" and cell.casefold() not in UNKNOWN:
                read, expected = readers[name]
                if (value := read(cell)) is None:
                    raise InputError(
                        f"Line {line} of {self.path.name} has {cell!r} where {expected} belongs."
                    )
                options[name] = value
        return options

    def _place(self, cell: str) -> Path:
        return self.path.parent / cell.replace("\\", "/")


def _columns(row: Sequence[str], name: str) -> dict[str, int]:
    """Empty unless `row` is the header."""
    words = [re.sub(r"(in)?mm$", "", letters(cell)) for cell in row]
    found = {}
    for role, headings in _HEADINGS.items():
        # The first heading that is there counts, so that "file" goes before a patient's "name".
        heading = next((heading for heading in headings.split() if heading in words), None)
        if heading:
            found[role] = words.index(heading)
    if "file" not in found or len(found) < 2:
        return {}
    for at in found.values():
        if words.count(words[at]) > 1:
            raise InputError(f"{name} has two columns called {row[at]!r}. Keep one.")
    return found


def _key(parts: Sequence[str]) -> str:
    return "/".join(tidy(part).casefold().strip("\\/") for part in parts)


def _millimetres(cell: str) -> float | None:
    match = _MILLIMETRES.fullmatch(cell)
    return float(match[1].replace(",", ".")) if match else None
