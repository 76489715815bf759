"""The graph's three tables, from measured centrelines and back."""

from dataclasses import replace

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.settings import Settings
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.vessel_graph import COORDINATES, VesselGraph, positions
from octa_rt.measure.classes import find_penetrating, vessel_classes
from octa_rt.measure.diameters import with_mask_radii
from octa_rt.measure.order import branch_order
from octa_rt.measure.segments import segment_measures
from octa_rt.measure.tissue import Tissue

POINT_VALUES = (
    "radius_um",
    "radius_error_um",
    "mask_radius_um",
    "measured",
    "fwhm_um",
    "fit_r2",
    "at_face",
    "bridged",
)
"""The values that `tabulate` needs, and keeps in the table of points."""


def tabulate(
    lines: Centrelines,
    tissue: Tissue,
    settings: Settings,
    *,
    specks: Array | None = None,
    penetrating: Array | None = None,
) -> VesselGraph:
    """The three tables, without the centralities. Segment `i` is line `i`; nodes keep the order of their numbers.

    `specks` are the (n, 3) places of nodes without a segment. `penetrating` replaces the automatic flags.
    """
    specks = np.empty((0, 3)) if specks is None else specks
    _, first, ends = np.unique(lines.ends, return_index=True, return_inverse=True)
    lines = replace(lines, ends=ends.reshape(-1, 2))
    tips = lines.tips.ravel()[first]
    places = np.concatenate([lines.points[tips], specks])
    origin = np.array(tissue.origin_um)
    nodes = {
        "node_id": np.arange(len(places)),
        **dict(zip(COORDINATES, (places + origin).T.copy(), strict=True)),
        "degree": np.bincount(lines.ends.ravel(), minlength=len(places)),
        "depth_um": tissue.depth_um(places),
        "at_face": np.pad(lines.values["at_face"][tips], (0, len(specks))),
    }
    own = segment_measures(lines, tissue.depth_um(lines.points))
    segments = {
        "segment_id": np.arange(len(lines)),
        "node_a": lines.ends[:, 0].copy(),
        "node_b": lines.ends[:, 1].copy(),
        **{name: own.pop(name) for name in ("length_um", "diameter_um", "fwhm_um", "tortuosity")},
        "branch_order": np.empty(0),
        **own,
    }
    segments["penetrating"] = find_penetrating(lines, segments) if penetrating is None else penetrating
    segments["branch_order"] = branch_order(lines, segments, settings, origin)
    if len(tissue.region) > 1:
        segments["vessel_class"] = vessel_classes(lines, segments, settings.surface_depth_um)
    points = {
        "segment_id": lines.line,
        **dict(zip(COORDINATES, (lines.points + origin).T.copy(), strict=True)),
        **{name: lines.values[name] for name in POINT_VALUES},
    }
    return VesselGraph(nodes, segments, points)


def centrelines_of(graph: VesselGraph, tissue: Tissue) -> Centrelines:
    """The lines that `tabulate` made `graph` from, in µm from the volume's first voxel."""
    values = {name: graph.points[name] for name in POINT_VALUES if name in graph.points}
    lines = Centrelines(positions(graph.points) - tissue.origin_um, graph.starts, graph.end_rows, values)
    # Release 0.2.0 stored the mask's radii alone.
    return lines if "mask_radius_um" in values else with_mask_radii(lines)
