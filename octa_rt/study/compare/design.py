"""A study's design: its units, the model that describes them, and the differences that are asked of it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.words import listed
from octa_rt.study.compare.covariates import Covariate, default_covariates, headings_named, read_covariate
from octa_rt.study.compare.groups import Groups
from octa_rt.study.compare.mixed_model import Model
from octa_rt.study.compare.timeline import Timeline, find_timeline

GROUP, TIME, INTERACTION = EFFECTS = ("group", "time", "group:time")

_MOST_GROUPS = 12
_DEFINES_GROUPS = 0.8
"""A column of whose variance the groups explain more, as age in young and old mice, is what they were chosen by."""


class Unit(NamedTuple):
    """What has one value in the tests. Its scans are averaged."""

    subject: str
    group: str
    eye: str | None

    time: int
    """Its place among the timeline's labels."""


class Contrast(NamedTuple):
    """Of b from a. For the interaction, the change from time a to time b in group b, less that in group a."""

    effect: str
    group_a: str
    group_b: str
    time_a: int
    time_b: int


@dataclass(frozen=True)
class Design:
    groups: list[str]

    units: dict[Unit, list[int]]
    """Each with the indices of its scans."""

    timeline: Timeline | None
    paired: bool
    covariates: tuple[Covariate, ...] = ()

    unused: dict[str, str] = field(default_factory=dict)
    """The table's columns that play no part, with the reason if there is a particular one."""

    @property
    def visits(self) -> list[int]:
        return self.timeline.visits if self.timeline else [0]

    @property
    def is_trend(self) -> bool:
        return bool(self.timeline and self.timeline.is_trend)

    @cached_property
    def needs_model(self) -> bool:
        """Otherwise t-tests are exact."""
        pairs = {unit[:2] for unit in self.units}
        groups_each = set(Counter(subject for subject, _ in pairs).values())
        is_plain = len(pairs) == len(self.units) and groups_each == {len(self.groups) if self.paired else 1}
        return bool(self.timeline or self.covariates or not is_plain)

    @cached_property
    def cells(self) -> Array:
        """(unit, group and visit): the weight of each mean in each unit."""
        weights = self.timeline.weights() if self.timeline else np.ones((1, 1))
        return np.array(
            [np.kron([u.group == group for group in self.groups], weights[u.time]) for u in self.units]
        )

    @cached_property
    def adjusters(self) -> Array:
        """(unit, the covariates' columns)."""
        columns = [self.averaged(column) for each in self.covariates for column in each.columns.T]
        return np.reshape(columns, (-1, len(self.units))).T

    @cached_property
    def random(self) -> dict[str, Array]:
        """Two eyes of a patient are alike, and so are one eye's visits and both eyes at one visit."""
        terms = {"subject": _codes(unit.subject for unit in self.units)}
        for role in ("eye", "time", *["group"] * self.paired):
            terms[f"subject:{role}"] = _codes((unit.subject, getattr(unit, role)) for unit in self.units)
        return terms

    @cached_property
    def elapsed(self) -> Array | None:
        """Each unit's time, from 0 at the first to 1 at the last."""
        if not self.timeline:
            return None
        since = self.timeline.positions - self.timeline.positions[0]
        return np.asarray(since[[unit.time for unit in self.units]] / since[-1])

    @cached_property
    def contrasts(self) -> list[Contrast]:
        (first, *later), pairs = self.visits, list(itertools.combinations(self.groups, 2))
        return [
            *(Contrast(GROUP, a, b, time, time) for a, b in pairs for time in self.visits),
            *(Contrast(TIME, group, group, first, time) for group in self.groups for time in later),
            *(Contrast(INTERACTION, a, b, first, time) for a, b in pairs for time in later),
        ]

    def subjects_of(self, group: str) -> list[str]:
        return list(dict.fromkeys(unit.subject for unit in self.units if unit.group == group))

    def named(self, contrast: Contrast) -> str:
        effect, a, b, early, late = contrast
        if not self.timeline:
            return f"{b} against {a}"
        since, then = self.timeline.named(early), self.timeline.named(late)
        if effect == GROUP:
            return f"{b} against {a}, at {then}"
        change = f"change from {since} to {then}"
        return f"{b} against {a}, in the {change}" if effect == INTERACTION else f"{a}, {change}"

    def cell(self, group: str, time: int) -> Array:
        """The weights on `cells` that give one mean."""
        return np.array(
            [(group, time) == each for each in itertools.product(self.groups, self.visits)], float
        )

    def weights(self, contrast: Contrast) -> Array:
        effect, a, b, early, late = contrast
        if effect == INTERACTION:
            return np.asarray(
                self.cell(b, late) - self.cell(b, early) - self.cell(a, late) + self.cell(a, early)
            )
        return np.asarray(self.cell(b, late) - self.cell(a, early))

    def averaged(self, of_scans: Sequence[float | None] | Array) -> Array:
        """Each unit's mean over those of its scans that have a value."""
        values = np.array(of_scans, float)
        known, unit = np.isfinite(values), self._unit_of_scans
        counts = np.bincount(unit, known)
        return np.asarray(np.bincount(unit, np.where(known, values, 0)) / np.where(counts, counts, np.nan))

    def model(self, rows: Array | None = None) -> Model:
        """Of the units that `rows` marks. Its columns are `cells`, and then `adjusters` in standard scores."""
        rows = np.ones(len(self.units), bool) if rows is None else rows
        return Model(
            np.hstack([self.cells[rows], _standardised(self.adjusters[rows])]),
            {name: codes[rows] for name, codes in self.random.items()},
        )

    @cached_property
    def _unit_of_scans(self) -> Array:
        places = {scan: place for place, scans in enumerate(self.units.values()) for scan in scans}
        return np.array([places[scan] for scan in range(len(places))])


