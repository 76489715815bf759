"""Bring en-face images and depth slices to the brightness that the networks were trained on."""

from collections.abc import Sequence

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.segment.retina.orientation import Turn

_NOISE, _CAPILLARY_BED = 0.08, 0.26
"""Their usual brightness in the training images, on the scale from black to white."""
_SHADING_UM = 45.0
"""The sigma over which brightness counts as shading: wider than the gaps between capillaries."""
_DISPLAY_PERCENTILES = (0.5, 99.5)
"""Black and white leave out the few pixels that would otherwise decide them."""
_BED = 0.33
"""The brightness that a gamma gives to the capillary bed. It is that of a well exposed scan."""
_BED_TILE, _BED_PERCENTILE = 16, 70
"""The bed is read from the brighter tiles of this many pixels, so that lost perfusion and shadows do not set it."""
_GAMMAS = (0.5, 3.0)
"""The least and the most. A smaller one would lift the noise of an image that has no capillaries."""
_MOST_SLICE_GAIN = 2
"""The paper's fixed factor. Any more would turn a slice of noise into vessels."""
_FEW_PEAKS = 0.002
"""A slice with peaks in fewer than about this share of its A-lines has no vessels to judge by, and is left alone."""
_LATERAL_GAINS = (0.7, 2.0)
"""The least and the most: enough for shading, and too little to fill an avascular zone."""


def display_range(image: Array) -> tuple[float, float]:
    """The values of an en-face image that become black and white."""
    black, white = np.percentile(image, _DISPLAY_PERCENTILES)
    if white <= black:  # Vessels cover next to nothing.
        white = image.max()
    return float(black), float(white if white > black else black + 1)


def stretched(image: Array, where: Array | None = None) -> Array:
    """An en-face image as float32 between 0 and 1, which undoes a gain and an offset. `where` sets the scale."""
    black, white = display_range(image if where is None else image[where])
    return np.clip((image.astype(np.float32) - black) / np.float32(white - black), 0, 1)


def bed_level(image: Array, where: Array | None = None) -> float:
    """The median brightness of the well perfused parts of an en-face image."""
    upright = Turn.picked_by(image)  # The tiles cannot always lie in the very middle.
    rows, columns = (n // _BED_TILE for n in upright.of(image).shape)

    def tiles(values: Array) -> Array:
        y, x = (n % _BED_TILE // 2 for n in upright.of(values).shape)
        whole = upright.of(values)[y : y + rows * _BED_TILE, x : x + columns * _BED_TILE]
        return whole.reshape(rows, _BED_TILE, columns, _BED_TILE).swapaxes(1, 2).reshape(-1, _BED_TILE**2)

    seen = tiles(image) if where is None else tiles(image)[tiles(where).all(axis=1)]
    if not len(seen):
        return float(np.median(image if where is None else image[where]))
    return float(np.percentile(np.sort(seen)[:, _BED_TILE**2 // 2], _BED_PERCENTILE))


def normalised(image: Array, where: Array | None = None, least_gamma: float = _GAMMAS[0]) -> Array:
    """Like `stretched`, and with the gamma that undoes a display curve."""
    image = stretched(image, where)
    gamma = np.log(_BED) / np.log(np.clip(bed_level(image, where), 1e-3, 0.999))
    return np.asarray(image ** np.float32(np.clip(gamma, least_gamma, _GAMMAS[1])))


def slice_gains(slices: Array) -> Array:
    """For each of the (slice, y, x) slices, the factor that makes its vessels as bright as most slices' are."""
    from scipy import ndimage

    sample = np.pad(slices[:, ::2, ::2], ((1, 1), (0, 0), (0, 0)))
    peaks = (sample[1:-1] > sample[:-2]) & (sample[1:-1] >= sample[2:]) & (sample[1:-1] > _NOISE)
    logs = np.log(sample[1:-1], out=np.zeros(peaks.shape, np.float32), where=peaks)
    counts, sums = (ndimage.gaussian_filter1d(values.sum((1, 2), float), 2) for values in (peaks, logs))
    excess = (sums - counts * sums.sum() / max(counts.sum(), 1)) / (counts + _FEW_PEAKS * peaks[0].size)
    return np.asarray(np.exp(-excess).clip(1, _MOST_SLICE_GAIN), np.float32)


def lateral_gains(projection: Array, pixel_um: Sequence[float]) -> Array:
    """For each A-line, the factor that evens out the brightness around it in the normalised `projection`.

    A slice lacks the context by which the network tells a shaded part of an en-face image from an empty one.
    """
    from scipy import ndimage

    around = ndimage.gaussian_filter(projection, [_SHADING_UM / step for step in pixel_um])
    return np.asarray(np.clip(_CAPILLARY_BED / np.maximum(around, _NOISE), *_LATERAL_GAINS), np.float32)
