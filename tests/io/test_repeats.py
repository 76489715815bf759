"""The angiogram of repeated B-scans shows the blood, whatever the sample's motion and however they were stored."""

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import octa_rt
from benchmarks.repeats import SPACING_UM, moved, still_repeats
from octa_rt.cli.main import main
from octa_rt.core.job import Job
from octa_rt.io.repeats import angiogram
from octa_rt.simulate import draw, grow_network


@pytest.fixture(scope="module")
def drawing():
    return draw(grow_network((96.0,) * 3, seed=3), (64, 56, 48), SPACING_UM)


@pytest.fixture(scope="module")
def still(drawing):
    return still_repeats(drawing, np.random.default_rng(0), 4)


def flow(repeats):
    return angiogram(repeats, Job(1)).flow


def test_of_a_still_sample_it_is_the_plain_difference_and_the_mean_amplitude(still):
    found, plain = angiogram(still, Job(2)), np.abs(np.diff(still)).mean(-1)
    assert np.corrcoef(found.flow.ravel(), plain.ravel())[0, 1] > 0.99 and found.shifted_b_scans == 0
    assert_allclose(found.structure, np.abs(still).mean(-1), rtol=1e-5)
    assert_array_equal(found.flow, flow(np.asfortranarray(still)))


# An amplitude has finer detail than its field, so that part of a voxel's shift cannot be undone as well.
@pytest.mark.parametrize(
    ("stored", "carrier", "most"),
    [(np.asarray, 0, 1.12), (np.asarray, 2, 1.12), (np.asarray, np.pi, 1.12), (np.abs, 0, 1.2)],
)
def test_bulk_motion_and_flicker_hardly_brighten_the_tissue(still, drawing, stored, carrier, most):
    rng = np.random.default_rng(1)
    living = moved(still, rng) * np.exp(1j * carrier * np.arange(64))[:, None, None, None]
    living[:, ::3, :, 2] = np.roll(living[:, ::3, :, 2], 2, axis=2)
    living *= rng.uniform(0.8, 1.2, (56, 1, 4))
    calm, found = flow(stored(still)), flow(stored(living))
    assert np.median(np.abs(np.diff(stored(living)))) > 2 * np.median(np.abs(np.diff(stored(still))))
    assert np.median(found) < most * np.median(calm)
    assert found[drawing.mask].mean() > 0.85 * calm[drawing.mask].mean()


def test_a_b_scan_that_jumped_is_put_back_but_a_tilt_stays(still):
    jumped = still.copy()
    jumped[:, 20] = np.roll(still[:, 20], 5, axis=0)
    assert np.corrcoef(flow(jumped)[:55, 20].ravel(), flow(still)[:55, 20].ravel())[0, 1] > 0.98
    tilted = np.stack([np.roll(still[:, y], y, axis=0) for y in range(56)], 1)
    assert angiogram(tilted, Job(1)).shifted_b_scans == 0


@given(st.tuples(*[st.integers(1, 9)] * 3), st.integers(2, 5), st.booleans(), st.floats(-9, 9))
def test_any_shape_and_unit_gives_finite_values_and_missing_ones_stay_in_place(
    shape, count, is_complex, unit
):
    values = np.random.default_rng(0).normal(0, 10**unit, (*shape, 2 * count)).view(complex)
    values = values if is_complex else np.abs(values)
    values[0, 0, 0, 1] = np.nan
    before, found = values.copy(), angiogram(values, Job(1))
    assert np.isfinite([found.flow, found.structure]).all() and found.flow.shape == shape
    assert_array_equal(values, before)


@pytest.mark.parametrize(
    "stored",
    [
        lambda decibels: decibels - 90,
        lambda decibels: (decibels * 100).astype(np.int16),
        lambda decibels: (decibels * 6 + 150).clip(0, 255).astype(np.uint8),
    ],
)
def test_logarithms_give_the_angiogram_of_their_amplitudes(still, stored):
    padding = [(0, 40), (0, 0), (0, 0), (0, 0)]
    expected = angiogram(np.pad(np.abs(still), padding), Job(1))
    found = angiogram(np.pad(stored(20 * np.log10(np.abs(still))), padding), Job(1))
    assert (expected.scale, found.scale) == ("linear", "log")
    assert np.corrcoef(found.flow[:64].ravel(), expected.flow[:64].ravel())[0, 1] > 0.97
    assert not found.structure[65:].any()


