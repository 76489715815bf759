"""The graph's tables and the summary's measures, as plain functions of measured centrelines."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.tracing import components
from octa_rt.graph.vessel_graph import COORDINATES, VesselGraph, positions
from octa_rt.measure.centrality import centralities
from octa_rt.measure.distance import vessel_distances
from octa_rt.measure.fractal import fractal_dimension
from octa_rt.measure.order import branch_order, find_penetrating
from octa_rt.measure.segments import segment_measures
from octa_rt.measure.tissue import Tissue

POINT_VALUES = ("radius_um", "measured", "fwhm_um", "fit_r2", "at_face", "bridged")
"""The values that `tabulate` needs, and keeps in the table of points."""

_UM3_PER_MM3 = 1e9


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
    points = {
        "segment_id": lines.line,
        **dict(zip(COORDINATES, (lines.points + origin).T.copy(), strict=True)),
        **{name: lines.values[name] for name in POINT_VALUES},
    }
    return VesselGraph(nodes, segments, points)


def centrelines_of(graph: VesselGraph, tissue: Tissue) -> Centrelines:
    """The lines that `tabulate` made `graph` from, in µm from the volume's first voxel."""
    values = {name: graph.points[name] for name in POINT_VALUES}
    return Centrelines(positions(graph.points) - tissue.origin_um, graph.starts, graph.end_rows, values)


def with_centralities(graph: VesselGraph, job: Job) -> tuple[VesselGraph, dict[str, Any]]:
    columns, summary = centralities(len(graph.nodes["node_id"]), graph.end_rows, job)
    return replace(graph, nodes={**graph.nodes, **columns}), summary


def mask_measures(mask: Array, tissue: Tissue, settings: Settings, job: Job) -> dict[str, Any]:
    """The summary's entries that no edit of the graph changes."""
    voxel_mm3 = np.prod(tissue.spacing_um) / _UM3_PER_MM3
    all_voxels, vessel_voxels = tissue.voxels_by_depth(mask, job)
    bins = _depth_bins(np.arange(len(all_voxels)) * tissue.spacing_um[0], tissue, settings)
    volume = np.trim_zeros(np.bincount(bins, all_voxels), "b")
    has_tissue = tissue.inside[1] > tissue.inside[0]
    distances = vessel_distances(mask, tissue, job)
    median, p95 = np.percentile(distances, [50, 95]) if len(distances) else (np.nan, np.nan)
    return {
        "vessel_volume_fraction": vessel_voxels.sum() / max(all_voxels.sum(), 1),
        "vessel_area_fraction": np.count_nonzero(mask.any(axis=0) & has_tissue) / max(has_tissue.sum(), 1),
        "tissue_volume_mm3": all_voxels.sum() * voxel_mm3,
        "mean_vessel_distance_um": distances.mean() if len(distances) else np.nan,
        "median_vessel_distance_um": median,
        "p95_vessel_distance_um": p95,
        "fractal_dimension": fractal_dimension(mask, tissue.spacing_um),
        "by_depth": {
            "depth_um": (np.arange(len(volume)) + 0.5) * settings.depth_bin_um,
            "tissue_volume_mm3": volume * voxel_mm3,
            "vessel_volume_fraction": _ratio(np.bincount(bins, vessel_voxels)[: len(volume)], volume),
        },
    }


def graph_measures(
    graph: VesselGraph, tissue: Tissue, settings: Settings, of_mask: Mapping[str, Any]
) -> dict[str, Any]:
    """The summary's entries that follow from the graph. `of_mask` holds those of `mask_measures`."""
    segments, nodes, lines = graph.segments, graph.nodes, centrelines_of(graph, tissue)
    length, junction = segments["length_um"], nodes["degree"] > 2
    is_open = np.isfinite(segments["tortuosity"])
    roots, closes = components(len(junction), graph.end_rows)
    volumes = np.array(of_mask["by_depth"]["tissue_volume_mm3"], float)

    def by_depth(depth_um: Array, weights: Array | None) -> Array:
        bins = np.minimum(_depth_bins(depth_um, tissue, settings), max(len(volumes) - 1, 0))
        return _ratio(np.bincount(bins, weights, len(volumes))[: len(volumes)], volumes)

    def mean(column: str) -> float:
        known = np.isfinite(segments[column])
        return float(_ratio((segments[column] * length)[known].sum(), length[known].sum()))

    return {
        "total_length_um": length.sum(),
        "n_junctions": np.count_nonzero(junction),
        "n_dead_ends": np.count_nonzero((nodes["degree"] == 1) & ~nodes["at_face"]),
        "n_face_ends": np.count_nonzero(nodes["at_face"]),
        "n_components": len(np.unique(roots)),
        "n_loops": np.count_nonzero(closes),
        "n_bridged": np.count_nonzero(segments["bridged"]),
        "mean_length_um": float(_ratio(length.sum(), len(length))),
        **{f"mean_{column}": mean(column) for column in ("diameter_um", "fwhm_um")},
        # As a ratio of sums, so that one nearly closed segment does not rule it.
        "mean_tortuosity": float(
            _ratio(length[is_open].sum(), (length / segments["tortuosity"])[is_open].sum())
        ),
        "length_density_mm_per_mm3": float(_ratio(length.sum() / 1000, volumes.sum())),
        "junction_density_per_mm3": float(_ratio(junction.sum(), volumes.sum())),
        "by_depth": {
            **of_mask["by_depth"],
            "length_density_mm_per_mm3": by_depth(tissue.depth_um(lines.points), lines.shares / 1000),
            "junction_density_per_mm3": by_depth(nodes["depth_um"][junction], None),
        },
    }


def _depth_bins(depth_um: Array, tissue: Tissue, settings: Settings) -> Array:
    """A point falls in the bin of its voxel's centre, as that voxel's volume does."""
    centres = np.maximum(np.rint(depth_um / tissue.spacing_um[0]), 0) * tissue.spacing_um[0]
    return np.asarray(centres / settings.depth_bin_um + 1e-9).astype(np.int64)


def _ratio(part: Array | float, whole: Array | float) -> Array:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))
