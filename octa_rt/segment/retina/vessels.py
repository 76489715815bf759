"""Vessels in a volume's depth slices, and in the en-face images of its slabs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.retina_settings import RetinaSettings
from octa_rt.filters.components import remove_small
from octa_rt.segment.retina.artefacts import bridged, find_artefacts
from octa_rt.segment.retina.brightness import display_range, lateral_gains, slice_gains
from octa_rt.segment.retina.enface import Examined, examine
from octa_rt.segment.retina.grid import measuring_shape, regridded, same_share, sharpened
from octa_rt.segment.retina.layers import PLEXUSES, EnFace, Layers
from octa_rt.segment.retina.networks import Segmenter
from octa_rt.segment.retina.projections import remove_projections
from octa_rt.segment.retina.slices import Slices

_AXIAL_BLUR_UM = 4.5
"""Flow is averaged this far above and below a slice: about a capillary's radius, so that only speckle is lost."""
_PERFUSED_UM = 75.0
"""Perfused retina is nowhere further than this from a vessel that shows en face."""
_GUIDANCE = 0.06
"""An A-line is brightened or dimmed by up to this share by the en-face mask, which decides the doubtful capillaries."""
_SPECK_UM3 = 15_000.0
"""A piece of the mask that is smaller, the size of two or three A-lines through a capillary, is noise."""


@dataclass(frozen=True)
class Vessels:
    mask: Array
    flow: Array
    """uint8: what the network saw. Like the mask, it is (z, y, x) and 0 outside the inner retina."""

    inner: Examined
    plexuses: dict[str, EnFace]
    facts: dict[str, Any]


def _perfused(vessels: Array, pixel_um: Sequence[float]) -> Array:
    """The A-lines near the en-face `vessels`. Elsewhere, as in the FAZ, a slice holds only brightened noise."""
    from scipy import ndimage

    return np.asarray(
        ndimage.maximum_filter(vessels, [2 * round(_PERFUSED_UM / step) + 1 for step in pixel_um])
    )


def segment_volume(
    flow: Array,
    reflectance: Array | None,
    layers: Layers,
    spacing_um: Spacing,
    settings: RetinaSettings,
    segment: Segmenter,
    trusted: Array | None = None,
) -> Vessels:
    """Segment the inner retina of a (z, y, x) angiogram slice by slice (Opt. Express 32, 471).

    No artefact is looked for in the (y, x) A-lines that are `trusted`.
    """
    job, cutter = segment.job, Slices.through(layers, spacing_um[0])
    with job.stage("projections"):
        blur = int(_AXIAL_BLUR_UM / spacing_um[0])
        slices = cutter.cut(flow, job, blur)
        artefacts = find_artefacts(brightest := slices.max(0), layers.found, spacing_um[1:], trusted)
        black, white = display_range(brightest[known := artefacts.known])
        slices -= black
        slices *= known / np.float32(white - black)
        projection = slices.clip(0, None, out=slices).max(0).clip(0, 1)
        structure = None if reflectance is None else cutter.cut(reflectance, job, 2 * blur)
        slices, removal = remove_projections(slices, structure, cutter.counts[0], job)
        del structure
    networks = list(dict.fromkeys((settings.vessels, "all")))
    # En-face images are segmented on the grid on which their exports would be, so that both give one density.
    grid, shape = measuring_shape(known, spacing_um[1:]), projection.shape
    on_grid = replace(segment, size=grid)
    inner = examine(projection, artefacts, spacing_um[1:], grid, networks, on_grid)
    likelihoods = {name: regridded(each, shape).clip(0, 1) for name, each in inner.likelihoods.items()}
    inner = Examined(projection, likelihoods, inner.condition)
    capillaries = inner.likelihoods["all"] > 0.5

    with job.stage("brightness"):
        brightness: dict[str, object]
        if settings.brightness is None:
            gains = slice_gains(slices)
            slices *= gains[:, None, None]
            if settings.vessels == "all":
                guide = 1 + _GUIDANCE * (2 * inner.likelihoods["all"] - 1)
                slices *= lateral_gains(projection, spacing_um[1:]) * guide
            brightness = {"method": "from the scan", "slice_gains": gains.astype(float).round(3)}
        else:
            slices *= np.float32(
                settings.brightness * (white - black) / max(float(flow.max()) - black, 1e-30)
            )
            brightness = {"method": "fixed factor", "factor": settings.brightness}
        slices.clip(0, 1, out=slices)
        slices *= _perfused(capillaries, spacing_um[1:])
        views = np.stack([part.max(0) for part in np.split(slices, cutter.counts[:1])])
    masks = segment.slices(settings.vessels, slices)
    plexuses, where = {}, regridded(known, grid)
    for name, view in zip(PLEXUSES, views, strict=True):
        found = on_grid.likelihood(settings.vessels, sharpened(bridged(view, known), grid), where)
        plexuses[name] = EnFace(
            view, same_share(regridded(found, shape), known, (found[where] > 0.5).mean().item())
        )

    with job.stage("stacking"):
        masks &= slices > 0  # The network bridges gaps, but where a tail was removed there is no vessel.
        masks = remove_small(masks, round(_SPECK_UM3 / (cutter.step_um * math.prod(spacing_um[1:]))), job)
        slices *= 255
        mask, seen = (cutter.stacked(values, len(flow), job) for values in (masks, slices.astype(np.uint8)))
    facts = {"projection_removal": removal, "brightness": {**brightness, "black": black, "white": white}}
    return Vessels(mask, seen, inner, plexuses, facts)
