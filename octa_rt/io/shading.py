"""What a header says about how its values are shown: which end is white, or a palette."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.io.layout import spread_rows
from octa_rt.io.masks import is_mostly_vessel

# Vessels stretch a histogram's bright side, to 1.3 times the dark side or more even in decibels. To count, it must pass
# the first figure by the second over the root of the sample's size, which chance hardly does.
_CLEAR_SKEW, _SKEW_BY_CHANCE = 1.1, 10.0
_SPECKLE_PIXELS = 5
# A colour map such as "Fire" has many colours, and hardly ever moves by more than this share of white at once.
_FEWEST_MAP_COLOURS, _LARGEST_MAP_STEP = 64, 0.1


@dataclass(frozen=True)
class Shading:
    kind: Literal["plain", "inverted", "reordered", "colours"] = "plain"
    """
    inverted   the lowest value is shown as white
    reordered  the values are the greys of a palette whose first entry is not black
    colours    the values number unrelated colours, so they are labels and no brightness
    """

    white: float | None = None
    """The sum of a value and its inverse. None where the type has no fixed range."""


def inverted_bits(bits: int, kind: str) -> Shading:
    """For `bits` of the NumPy `kind` of number."""
    return Shading("inverted", {"f": None, "i": -1}.get(kind, 2**bits - 1))


def read_palette(colours: Array) -> tuple[Array | None, Shading]:
    """For (entry, 3) `colours`: each entry's value, or None where the entry's number is the value."""
    if len(colours) <= 256:  # TIFF and DICOM keep 8-bit colours in the upper half of 16 bits.
        colours = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    greys, is_grey = colours[:, 0], (colours == colours[:, :1]).all(axis=1)
    if is_grey.all():
        if len(greys) >= 256 and np.array_equal(greys[::-1], np.arange(len(greys))):
            return None, Shading("inverted", len(greys) - 1)
        return greys, Shading("reordered" if greys[0] else "plain")
    steps = np.abs(np.diff(colours.astype(int), axis=0, prepend=colours[:1])).max(axis=1)
    is_colour_map = (
        len(np.unique(colours[~is_grey], axis=0)) >= _FEWEST_MAP_COLOURS
        and np.quantile(steps, 0.98) <= _LARGEST_MAP_STEP * colours.max()
        and colours[0].sum() <= 1.5 * colours[-1].sum()  # It does not run from light to dark.
    )
    return None, Shading("plain" if is_colour_map else "colours")


def inverse_if_meant(data: Array, shading: Shading) -> Array | None:
    """The inverse of the (z, y, x) `data`, if that is the picture which has bright vessels.

    ImageJ marks a picture as inverted to show it dark on white, and leaves its values alone. So the values are kept
    where they are those of a mask, or plainly those of a few bright vessels.
    """
    if shading.kind not in ("inverted", "reordered"):
        return None
    if data.dtype == bool:
        return ~data if is_mostly_vessel(data) else None
    sample = spread_rows(data).astype(float)
    low, high = np.fmin.reduce(data, axis=None), np.fmax.reduce(data, axis=None)
    between = np.where((sample > low) & (sample < high), sample, np.nan)  # Without padding and saturation.
    if low == 0 and np.isnan(between).all():
        return np.asarray(high - data) if is_mostly_vessel(data != 0) else None
    if shading.kind == "reordered" or np.mean(sample == low) >= 0.5:
        return None
    if np.mean(sample == high) < 0.5 and _has_bright_vessels(between.reshape(-1, between.shape[2])):
        return None
    return np.asarray(data.dtype.type(low + high if shading.white is None else shading.white) - data)


def _has_bright_vessels(rows: Array) -> bool:
    """Whether what stands out from its row is bright, once speckle is averaged away. NaN is left out."""
    runs = rows.shape[1] // _SPECKLE_PIXELS
    means = rows[:, : runs * _SPECKLE_PIXELS].reshape(len(rows), runs, _SPECKLE_PIXELS).mean(axis=2)
    means = means[~np.isnan(means).all(axis=1)]
    if not means.size:
        return False
    offsets = means - np.nanmedian(means, axis=1, keepdims=True)
    dark, bright = np.nanquantile(offsets, [0.01, 0.99])
    return bool(bright > -dark * (_CLEAR_SKEW + _SKEW_BY_CHANCE / np.isfinite(offsets).sum() ** 0.5))
