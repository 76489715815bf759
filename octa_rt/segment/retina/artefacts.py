"""What in an en-face picture is no angiogram: margins, captions, logos, blinks, drawn lines and motion lines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array

_FLAT = 0.012
"""Values within this share of the picture's range count as equal. It is 3 grey levels, which JPEG may add."""
_BLANK_SHARE, _CAPTION_SHARE = 0.93, 0.4
"""So much of a row has one value if it is blank, and of a strip of rows if it is text on a plain ground."""
_TALLEST_CAPTION = 0.2
"""As a share of the picture."""
_LEAST_ANGIOGRAM, _DRAWING = 0.1, 0.5
"""A picture is a drawing, and taken whole, if under the first share is left or the second of that has one value."""
_PLAIN_UM, _LETTER_UM = 45.0, 300.0
"""A square of one value with the first side is no speckle. Letters and lines on it are thinner than the second."""
_PANEL_UM2, _PANEL_FILL = 100_000.0, 0.9
"""A panel, as under a logo, has at least this area. It fills this share of its bounding box, or is a black corner."""
_CLIPPED_SHARE = 0.03
"""If more of the angiogram is black, the display has clipped it, and a black area may be lost perfusion."""
_LINE_REACH_UM = 300.0
"""A row is compared with those within this distance, so a band up to as wide stands out."""
_LINE_CONTRAST, _LINE_DEVIATIONS = 0.1, 4.0
"""A line differs from its neighbours by this share of the range, and by this many of the rows' usual deviations."""
_ALL_ALONG = 0.8
"""It does so in this share of its length, whereas a vessel wanders in and out of a row."""
_MOST_LINES = 0.2
"""If a greater share of the rows stands out, they are the picture's pattern."""
_BLINK, _BLINK_EDGE = 0.45, 1.6
"""In a blink, even the brightest pixels have under this share of their usual value. It begins with this step."""


@dataclass(frozen=True)
class Artefacts:
    """Each is (y, x) bool."""

    overlays: Array
    """Margins, captions and panels, and whatever had no value in the file."""

    stripes: Array
    """Whole rows or columns within the angiogram: blinks, motion lines and crosshairs."""

    @property
    def known(self) -> Array:
        return np.asarray(~(self.overlays | self.stripes))


def find_artefacts(
    image: Array, known: Array, pixel_um: Sequence[float], trusted: Array | None = None
) -> Artefacts:
    """Of a (y, x) picture as it was exported. Only its `known` pixels have values. The `trusted` ones are spared."""
    nothing = np.zeros_like(known)
    low, high = np.percentile(image[known], (0.1, 99.9)) if known.any() else (0, 0)
    if high <= low:
        return Artefacts(~known, nothing)
    image = np.where(known, (image - low) / (high - low), np.nan).astype(np.float32)
    rows, columns = (np.ones(n, bool) for n in image.shape)
    for _ in range(2):  # A caption under a margin is blank only once that is gone.
        rows[rows] = ~_plain_rows(image[rows][:, columns])
        columns[columns] = ~_plain_rows(image[rows][:, columns].T)
        if rows.mean() * columns.mean() < _LEAST_ANGIOGRAM:
            return Artefacts(~known, nothing)
    kept = np.ix_(rows, columns)
    overlays = ~known
    overlays[kept] |= _panels(image[kept], pixel_um)
    inside = np.where(overlays, np.nan, image)[kept]
    rows[rows], columns[columns] = ~_odd_rows(inside, pixel_um[0]), ~_odd_rows(inside.T, pixel_um[1])
    overlays |= ~np.outer(_between(rows), _between(columns))
    stripes = ~np.outer(rows, columns)
    left = image[~(overlays | stripes)]
    if (
        len(left) < _LEAST_ANGIOGRAM * image.size
        or np.mean(np.abs(left - np.median(left)) < _FLAT) > _DRAWING
    ):
        return Artefacts(~known, nothing)
    if trusted is not None:
        overlays, stripes = overlays & ~(trusted & known), stripes & ~trusted
    return Artefacts(overlays, stripes & ~overlays)


def bridged(image: Array, known: Array) -> Array:
    """`image` with its surroundings mirrored into what is not `known`, so that the networks see no edge there."""
    from scipy import ndimage

    if known.all() or not known.any():
        return image
    nearest = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)[:, ~known]
    mirrored = (2 * nearest - np.nonzero(~known)).clip(0, np.subtract(known.shape, 1)[:, None])
    filled = image.copy()
    filled[~known] = image[tuple(np.where(known[tuple(mirrored)], mirrored, nearest))]
    return filled


def _between(kept: Array) -> Array:
    """From the first True to the last."""
    return np.asarray(np.maximum.accumulate(kept) & np.maximum.accumulate(kept[::-1])[::-1])


