"""A summary for each scan of a tracking, in the form of a result's, and the notes on the whole."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.core.words import counted
from octa_rt.measure.catalogue import MEASURES
from octa_rt.measure.tracked import OF_TRACKS, TrackedVessels
from octa_rt.results.journal import fingerprint
from octa_rt.results.provenance import Provenance
from octa_rt.results.summary import plain
from octa_rt.study.mixing import differences, voxel_sizes
from octa_rt.study.track.evidence import ABSENT, PRESENT, UNSEEN
from octa_rt.study.track.registration import Registration
from octa_rt.study.track.shared import measures_within, shared_regions
from octa_rt.study.track.tracks import CHANGES, Tracks
from octa_rt.study.track.visit import Visit

_KEPT = ("format_version", "kind", "warnings", "withheld", "quality", *Provenance.__struct_fields__)
"""The entries of a result's summary that hold for any part of it."""
_SMALL_SHARE, _MENTIONED_CHANGE = 0.25, 0.01
"""A note tells of a shared region under the first share, and of a correction of the diameters over the second."""


def summaries_of(
    visits: Sequence[Visit], registrations: Sequence[Registration], tracks: Tracks, job: Job
) -> dict[str, dict[str, Any]]:
    regions = shared_regions(visits, [each.transform for each in registrations], job)
    summaries = {}
    for scan, (visit, registration) in enumerate(zip(visits, registrations, strict=True)):
        with job.stage("region"):
            region = next(regions)
            share = np.count_nonzero(region) / np.bitwise_count(visit.region_bits).sum()
            if not scan:
                vessels = _tracked_vessels(visits, tracks, region)
        measures = measures_within(visit, region, job) if share else {}
        withheld = visit.summary["withheld"]
        measures |= {
            each.name: None if each.part_of in withheld else each.function(cast(Any, vessels[scan]))
            for each in OF_TRACKS
            if share and visit.kind in MEASURES[each.part_of or ""].kinds
        }
        changes, common = tracks.changes_in(scan)["change"], tracks.common[scan]
        rotation_deg, tilt_deg = registration.transform.angles_deg
        summaries[visit.name] = plain(
            measures
            | {key: visit.summary[key] for key in _KEPT if key in visit.summary}
            | {
                "tracked": True,
                "graph_sha256": fingerprint(visit.graph),
                "shared_fraction": share,
                "registration": {
                    "rotation_deg": rotation_deg,
                    "tilt_deg": tilt_deg,
                    "shift_um": registration.transform.forward(visit.middle_um[None])[0]
                    - visits[0].middle_um,
                    "deformation_um": registration.deformation_um,
                    "matched_fraction": registration.matched_fraction,
                    "residual_um": registration.residual_um,
                },
                "tracks": {name: np.sum(tracks.status[scan] == name) for name in (PRESENT, ABSENT, UNSEEN)}
                | {name: np.sum(changes == name) for name in CHANGES},
                "common_diameter_change": {key: math.expm1(value) for key, value in vars(common).items()},
            }
        )
    return summaries


def _tracked_vessels(visits: Sequence[Visit], tracks: Tracks, region: Array) -> list[TrackedVessels]:
    """For each scan. `region` is the shared one on the first scan's grid."""
    paths, first = tracks.paths, visits[0]
    inside = first.is_set(np.packbits(region, axis=2), paths.points)
    lengths = paths.sum(paths.shares * inside * paths.values["new"])
    volume_mm3 = np.count_nonzero(region) * math.prod(first.made.spacing_um) / 1e9
    # A track that a scan cannot decide stays as it was last seen, or else as it is first seen.
    status = tracks.status_of_seen_part.copy()
    for rows in (status, status[::-1]):
        for scan in range(1, len(rows)):
            rows[scan] = np.where(rows[scan] == UNSEEN, rows[scan - 1], rows[scan])
    # The mean over all scans, since a class by one scan's diameters would favour that scan's errors.
    known = np.isfinite(tracks.diameter_um)
    diameter = np.nansum(tracks.diameter_um, axis=0) / np.maximum(known.sum(axis=0), 1)
    in_all = np.where(known.all(axis=0), tracks.diameter_um, np.nan)
    return [
        TrackedVessels(lengths, status[scan] == PRESENT, in_all[scan], diameter, volume_mm3)
        for scan in range(len(visits))
    ]


def notes_on(visits: Sequence[Visit], summaries: Mapping[str, Mapping[str, Any]]) -> list[str]:
    sizes = voxel_sizes(visit.summary for visit in visits)
    recipes = [
        {
            "the kind of analysis": visit.kind.value,
            "the version of octa_rt": visit.made.versions["octa_rt"],
            "the models": (visit.made.models or {}).get("name"),
            "the precision": visit.made.precision,
            "the voxel size": size,
        }
        for visit, size in zip(visits, sizes, strict=True)
    ]
    notes = [
        f"Not made alike, which can pass for a change in diameter. {sentence}"
        for sentence in differences(list(zip(summaries, recipes, strict=True)))
    ]
    if not (share := summaries[visits[0].name]["shared_fraction"]):
        notes.append(
            "No region is in all the scans, so there are tracks but no measures. Track fewer scans at once."
        )
    elif share < _SMALL_SHARE:
        notes.append(
            f"Only {share:.0%} of {visits[0].name} is in all the scans, and the measures are of that part."
        )
    for name, summary in summaries.items():
        if "review" in summary:
            notes.append(f"{name} was taken with the corrections of its review.")
        notes += [f"Warning for {name}: {each['message']} ({each['code']})" for each in summary["warnings"]]
        if abs((common := summary["common_diameter_change"])["put_down_to_window"]) >= _MENTIONED_CHANGE:
            notes.append(
                f"The typical diameter reads {common['measured']:+.1%} in {name}. A change in the imaging can do "
                f"that, so {common['put_down_to_window']:+.1%} was taken off its tracked diameters."
            )
    return notes


def outcome(summary: Mapping[str, Any]) -> str:
    """What became of the vessels in one scan, in words."""
    counts = summary["tracks"]
    return f"{counted(counts[PRESENT], 'vessel')} present, " + ", ".join(
        f"{counts[key]:,} {key}" for key in CHANGES
    )
