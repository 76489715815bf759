"""2D Gaussian fits to an image's sections across vessels (Stefan and Lee 2020)."""

import math
from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import inline, vector_kernel
from octa_rt.core.job import Job
from octa_rt.core.prefetch import prefetch
from octa_rt.graph.lumen import section_axes
from octa_rt.skeleton.orientation import flattened

SAMPLES = 11
"""Along each side of a section. Its size follows the vessel's, so that none is too wide for it."""

MIN_R2 = 0.8
"""A fit passes above this, as in the paper."""

_MIDDLE = SAMPLES // 2
_PADDED = 16
"""`SAMPLES`, rounded up to whole vectors."""
_GRID = np.indices((SAMPLES, SAMPLES), float).reshape(2, -1) - _MIDDLE
_FWHM_PER_SIGMA = 2 * math.sqrt(2 * math.log(2))
_MIN_SIGMA, _MAX_SIGMA = 0.4, 2.0 * _MIDDLE
"""In samples. A narrower Gaussian is one bright sample, and a wider one is flat over the section."""
_SECTION_RADII = 1.7
"""A section reaches this far and a voxel more from the axis, so that its rim is background."""
_MOST_OFF_CENTRE = 0.6 * _MIDDLE
"""In samples. A peak that is further from the middle lies outside the wall, and is another vessel's."""
_FIRST_SIGMA, _FIRST_HEIGHT, _FIRST_OFFSET = 1.8, 1.2, -0.17
"""The start of a fit: a usual vessel's width in samples, its height over the middle's excess over the section's
mean, and the offset, as a share of the height, that gives such a Gaussian a mean of 0."""
_MOST_STEPS, _CONVERGED = 30, 1e-5
"""A fit ends when a step explains less than this share of the variance, or else after this many steps."""


@dataclass(frozen=True)
class Fits:
    fwhm_um: Array
    """Of the round Gaussian with the same area at half maximum. NaN where the fit does not pass."""

    r2: Array
    """0 where there is no peak near the middle."""

    brightness: Array
    """The mean of the section's middle."""

    background: Array
    """The mean of its rim."""


def fit_gaussians(
    image: Array, spacing: Array, points: Array, tangents: Array, radius: Array, job: Job
) -> Fits:
    """Fit the sections of the float32 `image` at (n, 3) `points` in µm, across vessels of about that `radius`."""
    found = np.empty((len(points), 4))

    def piece(start: int, stop: int) -> None:
        part = slice(start, stop)
        sections, pitch = sample_sections(image, spacing, points[part], tangents[part], radius[part])
        fit = fit_sections(sections)
        sigma = fit[:, 4:6] * pitch[:, None]
        # Linear interpolation between voxels adds a sixth of their squared size to the variance.
        blur = np.stack([axis**2 @ spacing**2 / 6 for axis in section_axes(tangents[part])], axis=1)
        fwhm = _FWHM_PER_SIGMA * np.maximum(sigma**2 - blur, sigma**2 / 4).prod(axis=1) ** 0.25
        peak = (fit[:, 0] > 0) & (np.abs(fit[:, 2:4] - _MIDDLE).max(axis=1) < _MOST_OFF_CENTRE)
        r2 = np.where(peak, fit[:, 6], 0.0)
        passes = (r2 > MIN_R2) & (fit[:, 4:6].max(axis=1) < 0.99 * _MAX_SIGMA)
        core = slice(_MIDDLE - 1, _MIDDLE + 2)
        rim = sections[:, :: SAMPLES - 1].mean(axis=(1, 2)) + sections[:, :, :: SAMPLES - 1].mean(axis=(1, 2))
        middle = sections[:, core, core].mean(axis=(1, 2))
        found[part] = np.stack([np.where(passes, fwhm, np.nan), r2, middle, rim / 2], axis=1)

    job.map_range(piece, len(points), 2048, report=True)
    return Fits(*found.T)


def sample_sections(
    image: Array, spacing: Array, points: Array, tangents: Array, radius: Array
) -> tuple[Array, Array]:
    """The (n, SAMPLES, SAMPLES) sections by linear interpolation, and the distance between samples in each."""
    pitch = (_SECTION_RADII * radius + np.cbrt(spacing.prod())) / _MIDDLE
    first, second = (axis * pitch[:, None] / spacing for axis in section_axes(tangents))
    return _sample(*flattened(image), image.shape, points / spacing, first, second), pitch


