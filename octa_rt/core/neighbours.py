"""Finding the points that are near others."""

from typing import Any

import numpy as np

from octa_rt.core.arrays import Array

_NEARLY_ZERO = 1e-280
"""Far too small to change a distance, but its neighbours among the floats are not denormal."""


def kd_tree(points: Array, **options: Any) -> Any:
    """SciPy's KD-tree of (n, dimensions) `points`.

    SciPy splits equal coordinates at the next float. After 0 that is a denormal number, so in a host program's thread
    that flushes those to zero, the tree would grow until the process crashed.
    """
    from scipy.spatial import KDTree  # noqa: TID251

    return KDTree(np.asarray(points, np.float64) + _NEARLY_ZERO, **options)
