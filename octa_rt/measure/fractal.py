"""Fractal dimension by box counting."""

import numpy as np

from octa_rt.core.arrays import Array, Spacing

_FEWEST_BOXES = 4
"""Along the longest side. Larger boxes all hold vessel, whatever the dimension."""
_PAIRED = (
    np.packbits(np.unpackbits(np.arange(256, dtype=np.uint8)).reshape(256, 4, 2).any(axis=2), axis=1)[:, 0]
    >> 4
)
"""For each byte, four bits that say which of its pairs of bits have one set."""


def fractal_dimension(mask: Array, spacing_um: Spacing) -> float:
    """The slope of log(boxes that hold vessel) over log(boxes per µm), or NaN if the mask is too small for one.

    Boxes are as cubic as the voxels allow. They start at the corner of the mask's bounding box and double from the
    voxel's longest edge to a quarter of the box's.
    """
    slices, footprint = np.flatnonzero(mask.any(axis=(1, 2))), np.asarray(mask.any(axis=0))
    if not len(slices):
        return np.nan
    used = (slices, np.flatnonzero(footprint.any(axis=1)), np.flatnonzero(footprint.any(axis=0)))
    voxels = mask[tuple(slice(index[0], index[-1] + 1) for index in used)]
    boxes, shape = np.packbits(voxels, axis=2), np.array(voxels.shape)
    edges = np.array(spacing_um)
    longest = np.argmax(shape * edges)
    size, across, counts = edges.max(), [], []
    while True:
        for axis in range(3):
            while edges[axis] * np.sqrt(2) < size:
                boxes, shape[axis] = _halved(boxes, axis), (shape[axis] + 1) // 2
                edges[axis] *= 2
        if shape[longest] < _FEWEST_BOXES:
            break
        # Counting the boxes along the longest side allows for the last one, which is partly outside.
        across.append(shape[longest])
        counts.append(np.bitwise_count(boxes).sum())
        size *= 2
    return float(np.polyfit(np.log(across), np.log(counts), 1)[0]) if len(counts) > 1 else np.nan


def _halved(boxes: Array, axis: int) -> Array:
    """Boxes twice as long along `axis`. They are packed, eight to a byte along x."""
    along = np.moveaxis(_PAIRED[boxes] if axis == 2 else boxes, axis, 0)
    halved = along[::2] << 4 * (axis == 2)
    halved[: len(along) // 2] |= along[1::2]
    return np.moveaxis(halved, 0, axis)
