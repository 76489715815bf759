"""The constant that registration or export puts around a scan, whatever its value."""

import numpy as np

from octa_rt.core.arrays import Array, Box, Voxels
from octa_rt.core.boxes import whole

_FLAT_VOXELS = 3
"""Noise seldom repeats a value this often along an A-line."""
_LEAST_PADDING = 5e-4
"""A smaller share of a scan may be flat by chance."""
_LEAST_CONTENT = 0.2
"""Where the darkest value leaves a smaller share of the scan, it is the background of a drawn or thresholded one."""
_SKIRT, _SKIRT_VOXELS = 0.1, 4
"""A blurred vessel's outermost plane has less than this share of the signal that lies so many planes in."""
_LEAST_NOISY = 0.1
"""Noise makes more than this share of the voxels differ from the next one, even in the dark part of 8 bits."""
_ORDINARY_QUANTILE = 0.8
"""Padding borders on any kind of voxel, but a saturated vessel only on voxels brighter than this."""


def unpadded_box(volume: Array) -> Box:
    """The volume without its outer planes of one value, on the sides where the data begin abruptly.

    Where they fade in instead, as in a thresholded scan, or have no noise, as in a drawn one, the planes are dark
    tissue and stay.
    """
    box = list(whole(volume.shape))
    fills = {}
    for axis in range(3):
        planes = np.moveaxis(volume[tuple(box)], axis, 0)
        first, last = (
            next((i for i, plane in enumerate(side) if plane.size < 2 or (plane != plane.flat[0]).any()), 0)
            for side in (planes, planes[::-1])
        )
        box[axis] = slice(first, len(planes) - last)
        fills[axis, 0], fills[axis, -1] = planes[max(first - 1, 0)].flat[0], planes[-last].flat[0]

    def abrupt(axis: int, end: int) -> bool:
        planes = np.moveaxis(volume[tuple(box)], axis, 0)[:: -1 if end else 1][:_SKIRT_VOXELS]
        edge, inner = (np.median(np.abs(planes[k] - np.float64(fills[axis, end]))) for k in (0, -1))
        is_noisy = all(
            np.mean(rows[1:] != rows[:-1]) > _LEAST_NOISY
            for rows in (planes[0], planes[0].T)
            if len(rows) > 1
        )
        return bool(edge > _SKIRT * inner and is_noisy)

    return tuple(
        slice(
            side.start if side.start and abrupt(axis, 0) else 0,
            side.stop if side.stop < n and abrupt(axis, -1) else n,
        )
        for axis, (side, n) in enumerate(zip(box, volume.shape, strict=True))
    )


def between_runs(lines: Voxels, value: float) -> Array:
    """(2, ...) the depths between the runs of `value` at the top and the bottom of the (z, ...) A-lines.

    Both are 0 in one that holds nothing else.
    """
    depth = lines.shape[0]
    runs = np.zeros((2, *lines.shape[1:]), np.int32)
    for run, depths in zip(runs, (range(depth), reversed(range(depth))), strict=True):
        running = runs[0] < depth
        for z in depths:
            running &= lines[z] == value
            if not running.any():
                break
            run += running
    return np.asarray(np.stack([runs[0], depth - runs[1]]) * (runs[0] < depth), np.int32)


def end_runs(lines: Array, value: float) -> Array:
    """Where the (z, line) A-lines hold nothing but `value` from their top or from their bottom on."""
    (first, stop), depths = between_runs(lines, value), np.arange(len(lines))[:, None]
    return np.asarray((depths < first) | (depths >= stop))


def padding_value(lines: Array) -> float | None:
    """The value that pads the ends of the (z, line) A-lines, or whole ones: a wedge, a rim or a ragged edge."""
    if len(lines) < 2 * _FLAT_VOXELS:
        return None
    windows = np.lib.stride_tricks.sliding_window_view(lines, _FLAT_VOXELS, axis=0)
    flat = np.all([windows[..., k] == windows[..., 0] for k in range(1, _FLAT_VOXELS)], axis=0)
    values, counts = np.unique(windows[[0, -1], :, 0][flat[[0, -1]]], return_counts=True)
    for value in values[np.argsort(-counts)[:2]]:  # The commonest may be a black or a saturated level.
        runs = end_runs(lines, value)
        content = np.sort(lines[~runs][::7])
        if not len(content) or (value <= content[0] and runs.mean() > 1 - _LEAST_CONTENT):
            continue
        if value > content[0] == content[len(content) // 2]:  # Without noise, a drawn vessel is flat too.
            continue
        at_ends = runs[: len(flat)] & flat
        if value >= content[-1]:
            beside = ~runs & (np.roll(runs, 1, 0) | np.roll(runs, -1, 0))
            beside[[0, -1]] = False
            ordinary = beside & (lines <= content[int(_ORDINARY_QUANTILE * len(content))])
            at_ends &= ordinary.any(0) | runs.all(0)
        # In a dark part of a scan of whole numbers, the levels on either side are flat as well.
        elsewhere = flat & ~at_ends & np.isin(windows[..., 0], (value - 1, value, value + 1))
        if at_ends.mean() > max(elsewhere.mean(), _LEAST_PADDING):
            return float(value)
    return None
