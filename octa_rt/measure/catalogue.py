"""Every measure of a whole scan, once. Summaries, tables, reports, comparisons and the manual all read this list."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from octa_rt.core.kind import Kind
from octa_rt.measure.classes import CLASSES, VESSEL_TYPES
from octa_rt.measure.definition import GRAPHS, VOLUMES, Measure, total
from octa_rt.measure.retina.catalogue import OF_THE_EYE
from octa_rt.measure.stalls import mean_of
from octa_rt.measure.tracked import OF_TRACKS
from octa_rt.measure.vasculature import Vasculature, ratio

_BRAINS = (Kind.CORTEX, Kind.MASK)

# fmt: off
_OF_ANY_NETWORK = (
    total("n_segments", "Segments", "", "The stretches of vessel between two nodes.", lambda v: len(v.lengths_um)),
    total("n_nodes", "Nodes", "", "Junctions, ends and specks.", lambda v: len(v.is_junction)),
    total("total_length_um", "Total length", "µm", "The sum over all segments.", lambda v: v.lengths_um.sum()),
    total("n_junctions", "Junctions", "", "Nodes at which three or more segments meet.",
          lambda v: v.is_junction.sum()),
    total("n_dead_ends", "Dead ends", "", "Free ends inside the measured region.",
          lambda v: np.sum((v.graph.nodes["degree"] == 1) & ~v.graph.nodes["at_face"])),
    total("n_face_ends", "Face ends", "", "Ends at which a vessel leaves the measured region.",
          lambda v: v.graph.nodes["at_face"].sum()),
    total("n_components", "Components", "", "Connected parts.", lambda v: len(np.unique(v.components[0]))),
    total("n_loops", "Loops", "", "Independent cycles.", lambda v: np.count_nonzero(v.components[1])),
    total("n_bridged", "Bridged segments", "", "Segments that bridge a gap in the mask.",
          lambda v: v.graph.segments["bridged"].sum()),
    Measure("mean_length_um", "Mean length", "µm", "The mean length of a segment.",
            lambda v: ratio(v.lengths_um.sum(), len(v.lengths_um))),
    Measure("median_length_um", "Median length", "µm", "The median length of a segment.",
            lambda v: v.median("length_um")),
    Measure("median_diameter_um", "Median diameter", "µm", "The median of the segments' `diameter_um`.",
            lambda v: v.median("diameter_um")),
    Measure("mean_diameter_um", "Mean diameter, weighted by length", "µm",
            "The mean of the segments' `diameter_um`, weighted by length.", lambda v: v.mean_by_length("diameter_um")),
    Measure("mean_mask_diameter_um", "Mean diameter in the mask, weighted by length", "µm",
            "The mean of the segments' `mask_diameter_um`, weighted by length.",
            lambda v: v.mean_by_length("mask_diameter_um"), _BRAINS, part_of="mean_diameter_um"),
    Measure("mean_fwhm_um", "Mean FWHM, weighted by length", "µm",
            "The mean of the segments' `fwhm_um`, weighted by length.", lambda v: v.mean_by_length("fwhm_um"), VOLUMES),
    Measure("mean_tortuosity", "Mean tortuosity", "",
            "The total length over the total straight distance, without rings.", Vasculature.mean_tortuosity),
    Measure("length_density_mm_per_mm3", "Length density", "mm/mm³", "The total length over the tissue's volume.",
            lambda v: ratio(v.lengths_um.sum() / 1000, v.volume_mm3), VOLUMES),
    Measure("junction_density_per_mm3", "Junction density", "per mm³", "The junctions over the tissue's volume.",
            lambda v: ratio(v.is_junction.sum(), v.volume_mm3), VOLUMES),
    Measure("vessel_volume_fraction", "Vessel volume fraction", "",
            "The vessels' share of the tissue: the mask's share, corrected as the radii are.",
            lambda v: min(v.mask_fraction * v.volume_factors()[0], 1.0)),
    Measure("mask_volume_fraction", "Mask volume fraction", "", "The mask's share of the tissue.",
            lambda v: v.mask_fraction, _BRAINS, part_of="vessel_volume_fraction"),
    Measure("vessel_area_fraction", "Vessel area fraction", "", "The share of measured A-lines that meet the mask.",
            lambda v: v.mask.area_fraction),
    total("tissue_volume_mm3", "Tissue volume", "mm³", "The volume of the measured region.",
          lambda v: v.volume_mm3, VOLUMES),
    Measure("mean_vessel_distance_um", "Mean distance to a vessel", "µm",
            "From the centres of tissue voxels to that of the nearest vessel voxel. A large volume is sampled on a "
            "lattice of up to about 300,000 points. Vessels outside the scan are unknown, so thin scans read high.",
            lambda v: v.mask.distances_um.mean(), VOLUMES),
    Measure("median_vessel_distance_um", "Median distance to a vessel", "µm", "The median of those distances.",
            lambda v: np.percentile(v.mask.distances_um, 50), VOLUMES),
    Measure("p95_vessel_distance_um", "95th percentile of the distance to a vessel", "µm",
            "The distance within which 95% of the tissue lies.",
            lambda v: np.percentile(v.mask.distances_um, 95), VOLUMES),
    Measure("fractal_dimension", "Fractal dimension", "",
            "Of the mask, by counting cubes that double from one voxel to a quarter of its extent.",
            lambda v: v.mask.fractal_dimension),
    Measure("assortativity", "Assortativity", "", "The correlation of the degrees at the two ends of a segment.",
            lambda v: v.centrality["assortativity"]),
    total("mean_closeness", "Mean closeness", "", "The mean of the nodes' `closeness`.",
          lambda v: v.centrality["mean_closeness"]),
    total("mean_betweenness", "Mean betweenness", "", "The mean of the nodes' `betweenness`.",
          lambda v: v.centrality["mean_betweenness"]),
)

_OF_STALLS = (
    Measure("stalled_fraction", "Stalled capillaries", "",
            "Of volumes in time: the mean share of the capillaries that is stalled in one.",
            lambda v: v.stalls and mean_of(v.stalls.by_time["stalled_fraction"]), (Kind.CORTEX,)),
    Measure("ever_stalled_fraction", "Capillaries that ever stall", "",
            "The share that is stalled in at least one volume. It grows with the length of the series.",
            lambda v: v.stalls and mean_of(np.sign(v.stalls.columns["n_stalls"])), (Kind.CORTEX,)),
    Measure("mean_stall_frames", "Mean duration of a stall", "frames", "The mean number of volumes that a stall lasts.",
            lambda v: v.stalls and mean_of(v.stalls.events["duration_frames"]), (Kind.CORTEX,)),
    Measure("mean_stall_s", "Mean duration of a stall", "s", "The same in seconds, if the interval is known.",
            lambda v: v.stalls and mean_of(v.stalls.events["duration_s"]), (Kind.CORTEX,)),
)


def _of_class(name: str) -> Iterator[Measure]:
    """The measures of the whole network that are also given for one `vessel_class`, or one marked type."""
    functions: dict[str, Callable[[Vasculature], Any]] = {
        "n_segments": lambda v: v.is_of(name).sum(),
        "total_length_um": lambda v: v.lengths_of(name).sum(),
        "length_density_mm_per_mm3": lambda v: ratio(v.lengths_of(name).sum() / 1000, v.volume_mm3),
        "mean_diameter_um": lambda v: v.mean_by_length("diameter_um", name),
        "mean_tortuosity": lambda v: v.mean_tortuosity(name),
    }

    def if_classed(function: Callable[[Vasculature], Any], v: Vasculature) -> Any:
        return function(v) if (v.is_of(name).any() if is_mark else v.has_classes) else None

    is_mark = name in VESSEL_TYPES
    vessels = "Capillaries" if name == "capillary" else name.title() + ("s" if is_mark else " vessels")
    which = f"that a review marked as `{name}`, if any" if is_mark else f"whose `vessel_class` is `{name}`"
    for whole in (each for each in _OF_ANY_NETWORK if each.name in functions):
        yield replace(whole, name=f"{name}_{whole.name}", kinds=_BRAINS, part_of=whole.name,
                      title=f"{vessels}: {whole.title.lower()}",
                      definition=f"`{whole.name}` of the segments {which}.",
                      function=partial(if_classed, functions[whole.name]))
# fmt: on


_OF_CLASSES = [measure for name in (*CLASSES, *VESSEL_TYPES) for measure in _of_class(name)]
MEASURES = {
    measure.name: measure
    for measure in (*_OF_ANY_NETWORK, *_OF_CLASSES, *_OF_STALLS, *OF_THE_EYE, *OF_TRACKS)
}


def measure_all(kind: Kind, vessels: Vasculature) -> dict[str, Any]:
    """The measures that apply to `kind`, then the centralities' errors and the findings that are no single number."""
    values = {name: measure.function(vessels) for name, measure in MEASURES.items() if kind in measure.kinds}
    return {
        **{name: value for name, value in values.items() if value is not None},
        **(vessels.centrality if kind in GRAPHS else {}),
        **({"by_depth": vessels.by_depth()} if kind in VOLUMES else {}),
        **(vessels.eye.summary() if kind.is_eye else {}),
    }


def with_parts(names: Collection[str], among: Collection[str]) -> tuple[str, ...]:
    """Those of `among` that are one of `names`, or a part of one."""
    return tuple(n for n in among if n in names or (n in MEASURES and MEASURES[n].part_of in names))


def measures_of(summary: Mapping[str, Any]) -> dict[str, float | None]:
    """The summary's numbers that describe the vessels, and not the job."""
    return {name: summary[name] for name in MEASURES if name in summary}
