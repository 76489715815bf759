"""A table of scans, as spreadsheets save it and people type it."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from octa_rt.core.errors import InputError
from octa_rt.io.tables import read_text

EYES = {"od": "od r re right righteye", "os": "os l le left lefteye"}
UNKNOWN = {"", "-", "–", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}
"""What people put in a cell for which they have no value."""

_MOST_BYTES = 2**24
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\xad\u200b\u200e\u200f\u2060\ufeff]")


@dataclass(frozen=True)
class TypedTable:
    rows: list[tuple[int, dict[str, str]]]
    """Each with its line's number, and its cells by their column's role."""

    unused_columns: list[str]


def read_typed_table(
    path: Path, roles_of: Callable[[Sequence[str]], dict[str, int]], what: str, columns: str
) -> TypedTable:
    """`roles_of` gives each role's column if a row is the header. Rows above that, and empty ones, are skipped.

    The separator is the one that gives a header. `what` the table is and the `columns` it needs go in the messages.
    """
    advice = f"Save it as CSV in UTF-8, with a header that names the columns {columns}."
    if not path.is_file():
        raise InputError(f"There is no {what} at {path}.")
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path.name} is larger than {_MOST_BYTES >> 20} MiB, so it is no {what}.")
    text = read_text(path)
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [tidy(cell) for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path.name} is not a table ({error}). {advice}") from None
        for at, (_, header) in enumerate(rows):
            if roles := roles_of(header):
                unused = [name for place, name in enumerate(header) if name and place not in roles.values()]
                return TypedTable(_body(rows[at + 1 :], header, roles, path.name), unused)
    raise InputError(f"{path.name} has no header with the columns {columns}. {advice}")


def tidy(text: str) -> str:
    """Without the differences that nobody sees: kinds and runs of space, and how accents are composed."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def plain(cell: str) -> str:
    """With ordinary letters, digits and minus signs in place of their typographic forms."""
    return re.sub("[\u2010-\u2015\u2212]", "-", unicodedata.normalize("NFKC", cell))


def letters(cell: str) -> str:
    return re.sub(r"[\W_]", "", plain(cell).casefold())


def meaning_of(meanings: dict[str, str], cell: str) -> str | None:
    """The key among whose words the cell is."""
    return next((meaning for meaning, words in meanings.items() if letters(cell) in words.split()), None)


def _body(
    rows: list[tuple[int, list[str]]], header: list[str], roles: dict[str, int], name: str
) -> list[tuple[int, dict[str, str]]]:
    body = []
    for line, row in rows:
        if not any(row) or row == header or (row[0].startswith("#") and not any(row[1:])):
            continue
        if any(row[len(header) :]):
            raise InputError(
                f"Line {line} of {name} has more cells than the header. Put cells with separators in quotes."
            )
        body.append((line, {role: row[at] if at < len(row) else "" for role, at in roles.items()}))
    if not body:
        raise InputError(f"{name} has a header but no scans.")
    return body
