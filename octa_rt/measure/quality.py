"""How good a scan is within its measured region. docs/quality.md explains each figure.

`grey` is the 8-bit preview, and `region`, `mask` and `skeleton` are bool. All are (z, y, x) volumes of one shape.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from octa_rt.core.arrays import Array, Spacing, count_set
from octa_rt.core.boxes import lattice
from octa_rt.core.job import Job

_CUBE_UM = 4.0
"""Signal and noise are judged in cubes that fit into a capillary, since finer noise averages out."""
_CUBE_ROWS, _CUBE_PAIRS = 32, 24
"""The most cubes that are sampled along y, and the most pairs of them along x."""
_LEAST_CUBES = 10
_MAD_TO_SD = 1.4826
"""A normal distribution's standard deviation over its median absolute deviation."""

_LEAST_SIDE = 16
"""In a volume of fewer voxels, a vessel looks like a stripe."""
_PARTS = 4
"""A B-scan is judged in this many parts along depth and along x."""
_NEIGHBOURS = 15
"""A B-scan is compared with this many on either side, so that stripes may come in bursts."""
_FAINT_STRIPE, STRONG_STRIPE = 0.1, 0.4
"""As shares of the vessels' contrast. A stripe must lift or lower three quarters of a B-scan's parts by so much."""
_SPOILING_STRIPE = 0.25
"""A fainter stripe moves no diameter, and may be a wide vessel."""
_FLICKER_DEVIATIONS = 3.0
"""A faint stripe must also stand out of the flicker that all B-scans have."""

_PAIRS, _WINDOW = 96, 96
"""Displacement is sought in this many pairs of adjacent B-scans, in a window of this many voxels a side."""
_MOST_SHIFT = 16
_BETTER_MATCH, _MATCH_DEVIATIONS = 1.15, 5.0
"""A displaced B-scan matches the one before it so much better once shifted, and well above a match by chance."""

_B_SCANS_PER_PIECE = 32
"""An even number, which keeps pairs together."""


@dataclass(frozen=True)
class Quality:
    signal_to_noise: float
    """NaN without vessels."""
    stripes: Array
    """(y,) how far each B-scan is too bright or too dark, as a share of the vessels' contrast. 0 in sound ones."""
    striped_share: float
    displaced_share: float
    saturated_share: float
    measured_share: float

    @classmethod
    def of(
        cls,
        grey: Array,
        region: Array,
        mask: Array,
        skeleton: Array,
        spacing_um: Spacing,
        job: Job,
        clipped: Array | None = None,
        scan_voxels: int = 0,
    ) -> Self:
        """`clipped` marks the voxels of the `lattice` that were clipped. `scan_voxels` counts the whole scan's
        voxels, if the volumes are a part of it."""
        contrast, noise = _contrast_and_noise(grey, region, mask, skeleton, spacing_um, job)
        sample = region[lattice(region.shape)]
        stripes = _stripes(grey[lattice(grey.shape)], sample, contrast, job)
        return cls(
            signal_to_noise=contrast / noise,
            stripes=stripes,
            striped_share=_share(stripes, np.asarray(sample.any((0, 2)))),
            displaced_share=_displaced_share(grey, region, job),
            saturated_share=0.0 if clipped is None or not sample.any() else float(clipped[sample].mean()),
            measured_share=count_set(region) / (scan_voxels or region.size),
        )

    def figures(self) -> dict[str, float | None]:
        """For the summary."""
        found = {name: value for name, value in vars(self).items() if name != "stripes"}
        return {name: None if math.isnan(value) else round(float(value), 4) for name, value in found.items()}


def spoilt_b_scans(
    grey: Array, region: Array, mask: Array, skeleton: Array, spacing_um: Spacing, job: Job
) -> Array:
    """(y,) bool: those that are too striped to measure vessels' profiles in."""
    contrast, _ = _contrast_and_noise(grey, region, mask, skeleton, spacing_um, job)
    sample = lattice(grey.shape)
    return _stripes(grey[sample], region[sample], contrast, job) > _SPOILING_STRIPE


