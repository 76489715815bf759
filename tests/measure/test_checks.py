import numpy as np
import pytest
from scipy import ndimage

import octa_rt
from octa_rt.simulate import Optics, VesselNetwork, grow_network, simulate_scan

SHAPE, SPACING = (64, 80, 72), (2.0, 2.0, 2.0)


@pytest.fixture(scope="module")
def pipeline():
    with octa_rt.Pipeline(device="cpu") as loaded:
        yield loaded


@pytest.fixture(scope="module")
def truth():
    return simulate_scan(SHAPE, SPACING, 0, optics=Optics(stripes=0), air_um=-40)


def codes(result):
    return [warning["code"] for warning in result.warnings]


def test_a_sound_scan_inside_the_tissue_has_figures_and_no_warning(pipeline, truth):
    for scan in (truth.scan, np.log(truth.scan), np.pad(truth.scan, ((0, 0), (5, 15), (0, 0)))):
        result = pipeline.run(scan, SPACING)
        quality = result.summary["quality"]
        assert codes(result) == []
        assert quality["signal_to_noise"] > 4
        assert quality["striped_share"] == quality["displaced_share"] == quality["saturated_share"] == 0
        assert quality["measured_share"] == pytest.approx(truth.scan.size / scan.size, abs=0.05)


@pytest.mark.parametrize(("spacing", "warns"), [((5, 3, 3), False), ((7, 2, 2), True), ((2, 2, 5), True)])
def test_voxels_as_wide_as_a_capillary_are_warned_of(pipeline, spacing, warns):
    scan = simulate_scan(tuple(150 // step for step in spacing), spacing, 0).scan
    assert ("coarse_voxels" in codes(pipeline.run(scan, spacing, axes="zyx"))) == warns


def test_vessels_along_x_are_no_stripes(pipeline):
    ends = np.array([[8.0 + 9 * k, 10 + 18 * k, x] for k in range(8) for x in (-20, 200)])
    along = VesselNetwork(ends, np.full(16, 3.5), np.arange(16).reshape(8, 2))
    scan = simulate_scan(SHAPE, SPACING, network=grow_network((128, 160, 144), 0).beside(along)).scan
    assert "motion" not in codes(pipeline.run(scan, SPACING))


def test_a_fifth_of_the_b_scans_faintly_striped_is_motion(pipeline, truth):
    scan = truth.scan.copy()
    scan[:, 2::5] += 0.1 * np.random.default_rng(0).gamma(4, 0.25, scan[:, 2::5].shape)
    result = pipeline.run(scan, SPACING, roi=((None, None), (10, None), (None, None)))
    assert codes(result) == ["motion"]
    assert "(y = 12, 17, 22" in result.warnings[0]["message"]
    assert result.summary["quality"]["striped_share"] == pytest.approx(0.2, abs=0.03)


def test_displaced_b_scans_are_motion(pipeline, truth):
    scan = truth.scan.copy()
    scan[:, ::10] = np.roll(scan[:, ::10], 5, 2)
    result = pipeline.run(scan, SPACING)
    assert "motion" in codes(result)
    assert result.summary["quality"]["displaced_share"] == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(
    ("quantile", "warns", "withholds"), [(0.99, 0, 0), (0.97, 1, 0), (0.93, 1, 1), (0.8, 1, 1)]
)
def test_heavy_clipping_withholds_the_widths(pipeline, truth, quantile, warns, withholds):
    summary = pipeline.run(truth.scan.clip(max=np.quantile(truth.scan, quantile)), SPACING).summary
    assert summary["quality"]["saturated_share"] == pytest.approx(1 - quantile, abs=0.01)
    assert [warning["code"] for warning in summary["warnings"]] == ["saturation"] * warns
    assert (summary["withheld"].get("vessel_volume_fraction") == "saturation") == withholds
    assert (summary["mean_diameter_um"] is None) == withholds
    assert summary["total_length_um"] > 0


@pytest.mark.parametrize(("noise", "withholds"), [(0.5, False), (0.8, True)])
def test_noise_gives_low_signal(pipeline, truth, noise, withholds):
    result = pipeline.run(truth.scan + np.random.default_rng(0).rayleigh(noise, SHAPE), SPACING)
    assert "low_signal" in codes(result)
    assert result.summary["preprocessing"]["scale"] == "linear"
    assert (result.summary["length_density_mm_per_mm3"] is None) == withholds


def test_a_mask_of_faint_specks_is_emptied_with_a_warning(pipeline):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).exponential(size=(80, 80, 80)), 1.2)
    result = pipeline.run(noise, (1.5, 1.5, 1.5), region=np.ones(noise.shape, bool))
    assert codes(result) == ["emptied_mask", "no_vessels"]


def test_a_small_region_warns(pipeline, truth):
    region = np.zeros(SHAPE[1:], bool)
    region[20:40, 20:40] = True
    assert "small_region" in codes(pipeline.run(truth.scan, SPACING, region=region))


def test_a_missing_surface_warns_where_it_matters(pipeline, truth):
    assert codes(pipeline.run(truth.scan, SPACING, surface_depth_um=20)) == ["no_surface"]
    deep = grow_network((128, 160, 144), 0).moved(np.array([60.0, 0, 0]))
    assert "no_surface" in codes(pipeline.run(simulate_scan(SHAPE, SPACING, network=deep).scan, SPACING))


def test_stated_axes_that_the_tails_contradict_warn(pipeline, truth):
    assert "orientation" in codes(pipeline.run(truth.scan.transpose(1, 0, 2), SPACING, axes="zyx"))


def test_a_swollen_mask_is_implausibly_dense(truth):
    swollen = ndimage.binary_dilation(truth.mask, iterations=4)
    assert codes(octa_rt.extract_graph(swollen, SPACING)) == ["implausible_density"]
    one_slice = octa_rt.extract_graph(swollen[None, len(swollen) // 2], SPACING)
    assert one_slice.mask.mean() > 0.12 and "implausible_density" not in codes(one_slice)


def test_a_chopped_mask_is_fragmented(truth):
    chopped = truth.mask.copy()
    chopped[::11] = chopped[:, ::11] = chopped[:, :, ::11] = False
    assert codes(octa_rt.extract_graph(chopped, SPACING)) == ["fragmented_graph"]


def test_a_real_eye_has_neither_stripes_nor_low_signal(data):
    flow, structure = (data / f"retina_volume/{name}.tif" for name in ("octa", "oct"))
    result = octa_rt.analyze_retina(flow, (3.125, 15, 15), axes="yzx", oct=structure)
    assert not {"motion", "low_signal"} & set(codes(result))
    assert result.summary["quality"]["signal_to_noise"] > 4
