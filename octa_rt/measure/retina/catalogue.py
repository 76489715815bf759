"""The retina's part of the list of measures."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from octa_rt.core.kind import Kind
from octa_rt.measure.definition import Measure, total
from octa_rt.measure.retina.sectors import SECTORS
from octa_rt.measure.retina.slab import Slab
from octa_rt.measure.vasculature import ratio

_EYES, _VOLUMES, _CHOROID = (Kind.RETINA, Kind.EN_FACE), (Kind.RETINA,), (Kind.CHORIOCAPILLARIS,)
_SLABS = {"inner": "ILM to the OPL", "superficial": "ILM to the IPL", "deep": "IPL to the OPL"}

# fmt: off
_PER_PIXEL = {
    "length_density_2d_per_mm": ("2D length density", "mm/mm²",
                                 "The centrelines' length over the area, which is also called skeleton density."),
    "vessel_calibre_um": ("Vessel calibre", "µm",
                          "The vessels' area over their centrelines' length, which is also called the diameter index."),
    "nonperfused_fraction": ("Non-perfused fraction", "",
                             "The geometric perfusion deficit: the share of the area outside the FAZ that lies more "
                             "than 30 µm from any vessel."),
}


def _of_slab(slab: str) -> Iterator[Measure]:
    """Of the `inner` retina, which stands for a single image too, or of one plexus of a volume."""
    prefix, suffix, kinds = ("", "", _EYES) if slab == "inner" else (f"{slab}_", f", {slab}", _VOLUMES)
    density = f"{prefix or 'vessel_'}density"

    def measure(name: str, title: str, unit: str, text: str, function: Callable[[Slab], Any], **more: Any) -> Measure:
        return Measure(prefix + name, title + suffix, unit, text, lambda v: function(v.eye.slabs[slab]), kinds, **more)

    def per_pixel(name: str, title: str, unit: str, text: str) -> Measure:
        return Measure(prefix + name, title + suffix, unit, text, lambda v: v.eye.per_pixel(name, slab), kinds)

    yield Measure(f"{density}_2d", f"2D vessel density{suffix}", "", "The vessels' share of the en-face image.",
                  lambda v: v.eye.density(f"{density}_2d"), kinds)
    yield Measure(f"{density}_3d", f"3D vessel density{suffix}", "",
                  f"The vessels' share of the voxels from the {_SLABS[slab]}.",
                  lambda v: v.eye.density(f"{density}_3d"), _VOLUMES)
    if prefix:
        yield Measure(f"{prefix}length_density_mm_per_mm3", f"Length density{suffix}", "mm/mm³",
                      f"The graph's length from the {_SLABS[slab]}, over that volume.",
                      lambda v: v.eye.length_density_3d(slab, v.graph), kinds)
    yield from (per_pixel(name, *words) for name, words in _PER_PIXEL.items())
    yield measure("nonperfused_area_mm2", "Non-perfused area", "mm²", "The area of the geometric perfusion deficit.",
                  lambda s: s.nonperfused.sum() * s.pixel_mm2, is_total=True)
    yield measure("mean_intercapillary_area_mm2", "Mean intercapillary area", "mm²",
                  "Of the spaces that vessels enclose, without the FAZ.", lambda s: s.intercapillary_areas_mm2.mean())
    yield measure("largest_intercapillary_areas_mm2", "Largest intercapillary areas", "mm²",
                  "The mean of the ten largest of those spaces.", Slab.largest_intercapillary_areas_mm2, is_total=True)
    yield measure("tortuosity_2d", "2D tortuosity", "",
                  "The en-face segments' length over the straight distance between their ends.", Slab.tortuosity)
    yield measure("branch_points_per_mm", "Branch point density", "per mm",
                  "The junctions of the en-face mask over its centrelines' length.", Slab.branch_points_per_mm)
    yield measure("fractal_dimension_2d", "2D fractal dimension", "",
                  "Of the en-face centrelines, by counting squares of 25 to 400 µm.", Slab.fractal_dimension)
    yield measure("lacunarity", "Lacunarity", "",
                  "The variance over the squared mean of the vessel density in a gliding square, averaged over sides "
                  "of 50, 100, 200 and 400 µm.", Slab.lacunarity)
    yield measure("faz_area_mm2", "FAZ area", "mm²",
                  "Of the foveal avascular zone. It is empty if no closed zone is found near the centre.",
                  lambda s: s.faz.area_mm2 if s.faz else np.nan)
    yield measure("faz_perimeter_mm", "FAZ perimeter", "mm", "The length of its smoothed outline.",
                  lambda s: s.faz.perimeter_mm if s.faz else np.nan)
    yield measure("faz_acircularity", "FAZ acircularity", "", "Its perimeter over that of a circle of the same area.",
                  lambda s: s.faz.acircularity if s.faz else np.nan)
    yield measure("fd_300", "FD-300", "", "The vessels' share of the 300 µm around the FAZ.", Slab.foveal_density)


def _of_sector(sector: str) -> Iterator[Measure]:
    def measure(name: str, title: str, unit: str, kinds: tuple[Kind, ...], function: Callable[..., float]) -> Measure:
        return Measure(f"etdrs_{sector}_{name}", f"{title}, ETDRS {sector.replace('_', ' ')}", unit,
                       f"{title} in one sector of the ETDRS grid. It is empty where under 80% of that was analysed.",
                       lambda v: function(v.eye) if sector in v.eye.sectors else None, kinds)

    def per_pixel(name: str, title: str, unit: str, _: str) -> Measure:
        return measure(name, title, unit, _EYES, lambda eye: eye.per_pixel(name, sector=sector))

    yield measure("density_2d", "2D vessel density", "", _EYES, lambda eye: eye.density("vessel_density_2d", sector))
    yield measure("density_3d", "3D vessel density", "", _VOLUMES, lambda eye: eye.density("vessel_density_3d", sector))
    yield from (per_pixel(name, *words) for name, words in _PER_PIXEL.items())
    yield measure("flow_deficit_fraction", "Flow deficit fraction", "", _CHOROID,
                  lambda eye: 1 - eye.density("vessel_density_2d", sector))


OF_THE_EYE = (
    *(measure for slab in _SLABS for measure in _of_slab(slab)),
    Measure("inner_retina_thickness_um", "Inner retina thickness", "µm", "The mean from the ILM to the OPL.",
            lambda v: v.eye.thickness_um, _VOLUMES),
    total("analysed_area_mm2", "Analysed area", "mm²", "The area of the A-lines that were measured.",
          lambda v: v.eye.analysed.sum() * v.eye.slabs["inner"].pixel_mm2, (*_EYES, *_CHOROID)),
    Measure("flow_deficit_fraction", "Flow deficit fraction", "",
            "The share of the image under Phansalkar's local threshold within a radius of 48 µm, without spots that "
            "are smaller than a circle of 24 µm diameter.", lambda v: 1 - v.eye.density("vessel_density_2d"), _CHOROID),
    total("n_flow_deficits", "Flow deficits", "", "The number of those dark spots.",
          lambda v: len(v.eye.slabs["inner"].deficit_areas_um2), _CHOROID),
    Measure("mean_flow_deficit_um2", "Mean flow deficit", "µm²", "Their mean area.",
            lambda v: ratio((areas := v.eye.slabs["inner"].deficit_areas_um2).sum(), len(areas)), _CHOROID),
    *(measure for sector in SECTORS for measure in _of_sector(sector)),
)
# fmt: on
