"""From results and a table of groups to a test of each measure."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.words import counted, listed
from octa_rt.measure.catalogue import measures_of
from octa_rt.measure.layers import EVERY_LAYER, measure_named
from octa_rt.study.compare import checks
from octa_rt.study.compare.groups import read_groups
from octa_rt.study.compare.scans import Scan, corrected, find_results, match
from octa_rt.study.compare.statistics import difference, fit_line, holm

Row = dict[str, Any]
AnyPath = str | os.PathLike[str]

_MOST_GROUPS = 12


@dataclass(frozen=True)
class Comparison:
    """Each list of rows is saved as the CSV file of its name. NaN is an empty value."""

    statistics: list[Row]
    """A row for each measure and pair of groups."""

    regression: list[Row]
    """Each 3D density on its 2D one, over all units and within each group."""

    values: list[Row]
    """A row for each unit, with the values that were tested."""

    groups: list[str]
    measures: list[str]

    unit: str
    """Either "scan" or "subject"."""

    paired: bool
    notes: list[str]
    scans: list[Scan]

    def column(self, measure: str, group: str | None = None) -> Array:
        """The units' values, in one group or in all."""
        return _column(self.values, measure, group)

    def save(self, directory: AnyPath, overwrite: bool = False) -> None:
        """Write the tables, the plots and report.html, whole or not at all."""
        import_module("octa_rt.study.compare.output").write_comparison(self, Path(directory), overwrite)


def compare_groups(
    directories: AnyPath | Iterable[AnyPath],
    groups: AnyPath,
    *,
    measures: Sequence[str] | None = None,
    paired: bool = False,
    allow_mixed: bool = False,
    automatic: bool = False,
) -> Comparison:
    """Compare saved results between the groups that the CSV file `groups` puts them in.

    directories  result folders, or folders of them
    measures     keys of summary.json; by default all its measures. KEY@50-100 is one layer of depth, and KEY@depth each
    paired       each subject was scanned in every group
    allow_mixed  accept results made with different versions, models, precision, settings or voxel sizes
    automatic    ignore the corrections made in a review
    """
    table, given = (
        read_groups(Path(groups)),
        [directories] if isinstance(directories, str | os.PathLike) else directories,
    )
    results = find_results(map(Path, given))
    scans = match(table.members, results, Path(groups))
    checks.check_not_empty(scans)
    checks.check_distinct(scans)
    scans = scans if automatic else list(map(corrected, scans))
    checks.check_not_empty(scans)
    if (mixed := checks.mixed(scans)) and not allow_mixed:
        raise InputError(
            f"These results were not made alike, which could pass for a difference between groups. {' '.join(mixed)} "
            "Analyse them again in one way, or give --allow-mixed (allow_mixed=True in Python)."
        )
    names = list(dict.fromkeys(scan.member.group for scan in scans))
    if not 2 <= len(names) <= _MOST_GROUPS:
        raise InputError(f"A comparison takes 2 to {_MOST_GROUPS} groups, but the table has {len(names)}.")
    unit = "scan" if scans[0].member.subject is None else "subject"
    chosen, on_totals = _measures(scans, measures)
    values = _units(scans, names, chosen, unit, paired)
    statistics = [
        {"measure": measure, "group_a": a, "group_b": b}
        | asdict(difference(_column(values, measure, a), _column(values, measure, b), paired=paired))
        for measure in chosen
        for a, b in itertools.combinations(names, 2)
    ]
    for row, p in zip(statistics, holm(np.array([row["p"] for row in statistics])).tolist(), strict=True):
        row["p_corrected"] = p
    regression = [
        {"y": y, "x": x, "group": group or ""}
        | asdict(fit_line(_column(values, x, group), _column(values, y, group)))
        for y, x in _density_pairs(chosen)
        # Both visits of a subject are not two independent points.
        for group in ([] if paired else [None]) + names
    ]
    notes = [f"Not made alike. {sentence}" for sentence in mixed]
    notes += [
        *on_totals,
        *_notes(scans, set(results), table.unused_columns, values, unit),
        *_doubts(scans, chosen),
    ]
    return Comparison(statistics, regression, values, names, chosen, unit, paired, notes, scans)


def _column(values: Iterable[Row], measure: str, group: str | None) -> Array:
    return np.array([row[measure] for row in values if group in (None, row["group"])], float)


