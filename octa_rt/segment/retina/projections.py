"""Remove the tails that flowing blood casts on the tissue beneath it.

A tail is never stronger than the vessel that casts it, once the flow is divided by the log reflectance. So only
a peak that exceeds all above it is a vessel (Zhang et al., Biomed. Opt. Express 7, 816, 2016). We depart from
that rule twice. It keeps only a vessel's upper half, so we add the crest and under it the mirror image of the
rise. And it erases most of the deep plexus, which is dimmer, so under a capillary a deep peak need only exceed the
tail that the scan's large vessels show at that depth.
"""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.filters.scale import looks_logarithmic

MARGIN = 0.1
"""The share by which a peak must exceed the vessels above it, so that speckle in a tail is no vessel."""
_CREST, _FOOT = 0.85, 0.4
"""A vessel's crest lasts while the signal keeps the first share of its peak, and its flanks end at the second."""
_CAPILLARY_TO_LARGE = (0.4, 0.6)
"""The flow, on the scale of 0 to 1, over which a superficial vessel passes from a capillary to a large one."""
_LARGE_QUANTILE = 0.97
"""The A-lines brighter than this lie in large vessels, whose tails show how fast a tail fades."""
_TAIL_QUANTILE = 0.8
"""Of those tails' strengths: high enough to remove most, and below the A-lines that cross a true deep vessel."""


def remove_projections(
    flow: Array, reflectance: Array | None, first_deep: int, job: Job
) -> tuple[Array, dict[str, object]]:
    """`flow` without its tails, and what the summary says of the method.

    Both are (slice, y, x) float32, with the deep plexus from `first_deep` on. The flow is 0 at its noise floor and
    about 1 in large vessels.
    """
    evidence = flow if reflectance is None else _divided(flow, reflectance)
    brightest = flow[:first_deep].max(0)
    large = brightest >= max(np.quantile(brightest, _LARGE_QUANTILE), 1e-6)
    shares = evidence[first_deep:, large].max(0) / evidence[:first_deep, large].max(0)
    tail = min(float(np.quantile(shares, _TAIL_QUANTILE)), 1.0) if large.any() else 1.0
    bars = np.interp(brightest, _CAPILLARY_TO_LARGE, (tail, 1)).astype(np.float32)
    out = np.empty_like(flow)
    job.map_range(lambda a, b: _keep_peaks(flow, evidence, first_deep, bars, a, b, out), flow.shape[1], 16)
    method = "peaks of flow" if reflectance is None else "peaks of flow over log reflectance"
    return out, {
        "method": method,
        "used_oct": reflectance is not None,
        "margin": MARGIN,
        "deep_tail_share": tail,
    }


def _divided(flow: Array, reflectance: Array) -> Array:
    """The flow over the log reflectance, whose offset and gain are arbitrary: it is taken as 1 to 2."""
    sample = reflectance[:, ::4, ::4]
    if not sample.any():
        return flow
    low, high = np.quantile(sample[sample != 0], (0.01, 0.99)).astype(np.float32)
    level = reflectance.clip(low, high)
    if low > 0 and not looks_logarithmic(reflectance):
        level, low, high = np.log(level, out=level), np.log(low), np.log(high)
    level -= low
    level /= high - low or np.float32(1)
    level += 1
    return np.asarray(np.divide(flow, level, out=level))


@kernel
def _keep_peaks(
    flow: Array, evidence: Array, first_deep: int, bars: Array, y0: int, y1: int, out: Array
) -> None:
    """Copy the vessels in rows `y0:y1` of `flow` to `out`, judged by `evidence`. All are (slice, y, x) float32.

    `bars` (y, x) is the share of the strongest superficial signal that a peak from `first_deep` on must exceed.
    """
    count = len(flow)
    line, signal, kept = np.empty(count, np.float32), np.empty(count, np.float32), np.empty(count, np.float32)
    for y in range(y0, y1):
        for x in range(flow.shape[2]):
            for z in range(count):
                line[z], signal[z], kept[z] = flow[z, y, x], evidence[z, y, x], 0
            strongest, z, lowered = 0.0, 0, False
            while z < count:
                if z >= first_deep and not lowered:
                    strongest, lowered = strongest * bars[y, x], True
                if signal[z] <= (1 + MARGIN) * strongest or (z > 0 and line[z] <= line[z - 1]):
                    z += 1
                    continue
                top, peak = z, line[z]
                while z < count and line[z] >= _CREST * peak:
                    peak, strongest = max(peak, line[z]), max(strongest, signal[z])
                    z += 1
                while top > 0 and peak >= line[top - 1] >= _CREST * peak:
                    top -= 1
                while line[top] < _CREST * peak:
                    top += 1
                kept[top:z] = line[top:z]
                level = peak
                for step in range(1, top + 1):
                    level = min(level, line[top - step])
                    if level < _FOOT * peak:
                        break
                    kept[top - step] = max(kept[top - step], level)
                    if z - 1 + step < count:
                        kept[z - 1 + step] = max(kept[z - 1 + step], min(level, line[z - 1 + step]))
            for z in range(count):
                out[z, y, x] = kept[z]
