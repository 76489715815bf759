"""What is found in one eye beside its graph, and the densities of its plexuses and sectors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.graph.vessel_graph import VesselGraph, positions
from octa_rt.measure.retina.crossings import KINDS, UNTOLD, Crossings
from octa_rt.measure.retina.faz import Faz, find_faz
from octa_rt.measure.retina.sectors import sectors
from octa_rt.measure.retina.slab import PER_PIXEL, Slab
from octa_rt.segment.retina.layers import PLEXUSES, EnFace, Layers

_SHOWN_B_SCANS = 5


@dataclass(frozen=True)
class Eye:
    """A single en-face image has no `layers`. Its `mask` has one slice, and its arrays are on the measuring grid."""

    mask: Array
    enface: Mapping[str, EnFace]
    """Of the `inner` retina and, in a volume, of each plexus."""

    spacing_um: Spacing
    side: str | None
    faz: Faz | None
    layers: Layers | None = None
    crossings: Crossings | None = None
    oct_b_scans: Mapping[int, Array] = field(default_factory=dict)
    """The structural scan's `shown_b_scans`, which outlive its volume."""

    has_capillaries: bool = True
    """False if the masks hold the large vessels only."""

    region: Array | None = None
    """The voxels of `mask` that are measured. None is the whole of a single image."""

    origin_um: Spacing = (0.0, 0.0, 0.0)
    """The place of voxel (0, 0, 0) in the whole scan."""

    is_withheld: bool = False
    """True if the scan is too poor for any density."""

    @cached_property
    def analysed(self) -> Array:
        """(y, x) the A-lines that are measured."""
        return (
            np.ones(self.mask.shape[1:], bool) if self.region is None else np.asarray(self.region.any(axis=0))
        )

    @property
    def centre_um(self) -> tuple[float, ...]:
        """Of the ETDRS grid."""
        middle = (np.array(self.mask.shape[1:]) - 1) / 2 * self.spacing_um[1:]
        return self.faz.centre_um if self.faz else tuple(middle.tolist())

    @property
    def shown_b_scans(self) -> list[int]:
        """The B-scan through the fovea, and others spread over the scan."""
        spread = np.linspace(0, self.mask.shape[1] - 1, 2 * _SHOWN_B_SCANS + 1)[1::2]
        fovea = round(self.centre_um[0] / self.spacing_um[1])
        return [fovea, *(round(y) for y in np.delete(spread, np.abs(spread - fovea).argmin()))]

    @property
    def thickness_um(self) -> float:
        return float((self._depths[2] - self._depths[0])[self.analysed].mean() * self.spacing_um[0])

    @cached_property
    def sectors(self) -> dict[str, Array | None]:
        return sectors(self.analysed, self.spacing_um[1:], self.centre_um, self.side)

    @cached_property
    def counts(self) -> dict[str, tuple[Array, Array]]:
        """For each density, the (y, x) amounts of vessel and of tissue in every A-line."""
        counts = {
            f"{slab.replace('inner', 'vessel')}_density_2d": (view.mask, self.analysed)
            for slab, view in self.enface.items()
        }
        if self.layers:
            assert self.region is not None
            vessel, tissue = np.zeros((2, 2, *self.mask.shape[1:]), np.int32)
            for z in range(len(self.mask))[self.layers.depth_range(len(self.mask))]:
                tissue += (inside := self.region[z] & (z >= self._depths[:2]))
                vessel += self.mask[z] & inside
            counts["vessel_density_3d"] = vessel[0], tissue[0]
            counts["superficial_density_3d"] = vessel[0] - vessel[1], tissue[0] - tissue[1]
            counts["deep_density_3d"] = vessel[1], tissue[1]
        return counts

    def density(self, name: str, sector: str | None = None) -> float:
        """One of `counts`, in a sector or in the whole field. NaN where too little of it was analysed."""
        return self._ratio(*self.counts[name], sector)

    @cached_property
    def slabs(self) -> dict[str, Slab]:
        """Each en-face mask with its own FAZ."""
        return {
            name: Slab(
                view.mask, self.analysed, self.spacing_um, self.faz if name == "inner" else self._faz_in(view)
            )
            for name, view in self.enface.items()
        }

    def per_pixel(self, measure: str, slab: str = "inner", sector: str | None = None) -> float:
        """One of `PER_PIXEL` in a slab, within a sector or the whole field."""
        part, whole, factor = PER_PIXEL[measure](self.slabs[slab])
        return factor * self._ratio(part, whole, sector)

    def length_density_3d(self, plexus: str, graph: VesselGraph) -> float:
        """The mm of the graph in a mm³ of a plexus."""
        number, deep = PLEXUSES.index(plexus), self._deep_shares(graph)
        volume_mm3 = self.counts[f"{plexus}_density_3d"][1].sum() * math.prod(self.spacing_um) / 1e9
        return _share(float(graph.segments["length_um"] @ (1 - deep, deep)[number]) / 1000, volume_mm3)

    def with_plexuses(self, graph: VesselGraph) -> VesselGraph:
        """The graph of a volume with the `plexus` in which most of each segment lies, for a cortex's class."""
        if not self.layers:
            return graph
        plexus = np.array(PLEXUSES)[(self._deep_shares(graph) > 0.5).astype(int)]
        segments = {name: column for name, column in graph.segments.items() if name != "vessel_class"}
        return replace(graph, segments=segments | {"plexus": plexus})

    def summary(self) -> dict[str, Any]:
        source = "FAZ" if self.faz else "the scan's centre"
        entries: dict[str, Any] = {
            "fovea": {"centre_um": np.add(self.centre_um, self.origin_um[1:]), "source": source}
        }
        if self.crossings:
            tops = [crossing.on_top for crossing in self.crossings.found]
            entries["crossings"] = {
                "labels": self.crossings.orientation,
                "on_top": {kind: tops.count(kind) for kind in (*KINDS, UNTOLD)},
                "list": self.crossings.found,
            }
        return entries

    def _ratio(self, part: Array, whole: Array, sector: str | None) -> float:
        where = self.sectors[sector] if sector else self.analysed
        return (
            math.nan if where is None or self.is_withheld else _share(part[where].sum(), whole[where].sum())
        )

    def _faz_in(self, view: EnFace) -> Faz | None:
        return find_faz(view.mask, self.analysed, self.spacing_um[1:]) if self.has_capillaries else None

    @property
    def _depths(self) -> Array:
        assert self.layers is not None, "Only a volume's measures ask for them."
        return self.layers.depths

    def _deep_shares(self, graph: VesselGraph) -> Array:
        """The share of each segment's points that lie under the IPL."""
        z, y, x = ((positions(graph.points) - self.origin_um) / self.spacing_um).T
        y, x = (
            np.rint(at).astype(int).clip(0, n - 1) for at, n in zip((y, x), self.mask.shape[1:], strict=True)
        )
        deep_points = np.concatenate([[0], np.cumsum(z + 0.5 >= self._depths[1, y, x])])
        return np.asarray(np.diff(deep_points[graph.starts]) / np.maximum(np.diff(graph.starts), 1))


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan
