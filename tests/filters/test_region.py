from functools import cache

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import octa_rt
from octa_rt.core import boxes
from octa_rt.core.job import Job
from octa_rt.filters.region import find_region, windows
from octa_rt.filters.region.mirror import mirror_outside
from octa_rt.simulate import Framing, Optics, draw_mask, grow_network, simulate_scan
from octa_rt.simulate.render import encode

SHAPE, SPACING = (128, 88, 96), (3.0, 3.0, 3.0)
EVERYTHING = Framing(
    sag_um=-40, tissue_um=200, glass_lines=3, window=1.05, corner_light=0.6, bright_bscans=0.04, stroke_um=90
)


@cache
def network():
    return grow_network((400, 270, 290), 3)


@cache
def scene(framing=None, air_um=0.0, tilt=(0, 0), shape=SHAPE, **optics):
    keywords = {
        "optics": Optics(focus_um=80, **optics),
        "air_um": air_um,
        "tilt": tilt,
        "with_oct": bool(framing),
    }
    return simulate_scan(shape, SPACING, 3, network=network(), framing=framing, **keywords)


def everything():
    return scene(EVERYTHING, 120, (0.05, -0.03))


def region_of(scan, structure=None, spacing=SPACING):
    return boxes.between(find_region(scan, spacing, Job(2), structure).bounds, scan.shape)


def assert_close_to(truth, region):
    assert region[truth].mean() > 0.88
    assert truth[region].mean() > 0.98


@pytest.mark.parametrize(
    ("air_um", "tilt", "glass"), [(40, (0, 0), 0), (60, (0.1, -0.2), 2), (10, (0, 0.2), 0)]
)
def test_the_surface_is_found_under_air_and_glass(air_um, tilt, glass):
    truth = scene(None, air_um, tilt, glass_signal=glass)
    found = find_region(truth.scan, SPACING, Job(2))
    assert found.surface_found
    assert np.abs(found.bounds[0] * SPACING[0] - truth.surface_um.clip(0)).mean() < 4
    assert np.abs(found.surface * SPACING[0] - truth.surface_um).mean() < 4
    assert np.median(found.bounds[1]) == SHAPE[0]


@pytest.mark.parametrize(
    ("framing", "air_um", "reason"),
    [
        (Framing(sag_um=70), 30, "above_surface"),
        (Framing(glass_lines=4, glass_gap_um=0), 110, "above_surface"),
        (Framing(window=0.95), 0, "outside_window"),
        (Framing(shadows=2), 0, "outside_window"),
        (Framing(tissue_um=200), 0, "below_signal"),
        (Framing(blank_bscans=0.07), 0, "blank_bscans"),
    ],
)
def test_each_framing_is_left_out_for_its_reason(framing, air_um, reason):
    truth = scene(framing, air_um)
    found = find_region(truth.scan, SPACING, Job(2))
    assert_close_to(truth.region, boxes.between(found.bounds, SHAPE))
    assert found.left_out[reason] == pytest.approx(sum(found.left_out.values()), abs=0.01)


def test_all_together_give_the_true_density_and_no_vessel_in_the_glass():
    spacing, optics = (2.0, 2.0, 2.0), Optics(focus_um=80)
    truth = simulate_scan(
        (176, 128, 136), spacing, 3, network=network(), optics=optics, air_um=120, framing=EVERYTHING
    )
    result = octa_rt.analyze(truth.scan, spacing, axes="zyx", device="cpu")
    assert_close_to(truth.region, result.region)
    density = result.summary["length_density_mm_per_mm3"]
    assert density == pytest.approx(truth.length_density(result.region), rel=0.05)
    assert not result.mask[np.arange(176)[:, None, None] * spacing[0] < truth.surface_um - 6].any()

    roi = (slice(10, 80), slice(0, 40), slice(70, 136))
    part = octa_rt.analyze(truth.scan, spacing, axes="zyx", device="cpu", roi=boxes.ranges(roi))
    np.testing.assert_array_equal(part.region, result.region[roi])
    np.testing.assert_array_equal(part.mask, result.mask[roi])
    with pytest.raises(octa_rt.InputError, match="ROI holds no tissue"):
        octa_rt.analyze(truth.scan, spacing, axes="zyx", device="cpu", roi=[(0, 15), (0, 40), (0, 40)])


@pytest.mark.parametrize("floor", [0, 0.12, 0.4])
def test_what_surrounds_the_tissue_may_be_black_or_as_bright_as_it_or_brighter(floor):
    truth = everything()
    noise = floor * np.random.default_rng(0).gamma(4, 0.25, SHAPE).astype(np.float32)
    region = region_of(np.where(truth.region, truth.scan, noise))
    assert region[truth.region].mean() > 0.8
    assert truth.region[region].mean() > 0.93


def test_the_region_ends_where_the_signal_dies():
    truth = scene(Framing(), attenuation_length_um=70, noise_floor=0.05)
    result = octa_rt.analyze(truth.scan, SPACING, axes="zyx", device="cpu")
    assert result.region[truth.region].all()
    assert not result.region[-30:].any()
    well_lit = octa_rt.analyze(scene(Framing()).scan, SPACING, axes="zyx", device="cpu", region=result.region)
    assert result.summary["total_length_um"] == pytest.approx(well_lit.summary["total_length_um"], rel=0.04)


