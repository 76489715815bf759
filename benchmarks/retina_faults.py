"""What poor scans and exports do to an 8-bit en-face image. None of it changes the vessels."""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image, ImageDraw

from octa_rt.core.arrays import Array

MARGIN = 32


def with_noise(image: Array, grey_levels: float, gain: float = 1) -> Array:
    return _bytes(gain * image + np.random.default_rng(0).normal(0, grey_levels, image.shape))


def with_speckle(image: Array) -> Array:
    return _bytes(image * np.random.default_rng(0).normal(1, 0.3, image.shape))


def with_curve(image: Array, gamma: float = 1, gain: float = 1) -> Array:
    return _bytes(gain * 255 * (image / 255) ** gamma)


def as_jpeg(image: Array) -> Array:
    Image.fromarray(image).save(stored := io.BytesIO(), "JPEG", quality=60)
    return np.asarray(Image.open(stored))


def spot(shape: tuple[int, ...]) -> Array:
    """1 in a disc between the centre and the upper right corner, with a soft edge. It covers 7% of the image."""
    y, x = np.indices(shape) / shape[0]
    return np.asarray(1 / (1 + np.exp(80 * (np.hypot(y - 0.22, x - 0.75) - 0.15))))


def with_floater(image: Array, gain: float) -> Array:
    return with_noise(image * (1 - (1 - gain) * spot(image.shape)), 3)


def with_motion_lines(image: Array) -> Array:
    """Four white rows, two of them through the FAZ, and three that are only brighter."""
    image, middle = image.copy(), len(image) // 2
    image[[middle // 3, middle - 4, middle + 5, middle * 3 // 2]] = 255
    image[middle // 2 :][:3] = with_noise(image[middle // 2 :][:3] + 70.0, 20)
    return image


def with_blink(image: Array) -> Array:
    image = image.copy()
    image[len(image) // 6 :][: len(image) // 8] = 0
    return image


def as_export(image: Array) -> Array:
    """RGB, within a black margin, with a caption and a crosshair."""
    picture, middle = Image.fromarray(np.pad(image, MARGIN)).convert("RGB"), len(image) // 2 + MARGIN
    draw = ImageDraw.Draw(picture)
    draw.text((MARGIN, picture.height - MARGIN + 8), "Angio Retina  OD  Signal 8/10", "white", font_size=16)
    draw.line((MARGIN, middle, picture.width - MARGIN, middle), "lime")
    draw.line((middle, MARGIN, middle, picture.height - MARGIN), "red")
    return np.asarray(picture)


def resized(image: Array, pixels: int) -> Array:
    return np.asarray(Image.fromarray(image).resize((pixels, pixels), Image.Resampling.BICUBIC))


def _bytes(image: Array) -> Array:
    return np.asarray(np.rint(image).clip(0, 255), np.uint8)


RESIZED = {f"Exported at {n:,} pixels": partial(resized, pixels=n) for n in (304, 512, 1024)}
FAULTS: dict[str, Callable[[Array], Array]] = {
    "Noise of 25 grey levels": partial(with_noise, grey_levels=25),
    "Half the signal, noise of 12": partial(with_noise, grey_levels=12, gain=0.5),
    "Half the signal, noise of 25": partial(with_noise, grey_levels=25, gain=0.5),
    "Speckle of 30%": with_speckle,
    "Gamma 0.6": partial(with_curve, gamma=0.6),
    "Gamma 1.6": partial(with_curve, gamma=1.6),
    "Twice as bright, clipped": partial(with_curve, gain=2),
    "Three times as bright, clipped": partial(with_curve, gain=3),
    "JPEG of quality 60": as_jpeg,
    "A floater that leaves 50%": partial(with_floater, gain=0.5),
    "A floater that leaves 20%": partial(with_floater, gain=0.2),
    "Motion lines": with_motion_lines,
    "A blink": with_blink,
    "Margin, caption and crosshair": as_export,
    **RESIZED,
}
