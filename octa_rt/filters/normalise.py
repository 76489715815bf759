"""The published networks' preprocessing: median, logarithm and rescaling (Stefan and Lee 2020)."""

import math
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.filters.median import median3
from octa_rt.filters.scale import sample_rows

# The networks' vessel fraction rises by half when 0.1 is added to their input.
_MEAN_TOLERANCE = 0.03
_STD_TOLERANCE = 1.3


def median_log(
    volume: Array, scale: str, job: Job, *, mean: float, std: float, pedestal: float = 0.0
) -> tuple[Array, dict[str, Any]]:
    """Map the logarithm of the 3×3×3 median onto 0–1, then onto `mean` and `std` if it is far from them.

    Zeros are missing data: they stay zero and enter no statistic. `pedestal` is added to a linear scan first.
    """
    facts: dict[str, Any] = {"brightness_matched": False}
    out = median3(volume, job)
    sample = sample_rows(out)

    def extremes(z0: int, z1: int) -> tuple[float, float]:
        first = max(z0 - 1, 0)
        valid = out[first : z1 + 1] > 0
        if valid.all():
            return out[z0:z1].min(), out[z0:z1].max()
        # Beside missing data the median is pulled towards zero, and would set the minimum.
        values = out[z0:z1][_erode(valid)[z0 - first : z1 - first]]
        return values.min(initial=np.inf), values.max(initial=-np.inf)

    lows, highs = zip(*job.map_slabs(extremes, out.shape), strict=True)
    sample = sample[sample > 0].astype(np.float64)
    low, high = float(min(lows)), float(max(highs))
    if not low < high:
        low, high = sample.min(initial=np.inf), sample.max(initial=-np.inf)
    if not low < high:
        raise InputError(
            "The scan has only one value besides zero once it is filtered. If it is a mask, use `octa-rt graph`."
        )
    if scale == "linear":
        low, high, sample = math.log(low + pedestal), math.log(high + pedestal), np.log(sample + pedestal)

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
            valid = plane > 0
            if scale == "linear":
                plane += np.float32(pedestal)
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
