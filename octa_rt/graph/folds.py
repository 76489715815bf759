"""Where a centreline doubles back inside its own vessel, as it can once the loops of a porous wall are opened."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.tracing import offsets

# In radii. The two limbs of a real hairpin are at least two apart.
_NEAR, _LONGEST = 0.8, 16.0
_DETOUR = 3.0  # How many times as long as the direct way a fold is. A tight bend is under twice as long.


def unfolded(lines: Centrelines, radius: Array, dead_ends: Array) -> Centrelines:
    """Without the detours that return to where they began. Any of (lines, 2) `dead_ends` stops at its turn."""
    near = _NEAR * radius * (lines.ends[:, 0] != lines.ends[:, 1])
    keep = _off_folds(lines.points, lines.starts, lines.arc, near, dead_ends)
    return lines if keep.all() else lines.gathered(np.flatnonzero(keep), offsets(lines.sum(keep)), lines.ends)


@kernel
def _off_folds(points: Array, starts: Array, arc: Array, near: Array, dead_ends: Array) -> Array:
    """(n,) which of the (n, 3) `points` are on no detour that returns to within its line's `near` µm."""
    keep = np.ones(len(points), np.bool_)
    for line in range(len(near)):
        first, last = starts[line], starts[line + 1] - 1
        here = first
        while here < last:
            back = turn = here
            furthest = 0.0
            for other in range(here + 1, last + 1):
                way, square = arc[other] - arc[here], 0.0
                if way > _LONGEST / _NEAR * near[line]:
                    break
                for k in range(3):
                    square += (points[other, k] - points[here, k]) ** 2
                if square < near[line] ** 2 and way > _DETOUR * near[line] and (here, other) != (first, last):
                    back = other
                if square > furthest + 1e-6 and back == here:
                    turn, furthest = other, square
            if back == last and dead_ends[line, 1]:
                keep[turn + 1 : last + 1] = False
            elif back > here == first and dead_ends[line, 0]:
                keep[first:turn] = False
                back = turn
            else:
                keep[here + 1 : back] = False
            here = max(back, here + 1)
    return keep
