"""Stalls: the volumes of a series in which a capillary of their mean carries no flow, and so does not show."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.lumen import section_axes

if TYPE_CHECKING:
    from octa_rt.io.series import Series

UNKNOWN, FLOWING, STALLED = -1, 0, 1

_ACROSS = np.array([(0, 0), (0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5)])
"""Where a section is read, in radii along its level and its upright axis."""
_BESIDE_VOXELS = 2.0
"""The background is read this far past the wall."""
STALLED_SHARES = (0.25, 0.5)
"""A stalled capillary has less than this share of its usual contrast: the first if it is noisy, at most the second."""
_DEVIATIONS, _FLICKER = 3.5, 0.7
"""Between, it must fall by this many times its noise, or times this share of its scatter in time if that is more."""
_NOISIEST = 0.25
"""A capillary whose noise is over this share of its contrast is not judged."""
_BRIGHT_PERCENTILE, _DIMMEST_VOLUME = 80, 0.4
"""A volume's brightness is this percentile of its capillaries', which stalls hardly move. A volume with less than this
share of the usual one is spoilt, as by a movement."""
_PEERS, _SPOILT = 16, 0.65
"""A movement during a volume spoils a run of whole B-scans, where stalls are scattered. So a capillary is not judged
if the median of so many others in its B-scans has less than this share of its usual contrast."""


@dataclass(frozen=True)
class Stalls:
    """The stalls in a series of volumes. A table maps each column's name to a 1D array, with NaN for an empty value."""

    states: Array
    """(t, segments) 0 where a capillary flows, 1 where it is stalled, and -1 where it was not judged."""
    segment_ids: Array
    interval_s: float | None

    def of_segments(self, segment_ids: Array) -> "Stalls":
        """For an edited graph. The segments that an edit has made are unknown."""
        known = np.isin(segment_ids, self.segment_ids)
        states = np.full((len(self.states), len(segment_ids)), UNKNOWN, np.int8)
        states[:, known] = self.states[:, np.searchsorted(self.segment_ids, segment_ids[known])]
        return Stalls(states, segment_ids, self.interval_s)

    @cached_property
    def events(self) -> dict[str, Array]:
        """The table of stalls.csv, with a row for each stall."""
        padded = np.pad(self.states.T, ((0, 0), (1, 1)), constant_values=UNKNOWN)
        steps = np.diff((padded == STALLED).astype(np.int8))
        (row, first), (_, stop) = np.nonzero(steps == 1), np.nonzero(steps == -1)
        return {
            "segment_id": self.segment_ids[row],
            "first_frame": first,
            "duration_frames": stop - first,
            "start_s": self._seconds(first),
            "duration_s": self._seconds(stop - first),
            "is_cut": (padded[row, first] == UNKNOWN) | (padded[row, stop + 1] == UNKNOWN),
        }

    @cached_property
    def by_time(self) -> dict[str, Array]:
        """The table of stalls_by_time.csv, with a row for each volume."""
        frames, (judged, stalled, share) = np.arange(len(self.states)), self._counts(axis=1)
        times = {"frame": frames, "time_s": self._seconds(frames)}
        return times | {"n_capillaries": judged, "n_stalled": stalled, "stalled_fraction": share}

    @cached_property
    def columns(self) -> dict[str, Array]:
        """For the table of segments. They are empty for a segment that was never judged."""
        judged, _, share = self._counts(axis=0)
        stalls = np.bincount(
            np.searchsorted(self.segment_ids, self.events["segment_id"]), minlength=len(judged)
        )
        return {"n_stalls": np.where(judged > 0, stalls, np.nan), "stalled_fraction": share}

    def _counts(self, axis: int) -> tuple[Array, Array, Array]:
        judged, stalled = (self.states != UNKNOWN).sum(axis), (self.states == STALLED).sum(axis)
        return judged, stalled, stalled / np.where(judged > 0, judged, np.nan)

    def _seconds(self, frames: Array) -> Array:
        return np.asarray(frames * (self.interval_s or np.nan))


def mean_of(values: Array) -> float:
    """Of those that are not NaN."""
    return float(np.nanmean(values)) if np.isfinite(values).any() else np.nan


