"""Which column of the table is the study's time, and the visits that it describes."""

import itertools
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
"""Times may be one visit if they span at most this share of their mean, as days 6 to 8 do. Trials allow about that."""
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
    stamps = {heading for heading, cells in found.items() if times.are_stamps(heading, cells)}
    # Typed times go before dates, and dates before times of day.
    order = sorted(
        found, key=lambda heading: (heading in stamps, all(len(c) < 12 and ":" in c for c in found[heading]))
    )
    followed = [h for h in (*order, *ages) if _changes(table.members, table.columns[h])]
    shared = [h for h in order if h not in stamps and len(_shared(table.members, found[h])) > 1]
    heading = next(iter(followed + shared), None)
    if heading is None:
        return None, {each: _why_not(table.members, found[each]) for each in found}
    try:
        timeline = _timeline(table, heading, heading in stamps, bool(followed))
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
    return _sets(((m.group, visit), _series(m)) for m, visit in zip(members, visits, strict=True))


def _shared(members: Sequence[Member], visits: Sequence[Hashable]) -> set[Hashable]:
    """Those at which each group has at least two subjects."""
    cells, groups = _cells(members, visits), {member.group for member in members}
    return {visit for visit in visits if all(len(cells.get((group, visit), ())) > 1 for group in groups)}


def _why_not(members: Sequence[Member], cells: Sequence[str]) -> str:
    if len(set(cells)) == 1:
        return "it is the same for all scans"
    if all(len(own) == 1 for own in _sets(zip((m.group for m in members), cells, strict=True)).values()):
        return (
            "each group has only one time, so that a difference between groups may also be one between times"
        )
    if members[0].subject is None:
        return "no column subject says which scans follow one animal or patient"
    return "no subject has two times in a group, and too few share a time"


def _timeline(table: Groups, heading: str, are_stamps: bool, is_followed: bool) -> Timeline:
    cells, members = table.columns[heading], table.members
    if are_stamps:
        stamps, unit = times.read_stamps(cells)
        numbers, notes = _since_start(members, stamps, unit)
        moments = [Moment(1, number) for number in numbers]
        cells = [f"{unit.removesuffix('s')} {number:g}" for number in numbers]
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
    is_trend = is_numbered and _positions(sorted(labels)) is not None and not _are_regular(members, visits)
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


def _are_regular(members: Sequence[Member], visits: Sequence[Moment]) -> bool:
    """Whether the subjects kept at least half of the visits, or no subject is alone in its group at one."""
    kept, count = _sets(zip(map(_series, members), visits, strict=True)).values(), len(set(visits))
    is_shared = (
        2 * sum(map(len, kept)) >= len(kept) * count or min(map(len, _cells(members, visits).values())) > 1
    )
    return is_shared and count <= _MOST_VISITS


def _since_start(
    members: Sequence[Member], stamps: Sequence[float], unit: str
) -> tuple[list[float], list[str]]:
    """From the study's first scan if all were scanned together, and else from each subject's own."""
    own, first = _sets(zip((m.subject for m in members), stamps, strict=True)), min(stamps)
    if {stamp for each in own.values() if first in each for stamp in each} == set(stamps):
        notes = [f"Day 0 is {date.fromordinal(int(first))}."] if unit == "days" else []
        return [stamp - first for stamp in stamps], notes
    note = (
        f"The {unit} are counted from each subject's first scan. If a subject missed its baseline, that is wrong: "
        "then give the times in a column day or visit."
    )
    return [stamp - min(own[m.subject]) for m, stamp in zip(members, stamps, strict=True)], [note]


def _close_times(members: Sequence[Member], moments: Sequence[Moment]) -> list[list[Moment]]:
    """Runs of times that are close, and of which no subject has two. The closest are joined first."""
    seen = _sets(zip(moments, map(_series, members), strict=True))
    order = sorted(moment for moment in seen if moment.stage == 1 and moment.is_after)
    runs = {moment: [moment] for moment in order}
    for early, late in sorted(itertools.pairwise(order), key=lambda pair: pair[1].number - pair[0].number):
        run = runs[early] + runs[late]
        low, high, series = run[0].number, run[-1].number, [each for moment in run for each in seen[moment]]
        if high - low <= _VISIT_WINDOW * abs(high + low) / 2 and len(set(series)) == len(series):
            runs |= dict.fromkeys(run, run)
    return [run for moment, run in runs.items() if len(run) > 1 and moment == run[0]]


def _positions(order: Sequence[Moment]) -> Array | None:
    """A baseline lies at 0 if the other times come after that. None if another time has no place of its own."""
    numbers = [moment.number for moment in order if moment.stage == 1]
    numbers = [0.0] * (order[0].stage == 0) + numbers
    return np.array(numbers) if len(numbers) == len(order) and (np.diff(numbers) > 0).all() else None
