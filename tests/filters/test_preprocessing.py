import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from octa_rt.core.job import Job
from octa_rt.filters.normalise import median_log
from octa_rt.filters.resample import resample
from octa_rt.filters.scale import looks_logarithmic
from octa_rt.simulate import simulate_scan

SPACING = (1.5, 1.5, 1.5)
shapes = st.tuples(*[st.integers(1, 12)] * 3)


@pytest.fixture(scope="module")
def scan():
    return simulate_scan((48, 64, 64), SPACING, 1).scan


def normalised(volume, scale="linear", mean=0.22, std=0.08):
    return median_log(volume, scale, Job(), mean=mean, std=std)


def test_the_recipe_is_the_authors_where_the_brightness_fits(scan):
    expected = np.log(ndimage.median_filter(scan, 3, mode="nearest"))
    expected = (expected - expected.min()) / np.ptp(expected)
    found, facts = normalised(scan, mean=expected.mean() + 0.01, std=expected.std())
    assert not facts["brightness_matched"]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_scan_far_from_the_training_range_is_matched(scan):
    found, facts = normalised(scan, mean=0.6, std=0.05)
    assert facts["brightness_matched"]
    np.testing.assert_allclose([found.mean(), found.std()], [0.6, 0.05], atol=2e-3)


def test_decibels_are_not_logged_again(scan):
    decibels = 10 * np.log10(scan) + 100
    assert looks_logarithmic(decibels)
    assert not looks_logarithmic(scan)
    np.testing.assert_allclose(normalised(decibels, "log")[0], normalised(scan)[0], atol=1e-4)


def test_ragged_zeros_stay_out_of_the_normalisation(scan):
    _, y, x = np.indices(scan.shape)
    found = normalised(np.where(x > y // 6, scan, 0))[0]
    assert not found[x < y // 6 - 1].any()
    assert np.abs(found - normalised(scan)[0])[..., 14:].max() < 0.03


@given(shapes, shapes)
def test_resampling_is_linear_interpolation(old, new):
    volume = np.random.default_rng(0).random(old, np.float32)
    centres = [(np.arange(n) + 0.5) * m / n - 0.5 for m, n in zip(old, new, strict=True)]
    expected = ndimage.map_coordinates(volume, np.meshgrid(*centres, indexing="ij"), order=1, mode="nearest")
    np.testing.assert_allclose(resample(volume, new, Job()), expected, atol=1e-5)


@pytest.mark.parametrize("new", [13, 20, 45])
def test_cubic_resampling_keeps_a_parabola(new):
    parabola = ((np.arange(20, dtype=np.float32) + 0.5) / 20) ** 2
    found = resample(parabola[:, None, None], (new, 1, 1), Job(), cubic=True).ravel()
    np.testing.assert_allclose(found[4:-4], (((np.arange(new) + 0.5) / new) ** 2)[4:-4], atol=1e-6)


def test_averaging_takes_the_mean_of_the_covered_voxels():
    volume = np.random.default_rng(0).random((6, 8, 5), np.float32)
    expected = volume.reshape(2, 3, 4, 2, 5).mean(axis=(1, 3))
    np.testing.assert_allclose(resample(volume, (2, 4, 5), Job(), average=True), expected, atol=1e-6)
