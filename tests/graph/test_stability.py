"""The smallest change of a mask is a small change of its numbers."""

import numpy as np
import tifffile
from scipy import ndimage

from benchmarks.graph_accuracy import TWO_PHOTON_SPACING, instability
from benchmarks.shapes import polyline
from octa_rt.simulate import draw_mask, grow_network

LIMITS = (0.02, 0.03, 0.06)  # Of length, mean diameter and junctions.


def test_capillaries_among_wide_irregular_vessels():
    shape, spacing = (24, 260, 260), (5.0, 1.2, 1.2)
    wide = polyline([[15, 40, -20], [25, 120, 150], [20, 260, 330]], 24)
    wide = wide.beside(polyline([[25, 120, 150], [50, 330, 90]], 17))
    lumps = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), (1, 6, 6))
    blurred = ndimage.gaussian_filter(draw_mask(wide, shape, spacing).astype(np.float32), (1, 5, 5))
    mask = blurred + 0.1 * lumps / lumps.std() > 0.55
    mask |= draw_mask(grow_network((120, 312, 312), 1), shape, spacing)
    for name, change in instability(mask, spacing, seeds=2).items():
        assert (change < LIMITS).all(), (name, change)


def test_a_real_mask(data):
    mask = tifffile.imread(data / "two_photon" / "bbbDisruption_label.tif") > 0
    for name, change in instability(mask, TWO_PHOTON_SPACING, seeds=1).items():
        assert (change < LIMITS).all(), (name, change)
