import numpy as np
import pytest

from benchmarks import accuracy_metrics as metrics
from benchmarks import accuracy_peers as peers


@pytest.fixture
def bar():
    mask = np.zeros((24, 24, 40), bool)
    mask[11:14, 11:14] = True
    return mask


def test_scores_of_half_a_bar(bar):
    half = bar.copy()
    half[..., 20:] = False
    scores = metrics.mask_scores(half, bar)
    assert (scores["Dice"], scores["TPR"], scores["FPR"]) == pytest.approx((2 / 3, 0.5, 0))
    assert scores["clDice"] == pytest.approx(2 / 3, abs=0.05)


def test_the_area_under_the_curve_of_perfect_blind_and_inverted_scores(bar):
    assert [metrics.auc(score, bar) for score in (bar * 1.0, bar * 0.0, bar * -1.0)] == [1, 0.5, 0]


@pytest.mark.parametrize("name", peers.FILTERS)
def test_every_peer_finds_a_bar_in_noise(bar, name):
    scan = (bar + np.random.default_rng(0).normal(0, 0.1, bar.shape)).astype(np.float32)
    assert metrics.auc(peers.FILTERS[name](scan), bar) > 0.9
