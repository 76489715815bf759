"""From results and a table of groups to a test of each measure."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.words import listed
from octa_rt.measure.catalogue import measures_of
from octa_rt.measure.layers import EVERY_LAYER, measure_named
from octa_rt.results.cohort_file import FIRST_COLUMNS
from octa_rt.study.compare import checks, notes
from octa_rt.study.compare.design import Design, design_of
from octa_rt.study.compare.groups import ONE_GROUP, Groups, Member, read_groups
from octa_rt.study.compare.scans import Scan, corrected, find_results, match
from octa_rt.study.compare.statistics import fit_line
from octa_rt.study.compare.tables import Row, tables_of
from octa_rt.study.compare.timeline import find_timeline

AnyPath = str | os.PathLike[str]

_OF_A_BATCH = {*FIRST_COLUMNS, "seconds", "version", *(f"spacing_{axis}_um" for axis in "zyx")}
"""With the summaries' keys, the columns of cohort.csv, which may serve as the table."""


@dataclass(frozen=True)
class Comparison:
    """Each list of rows is saved as the CSV file of its name. NaN is an empty value."""

    statistics: list[Row]
    """A row for each measure and difference: between two groups, two times, or two groups' changes."""

    effects: list[Row]
    """With times, an overall test of the group, the time and their interaction, for each measure."""

    means: list[Row]
    """A row for each measure, group and time, with the mean and its interval."""

    covariates: list[Row]
    """How each measure depends on each covariate."""

    quality: list[Row]
    """As `means`, for the figures of the images' quality."""

    values: list[Row]
    """A row for each unit, with the values that were tested."""

    regression: list[Row]
    """Each 3D density on its 2D one, over all units and within each group."""

    groups: list[str]
    measures: list[str]

    unit: str
    """Either "scan" or "subject"."""

    paired: bool
    notes: list[str]
    scans: list[Scan]
    design: Design

    @property
    def times(self) -> list[str]:
        """In their order. Empty if the table gives none."""
        return self.design.timeline.labels if self.design.timeline else []

    def column(self, measure: str, group: str | None = None, time: str | None = None) -> Array:
        """The units' values, in one group or in all, and at one time or at all."""
        rows = (
            row for row in self.values if group in (None, row["group"]) and time in (None, row.get("time"))
        )
        return np.array([row[measure] for row in rows], float)

    def save(self, directory: AnyPath, overwrite: bool = False) -> None:
        """Write the tables, the plots and report.html, whole or not at all."""
        import_module("octa_rt.study.compare.output").write_comparison(self, Path(directory), overwrite)


def compare_groups(
    directories: AnyPath | Iterable[AnyPath],
    groups: AnyPath | None = None,
    *,
    measures: Sequence[str] | None = None,
    covariates: Sequence[str] | None = None,
    paired: bool = False,
    ignore_quality: bool = False,
    allow_mixed: bool = False,
    automatic: bool = False,
) -> Comparison:
    """Test saved results as the CSV file `groups` describes them: by group, subject, time, eye and covariates.

    directories     result folders or trackings, or folders of them. Without `groups` they are one group
    measures        keys of summary.json; by default all. KEY@50-100 is one layer of depth, and KEY@depth each
    covariates      the columns to adjust for; by default age, sex and axial length
    paired          subjects were scanned in several groups
    ignore_quality  also count differences that the images' quality could explain
    allow_mixed     accept results made with different versions, models, precision, settings or voxel sizes
    automatic       ignore the corrections made in a review
    """
    table = None if groups is None else read_groups(Path(groups))
    results = find_results(
        map(Path, [directories] if isinstance(directories, str | os.PathLike) else directories)
    )
    if table and groups is not None:
        scans = match(table.members, results, Path(groups))
    else:
        scans = [Scan(Member(0, path.name, ONE_GROUP, None), path, each) for path, each in results.items()]
        table = Groups("The comparison", [scan.member for scan in scans], {}, [])
    if not scans:
        raise InputError("These folders hold no result of a scan.")
    checks.check_not_empty(scans)
    checks.check_distinct(scans)
    scans = scans if automatic else list(map(corrected, scans))
    checks.check_not_empty(scans)
    if (mixed := checks.mixed(scans)) and not allow_mixed:
        raise InputError(
            f"These results were not made alike, which could pass for a difference between groups. {' '.join(mixed)} "
            "Analyse them again in one way, or give --allow-mixed (allow_mixed=True in Python)."
        )
    table = _completed(table, scans, paired)
    scans = [replace(scan, member=member) for scan, member in zip(scans, table.members, strict=True)]
    figures = dict.fromkeys(
        k for scan in scans for k, v in scan.summary["quality"].items() if isinstance(v, int | float)
    )
    quality = {figure: [scan.summary["quality"].get(figure) for scan in scans] for figure in figures}
    offered = {name: list(map(str, column)) for name, column in quality.items()}
    offered |= {"eye": [member.eye or "" for member in table.members]} if table.members[0].eye else {}
    design = design_of(table, paired, [covariates] if isinstance(covariates, str) else covariates, offered)
    unit = "scan" if table.members[0].subject is None else "subject"
    chosen, on_totals = _measures(scans, measures)
    values = {measure: [scan.values.get(measure) for scan in scans] for measure in chosen}
    tables, on_quality = tables_of(design, unit, values, quality, ignore_quality)
    said = [
        *(f"Not made alike. {sentence}" for sentence in mixed),
        *on_totals,
        *on_quality,
        *notes.on_design(design, table, unit),
        *notes.on_scans(scans, set(results)),
        *notes.on_groups(design, scans, unit),
        *notes.on_doubts(scans, chosen),
    ]
    return Comparison(
        **tables,
        regression=_regression(design, tables["values"], chosen),
        groups=design.groups,
        measures=chosen,
        unit=unit,
        paired=paired,
        notes=said,
        scans=scans,
        design=design,
    )


