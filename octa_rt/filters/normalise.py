"""The published networks' preprocessing: median, logarithm and rescaling (Stefan and Lee 2020)."""

import math
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.filters.median import median3

# The networks' vessel fraction rises by half when 0.1 is added to their input.
_MEAN_TOLERANCE = 0.03
_STD_TOLERANCE = 1.3


def sample_rows(volume: Array, voxels: int = 2**19) -> Array:
    """About `voxels` values as float32 (row, x), from rows spread evenly over depth and B-scans."""
    nz, ny, nx = volume.shape
    count = max(voxels // nx, 1)
    if nz * ny <= count:
        return volume.reshape(-1, nx).astype(np.float32)
    steps = np.arange(count)
    golden = (math.sqrt(5) - 1) / 2  # Shares no period with stripes or interleaved frames.
    return np.asarray(volume[steps * nz // count, (steps * golden % 1 * ny).astype(int)], np.float32)


def looks_logarithmic(volume: Array) -> bool:
    """Speckle multiplies: its size grows with the brightness in a linear scan, but not in a logarithmic one."""
    rows = sample_rows(volume).astype(np.float64)
    if np.count_nonzero(rows < 0) > 0.05 * np.count_nonzero(rows):
        return True
    left, centre, right = rows[:, :-2], rows[:, 1:-1], rows[:, 2:]
    present = (left != 0) & (centre != 0) & (right != 0)
    if np.count_nonzero(present) < 100:
        return False
    level = (left + centre + right)[present]
    noise = np.abs(left - 2 * centre + right)[present]
    dark, middle, bright = np.quantile(level, [0.1, 0.6, 0.97])
    dark_noise = noise[(level >= dark) & (level <= middle)].mean()
    bright_noise = noise[level >= bright]
    # A few hot voxels must not decide.
    bright_noise = bright_noise.clip(max=3 * np.quantile(bright_noise, 0.97) or np.inf)
    return bool(bright_noise.mean() < 1.7 * dark_noise)


def is_zero_a_level(sample: Array) -> bool:
    """In whole decibels on both sides of zero, zero is a level like its neighbours and not missing data."""
    return bool(0 < (sample == 0).sum() <= 4 * min((sample == 1).sum(), (sample == -1).sum()))


def median_log(
    volume: Array, scale: str, job: Job, *, mean: float, std: float
) -> tuple[Array, dict[str, Any]]:
    """Map the logarithm of the 3×3×3 median onto 0–1, then onto `mean` and `std` if it is far from them.

    Zeros are missing data: they stay zero and enter no statistic.
    """
    facts: dict[str, Any] = {"brightness_matched": False}
    out = median3(volume, job)
    sample = sample_rows(out)
    zero_is_level = scale == "log" and is_zero_a_level(sample)

    def present(values: Array) -> Array:
        return values > 0 if scale == "linear" else (values != 0) | zero_is_level

    def extremes(z0: int, z1: int) -> tuple[float, float]:
        first = max(z0 - 1, 0)
        valid = present(out[first : z1 + 1])
        if valid.all():
            return out[z0:z1].min(), out[z0:z1].max()
        # Beside missing data the median is pulled towards zero, and would set the minimum.
        values = out[z0:z1][_erode(valid)[z0 - first : z1 - first]]
        return values.min(initial=np.inf), values.max(initial=-np.inf)

    lows, highs = zip(*job.map_slabs(extremes, out.shape), strict=True)
    sample = sample[present(sample)].astype(np.float64)
    low, high = float(min(lows)), float(max(highs))
    if not low < high:
        low, high = sample.min(initial=np.inf), sample.max(initial=-np.inf)
    if not low < high:
        raise InputError(
            "The scan has only one value besides zero once it is filtered. If it is a mask, use `octa-rt graph`."
        )
    if scale == "linear":
        low, high, sample = math.log(low), math.log(high), np.log(sample)

    gain, offset = 1 / (high - low), -low / (high - low)
    if sample.size and sample.std() > 0:
        found_mean, found_std = float(sample.mean() * gain + offset), float(sample.std() * gain)
        facts |= {"mean_before_matching": found_mean, "std_before_matching": found_std}
        if (
            abs(found_mean - mean) > _MEAN_TOLERANCE
            or not 1 / _STD_TOLERANCE < found_std / std < _STD_TOLERANCE
        ):
            gain, offset = gain * std / found_std, (offset - found_mean) * std / found_std + mean
            facts["brightness_matched"] = True

    def rescale(z0: int, z1: int) -> None:
        for plane in out[z0:z1]:
            valid = present(plane)
            if scale == "linear":
                np.log(np.maximum(plane, np.finfo(np.float32).tiny, out=plane), out=plane)
            plane *= np.float32(gain)
            plane += np.float32(offset)
            np.clip(plane, 0, 1, out=plane)
            plane *= valid

    job.map_slabs(rescale, out.shape)
    return out, facts


def _erode(valid: Array) -> Array:
    for axis in range(3):
        before, valid = np.moveaxis(valid, axis, 0), valid.copy()
        after = np.moveaxis(valid, axis, 0)
        after[1:] &= before[:-1]
        after[:-1] &= before[1:]
    return valid
