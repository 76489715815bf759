"""The bundled networks' preprocessing, which has nothing to tune.

Each voxel becomes its logarithmic contrast to the tissue's background at its depth, in units of the contrast
of the brightest 1% of the tissue. A gain or an offset therefore changes nothing, and a change to decibels little.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array, Spacing, Voxels
from octa_rt.core.jit import vector_kernel
from octa_rt.core.job import Job
from octa_rt.filters.levels import pedestal
from octa_rt.filters.region.blocks import sample_lines

_LINES = 64
"""The statistics come from a grid of this many A-lines each way."""
_BACKGROUND_QUANTILE = 0.4
"""A little under the median of a depth, since vessels and their tails raise that."""
_BRIGHT_QUANTILE = 0.99
"""Vessels fill a few per cent of tissue, so this lies inside them."""
_FADED, _MOST_LIFT = 0.75, 1.25
"""Near the noise floor the networks miss capillaries. A depth with less than the first share of the scan's contrast
is therefore lifted towards that share, but by no more than the second factor, at which speckle is still no vessel."""
_BACKGROUND_SMOOTHING_UM = 30.0
"""The sigma along depth: wider than most vessels, so that a layer of them does not pass for background."""
_NO_CONTRAST = 1e-5
"""A difference of logarithms under this is rounding."""
_WIDEST_CONTRAST = math.log(100)
"""Without a limit, the faintest skirt of a vessel in a scan with no noise would look bright."""
_ZERO_BELOW = 0.6
"""See `pedestal`. This suits smoother speckle too, and the networks bear too low a zero better than too high a one."""
_LEAST_PRESENT = 0.7
"""Where less of the tissue is above zero, as in a drawn or thresholded scan, zero is its background."""
_CEILING = 3.0
"""In units of the contrast, so that a specular spot stays within what the networks were trained on."""
_TINY = np.finfo(np.float32).tiny


def tissue_contrast(
    volume: Array, tissue: Array, spacing_um: Spacing, scale: str, job: Job
) -> tuple[Array, dict[str, Any]]:
    """Overwrite a canonical scan with its `contrast_by_slice`."""
    convert, facts = contrast_by_slice(volume, tissue, spacing_um, scale)
    job.map(lambda z: convert(volume[z], z), range(len(volume)))
    return volume, facts


def contrast_by_slice(
    volume: Voxels, tissue: Array, spacing_um: Spacing, scale: str
) -> tuple[Callable[[Array, int], object], dict[str, Any]]:
    """What overwrites a C-ordered part of the slice at a depth of a canonical scan, and the summary's facts.

    It gives 0 for missing data, about 0.25 for the background and 1 for vessels, at most 3. `tissue` is the `bounds`
    of the volume's `Region`.
    """
    counts = min(_LINES, volume.shape[1]), min(_LINES, volume.shape[2])
    first, last = sample_lines(tissue, counts).reshape(2, -1)
    depths = np.arange(volume.shape[0])[:, None]
    in_tissue = (depths >= first) & (depths < last)
    sample = sample_lines(volume, counts).reshape(len(depths), -1).astype(np.float32)
    present = sample > 0
    facts: dict[str, Any] = {"contrast": 0.0}
    if not (present & in_tissue).any():
        return lambda plane, _: plane.fill(0), facts

    linear = scale == "linear"
    zero_is_missing = not linear or bool(present[in_tissue].mean() > _LEAST_PRESENT)
    added = np.float32(pedestal(sample[in_tissue], _ZERO_BELOW) if linear else 0)
    if linear:
        sample = np.log(np.maximum(sample + added, _TINY))
    lowest, bright = np.quantile(sample[present & in_tissue], [0, 0.999])
    if linear:
        sample = np.maximum(sample, bright - _WIDEST_CONTRAST)
    else:
        sample[~present] = lowest - (0.02 * (bright - lowest) or 1)
    background, brightest = _levels_by_depth(sample, in_tissue, spacing_um[0])
    excess = (sample - background[:, None])[in_tissue]
    contrast = float(np.quantile(excess, _BRIGHT_QUANTILE))
    if contrast < 1e-3 * excess.max() and np.quantile(excess, 0.9) - np.quantile(excess, 0.1) < _NO_CONTRAST:
        contrast = float(excess.max())  # A flat background, with vessels in under 1% of it.
    if contrast < _NO_CONTRAST:
        return lambda plane, _: plane.fill(0), facts
    gains = 1 / np.clip((brightest - background) / _FADED, contrast / _MOST_LIFT, contrast).astype(np.float32)

    def convert(plane: Array, z: int) -> None:
        values = plane.reshape(-1)
        logs = values + added
        if linear:
            np.log(logs.clip(_TINY, np.inf, out=logs), out=logs)
        _soften(values, logs, zero_is_missing, background[z], gains[z])

    return convert, facts | {"contrast": contrast}


def _levels_by_depth(sample: Array, in_tissue: Array, step_um: float) -> Array:
    """(2, z) smooth levels of the background and of the vessels. Depths without tissue take the nearest ones'."""
    counts = in_tissue.sum(1)
    depths = np.flatnonzero(counts)
    ordered = np.sort(np.where(in_tissue, sample, np.float32(np.inf))[depths])
    # The mean of a band of quantiles, since one quantile of whole numbers would jump between them.
    band = _BACKGROUND_QUANTILE + np.linspace(-0.15, 0.15, 16)
    levels = [
        np.take_along_axis(ordered, (counts[depths, None] * shares).astype(int), 1).mean(1, dtype=float)
        for shares in (band, _BRIGHT_QUANTILE)
    ]
    sigma = _BACKGROUND_SMOOTHING_UM / step_um
    reach = int(3 * sigma)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    *totals, weight = (
        np.convolve(counts[depths] * v, taps)[reach : reach + len(depths)] for v in (*levels, 1)
    )
    return np.array(
        [np.interp(np.arange(len(sample)), depths, total / weight) for total in totals], np.float32
    )


@vector_kernel
def _soften(
    values: Array, logs: Array, zero_is_missing: bool, background: np.float32, gain: np.float32
) -> None:
    """Replace the (n,) `values` by a smooth ramp of their `logs`, which flattens the dark spots of speckle."""
    missing = np.float32(0 if zero_is_missing else -1)
    for i in range(len(values)):
        t = min(max((logs[i] - background) * gain, np.float32(-30)), np.float32(_CEILING))
        ramp = np.float32(0.5) * (t + np.sqrt(t * t + np.float32(0.25)))
        values[i] = np.float32(0) if values[i] == missing else min(ramp, np.float32(_CEILING))
