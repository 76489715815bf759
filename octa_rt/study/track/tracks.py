"""What became of each track in each scan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.graph.centrelines import Centrelines
from octa_rt.study.track import widths
from octa_rt.study.track.evidence import ABSENT, PRESENT, UNSEEN, decide, look
from octa_rt.study.track.paths import match
from octa_rt.study.track.transform import Transform
from octa_rt.study.track.visit import Visit

CHANGES = ("lost", "new", "widened", "narrowed")

_LEAST_CHANGE, _LEAST_ERRORS = 0.1, 3.5
"""A vessel has widened or narrowed if its diameter has changed by this share, and by this many standard errors."""


@dataclass(frozen=True)
class Tracks:
    """The arrays are (scans, tracks), with NaN where there is no value."""

    paths: Centrelines
    """In the first scan's coordinates."""
    status: Array
    status_of_seen_part: Array
    segment_id: Array
    diameter_um: Array
    length_um: Array
    compared_um: Array
    """The length along which the diameter was compared with the track's own."""
    contrast_left: Array
    """For a track that a scan's graph lacks, the share of its expected contrast that the image shows."""
    common: list[widths.CommonChange]
    least_change_um: float
    """A retina's widths are those of a mask with coarse pixels, so less than a pixel is no change."""

    def table(self, names: Sequence[str]) -> dict[str, Array]:
        track, scan = np.indices(self.status.shape[::-1]).reshape(2, -1)
        columns = ("segment_id", "status", "diameter_um", "length_um")
        return {"track_id": track, "scan": np.array(names)[scan]} | {
            name: getattr(self, name).T.ravel() for name in columns
        }

    def changes_in(self, scan: int) -> dict[str, Array]:
        """(tracks,) each one's `change`, which may be empty, `since` the first scan that saw its place."""
        tracks, since = np.arange(len(self.paths)), (self.status != UNSEEN).argmax(axis=0)
        before, now = self.status[since, tracks], self.status[scan]
        change = np.where(
            since < scan, np.log(self.diameter_um[scan] / self.diameter_um[since, tracks]), np.nan
        )
        error = widths.errors(change, np.minimum(self.compared_um[scan], self.compared_um[since, tracks]))
        is_clear = (np.abs(np.expm1(change)) > _LEAST_CHANGE) & (np.abs(change) > _LEAST_ERRORS * error)
        is_clear &= np.abs(self.diameter_um[scan] - self.diameter_um[since, tracks]) > self.least_change_um
        rules = [
            (before == PRESENT) & (now == ABSENT),
            (before == ABSENT) & (now == PRESENT),
            is_clear & (change > 0),
            is_clear & (change < 0),
        ]
        return {
            "change": np.select(rules, CHANGES, ""),
            "since": since,
            "diameter_ratio": np.exp(change),
            "diameter_ratio_error": np.exp(change) * error,
            "contrast_left": np.where(rules[1], self.contrast_left[since, tracks], self.contrast_left[scan]),
        }

    def changes(self, names: Sequence[str]) -> dict[str, Array]:
        middles = self.paths.points[self.paths.quartiles[:, 1]]
        parts = []
        for scan, name in enumerate(names):
            found = self.changes_in(scan)
            columns = {"track_id": np.arange(len(middles)), "scan": np.full(len(middles), name), **found}
            columns |= {"since": np.array(names)[found["since"]]}
            columns |= dict(zip(("z_um", "y_um", "x_um"), middles.T, strict=True))
            parts.append({key: column[found["change"] != ""] for key, column in columns.items()})
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def follow(
    paths: Centrelines,
    visits: Sequence[Visit],
    lines: Sequence[Centrelines],
    transforms: Sequence[Transform],
    voxel_um: float,
    job: Job,
) -> Tracks:
    """`lines` are each scan's own, and `transforms` take them to the coordinates of `paths`."""
    local = job.map(lambda each: replace(paths, points=each.inverse(paths.points)), transforms)
    matches = job.map(lambda scan: match(local[scan], lines[scan], voxel_um), range(len(visits)))
    sights = [look(visit, own, job) for visit, own in zip(visits, local, strict=True)]
    first, row = (paths.values[name][paths.starts[:-1]] for name in ("scan", "row"))
    own_diameter, own_length = np.empty((2, len(paths)))
    for scan, visit in enumerate(visits):
        own_diameter[first == scan] = visit.graph.segments["diameter_um"][row[first == scan]]
        own_length[first == scan] = visit.graph.segments["length_um"][row[first == scan]]
    is_fitted = np.array([bool((visit.made.diameters or {}).get("correction_weight")) for visit in visits])
    was_whole = np.array([each.is_whole for each in sights])[
        paths.values["scan"], np.arange(len(paths.points))
    ]
    status, of_seen_part = np.full((2, len(visits), len(paths)), PRESENT)
    ids, diameter, in_mask, length, compared, left = np.full((6, *status.shape), np.nan)

    def fill(scan: int) -> None:
        found, is_first = matches[scan], first == scan
        status[scan], of_seen_part[scan], traced, left[scan] = decide(paths, sights, scan, found.partner)
        is_whole = sights[scan].is_whole & was_whole
        both_fitted = is_fitted[scan] & is_fitted[paths.values["scan"]]
        change, compared[scan] = widths.log_changes(paths, lines[scan], found.partner, is_whole, both_fitted)
        in_mask[scan] = widths.log_changes(paths, lines[scan], found.partner, is_whole, False)[0]
        rows = np.where(is_first, row, found.row)
        ids[scan, traced] = visits[scan].graph.segments["segment_id"][rows[traced]]
        diameter[scan, traced] = (own_diameter * np.exp(np.where(is_first, 0, change)))[traced]
        length[scan] = np.where(status[scan] == PRESENT, own_length + found.longer_um * ~is_first, np.nan)

    job.map(fill, range(len(visits)))
    common = [widths.CommonChange()]
    for scan in range(1, len(visits)):
        diameter[scan], change = widths.without_window(
            diameter[[0, scan]], in_mask[scan] - in_mask[0], compared[scan], visits[0], visits[scan]
        )
        common.append(change)
    least_change_um = voxel_um if visits[0].kind.is_eye else 0.0
    return Tracks(paths, status, of_seen_part, ids, diameter, length, compared, left, common, least_change_um)
