"""The power to which a scan's values must be raised for its blur to be linear, told from the speckle in its vessels.

Light adds up as intensities, and the speckle of an intensity has a gamma distribution. An amplitude, a saturating
signal or a display curve widens a blurred vessel, and also takes the bright tail off that distribution. For values
whose `p`th power is an intensity, the skewness of their logarithm is about `-p` times its standard deviation.
Noise that is added afterwards has the same effect, so the speckle only sets a limit to the power.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.boxes import lattice
from octa_rt.core.job import Job
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.lumen import section_axes

_ZERO_QUANTILE, _ZERO_BELOW, _LEAST_ZERO = 0.15, 0.6, 1e-3
"""The signal's zero lies under black by the second share of this quantile's level, and by the third of white."""
_MOST_POINTS = 20_000
"""The skewness of this many points is sure enough, so a larger scan gives only some of its stretches."""
_LEAST_POINTS = 8
"""In a stretch, for its own mean to take up little of its speckle."""
_STEEPEST = 0.7
"""The cosine of the angle to the beam. A steeper vessel's signal changes with its course."""
_OFF_AXIS = 0.4
"""The lumen is read on a grid of 3×3 places around the axis, which lie this share of the radius apart."""
_HEADROOM, _OUTLIER = 1.5, 3.0
"""In standard deviations: how far under the ceiling a stretch must lie, and the most that a voxel counts for."""
_SKEWS, _POWERS = (0.85, 1.25, 3.0), (1.0, 2.0, 2.5)
"""The most power for each measured `p`, which reads low where the speckle is coarse. An intensity gives about 0.75."""
_SAMPLES, _CONTRASTS = (300, 2500), (0.06, 0.12)
"""The belief in the speckle rises from 0 to 1 between these numbers of voxels, and between these standard deviations
of their logarithm. What varies less is the vessel itself."""


@dataclass(frozen=True)
class Response:
    """`(level + zero) ** power` is an intensity, for some power from 1 to `most_power`."""

    zero: float = 0.0
    most_power: float = 1.0


def response(
    levels: Array, grey: Array, lines: Centrelines, stretch: Array, spacing_um: Array, job: Job
) -> Response:
    """Of a (z, y, x) `grey` scan whose values stand for the (256,) `levels`, of which the last is a ceiling.

    `stretch` numbers the stretch of each point of the `lines`.
    """
    zero = _ZERO_BELOW * levels[int(np.quantile(grey[lattice(grey.shape, 32)], _ZERO_QUANTILE))] + _LEAST_ZERO
    chosen = lines.values["measured"] & (np.abs(lines.tangents[:, 0]) < _STEEPEST)
    chosen &= stretch % (np.count_nonzero(chosen) // _MOST_POINTS + 1) == 0
    chosen &= np.bincount(stretch, chosen)[stretch] >= _LEAST_POINTS
    if not chosen.any():
        return Response()
    level, upright = section_axes(lines.tangents[chosen])
    reach = _OFF_AXIS * np.nan_to_num(lines.values["mask_radius_um"][chosen, None])
    points = lines.points[chosen]

    def logs_at(place: tuple[int, ...]) -> Array:
        voxels = np.rint((points + reach * (place[0] * level + place[1] * upright)) / spacing_um).astype(int)
        return np.asarray(np.log(levels + zero)[grey[*voxels.clip(0, np.subtract(grey.shape, 1)).T]])

    logs = np.array(job.map(logs_at, product((-1, 0, 1), repeat=2)))
    group = np.unique(stretch[chosen], return_inverse=True)[1]
    means = np.array([(np.bincount(group, row) / np.bincount(group))[group] for row in logs])
    speckle = (logs - means)[means + _HEADROOM * np.std(logs - means) < np.log(levels[-1] + zero)]
    if not speckle.size or (contrast := speckle.std()) < _CONTRASTS[0]:
        return Response()
    speckle = speckle.clip(-_OUTLIER * contrast, _OUTLIER * contrast)
    skew = -np.mean(speckle**2 * speckle) / contrast**4
    belief = np.interp(speckle.size, _SAMPLES, (0, 1)) * np.interp(contrast, _CONTRASTS, (0, 1))
    return Response(float(zero), float(1 + belief * (np.interp(skew, _SKEWS, _POWERS) - 1)))