def subject_means(design: Design, values: Sequence[Row], measure: str, group: str | None) -> Array:
    """A value for each subject of the group, or of each group, whatever its number of eyes and visits."""
    own: dict[tuple[str, str], list[float]] = {}
    for unit, row in zip(design.units, values, strict=True):
        if group in (None, unit.group):
            own.setdefault(unit[:2], []).extend([row[measure]] if np.isfinite(row[measure]) else [])
    return np.array([np.mean(known) if known else np.nan for known in own.values()])


def _completed(table: Groups, scans: Sequence[Scan], paired: bool) -> Groups:
    """With what the results know and the table leaves out, and without the columns that a batch wrote."""
    members = table.members
    if members[0].subject is None and all("place" in scan.summary for scan in scans):
        places = [Path(scan.summary["place"]) for scan in scans]
        are_distinct = len({place.name for place in places}) == len(set(places))
        members = [
            replace(m, subject=p.name if are_distinct else str(p))
            for m, p in zip(members, places, strict=True)
        ]
    # Two eyes in one group at one time are simply averaged. Across groups or times, it matters which is which.
    is_split = len({(m.subject, m.group) for m in members}) > len({m.subject for m in members}) and not paired
    matters = members[0].subject and (is_split or find_timeline(replace(table, members=members))[0])
    if members[0].eye is None and all(scan.summary.get("eye") for scan in scans) and matters:
        members = [replace(m, eye=scan.summary["eye"]) for m, scan in zip(members, scans, strict=True)]
    # In any other table, such a column is the user's, as device or region may be.
    is_of_a_batch = {"status", "error"} <= table.columns.keys()
    items = (item for scan in scans if is_of_a_batch for item in scan.summary.items())
    ours = {key for key, value in items if not isinstance(value, dict | list)}
    ours |= _OF_A_BATCH if is_of_a_batch else set()
    return replace(table, members=members, columns={k: v for k, v in table.columns.items() if k not in ours})


def _measures(scans: Sequence[Scan], wanted: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """Those to test, and a note if totals are left out."""
    items = (item for scan in scans for item in measures_of(scan.summary).items())
    known = list(dict.fromkeys(key for key, value in items if value is not None))
    # A tracking's own measures are of the same vessels at each time, and so withstand a change in quality best.
    usual = [name for name in known if name.startswith("tracked_")] or known
    chosen = list(dict.fromkeys(each for name in wanted or usual for each in _meant(name, known, scans)))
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


def _regression(design: Design, values: Sequence[Row], measures: Sequence[str]) -> list[Row]:
    # A subject in two groups is not two independent points.
    is_split = len({unit[:2] for unit in design.units}) > len({unit.subject for unit in design.units})
    return [
        {"y": y, "x": x, "group": group or ""}
        | asdict(fit_line(subject_means(design, values, x, group), subject_means(design, values, y, group)))
        for y, x in _density_pairs(measures)
        for group in ([] if is_split else [None]) + design.groups
    ]


def _density_pairs(measures: Sequence[str]) -> list[tuple[str, str]]:
    """Each 3D density with its 2D one. A retina has its own, and a cortex the share of A-lines that meet a vessel."""
    pairs = [
        (key, key.replace("3d", "2d")) for key in measures if "3d" in key and not key.startswith("etdrs")
    ]
    pairs = pairs or [("vessel_volume_fraction", "vessel_area_fraction")]
    return [pair for pair in pairs if set(pair) <= set(measures)]
