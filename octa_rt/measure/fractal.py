"""Fractal dimension by box counting."""

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.skeleton.bits import BitMask

_FEWEST_BOXES = 4
"""Along the longest side. Larger boxes all hold vessel, whatever the dimension."""


def fractal_dimension(mask: BitMask, spacing_um: Spacing) -> float:
    """The slope of log(boxes that hold vessel) over log(boxes per µm), or NaN if the mask is too small for one.

    Boxes are as cubic as the voxels allow. They start at the corner of the mask's bounding box and double from the
    voxel's longest edge to a quarter of the box's.
    """
    slices, footprint = np.flatnonzero(mask.slice_counts()), mask.from_above()
    if not len(slices):
        return np.nan
    used = (slices, np.flatnonzero(footprint.any(axis=1)), np.flatnonzero(footprint.any(axis=0)))
    (z, y, x), shape = (index[0] for index in used), np.array([index[-1] + 1 - index[0] for index in used])
    boxes, along_x = mask.padded[z + 1 : z + 1 + shape[0], y + 1 : y + 1 + shape[1]].view(np.uint64), 1
    edges = np.array(spacing_um)
    longest = np.argmax(shape * edges)
    size, across, counts = edges.max(), [], []
    while True:
        for axis in range(3):
            while edges[axis] * np.sqrt(2) < size:
                if axis < 2:
                    boxes = _halved(boxes, axis)
                else:
                    boxes = _widened(boxes if along_x > 1 else _moved_back(boxes, int(x) + 8), along_x)
                    along_x *= 2
                shape[axis] = (shape[axis] + 1) // 2
                edges[axis] *= 2
        if shape[longest] < _FEWEST_BOXES:
            break
        # Counting the boxes along the longest side allows for the last one, which is partly outside.
        across.append(shape[longest])
        counts.append(np.bitwise_count(boxes).sum())
        size *= 2
    return float(np.polyfit(np.log(across), np.log(counts), 1)[0]) if len(counts) > 1 else np.nan


def _moved_back(words: Array, bits: int) -> Array:
    """(z, y, n) rows of uint64 without their first `bits`."""
    words, shift = words[..., bits // 64 :], np.uint64(bits % 64)
    moved = words >> shift
    if shift:
        moved[..., :-1] |= words[..., 1:] << np.uint64(64) - shift
    return np.asarray(moved)


def _widened(boxes: Array, length: int) -> Array:
    """Boxes twice as long along x. Each is the lowest of its `length` bits, or one word once it has as many."""
    if length >= 64:
        return _halved(boxes, 2)
    return np.asarray((boxes | boxes >> length) & (2**64 - 1) // (4**length - 1))


def _halved(boxes: Array, axis: int) -> Array:
    """With each two words along `axis` merged."""
    along = np.moveaxis(boxes, axis, 0)
    halved = along[::2].copy("K")
    halved[: len(along) // 2] |= along[1::2]
    return np.moveaxis(halved, 0, axis)
