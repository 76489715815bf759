"""A mask of one slice is a picture, whose vessels are as wide as they look."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

from octa_rt import extract_graph

PIXELS = [(1.0, 1.0), (1.5, 0.8)]


def picture(axis, width, pixel):
    """A vessel with round ends along the (n, 2) `axis` in µm, in a field of 140 µm."""
    places = np.moveaxis(np.indices([int(140 / side) for side in pixel]), 0, -1) * pixel
    return (KDTree(axis).query(places, distance_upper_bound=width)[0] <= width / 2)[None]


@pytest.mark.parametrize("pixel", PIXELS)
@pytest.mark.parametrize("width", [3, 7, 20])
@pytest.mark.parametrize("bend", [1e-4, 2.0])
def test_bars_and_arcs_have_their_width_and_length(bend, width, pixel):
    # Exactly along a row or a diagonal, a bar can only be drawn a whole number of those wide.
    for angle in np.radians([7, 33, 52, 80, 111, 160]):
        heading = angle + bend * np.linspace(0, 1, 900)
        axis = np.cumsum(0.1 * np.stack([np.cos(heading), np.sin(heading)], axis=1), axis=0)
        graph = extract_graph(picture(axis - axis.mean(axis=0) + 70, width, pixel), (5, *pixel)).graph
        assert graph.segments["length_um"] == pytest.approx([90], rel=0.03)
        assert graph.segments["diameter_um"] == pytest.approx([width], rel=0.05)
        assert np.median(graph.points["radius_um"]) == pytest.approx(width / 2, abs=0.3)


@pytest.mark.parametrize("width", [1, 2, 5])
def test_a_row_of_pixels_is_as_wide_as_they_are(width):
    segments = extract_graph(np.pad(np.ones((width, 40), bool), 3)[None], (9, 2, 3)).graph.segments
    assert segments["diameter_um"] == pytest.approx([2 * width], rel=0.01)
    assert segments["length_um"] == pytest.approx([117], rel=0.01)


def test_the_slices_thickness_changes_nothing():
    mask = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1, 120, 120)), 2) > 0.03
    thin, thick = (extract_graph(mask, (depth, 2, 1.5)).graph for depth in (0.1, 300))
    assert len(thin.segments["length_um"]) > 30
    for table in ("nodes", "segments", "points"):
        np.testing.assert_equal(getattr(thick, table), getattr(thin, table))
    assert not thin.segments["penetrating"].any()
