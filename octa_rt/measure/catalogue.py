"""Every measure of a whole scan, once. Summaries, tables, reports, comparisons and the manual all read this list."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from octa_rt.core.kind import Kind
from octa_rt.measure.retina.sectors import SECTORS
from octa_rt.measure.vasculature import Vasculature, ratio

_ALL = tuple(Kind)
_VOLUMES = (Kind.CORTEX, Kind.MASK, Kind.RETINA)
_EYES = (Kind.RETINA, Kind.EN_FACE)
_EYE_VOLUMES = (Kind.RETINA,)


@dataclass(frozen=True)
class Measure:
    name: str
    """Its key in the summary."""

    title: str
    unit: str
    definition: str

    function: Callable[[Vasculature], Any]
    """Gives a number, NaN if it cannot be measured, or None if it does not apply to this scan."""

    kinds: tuple[Kind, ...] = _ALL

    is_total: bool = False
    """It grows with the size of the region, so it compares only between equal regions."""

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


_total = partial(Measure, is_total=True)

# fmt: off
_OF_ANY_NETWORK = (
    _total("n_segments", "Segments", "", "The stretches of vessel between two nodes.", lambda v: len(v.lengths_um)),
    _total("n_nodes", "Nodes", "", "Junctions, ends and specks.", lambda v: len(v.is_junction)),
    _total("total_length_um", "Total length", "µm", "The sum over all segments.", lambda v: v.lengths_um.sum()),
    _total("n_junctions", "Junctions", "", "Nodes at which three or more segments meet.",
           lambda v: v.is_junction.sum()),
    _total("n_dead_ends", "Dead ends", "", "Free ends inside the measured region.",
           lambda v: np.sum((v.graph.nodes["degree"] == 1) & ~v.graph.nodes["at_face"])),
    _total("n_face_ends", "Face ends", "", "Ends at which a vessel leaves the measured region.",
           lambda v: v.graph.nodes["at_face"].sum()),
    _total("n_components", "Components", "", "Connected parts.", lambda v: len(np.unique(v.components[0]))),
    _total("n_loops", "Loops", "", "Independent cycles.", lambda v: np.count_nonzero(v.components[1])),
    _total("n_bridged", "Bridged segments", "", "Segments that bridge a gap in the mask.",
           lambda v: v.graph.segments["bridged"].sum()),
    Measure("mean_length_um", "Mean length", "µm", "The mean length of a segment.",
            lambda v: ratio(v.lengths_um.sum(), len(v.lengths_um))),
    Measure("mean_diameter_um", "Mean diameter, weighted by length", "µm", "The mean of the segments' `diameter_um`.",
            lambda v: v.mean_by_length("diameter_um")),
    Measure("mean_fwhm_um", "Mean FWHM, weighted by length", "µm", "The mean of the segments' `fwhm_um`.",
            lambda v: v.mean_by_length("fwhm_um"), _VOLUMES),
    Measure("mean_tortuosity", "Mean tortuosity", "",
            "The total length over the total straight distance, without rings.", Vasculature.mean_tortuosity),
    Measure("length_density_mm_per_mm3", "Length density", "mm/mm³", "The total length over the tissue's volume.",
            lambda v: ratio(v.lengths_um.sum() / 1000, v.volume_mm3), _VOLUMES),
    Measure("junction_density_per_mm3", "Junction density", "per mm³", "The junctions over the tissue's volume.",
            lambda v: ratio(v.is_junction.sum(), v.volume_mm3), _VOLUMES),
    Measure("vessel_volume_fraction", "Vessel volume fraction", "", "The vessels' share of the tissue.",
            lambda v: v.mask.vessel_voxels.sum() / max(v.mask.tissue_voxels.sum(), 1)),
    Measure("vessel_area_fraction", "Vessel area fraction", "", "The share of measured A-lines that meet the mask.",
            lambda v: v.mask.area_fraction),
    _total("tissue_volume_mm3", "Tissue volume", "mm³", "The volume of the measured region.",
           lambda v: v.volume_mm3, _VOLUMES),
    Measure("mean_vessel_distance_um", "Mean distance to a vessel", "µm",
            "From the centres of tissue voxels to that of the nearest vessel voxel. A large volume is sampled on a "
            "lattice of up to about 300,000 points. Vessels outside the scan are unknown, so thin scans read high.",
            lambda v: v.mask.distances_um.mean(), _VOLUMES),
    Measure("median_vessel_distance_um", "Median distance to a vessel", "µm", "The median of those distances.",
            lambda v: np.percentile(v.mask.distances_um, 50), _VOLUMES),
    Measure("p95_vessel_distance_um", "95th percentile of the distance to a vessel", "µm",
            "The distance within which 95% of the tissue lies.",
            lambda v: np.percentile(v.mask.distances_um, 95), _VOLUMES),
    Measure("fractal_dimension", "Fractal dimension", "",
            "Of the mask, by counting cubes that double from one voxel to a quarter of its extent.",
            lambda v: v.mask.fractal_dimension),
    Measure("assortativity", "Assortativity", "", "The correlation of the degrees at the two ends of a segment.",
            lambda v: v.centrality["assortativity"]),
    _total("mean_closeness", "Mean closeness", "", "The mean of the nodes' `closeness`.",
           lambda v: v.centrality["mean_closeness"]),
    _total("mean_betweenness", "Mean betweenness", "", "The mean of the nodes' `betweenness`.",
           lambda v: v.centrality["mean_betweenness"]),
)
_OF_AN_EYE = (
    Measure("inner_retina_thickness_um", "Inner retina thickness", "µm", "The mean from the ILM to the OPL.",
            lambda v: v.eye.thickness_um, _EYE_VOLUMES),
    Measure("faz_area_mm2", "FAZ area", "mm²",
            "The widest area without vessels near the scan's centre, closed over gaps of 140 µm. It is empty if it "
            "reaches the border or A-lines that were left out.",
            lambda v: v.eye.faz.area_mm2 if v.eye.faz else math.nan, _EYES),
    Measure("faz_perimeter_mm", "FAZ perimeter", "mm", "The length of its smoothed outline.",
            lambda v: v.eye.faz.perimeter_mm if v.eye.faz else math.nan, _EYES),
    Measure("faz_acircularity", "FAZ acircularity", "", "Its perimeter over that of a circle of the same area.",
            lambda v: v.eye.faz.acircularity if v.eye.faz else math.nan, _EYES),
)


def _of_slab(slab: str, where: str) -> Iterator[Measure]:
    """The densities of the `inner` retina or of one plexus."""
    prefix, kinds = ("", _EYES) if slab == "inner" else (f"{slab}_", _EYE_VOLUMES)
    name, title = prefix or "vessel_", "" if slab == "inner" else f", {slab}"
    yield Measure(f"{name}density_2d", f"2D vessel density{title}", "",
                  f"The vessels' share of the en-face image {where}.",
                  lambda v: v.eye.density(f"{name}density_2d"), kinds)
    yield Measure(f"{name}density_3d", f"3D vessel density{title}", "", f"The vessels' share of the voxels {where}.",
                  lambda v: v.eye.density(f"{name}density_3d"), _EYE_VOLUMES)
    yield Measure(f"{prefix}length_density_2d_per_mm", f"2D length density{title}", "mm/mm²",
                  f"The centreline in the en-face image {where}.",
                  lambda v: v.eye.length_density_2d(slab, v.job), kinds)
    if prefix:
        yield Measure(f"{prefix}length_density_mm_per_mm3", f"Length density{title}", "mm/mm³",
                      f"The graph's length {where}, over that volume.",
                      lambda v: v.eye.length_density_3d(slab, v.graph), kinds)


def _of_sector(sector: str, form: str) -> Measure:
    return Measure(f"etdrs_{sector}_density_{form}", f"{form.upper()} vessel density, ETDRS {sector.replace('_', ' ')}",
                   "", f"`vessel_density_{form}` in one sector of the ETDRS grid.",
                   lambda v: v.eye.density(f"vessel_density_{form}", sector) if sector in v.eye.sectors else None,
                   _EYES if form == "2d" else _EYE_VOLUMES)
# fmt: on


MEASURES = {
    measure.name: measure
    for measure in (
        *_OF_ANY_NETWORK,
        *_of_slab("inner", "from the ILM to the OPL"),
        *_of_slab("superficial", "from the ILM to the IPL"),
        *_of_slab("deep", "from the IPL to the OPL"),
        *_OF_AN_EYE,
        *(_of_sector(sector, form) for sector in SECTORS for form in ("2d", "3d")),
    )
}


def measure_all(kind: Kind, vessels: Vasculature) -> dict[str, Any]:
    """The measures that apply to `kind`, then the centralities' errors and the findings that are no single number."""
    values = {name: measure.function(vessels) for name, measure in MEASURES.items() if kind in measure.kinds}
    return {
        **{name: value for name, value in values.items() if value is not None},
        **vessels.centrality,
        **({"by_depth": vessels.by_depth()} if kind in _VOLUMES else {}),
        **(vessels.eye.summary() if kind.is_eye else {}),
    }


def measures_of(summary: Mapping[str, Any]) -> dict[str, float | None]:
    """The summary's numbers that describe the vessels, and not the job."""
    return {name: summary[name] for name in MEASURES if name in summary}
