"""The measured graph, as columns of arrays."""

from dataclasses import dataclass

from octa_rt.arrays import Array


@dataclass(frozen=True)
class VesselGraph:
    """Three tables, each a mapping from a column's name to a 1D array. NaN is an empty value."""

    nodes: dict[str, Array]
    """The columns of nodes.csv: node_id, z_um, y_um, x_um, degree, ..."""

    segments: dict[str, Array]
    """The columns of segments.csv: segment_id, node_a, node_b, length_um, ..."""

    points: dict[str, Array]
    """The centrelines, each in order from node_a to node_b: segment_id, z_um, y_um, x_um, radius_um."""
