"""A volume's values in the types that the kernels take."""

import math

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.layout import contiguous

MOST_MISSING = 0.1
"""The share of a scan's voxels that may be NaN or infinite."""


def scan_values(data: Array, name: str, job: Job) -> tuple[Array, int]:
    """`data` as C-ordered uint8, uint16 or float32 with 0 for each NaN or infinity, and how many those were.

    `data` is never changed, and not copied if it is right already.
    """
    if data.dtype.kind in "bu" and data.itemsize <= 2:
        return contiguous(data, f"u{data.itemsize}", job), 0
    out = contiguous(data, np.float32, job, _gain(data))
    if data.dtype.kind != "f":
        return out, 0

    def count(z0: int, z1: int) -> tuple[int, int]:
        slab = out[z0:z1]
        missing = slab.size - int(np.count_nonzero(np.isfinite(slab)))
        return missing, int(np.count_nonzero(slab == -np.inf)) if missing else 0

    missing, zeros = map(sum, zip(*job.map_slabs(count, out.shape), strict=True))
    # Minus infinity is what the logarithm makes of zero padding, of which a scan may have any amount.
    if missing - zeros > MOST_MISSING * out.size or missing == out.size:
        raise InputError(
            f"{missing / out.size:.0%} of the voxels of {name} are NaN or infinite, and at most "
            f"{MOST_MISSING:.0%} can be treated as missing. Crop it, or set its padding to 0."
        )
    if missing:
        out = out.copy() if out is data else out
        job.map_slabs(lambda z0, z1: np.copyto(out[z0:z1], 0, where=~np.isfinite(out[z0:z1])), out.shape)
    return out, missing


def _gain(data: Array) -> float:
    """A power of two that brings doubles in extreme units into the range of float32."""
    if data.dtype.kind != "f" or data.itemsize <= 4:
        return 1.0
    sizes = np.abs(_sample(data))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    exponent = math.frexp(np.quantile(sizes, 0.5, method="lower"))[1] if sizes.size else 0
    return 1.0 if abs(exponent) < 60 else math.ldexp(1.0, min(-exponent, 1000))


def _sample(data: Array) -> Array:
    """Whole rows spread evenly over the volume."""
    return data[:: max(1, data.shape[0] // 24), :: max(1, data.shape[1] // 24)]


def check_not_constant(data: Array, name: str, job: Job) -> None:
    """Refuse a scan with one value throughout."""
    first = data.flat[0]
    for plane in data:
        job.check()
        if (plane != first).any():
            return
    raise InputError(f"{name} is constant: every voxel is {first:g}. Check that the scan was saved properly.")


def mask_values(data: Array, name: str, job: Job) -> tuple[Array, int]:
    """Where `data` is neither 0 nor missing, and how many voxels were missing."""
    if data.dtype == bool:
        return contiguous(data, bool, job), 0
    sample = _sample(data)
    levels = np.unique(sample[np.isfinite(sample)])
    touching = (sample[..., 1:] != 0) & (sample[..., :-1] != 0)
    changes = np.count_nonzero(touching & (sample[..., 1:] != sample[..., :-1]))
    fractions = len(levels) > 2 and (levels != np.round(levels)).any()
    # A label image has many values too, but they are constant within a vessel.
    if fractions or (len(levels) > 16 and 2 * changes > np.count_nonzero(touching)):
        raise InputError(
            f"{name} holds grey values or probabilities from {levels[0]:g} to {levels[-1]:g}, not a mask. "
            "Threshold it first, or give a scan to `octa-rt analyze`."
        )
    mask, missing = contiguous(data, bool, job), 0
    if data.dtype.kind == "f":
        for plane, values in zip(mask, data, strict=True):
            finite = np.isfinite(values)
            missing += finite.size - int(np.count_nonzero(finite))
            plane &= finite
    if len(levels) > 1 and (levels[0] < 0 or mask.all()):
        raise InputError(
            f"It is not clear which of the values of {name}, {levels[0]:g} to {levels[-1]:g}, are vessel. "
            "Save the mask with 0 for the background and positive values for vessels."
        )
    return mask, missing
