"""The zeros that registration or export put around a scan."""

import numpy as np

from octa_rt.core.arrays import Array, Box
from octa_rt.core.boxes import whole


def unpadded_box(volume: Array) -> Box:
    """The volume without its outer planes of zeros, on the sides where the data begin abruptly.

    Where they fade in instead, as in a thresholded scan, the zeros are dark tissue and stay.
    """
    box = list(whole(volume.shape))
    for axis in range(3):
        planes = np.moveaxis(volume[tuple(box)], axis, 0)
        first, last = (next((i for i, p in enumerate(side) if p.any()), 0) for side in (planes, planes[::-1]))
        box[axis] = slice(first, len(planes) - last)

    def abrupt(axis: int, end: int) -> bool:
        plane = np.moveaxis(volume[tuple(box)], axis, 0)[end]
        return bool(np.count_nonzero(plane) > plane.size / 2)

    return tuple(
        slice(
            side.start if side.start and abrupt(axis, 0) else 0,
            side.stop if side.stop < n and abrupt(axis, -1) else n,
        )
        for axis, (side, n) in enumerate(zip(box, volume.shape, strict=True))
    )
