"""Hollow vessels are filled and specks on a wall are ignored, but loops and thin vessels stay."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks.shapes import polyline
from octa_rt import extract_graph
from octa_rt.simulate import draw_mask

CUBIC, TALL = (1.0, 1.0, 1.0), (2.0, 1.0, 1.0)
HEADINGS = [(0, 0, 1), (1, 0, 0), (0.3, 1, 0.2), (1, 0.7, 0.6)]


def open_tube(heading, outer, inner, length, spacing, side=110):
    """Through the middle of a cube."""
    z, y, x = (np.arange(0, side, step) - side / 2 + 0.2 for step in spacing)
    z, y = z[:, None, None], y[:, None]
    a, b, c = np.divide(heading, np.linalg.norm(heading))
    along = a * z + b * y + c * x
    square = z**2 + y**2 + x**2 - along**2
    return (abs(along) <= length / 2) & (square <= outer**2) & (square > inner**2)


@pytest.mark.parametrize("heading", HEADINGS)
@pytest.mark.parametrize(("outer", "inner", "spacing"), [(4, 2.5, CUBIC), (6, 3, TALL), (10, 8, CUBIC)])
def test_a_hollow_tube_with_open_ends_is_one_segment(heading, outer, inner, spacing):
    mask = open_tube(heading, outer, inner, 100, spacing)
    result = extract_graph(mask, spacing)
    assert result.graph.segments["length_um"] == pytest.approx([100], rel=0.04)
    assert result.graph.segments["diameter_um"] == pytest.approx([2 * outer], rel=0.04)
    assert np.array_equal(result.mask, mask)


@pytest.mark.parametrize("heading", HEADINGS)
@pytest.mark.parametrize("holes", [0, 12])
def test_a_hollow_tube_through_the_faces_is_like_a_solid_one(heading, holes):
    solid, hollow = (open_tube(heading, 8, inner, 999, CUBIC, 70) for inner in (-0.0, 6))
    solid = ndimage.binary_fill_holes(solid)
    wall, punched = np.argwhere(hollow), np.zeros_like(hollow)
    punched[tuple(np.random.default_rng(0).choice(wall, holes).T)] = True
    hollow &= ~ndimage.binary_dilation(punched, np.ones((3, 3, 3)))
    expected, found = (extract_graph(mask, CUBIC).graph.segments for mask in (solid, hollow))
    assert found["length_um"] == pytest.approx(expected["length_um"], rel=0.03)
    assert found["diameter_um"] == pytest.approx([16], rel=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_a_hollow_fork_is_three_segments(seed):
    tips = Rotation.random(rng=seed).apply([[0, 0, -99], [0, 60, 80], [0, -60, 80]]) + 40

    def fork(less):
        arms = [polyline([[40, 40, 40], tip], r - less) for tip, r in zip(tips, (8, 6, 5), strict=True)]
        return np.any([draw_mask(arm, (80, 80, 80), CUBIC) for arm in arms], axis=0)

    segments = extract_graph(fork(0) & ~fork(2), CUBIC).graph.segments
    assert np.sort(segments["diameter_um"]) == pytest.approx([10, 12, 16], rel=0.04)


@pytest.mark.parametrize("pitch", [12, 20])
def test_the_loops_of_a_dense_lattice_stay_open(pitch):
    a, b, c = ((np.indices((3 * pitch,) * 3) % pitch) - pitch // 2) ** 2
    mask = (a + b <= 5) | (b + c <= 5) | (a + c <= 5)
    assert extract_graph(mask, CUBIC).summary["n_loops"] == 28


def test_a_speck_does_not_join_two_vessels_but_a_thin_vessel_does():
    for gap, components in ((1, 2), (12, 1)):
        mask = np.zeros((12, 20 + gap, 50), bool)
        mask[2:10, 2:10] = mask[2:10, 10 + gap : 18 + gap] = mask[6, 10 : 10 + gap, 25] = True
        assert extract_graph(mask, CUBIC).summary["n_components"] == components
