"""Which column of the table is the study's time, and the visits that it describes."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.words import listed
from octa_rt.study.compare import times
from octa_rt.study.compare.groups import Groups, Member
from octa_rt.study.compare.times import Moment
from octa_rt.study.typed_table import UNKNOWN

_VISIT_WINDOW = 1 / 3
"""Times may be one visit if they span at most this share of their mean, as days 6 to 8 do, and at most half of the
time to any of their subjects' other visits."""
_MOST_VISITS = 40
"""Each visit adds a column to the model for each group."""


@dataclass(frozen=True)
class Timeline:
    heading: str

    labels: list[str]
    """The times in their order, each as it was first typed."""

    positions: Array
    """Of the labels, in `unit` if there is one."""

    unit: str

    of_members: list[int]
    """Each scan's place among the labels."""

    is_trend: bool
    """The subjects share no visits, so the model is a straight line from the first time to the last."""

    notes: list[str]

    @property
    def visits(self) -> list[int]:
        """The labels at which the model has a mean for each group."""
        return [0, len(self.labels) - 1] if self.is_trend else list(range(len(self.labels)))

    def named(self, time: int) -> str:
        """A bare number gets its column's name."""
        label = self.labels[time]
        return (
            label
            if times.words(label.replace(" to ", " "))
            else f"{self.unit.removesuffix('s') or self.heading} {label}"
        )

    def weights(self) -> Array:
        """(label, visit): how the mean at each time is made of those at the visits."""
        knots = self.positions[self.visits]
        return np.transpose([np.interp(self.positions, knots, row) for row in np.eye(len(knots))])


def find_timeline(table: Groups) -> tuple[Timeline | None, dict[str, str]]:
    """Also returns the other columns that look like times, each with the reason why it is not used."""
    found = {heading: cells for heading, cells in table.columns.items() if times.is_time_heading(heading)}
    ages = {heading: cells for heading, cells in table.columns.items() if "age" in times.words(heading)}
    dates = {heading for heading, cells in found.items() if times.are_dates(heading, cells)}
    order = sorted(found, key=dates.__contains__)
    followed = [h for h in (*order, *ages) if _changes(table.members, table.columns[h])]
    shared = [
        h
        for h in order
        if h not in dates and len(_shared(table.members, [*map(times.without_clock, found[h])])) > 1
    ]
    heading = next(iter(followed + shared), None)
    if heading is None:
        return None, {each: _why_not(table.members, found[each]) for each in found}
    try:
        timeline = _timeline(table, heading, heading in dates, bool(followed))
    except times.CellError as error:
        raise InputError(f"Line {table.members[error.index].line} of {table.name} {error}") from None
    if len(timeline.labels) < 2:
        return None, dict.fromkeys(found, "it is the same for all scans")
    return timeline, {each: f"{heading} is the time" for each in found if each != heading}


def _series(member: Member) -> Hashable:
    """What is followed through time."""
    return (member.subject or member.scan, member.group, member.eye)


def _sets(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, set[Any]]:
    sets = defaultdict(set)
    for key, value in pairs:
        sets[key].add(value)
    return sets


def _changes(members: Sequence[Member], cells: Sequence[str]) -> bool:
    """Whether any subject was scanned at two times."""
    pairs = zip(map(_series, members), map(times.without_clock, cells), strict=True)
    return any(len(own - UNKNOWN) > 1 for own in _sets(pairs).values())


def _cells(
    members: Sequence[Member], visits: Sequence[Hashable]
) -> dict[tuple[str, Hashable], set[Hashable]]:
    """Who was scanned in each group at each visit."""
    return _sets(((m.group, visit), m.subject or m.scan) for m, visit in zip(members, visits, strict=True))


def _shared(members: Sequence[Member], visits: Sequence[Hashable]) -> set[Hashable]:
    """Those at which each group has at least two subjects."""
    cells, groups = _cells(members, visits), {member.group for member in members}
    return {visit for visit in visits if all(len(cells.get((group, visit), ())) > 1 for group in groups)}


def _why_not(members: Sequence[Member], cells: Sequence[str]) -> str:
    if len(set(cells)) == 1:
        return "it is the same for all scans"
    if not any(map(times.without_clock, cells)):
        return "it gives times of day, and not the time since the start, such as 30 min"
    if all(len(own) == 1 for own in _sets(zip((m.group for m in members), cells, strict=True)).values()):
        return (
            "each group has only one time, so that a difference between groups may also be one between times"
        )
    if members[0].subject is None:
        return "no column subject says which scans follow one animal or patient"
    return "no subject has two times in a group, and too few share a time"


