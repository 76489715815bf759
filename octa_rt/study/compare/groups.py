"""The table that puts each scan in a group, as spreadsheets save it and people type it."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from octa_rt.core.errors import InputError
from octa_rt.core.words import listed
from octa_rt.study.typed_table import read_typed_table

# In order of preference.
_HEADINGS = {
    "scan": ("scan", "result", "folder", "dir", "directory", "name", "file", "input", "path", "sample", "id"),
    "group": ("group", "condition", "treatment", "genotype", "diagnosis", "cohort"),
    "subject": ("subject", "animal", "mouse", "rat", "patient", "participant"),
}
_HEADING_ENDINGS = ("", "s", "id", "ids", "name", "names", "no", "nr", "number")
_SPELLINGS = {
    heading + ending: heading
    for names in _HEADINGS.values()
    for heading in names
    for ending in _HEADING_ENDINGS
} | {"diagnoses": "diagnosis", "directories": "directory", "mice": "mouse"}
# What does not make two names differ: a joint between words, closing punctuation, quotes around it, and a plural.
# Signs and whatever stands between digits do, as in APP+ and APP-, or 1.5 and 15.
_SLIPS = re.compile(
    r"""(?<=[^\W\d_])[-_.,/]+(?=[^\W\d_])|(?<=[^\W\d_])[-_](?=\d)|(?<=\d)[-_](?=[^\W\d_])"""
    r"""|(?<=[^\W\d_])[.,](?= )|(?<!\d)[ _]|[ _](?!\d)|(?:(?<=[a-z]{4})s)?[.,;:!?_ ]*$|^[,;:]+"""
)


@dataclass(frozen=True)
class Member:
    line: int
    scan: str
    group: str

    subject: str | None
    """None if the table has no such column."""


@dataclass(frozen=True)
class Groups:
    members: list[Member]
    unused_columns: list[str]


def read_groups(path: Path) -> Groups:
    """Needs the columns scan and group, and takes subject. Rows above the header, and empty ones, are skipped."""
    table = read_typed_table(path, partial(_columns, path=path), "groups table", "scan and group")
    members = []
    for line, cells in table.rows:
        where = f"Line {line} of {path.name}"
        for role, cell in cells.items():
            if not cell:
                raise InputError(f"{where} has no {role}. Fill it in, or remove the line.")
        members.append(Member(line, cells["scan"], cells["group"], cells.get("subject")))
    _check_spelling(members, "group", path)
    _check_spelling(members, "subject", path)
    return Groups(members, table.unused_columns)


def _columns(row: Sequence[str], path: Path) -> dict[str, int]:
    """Empty unless `row` is the header. "Scan ID", "scan_name" and "Scans" all mean scan."""
    names = [_SPELLINGS.get(re.sub(r"[\W_]", "", cell.casefold())) for cell in row]
    found = {
        role: next((heading for heading in headings if heading in names), None)
        for role, headings in _HEADINGS.items()
    }
    found["scan"] = found["scan"] or found["subject"]
    if not (found["scan"] and found["group"]):
        return {}
    for role, heading in found.items():
        rivals = [cell for cell, name in zip(row, names, strict=True) if name == heading]
        if role == "group" and heading != role:
            rivals = [cell for cell, name in zip(row, names, strict=True) if name in _HEADINGS[role]]
        if len(rivals) > 1:
            raise InputError(
                f"In {path.name}, the columns {listed(map(repr, rivals))} could each be the {role}. "
                f"Let just one be called {role}."
            )
    return {role: names.index(heading) for role, heading in found.items() if heading}


def _gist(name: str) -> str:
    """What is left of a name without the slips of typing."""
    name = re.sub("[\u2010-\u2015\u2212]", "-", unicodedata.normalize("NFKC", name).casefold())
    name = re.sub(r"^['\"`‘“„(](.*)['\"`’”“)]$", r"\1", name)
    return _SLIPS.sub("", re.sub(r"(?<=\d),(?=\d)", ".", name))


def _check_spelling(members: Sequence[Member], role: str, path: Path) -> None:
    """ "WT" and "wt." may be a slip, but the genotypes "Aa" and "aa" are not, so neither is assumed."""
    first: dict[str, Member] = {}
    for member in members:
        name = getattr(member, role) or ""
        other = first.setdefault(_gist(name), member)
        if (getattr(other, role) or "") != name:
            raise InputError(
                f"{path.name} has the {role} {getattr(other, role)!r} on line {other.line} and {name!r} on line "
                f"{member.line}. Spell them alike, or more differently if they are two."
            )
