"""What a poor scan and a scanner's export do to an en-face image. The vessels, and so the label, stay the same."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage

from octa_rt.core.arrays import Array

_FILTERS = (
    Image.Resampling.BILINEAR,
    Image.Resampling.BICUBIC,
    Image.Resampling.LANCZOS,
    Image.Resampling.NEAREST,
)


def degraded(image: Array, rng: np.random.Generator, field: Callable[[float], Array]) -> Array:
    """A (y, x) image between 0 and 1 with a few faults, in the order in which they arise.

    `field` gives noise of the image's shape with a standard deviation of 1, blurred by the sigma that it is given.
    """
    u = rng.uniform
    if u() < 0.12:  # Defocus.
        image = ndimage.gaussian_filter(image, u(0.4, 0.9))
    if u() < 0.3:  # A floater, or the pupil's edge.
        shade = 1 / (1 + np.exp(u(2, 6) * (field(30 if u() < 0.7 else 12) + u(0, 1))))
        image = image * (1 - u(0.3, 0.75) * shade)
    if u() < 0.15:
        image = _with_motion(image, rng, field)
    if u() < 0.3:  # Speckle.
        image = image * np.maximum(1 + u(0.08, 0.4) * field(0 if u() < 0.75 else 0.5), 0)
    if u() < 0.5:  # Low signal: the noise adds to it, as a magnitude or with or without a floor.
        level, grain = 0.02 + 0.2 * u() ** 1.5, (0, 0, 0, 0.5, 0.5, 0.8)[rng.integers(6)]
        level *= 1 - 0.6 * grain
        image = image + level * field(grain)
        image = np.hypot(image, level * field(grain)) if u() < 0.3 else image + level * u(0, 3) * (u() < 0.4)
    image = image.clip(0, None)
    if u() < 0.3:  # The display's curve, and its window.
        image = image ** np.exp(u(-0.7, 0.5))
    if u() < 0.15:
        image = np.maximum(image - np.quantile(image[::3, ::3], u(0.03, 0.35)), 0)
    image = image / max(np.quantile(image[::3, ::3], u(0.65, 0.97) if u() < 0.15 else 0.997), 1e-3)
    picture = Image.fromarray(np.rint(255 * image.clip(0, 1)).astype(np.uint8))
    if u() < 0.15:
        picture.save(stored := io.BytesIO(), "JPEG", quality=int(u(30, 90)))
        picture = Image.open(stored)
    if u() < 0.3:  # Exported at another size, and brought back to the networks' grid.
        size = np.rint(np.multiply(picture.size, u(0.72, 1) if u() < 0.5 else u(1, 2)))
        exported = picture.resize(
            (int(size[0]), int(size[1])), _FILTERS[rng.choice(4, p=(0.4, 0.4, 0.1, 0.1))]
        )
        picture = exported.resize(picture.size, Image.Resampling.LANCZOS)
    return np.asarray(picture, np.float32) / 255


def _with_motion(image: Array, rng: np.random.Generator, field: Callable[[float], Array]) -> Array:
    """Bands of B-scans with another gain, and single ones in which the tissue seems to flow."""
    u, count = rng.uniform, len(image)
    bands = np.exp(u(0, 0.3) * rng.standard_normal(count))[np.cumsum(rng.random(count) < 0.04)]
    lines = rng.uniform(0.05, 0.35, count) * (rng.random(count) < u(0, 0.06))
    across = np.s_[:, None] if u() < 0.6 else np.s_[None, :]
    return np.asarray(image * bands[across] + lines[across] * (1 + 0.3 * field(0.5)))