@pytest.mark.parametrize("stroke_um", [150, 1000])
def test_a_stroke_stays_in_the_region(stroke_um):
    healthy, struck = (scene(Framing(tissue_um=240, stroke_um=size), 50).scan for size in (0, stroke_um))
    assert (region_of(healthy) != region_of(struck)).mean() < 0.02


def test_a_deep_layer_without_flow_stays_in_the_region():
    upper = network().with_edges(network().points_um[network().edges, 0].max(1) < 150)
    scan = simulate_scan(SHAPE, SPACING, network=upper, optics=Optics(focus_um=80), air_um=40).scan
    assert region_of(scan)[16:].all()


def test_a_structural_scan_shows_tissue_that_has_no_static_signal():
    truth = scene(Framing(sag_um=50, stroke_um=150), 30, tissue_signal=0)
    assert_close_to(truth.region, region_of(truth.scan, truth.oct))


@pytest.mark.parametrize(
    "store",
    [
        lambda scan: 7 * scan + 100,
        *(lambda scan, e=e: encode(scan, e) for e in ("decibels", "log8", "uint16")),
    ],
)
def test_storage_hardly_changes_the_region(store):
    assert (region_of(store(everything().scan)) != region_of(everything().scan)).mean() < 0.005


@pytest.mark.parametrize("turn", [lambda a: a[:, ::-1], lambda a: a[:, :, ::-1], lambda a: a.swapaxes(1, 2)])
def test_a_mirrored_or_transposed_scan_has_the_same_region(turn):
    scan = everything().scan[:, :87]
    assert (turn(region_of(turn(scan))) != region_of(scan)).mean() < 1e-4


@pytest.mark.parametrize(
    "optics", [{}, {"rayleigh_length_um": 80}, {"tail_strength": 0.9}, {"tail_strength": 0}]
)
@pytest.mark.parametrize("size", [20, 48, 80])
def test_a_cube_of_tissue_is_all_region(optics, size):
    scan = scene(shape=(80, 88, 96), **optics).scan[:size, :size, :size]
    found = find_region(scan, SPACING, Job(2))
    assert not found.left_out
    assert not found.surface_found


@pytest.mark.parametrize("seed", [5, 6, 9, 10])
def test_tissue_beside_a_wide_vessel_is_not_outside_a_window(seed):
    scan = simulate_scan((64, 80, 80), (2, 2, 2), seed, network=grow_network((150, 160, 160), seed)).scan
    assert region_of(scan, spacing=(2, 2, 2)).mean() > 0.9


def test_smoothed_tissue_without_tails_is_not_outside_a_window():
    spacing, rng = (1.5, 1.5, 1.5), np.random.default_rng(0)
    vessels = draw_mask(grow_network((192, 192, 192), seed=7), (96, 128, 128), spacing)
    light = ndimage.gaussian_filter(vessels.astype(np.float32), 1) + 0.08
    for _ in range(4):
        scan = ndimage.gaussian_filter(light * rng.gamma(4, 1 / 4, light.shape).astype(np.float32), 1)
        assert region_of(scan, spacing=spacing).mean() > 0.9


@pytest.mark.parametrize(("seed", "repeats", "blur"), [(0, 4, 0.6), (24, 1, 1), (2, 16, 0)])
def test_tissue_without_tails_stays_beside_a_wide_vessel_that_runs_along_the_rows(seed, repeats, blur):
    spacing, rng = (1.5, 1.5, 1.5), np.random.default_rng(seed)
    vessels = draw_mask(grow_network((192, 192, 192), seed=seed), (96, 128, 128), spacing)
    light = ndimage.gaussian_filter(vessels.astype(np.float32), 1) + 0.08
    scan = ndimage.gaussian_filter(light * rng.gamma(repeats, 1 / repeats, light.shape), blur)
    assert region_of(scan.astype(np.float32), spacing=spacing).mean() > 0.97


def test_the_best_lit_layer_of_a_fading_scan_is_not_bright_air():
    scan = scene(shape=(80, 88, 96), attenuation_length_um=60, noise_floor=0.0005, repeats=30).scan
    assert not find_region(scan, SPACING, Job(2)).surface_found


@pytest.mark.parametrize("share", [0.3, 0.9])
def test_the_zeros_of_a_thresholded_scan_are_tissue(share):
    scan = scene(shape=(80, 88, 96)).scan
    assert region_of(scan * (scan > np.quantile(scan, share))).all()


@pytest.mark.parametrize("background", [0, 0.1])
@pytest.mark.parametrize("radius", [2, 15])
def test_a_drawn_tube_lies_in_tissue(background, radius):
    z, y, x = np.indices((70, 70, 70))
    tube = ndimage.gaussian_filter((np.hypot(z - 30, y - x / 3 - 20) < radius).astype(np.float32), 1)
    assert region_of(tube + np.float32(background)).all()


