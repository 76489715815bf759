"""From the results of one place to a track for each vessel."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Event, Job, Progress
from octa_rt.core.kind import Kind
from octa_rt.core.words import listed
from octa_rt.graph.centrelines import Centrelines
from octa_rt.study.track.paths import first_paths, with_new_paths
from octa_rt.study.track.registration import Registration, register
from octa_rt.study.track.summaries import notes_on, summaries_of
from octa_rt.study.track.tracks import Tracks, follow
from octa_rt.study.track.transform import Transform
from octa_rt.study.track.visit import Source, Visit, named, open_visit

_PITCH_VOXELS = 1.5
"""The distance between the points of a path. Closer ones would read the same speckle."""


@dataclass(frozen=True, eq=False, repr=False)
class Tracking:
    """The vessels of one place, followed through its scans. A table maps each column's name to a 1D array."""

    scans: list[str]
    """The scans' names, in the order given."""

    tracks: dict[str, Array]
    """The table of tracks.csv, with a row for each track in each scan. NaN is an empty value."""

    changes: dict[str, Array]
    """The table of changes.csv, with a row for each vessel that is lost, new, widened or narrowed in a scan."""

    summaries: dict[str, dict[str, Any]]
    """For each scan, a summary with its measures over the region that all share, and with its `registration`."""

    notes: list[str]
    """What to know before you rely on the numbers."""

    transforms: dict[str, Transform]
    visits: Sequence[Visit]
    followed: Tracks

    def transform(self, points_um: ArrayLike, source: str, target: str) -> Array:
        """Where (n, 3) points of the scan named `source` lie in `target`. They are (z, y, x) as in nodes.csv."""
        if unknown := {source, target} - set(self.scans):
            raise InputError(f"There is no scan {unknown.pop()!r}. The scans are {listed(self.scans)}.")
        points = np.asarray(points_um, float)
        if points.shape[-1:] != (3,) or not np.isfinite(points).all():
            raise InputError("Give each point as three numbers, its (z, y, x) in µm.")
        moved = self.transforms[target].inverse(self.transforms[source].forward(points.reshape(-1, 3)))
        return moved.reshape(points.shape)

    def save(self, directory: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the tables, the transforms and report.html, whole or not at all."""
        import_module("octa_rt.study.track.output").write_tracking(self, Path(directory), overwrite)

    def __repr__(self) -> str:
        return f"<Tracking of {len(self.followed.paths):,} vessels through {len(self.scans)} scans>"


def track(
    results: Iterable[Source],
    *,
    automatic: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Tracking:
    """Register results of one place, and follow each vessel through them. Scans of different places are refused.

    results    two or more result folders or `Result`s, in the order of time
    automatic  ignore the corrections made in a review
    """
    job = Job(threads, progress, cancel)
    sources = named([results] if isinstance(results, str | os.PathLike) else results)
    with job.stage("read"):
        visits = job.map(lambda item: open_visit(*item, automatic), sources.items(), report=True)
    _check_alike(visits)
    voxel_um = max(visit.voxel_um for visit in visits)
    lines = [visit.lines.resampled(_PITCH_VOXELS * voxel_um) for visit in visits]
    paths, registrations = _registered(visits, lines, voxel_um, job)
    transforms = [each.transform for each in registrations]
    with job.stage("matching"):
        followed = follow(paths, visits, lines, transforms, voxel_um, job)
    summaries = summaries_of(visits, registrations, followed, job)
    names = list(sources)
    return Tracking(
        names,
        followed.table(names),
        followed.changes(names),
        summaries,
        notes_on(visits, summaries),
        dict(zip(names, transforms, strict=True)),
        visits,
        followed,
    )


def _check_alike(visits: Sequence[Visit]) -> None:
    for visit in visits:
        if visit.kind is Kind.RETINA:
            raise InputError(
                f"{visit.name} is a volume of a retina, which moves too much between B-scans to be registered in 3D. "
                "Analyse each eye's enface.png with octa-rt retina, and track those results."
            )
        if visit.is_flat != visits[0].is_flat:
            image, volume = (visit, visits[0]) if visit.is_flat else (visits[0], visit)
            raise InputError(
                f"{image.name} is an image but {volume.name} is a volume. Track each kind by itself."
            )


def _registered(
    visits: Sequence[Visit], lines: Sequence[Centrelines], voxel_um: float, job: Job
) -> tuple[Centrelines, list[Registration]]:
    """Each scan is laid on the tracks of all before it, so that a field may drift away from the first one."""
    paths, registrations = first_paths(lines[0], 0), [Registration(Transform())]
    for scan, visit in list(enumerate(visits))[1:]:
        with job.stage("registering"):
            if (found := register(lines[scan], paths, voxel_um, job)) is None:
                raise InputError(
                    f"{visit.name} does not show the same place as {listed(each.name for each in visits[:scan])}: "
                    "no rotation or shift lays enough of its vessels on theirs. Track each place by itself. If it is "
                    "the same place, check that the spacings are right, that no scan is mirrored (--axes, --flip), "
                    "and that the scans share some 30 segments or more."
                )
            moved = replace(lines[scan], points=found.transform.forward(lines[scan].points))
            paths = with_new_paths(paths, moved, scan, voxel_um)
            registrations.append(found)
    return paths, registrations
