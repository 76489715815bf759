"""A scale of brightness that follows from the order of a scan's values and from their speckle alone.

No increasing curve changes it, so it is the same for an intensity, an amplitude, decibels and any display curve. It is
the scale on which the speckle is equally strong at every brightness. Speckle multiplies, so that is a logarithm of the
intensity, and the skewness of the speckle on it tells the logarithm's gain.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.filters.preview import GreyScan

_WIDEST_GREY = 4.0
"""In units of the scale. A scan without speckle would put its greys infinitely far apart."""
_TRUSTED_RANKS = (0.12, 0.85)
"""The skewness is taken between these ranks among the voxels around vessels. A display's window and the clipping of
up to 3% of a scan leave them alone."""
_LONE_EXCESS = 0.6
"""Where only the brightest of three voxels lies over the upper rank, it does so by about this many units."""
_SKEWS, _GAINS = (-0.02, 0.06, 0.15), (0.8, 0.55, 0.0)
"""The gain at each skewness, as found on simulated scanners. Coarse speckle of few repeats has a long dark tail and a
high gain. Noise that is added to the light leaves a linear scale, which is a logarithm of no gain."""
_STORED_TOP = 10.0
"""The level of white on a scale as stored, at which vessels are about as high as in a clear scan with speckle."""


@dataclass(frozen=True)
class SpeckleScale:
    levels: Array
    """(256,) for each grey. The unit is the mean difference between two voxels that differ by their speckle alone.
    The first level is a floor and the last a ceiling: the voxels on them may have been any darker, or any brighter."""
    gain: float
    """By how much the natural logarithm of the intensity rises in one unit, to judge by the speckle."""
    of_speckle: bool = True
    """False for the values as they were stored, which stand in where a scan has too little speckle."""

    @classmethod
    def as_stored(cls, scan: GreyScan) -> Self:
        """Only the profiles and the masks then tell the gain."""
        greys = np.arange(256).clip(max=scan.ceiling) + 0.5
        power = 2 if scan.scale == "linear" else 1  # The preview of a linear scan holds square roots.
        return cls(_STORED_TOP * (greys / greys[-1]) ** power, 0.0, of_speckle=False)

    @classmethod
    def of(cls, triples: Array, ceiling: int) -> Self:
        """From the (3, 256) histograms of the darkest, the middle and the brightest of three voxels that differ by
        their speckle alone. The greys from `ceiling` on were clipped."""
        shares = triples / max(triples[0].sum(), 1)
        below = np.cumsum(shares, axis=1)
        # Rice's formula: the share of pairs that straddle a level is the density of the voxels there, times their mean
        # difference. For that difference to be 1 everywhere, a grey must be as wide as its voxels over those pairs.
        voxels, straddling = shares.mean(axis=0), 2 / 3 * (below[0] - below[2])
        pairs = np.maximum((straddling[:-1] + straddling[1:]) / 2, voxels[1:] / _WIDEST_GREY + 1e-12)
        widths = np.append(0, voxels[1:] / pairs) * (np.arange(256) < ceiling)
        tops = np.cumsum(widths)
        levels = tops - widths / 2

        unclipped = slice(max(ceiling, 1))
        limits = np.interp(_TRUSTED_RANKS, below.mean(axis=0)[unclipped], tops[unclipped])
        darkest, middle, brightest = shares @ levels.clip(*limits)
        lone = np.interp(limits[1], tops[unclipped], (below[1] - below[2])[unclipped])
        skew = darkest - 2 * middle + brightest + _LONE_EXCESS * lone
        return cls(levels, float(np.interp(skew, _SKEWS, _GAINS)))
