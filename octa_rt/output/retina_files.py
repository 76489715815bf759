"""A mesh of each plexus."""

from functools import partial
from pathlib import Path

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.output.exports.geometry import write_mesh
from octa_rt.output.retina_pictures import COLOURS
from octa_rt.results.result import Writer
from octa_rt.segment.retina.layers import PLEXUSES, Layers


def mesh_files(mask: Array, layers: Layers, spacing_um: Spacing) -> dict[str, Writer]:
    def write(plexus: str, path: Path) -> None:
        depths = layers.depth_range(len(mask))
        deep = np.arange(len(mask))[depths, None, None] >= layers.depths[1]
        own = mask[depths] & (deep if plexus == "deep" else ~deep)
        write_mesh(own, spacing_um, (depths.start * spacing_um[0], 0, 0), path, COLOURS[plexus])

    return {f"{plexus}.ply": partial(write, plexus) for plexus in PLEXUSES}
