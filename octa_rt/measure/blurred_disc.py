"""The level profile that a scanner makes of a round vessel, and how well it fits a measured one."""

import math

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import inline, vector_kernel

PARAMETERS = 6
"""In this order: the logarithms of the radius in µm and of the blur's variance in µm², along the profile and
across it; the share of the signal that is lost from the axis to the wall; the haze, as a multiple of the focused
light; and the gain, which is the rise in the natural logarithm of the intensity for one unit of brightness."""

_TAIL = 0.5
"""The signal under a vessel, as a share of its own. The blur across the profile makes up for other shares."""
_HAZE_UM = 5.0
"""The standard deviation of the light that the tissue scatters out of the focus."""
_SLICES = 6
"""Each half of the disc is cut into this many upright slices, which are thinnest at the wall."""
_MOST_CONTRAST = 12.0
"""No vessel is more than e¹² times, or about 100 dB, brighter than its background."""
_NUDGE = 0.01
"""The step of the numerical derivatives."""
_CDF_REACH, _CDF_STEPS = 6, 128
"""The table of `_cdf` spans this many sigmas each way, with this many entries for each."""
_CDF = np.array(
    [
        (1 + math.erf((i / _CDF_STEPS - _CDF_REACH) / 2**0.5)) / 2
        for i in range(2 * _CDF_REACH * _CDF_STEPS + 2)
    ]
)
_COSINES, _SINES = (f(np.linspace(0, np.pi / 2, _SLICES + 1)) for f in (np.cos, np.sin))


@inline
def _cdf(x: float) -> float:
    """The normal distribution function, from a table, which is several times faster than `erf`."""
    place = (min(max(x, -_CDF_REACH), _CDF_REACH) + _CDF_REACH) * _CDF_STEPS
    low = np.uint64(place)
    return _CDF[low] + (place - low) * (_CDF[low + np.uint64(1)] - _CDF[low])  # type: ignore[no-any-return]


@inline
def _add_box(profile: Array, distance: Array, half_width: float, variance: float, height: float) -> float:
    """Add a blurred box to `profile`, and return the box's value on the axis."""
    inverse = 1 / math.sqrt(variance)
    for k in range(len(profile)):
        profile[k] += height * (
            _cdf((distance[k] + half_width) * inverse) - _cdf((distance[k] - half_width) * inverse)
        )
    return height * (2 * _cdf(half_width * inverse) - 1)


@vector_kernel
def disc_profile(parameters: Array, distance: Array, height: float, profile: Array) -> None:
    """Fill the (bins,) `profile` at the (bins,) `distance` in µm: 1 on the axis, and 0 far from the vessel.

    `height` is the measured profile's, which gives its contrast. The blur across the profile weighs each
    slice of the disc by its chord, and the weights are a stack of boxes that the blur along the profile smooths.
    """
    radius, along, across = math.exp(parameters[0]), math.exp(parameters[1]), math.exp(parameters[2])
    wall_loss, haze, gain = parameters[3], parameters[4], parameters[5]
    profile[:] = 0
    hazy = along + _HAZE_UM**2
    side = math.sqrt(math.pi) / 2 * radius  # Haze is too wide to tell a disc from a square of its area.
    peak = _add_box(profile, distance, side, hazy, haze * (2 * _cdf(side / math.sqrt(hazy)) - 1))
    outer, below = radius, 0.0
    for k in range(_SLICES + 1):
        x, chord = radius * _COSINES[k], radius * _SINES[k] + 1e-9
        lumen = 2 * _cdf(chord / math.sqrt(across)) - 1
        off_axis = (x * x + 1 / (1 / across + 3 / chord**2)) / radius**2
        weight = lumen * (1 - wall_loss * off_axis) + _TAIL * (1 - lumen) / 2
        peak += _add_box(profile, distance, (x + outer) / 2, along + (outer - x) ** 2 / 12, weight - below)
        outer, below = x, weight
    contrast = math.expm1(min(max(gain * height, 0.0), _MOST_CONTRAST))
    for k in range(len(profile)):
        profile[k] = max(profile[k] / peak, 0.0)
        if contrast > 1e-6:
            profile[k] = math.log1p(contrast * profile[k]) / math.log1p(contrast)


@vector_kernel
def compare_profiles(
    free: int, parameters: Array, distance: Array, brightness: Array, weights: Array, heights: Array
) -> tuple[Array, Array, Array]:
    """Fit each profile's height and background by weighted least squares, and linearise the rest of the fit.

    `parameters` is (n, PARAMETERS), `heights` (n,) are those of the last fit, and the others are (n, bins).
    Returns the (n, free + 1, free + 1) weighted products among the derivatives by the first `free` parameters and,
    last, the residual; the (n,) new heights; and the (n, bins) fitted brightness.
    """
    count, bins = distance.shape
    products, fitted = np.zeros((count, free + 1, free + 1)), np.zeros((count, bins))
    found, nudged = np.zeros(count), np.empty(PARAMETERS)
    shape, columns = np.empty(bins), np.empty((free + 1, bins))
    for i in range(count):
        weight = weights[i]
        disc_profile(parameters[i], distance[i], heights[i], shape)
        for j in range(free):
            for k in range(PARAMETERS):
                nudged[k] = parameters[i, k] + _NUDGE * (k == j)
            disc_profile(nudged, distance[i], heights[i], columns[j])
            for k in range(bins):
                columns[j, k] = (columns[j, k] - shape[k]) / _NUDGE
        for k in range(bins):
            columns[free, k] = brightness[i, k]
        _centre(shape, weight)
        for j in range(free + 1):
            _centre(columns[j], weight)
            found[i] = _dot(columns[j], shape, weight) / (_dot(shape, shape, weight) + 1e-12)
            for k in range(bins):
                columns[j, k] -= found[i] * shape[k]
        found[i] = max(found[i], 0.0)
        for k in range(bins):
            fitted[i, k] = brightness[i, k] - columns[free, k]
        for j in range(free + 1):
            for k in range(j + 1):
                scale = (found[i] if j < free else 1.0) * (found[i] if k < free else 1.0)
                products[i, j, k] = products[i, k, j] = scale * _dot(columns[j], columns[k], weight)
    return products, found, fitted


@inline
def _dot(a: Array, b: Array, weight: Array) -> float:
    """The weighted sum of the products of two (bins,) profiles."""
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k] * weight[k]
    return total


@inline
def _centre(values: Array, weight: Array) -> None:
    """Subtract its weighted mean from a (bins,) profile, in place."""
    total = weights = 0.0
    for k in range(len(values)):
        total, weights = total + values[k] * weight[k], weights + weight[k]
    for k in range(len(values)):
        values[k] -= total / (weights + 1e-12)
