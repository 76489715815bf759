"""A scan's values in the types that the kernels take."""

import math
import re

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.layout import contiguous, spread_rows

MOST_MISSING = 0.1
"""The share of a scan's voxels that may be NaN, infinite or "no data"."""

# A value means "no data" if the gap to the next is this many times the distance from that one to the median...
_GAP_BELOW = 5
# ...or, above, this many times the whole range. Hot and saturated voxels come nearer, but are not all nines.
_GAP_ABOVE, _GAP_ABOVE_OF_NINES = 1e4, 1


def scan_values(data: Array, name: str, job: Job) -> tuple[Array, int]:
    """`data` as C-ordered uint8, uint16 or float32 with 0 for each missing voxel, and how many those were.

    `data` is never changed, and not copied if it is right already.
    """
    if data.dtype.kind in "bu" and data.itemsize <= 2:
        return contiguous(data, f"u{data.itemsize}", job), 0
    out = contiguous(data, np.float32, job, _gain(data))
    low, high = _extremes(out, job)
    lowest, highest = _range_of_data(out, low, high, job)
    if (lowest, highest) == (low, high):
        return out, 0
    if np.may_share_memory(out, data):
        out = job.memory.zeros(data.shape, np.float32)
        out[:] = data

    def clear(z0: int, z1: int) -> tuple[int, int]:
        slab = out[z0:z1]
        below = slab < lowest
        missing = below | ~(slab <= highest)
        slab[missing] = 0
        return int(np.count_nonzero(missing)), int(np.count_nonzero(below))

    missing, below = map(sum, zip(*job.map_slabs(clear, out.shape), strict=True))
    # Far below the rest is also what the logarithm makes of zero padding, of which a scan may have any amount.
    if missing - below > MOST_MISSING * out.size or missing == out.size:
        raise InputError(
            f'{missing / out.size:.0%} of the voxels of {name} are NaN, infinite or "no data", and at most '
            f"{MOST_MISSING:.0%} can be treated as missing. Crop it, or set its padding to 0."
        )
    return out, missing


def _extremes(data: Array, job: Job, between: tuple[float, float] | None = None) -> tuple[float, float]:
    """The lowest and the highest value, NaN included, or those strictly `between` two others."""

    def of_slab(z0: int, z1: int) -> tuple[float, float]:
        slab = data[z0:z1]
        slab = slab if between is None else slab[(slab > between[0]) & (slab < between[1])]
        return slab.min(initial=np.inf), slab.max(initial=-np.inf)

    lows, highs = zip(*job.map_slabs(of_slab, data.shape), strict=True)
    return float(np.min(lows)), float(np.max(highs))


def _range_of_data(data: Array, low: float, high: float, job: Job) -> tuple[float, float]:
    """The extremes of the finite values, without those that stand for "no data", such as -9999 or 3.4e38."""
    if not math.isfinite(low + high):
        low, high = _extremes(data, job, (-math.inf, math.inf))
    sample = spread_rows(data)
    while (rest := sample[(sample > low) & (sample < high)]).size and rest.min() < rest.max():
        middle = float(np.quantile(rest, 0.5, method="lower"))
        # The sample spares most scans a second pass, which finds the true neighbours of the extremes.
        if not any(_stand_apart(low, float(rest.min()), middle, float(rest.max()), high)):
            break
        next_low, next_high = _extremes(data, job, (low, high))
        below, above = _stand_apart(low, next_low, middle, next_high, high)
        if not (below or above):
            break
        low, high = next_low if below else low, next_high if above else high
    return low, high


def _stand_apart(
    low: float, next_low: float, middle: float, next_high: float, high: float
) -> tuple[bool, bool]:
    """Whether `low` and `high` mean "no data". So does a single negative value, such as -1, in a scan of others."""
    is_nines = re.fullmatch(r"9{3,}(\.9*)?", f"{high:.7g}")
    return (
        low <= -1 and (next_low >= 0 or next_low - low > _GAP_BELOW * (middle - next_low) > 0),
        high - next_high > (_GAP_ABOVE_OF_NINES if is_nines else _GAP_ABOVE) * (next_high - next_low),
    )


def _gain(data: Array) -> float:
    """A power of two that brings doubles in extreme units into the range of float32."""
    if data.dtype.kind != "f" or data.itemsize <= 4:
        return 1.0
    sizes = np.abs(spread_rows(data))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    exponent = math.frexp(np.quantile(sizes, 0.5, method="lower"))[1] if sizes.size else 0
    return 1.0 if abs(exponent) < 60 else math.ldexp(1.0, min(-exponent, 1000))


def check_not_constant(data: Array, name: str, job: Job) -> None:
    """Refuse a scan with one value throughout."""
    first = data.flat[0]
    for plane in data:
        job.check()
        if (plane != first).any():
            return
    raise InputError(f"{name} is constant: every voxel is {first:g}. Check that the scan was saved properly.")
