import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from scipy import ndimage

from octa_rt.core.job import Job
from octa_rt.filters.levels import canonical
from octa_rt.io.padding import unpadded_box
from octa_rt.simulate import simulate_scan
from octa_rt.simulate.render import encode


@pytest.fixture(scope="module")
def truth():
    return simulate_scan((48, 64, 64), (2.0, 2.0, 2.0), 1)


def levels(volume):
    return canonical(volume, None, Job(2))


@pytest.mark.parametrize(("encoding", "scale"), [("uint8", "linear"), ("log8", "log")])
@pytest.mark.parametrize("offset", [100, 32768, -40, -255, -32768])
def test_an_offset_changes_nothing(truth, encoding, scale, offset):
    scan = encode(truth.scan, encoding)
    found = levels(scan.astype(np.float32) + offset)
    assert found.scale == scale
    assert_array_equal(found.values, levels(scan).values)


@pytest.mark.parametrize("encoding", ["uint8", "decibels"])
@pytest.mark.parametrize("fill", [0, -320, "max", "median"])
@pytest.mark.parametrize("shape", ["wedge", "ragged", "window", "blank B-scan"])
def test_padding_at_any_constant_is_missing(truth, encoding, fill, shape):
    scan = encode(truth.scan, encoding).astype(np.float32)
    z, y, x = np.indices(scan.shape)
    shifts = np.random.default_rng(0).integers(6, size=(2, 64))
    padding = {
        "wedge": z > 47 - x / 3,
        "ragged": (z < shifts[0][y]) | (x < shifts[1][y]),
        "window": np.hypot(y - 32, x - 32) > 30,
        "blank B-scan": y == 21,
    }[shape]
    found = levels(np.where(padding, getattr(np, fill)(scan) if isinstance(fill, str) else fill, scan))
    assert not found.values[padding].any()
    assert np.mean(found.values[~padding] == 0) < 0.01
    assert found.values.max() <= np.ptp(scan) + 1e-4
    assert (found.scale, found.ceiling) == (levels(scan).scale, np.inf)


def test_a_box_of_padding_is_found_but_darkness_is_not_padding(truth):
    for fill in (0, -320, 0.2, 9):
        padded = np.pad(truth.scan, ((3, 0), (0, 0), (5, 9)), constant_values=fill)
        assert unpadded_box(padded) == np.s_[3:51, 0:64, 5:69]
    sparse = np.pad(truth.scan * (truth.scan > np.quantile(truth.scan, 0.95)), 4)
    assert unpadded_box(sparse) == unpadded_box(sparse + 100) == np.s_[0:56, 0:72, 0:72]


@pytest.mark.parametrize("offset", [-20, 32768])
def test_scattered_zeros_far_from_or_among_other_values_are_missing(truth, offset):
    scan = 8 * np.log(truth.scan) + 35 + offset
    holes = np.random.default_rng(0).random(scan.shape) < 0.02
    found = levels(np.where(holes, 0, scan)).values
    assert not found[holes].any()
    assert found.max() <= np.ptp(scan)


@pytest.mark.parametrize("encoding", ["linear", "decibels"])
def test_clipped_voxels_are_restored_and_are_no_padding(truth, encoding):
    scan = encode(truth.scan, encoding)
    found, plain = levels(np.minimum(scan, np.quantile(scan, 0.94))), levels(scan)
    assert (found.scale, found.facts["padding_value"]) == (plain.scale, None)
    assert np.mean(found.values >= found.ceiling) == pytest.approx(0.06, abs=1e-3)
    clipped = found.values >= found.ceiling
    before, after = (
        np.abs(values - plain.values[clipped]).mean() for values in (found.ceiling, found.values[clipped])
    )
    assert after < 0.75 * before


@pytest.mark.parametrize(("blur", "noise"), [(0, 0), (1, 0), (0, 0.05), (1, 0.03)])
def test_a_drawn_phantom_is_linear_and_keeps_its_vessels(truth, blur, noise):
    scan = ndimage.gaussian_filter(truth.mask.astype(np.float32), blur)
    found = levels(scan + noise * np.random.default_rng(0).standard_normal(scan.shape, np.float32))
    assert (found.scale, found.ceiling) == ("linear", np.inf)
    assert found.values[truth.mask].all()


def test_hot_voxels_do_not_make_decibels_look_linear(truth):
    decibels = 10 * np.log10(truth.scan) + 100
    decibels.ravel()[np.random.default_rng(0).integers(decibels.size, size=10)] = 10_000
    assert levels(decibels).scale == "log"


@given(arrays(np.float32, array_shapes(min_dims=3, max_dims=3, max_side=12), elements=st.integers(-9, 9)))
def test_any_volume_gives_finite_values_from_zero_on_and_is_left_alone(volume):
    volume.flags.writeable = False
    values = levels(volume).values
    assert np.isfinite(values).all()
    assert values.min() >= 0


@pytest.mark.parametrize(("blur", "speckle"), [(0, 0), (1, 0), (1, 0.3)])
def test_the_even_background_of_a_drawn_tube_is_no_padding(blur, speckle):
    z, y, _ = np.indices((32, 40, 48))
    tube = ndimage.gaussian_filter(1.0 * (np.hypot(z - 15.5, y - 19.5) <= 3), blur)
    tube *= np.random.default_rng(0).lognormal(0, speckle, tube.shape)
    assert unpadded_box(0.1 + tube) == np.s_[0:32, 0:40, 0:48]
