import numpy as np
import pytest

from octa_rt import extract_graph
from octa_rt.graph import centrelines
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.folds import unfolded
from octa_rt.simulate import simulate_scan


@pytest.fixture
def lines():
    points = np.cumsum(np.random.default_rng(0).normal(1, 0.4, (45, 3)), axis=0)
    return Centrelines(points, np.array([0, 3, 15, 45]), np.arange(6).reshape(3, 2), {"n": np.arange(45)})


@pytest.mark.parametrize("order", [2, 3])
def test_smoothing_solves_its_least_squares_problem(lines, order):
    weights = np.random.default_rng(1).random(45) + 0.01
    smooth = lines.smoothed(np.full(3, 4.0), (lines.points, weights), order)
    for line in range(3):
        at = lines.line == line
        difference = np.diff(np.eye(at.sum()), order, axis=0)
        stiffness = (4 / (lines.lengths[line] / (at.sum() - 1))) ** (2 * order)
        matrix = np.diag(weights[at]) + stiffness * difference.T @ difference
        assert np.allclose(smooth.points[at], np.linalg.solve(matrix, weights[at, None] * lines.points[at]))


def test_resampling_and_smoothing_keep_the_ends(lines):
    even = lines.resampled(0.1)
    assert even.lengths == pytest.approx(lines.lengths, rel=0.005)
    for other in (even, even.smoothed(np.ones(3))):
        assert np.array_equal(other.points[other.tips], lines.points[lines.tips])
        assert np.array_equal(other.values["n"][other.tips], lines.tips)


def test_merging_undoes_splitting(lines):
    cut, nodes = lines.split(np.array([20, 3, 30, 20]))
    assert nodes.tolist() == [6, 2, 7, 6]
    assert cut.ends.tolist() == [[0, 1], [2, 3], [4, 6], [6, 7], [7, 5]]
    whole = cut.merged()
    assert np.array_equal(whole.points, lines.points)
    assert np.array_equal(whole.values["n"], lines.values["n"])
    assert np.array_equal(whole.ends, lines.ends)


def test_folds_are_cut_out_and_a_hairpin_is_not():
    def length(x, y, dead_ends):
        points = np.stack([np.zeros(len(x)), y, x], axis=1).astype(float)
        line = Centrelines(points, np.array([0, len(x)]), np.array([[0, 1]])).resampled(0.5)
        return unfolded(line, np.array([2.0]), np.full((1, 2), dead_ends)).lengths[0]

    assert length([0, 20, 12, 40], [0, 0, 0, 0], False) == pytest.approx(40, abs=0.1)
    assert length([8, 0, 40, 33], [0, 0, 0, 0], True) == pytest.approx(40, abs=0.6)
    assert length([0, 10, 10, 0], [0, 0, 4, 4], True) == pytest.approx(24, abs=0.4)


@pytest.mark.parametrize("points", [1, 150])
def test_lines_that_threads_take_in_parts_are_those_of_one_piece(points, monkeypatch):
    spacing = (2.0, 2.0, 2.0)
    mask = simulate_scan((48, 64, 64), spacing, 0).mask
    whole = extract_graph(mask, spacing, threads=1).graph
    monkeypatch.setattr(centrelines, "_POINTS_PER_PART", points)
    in_parts = extract_graph(mask, spacing, threads=2).graph
    assert len(whole.points["z_um"]) > 3 * points
    for name, column in whole.points.items():
        np.testing.assert_allclose(in_parts.points[name].astype(float), column, rtol=1e-9, atol=1e-9)
