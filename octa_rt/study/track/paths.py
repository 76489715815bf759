"""The tracks' paths in the first scan's coordinates, and the centrelines that run along them in each scan."""

from dataclasses import dataclass, replace

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.neighbours import kd_tree
from octa_rt.graph.centrelines import Centrelines, norms

_SAME_WAY = 0.6
"""The cosine of the largest angle between two centrelines of one vessel. A branch mostly leaves at a larger one."""
_SLACK_VOXELS = 2.0
"""Two centrelines of one vessel are at most this far apart, or else the vessel's radius and half of this."""
_CANDIDATES = 3
"""Of so many nearest points the best is taken, since three lines end at a junction."""
_KNOWN = 0.5
"""A segment with this share of its length along earlier tracks starts no track of its own."""


def beside(lines: Centrelines, others: Centrelines, voxel_um: float) -> Array:
    """(points,) for each point of `lines`, the point of `others` at the same place in the same vessel, or -1."""
    slack, radius = _SLACK_VOXELS * voxel_um, lines.values["mask_radius_um"][:, None]
    distance, near = kd_tree(others.points).query(
        lines.points, _CANDIDATES, distance_upper_bound=max(slack, radius.max() + slack / 2)
    )
    near = np.minimum(near, len(others.points) - 1)
    # A closed branch begins within its parent's reach, and so does a capillary that passes a wide vessel.
    reach = np.maximum(slack, np.minimum(radius, others.values["mask_radius_um"][near]) + slack / 2)
    along = others.tangents[near]
    past_its_end = (
        np.abs(np.einsum("nck,nck->nc", others.points[near] - lines.points[:, None], along)) > slack
    )
    cosine = np.abs(np.einsum("nk,nck->nc", lines.tangents, along))
    fits = (distance < reach) & (cosine > _SAME_WAY) & ~past_its_end
    best = np.where(fits, distance / slack - cosine, np.inf).argmin(axis=1)
    return np.where(fits.any(axis=1), near[np.arange(len(near)), best], -1)


def own_lengths(lines: Centrelines) -> Array:
    """(points,) the length that each point stands for. In a junction it could be any branch's, and hardly counts."""
    return np.asarray((lines.shares + 1e-9) * np.where(lines.values["measured"], 1, 1e-3))


def part_within(lines: Centrelines, inside: Array) -> Centrelines:
    """The runs of the points `inside`. Where a run is cut from its line, the value `cut` marks its end."""
    steps = np.flatnonzero((inside[1:] != inside[:-1]) & (lines.place[1:] > 0))
    at = steps + inside[steps + 1]
    parts = lines.with_values(inside=inside, cut=np.bincount(at, minlength=len(inside)) > 0).split(at)[0]
    return parts.select(parts.sum(~parts.values["inside"]) == 0)


def first_paths(lines: Centrelines, scan: int) -> Centrelines:
    """Every line as a track. Its points know their `scan`, their `row` in its segments, and if they are `new`."""
    return lines.with_values(
        scan=np.full(len(lines.line), scan), row=lines.line, new=np.ones(len(lines.line), bool)
    )


def with_new_paths(paths: Centrelines, lines: Centrelines, scan: int, voxel_um: float) -> Centrelines:
    """With a track for each of a scan's registered `lines` that the earlier scans lack."""
    known = beside(lines, paths, voxel_um) >= 0
    added = first_paths(replace(lines, ends=lines.ends + paths.ends.max() + 1), scan).with_values(new=~known)
    # A short link between two junctions is traced this way or that, but lies in the same vessels.
    distance, nearest = kd_tree(paths.points).query(lines.points[~known])
    known[~known] = distance < paths.values["mask_radius_um"][nearest]
    return paths.plus(added.select(lines.mean(known.astype(float), own_lengths(lines)) < _KNOWN))


@dataclass(frozen=True)
class Match:
    """The tracks in one scan's graph."""

    partner: Array
    """(points,) what `beside` gives for the tracks' points."""
    row: Array
    """(tracks,) the segment that holds most of the track, or -1."""
    longer_um: Array
    """(tracks,) by how much the scan's own centreline is longer than the track, where it runs along it."""


def match(paths: Centrelines, lines: Centrelines, voxel_um: float) -> Match:
    """`paths` are in the coordinates of the scan whose `lines` these are."""
    partner = beside(paths, lines, voxel_um)
    found = partner >= 0
    pairs, pair = np.unique(paths.line[found] * len(lines) + lines.line[partner[found]], return_inverse=True)
    rising = pairs[np.argsort(np.bincount(pair, own_lengths(paths)[found]), kind="stable")][::-1]
    tracks, best = np.unique(rising // len(lines), return_index=True)
    row = np.full(len(paths), -1)
    row[tracks] = rising[best] % len(lines)

    way, along = lines.points[partner] - paths.points, lines.tangents[partner]
    way -= along * np.einsum("nk,nk->n", way, along)[:, None]
    steps = norms(np.diff(paths.points + way, axis=0, prepend=paths.points[:1]))
    is_own = found & np.roll(found, 1) & (paths.place > 0)
    is_own &= lines.line[partner] == np.roll(lines.line[partner], 1)
    stretch = paths.sum(steps * is_own) - paths.sum(paths.steps * is_own)
    return Match(partner, row, stretch)
