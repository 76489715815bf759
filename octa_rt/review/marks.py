"""What the user can say of a vessel, and how far along the graph that holds."""

import math
from collections.abc import Iterable

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.centrelines import Centrelines, norms, unit
from octa_rt.measure.classes import STEEP_DEG, least_trunk_um
from octa_rt.review.network import MARKS, EditableGraph, Segment

FLAGS = (*MARKS, "accepted", "drawn")
"""They are kept at each point, so that they outlast cuts and merges."""

_SHARPEST_TURN_DEG = 55.0
"""Three capillaries meet at about 120°, which is a turn of 60°. A trunk turns far less where a branch leaves it."""
_LEAST_WIDTH_RATIO = 0.6
"""Of the thinner to the wider of two pieces of a trunk. An even fork gives 0.79 by Murray's law, before any error."""
_WIDER_THAN_BRANCHES = 1.2
"""A trunk that is as thin as a capillary must be this much wider than its branches, or a mark would roam the mesh."""
_HEADING_UM = 15.0
"""A segment's heading is taken this far from its node, or at twice its diameter, to be clear of the junction."""
_UNKNOWN_COSINE = 0.8
"""For a piece that is shorter than it is wide, and has no heading to speak of: worse than a plain continuation."""


def flags_of(lines: Centrelines) -> dict[str, Array]:
    """A merged segment has a mark if most of it had, is accepted if all of it was, and is drawn if any was."""
    shares = {name: lines.mean(lines.values[name].astype(float)) for name in FLAGS}
    return {name: shares[name] > 0.5 for name in MARKS} | {
        "accepted": shares["accepted"] == 1,
        "drawn": shares["drawn"] > 0,
    }


def with_trunks(network: EditableGraph, segment_ids: Iterable[int], mark: str) -> list[int]:
    """These segments, and those that continue them through junctions as the same vessel.

    A penetrating vessel ends where it levels out, and no trunk runs on into a vessel with the opposite mark.
    """
    found, facts = set(segment_ids), [segment.facts for segment in network.segments.values()]
    waiting = list(found)
    wide_um = least_trunk_um(
        *(np.array([row[name] for row in facts]) for name in ("diameter_um", "length_um"))
    )
    while waiting:
        key = waiting.pop()
        for node in network[key].ends:
            if (following := _continuation(network, key, node, wide_um)) is None or following in found:
                continue
            segment = network[following]
            is_level = segment.facts["angle_deg"] > STEEP_DEG and not _is_stub(segment)
            if not (is_level if mark == "penetrating" else segment.facts[MARKS[mark]]):
                found.add(following)
                waiting.append(following)
    return sorted(found)


def _continuation(network: EditableGraph, key: int, node: int, wide_um: float) -> int | None:
    """The segment that suits `key` best at `node`, if no other suits it better. A branch has none.

    A vessel of `wide_um` or more is no capillary.
    """
    meeting = {other: network[other].starting_at(node) for other in network.at_node[node]}
    widths = {other: _width(network[other]) for other in meeting}

    def suitability(a: int, b: int) -> float:
        thinner, wider = sorted((widths[a], widths[b]))
        is_vague = _is_stub(network[a]) or _is_stub(network[b])
        cosine = _UNKNOWN_COSINE if is_vague else -_heading(meeting[a]) @ _heading(meeting[b])
        branches = max((width for other, width in widths.items() if other not in (a, b)), default=0)
        is_trunk = (
            cosine >= math.cos(math.radians(_SHARPEST_TURN_DEG))
            and thinner >= _LEAST_WIDTH_RATIO * wider
            and thinner >= min(wide_um, _WIDER_THAN_BRANCHES * branches)
        )
        return float(cosine * thinner) if is_trunk else 0.0

    def best(a: int) -> int | None:
        score, other = max(((suitability(a, b), b) for b in meeting if b != a), default=(0.0, a))
        return other if score else None

    following = best(key)
    return following if following is not None and best(following) == key else None


def _width(segment: Segment) -> float:
    """A bridge has no diameter, but it has the radius of the vessel that it continues."""
    return 2 * float(np.median(np.nan_to_num(segment.values["radius_um"])))


def _is_stub(segment: Segment) -> bool:
    return bool(segment.facts["length_um"] < _width(segment))


def _heading(segment: Segment) -> Array:
    """(3,) away from its first point."""
    offsets = segment.points - segment.points[0]
    beyond = np.flatnonzero(norms(offsets) >= max(_HEADING_UM, 2 * _width(segment)))
    return np.asarray(unit(offsets[[beyond[0] if len(beyond) else -1]])[0])