def _runs(rows: Array) -> list[slice]:
    edges = np.flatnonzero(np.diff(rows, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2)]


def _quantiles(image: Array, *shares: float) -> Array:
    """(share, y): of each row's values that are not NaN. NaN if it has none."""
    places = np.multiply.outer(np.count_nonzero(image == image, axis=1) - 1, shares).clip(0).astype(int)
    return np.take_along_axis(np.sort(image), places, axis=1).T


def _plain_rows(image: Array) -> Array:
    """The rows of one value, and the strips of text next to them."""
    if not image.size:
        return np.ones(len(image), bool)
    (level,) = _quantiles(image, 0.5)
    differs = np.abs(image - level[:, None]) > _FLAT
    blank = differs.sum(axis=1) <= (1 - _BLANK_SHARE) * np.count_nonzero(image == image, axis=1)
    plain = blank.copy()
    for run in _runs(~blank):
        if run.stop - run.start < _TALLEST_CAPTION * len(image):
            grounds = [level[row] for row in (run.start - 1, run.stop) if 0 <= row < len(image)]
            shares = [np.mean(~(np.abs(image[run] - ground) > 4 * _FLAT)) for ground in grounds]
            plain[run] = max(shares, default=0) > _CAPTION_SHARE
    return np.asarray(plain)


def _panels(image: Array, pixel_um: Sequence[float]) -> Array:
    """Plain rectangles with what is drawn on them, and black areas at the edge. The FAZ is neither."""
    from scipy import ndimage

    square, letter = (
        [2 * max(round(um / step / 2), 1) + 1 for step in pixel_um] for um in (_PLAIN_UM, _LETTER_UM)
    )
    values, found = np.nan_to_num(image, nan=-1), np.zeros(image.shape, bool)
    flat = ndimage.maximum_filter(values, square) - ndimage.minimum_filter(values, square) <= _FLAT
    if not (flat := flat & (values > -1)).any():
        return found
    flat = ndimage.maximum_filter(flat, square)
    closed = ndimage.minimum_filter(ndimage.maximum_filter(flat, letter), letter)
    areas, _ = ndimage.label(ndimage.binary_fill_holes(closed))
    speckled = np.sort(image[areas == 0])
    for number, box in enumerate(ndimage.find_objects(areas), 1):
        area = areas[box] == number
        if area.sum() * np.prod(pixel_um) < _PANEL_UM2:
            continue
        level = np.median(values[box][area & flat[box]])
        alike = np.ptp(np.searchsorted(speckled, [level - _FLAT / 3, level + _FLAT / 3]))
        at_edge = any(side.start == 0 or side.stop == n for side, n in zip(box, image.shape, strict=True))
        if area.mean() > _PANEL_FILL and not (
            level < 0.5 and areas[tuple(n // 2 for n in image.shape)] == number
        ):
            found[box] = True
        elif at_edge and level < _FLAT and alike < _CLIPPED_SHARE * len(speckled):
            found[box] |= area
    return found


def _odd_rows(image: Array, step_um: float) -> Array:
    """The rows that are brighter or darker than their neighbours all along, and those of blinks."""
    from scipy import ndimage

    _, _, high, top = levels = _quantiles(image, 0.2, 0.5, 0.8, 0.98)
    levels[:] = np.where(np.isnan(levels), np.nanmedian(levels, axis=1, keepdims=True), levels)
    window = 2 * round(_LINE_REACH_UM / step_um) + 1
    excess = levels - ndimage.median_filter(levels, (1, window), mode="mirror")
    least = max(_LINE_CONTRAST, _LINE_DEVIATIONS * 1.4826 * np.median(np.abs(excess[1])))
    lines = (np.minimum(excess[0], excess[1]) > least) | (np.maximum(excess[1], excess[2]) < -1.5 * least)
    for run in _runs(lines):
        around = [row for row in (run.start - 2, run.stop + 1) if 0 <= row < len(image)]
        jumps = (image[run] - image[around].sum(axis=0) / max(len(around), 1)) * np.sign(excess[1, run, None])
        lines[run] = _quantiles(jumps, 1 - _ALL_ALONG)[0] > least / 2
    # Resampling spreads a line into the rows beside it.
    lines = ndimage.binary_dilation(lines, mask=np.abs(excess[:2]).min(axis=0) > least / 2)
    lines &= lines.mean() < _MOST_LINES
    lines[[0, -1]] &= lines[
        [1, -2]
    ]  # Many scanners dim their outermost A-lines, which still show the vessels.
    edge = max(round(45 / step_um), 2)
    for run in _runs(top < _BLINK * np.percentile(top, 75)):
        beside = [high[row] for row in (run.start - edge, run.stop + edge - 1) if 0 <= row < len(image)]
        lines[run] |= min(beside, default=0) > _BLINK_EDGE * np.median(high[run])
    return np.asarray(lines)
