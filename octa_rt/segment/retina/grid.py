"""The grid on which a single en-face image is segmented and measured, whatever size it was exported at."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from octa_rt.core.arrays import Array

_SMALL_FIELD_UM = 3800.0
"""Between the fields of 3 and 4.5 mm that scanners offer."""
_FINE_UM, _COARSE_UM = 3000 / 304, 6000 / 400
"""The pixels of small and of large fields. Scanners sample them about so, and an export's finer ones add nothing."""
_CLOSE_ENOUGH = 0.02
"""An image within this share of the grid's size keeps its pixels, since resampling would change it more."""
_SHARPENING, _MOST_SHARPENING = 0.8, 0.25
"""The weight of a pixel's neighbours, for the share of the grid's pixels that an image lacks along an axis. It was set
so that ROSSA's training images and simulated ones keep their length when they are shrunk with any usual filter."""


def measuring_shape(known: Array, pixel_um: Sequence[float]) -> tuple[int, ...]:
    """The (y, x) size of the grid for a whole picture, whose angiogram lies where `known` is True."""
    field_um = max(np.ptp(np.flatnonzero(known.any(axis=1 - n))) * pixel_um[n] for n in range(2))
    factors = np.divide(pixel_um, _FINE_UM if field_um < _SMALL_FIELD_UM else _COARSE_UM)
    if (np.abs(factors - 1) <= _CLOSE_ENOUGH).all():
        return known.shape
    return tuple(round(n * factor) for n, factor in zip(known.shape, factors, strict=True))


def regridded(image: Array, shape: Sequence[int], part: Sequence[float] | None = None) -> Array:
    """A (y, x) image on a grid of `shape`. A pixel of a bool image is True if most of it was.

    The new grid fills the image, or the `part` of it that is given as the shares (top, left, bottom, right).
    Grey values are taken at the pixels' centres, as a scanner takes them. Means would blur capillaries together.
    """
    if part is None and image.shape == tuple(shape):
        return image
    top, left, bottom, right = np.multiply(part or (0, 0, 1, 1), image.shape * 2).tolist()
    picture, box = Image.fromarray(image.astype(np.float32)), (left, top, right, bottom)
    if image.dtype == bool:
        return np.asarray(picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR, box)) > 0.5
    # The middle one of three finer pixels is at the centre.
    n = 3 if bottom - top > shape[0] + 0.5 or right - left > shape[1] + 0.5 else 1
    values = np.asarray(picture.resize((n * shape[1], n * shape[0]), Image.Resampling.LANCZOS, box))
    return values[n // 2 :: n, n // 2 :: n].copy()


def sharpened(image: Array, shape: Sequence[int]) -> Array:
    """Like `regridded`, and with the fine contrast that a coarser `image` has lost, without which capillaries merge."""
    from scipy import ndimage

    for axis, (pixels, wanted) in enumerate(zip(image.shape, shape, strict=True)):
        if (weight := min(_SHARPENING * (1 - pixels / wanted), _MOST_SHARPENING)) > 0:
            image = ndimage.convolve1d(image, [-weight, 1 + 2 * weight, -weight], axis, np.float32)
    return regridded(image, shape)


def with_changes(mask: Array, before: Array, after: Array) -> Array:
    """`mask` with the edits that made `after` of `before`, which show it on another grid."""
    if mask.shape == after.shape:
        return after
    edited = regridded((before != after).astype(np.float32), mask.shape) > 0.1
    return np.where(edited, regridded(after, mask.shape), mask)


def same_share(likelihood: Array, where: Array, share: float) -> Array:
    """The likeliest `share` of the pixels in `where`. A mask keeps its density on another grid this way."""
    if not share or not where.any():
        return np.zeros_like(where)
    return np.asarray(where & (likelihood >= np.quantile(likelihood[where], 1 - share)))
