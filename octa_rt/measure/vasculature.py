"""The vessels of one scan with their tissue: all that a measure is computed from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.tracing import components
from octa_rt.graph.vessel_graph import VesselGraph
from octa_rt.measure.centrality import centralities
from octa_rt.measure.classes import CLASSES, VESSEL_TYPES
from octa_rt.measure.diameters import DiameterFit
from octa_rt.measure.distance import vessel_distances
from octa_rt.measure.fractal import fractal_dimension
from octa_rt.measure.network import centrelines_of
from octa_rt.measure.retina.eye import Eye
from octa_rt.measure.stalls import Stalls
from octa_rt.measure.tissue import Tissue, voxels_by_depth
from octa_rt.skeleton.bits import BitMask


@dataclass(frozen=True)
class MaskStatistics:
    """What takes a pass over the mask. It needs no graph, and so can be found while that is traced."""

    tissue_voxels: Array
    vessel_voxels: Array
    """Both at 0, 1, 2, ... voxels under the surface."""

    area_fraction: float
    fractal_dimension: float

    distances_um: Array
    """From a sample of the tissue to the nearest vessel. One NaN if there is none."""

    @classmethod
    def of(cls, mask: Array | BitMask, tissue: Tissue, job: Job) -> Self:
        mask, region = BitMask.of(mask, job), BitMask.of(tissue.region, job)
        has_tissue, distances = region.from_above(), vessel_distances(mask, tissue, job)
        return cls(
            *voxels_by_depth(region, mask, tissue.surface, job),
            np.count_nonzero(mask.from_above() & has_tissue) / max(has_tissue.sum(), 1),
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
    diameter_fit: DiameterFit | None = None
    """If the radii were fitted to a scan."""
    stalls: Stalls | None = None
    """If the scan is the mean of volumes in time."""

    @classmethod
    def of(
        cls, graph: VesselGraph, tissue: Tissue, mask: MaskStatistics, depth_bin_um: float, job: Job
    ) -> Self:
        """Its graph is `graph` with each node's centralities."""
        columns, centrality = centralities(len(graph.nodes["node_id"]), graph.end_rows, job)
        return cls(replace(graph, nodes=graph.nodes | columns), tissue, mask, centrality, depth_bin_um, job)

    def with_stalls(self, stalls: Stalls) -> Self:
        return replace(
            self, stalls=stalls, graph=replace(self.graph, segments=self.graph.segments | stalls.columns)
        )

    @property
    def eye(self) -> Eye:
        assert self.findings is not None, "Only a retina's measures ask for it."
        return self.findings

    @property
    def has_classes(self) -> bool:
        return "vessel_class" in self.graph.segments and self.findings is None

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

    @cached_property
    def lines(self) -> Centrelines:
        return centrelines_of(self.graph, self.tissue)

    def median(self, column: str) -> float:
        known = self.graph.segments[column][np.isfinite(self.graph.segments[column])]
        return float(np.median(known)) if len(known) else np.nan

    def lengths_of(self, vessel_class: str | None) -> Array:
        """Each segment's length if it is of that class, and else 0. None is any class."""
        return np.asarray(self.lengths_um * self.is_of(vessel_class))

    def is_of(self, vessel_class: str | None) -> Array:
        if vessel_class is None:
            return np.ones(len(self.lengths_um), bool)
        if vessel_class in VESSEL_TYPES:
            return self.graph.segments.get(vessel_class, np.zeros(len(self.lengths_um), bool))
        return np.asarray(self.graph.segments["vessel_class"] == vessel_class)

    def mean_by_length(self, column: str, vessel_class: str | None = None) -> float:
        """Of the segments that have a value in `column`."""
        known, lengths = np.isfinite(values := self.graph.segments[column]), self.lengths_of(vessel_class)
        return float(ratio((values * lengths)[known].sum(), lengths[known].sum()))

    def mean_tortuosity(self, vessel_class: str | None = None) -> float:
        """A ratio of sums, so that one nearly closed segment does not rule it."""
        tortuosity, lengths = self.graph.segments["tortuosity"], self.lengths_of(vessel_class)
        is_open = np.isfinite(tortuosity)
        return float(ratio(lengths[is_open].sum(), (lengths / tortuosity)[is_open].sum()))

    @property
    def mask_fraction(self) -> float:
        return float(self.mask.vessel_voxels.sum() / max(self.mask.tissue_voxels.sum(), 1))

    def volume_factors(self, layers: Array | int = 0, count: int = 1) -> Array:
        """(count,) the vessels' volume over the mask's, in the layers that the points lie in.

        It is the ratio of two sums along the centrelines, in which their overlap within junctions cancels.
        """
        lines, layers = self.lines, np.broadcast_to(layers, len(self.lines.points))
        fitted, of_mask = (
            np.bincount(layers, np.nan_to_num(lines.values[name]) ** 2 * lines.shares, count)[:count]
            for name in ("radius_um", "mask_radius_um")
        )
        return np.nan_to_num(ratio(fitted, of_mask), nan=1)

    def by_depth(self) -> dict[str, Any]:
        """Measures for each layer of `depth_bin_um` under the surface, of all vessels and of each class.

        A segment is counted in the layer of its mean depth. For all else, each layer takes its share of the length.
        """
        volumes, lines, segments = self.layer_volumes_mm3, self.lines, self.graph.segments
        count = len(volumes)
        of_points, of_segments, of_junctions = (
            np.minimum(self._layers(depth_um), max(count - 1, 0))
            for depth_um in (
                self.tissue.depth_um(lines.points),
                segments["depth_um"],
                self.graph.nodes["depth_um"][self.is_junction],
            )
        )

        # Each run of a line's points within one layer is summed once.
        runs = np.flatnonzero((lines.place == 0) | (np.diff(of_points, prepend=0) != 0))
        of_runs, segment, shares = of_points[runs], lines.line[runs], np.add.reduceat(lines.shares, runs)

        def total(layers: Array, weights: Array | None = None) -> Array:
            return np.bincount(layers, weights, count)[:count]

        def mean(values: Array, lengths: Array) -> Array:
            known = np.isfinite(values)[segment]
            return ratio(*(total(of_runs[known], (v * lengths)[known]) for v in (values[segment], 1)))

        fraction = ratio(
            *(self._in_layers(n)[:count] for n in (self.mask.vessel_voxels, self.mask.tissue_voxels))
        )
        layers = {
            "depth_um": (np.arange(count) + 0.5) * self.depth_bin_um,
            "tissue_volume_mm3": volumes,
            "vessel_volume_fraction": np.minimum(fraction * self.volume_factors(of_points, count), 1),
            "mask_volume_fraction": fraction,
            "junction_density_per_mm3": ratio(total(of_junctions), volumes),
        }
        for name in (None, *(CLASSES if self.has_classes else ())):
            prefix, lengths = f"{name}_" if name else "", shares * self.is_of(name)[segment]
            layers |= {
                f"{prefix}n_segments": total(of_segments[self.is_of(name)]),
                f"{prefix}total_length_um": total(of_runs, lengths),
                f"{prefix}length_density_mm_per_mm3": ratio(total(of_runs, lengths / 1000), volumes),
                f"{prefix}mean_diameter_um": mean(segments["diameter_um"], lengths),
                f"{prefix}mean_tortuosity": 1 / mean(1 / segments["tortuosity"], lengths),
            }
        return layers

    def _in_layers(self, voxels: Array) -> Array:
        return np.bincount(self._layers(np.arange(len(voxels)) * self.tissue.spacing_um[0]), voxels)

    def _layers(self, depth_um: Array) -> Array:
        """A point falls in the layer of its voxel's centre, as that voxel's volume does."""
        step = self.tissue.spacing_um[0]
        return np.asarray(np.maximum(np.rint(depth_um / step), 0) * step / self.depth_bin_um + 1e-9, np.int64)


def ratio(part: Array | float, whole: Array | float) -> Array:
    """NaN where there is no whole."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan))
