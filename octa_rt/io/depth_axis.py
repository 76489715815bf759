"""Telling the depth axis from the data.

Two things set depth apart in an angiogram. Brightness changes along it (air, layers, attenuation) while it
is level across the field. And it has a direction: the signal rises sharply into a vessel and fades slowly in
the tail below, whereas left and right look alike. One of the two must be clear, and the other not against it.
"""

from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from octa_rt.core.arrays import Array

# In a smaller volume, a single large vessel outweighs both signs.
_SMALLEST_SIDE, _SMALLEST_FIELD = 40, 64
_WIDEST_VESSEL = 40
_SAMPLES = 48
_BLOCK = 20
_OTHER_AXES = ((1, 2), (0, 2), (0, 1))


def contradicting_axis(data: Array) -> int | None:
    """1 or 2 if that axis of the (z, y, x) `data` is clearly depth. None if it is z, or cannot be told."""
    if min(data.shape) < _SMALLEST_SIDE:
        return None
    sample = data[np.ix_(*(np.linspace(0, size - 1, _SAMPLES).astype(int) for size in data.shape))]
    trend, sharpness = _brightness_trends(sample)
    tails = _tail_scores(data)
    for axis, other in ((1, 2), (2, 1)):
        if min(data.shape[0], data.shape[other]) < _SMALLEST_FIELD:
            continue
        lead = trend[axis] / max(trend[0], trend[other], 1e-4)
        tails_elsewhere = max(tails[0], tails[other], 1)
        # Uneven illumination gives a trend too, but a smooth and moderate one.
        layered = trend[axis] > 0.12 and lead > 15 and (sharpness[axis] > 0.3 or lead > 30)
        by_trend = layered and tails[0] < max(2.5, tails[axis] / 2)
        by_tails = tails[axis] > max(5, 2.5 * tails_elsewhere) and trend[0] < max(0.08, 3 * trend[axis])
        by_both = trend[axis] > 0.08 and lead > 5 and tails[axis] > 3.5 * tails_elsewhere
        if by_tails or ((by_trend or by_both) and not _may_be_a_vessel(sample, axis, data.shape[axis])):
            return axis
    return None


def _may_be_a_vessel(sample: Array, axis: int, length: int) -> bool:
    """A surface vessel along a scan axis, with its tail, is a bright sheet like a layer. But it is narrow, or
    it fades along z."""
    planes = np.moveaxis(_ranks(sample), axis, 0)
    profile = planes.sum((1, 2)) / np.maximum(np.count_nonzero(planes, (1, 2)), 1)
    bright = profile > (profile.max() + profile[profile > 0].min()) / 2
    down = _ranks(np.compress(bright, sample, axis)).mean((1, 2))
    return bool(bright.mean() < 0.6 and (bright.mean() * length < _WIDEST_VESSEL or 12 * down.var() > 0.1))


def _ranks(sample: Array) -> Array:
    """From 0 to 1. Zeros and planes of one value are padding, say nothing of the tissue, and get exactly 0."""
    known = sample != 0
    for others in _OTHER_AXES:
        known &= sample.max(others, keepdims=True) > sample.min(others, keepdims=True)
    _, level, counts = np.unique(sample[known], return_inverse=True, return_counts=True)
    ranks = np.zeros(sample.shape)
    if len(counts) >= 8:
        ranks[known] = (np.cumsum(counts) - counts / 2)[level] / counts.sum()
    return ranks


def _brightness_trends(sample: Array) -> tuple[Array, Array]:
    """For each axis, the share of the voxels' variance in rank that lies between its planes, and the
    steepest change over three sampled planes as a share of the whole."""
    ranks = _ranks(sample)
    trend, sharpness = np.zeros(3), np.zeros(3)
    for axis, others in enumerate(_OTHER_AXES):
        filled = np.count_nonzero(ranks, others)
        profile = ranks.sum(others)[filled > 50] / filled[filled > 50]
        if len(profile) < 12:
            return np.zeros(3), np.zeros(3)
        smooth = np.median(sliding_window_view(profile, 5), axis=1)  # Without motion stripes.
        trend[axis] = 12 * smooth.var()
        sharpness[axis] = np.abs(smooth[2:] - smooth[:-2]).max() / max(np.ptp(smooth), 1e-9)
    return trend, sharpness


def _tail_scores(data: Array) -> Array:
    """For each axis, by how many standard errors the steps along it are skewed towards sharp rises."""
    starts = (np.linspace(0, size - _BLOCK, min(6, size // _BLOCK)).astype(int) for size in data.shape)
    blocks = np.stack([data[z : z + _BLOCK, y : y + _BLOCK, x : x + _BLOCK] for z, y, x in product(*starts)])
    blocks = blocks[(blocks.max(axis=1) > blocks.min(axis=1)).min(axis=(1, 2))].astype(
        np.float64
    )  # The edge of padding is a step.
    for _ in range(3):  # Bins of 2×2×2 voxels calm the speckle.
        blocks = np.moveaxis(blocks[:, ::2] + blocks[:, 1::2], 1, 3)
    scores = np.zeros(3)
    for axis in range(3):
        steps = np.diff(blocks, axis=axis + 1).reshape(-1, (_BLOCK // 2) ** 2 * (_BLOCK // 2 - 1))
        steps = steps[np.ptp(steps, axis=1) > 0]
        if len(steps) < 12:
            return np.zeros(3)
        steps -= steps.mean(axis=1, keepdims=True)
        skews = np.mean(steps * steps * steps, axis=1) / np.mean(steps * steps, axis=1) ** 1.5
        # The floor keeps a regular pattern, whose blocks all agree, from passing on a slight skew.
        scores[axis] = skews.mean() / max(skews.std() / np.sqrt(len(skews)), 0.02)
    return scores
