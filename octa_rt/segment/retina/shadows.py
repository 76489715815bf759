"""Tell the shadow of a floater from retina without flow.

Both are dark. But a shadow dims the large vessels under it too, whereas they cross unperfused retina as bright as ever.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.segment.retina.brightness import bed_level

_LEVEL_UM, _FLOOR_UM = 75.0, 35.0
"""The sigmas over which the capillary bed's brightness is taken, and that of the FAZ, which can be small."""
_DARK, _PENUMBRA, _PENUMBRA_UM = 0.5, 0.8, 150.0
"""An area is dark under the first share of the usual level. Its shadow reaches on to the second, at most this far."""
_SMALLEST_UM2, _NOTABLE_UM2 = 80_000.0, 300_000.0
"""Smaller dark areas are the spaces between capillaries. One of the second size is worth a warning."""
_SEEN_THROUGH, _EMPTIED = 0.8, 0.4
"""Shares of the usual vessel density. Over the first a shadow does no harm, and under the second it would do much."""
_MOST_GAIN = 12.0
"""By which a dark area is brightened to look for its large vessels."""
_DIM, _BRIGHT, _LEAST_VESSELS = 0.5, 0.65, 0.012
"""A large vessel is dim or bright at these shares of the usual brightness, and counts if it covers this share."""
_RIM_UM, _FOVEA_UM = 45.0, 700.0
"""The width of a dark area's rim. The FAZ is a dark spot this near the centre, with no large vessel as near."""
_DARKER_THAN_FAZ, _FAZ_NOISE = 0.55, 0.04
"""No retina has less signal than the FAZ. That tells only where the display has left it this much above black."""


def find_shadows(
    image: Array,
    known: Array,
    vessels: Array,
    pixel_um: Sequence[float],
    large_vessels: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """The shadows in a (y, x) image from 0 to 1, and the large dark areas that may be either.

    `vessels` is its mask with capillaries, and `large_vessels` segments an image.
    """
    from scipy import ndimage

    def blurred(values: Array, um: float) -> Array:
        return np.asarray(ndimage.gaussian_filter(values, np.divide(um, pixel_um), truncate=2.5))

    shadows, doubtful = np.zeros((2, *image.shape), bool)
    capped = np.minimum(image, np.float32(bed_level(image, known)))
    level, pixel_um2 = blurred(capped, _LEVEL_UM), math.prod(pixel_um)
    usual = np.percentile(level[known], 70)
    areas, _ = ndimage.label((level < _DARK * usual) & known)
    numbers = np.flatnonzero(np.bincount(areas.ravel())[1:] * pixel_um2 > _SMALLEST_UM2) + 1
    if not len(numbers):
        return shadows, doubtful
    lit, peaks = known & (level > _PENUMBRA * usual), ndimage.maximum_filter(image, 3)
    large = large_vessels((image * usual / np.clip(level, usual / _MOST_GAIN, usual)).clip(0, 1))
    brightness = np.median(peaks[large & lit]) if (large & lit).any() else 1
    y, x = (
        (np.arange(n) - at.mean()) * um
        for n, at, um in zip(image.shape, known.nonzero(), pixel_um, strict=True)
    )
    off_centre = np.square(np.hypot(y[:, None], x) / _FOVEA_UM)
    row, column = np.unravel_index((level / usual + off_centre / 2).argmin(), image.shape)
    from_faz, floor = np.hypot(y[:, None] - y[row], x - x[column]), blurred(capped, _FLOOR_UM)
    faz_level = floor[from_faz < 2 * _LEVEL_UM].min()
    # Brightened, the capillaries at a dark area's rim and around the FAZ look like large vessels too.
    inside = ndimage.minimum_filter(areas > 0, [2 * round(_RIM_UM / step) + 1 for step in pixel_um])
    telling = large & inside & (from_faz > _FOVEA_UM)
    for number in numbers:
        area = areas == number
        if (left := vessels[area].mean() / max(vessels[lit].mean(), 1e-9)) > _SEEN_THROUGH:
            continue
        dim = np.mean((telling & (peaks < _DIM * brightness))[area])
        bright = np.mean((large & (peaks > _BRIGHT * brightness))[area])
        too_dark = faz_level > _FAZ_NOISE and np.median(floor[area]) < _DARKER_THAN_FAZ * faz_level
        if dim > max(_LEAST_VESSELS, bright) or (too_dark and bright < _LEAST_VESSELS):
            shadows |= area
        elif bright < _LEAST_VESSELS and left < _EMPTIED and not area[row, column]:
            doubtful |= area & (area.sum() * pixel_um2 > _NOTABLE_UM2)
    if shadows.any():
        near = ndimage.distance_transform_edt(~shadows, pixel_um) < _PENUMBRA_UM
        shadows = ndimage.binary_fill_holes(ndimage.binary_propagation(shadows, mask=near & ~lit)) & known
    return shadows, doubtful
