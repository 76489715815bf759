"""How far a line keeps from its neighbours, which tells a vessel of its own from a second line within theirs."""

from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel
from octa_rt.graph.centrelines import Centrelines, norms, unit
from octa_rt.graph.lumen import Lumen
from octa_rt.graph.tracing import offsets

_SAMPLES = 10  # Along a line, with its ends.
_LINES_PER_PIECE = 256
_PINHOLE_VOXELS = 3.0  # The length of a hole that noise can make in the thinnest vessel.


@dataclass(frozen=True)
class Apart:
    """One row for each of some lines."""

    furthest: Array
    """(n, 3) the line's point that is furthest from its neighbours."""
    beside: Array
    """(n, 3) their nearest point to it."""
    walled_um: Array
    """The length over which tissue lies between the line and its neighbours."""

    @classmethod
    def of(cls, lines: Centrelines, lumen: Lumen, rows: Array, owner: Array, stretches: Array) -> "Apart":
        """Line `rows[i]` beside the (m, 2) `stretches` of points, from first to last, whose rising `owner` is `i`."""
        first, tips = offsets(np.bincount(owner, minlength=len(rows))), lines.tips[rows]

        def piece(start: int) -> Array:
            stop = start + _LINES_PER_PIECE
            found = _nearest(lines.points, tips[start:stop], first[start : stop + 1], stretches)
            return lines.points.take(found.reshape(2, -1), axis=0)

        own, other = np.concatenate(lumen.job.map(piece, range(0, len(rows) + 1, _LINES_PER_PIECE)), axis=1)
        distance = norms(own - other)
        walled = lumen.reach(own, unit(other - own), distance)[0] < distance - 1e-6
        best = distance.round(6).reshape(-1, _SAMPLES).argmax(axis=1) + _SAMPLES * np.arange(len(rows))
        return cls(own[best], other[best], lines.lengths[rows] * walled.reshape(-1, _SAMPLES).mean(axis=1))

    def is_walled_off(self, radius: Array, lumen: Lumen) -> Array:
        """Whether the tissue in between is more than a hole in a vessel of that `radius`."""
        return np.asarray(self.walled_um > radius + _PINHOLE_VOXELS * lumen.spacing.max())


@kernel
def _nearest(points: Array, tips: Array, first: Array, stretches: Array) -> Array:
    """(2, n, samples) points between each of the (n, 2) `tips`, and the nearest to each in that row's `stretches`.

    Row `i` has `stretches[first[i] : first[i + 1]]`. All are indices into the (·, 3) `points`.
    """
    found = np.empty((2, len(tips), _SAMPLES), np.int64)
    for i in range(len(tips)):
        for sample in range(_SAMPLES):
            point = tips[i, 0] + round((tips[i, 1] - tips[i, 0]) * sample / (_SAMPLES - 1))
            least, nearest = np.inf, point
            for stretch in range(first[i], first[i + 1]):
                for other in range(stretches[stretch, 0], stretches[stretch, 1] + 1):
                    square = 0.0
                    for k in range(3):
                        square += (points[point, k] - points[other, k]) ** 2
                    if square < least - 1e-6:
                        least, nearest = square, other
            found[0, i, sample], found[1, i, sample] = point, nearest
    return found
