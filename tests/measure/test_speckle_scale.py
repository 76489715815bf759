import numpy as np
import pytest

from octa_rt.measure.speckle_scale import SpeckleScale


def light(repeats):
    """(n, 3) voxels of the same mean, for means over a wide range."""
    rng = np.random.default_rng(0)
    return np.exp(rng.uniform(0, 4, (100_000, 1))) * rng.gamma(repeats, 1 / repeats, (100_000, 3))


def scale_of(values, ceiling=255):
    greys = np.interp(values, np.quantile(values, (0.001, 0.999)), (0, 255)).astype(int)
    triples = np.array([np.bincount(column, minlength=256) for column in np.sort(greys).T])
    scale = SpeckleScale.of(triples, ceiling)
    return scale, scale.levels[greys], greys


@pytest.mark.parametrize("curve", [np.log, np.sqrt, np.cbrt])
def test_the_scale_is_the_logarithm_in_units_of_the_speckle(curve):
    logs = np.log(values := light(8))
    middle = (logs > 1) & (logs < 3)
    slope = np.polyfit(scale_of(curve(values))[1][middle], logs[middle], 1)[0]
    assert slope == pytest.approx(np.abs(logs[:, 0] - logs[:, 1]).mean(), rel=0.03)


def test_coarser_speckle_has_the_higher_gain():
    gains = [scale_of(np.log(light(repeats)))[0].gain for repeats in (2, 8, 50)]
    assert gains[0] > gains[1] > gains[2]


def test_a_ceiling_changes_nothing_below_it():
    (whole, _, greys), (clipped, *_) = (scale_of(np.log(light(4)), ceiling) for ceiling in (255, 220))
    assert 0.03 < np.mean(greys >= 220) < 0.15
    assert np.array_equal(whole.levels[:220], clipped.levels[:220])
    assert (clipped.levels[220:] == clipped.levels[-1]).all()
    assert clipped.gain == pytest.approx(whole.gain)


@pytest.mark.parametrize("ceiling", [0, 1, 255])
@pytest.mark.parametrize("grey", [None, 0, 100, 255])
def test_no_voxels_or_one_grey_give_a_finite_scale(grey, ceiling):
    scale = SpeckleScale.of(np.tile(50.0 * (np.arange(256) == grey), (3, 1)), ceiling)
    assert np.isfinite([*scale.levels, scale.gain]).all()
