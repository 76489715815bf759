"""The columns of the table that the model adjusts for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.words import listed
from octa_rt.study.compare.groups import Groups
from octa_rt.study.compare.times import NUMBER, words
from octa_rt.study.typed_table import UNKNOWN, letters, meaning_of, plain

_BY_DEFAULT = {"age", "sex", "gender", "axiallength", "al", "covariate"}
"""No treatment changes these. Adjusting for what it does change, such as weight or pressure, would hide its effect."""
_SEXES = {"female": "f female w woman", "male": "m male man"}
_QUANTITY = re.compile(rf"({NUMBER.pattern})\.? ?([^\d.,+-]*)\.?")
"""A number and its unit."""
_MOST_LEVELS = 20


@dataclass(frozen=True)
class Covariate:
    heading: str

    values: Array
    """Each scan's number or text."""

    labels: list[str]

    columns: Array
    """(scan, label). A text has a column of 0 and 1 for each value but the first."""


def default_covariates(headings: Sequence[str]) -> list[str]:
    return [each for each in headings if {*words(each)[:1], "".join(words(each)[:2])} & _BY_DEFAULT]


def headings_named(names: Sequence[str], columns: Mapping[str, object], table: str) -> list[str]:
    """ "weight" finds "Weight (g)"."""
    found = []
    for name in names:
        exact = [each for each in columns if letters(each) == letters(name)]
        close = exact or [each for each in columns if letters(re.split(r"[(\[]", each)[0]) == letters(name)]
        if not close:
            raise InputError(f"{table} has no covariate {name!r}. There are {', '.join(columns) or 'none'}.")
        found.append(close[0])
    return list(dict.fromkeys(found))


def read_covariate(heading: str, cells: Sequence[str], table: Groups, times: Sequence[int]) -> Covariate:
    """Raises InputError with the reason why it cannot be used. `times` orders each subject's scans."""
    members, is_age = table.members, "age" in words(heading)
    known = [
        (member, cell) for member, cell in zip(members, cells, strict=True) if cell.casefold() not in UNKNOWN
    ]
    if is_sex := bool({"sex", "gender"} & {*words(heading)}):
        known, sexes = (
            [(m, meaning_of(_SEXES, cell) or cell.casefold()) for m, cell in known],
            dict[str, str](),
        )
        for member, sex in known:
            if sexes.setdefault(name := member.subject or member.scan, sex) != sex:
                raise InputError(f"line {member.line} of {table.name} gives {name} another sex than before")
    if is_age or is_sex:
        # A subject has one, which is often typed only once. A growing age would take the place of time.
        rank = dict(zip(members, times, strict=True))
        first = {m.subject or m.scan: cell for m, cell in sorted(known, key=lambda pair: -rank[pair[0]])}
        cells = [first.get(member.subject or member.scan, "") for member in members]
    for member, cell in zip(members, cells, strict=True):
        if cell.casefold() in UNKNOWN:
            raise InputError(f"line {member.line} of {table.name} has no value for it")
    matches = [_QUANTITY.fullmatch(plain(cell)) for cell in cells]
    if is_age or 2 * sum(map(bool, matches)) > len(cells):
        for member, cell, match in zip(members, cells, matches, strict=True):
            if not match and any(matches):
                raise InputError(f"line {member.line} of {table.name} has {cell!r} among its numbers")
    if not all(matches):
        values = np.array([cell.casefold() for cell in cells])
        first_level, *levels = dict.fromkeys(values.tolist())
        if len(levels) >= _MOST_LEVELS:
            raise InputError(f"it has more than {_MOST_LEVELS} different texts")
        labels = [f"{heading}: {level} against {first_level}" for level in levels]
        return Covariate(heading, values, labels, 1.0 * (values[:, None] == np.array(levels, str)))
    if len(units := {letters(match[2]).removesuffix("s") for match in matches if match} - {""}) > 1:
        raise InputError(f"it mixes the units {listed(sorted(units))}")
    values = np.array([float(match[1].replace(",", ".")) for match in matches if match])
    return Covariate(heading, values, [heading], values[:, None])