@inline
def _mix(low: np.float32, high: np.float32, part: np.float32) -> np.float32:
    """The value at the share `part` of the way from `low` to `high`."""
    return low + part * (high - low)


@inline
def _along_x(image: Array, index: int, step: int, part: np.float32) -> np.float32:
    """Between the voxel `index` of the flat `image` and its neighbour along x, which is `step` further."""
    return _mix(image[np.uint64(index)], image[np.uint64(index + step)], part)


@vector_kernel
def _sample(
    image: Array,
    layout: tuple[int, int, int, int],
    shape: tuple[int, ...],
    centres: Array,
    first: Array,
    second: Array,
) -> Array:
    """(n, SAMPLES, SAMPLES) sections of the flat float32 `image`, whose `layout` is as `flattened` gives it.

    `centres` and the steps `first` and `second` from sample to sample are (n, 3) in voxels. The faces repeat outwards.
    """
    sections = np.empty((len(centres), SAMPLES**2), np.float32)
    offsets, steps = np.empty((3, SAMPLES**2), np.int64), np.empty((3, SAMPLES**2), np.int64)
    parts = np.empty((3, SAMPLES**2), np.float32)
    for n in range(len(centres)):
        # The places first, in loops that vectorise. Their voxels can then all be fetched at once.
        for axis in range(3):
            centre, down, across = centres[n, axis], first[n, axis], second[n, axis]
            size, stride = shape[axis], layout[1 + axis]
            for k in range(SAMPLES**2):
                place = min(max(centre + _GRID[0, k] * down + _GRID[1, k] * across, 0.0), size - 1.0)
                low = int(place)
                offsets[axis, k], steps[axis, k], parts[axis, k] = (
                    low * stride,
                    stride * (low + 1 < size),
                    place - low,
                )
        for k in range(SAMPLES**2):
            offsets[0, k] += layout[0] + offsets[1, k] + offsets[2, k]
            prefetch(image, offsets[0, k])
            prefetch(image, offsets[0, k] + steps[0, k] + steps[1, k] + steps[2, k])
        for k in range(SAMPLES**2):
            at, dz, dy, dx = offsets[0, k], steps[0, k], steps[1, k], steps[2, k]
            z, y, x = parts[0, k], parts[1, k], parts[2, k]
            upper = _mix(_along_x(image, at, dx, x), _along_x(image, at + dy, dx, x), y)
            lower = _mix(_along_x(image, at + dz, dx, x), _along_x(image, at + dz + dy, dx, x), y)
            sections[n, k] = _mix(upper, lower, z)
    return sections.reshape(len(centres), SAMPLES, SAMPLES)


@vector_kernel
def fit_sections(sections: Array) -> Array:
    """Fit `a exp(-(i - i0)² / 2 si² - (j - j0)² / 2 sj²) + b` to (n, SAMPLES, SAMPLES) `sections`.

    Returns (n, 7): a, b, i0, j0, si, sj in samples, and R². The method is Levenberg–Marquardt. The model and each
    of its derivatives is a function of i times one of j, so the normal equations come from sums along single axes.
    """
    fits = np.zeros((len(sections), 7))
    data, factors = np.zeros((SAMPLES, _PADDED)), np.ones((2, 4, SAMPLES))
    normal, gradient, work = np.empty((6, 6)), np.empty(6), np.empty((6, 7))
    products, projected = np.empty((2, 4, 4)), np.empty((4, _PADDED))
    best, trial = np.empty(6), np.empty(6)
    for n in range(len(sections)):
        mean = spread = 0.0
        for i in range(SAMPLES):
            for j in range(SAMPLES):
                mean += sections[n, i, j]
        mean /= SAMPLES**2
        for i in range(SAMPLES):
            for j in range(SAMPLES):
                data[j, i] = sections[n, i, j] - mean
                spread += data[j, i] ** 2
        if spread <= 1e-10 * mean**2:
            continue
        scale = math.sqrt(spread)
        trial[0] = max(data[_MIDDLE, _MIDDLE], 0.1 * scale) * _FIRST_HEIGHT
        trial[1] = _FIRST_OFFSET * trial[0]
        trial[2] = trial[3] = _MIDDLE
        trial[4] = trial[5] = _FIRST_SIGMA
        error, damping = 1e300, 1e-3
        for _ in range(_MOST_STEPS):
            tried = spread + _evaluate(data, trial, factors, products, projected)
            if tried < error:
                gain, error, damping = error - tried, tried, damping / 5
                for k in range(6):
                    best[k] = trial[k]
                if gain < _CONVERGED * spread:
                    break
                _linearise(best, factors, products, projected, normal, gradient)
            else:
                damping = max(10 * damping, 0.01)
            _solve(normal, gradient, damping, work)
            for k in range(6):
                trial[k] = best[k] + work[k, 6]
            for k in range(2):
                trial[2 + k] = min(max(trial[2 + k], 0.0), SAMPLES - 1.0)
                trial[4 + k] = min(max(trial[4 + k], _MIN_SIGMA), _MAX_SIGMA)
        for k in range(6):
            fits[n, k] = best[k]
        fits[n, 1] += mean
        fits[n, 6] = min(max(1 - error / spread, 0.0), 1.0)
    return fits


