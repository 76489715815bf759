"""The doubtful places of a graph, worst first."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.neighbours import kd_tree
from octa_rt.graph.centrelines import unit
from octa_rt.review.network import EditableGraph

_GAP_UM = 30.0  # Free ends farther apart than about half a capillary are seldom one vessel.
_LEAST_FACING = 0.3  # The cosine between each end's heading and the way across the gap.
_HEADING_POINTS = 6  # An end's heading is taken over this many points, since the last step alone is noisy.
_SHORT_UM = 20.0  # A loose piece of this length gets half the extra score that the shortest get.
_WEAK_BRIGHTNESS = 0.5  # Of the median segment's.
_WEAK_CORRELATION = 0.5  # The limit of Stefan and Lee (2020).


@dataclass(frozen=True)
class Doubt:
    segment_id: int

    kind: str
    """One of "gap", "fragment", "free end", "bridged" and "weak"."""

    reason: str

    score: float
    """From 0 to 1. Higher is worse."""

    place_um: tuple[float, ...]

    partner_id: int | None = None
    """The segment on the other side of a gap."""


def doubts(network: EditableGraph, origin_um: Array, limit: int | None) -> tuple[list[Doubt], int]:
    """The first `limit` doubts, and how many there are.

    A segment has one at most, and a gap goes once either side is accepted.
    """
    brightness = [segment.facts["brightness"] for segment in network.segments.values()]
    typical = max(float(np.median(brightness)), 1.0) if brightness else 1.0
    worst: dict[int, _Candidate] = {}
    for candidate in sorted(
        (*_at_ends(network), *_along(network, typical)), key=lambda c: (-c.score, c.segment_id)
    ):
        key, partner = candidate.segment_id, candidate.partner
        is_listed = partner is not None and partner in worst and worst[partner].partner == key
        is_accepted = any(
            network.segments[end].facts["accepted"] for end in (key, partner) if end is not None
        )
        if not (is_listed or is_accepted):
            worst.setdefault(key, candidate)
    found = [
        Doubt(key, kind, reason, score, tuple((network[key].points[row] + origin_um).tolist()), partner)
        for score, key, row, kind, reason, partner in list(worst.values())[:limit]
    ]
    return found, len(worst)


class _Candidate(NamedTuple):
    score: float
    segment_id: int
    row: int  # Of the segment's points.
    kind: str
    reason: str
    partner: int | None = None


def _at_ends(network: EditableGraph) -> Iterator[_Candidate]:
    """A gap splits two segments and misleads every order behind it, so gaps come before other free ends."""
    ends = [
        (keys[0], row, segment)
        for node, keys in network.at_node.items()
        if len(keys) == 1
        and not (segment := network.segments[keys[0]]).values["at_face"][row := -(segment.ends[0] != node)]
    ]
    if not ends:
        return
    places = np.array([segment.points[row] for _, row, segment in ends])
    behind = np.array([segment.points[:: -1 if row else 1][:_HEADING_POINTS][-1] for _, row, segment in ends])
    headings = unit(places - behind)
    gaps, others = kd_tree(places).query(places, k=5, distance_upper_bound=_GAP_UM)
    others = np.minimum(others, len(ends) - 1)
    across = (places[others] - places[:, None]) / np.maximum(gaps, 1e-9)[..., None]
    facing = np.minimum((across * headings[:, None]).sum(axis=2), -(across * headings[others]).sum(axis=2))
    scores = np.where(facing > _LEAST_FACING, 0.85 + 0.15 * facing - 0.25 * np.minimum(gaps / _GAP_UM, 1), 0)
    best = np.arange(len(ends)), scores.argmax(axis=1)
    for (key, row, segment), score, gap, other in zip(
        ends, scores[best].tolist(), gaps[best].tolist(), others[best].tolist(), strict=True
    ):
        length, partner = segment.facts["length_um"], ends[other][0]
        shortness = _SHORT_UM / (_SHORT_UM + length)
        if score:
            yield _Candidate(score, key, row, "gap", f"{gap:.0f} µm to segment {partner}", partner)
        elif segment.facts["at_face"]:  # Most likely a vessel that only grazes the volume.
            yield _Candidate(0.3, key, row, "free end", f"of {length:.0f} µm from a face")
        elif len(network.free_ends(segment)) == 2:
            yield _Candidate(
                0.55 + 0.2 * shortness, key, row, "fragment", f"{length:.0f} µm long, on its own"
            )
        else:
            yield _Candidate(0.35 + 0.3 * shortness, key, row, "free end", f"of a {length:.0f} µm branch")


def _along(network: EditableGraph, typical: float) -> Iterator[_Candidate]:
    for key, segment in network.segments.items():
        facts = segment.facts
        share, middle = min(facts["brightness"] / typical, 1), len(segment.points) // 2
        if facts["bridged"]:
            row = int(np.median(np.flatnonzero(segment.values["bridged"])))
            yield _Candidate(0.9 - 0.3 * share, key, row, "bridged", "closed across a gap")
        if facts["drawn"]:
            continue
        if share < _WEAK_BRIGHTNESS:
            yield _Candidate(0.9 - share, key, middle, "weak", f"{share:.0%} of the usual brightness")
        elif (fit := facts["fit_correlation"]) < _WEAK_CORRELATION:
            yield _Candidate(0.6 - 0.6 * fit, key, middle, "weak", f"unlike a vessel (r = {fit:.2f})")
