"""Vessels in en-face images and, with the same 2D networks, in a volume's depth slices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.retina_settings import RetinaSettings
from octa_rt.filters.components import remove_small
from octa_rt.filters.resample import resample
from octa_rt.inference.engine import Engine
from octa_rt.inference.model_set import ModelSet
from octa_rt.segment.retina.brightness import display_range, lateral_gains, slice_gains
from octa_rt.segment.retina.layers import PLEXUSES, EnFace, Layers
from octa_rt.segment.retina.projections import remove_projections
from octa_rt.segment.retina.slices import Slices

NETWORKS = ("all", "large")
_LEAST_PIXELS = 16
"""Along each side: two cells of the networks' coarsest level."""
_SHRUNK_PIXEL = 1.25
"""Finer images get pixels of this many times the finest valid one, which is well inside what the networks know."""
_AXIAL_BLUR_UM = 4.5
"""Flow is averaged this far above and below a slice: about a capillary's radius, so that only speckle is lost."""
_PERFUSED_UM = 75.0
"""Perfused retina is nowhere further than this from a vessel that shows en face."""
_SPECK_UM3 = 15_000.0
"""A piece of the mask that is smaller, the size of two or three A-lines through a capillary, is noise."""


def check_recipe(models: ModelSet) -> None:
    if not all(name in models.networks and models.networks[name].whole_slices for name in NETWORKS):
        raise InputError(
            f"The model set {models.name} is not one for the retina, which has the 2D networks "
            f"{' and '.join(NETWORKS)}. Leave out --models, or make one with `octa-rt-export train-retina`."
        )


def working_size(shape: Sequence[int], pixel_um: Sequence[float], models: ModelSet) -> tuple[int, ...]:
    """The (y, x) size at which the networks see an image: its own, unless its pixels are finer than they know."""
    if any(step > most for step, most in zip(pixel_um, models.spacing_um.max[1:], strict=True)):
        raise InputError(
            f"Pixels of {pixel_um[0]:g} × {pixel_um[1]:g} µm are too coarse: the networks are valid up to "
            f"{models.spacing_um.max[1]:g} µm. Check --spacing, which is in µm and ends with Y X."
        )
    sides = zip(shape, pixel_um, models.spacing_um.min[1:], strict=True)
    size = tuple(
        n if step >= finest else round(n * step / (_SHRUNK_PIXEL * finest)) for n, step, finest in sides
    )
    if min(size) < _LEAST_PIXELS:
        raise InputError(
            f"{shape[0]} × {shape[1]} pixels of {pixel_um[0]:g} × {pixel_um[1]:g} µm are too small a field to show "
            "a retina's vessels. Check --spacing and --axes."
        )
    return size


@dataclass(frozen=True)
class Segmenter:
    """One job's networks, for images that they see at `size`."""

    engine: Engine
    size: tuple[int, ...]
    job: Job

    def slices(self, network: str, images: Array) -> Array:
        """The masks of (n, y, x) float32 images between 0 and 1."""
        with self.job.stage("network"):
            if images.shape[1:] == self.size:
                return self._apply(network, images, self._threshold(network))
            return self._masks(network, self._apply(network, self._shrunk(images)), images.shape)

    def enface(self, network: str, images: Array) -> Array:
        """Like `slices`, but averaged over the eight orientations, so that it does not matter how an image lies."""
        flips = [np.s_[:, ::y, ::x] for y in (1, -1) for x in (1, -1)]
        with self.job.stage("network"):
            small, votes = self._shrunk(images), []
            for order in ((0, 1, 2), (0, 2, 1)):
                found = self._apply(network, np.concatenate([small.transpose(order)[flip] for flip in flips]))
                votes += [
                    part[flip].transpose(order) for part, flip in zip(np.split(found, 4), flips, strict=True)
                ]
            return self._masks(network, np.mean(votes, axis=0), images.shape)

    def _threshold(self, network: str) -> float:
        return self.engine.models.networks[network].threshold or 0.5

    def _shrunk(self, images: Array) -> Array:
        return resample(images, (len(images), *self.size), self.job, average=True)

    def _masks(self, network: str, found: Array, shape: tuple[int, ...]) -> Array:
        return resample(found, shape, self.job) > self._threshold(network)

    def _apply(self, network: str, images: Array, above: float | None = None) -> Array:
        return self.engine.apply(network, [images], self.job.memory.workspace(), self.job, above)


@dataclass(frozen=True)
class Vessels:
    mask: Array
    flow: Array
    """uint8: what the network saw. Like the mask, it is (z, y, x) and 0 outside the inner retina."""

    enface: dict[str, EnFace]
    """Of the `inner` retina, and of each plexus."""

    capillaries: Array
    """The inner retina's en-face mask of all vessels, whichever were asked for."""

    facts: dict[str, Any]


def segment_enface(
    image: Array, vessels: str, segment: Segmenter, where: Array | bool
) -> tuple[EnFace, Array]:
    """A normalised image with its mask, and its mask of all vessels."""
    masks = {name: segment.enface(name, image[None])[0] & where for name in dict.fromkeys((vessels, "all"))}
    return EnFace(image, masks[vessels]), masks["all"]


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
) -> Vessels:
    """Segment the inner retina of a (z, y, x) angiogram slice by slice (Opt. Express 32, 471)."""
    job, cutter = segment.job, Slices.through(layers, spacing_um[0])
    with job.stage("projections"):
        blur = int(_AXIAL_BLUR_UM / spacing_um[0])
        slices = cutter.cut(flow, job, blur)
        black, white = display_range(slices.max(0)[layers.found])
        slices -= black
        slices *= layers.found / np.float32(white - black)
        projection = slices.clip(0, None, out=slices).max(0).clip(0, 1)
        structure = None if reflectance is None else cutter.cut(reflectance, job, 2 * blur)
        slices, removal = remove_projections(slices, structure, cutter.counts[0], job)
        del structure
    inner, capillaries = segment_enface(projection, settings.vessels, segment, layers.found)

    with job.stage("brightness"):
        brightness: dict[str, object]
        if settings.brightness is None:
            gains = slice_gains(slices)
            slices *= gains[:, None, None]
            if settings.vessels == "all":
                slices *= lateral_gains(projection, spacing_um[1:])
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
    view_masks = segment.enface(settings.vessels, views) & layers.found

    with job.stage("stacking"):
        masks &= slices > 0  # The network bridges gaps, but where a tail was removed there is no vessel.
        masks = remove_small(masks, round(_SPECK_UM3 / (cutter.step_um * math.prod(spacing_um[1:]))), job)
        slices *= 255
        mask, seen = (cutter.stacked(values, len(flow), job) for values in (masks, slices.astype(np.uint8)))
    enface = {"inner": inner, **dict(zip(PLEXUSES, map(EnFace, views, view_masks), strict=True))}
    facts = {"projection_removal": removal, "brightness": {**brightness, "black": black, "white": white}}
    return Vessels(mask, seen, enface, capillaries, facts)
