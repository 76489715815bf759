"""The table that gives each scan's place in a study, as spreadsheets save it and people type it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from octa_rt.core.errors import InputError
from octa_rt.core.words import listed
from octa_rt.study.compare.times import is_time_heading
from octa_rt.study.typed_table import EYES, UNKNOWN, letters, meaning_of, plain, read_typed_table

# In order of preference.
_HEADINGS = {
    role: headings.split()
    for role, headings in {
        "scan": "scan result folder dir directory name file input path sample id",
        "group": "group condition treatment genotype diagnosis cohort treatmentgroup studygroup "
        "experimentalgroup expgroup treatmentarm grp",
        "subject": "subject animal mouse rat patient participant pig rabbit monkey person subj individual "
        "volunteer pat eartag",
        "eye": "eye laterality odos side hemisphere",
    }.items()
}
_HEADING_ENDINGS = (
    "",
    "s",
    "id",
    "ids",
    "name",
    "names",
    "no",
    "nr",
    "num",
    "number",
    "code",
    "tag",
    "label",
)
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
_MISSED = UNKNOWN | {"missing", "missed", "dead", "died", "lost"}
_OTHER = "column "

ONE_GROUP = "all"
"""The group of a table that has no such column."""


@dataclass(frozen=True)
class Member:
    line: int
    scan: str
    group: str

    subject: str | None
    """None if the table has no such column, as for `eye`."""

    eye: str | None = None


@dataclass(frozen=True)
class Groups:
    name: str
    members: list[Member]

    columns: dict[str, list[str]]
    """The other columns by their heading, with a cell for each member. Times and covariates are among them."""

    missed: list[int]
    """The lines of visits that have no scan."""


def read_groups(path: Path) -> Groups:
    """Rows above the header, and empty ones, are skipped."""
    read = partial(read_typed_table, path, what="groups table", columns="scan and group")
    try:
        table = read(partial(_columns, path=path, needs_group=True))
    except InputError:  # Only now, since a title could pass for a header without a group.
        table = read(partial(_columns, path=path, needs_group=False))
    others = [role.removeprefix(_OTHER) for role in table.rows[0][1] if role.startswith(_OTHER)]
    has_times = any(map(is_time_heading, others))
    missed = [line for line, cells in table.rows if has_times and cells["scan"].casefold() in _MISSED]
    rows = [(line, cells) for line, cells in table.rows if line not in missed]
    if not rows:
        raise InputError(f"{path.name} has a header but no scans.")
    members = [_member(line, cells, path) for line, cells in rows]
    for role in ("group", "subject", "eye"):
        _check_spelling(members, role, path)
    columns = {heading: [cells[_OTHER + heading] for _, cells in rows] for heading in others}
    return Groups(path.name, members, columns, missed)


def _member(line: int, cells: dict[str, str], path: Path) -> Member:
    for role in ("scan", "group", "subject"):
        if cells.get(role) == "":
            raise InputError(f"Line {line} of {path.name} has no {role}. Fill it in, or remove the line.")
    if (eye := cells.get("eye")) is not None:
        eye = "" if eye.casefold() in UNKNOWN else meaning_of(EYES, eye) or eye
    return Member(line, cells["scan"], cells.get("group", ONE_GROUP), cells.get("subject"), eye)


def _columns(row: Sequence[str], path: Path, needs_group: bool) -> dict[str, int]:
    """Empty unless `row` is the header. "Scan ID", "scan_name" and "Scans" all mean scan."""
    names, has_times = [_SPELLINGS.get(letters(cell)) for cell in row], any(map(is_time_heading, row))
    # A remark in brackets, as in "Group (1 = sham)", counts only where no column has the plain name.
    stems = (_SPELLINGS.get(letters(re.split(r"[(\[]", cell)[0])) for cell in row)
    taken = {each for headings in _HEADINGS.values() if {*headings} & {*names} for each in headings}
    names = [name or (None if stem in taken else stem) for name, stem in zip(names, stems, strict=True)]
    found = {
        role: next((heading for heading in headings if heading in names), None)
        for role, headings in _HEADINGS.items()
    }
    found["scan"] = found["scan"] or found["subject"]
    if has_times and "id" in names and found["scan"] != "id":
        found["subject"] = found["subject"] or "id"
    is_more_than_a_title = has_times or len({*found.values()} - {None}) > 1 or "scan" in map(letters, row)
    if not (found["scan"] and (found["group"] or (is_more_than_a_title and not needs_group))):
        return {}
    for role, heading in found.items():
        rivals = [cell for cell, name in zip(row, names, strict=True) if heading and name == heading]
        if role == "group" and heading != role:
            rivals = [cell for cell, name in zip(row, names, strict=True) if name in _HEADINGS[role]]
        if len(rivals) > 1:
            raise InputError(
                f"In {path.name}, the columns {listed(map(repr, rivals))} could each be the {role}. "
                f"Let just one be called {role}."
            )
    roles = {role: names.index(heading) for role, heading in found.items() if heading}
    for at, cell in enumerate(row):
        if cell and at not in roles.values():
            roles[_OTHER + (f"{cell} (column {at + 1})" if cell in row[:at] else cell)] = at
    return roles


def _gist(name: str) -> str:
    """What is left of a name without the slips of typing."""
    name = plain(name).casefold()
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
