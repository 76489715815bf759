"""The pictures, tables and meshes that a retina adds to its folder."""

from dataclasses import fields
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from octa_rt.core.kind import Kind
from octa_rt.io.stacks import write_picture
from octa_rt.io.tables import write_csv
from octa_rt.measure.retina.crossings import Crossing
from octa_rt.measure.retina.eye import Eye
from octa_rt.measure.retina.slab import PER_PIXEL
from octa_rt.output.exports.geometry import write_mesh
from octa_rt.output.retina_pictures import COLOURS, arteries_and_veins, grey, in_colours
from octa_rt.results.loading import GRID_PREFIX
from octa_rt.results.result import Result, Writer
from octa_rt.segment.retina.grid import regridded
from octa_rt.segment.retina.layers import PLEXUSES, Layers


def eye_files(eye: Eye, result: Result) -> dict[str, Writer]:
    etdrs = {name: np.array([eye.density(name, sector) for sector in eye.sectors]) for name in eye.counts}
    for slab, name in product(eye.slabs, PER_PIXEL) if result.kind is not Kind.CHORIOCAPILLARIS else ():
        column = name if slab == "inner" else f"{slab}_{name}"
        etdrs[column] = np.array([eye.per_pixel(name, slab, sector) for sector in eye.sectors])
    tables = {"etdrs.csv": {"sector": np.array(list(eye.sectors)), **etdrs}}
    pictures = {"enface.png": grey(eye.enface["inner"].image)}
    files: dict[str, Writer] = {}
    if eye.faz:
        pictures["faz_mask.png"] = eye.faz.mask
    if result.provenance.measuring_grid:
        on_grid = pictures | {"enface_mask.png": eye.mask[0], "region.png": eye.analysed}
        pictures = {
            name: regridded(pixels, result.mask.shape[1:]).clip(0, 255).astype(pixels.dtype)
            for name, pixels in pictures.items()
        }
        pictures |= {GRID_PREFIX + name: pixels for name, pixels in on_grid.items()}
    if eye.layers:
        for plexus in PLEXUSES:
            view = eye.enface[plexus]
            pictures |= {f"{plexus}.png": grey(view.image), f"{plexus}_mask.png": view.mask}
            files[f"{plexus}.ply"] = partial(_write_plexus, eye, eye.layers, plexus)
        pictures["plexuses.png"] = in_colours({plexus: eye.enface[plexus].mask for plexus in PLEXUSES})
    if crossings := eye.crossings:
        pictures["artery_vein_corrected.png"] = arteries_and_veins(crossings.turn_back(crossings.labels))
        tables["crossings.csv"] = {
            field.name: np.array([getattr(each, field.name) for each in crossings.found])
            for field in fields(Crossing)
        }
    files |= {name: partial(write_picture, pixels) for name, pixels in pictures.items()}
    return files | {name: partial(write_csv, table) for name, table in tables.items()}


def _write_plexus(eye: Eye, layers: Layers, plexus: str, path: Path) -> None:
    depths = layers.depth_range(len(eye.mask))
    deep = np.arange(len(eye.mask))[depths, None, None] >= layers.depths[1]
    own = eye.mask[depths] & (deep if plexus == "deep" else ~deep)
    origin_um = (eye.origin_um[0] + depths.start * eye.spacing_um[0], *eye.origin_um[1:])
    write_mesh(own, eye.spacing_um, origin_um, path, COLOURS[plexus])
