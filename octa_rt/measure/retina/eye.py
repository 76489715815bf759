"""All that is found in one eye beyond its 3D mask and graph, and the summary's entries and files for it."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.job import Job
from octa_rt.io.stacks import write_picture
from octa_rt.io.tables import write_csv
from octa_rt.measure.retina import densities as measures
from octa_rt.measure.retina.crossings import KINDS, UNTOLD, Crossing, Crossings
from octa_rt.measure.retina.faz import Faz
from octa_rt.measure.retina.sectors import sectors
from octa_rt.output.retina_pictures import arteries_and_veins, grey, in_colours
from octa_rt.results.result import Writer
from octa_rt.segment.retina.layers import Layers
from octa_rt.segment.retina.vessels import EnFace


@dataclass(frozen=True)
class Findings:
    enface: Mapping[str, EnFace]
    """Of the `inner` retina and, in a volume, of each plexus."""

    analysed: Array
    layers: Array | None
    faz: Faz | None
    centre_um: tuple[float, ...]
    """Of the ETDRS grid."""

    densities: Mapping[str, float]
    by_sector: Mapping[str, Mapping[str, float]]
    crossings: Crossings | None = None

    def summary(self) -> dict[str, Any]:
        faz = ("area_mm2", "perimeter_mm", "acircularity")
        entries = {
            **self.densities,
            **{f"faz_{name}": getattr(self.faz, name) if self.faz else math.nan for name in faz},
            **{
                f"etdrs_{sector}_{name.removeprefix('vessel_')}": value
                for sector, values in self.by_sector.items()
                for name, value in values.items()
                if name.startswith("vessel_")
            },
            "fovea": {"centre_um": self.centre_um, "source": "FAZ" if self.faz else "the scan's centre"},
        }
        if self.crossings:
            tops = [crossing.on_top for crossing in self.crossings.found]
            entries["crossings"] = {
                "labels": self.crossings.orientation,
                "on_top": {kind: tops.count(kind) for kind in (*KINDS, UNTOLD)},
                "list": self.crossings.found,
            }
        return entries

    def files(self) -> dict[str, Writer]:
        rows = self.by_sector
        etdrs = {name: np.array([row[name] for row in rows.values()]) for name in rows["centre"]}
        pictures = {"enface.png": grey(self.enface["inner"].image)}
        tables = {"etdrs.csv": {"sector": np.array(list(rows)), **etdrs}}
        if self.faz:
            pictures["faz_mask.png"] = self.faz.mask
        if "deep" in self.enface:
            masks = {name: view.mask for name, view in self.enface.items() if name != "inner"}
            pictures |= {f"{name}_mask.png": mask for name, mask in masks.items()}
            pictures |= {f"{name}.png": grey(self.enface[name].image) for name in masks}
            pictures["plexuses.png"] = in_colours(masks)
        if crossings := self.crossings:
            pictures["artery_vein_corrected.png"] = arteries_and_veins(crossings.turn_back(crossings.labels))
            tables["crossings.csv"] = {
                field.name: np.array([astuple(crossing)[n] for crossing in crossings.found])
                for n, field in enumerate(fields(Crossing))
            }
        return {name: partial(write_picture, pixels) for name, pixels in pictures.items()} | {
            name: partial(write_csv, table) for name, table in tables.items()
        }


def measure_eye(
    enface: Mapping[str, EnFace],
    faz: Faz | None,
    spacing_um: Spacing,
    eye: str | None,
    job: Job,
    volume: tuple[Array, Layers] | None = None,
) -> Findings:
    """`volume` is the 3D mask with its layers."""
    analysed = volume[1].found if volume else np.ones(enface["inner"].mask.shape, bool)
    masks = {slab: view.mask for slab, view in enface.items()}
    counts = measures.enface_counts(masks, analysed) | (measures.volume_counts(*volume) if volume else {})
    centre_um = (
        faz.centre_um if faz else tuple(((np.array(analysed.shape) - 1) / 2 * spacing_um[1:]).tolist())
    )
    grid = sectors(analysed, spacing_um[1:], centre_um, eye)
    densities = measures.densities(counts, analysed) | measures.length_densities(
        masks, analysed, spacing_um, job
    )
    by_sector = {name: measures.densities(counts, where) for name, where in grid.items()}
    return Findings(
        enface, analysed, volume[1].depths if volume else None, faz, centre_um, densities, by_sector
    )