def _contrast_and_noise(
    grey: Array, region: Array, mask: Array, skeleton: Array, spacing_um: Spacing, job: Job
) -> tuple[float, float]:
    """In grey levels: how far the centrelines stand above the background at their depth, and its noise."""
    side = [
        int(np.clip(round(_CUBE_UM / step), 1, n)) for step, n in zip(spacing_um, grey.shape, strict=True)
    ]
    rows, columns = _runs(grey.shape[1], side[1], _CUBE_ROWS), _runs(grey.shape[2], 2 * side[2], _CUBE_PAIRS)
    depth = len(grey) // side[0] * side[0]

    def cubes(volume: Array) -> Array:
        """The sums of its voxels. They are added place by place, since numpy is slow along a short axis."""
        sums = np.zeros((depth // side[0], len(rows) // side[1], len(columns)), np.int32)
        for z, y in np.ndindex(*side[:2]):
            sums += volume[z : depth : side[0], rows[y :: side[1]]].take(columns, 2)
        return np.asarray(sum(sums[..., x :: side[2]] for x in range(side[2])))

    sums, measured, in_mask, on_skeleton = job.map(cubes, (grey, region, mask, skeleton))
    values, inside = sums.astype(np.float32) / math.prod(side), measured == math.prod(side)
    tissue, vessel = inside & (in_mask == 0), inside & (on_skeleton > 0)
    pairs = tissue[..., ::2] & tissue[..., 1::2]
    if min(np.count_nonzero(vessel), np.count_nonzero(pairs)) < _LEAST_CUBES:
        return math.nan, math.nan
    above = [
        plane[on] - np.median(plane[off])
        for plane, on, off in zip(values, vessel, tissue, strict=True)
        if off.any()
    ]
    steps = np.abs(values[..., ::2] - values[..., 1::2])[pairs]
    # The mean, since most steps of a thresholded scan are 0. Rounding to grey levels is noise too.
    return float(np.median(np.concatenate(above))), max(float(steps.mean()) * math.sqrt(math.pi) / 2, 0.3)


def _runs(length: int, run: int, most: int) -> Array:
    """The indices of at most `most` runs, spread evenly over `length`."""
    starts = np.linspace(0, length - run, min(length // run, most)).astype(int)
    return np.asarray(starts[:, None] + np.arange(run)).ravel()


def _stripes(grey: Array, region: Array, contrast: float, job: Job) -> Array:
    """A vessel along x brightens a few parts of a B-scan, but motion nearly all."""
    stripes, measured = np.zeros(grey.shape[1]), np.flatnonzero(region.any((0, 2)))
    if min(len(measured), grey.shape[2], 2 * len(grey)) < _LEAST_SIDE or not contrast > 0:
        return stripes

    def parts(start: int, stop: int) -> Array:
        """(2, B-scans, parts) the sum and the number of each one's voxels. They follow a curved region."""
        values, inside = grey[:, measured[start:stop]], region[:, measured[start:stop]]
        layer = (inside.cumsum(0, np.int16) - 1) * _PARTS // inside.sum(0, np.int16).clip(1)
        column = np.arange(grey.shape[2]) * _PARTS // grey.shape[2]
        cell = (layer * _PARTS + (column + _PARTS**2 * np.arange(stop - start)[:, None]))[inside]
        found = [np.bincount(cell, weights, _PARTS**2 * (stop - start)) for weights in (values[inside], None)]
        return np.reshape(found, (2, stop - start, -1))

    sums, counts = np.concatenate(job.map_range(parts, len(measured), _B_SCANS_PER_PIECE), axis=1)
    levels = sums / counts.clip(1)
    around = np.pad(levels, ((_NEIGHBOURS, _NEIGHBOURS), (0, 0)), "reflect")
    usual = np.median(sliding_window_view(around, 2 * _NEIGHBOURS + 1, axis=0), axis=2)
    low, middle, high = np.quantile((levels - usual) * (counts > 0) / contrast, (0.27, 0.5, 0.73), axis=1)
    flicker = _FLICKER_DEVIATIONS * _MAD_TO_SD * np.median(np.abs(middle))
    excess = np.maximum(low, -high)
    stripes[measured] = excess * (excess > np.clip(flicker, _FAINT_STRIPE, STRONG_STRIPE))
    return stripes


def _displaced_share(grey: Array, region: Array, job: Job) -> float:
    """The share of B-scans that match the one before them clearly better when shifted in depth or along x."""
    if min(grey.shape[0], grey.shape[2]) <= 2 * _MOST_SHIFT or grey.shape[1] < _LEAST_SIDE:
        return 0.0
    sample = region[:, :: max(grey.shape[1] // _LEAST_SIDE, 1)]
    z, x = (_best_window(sample.sum(others)) for others in ((1, 2), (0, 1)))
    rows = (
        _runs(grey.shape[1], 2, _PAIRS)
        if grey.shape[1] > 2 * _PAIRS
        else np.arange(grey.shape[1]).repeat(2)[1:-1]
    )
    pieces = job.map_range(
        lambda a, b: _matches(grey[z, rows[a:b], x], region[z, rows[a:b], x]), len(rows), _B_SCANS_PER_PIECE
    )
    best, unshifted, chance = np.concatenate(pieces, axis=1)
    displaced = best > np.maximum(_BETTER_MATCH * unshifted + 2 * chance, _MATCH_DEVIATIONS * chance)
    return _share(displaced, best)


def _matches(grey: Array, region: Array) -> Array:
    """(3, pairs) how well each two B-scans match: at the best shift, without one, and by chance."""
    inside = region.transpose(1, 0, 2)
    scans = grey.transpose(1, 0, 2) * inside.astype(np.float32)
    scans -= inside * (scans.sum(2, keepdims=True) / inside.sum(2, np.float32, keepdims=True).clip(1))
    spectra = np.fft.rfft2(scans)
    # A blur of one voxel keeps the speckle out of the match.
    frequency = np.hypot(np.fft.fftfreq(scans.shape[1])[:, None], np.fft.rfftfreq(scans.shape[2]))
    blur = np.exp(-((2 * np.pi * frequency) ** 2) / 2).astype(np.float32)
    matches = np.fft.irfft2(spectra[::2] * spectra[1::2].conj() * blur, scans.shape[1:])
    shifts = np.arange(-_MOST_SHIFT, _MOST_SHIFT + 1)
    return np.array([matches[:, shifts[:, None], shifts].max((1, 2)), matches[:, 0, 0], matches.std((1, 2))])


def _best_window(counts: Array) -> slice:
    """The `_WINDOW` that holds most of the `counts`."""
    start = int(sliding_window_view(counts, min(_WINDOW, len(counts))).sum(1).argmax())
    return slice(start, start + _WINDOW)


def _share(some: Array, of: Array) -> float:
    return int(np.count_nonzero(some)) / max(int(np.count_nonzero(of)), 1)
