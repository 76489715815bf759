"""Warnings about a result that looks doubtful. docs/quality.md gives each rule."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from octa_rt.core.kind import Kind
from octa_rt.measure.vasculature import Vasculature

_VOLUME_FRACTION = (0.005, 0.12)
"""Cortex holds 1 to 5% vessel, and a field with large surface vessels up to twice that."""
_LEAST_CONNECTED, _MOST_DEAD_ENDS_PER_MM = 0.5, 12.0
"""Real capillaries hardly ever end, and sound scans give under 5 dead ends per mm."""
_LEAST_SEGMENTS = 10

OF_THE_GRAPH = ("no_vessels", "implausible_density", "fragmented_graph")
"""The codes of the caveats that an edit can change."""


@dataclass(frozen=True)
class Caveat:
    """A warning as users see it, and the measures that are left empty because of it."""

    code: str
    message: str
    withholds: tuple[str, ...] = ()


def graph_caveats(kind: Kind, vessels: Vasculature, measures: Mapping[str, Any]) -> Iterator[Caveat]:
    graph, (low, high) = vessels.graph, _VOLUME_FRACTION
    if not len(vessels.lengths_um):
        text = "No vessels were found. Check the pictures, the spacing and the order of the axes."
        yield Caveat("no_vessels", text)
        return
    is_cortex_volume = not kind.is_eye and len(vessels.tissue.region) > 1
    if is_cortex_volume and not (low <= (fraction := measures["vessel_volume_fraction"]) <= high):
        yield Caveat(
            "implausible_density",
            f"Implausible density: vessels fill {fraction:.1%} of the tissue, where {low:.1%} to {high:.0%} is "
            "plausible in cortex. Check the mask, the spacing and whether the scan is linear or logarithmic.",
        )
    if kind.is_eye and vessels.eye.has_capillaries:  # No scanner shows a retina's capillaries whole.
        return
    piece = vessels.components[0][graph.end_rows[:, 0]]
    lengths = np.bincount(piece, vessels.lengths_um)
    # A piece that leaves the volume may be connected outside it, so only the ends within count against it.
    is_anchored = np.bincount(piece, graph.segments["at_face"]) > 0
    is_anchored[np.argmax(lengths)] = True
    connected = lengths[is_anchored].sum() / lengths.sum()
    ends_per_mm = 1000 * measures["n_dead_ends"] / lengths.sum()
    if len(piece) >= _LEAST_SEGMENTS and (
        connected < _LEAST_CONNECTED or ends_per_mm > _MOST_DEAD_ENDS_PER_MM
    ):
        yield Caveat(
            "fragmented_graph",
            f"Fragmented graph: it has {ends_per_mm:.1f} dead ends per mm of vessel, and {1 - connected:.0%} of its "
            f"length is in loose pieces. Segment lengths and branching orders suffer from that. "
            "Close the gaps with octa-rt review.",
        )
