"""Flow deficits in an en-face image of the choriocapillaris, whose vessels are too close to be told apart."""

import math
from collections.abc import Sequence

import numpy as np

from octa_rt.core.arrays import Array

_INTERCAPILLARY_UM = 24.0
"""The normal distance between its capillaries. A dark spot of a smaller diameter is no deficit."""
_WINDOW_RADIUS_UM = 2 * _INTERCAPILLARY_UM
_K, _R, _P, _Q = 0.25, 0.5, 2.0, 10.0
"""Phansalkar's constants, at ImageJ's defaults."""


def find_flow(image: Array, analysed: Array, pixel_um: Sequence[float]) -> Array:
    """(y, x) True except in the flow deficits, by Phansalkar's local threshold on an image from 0 to 1."""
    from scipy import ndimage

    y, x = (np.arange(-(n := max(int(_WINDOW_RADIUS_UM / step), 1)), n + 1) * step for step in pixel_um)
    disc = (np.hypot(y[:, None], x) <= max(_WINDOW_RADIUS_UM, *pixel_um)).astype(float)
    count, total, squares = (ndimage.correlate(analysed * image.astype(float) ** n, disc) for n in range(3))
    mean = total / np.maximum(count, 1)
    deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
    dark = analysed & (image <= mean * (1 + _P * np.exp(-_Q * mean) + _K * (deviation / _R - 1)))
    spots, _ = ndimage.label(dark, np.ones((3, 3)))
    is_deficit = np.bincount(spots.ravel()) * math.prod(pixel_um) >= math.pi * (_INTERCAPILLARY_UM / 2) ** 2
    return np.asarray(analysed & ~(dark & is_deficit[spots]))
