"""From an en-face picture as it was exported or projected to its vessels, and to what cannot be measured in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.segment.retina.artefacts import Artefacts, bridged
from octa_rt.segment.retina.brightness import bed_level, normalised, stretched
from octa_rt.segment.retina.grid import regridded, sharpened
from octa_rt.segment.retina.networks import Segmenter
from octa_rt.segment.retina.shadows import find_shadows

_LEAST_CORRELATION = 0.06
"""Between neighbouring pixels. Noise has none, and an angiogram has over 0.2 even under heavy speckle."""
_PLAIN_GROUND = 0.5
"""If this share of what is not white has one value, the picture is a drawing or a mask, and nothing was clipped."""


@dataclass(frozen=True)
class Condition:
    """What is wrong with a picture. The arrays are (y, x) bool on its own grid."""

    artefacts: Artefacts
    shadows: Array

    doubtful: Array
    """Dark areas that are measured as lost perfusion, though they may be shadows."""

    saturated: Array
    signal_to_noise: float
    """The capillary bed's brightness over the noise from pixel to pixel. It is 0 in a picture of noise alone."""

    @property
    def measurable(self) -> Array:
        return np.asarray(self.artefacts.known & ~self.shadows)


@dataclass(frozen=True)
class Examined:
    image: Array
    """From 0 to 1, and black in the artefacts. Like the likelihoods, it is (y, x) on the measuring grid."""

    likelihoods: dict[str, Array]
    """By network. Over 0.5 is vessel. They run on across thin lines, and mean nothing in wider artefacts."""

    condition: Condition


def examine(
    picture: Array,
    artefacts: Artefacts,
    pixel_um: Sequence[float],
    shape: Sequence[int],
    networks: Sequence[str],
    segment: Segmenter,
) -> Examined:
    """Segment a (y, x) picture with each of the `networks`, on a grid of `shape`."""
    known, nothing = artefacts.known, np.zeros(picture.shape, bool)
    with segment.job.stage("region"):
        filled = bridged(picture, known)
        seen, where = regridded(filled.astype(np.float32), shape), regridded(known, shape)
        where = where if where.any() else ~where
        image = stretched(seen, where)
        # The choriocapillaris, which takes no network, can be as fine as noise.
        is_noise = _correlation(filled) < _LEAST_CORRELATION if networks else not image.any()
        ratio = 0 if is_noise else _signal_to_noise(normalised(image, where), where)
        condition = Condition(artefacts, nothing, nothing, _saturated(picture, known), ratio)
    likelihoods = {}
    for name in networks:
        if is_noise:
            likelihoods[name] = np.zeros_like(image)
        elif name == "large" and picture.size < image.size:  # Enlarging would only blur their walls.
            own = replace(segment, size=picture.shape).likelihood(name, filled, known)
            likelihoods[name] = regridded(own, shape)
        else:
            crisp = sharpened(filled, shape) if np.less(picture.shape, shape).any() else image
            likelihoods[name] = segment.likelihood(name, crisp, where)
    if networks and networks[0] == "all" and not is_noise:  # Large vessels show even in a shadow.
        with segment.job.stage("region"):
            step_um = (np.multiply(pixel_um, picture.shape) / shape).tolist()
            found = find_shadows(image, where, likelihoods["all"] > 0.5, step_um, segment.large_vessels)
            shadows, doubtful = (regridded(each, picture.shape) for each in found)
            condition = replace(condition, shadows=shadows & known, doubtful=doubtful)
    return Examined(image * where, likelihoods, condition)


def _saturated(picture: Array, known: Array) -> Array:
    white = known & (picture >= picture[known].max())
    rest = picture[known & ~white]
    is_drawing = not len(rest) or np.mean(rest == np.median(rest)) > _PLAIN_GROUND
    return np.asarray(white & (not is_drawing))


def _correlation(picture: Array) -> float:
    values = picture - picture.mean(dtype=np.float32)
    products = np.mean(values[1:] * values[:-1]) + np.mean(values[:, 1:] * values[:, :-1])
    return float(products / max(2 * values.var(), 1e-30))


def _signal_to_noise(image: Array, where: Array) -> float:
    """The noise is Immerkær's (1996), from second differences along both axes, in which vessels hardly show."""
    rough = np.abs(np.diff(np.diff(image, 2, axis=0), 2, axis=1))
    noise = np.sqrt(np.pi / 2) * np.sum(rough * where[1:-1, 1:-1]) / (6 * where.sum())
    return float(bed_level(image, where) / max(noise, 1 / 255))
