from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from octa_rt.simulate import Optics, VesselNetwork, random_optics, simulate_scan
from octa_rt.simulate.fields import apply_speckle, blur

CLEAN = Optics(
    flow_spread=0,
    dropouts=0,
    wall_signal=1,
    blood_length_um=1e9,
    tail_texture=0,
    tissue_signal=0,
    attenuation_length_um=1e9,
    rayleigh_length_um=1e9,
    vignetting=0,
    axial_blur_um=0.1,
    lateral_blur_um=0.1,
    repeats=1e6,
    noise_floor=0,
    stripes=0,
    flicker=0,
)


def capillary(start, end, optics=CLEAN, **keywords):
    network = VesselNetwork(np.array([start, end], float), np.array([3.0, 3.0]), np.array([[0, 1]]))
    return simulate_scan((80, 21, 21), (1, 1, 1), network=network, optics=optics, **keywords)


def test_a_tail_has_its_strength_and_length_and_only_points_down():
    line = capillary((10, 10, -9), (10, 10, 30)).scan[:, 10, 10]
    assert line[10] == pytest.approx(1, abs=0.01)
    assert line[14] == pytest.approx(0.5, abs=0.06)
    assert line[40] / line[20] == pytest.approx(np.exp(-1), abs=0.01)
    assert not line[:6].any()


def test_a_capillary_along_the_beam_loses_its_signal():
    assert capillary((-9, 10, 10), (99, 10, 10)).scan[40, 10, 10] == pytest.approx(CLEAN.along_beam, abs=0.01)


def test_air_is_darker_than_tissue_and_does_not_count_in_the_density():
    scene = capillary((10, 10, -9), (10, 10, 30), replace(CLEAN, tissue_signal=0.2), air_um=20)
    assert not scene.scan[:19].any()
    assert scene.scan[22:, 0].min() > 0.1
    assert scene.measures()["vessel_volume_fraction"] == pytest.approx(scene.mask[20:].mean())


def test_a_scan_repeats_with_its_seed():
    first, again, other = (simulate_scan((40, 48, 48), seed=seed).scan for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).mean() > 0.99


@given(st.integers(0, 10**6))
def test_every_scanner_gives_a_finite_scan_of_a_type_that_analysis_takes(seed):
    optics = random_optics(np.random.default_rng(seed))
    scan = capillary((10, 10, -9), (30, 10, 30), optics, air_um=9, tilt=(0.1, -0.2), seed=seed).scan
    assert scan.dtype in (np.uint8, np.uint16, np.float32)
    assert np.isfinite(scan).all()
    assert scan.std() > 0


@given(st.tuples(*[st.integers(1, 12)] * 3), st.tuples(*[st.floats(0.2, 3)] * 3))
def test_the_blur_is_a_gaussian(shape, sigmas):
    volume = np.random.default_rng(0).random(shape, np.float32)
    expected = ndimage.gaussian_filter(volume, sigmas, mode="nearest", truncate=3)
    np.testing.assert_allclose(blur(volume, np.array(sigmas)), expected, atol=1e-5)


@pytest.mark.parametrize("repeats", [1, 4, 16])
def test_speckle_falls_with_the_root_of_the_repeats_whatever_its_grain(repeats):
    volume = np.ones((64, 64, 64), np.float32)
    apply_speckle(volume, np.random.default_rng(0), repeats, np.array([1.0, 0, 0.7]))
    assert (volume.mean(), volume.std()) == pytest.approx((1, repeats**-0.5), rel=0.03)
