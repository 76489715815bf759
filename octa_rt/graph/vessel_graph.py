"""The measured graph, as columns of arrays."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from octa_rt.core.arrays import Array

if TYPE_CHECKING:
    import networkx

COORDINATES = ("z_um", "y_um", "x_um")


def positions(table: dict[str, Array]) -> Array:
    """The (n, 3) coordinates in a table of nodes or points."""
    return np.stack([table[name] for name in COORDINATES], axis=1)


@dataclass(frozen=True)
class VesselGraph:
    """Three tables, each a mapping from a column's name to a 1D array. NaN is an empty value."""

    nodes: dict[str, Array]
    """The columns of nodes.csv: node_id, z_um, y_um, x_um, degree, ..."""

    segments: dict[str, Array]
    """The columns of segments.csv: segment_id, node_a, node_b, length_um, ..."""

    points: dict[str, Array]
    """The centrelines, each in order from node_a to node_b: segment_id, z_um, y_um, x_um, radius_um, ..."""

    @property
    def end_rows(self) -> Array:
        """(segments, 2) the rows of `node_a` and `node_b`. Ids rise, but have gaps once a graph is edited."""
        return np.searchsorted(
            self.nodes["node_id"], np.stack([self.segments["node_a"], self.segments["node_b"]], axis=1)
        )

    @property
    def starts(self) -> Array:
        """(segments + 1,) the row of each segment's first point, and the number of points."""
        ids = self.points["segment_id"]
        return np.append(np.searchsorted(ids, self.segments["segment_id"]), len(ids))

    def to_networkx(self) -> "networkx.MultiGraph":
        """Nodes and edges carry the tables' columns. A node is its `node_id`, and an edge's key its `segment_id`."""
        import networkx

        graph = networkx.MultiGraph()
        graph.add_nodes_from((row["node_id"], row) for row in _rows(self.nodes))
        graph.add_edges_from(
            (row["node_a"], row["node_b"], row["segment_id"], row) for row in _rows(self.segments)
        )
        return graph


def _rows(table: dict[str, Array]) -> list[dict[str, Any]]:
    columns = [column.tolist() for column in table.values()]
    return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]