# Along each axis the factors are 1, the Gaussian, and its derivatives by centre and width. These are the
# two factors of the model's derivative by each parameter.
_FACTOR_I = (1, 0, 2, 1, 3, 1)
_FACTOR_J = (1, 0, 1, 2, 1, 3)


@inline
def _evaluate(data: Array, model: Array, factors: Array, products: Array, projected: Array) -> float:
    """The model's squared error less the data's sum of squares. `data` is transposed, and has a mean of 0."""
    for axis in range(2):
        inverse = 1 / model[4 + axis]
        # From sample to sample, a Gaussian's ratio itself falls by a constant factor. That spares most exponentials.
        start = -model[2 + axis] * inverse
        value, ratio = math.exp(-0.5 * start * start), math.exp(-(start + 0.5 * inverse) * inverse)
        fall = math.exp(-inverse * inverse)
        for i in range(SAMPLES):
            distance = (i - model[2 + axis]) * inverse
            factors[axis, 1, i] = value
            factors[axis, 2, i] = value * distance * inverse
            factors[axis, 3, i] = value * distance * distance * inverse
            value, ratio = value * ratio, ratio * fall
        for a in range(4):
            for b in range(a + 1):
                total = 0.0
                for i in range(SAMPLES):
                    total += factors[axis, a, i] * factors[axis, b, i]
                products[axis, a, b] = products[axis, b, a] = total
    for i in range(_PADDED):  # It vectorises along i, with each sum in a register.
        flat = peak = by_centre = by_width = 0.0
        for j in range(SAMPLES):
            flat += data[j, i]
            peak += data[j, i] * factors[1, 1, j]
            by_centre += data[j, i] * factors[1, 2, j]
            by_width += data[j, i] * factors[1, 3, j]
        projected[0, i], projected[1, i], projected[2, i], projected[3, i] = flat, peak, by_centre, by_width
    overlap = 0.0
    for i in range(SAMPLES):
        overlap += factors[0, 1, i] * projected[1, i]
    height, offset = model[0], model[1]
    peak, area = products[0, 1, 1] * products[1, 1, 1], products[0, 0, 1] * products[1, 0, 1]
    return height * (height * peak + 2 * offset * area - 2 * overlap) + (offset * SAMPLES) ** 2  # type: ignore[no-any-return]


@inline
def _linearise(
    model: Array, factors: Array, products: Array, projected: Array, normal: Array, gradient: Array
) -> None:
    """Fill the (6, 6) `normal` matrix and the (6,) `gradient` from the sums that `_evaluate` left for `model`."""
    for k in range(6):
        a, b, height = _FACTOR_I[k], _FACTOR_J[k], model[0] if k > 1 else 1.0
        total = (
            -model[0] * products[0, a, 1] * products[1, b, 1]
            - model[1] * products[0, a, 0] * products[1, b, 0]
        )
        for i in range(SAMPLES):
            total += factors[0, a, i] * projected[b, i]
        gradient[k] = height * total
        for m in range(6):
            heights = height * (model[0] if m > 1 else 1.0)
            normal[k, m] = heights * products[0, a, _FACTOR_I[m]] * products[1, b, _FACTOR_J[m]]


@inline
def _solve(normal: Array, gradient: Array, damping: float, work: Array) -> None:
    """Leave the damped step in the last column of `work`."""
    for k in range(6):
        for m in range(6):
            work[k, m] = normal[k, m]
        work[k, k] = normal[k, k] * (1 + damping) + 1e-100
        work[k, 6] = gradient[k]
    for k in range(6):
        inverse = 1 / work[k, k]
        for m in range(7):
            work[k, m] *= inverse
        for row in range(6):
            factor = work[row, k] if row != k else 0.0
            for m in range(7):
                work[row, m] -= factor * work[k, m]