@pytest.mark.parametrize(("kind", "fill"), [(np.asarray, 0), (np.abs, 0), (np.abs, 7), (np.abs, np.nan)])
def test_planes_of_padding_change_nothing(still, kind, fill):
    repeats, padding = kind(moved(still, np.random.default_rng(1))), [(10, 40), (3, 0), (0, 5)]
    expected = angiogram(repeats, Job(1))
    found = angiogram(np.pad(repeats, [*padding, (0, 0)], constant_values=fill), Job(1))
    assert_array_equal(found.flow, np.pad(expected.flow, padding))
    assert_array_equal(found.structure, np.pad(expected.structure, padding))


def test_the_scale_that_is_given_is_that_of_the_repeats(still):
    decibels = 20 * np.log10(np.abs(still[:32, :24]))
    told, given, overruled = (
        octa_rt.analyze(decibels, SPACING_UM, axes="zyxr", scale=scale) for scale in (None, "log", "linear")
    )
    assert told.mask.any() and (told.mask == given.mask).all()
    assert [each.summary["input"]["scale"] for each in (told, given, overruled)] == ["log", "log", "linear"]


def test_every_way_of_storing_them_reads_alike(still, tmp_path):
    stored = np.ascontiguousarray(still[::-1].transpose(1, 3, 2, 0))
    np.save(tmp_path / "a.npy", stored)
    stored.tofile(tmp_path / "a.raw")
    scipy.io.savemat(tmp_path / "a.mat", {"field": stored})
    with h5py.File(tmp_path / "a.h5", "w") as file, h5py.File(tmp_path / "b.mat", "w") as matlab:
        file["field"] = stored
        matlab["field"] = np.ascontiguousarray(stored.T).view([("real", "f4"), ("imag", "f4")])
    raw, expected = {"raw_shape": stored.shape, "raw_dtype": "complex64"}, angiogram(still, Job(1))
    for path in tmp_path.iterdir():
        volume = octa_rt.read_volume(path, "yrxz", flip="z", **raw)
        assert_allclose(volume.data, expected.flow, atol=0.02)
        assert_allclose(volume.structure, expected.structure, rtol=1e-5)
    amplitudes = np.abs(1000 * still).astype(np.uint16)
    tifffile.imwrite(
        tmp_path / "a.tif",
        amplitudes.transpose(1, 3, 0, 2),
        imagej=True,  # Fiji takes the repeats for channels.
    )
    assert_array_equal(octa_rt.read_volume(tmp_path / "a.tif", "YRZX").data, flow(amplitudes))


def test_the_command_finds_the_vessels_and_uses_the_amplitude_as_the_oct(still, drawing, tmp_path):
    moved(still, np.random.default_rng(2)).transpose(1, 3, 0, 2).tofile(tmp_path / "scan.raw")
    reading = ["--axes", "yrzx", "--raw-dtype", "complex64", "--raw-shape", "56", "4", "64", "48"]
    output = ["-o", str(tmp_path / "out"), "--spacing", "1.5", "1.5", "1.5"]
    assert main(["analyze", *reading, str(tmp_path / "scan.raw"), *output]) == 0
    result = octa_rt.load_result(tmp_path / "out")
    assert 2 * (result.mask & drawing.mask).sum() > 0.7 * (result.mask.sum() + drawing.mask.sum())
    assert result.summary["region"]["oct"] and result.summary["input"]["repeats"] == 4


@pytest.mark.parametrize(
    ("shape", "axes", "message"),
    [
        ((8, 8, 8), "yrzx", "needs four axes"),
        ((8, 1, 8, 8), "yrzx", "2 to 64 repeats"),
        ((2, 80, 8, 8), "yrzx", "Check their order"),
        ((8, 2, 8, 8), "yrrx", "once each"),
        ((8, 2, 8, 8), "yzx", "as r in --axes"),
    ],
)
def test_what_cannot_be_repeats_is_refused(shape, axes, message):
    with pytest.raises(octa_rt.InputError, match=message):
        octa_rt.analyze(np.ones(shape, np.complex64), SPACING_UM, axes=axes)