def _measures(scans: Sequence[Scan], wanted: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """Those to test, and a note if totals are left out."""
    items = (item for scan in scans for item in measures_of(scan.summary).items())
    known = list(dict.fromkeys(key for key, value in items if value is not None))
    chosen = list(dict.fromkeys(each for name in wanted or known for each in _meant(name, known, scans)))
    totals = [name for name in chosen if measure_named(name).is_total]
    if not (totals and (unequal := checks.unequal_regions(scans))):
        return chosen, []
    if wanted or totals == chosen:
        raise InputError(
            f"{unequal} That alone changes {listed(totals)}. Compare densities and means, or analyse equal "
            "regions with --roi."
        )
    note = f"{unequal} These measures depend on the region's size, and are left out: {', '.join(totals)}."
    return [name for name in chosen if name not in totals], [note]


def _meant(name: str, known: Sequence[str], scans: Sequence[Scan]) -> list[str]:
    """The measure of that name, or the measures of the layers that it names."""
    if name in known:
        return [name]
    whole, values = name.partition("@")[0], (item for scan in scans for item in scan.values.items())
    layers = list(dict.fromkeys(k for k, value in values if k.startswith(f"{whole}@") and value is not None))
    if name in layers or (layers and name == whole + EVERY_LAYER):
        return [name] if name in layers else layers
    others = [whole + EVERY_LAYER, *layers] if layers else known
    raise InputError(f"These results have no measure {name!r}. They have {', '.join(others)}.")


def _units(
    scans: Sequence[Scan], groups: list[str], measures: list[str], unit: str, paired: bool
) -> list[Row]:
    """A subject's scans in a group count once, by their mean. Paired, every group has its subjects in one order."""
    members: defaultdict[str, defaultdict[str, list[Scan]]] = defaultdict(lambda: defaultdict(list))
    for scan in scans:
        members[scan.member.subject or scan.member.scan][scan.member.group].append(scan)
    if paired and unit != "subject":
        raise InputError("A paired comparison needs a column subject in the groups table.")
    for name, own in members.items():
        if paired and len(own) < len(groups):
            raise InputError(
                f"The subject {name!r} is only in {listed(own)}. Paired, each must be in every group."
            )
        if not paired and len(own) > 1:
            raise InputError(
                f"The subject {name!r} is in {listed(own)}. If it is one subject, give --paired (paired=True in "
                "Python). If not, give each its own name."
            )

    def mean(own: list[Scan], measure: str) -> float:
        known = [value for scan in own if (value := scan.values.get(measure)) is not None]
        return float(np.mean(known)) if known else np.nan

    return [
        {unit: name, "group": group, "n_scans": len(own[group])}
        | {key: mean(own[group], key) for key in measures}
        for group in groups
        for name, own in members.items()
        if group in own
    ]


def _density_pairs(measures: Sequence[str]) -> list[tuple[str, str]]:
    """Each 3D density with its 2D one. A retina has its own, and a cortex the share of A-lines that meet a vessel."""
    pairs = [
        (key, key.replace("3d", "2d")) for key in measures if "3d" in key and not key.startswith("etdrs")
    ]
    pairs = pairs or [("vessel_volume_fraction", "vessel_area_fraction")]
    return [pair for pair in pairs if set(pair) <= set(measures)]


def _notes(
    scans: Sequence[Scan], found: set[Path], unused: list[str], values: list[Row], unit: str
) -> list[str]:
    notes = []
    if left_out := sorted(folder.name for folder in found - {scan.folder for scan in scans}):
        notes.append(f"Left out, since the table does not name them: {', '.join(left_out)}.")
    if unused and unit == "scan":
        notes.append(
            f"Each scan counts as independent. If {' or '.join(unused)} names the subject, call it subject."
        )
    if reviewed := sum("review" in scan.summary for scan in scans):
        notes.append(
            f"The results corrected in a review were used for {reviewed} of {counted(len(scans), 'scan')}."
        )
    if len({scan.summary.get("lateral_scale", {}).get("axial_length_mm") is None for scan in scans}) > 1:
        notes.append("Only some eyes were corrected for their axial length, which changes lengths and areas.")
    sizes = [row["group"] for row in values]
    for group in dict.fromkeys(sizes):
        notes.append(
            f"The group {group} holds {listed(s.member.scan for s in scans if s.member.group == group)}."
        )
    notes += [
        f"The group {name} has one {unit}, so it cannot be tested."
        for name in sizes
        if sizes.count(name) == 1
    ]
    return notes


def _doubts(scans: Sequence[Scan], measures: Sequence[str]) -> list[str]:
    """Each scan's warnings, and the values that it lacks."""
    notes = []
    for scan in scans:
        name = f"{scan.member.scan} ({scan.member.group})"
        notes += [
            f"Warning for {name}: {each['message']} ({each['code']})" for each in scan.summary["warnings"]
        ]
        if lacking := [key for key in measures if scan.values.get(key) is None]:
            notes.append(f"{name} has no value, and so does not count, in: {', '.join(lacking)}.")
    return notes
