"""Smooth surfaces through a volume of scores, by semi-global matching (Hirschmüller 2008)."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel

_SMOOTHING_CELLS = 0.7
"""The sigma that takes the steps out of a surface of whole depths, and leaves the foveal pit."""


def best_surface(
    scores: Array, stiffness: float, around: Array | None = None, reach: range | None = None
) -> Array:
    """The (y, x) depth of the surface with the highest sum of (y, x, z) `scores`.

    Each step in depth between neighbours costs `stiffness`. With `around`, the surface lies at the offsets in
    `reach` from that one, and it is free to follow it.
    """
    from scipy import ndimage

    start = 0
    if around is not None and reach is not None:
        start = np.rint(around).astype(int) + reach.start
        depths = np.add.outer(start, np.arange(len(reach)))
        scores = np.take_along_axis(scores, depths.clip(0, scores.shape[2] - 1), 2)
    total = np.zeros(scores.shape, np.float32)
    for order in ((0, 2, 1), (1, 2, 0)):
        paths = _path_scores(np.ascontiguousarray(scores.transpose(order), np.float32), np.float32(stiffness))
        total += paths.transpose(np.argsort(order))
    found = ndimage.median_filter(total.argmax(2), 3, mode="nearest") + start
    # An odd reflection keeps the slope at the borders.
    padded = np.pad(found.astype(np.float64), 3, "reflect", reflect_type="odd")
    return np.asarray(ndimage.gaussian_filter(padded, _SMOOTHING_CELLS)[3:-3, 3:-3])


@kernel
def _path_scores(scores: Array, stiffness: np.float32) -> Array:
    """For (step, z, line) scores, the best sum of a path along each line through each point, up to a constant."""
    steps, depths, lines = scores.shape
    total = -scores
    for backwards in range(2):
        best = np.zeros((depths, lines), np.float32)
        for i in range(steps):
            step = steps - 1 - i if backwards else i
            for z in range(depths):
                for n in range(lines):
                    best[z, n] += scores[step, z, n]
                    total[step, z, n] += best[z, n]
            for z in range(1, depths):
                for n in range(lines):
                    best[z, n] = max(best[z, n], best[z - 1, n] - stiffness)
            for z in range(depths - 2, -1, -1):
                for n in range(lines):
                    best[z, n] = max(best[z, n], best[z + 1, n] - stiffness)
    return total
