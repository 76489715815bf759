import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from octa_rt import InputError, read_volume
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.io.scan import load_scan


def load(source, spacing_um=(3, 1.5, 1.5), refractive_index=None, **keywords):
    settings = Settings(refractive_index=refractive_index)
    return load_scan(source, spacing_um=spacing_um, settings=settings, job=Job(2), **keywords)


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", "i2", ">i4", "u8", "f2", "<f4", ">f4", "f8", "g"])
def test_types_become_one_of_three_and_right_arrays_are_not_copied(array, dtype):
    given = array.astype(dtype)
    data = load(given).data
    assert data.dtype == {"u1": np.uint8, "u2": np.uint16}.get(dtype[-2:], np.float32)
    assert_array_equal(data, array)
    assert np.shares_memory(data, given) == (given.dtype == data.dtype)


@pytest.mark.parametrize("unit", [1e-300, 1e-50, 1e45, 1e300])
def test_doubles_beyond_float32_keep_their_proportions(array, unit):
    data = load(array * unit).data
    assert_allclose(data / data.max(), array / array.max(), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_missing_voxels_are_counted_and_many_refused(array, dtype):
    given = array.astype(dtype)
    given[1, 2, :3] = np.nan, np.inf, -np.inf
    before = given.copy()
    volume = load(given)
    assert volume.record["missing_voxels"] == 3
    assert_array_equal(volume.data, np.where(np.isfinite(given), given, 0))
    assert_array_equal(given, before)
    assert load(volume).record == volume.record
    given[:5] = -np.inf
    assert load(given).data[:5].max() == 0
    given[:5] = np.nan
    with pytest.raises(InputError, match=r"45%.*NaN"):
        load(given)


@pytest.mark.parametrize("no_data", [-9999, -999.25, -1e30, 3.4e38, 9.969e36, 1e20, 9999, -1.7e308])
@pytest.mark.parametrize("in_decibels", [False, True])
def test_a_value_that_stands_for_no_data_is_missing(no_data, in_decibels):
    scan = np.random.default_rng(0).gamma(2, 20, size=(60, 70, 20))
    scan = 10 * np.log10(scan) - 15 if in_decibels else scan
    for where in (np.s_[:3], np.s_[1, 1, 1]):
        marked, with_nan = scan.copy(), scan.copy()
        marked[where], with_nan[where] = no_data, np.nan
        found, expected = load(marked), load(with_nan)
        assert_array_equal(found.data, expected.data)
        assert found.record == expected.record


def test_far_values_that_are_data_are_kept():
    rng = np.random.default_rng(0)
    speckle = rng.exponential(size=(60, 70, 20))
    vessels = rng.random(speckle.shape) < 0.02
    for scan in (
        speckle,
        speckle - 1,
        10 * np.log10(speckle),
        np.maximum(10 * np.log10(speckle), 0) - 20,
        np.round(10 * np.log10(speckle)).astype(np.int16),
        np.where(vessels, 1000, speckle),
        np.where(vessels, speckle + 100, 0.1),
        np.where(vessels, 1, -1),
    ):
        assert load(scan).record["missing_voxels"] == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.full((8, 8, 8), 7), "constant"),
        (np.ones((8, 8)), "2D"),
        (np.ones((0, 8, 8)), "empty"),
        (np.ones((8, 8, 8), complex), "magnitude"),
        (None, "not real numbers"),
        ([[1], [2, 3]], "3D array"),
    ],
)
def test_bad_arrays(source, message):
    with pytest.raises(InputError, match=message):
        load(source)


@pytest.mark.parametrize(
    ("spacing_um", "message"),
    [
        (None, "--spacing Z Y X"),
        ((0.003, 0.0015, 0.0015), "wrong unit, such as mm"),
        ((3000, 1500, 1500), "wrong unit, such as nm"),
        ((3, 0, 1), "positive"),
        ((3, np.nan, 1), "positive"),
        ((3, 1), "three numbers"),
        (1.5, "three numbers"),
        ("311", "three numbers"),
    ],
)
def test_bad_spacings(array, spacing_um, message):
    with pytest.raises(InputError, match=message):
        load(array, spacing_um)


def test_the_record_tells_where_the_spacing_came_from(tmp_path, array):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, array, imagej=True, resolution=(1, 1), metadata={"spacing": 2.7, "unit": "um"})
    for source in (path, read_volume(path)):
        volume = load(source, None, refractive_index=1.35)
        assert volume.spacing_um == (2, 1, 1)
        assert (volume.record["spacing_source"], volume.record["stated_spacing_um"]) == ("file", (2.7, 1, 1))
    volume = load(path, np.array([4, 2, 2]))
    assert (volume.spacing_um, volume.record["spacing_source"]) == ((4, 2, 2), "user")
    with pytest.raises(InputError, match="refractive index"):
        load(path, refractive_index=0.74)


def test_a_job_is_admitted_before_its_voxels_are_read(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:200])

    def refuse(shape, spacing_um):
        raise InputError(f"{shape} at {spacing_um}")

    with pytest.raises(InputError, match=r"\(14, 11, 17\) at \(3.0, 1.5, 1.5\)"):
        load(tmp_path / "a.npy", axes="yzx", check_memory=refuse)


def test_a_file_with_one_slice_is_2d(tmp_path, array):
    np.save(tmp_path / "a.npy", array[:1])
    with pytest.raises(InputError, match="single 2D slice"):
        load(tmp_path / "a.npy")


def test_masks_of_any_type_and_label_images(array):
    mask = ndimage.uniform_filter(array, 2) > 180
    labels = ndimage.label(mask)[0]
    assert labels.max() > 16
    for given in (
        mask,
        np.asfortranarray(mask),
        mask * np.uint8(255),
        mask * 0.5,
        labels,
        np.where(mask, 1, np.nan),
    ):
        data = load(given, kind="mask").data
        assert data.dtype == bool and data.flags.c_contiguous
        assert_array_equal(data.view(np.uint8), mask)
    assert not load(np.zeros((1, 1, 1)), kind="mask").data.any()
    assert load(np.ones((2, 2, 2)), kind="mask").data.all()
    for given, message in (
        (array, "grey"),
        (array / 255, "probabilities"),
        (mask + 1, "0 for the background"),
    ):
        with pytest.raises(InputError, match=message):
            load(given, kind="mask")


def test_a_grey_picture_saved_as_rgb_is_no_scan(array):
    with pytest.raises(InputError, match="single grey picture"):
        load(np.dstack([array[0]] * 3))


@pytest.mark.parametrize("option", [{"refractive_index": "1.35"}, {"channel": "0"}])
def test_an_option_of_the_wrong_type_is_not_blamed_on_the_file(tmp_path, array, option):
    np.save(tmp_path / "scan.npy", array)
    with pytest.raises(InputError, match=r"'[\d.]+' is no"):
        load(tmp_path / "scan.npy", **option)