def test_the_real_stacks_are_all_region(data):
    for name in ("bbbDisruption", "tgMouse"):
        assert region_of(tifffile.imread(data / f"two_photon/{name}.tif"), spacing=(5, 0.994, 0.994)).all()
    for patch in np.load(data / "doppler/odt_testing.npy"):
        assert region_of(patch[0].astype(np.float32)).all()


def test_zero_padding_is_not_tissue_even_above_air():
    padded = np.pad(scene(None, 45).scan, ((10, 7), (0, 20), (5, 0)))
    first, last = find_region(padded, SPACING, Job(2)).bounds
    assert np.abs(first[:85, 8:] - 25).max() <= 2
    assert np.abs(last[:85, 8:] - 138).max() <= 2
    assert not (last - first)[88:].any()
    assert not (last - first)[:, :5].any()


@settings(max_examples=60, deadline=None)
@given(
    st.tuples(*[st.integers(1, 40)] * 3),
    st.tuples(*[st.sampled_from([1.0, 4.0, 6.0, 10.0])] * 3),
    st.integers(0, 999),
)
def test_any_volume_gives_bounds_within_it_and_is_left_alone(shape, spacing, seed):
    rng = np.random.default_rng(seed)
    patches = ndimage.zoom(rng.choice([0, 1, 40], (3, 3, 3)), np.divide(shape, 3), order=0)
    volume = (patches * rng.gamma(rng.choice([2, 1e9]), size=shape).clip(max=5)).astype(
        rng.choice(["u1", "f4"])
    )
    volume.flags.writeable = False
    first, last = find_region(volume, spacing, Job(1)).bounds
    assert ((first >= 0) & (first <= last) & (last <= len(volume))).all()
    assert (last > first).any()


@given(st.integers(0, 999))
def test_the_tissue_is_mirrored_at_the_edges_of_the_region(seed):
    rng = np.random.default_rng(seed)
    tissue, pads = rng.random(rng.integers(1, 6, 3), np.float32), rng.integers(0, 9, (3, 2))
    volume = np.pad(tissue, pads, constant_values=-1)
    bounds = np.array([pads[0, 0], pads[0, 0] + len(tissue)], np.int32)[:, None, None] * (volume >= 0).any(0)
    mirror_outside(volume, bounds, Job(2))
    np.testing.assert_array_equal(volume, np.pad(tissue, pads, "symmetric"))


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=12))
def test_the_best_run_has_the_largest_sum(values):
    start, stop = windows.best_run(np.array(values, np.float32))
    assert sum(values[start:stop]) == max(
        sum(values[i:j]) for j in range(len(values) + 1) for i in range(j + 1)
    )


def test_black_outside_a_window_and_black_bscans_do_not_hide_the_surface():
    truth = everything()
    y, x = np.indices(SHAPE[1:])
    lit = (np.hypot(y - 44, x - 48) < 42) & ~np.isin(y, [20, 21, 22, 23, 60])
    scan = truth.scan * lit
    scan[50:, 33] += scan.mean()  # A bright B-scan, which goes on outside.
    region, plain = region_of(scan), region_of(truth.scan)
    assert not region[:, ~lit].any()
    assert_close_to(plain & lit, region)


@pytest.mark.parametrize("air", [19, 20, 21])
def test_a_bright_surface_lets_in_no_air(air):
    rng = np.random.default_rng(0)
    tissue = scene().scan[:70] / np.median(scene().scan[:70])
    scan = ndimage.gaussian_filter1d(np.pad(tissue, ((air, 0), (0, 0), (0, 0))), 0.5, 0)
    found = find_region(np.float32(scan + rng.rayleigh(0.03, scan.shape)), SPACING, Job(2))
    assert air - 0.5 < found.bounds[0].mean() < air + 2


@pytest.mark.parametrize("vessels", [0, 8])
def test_a_gradual_end_of_the_signal_is_found_without_tails(vessels):
    rng, depths = np.random.default_rng(0), np.arange(SHAPE[0])[:, None, None]
    signal = (1 + vessels * scene().mask) / (1 + np.exp((depths - 64) / 3))
    scan = signal * rng.gamma(4, 0.25, SHAPE) + rng.rayleigh(0.2, SHAPE)
    assert 60 < find_region(np.float32(scan), SPACING, Job(2)).bounds[1].mean() < 70


@pytest.mark.parametrize("floor", [0, 2])
def test_crowded_reflections_on_the_tissue_are_left_out(floor):
    rng, (z, _, x) = np.random.default_rng(0), np.indices(SHAPE)
    scan = np.roll(scene().scan / np.median(scene().scan), 20, 0) * (z >= 20) * np.exp(-z / 40)
    for depth, slope in ((4, 0.05), (13, -0.05), (15, 0.04)):
        scan += 30 * np.exp(-((z - depth - slope * x) ** 2)) * rng.gamma(3, 1 / 3, SHAPE)
    region = region_of(np.float32(scan + floor * rng.rayleigh(0.2, SHAPE)))
    assert region[z < 16].mean() < 0.01
    assert region[26:45].mean() > 0.9
