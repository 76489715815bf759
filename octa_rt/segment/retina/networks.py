"""Run the retina's two 2D networks on en-face images and on depth slices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.filters.resample import resample
from octa_rt.inference.engine import Engine
from octa_rt.inference.model_set import ModelSet, RetinaGamma
from octa_rt.segment.retina.brightness import normalised, stretched
from octa_rt.segment.retina.orientation import TURNS, Turn

NETWORKS = ("all", "large")
_AVERAGED = {"all": [turn for turn in TURNS if turn.flips_y == turn.flips_x], "large": TURNS}
"""The orientations in which a network sees an en-face image. For capillaries, four more would add 0.001 of Dice."""
_LEAST_PIXELS = 16
"""Along each side: two cells of the networks' coarsest level."""
_SHRUNK_PIXEL = 1.25
"""Finer images get pixels of this many times the finest valid one, which is well inside what the networks know."""


def check_model_set(models: ModelSet) -> None:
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
            return self._masked(network, images)

    def likelihood(self, network: str, image: Array, where: Array) -> Array:
        """Of a vessel in each pixel of a (y, x) en-face image, whose brightness is set by the pixels `where`.

        It is the mean over several orientations, and over 0.5 is vessel.
        """
        with self.job.stage("network"):
            small = self._shrunk(self._prepared(network, image, where)[None])
            upright, votes = Turn.picked_by(small), []
            for transposes in (False, True):
                turns = [turn for turn in _AVERAGED[network] if turn.transposes == transposes]
                found = self._apply(network, np.concatenate([turn.of(upright.of(small)) for turn in turns]))
                votes += [turn.back(each) for turn, each in zip(turns, found, strict=True)]
            mean = np.ascontiguousarray(upright.back(np.mean(votes, axis=0)))
            found = resample(mean[None], (1, *image.shape), self.job)[0]
            return np.asarray(np.interp(found, (0, self._threshold(network), 1), (0, 0.5, 1)), np.float32)

    def large_vessels(self, image: Array) -> Array:
        """A quick mask of a (y, x) en-face image, from a single pass."""
        return np.asarray(self._masked("large", self._prepared("large", image)[None])[0])

    def _prepared(self, network: str, image: Array, where: Array | None = None) -> Array:
        if not isinstance(self.engine.models.preprocessing, RetinaGamma):
            return stretched(image, where)
        # A brightened capillary bed would only hide the large vessels.
        return normalised(image, where, least_gamma=1) if network == "large" else normalised(image, where)

    def _masked(self, network: str, images: Array) -> Array:
        threshold, is_fine = self._threshold(network), images.shape[1:] != self.size
        upright, small = Turn.picked_by(images), self._shrunk(images) if is_fine else images
        found = self._apply(network, np.ascontiguousarray(upright.of(small)), None if is_fine else threshold)
        found = np.ascontiguousarray(upright.back(found))
        return resample(found, images.shape, self.job) > threshold if is_fine else found

    def _threshold(self, network: str) -> float:
        return self.engine.models.networks[network].threshold or 0.5

    def _shrunk(self, images: Array) -> Array:
        return resample(images, (len(images), *self.size), self.job, average=True)

    def _apply(self, network: str, images: Array, above: float | None = None) -> Array:
        return self.engine.apply(network, [images], self.job.memory.workspace(), self.job, above)