def design_of(
    table: Groups, paired: bool, covariates: Sequence[str] | None, offered: Mapping[str, Sequence[str]]
) -> Design:
    """`offered` are columns that the table lacks but that may be named as `covariates`."""
    groups = list(dict.fromkeys(member.group for member in table.members))
    if len(groups) > _MOST_GROUPS:
        raise InputError(f"A comparison takes up to {_MOST_GROUPS} groups, but the table has {len(groups)}.")
    if paired and table.members[0].subject is None:
        raise InputError("A paired comparison needs a column subject in the groups table.")
    timeline, unused = find_timeline(table)
    times = timeline.of_members if timeline else [0] * len(table.members)
    scans = defaultdict(list)
    for index, (member, time) in enumerate(zip(table.members, times, strict=True)):
        scans[Unit(member.subject or member.scan, member.group, member.eye, time)].append(index)
    subjects = {name: place for place, name in enumerate(dict.fromkeys(unit.subject for unit in scans))}
    order = sorted(scans, key=lambda u: (groups.index(u.group), subjects[u.subject], u.eye or "", u.time))
    design = Design(groups, {unit: scans[unit] for unit in order}, timeline, paired)
    _check(design)
    columns = {
        heading: cells
        for heading, cells in table.columns.items()
        if not timeline or heading != timeline.heading
    }
    named = {**offered, **columns}
    chosen = (
        default_covariates([*columns])
        if covariates is None
        else headings_named(covariates, named, table.name)
    )
    for heading in chosen:
        try:
            design = _adjusted(
                design, read_covariate(heading, named[heading], table, times), covariates is None
            )
        except InputError as reason:
            if covariates is not None:
                raise InputError(
                    f"{heading} cannot be a covariate, since {reason}. Mend that, or leave it out."
                ) from None
            unused[heading] = str(reason)
    used = [covariate.heading for covariate in design.covariates]
    return replace(
        design, unused={heading: unused.get(heading, "") for heading in columns if heading not in used}
    )


def _standardised(columns: Array) -> Array:
    """A column that is constant but for rounding becomes zero."""
    spread = columns.std(0)
    return np.asarray(
        (columns - columns.mean(0)) / np.where(spread > 1e-9 * np.abs(columns).max(0), spread, np.inf)
    )


def _check(design: Design) -> None:
    groups_of: defaultdict[tuple[str, str | None], dict[str, bool]] = defaultdict(dict)
    times_of: defaultdict[str, dict[int, bool]] = defaultdict(dict)
    for unit in design.units:
        groups_of[unit.subject, unit.eye][unit.group] = times_of[unit.group][unit.time] = True
    for (subject, eye), groups in groups_of.items():
        if len(groups) > 1 and not design.paired:
            which = (
                f"The {eye.upper() if len(eye) == 2 else eye} side of the subject" if eye else "The subject"
            )
            raise InputError(
                f"{which} {subject!r} is in {listed(groups)}. If it is one subject, give --paired (paired=True in "
                "Python), or tell its eyes apart in a column eye. If not, give each its own name."
            )
    if design.paired and len({u[:2] for u in design.units}) == len({u.subject for u in design.units}):
        raise InputError("No subject is in two groups, so nothing is paired. Leave out --paired.")
    if not (timeline := design.timeline):
        return
    times = Counter(time for own in times_of.values() for time in own)
    if len(design.groups) > 1 and max(times.values()) == 1 and not timeline.is_trend:
        seen = (
            f"{group} at {listed(timeline.labels[t] for t in sorted(own))}" for group, own in times_of.items()
        )
        raise InputError(
            f"No two groups were scanned at the same time ({'; '.join(seen)}), so the effect of the group cannot be "
            "told from that of time. Give visits that correspond the same name, or compare each group alone."
        )


def _adjusted(design: Design, covariate: Covariate, is_default: bool) -> Design:
    """With one more covariate. Raises InputError with the reason why that cannot be estimated."""
    more = replace(design, covariates=(*design.covariates, covariate))
    columns = _standardised(more.adjusters[:, design.adjusters.shape[1] :])
    if not columns.any():
        raise InputError("it is the same for all subjects")
    before, after = design.model(), more.model()
    groups = 1.0 * (np.array([unit.group for unit in design.units])[:, None] == design.groups)
    explained = 1 - (columns - groups @ np.linalg.lstsq(groups, columns)[0]).var(0)[columns.any(0)]
    means = np.eye(design.cells.shape[1])
    if after.determines(means).sum() < before.determines(means).sum():
        raise InputError("it follows from the group or the time, so that their effects cannot be told apart")
    if after.x.shape[1] == before.x.shape[1]:
        raise InputError("it follows from the other covariates")
    if not after.is_testable:
        raise InputError("there are too few subjects to estimate it too")
    if is_default and explained.max() > _DEFINES_GROUPS:
        raise InputError(
            "it nearly follows from the group, so that a difference between groups may be due to it"
        )
    return more


def _codes(keys: Iterable[Hashable]) -> Array:
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(key, len(seen)) for key in keys])
