"""What a header says about how its values are shown: which end is white, or a palette."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.io.layout import spread_rows
from octa_rt.io.masks import is_mostly_vessel

# Vessels stretch a histogram towards the bright end: past the median, by at least this multiple of the dark side.
_CLEAR_SKEW = 2.0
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
    sample = spread_rows(data)
    sample = sample[np.isfinite(sample)].astype(float)
    low, high = np.fmin.reduce(data, axis=None), np.fmax.reduce(data, axis=None)
    between = sample[(sample > low) & (sample < high)]
    if low == 0 and not between.size:
        return np.asarray(high - data) if is_mostly_vessel(data != 0) else None
    if shading.kind == "reordered" or 2 * np.count_nonzero(sample == low) >= sample.size:
        return None
    if between.size and 2 * np.count_nonzero(sample == high) < sample.size:
        dark, middle, bright = np.quantile(between, [0.01, 0.5, 0.99])
        if bright - middle > _CLEAR_SKEW * (middle - dark):
            return None
    return np.asarray(data.dtype.type(low + high if shading.white is None else shading.white) - data)