def find_stalls(
    series: "Series", lines: Centrelines, chosen: Array, mask: Array, spacing: Array, corner: Array, job: Job
) -> Array:
    """The `states` of the `chosen` lines. Those are in µm within `mask`, which begins at the series' voxel `corner`."""
    states = np.full((len(series.frames), len(lines)), UNKNOWN, np.int8)
    chosen = chosen & (lines.sum(lines.values["measured"]) > 1)
    if not chosen.any():
        return states
    halves = _contrasts(series, lines.select(chosen), mask, spacing, corner, job)
    contrast = halves.mean(axis=2)
    usable = (np.isfinite(contrast).sum(axis=0) >= 2) & (np.nan_to_num(contrast).sum(axis=0) > 0)
    if not usable.any():
        return states
    halves, contrast = halves[:, usable], contrast[:, usable]
    level = np.maximum(np.nanpercentile(contrast, _BRIGHT_PERCENTILE, axis=0), 1e-30)
    gain = np.array(
        [
            np.nanpercentile(row, _BRIGHT_PERCENTILE) if np.isfinite(row).any() else 0
            for row in contrast / level
        ]
    )
    gain = np.where(gain > _DIMMEST_VOLUME * max(np.median(gain), 0), gain, np.nan)[:, None]
    contrast, level = contrast / gain, level / 2
    for _ in range(3):  # The usual contrast is that of the volumes in which it flows, however few those are.
        is_flowing = contrast > STALLED_SHARES[1] * level
        level = _mean_where(contrast, is_flowing)
    along_y = lines.points[lines.quartiles[:, 1], 1][chosen][usable]
    contrast[_is_spoilt(contrast / level, along_y)] = np.nan
    is_flowing &= np.isfinite(contrast)
    # Flow changes both halves of a capillary alike, so their difference is noise.
    difference = np.diff(halves, axis=2)[..., 0] / (2 * gain)
    noise, scatter = (
        np.sqrt(_mean_where((each - _mean_where(each, is_flowing)) ** 2, is_flowing)) / level
        for each in (difference, contrast)
    )
    threshold = (1 - _DEVIATIONS * np.maximum(noise, _FLICKER * scatter)).clip(*STALLED_SHARES)
    is_judged = np.isfinite(contrast) & (noise <= _NOISIEST)
    states[:, np.flatnonzero(chosen)[usable]] = np.where(is_judged, contrast < threshold * level, UNKNOWN)
    return states


def _is_spoilt(share: Array, along_y: Array) -> Array:
    """(t, capillaries) from each one's `share` of its usual contrast, and the place of its middle."""
    if len(along_y) <= _PEERS:
        return np.zeros(share.shape, bool)
    order = np.argsort(along_y)
    rank = np.argsort(order)[:, None]
    peers = (rank - _PEERS // 2).clip(0, len(order) - _PEERS - 1) + np.arange(_PEERS)
    peers = order[peers + (peers >= rank)]
    return np.array([np.median(row[peers], axis=1) < _SPOILT for row in np.nan_to_num(share, nan=1)])


def _mean_where(values: Array, chosen: Array) -> Array:
    """Over time. NaN where none is chosen."""
    return np.asarray(
        np.where(chosen, values, 0).sum(axis=0) / np.where(chosen.any(axis=0), chosen.sum(axis=0), np.nan)
    )


def _contrasts(
    series: "Series", lines: Centrelines, mask: Array, spacing: Array, corner: Array, job: Job
) -> Array:
    """(t, lines, 2) how much brighter each half of a line is than the darker of its sides. Junctions are left out."""
    at = np.flatnonzero(lines.values["measured"])
    line, radius = lines.line[at], np.nan_to_num(lines.values["mask_radius_um"][at])[:, None, None]
    half = np.arange(len(at)) - np.searchsorted(line, line) >= np.bincount(line)[line] // 2
    axes = np.stack(section_axes(lines.tangents[at]), axis=1)
    section = lines.points[at, None] + radius * (_ACROSS @ axes)
    aside = (radius + _BESIDE_VOXELS * np.cbrt(spacing.prod())) * axes[:, :1]
    voxels = np.rint(np.stack([section, section + aside, section - aside]) / spacing).astype(np.int64)
    in_mask = mask[tuple(np.moveaxis(voxels.clip(0, np.array(mask.shape) - 1), -1, 0))]
    in_mask[0] = False  # A neighbour is no background.
    groups = np.broadcast_to((2 * line + half)[:, None] * 3 + np.arange(3)[:, None, None], in_mask.shape)[
        ~in_mask
    ]
    voxels, count = (voxels[~in_mask] + corner).T, 6 * len(lines)
    least, last = (
        np.maximum(np.bincount(groups, minlength=count) / 2, 1),
        np.array(series.frames.shape[1:])[:, None] - 1,
    )

    def of_frame(number: int) -> Array:
        moved = voxels + series.shifts[number][:, None]
        values = series.frames[number][tuple(clipped := moved.clip(0, last))].astype(float)
        seen = (moved == clipped).all(axis=0) & np.isfinite(values)
        found = np.bincount(groups[seen], minlength=count)
        means = np.bincount(groups[seen], values[seen], count) / np.where(found >= least, found, np.nan)
        axis, left, right = means.reshape(-1, 3).T
        return np.asarray(axis - np.fmin(left, right)).reshape(-1, 2)

    return np.array(job.map(of_frame, range(len(series.frames)), report=True))
