"""The bundled networks' preprocessing, which has nothing to tune.

Each voxel becomes its logarithmic contrast to the tissue's background at its depth, in units of the contrast
of the brightest 1% of the tissue. A gain, a power or a change to decibels therefore changes nothing.
"""

import math
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.jit import vector_kernel
from octa_rt.core.job import Job
from octa_rt.filters.normalise import is_zero_a_level
from octa_rt.filters.tissue import sample_lines

_LINES = 64
_BACKGROUND_QUANTILE = 0.4
_BACKGROUND_SMOOTHING_UM = 30.0
_WIDEST_CONTRAST = math.log(100)
"""Without a limit, the faintest skirt of a vessel in a scan with no noise would look bright."""
_CEILING = 3.0
_TINY = np.finfo(np.float32).tiny


def tissue_contrast(
    volume: Array, tissue: Array, spacing_um: Spacing, scale: str, job: Job
) -> tuple[Array, dict[str, Any]]:
    """A float32 volume: 0 for missing data, about 0.25 for the background and 1 for vessels, at most 3.

    `tissue` is what `find_tissue` gives for the volume.
    """
    counts = min(_LINES, volume.shape[1]), min(_LINES, volume.shape[2])
    first, last = sample_lines(tissue, counts).reshape(2, -1)
    depths = np.arange(len(volume))[:, None]
    in_tissue = (depths >= first) & (depths < last)
    sample = sample_lines(volume, counts).reshape(len(volume), -1).astype(np.float32)
    missing = _missing_value(sample, scale)
    present = sample > 0 if scale == "linear" else sample != missing
    facts: dict[str, Any] = {"contrast": 0.0}
    if not (present & in_tissue).any():
        return np.zeros(volume.shape, np.float32), facts

    if scale == "linear":
        sample = np.log(np.maximum(sample, _TINY))
    lowest, bright = np.quantile(sample[present & in_tissue], [0, 0.999])
    if scale == "linear":
        sample = np.maximum(sample, max(lowest - math.log(2), bright - _WIDEST_CONTRAST))
    else:
        sample[~present] = lowest - (0.02 * (bright - lowest) or 1)
    background = _background(sample, in_tissue, spacing_um[0])
    excess = (sample - background[:, None])[in_tissue]
    contrast = float(np.quantile(excess, 0.99))
    if contrast < 1e-3 * excess.max() and np.quantile(excess, 0.9) - np.quantile(excess, 0.1) < 1e-5:
        contrast = float(excess.max())  # A flat background, with vessels in under 1% of it.
    if contrast < 1e-5:
        return np.zeros(volume.shape, np.float32), facts

    def convert(z0: int, z1: int) -> None:
        for z in range(z0, z1):
            if scale == "linear":
                np.log(np.maximum(volume[z], _TINY, out=out[z]), out=out[z])
            else:
                out[z] = volume[z]
            _soften(out[z].reshape(-1), missing, background[z], np.float32(1 / contrast))

    out = np.empty(volume.shape, np.float32)
    job.map_slabs(convert, volume.shape)
    return out, facts | {"contrast": contrast}


def _missing_value(sample: Array, scale: str) -> np.float32:
    """What a zero has become after any logarithm, or a value that never occurs where zero is a level."""
    if scale == "linear":
        return np.float32(np.log(_TINY))
    return np.finfo(np.float32).min if is_zero_a_level(sample) else np.float32(0)


def _background(sample: Array, in_tissue: Array, step_um: float) -> Array:
    """A smooth level for each depth. Depths without tissue take that of the nearest ones with it."""
    counts = in_tissue.sum(1)
    depths = np.flatnonzero(counts)
    ordered = np.sort(np.where(in_tissue, sample, np.float32(np.inf))[depths])
    # The mean of a band of quantiles, since one quantile of whole numbers would jump between them.
    band = _BACKGROUND_QUANTILE + np.linspace(-0.15, 0.15, 16)
    levels = np.take_along_axis(ordered, (counts[depths, None] * band).astype(int), 1).mean(1, dtype=float)
    sigma = _BACKGROUND_SMOOTHING_UM / step_um
    reach = int(3 * sigma)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    total, weight = (np.convolve(counts[depths] * v, taps)[reach : reach + len(depths)] for v in (levels, 1))
    return np.asarray(np.interp(np.arange(len(sample)), depths, total / weight), np.float32)


@vector_kernel
def _soften(values: Array, missing: np.float32, background: np.float32, gain: np.float32) -> None:
    """A smooth ramp, which flattens the deep dark spots that a logarithm makes of speckle."""
    for i in range(len(values)):
        t = min(max((values[i] - background) * gain, np.float32(-30)), np.float32(_CEILING))
        ramp = np.float32(0.5) * (t + np.sqrt(t * t + np.float32(0.25)))
        values[i] = np.float32(0) if values[i] == missing else min(ramp, np.float32(_CEILING))
