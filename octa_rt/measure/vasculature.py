"""The vessels of one scan with their tissue: all that a measure is computed from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.graph.tracing import components
from octa_rt.graph.vessel_graph import VesselGraph
from octa_rt.measure.centrality import centralities
from octa_rt.measure.distance import vessel_distances
from octa_rt.measure.fractal import fractal_dimension
from octa_rt.measure.network import centrelines_of
from octa_rt.measure.retina.eye import Eye
from octa_rt.measure.tissue import Tissue


@dataclass(frozen=True)
class MaskStatistics:
    """What takes a pass over the mask. It needs no graph, and so can be found while the mask is thinned."""

    tissue_voxels: Array
    vessel_voxels: Array
    """Both at 0, 1, 2, ... voxels under the surface."""

    area_fraction: float
    fractal_dimension: float

    distances_um: Array
    """From a sample of the tissue to the nearest vessel. One NaN if there is none."""

    @classmethod
    def of(cls, mask: Array, tissue: Tissue, job: Job) -> Self:
        has_tissue, distances = tissue.region.any(axis=0), vessel_distances(mask, tissue, job)
        return cls(
            *tissue.voxels_by_depth(mask, job),
            np.count_nonzero(mask.any(axis=0) & has_tissue) / max(has_tissue.sum(), 1),
            fractal_dimension(mask, tissue.spacing_um),
            distances if len(distances) else np.array([np.nan]),
        )


@dataclass(frozen=True)
class Vasculature:
    graph: VesselGraph
    tissue: Tissue
    mask: MaskStatistics
    centrality: Mapping[str, float]
    depth_bin_um: float
    job: Job
    findings: Eye | None = None
    """What was found in a retina beside its graph."""

    @classmethod
    def of(
        cls, graph: VesselGraph, tissue: Tissue, mask: MaskStatistics, depth_bin_um: float, job: Job
    ) -> Self:
        """Its graph is `graph` with each node's centralities."""
        columns, centrality = centralities(len(graph.nodes["node_id"]), graph.end_rows, job)
        return cls(replace(graph, nodes=graph.nodes | columns), tissue, mask, centrality, depth_bin_um, job)

    @property
    def eye(self) -> Eye:
        assert self.findings is not None, "Only a retina's measures ask for it."
        return self.findings

    @property
    def lengths_um(self) -> Array:
        return self.graph.segments["length_um"]

    @property
    def is_junction(self) -> Array:
        return self.graph.nodes["degree"] > 2

    @cached_property
    def components(self) -> tuple[Array, Array]:
        """Each node's connected part, and whether each segment closes a loop."""
        return components(len(self.is_junction), self.graph.end_rows)

    @cached_property
    def layer_volumes_mm3(self) -> Array:
        """The tissue in each layer of depth."""
        return np.asarray(
            np.trim_zeros(self._in_layers(self.mask.tissue_voxels), "b") * self.tissue.voxel_mm3
        )

    @property
    def volume_mm3(self) -> float:
        return float(self.mask.tissue_voxels.sum() * self.tissue.voxel_mm3)

    def mean_by_length(self, column: str) -> float:
        """Of the segments that have a value in `column`."""
        known = np.isfinite(values := self.graph.segments[column])
        return float(ratio((values * self.lengths_um)[known].sum(), self.lengths_um[known].sum()))

    def median(self, column: str) -> float:
        known = self.graph.segments[column][np.isfinite(self.graph.segments[column])]
        return float(np.median(known)) if len(known) else np.nan

    def mean_tortuosity(self) -> float:
        """A ratio of sums, so that one nearly closed segment does not rule it."""
        is_open = np.isfinite(tortuosity := self.graph.segments["tortuosity"])
        return float(ratio(self.lengths_um[is_open].sum(), (self.lengths_um / tortuosity)[is_open].sum()))

    def by_depth(self) -> dict[str, Any]:
        """The densities in each layer of `depth_bin_um` under the surface."""
        volumes, lines = self.layer_volumes_mm3, centrelines_of(self.graph, self.tissue)
        count = len(volumes)

        def density(depth_um: Array, weights: Array | None) -> Array:
            layers = np.minimum(self._layers(depth_um), max(count - 1, 0))
            return ratio(np.bincount(layers, weights, count)[:count], volumes)

        voxels = (self._in_layers(n)[:count] for n in (self.mask.vessel_voxels, self.mask.tissue_voxels))
        return {
            "depth_um": (np.arange(count) + 0.5) * self.depth_bin_um,
            "tissue_volume_mm3": volumes,
            "vessel_volume_fraction": ratio(*voxels),
            "length_density_mm_per_mm3": density(self.tissue.depth_um(lines.points), lines.shares / 1000),
            "junction_density_per_mm3": density(self.graph.nodes["depth_um"][self.is_junction], None),
        }

    def _in_layers(self, voxels: Array) -> Array:
        return np.bincount(self._layers(np.arange(len(voxels)) * self.tissue.spacing_um[0]), voxels)

    def _layers(self, depth_um: Array) -> Array:
        """A point falls in the layer of its voxel's centre, as that voxel's volume does."""
        step = self.tissue.spacing_um[0]
        return np.asarray(np.maximum(np.rint(depth_um / step), 0) * step / self.depth_bin_um + 1e-9, np.int64)


def ratio(part: Array | float, whole: Array | float) -> Array:
    """NaN where there is no whole."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan))
