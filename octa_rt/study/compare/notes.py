"""What a reader of a comparison should know about its design and its scans."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from octa_rt.core.words import counted, listed
from octa_rt.study.compare.design import Design
from octa_rt.study.compare.groups import ONE_GROUP, Groups
from octa_rt.study.compare.scans import Scan
from octa_rt.study.mixing import some


def on_design(design: Design, table: Groups, unit: str) -> Iterator[str]:
    if design.timeline:
        yield from design.timeline.notes
    if design.groups == [ONE_GROUP]:
        yield "No column is called group, so all scans are one group."
    if design.covariates:
        yield f"The differences are adjusted for {listed(each.heading for each in design.covariates)}."
    for heading, reason in design.unused.items():
        if reason:
            yield f"The column {heading} is not used, since {reason}."
    if others := [heading for heading, reason in design.unused.items() if not reason]:
        yield (
            f"Not used: the column{'s' * (len(others) > 1)} {listed(others)}. To adjust for a column, name it with "
            "--covariates. If one gives the group, subject, time or eye, call it that."
        )
    if unit == "scan" and (design.timeline or others):
        yield "Each scan counts as independent. If several are of one animal or patient, name it in a column subject."
    if averaged := sum(len(scans) for scans in design.units.values() if len(scans) > 1):
        shared = "subject and time" if design.timeline else "subject"
        yield f"{averaged} scans share their {shared} with another, and were averaged."
    if table.missed:
        yield f"Lines that name no scan are missed visits: {', '.join(map(str, table.missed))}."
    if design.timeline and not design.is_trend:
        yield from _on_visits(design, design.timeline.labels)


def _on_visits(design: Design, labels: Sequence[str]) -> Iterator[str]:
    for group in design.groups:
        units = [unit for unit in design.units if unit.group == group]
        subjects = design.subjects_of(group)
        for time, label in enumerate(labels):
            seen = {unit.subject for unit in units if unit.time == time}
            if not seen:
                yield f"The group {group} has no scan at the time {label}, so it is not tested there."
            elif len(seen) < len(subjects) < len(units):
                missing = some([subject for subject in subjects if subject not in seen])
                yield f"At the time {label}, the group {group} lacks {missing}. The other visits count."


def on_scans(scans: Sequence[Scan], found: set[Path]) -> Iterator[str]:
    if left_out := sorted(folder.name for folder in found - {scan.folder for scan in scans}):
        yield f"Left out, since the table does not name them: {', '.join(left_out)}."
    if reviewed := sum("review" in scan.summary for scan in scans):
        yield f"The results corrected in a review were used for {reviewed} of {counted(len(scans), 'scan')}."
    if len({scan.summary.get("lateral_scale", {}).get("axial_length_mm") is None for scan in scans}) > 1:
        yield "Only some eyes were corrected for their axial length, which changes lengths and areas."
    if any("place" in scan.summary for scan in scans):
        yield "Tracked scans are measured over the region that all scans of their place share."


def on_groups(design: Design, scans: Sequence[Scan], unit: str) -> Iterator[str]:
    for group in design.groups:
        yield f"The group {group} holds {listed(s.member.scan for s in scans if s.member.group == group)}."
    lone = [group for group in design.groups if len(design.subjects_of(group)) == 1]
    yield from (f"The group {group} has one {unit}, so it cannot be tested." for group in lone)
    if design.needs_model and not lone and not design.model().is_testable:
        yield "Nothing can be tested, since the groups and times leave no two subjects to tell how much they vary."


def on_doubts(scans: Sequence[Scan], measures: Sequence[str]) -> Iterator[str]:
    """Each scan's warnings, and one note for all the values that scans lack."""
    names = [f"{scan.member.scan} ({scan.member.group})" for scan in scans]
    for name, scan in zip(names, scans, strict=True):
        yield from (
            f"Warning for {name}: {each['message']} ({each['code']})" for each in scan.summary["warnings"]
        )
    lacking = defaultdict(list)
    for key in measures:
        if without := [name for name, scan in zip(names, scans, strict=True) if scan.values.get(key) is None]:
            lacking[listed(without), len(without)].append(key)
    if lacking:
        yield "Scans count only where they have a value. " + " ".join(
            f"{who} {'has' if count == 1 else 'have'} no value in {', '.join(keys)}."
            for (who, count), keys in lacking.items()
        )