def _timeline(table: Groups, heading: str, are_dates: bool, is_followed: bool) -> Timeline:
    cells, members = table.columns[heading], table.members
    if are_dates:
        days, notes = _since_start(members, times.read_dates(cells))
        moments, cells, unit = [Moment(1, day) for day in days], [f"day {day}" for day in days], "days"
    else:
        (moments, unit), notes = times.read_moments(heading, cells), []
    labels = dict(zip(reversed(moments), reversed(cells), strict=True))
    is_numbered = any(m.stage == 1 and any(map(str.isdigit, label)) for m, label in labels.items())
    visits, joined = list(moments), {}
    if is_numbered and is_followed and len(_shared(members, moments)) < len(labels):
        for near in _close_times(members, moments):
            visit = Moment(1, float(np.mean([moment.number for moment in moments if moment in near])))
            visits = [visit if moment in near else was for moment, was in zip(moments, visits, strict=True)]
            joined[visit] = f"{labels[near[0]]} to {labels[near[-1]]}"
    is_trend = (
        is_numbered and _positions(sorted(labels)) is not None and not _are_regular(members, moments, visits)
    )
    if not is_trend:
        moments, labels = visits, labels | joined
    order = sorted(set(moments))
    names, positions = [labels[moment] for moment in order], _positions(order) if is_numbered else None
    if is_trend:
        notes.append(
            f"The subjects share too few times for a mean at each, so a straight line is fitted from {names[0]} to "
            f"{names[-1]}. To compare visits instead, name them in a column visit, to the left of {heading}."
        )
    elif len(order) > _MOST_VISITS:
        raise InputError(f"The column {heading} has more than {_MOST_VISITS} times. Write them as numbers.")
    else:
        notes.insert(0, f"The column {heading} gives the times {listed(names)}, in that order.")
        notes += [f"The times from {span} count as one visit." for span in joined.values()]
    if positions is None:
        positions, unit = np.arange(len(order), dtype=float), ""
    place = {moment: at for at, moment in enumerate(order)}
    return Timeline(heading, names, positions, unit, [place[moment] for moment in moments], is_trend, notes)


def _are_regular(members: Sequence[Member], typed: Sequence[Moment], visits: Sequence[Moment]) -> bool:
    """Whether the subjects kept at least half of the visits, or none is alone in its group at a `typed` time."""
    kept, count = _sets(zip(map(_series, members), visits, strict=True)).values(), len(set(visits))
    are_kept = 2 * sum(map(len, kept)) >= len(kept) * count
    return count <= _MOST_VISITS and (are_kept or min(map(len, _cells(members, typed).values())) > 1)


def _since_start(members: Sequence[Member], days: Sequence[int]) -> tuple[list[int], list[str]]:
    """From the study's first scan if all were scanned together, and else from each subject's own. Also a note."""
    own, first = _sets(zip((m.subject for m in members), days, strict=True)), min(days)
    if {day for each in own.values() if first in each for day in each} == set(days):
        return [day - first for day in days], [f"Day 0 is {date.fromordinal(first)}."]
    note = (
        "The days are counted from each subject's first scan. If a subject missed its baseline, that is wrong: "
        "then give the times in a column day or visit."
    )
    return [day - min(own[m.subject]) for m, day in zip(members, days, strict=True)], [note]


def _close_times(members: Sequence[Member], moments: Sequence[Moment]) -> list[list[Moment]]:
    """Runs of times that may be one visit. The closest are joined first."""
    apart = {moment: math.inf for moment in sorted(moments) if moment.stage == 1 and moment.is_after}
    for own in _sets(zip(map(_series, members), moments, strict=True)).values():
        for early, late in itertools.pairwise(sorted(own & apart.keys())):
            apart |= {each: min(apart[each], late.number - early.number) for each in (early, late)}
    runs = {moment: [moment] for moment in apart}
    for early, late in sorted(itertools.pairwise(apart), key=lambda pair: pair[1].number - pair[0].number):
        run = runs[early] + runs[late]
        low, high = run[0].number, run[-1].number
        if high - low <= min(_VISIT_WINDOW * abs(high + low) / 2, *(apart[moment] / 2 for moment in run)):
            runs |= dict.fromkeys(run, run)
    return [run for moment, run in runs.items() if len(run) > 1 and moment == run[0]]


def _positions(order: Sequence[Moment]) -> Array | None:
    """A baseline lies at 0 if the other times come after that. None if another time has no place of its own."""
    numbers = [moment.number for moment in order if moment.stage == 1]
    numbers = [0.0] * (order[0].stage == 0) + numbers
    return np.array(numbers) if len(numbers) == len(order) and (np.diff(numbers) > 0).all() else None
