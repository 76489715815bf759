"""A vessel network in µm, and its true measures."""

import os
from dataclasses import dataclass, replace

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.errors import InputError

DIAMETER_CLASSES_UM = {"under_8": (0.0, 8.0), "8_to_20": (8.0, 20.0), "over_20": (20.0, np.inf)}


@dataclass(frozen=True)
class VesselNetwork:
    """Straight pieces between points, with a radius that changes linearly along each piece."""

    points_um: Array
    """(n, 3), in (z, y, x)."""

    radii_um: Array
    """(n,)"""

    edges: Array
    """(m, 2) indices of points."""

    @property
    def degrees(self) -> Array:
        return np.bincount(self.edges.ravel(), minlength=len(self.points_um))

    @property
    def edge_vectors_um(self) -> Array:
        return np.asarray(self.points_um[self.edges[:, 1]] - self.points_um[self.edges[:, 0]])

    @property
    def edge_lengths_um(self) -> Array:
        return np.asarray(np.linalg.norm(self.edge_vectors_um, axis=1))

    def moved(self, offset_um: Array) -> "VesselNetwork":
        """The network shifted by one (3,) offset, or by an (n, 3) offset for each point."""
        return replace(self, points_um=self.points_um + offset_um)

    def beside(self, other: "VesselNetwork") -> "VesselNetwork":
        """Both networks as one, with no edge between them."""
        return VesselNetwork(
            np.concatenate([self.points_um, other.points_um]),
            np.concatenate([self.radii_um, other.radii_um]),
            np.concatenate([self.edges, other.edges + len(self.points_um)]),
        )

    def with_edges(self, keep: Array) -> "VesselNetwork":
        """The edges that `keep` selects, without the points that they do not use."""
        used, edges = np.unique(self.edges[keep], return_inverse=True)
        return VesselNetwork(self.points_um[used], self.radii_um[used], edges.reshape(-1, 2))

    def cropped(self, low_um: Array | float, high_um: Array) -> "VesselNetwork":
        """The centrelines inside a box. An edge that leaves the box ends on its face."""
        start, vector = self.points_um[self.edges[:, 0]], self.edge_vectors_um
        step = np.where(vector == 0, 1e-12, vector)
        crossings = np.stack([(low_um - 1e-9 - start) / step, (high_um + 1e-9 - start) / step])
        along = np.stack([crossings.min(0).max(1).clip(min=0), crossings.max(0).min(1).clip(max=1)], axis=1)
        keep = along[:, 0] < along[:, 1]
        row, end = np.nonzero(keep[:, None] & (along != (0, 1)))
        cut, radii = along[row, end], self.radii_um[self.edges[row]]
        edges = self.edges.copy()
        edges[row, end] = len(self.points_um) + np.arange(len(row))
        return VesselNetwork(
            np.concatenate([self.points_um, start[row] + cut[:, None] * vector[row]]),
            np.concatenate([self.radii_um, radii[:, 0] + cut * (radii[:, 1] - radii[:, 0])]),
            edges,
        ).with_edges(keep)

    def inside(self, shape: tuple[int, ...], spacing_um: Spacing) -> "VesselNetwork":
        """The part between a volume's first and last voxel centres."""
        return self.cropped(0.0, (np.array(shape) - 1) * np.array(spacing_um))

    def segment_of_edge(self) -> Array:
        """(m,) labels from 0. A segment runs between two points that are junctions or free ends."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        count = len(self.edges)
        if count == 0:
            return np.zeros(0, np.int64)
        edge, end = np.nonzero(self.degrees[self.edges] == 2)
        pairs = edge[np.argsort(self.edges[edge, end])].reshape(-1, 2)
        touching = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
        return np.asarray(connected_components(touching, directed=False)[1])

    def segments(self) -> dict[str, Array]:
        """Each segment's `length_um` and its mean `diameter_um`."""
        label, lengths = self.segment_of_edge(), self.edge_lengths_um
        length = np.bincount(label, lengths)
        diameter = np.bincount(label, lengths * self.radii_um[self.edges].sum(1)) / np.maximum(length, 1e-12)
        return {"length_um": length, "diameter_um": diameter}

    def measures(self) -> dict[str, float]:
        """What a perfect analysis would report."""
        return graph_measures(self.segments(), self.degrees)


def graph_measures(segments: dict[str, Array], degrees: Array) -> dict[str, float]:
    """The measures by which a true and an extracted graph are compared. Diameters are weighted by length."""
    length, diameter = segments["length_um"], segments["diameter_um"]
    known = np.isfinite(diameter) & (length > 0)
    return {
        "total_length_um": float(length.sum()),
        "n_segments": len(length),
        "n_junctions": int((degrees >= 3).sum()),
        "mean_diameter_um": float(np.average(diameter[known], weights=length[known]))
        if known.any()
        else np.nan,
    }


def load_cortex_graph(path: str | os.PathLike[str]) -> VesselNetwork:
    """A graph traced from a two-photon scan: a MAT file whose struct `im2` holds the nodes and edges."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        graph = loadmat(os.fspath(path), simplify_cells=True)["im2"]
        edges = np.unique(np.sort(graph["nodeEdges"].astype(np.int64) - 1, axis=1), axis=0)
        network = VesselNetwork(graph["nodePos_um"][:, ::-1].astype(float), graph["nodeDiam"] / 2.0, edges)
    except (OSError, ValueError, LookupError, NotImplementedError, MatReadError) as error:
        raise InputError(
            f"{path} cannot be read as a traced graph ({error!r}). It must be a MAT file, older than v7.3, "
            "whose struct im2 has nodePos_um, nodeEdges and nodeDiam."
        ) from None
    return network.with_edges(edges[:, 0] != edges[:, 1])
