"""Diameters against the truth, on scans that are blurred and speckled here and not by the simulator."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

import octa_rt
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.filters.preview import GreyScan
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.lumen import Lumen
from octa_rt.graph.vessel_graph import positions
from octa_rt.measure.blurred_disc import disc_profile
from octa_rt.measure.diameters import fit_diameters
from octa_rt.measure.scanner_fit import FWHM_PER_SIGMA
from octa_rt.simulate import draw, grow_network

SHAPE, SPACING = (80, 112, 112), (2.0, 2.0, 2.0)
NO_STRIPES = np.zeros(SHAPE[1], bool)


@pytest.fixture(scope="module")
def drawing():
    return draw(grow_network(tuple(np.multiply(SHAPE, SPACING)), seed=7), SHAPE, SPACING)


def scanned(drawing, sigma_um, repeats=8):
    signal = (0.5 - drawing.wall_um / SPACING[0]).clip(0, 1)
    tail = np.zeros(SHAPE[1:])
    for plane in signal:
        tail = np.maximum(0.94 * tail, 0.5 * plane)
        np.maximum(plane, tail, out=plane)
    blurred = ndimage.gaussian_filter(signal + 0.1, sigma_um / SPACING[0])
    return np.asarray(blurred * np.random.default_rng(0).gamma(repeats, 1 / repeats, SHAPE), np.float32)


def lines_of(graph):
    return Centrelines(positions(graph.points), graph.starts, graph.end_rows, graph.points)


def true_diameters(graph, drawing):
    network, lines = drawing.network, lines_of(graph)
    nearest = KDTree(network.points_um[network.edges].mean(axis=1)).query(lines.points)[1]
    return 2 * lines.mean(drawing.edge_radii_um[nearest], graph.points["measured"])


def bias(graph, column, drawing):
    weights = graph.segments["length_um"]
    return weights @ graph.segments[column] / (weights @ true_diameters(graph, drawing)) - 1


@pytest.fixture(scope="module")
def pipeline():
    with octa_rt.Pipeline(device="cpu", threads=1) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def scan(drawing):
    return scanned(drawing, 2.2)


@pytest.fixture(scope="module")
def result(pipeline, scan):
    return pipeline.run(scan, SPACING, axes="zyx")


def refitted(result, scan, scale="linear", threads=1, resolution=None):
    lumen, grey = Lumen(result.mask, SPACING, Job(threads)), GreyScan.of(scan, scale, Job(1))
    lines, fit = fit_diameters(lines_of(result.graph), lumen, grey, resolution, NO_STRIPES)
    return lines.values["radius_um"], fit


def test_the_model_is_a_disc_with_a_tail_under_a_gaussian():
    step, radius, along, across = 0.05, 4.0, 1.2, 2.0
    z, x = np.mgrid[-400:401, -400:401] * step
    picture = np.maximum(np.hypot(z, x) < radius, 0.5 * ((z > 0) & (np.abs(x) < radius)))
    expected = ndimage.gaussian_filter(picture, (across / step, along / step))[400, 400::20]
    profile = np.empty(len(expected))
    parameters = np.array([*np.log([radius, along**2, across**2]), 0, 0, 0])
    disc_profile(parameters, x[0, 400::20].copy(), 1.0, profile)
    assert profile == pytest.approx(expected / expected[0], abs=0.005)


def test_a_wide_blur_widens_the_mask_but_not_the_diameters(result, drawing):
    summary, fraction = result.summary, drawing.mask.mean()
    assert bias(result.graph, "mask_diameter_um", drawing) > 0.07
    assert abs(bias(result.graph, "diameter_um", drawing)) < 0.05
    assert summary["vessel_volume_fraction"] == pytest.approx(fraction, rel=0.08)
    assert summary["mask_volume_fraction"] == result.mask.sum() / result.region.sum() > 1.05 * fraction
    blur_um = np.hypot(2.2, SPACING[0] / 12**0.5)  # The wall is a voxel thick.
    assert summary["quality"]["blur_fwhm_um"] == pytest.approx(blur_um * FWHM_PER_SIGMA, rel=0.08)
    layers = summary["by_depth"]
    by_layers = np.average(layers["vessel_volume_fraction"], weights=layers["tissue_volume_mm3"])
    assert by_layers == pytest.approx(summary["vessel_volume_fraction"], rel=0.02)


def test_the_standard_errors_cover_the_truth_and_no_more(result, drawing):
    segments = result.graph.segments
    off = np.abs(segments["diameter_um"] - true_diameters(result.graph, drawing))
    assert 0.55 < np.mean(off < segments["diameter_error_um"]) < 0.9
    assert np.mean(off < 2 * segments["diameter_error_um"]) > 0.9


def test_storage_and_threads_change_no_radius(result, scan):
    plain = refitted(result, scan)[0]
    assert np.array_equal(refitted(result, scan, threads=2)[0], plain)
    assert refitted(result, 1000 * scan + 300)[0] == pytest.approx(plain, rel=1e-3)


def windowed(scan):
    decibels = 20 * np.log10(scan)
    black, white = np.quantile(decibels, (0.1, 0.995))
    return np.rint(255 * (decibels - black) / (white - black)).clip(0, 255)


STORAGES = {
    "squared": (np.square, "linear"),
    "root": (np.sqrt, "linear"),
    "root, taken for a logarithm": (np.sqrt, "log"),
    "decibels": (lambda scan: 20 * np.log10(scan), "log"),
    "8-bit window": (windowed, "log"),
    "coarse greys": (lambda scan: np.rint(12 * np.log(scan) + 150), "log"),
    "S-curve": (lambda scan: 1 / (1 + (np.quantile(scan, 0.9) / scan) ** 1.5), "linear"),
    "1% clipped": (lambda scan: np.minimum(scan, np.quantile(scan, 0.99)), "linear"),
    "3% clipped": (lambda scan: np.minimum(scan, np.quantile(scan, 0.97)), "linear"),
}


@pytest.mark.parametrize("storage", STORAGES)
def test_no_increasing_curve_and_no_clipping_moves_the_radii(result, scan, storage):
    store, scale = STORAGES[storage]
    plain, (radii, fit) = refitted(result, scan)[0], refitted(result, store(scan), scale)
    assert fit.correction_weight == 1
    assert radii.mean() == pytest.approx(plain.mean(), rel=0.025 if "clipped" in storage else 0.01)


def test_a_small_scan_of_an_amplitude_gives_the_same_numbers_however_it_is_stored(pipeline, drawing):
    rng, light = np.random.default_rng(1), scanned(drawing, 1.5, repeats=1000)[:, :80, :80]
    grain = sum(ndimage.gaussian_filter(rng.standard_normal(light.shape), 0.6) ** 2 for _ in range(6))
    amplitude = np.sqrt(light * grain)
    plain = pipeline.run(amplitude, SPACING, axes="zyx").measures
    for storage in ("squared", "decibels", "8-bit window", "1% clipped"):
        stored = pipeline.run(STORAGES[storage][0](amplitude), SPACING, axes="zyx").measures
        assert stored["mean_diameter_um"] == pytest.approx(plain["mean_diameter_um"], rel=0.03), storage
        assert stored["vessel_volume_fraction"] == pytest.approx(plain["vessel_volume_fraction"], rel=0.06)


@pytest.mark.parametrize(("repeats", "smoothing"), [(100, 0), (10**6, 0), (8, 1)])
def test_a_scan_with_little_speckle_is_corrected_for_its_blur_too(pipeline, drawing, repeats, smoothing):
    scan = ndimage.gaussian_filter(scanned(drawing, 2.2, repeats), smoothing)
    graph = pipeline.run(scan, SPACING, axes="zyx").graph
    assert abs(bias(graph, "diameter_um", drawing)) < 0.06 < bias(graph, "mask_diameter_um", drawing)


def test_a_clipped_scan_keeps_its_diameters_also_in_its_result_folder(pipeline, result, scan, tmp_path):
    clipped = pipeline.run(np.minimum(scan, np.quantile(scan, 0.98)), SPACING, axes="zyx")
    diameter = clipped.summary["mean_diameter_um"]
    assert diameter == pytest.approx(result.summary["mean_diameter_um"], rel=0.02)
    clipped.save(tmp_path / "result")
    again = octa_rt.extract_graph(tmp_path / "result/mask.tif", image=tmp_path / "result/enhanced.tif")
    assert again.summary["mean_diameter_um"] == pytest.approx(diameter, rel=1e-4)


def test_bright_b_scans_do_not_move_the_diameters(pipeline, scan, result):
    rng, striped = np.random.default_rng(0), scan.copy()
    rows = rng.random(SHAPE[1]) < 0.15
    striped[:, rows] += 0.4 * rng.rayleigh(0.8, striped[:, rows].shape)
    found = pipeline.run(striped, SPACING, axes="zyx").summary
    assert found["quality"]["striped_share"] > 0.1
    assert found["mean_diameter_um"] == pytest.approx(result.summary["mean_diameter_um"], rel=0.04)


def test_a_mirrored_scan_gives_the_same_radii(result, scan):
    grey, lines = GreyScan.of(scan, "linear", Job(1)), lines_of(result.graph)
    plain = fit_diameters(lines, Lumen(result.mask, SPACING, Job(1)), grey, None, NO_STRIPES)[0]
    points = lines.points * (1, 1, -1) + (0, 0, (SHAPE[2] - 1) * SPACING[2])
    lumen = Lumen(result.mask[..., ::-1].copy(), SPACING, Job(1))
    mirrored = fit_diameters(
        replace(lines, points=points), lumen, grey.within(np.s_[:, :, ::-1]), None, NO_STRIPES
    )[0]
    assert mirrored.values["radius_um"] == pytest.approx(plain.values["radius_um"], rel=0.005)


def test_a_stated_resolution_is_used(result, scan, drawing):
    true = [float(np.hypot(2.2, SPACING[0] / 12**0.5)) * FWHM_PER_SIGMA] * 3  # The wall is a voxel thick.
    given = octa_rt.extract_graph(result.mask, SPACING, scan, axes="zyx", resolution_um=true)
    assert abs(bias(given.graph, "diameter_um", drawing)) < 0.05
    assert given.summary["settings"]["resolution_um"] == true
    radii, fit = refitted(result, scan, resolution=(3.0, 3.0, 3.0))
    assert 3.0 < fit.blur_fwhm_um < 3.3  # With the share of the grid.
    assert radii.mean() > 1.05 * given.graph.points["radius_um"].mean()


@pytest.mark.parametrize("resolution", [(4, 4), 4, "444", (4, 0, 4), (0.004,) * 3, (4, 4, np.nan)])
def test_an_impossible_resolution_is_refused(resolution):
    with pytest.raises(octa_rt.InputError, match="three numbers"):
        Settings(resolution_um=resolution)


def test_a_given_mask_keeps_its_diameters(result, scan):
    given = octa_rt.extract_graph(result.mask, SPACING, scan, axes="zyx")
    segments = given.graph.segments
    assert np.array_equal(segments["diameter_um"], segments["mask_diameter_um"])
    assert np.isnan(segments["diameter_error_um"]).all()
    assert given.summary["vessel_volume_fraction"] == result.mask.mean()
    with pytest.raises(octa_rt.InputError, match="--image"):
        octa_rt.extract_graph(result.mask, SPACING, axes="zyx", resolution_um=(4, 4, 4))


@pytest.mark.parametrize("spoil", [np.ones_like, np.flip, np.negative], ids=["flat", "another", "inverted"])
def test_a_scan_that_does_not_show_the_vessels_leaves_the_masks_radii(result, scan, spoil):
    radii, fit = refitted(result, spoil(scan))
    assert fit.correction_weight == 0
    assert np.array_equal(radii, result.graph.points["mask_radius_um"])


def test_the_mask_of_a_result_folder_and_an_unedited_review_give_its_numbers(result, tmp_path):
    result.save(tmp_path / "result")
    again = octa_rt.extract_graph(tmp_path / "result/mask.tif", image=tmp_path / "result/enhanced.tif")
    for other in (again, octa_rt.Review(tmp_path / "result").result()):
        for name in ("mean_diameter_um", "vessel_volume_fraction", "capillary_length_density_mm_per_mm3"):
            assert other.summary[name] == pytest.approx(result.summary[name], rel=1e-4)


def test_a_vessel_that_is_drawn_again_is_corrected_like_the_others(result, tmp_path):
    result.save(tmp_path / "result")
    review, graph = octa_rt.Review(tmp_path / "result"), result.graph
    row = np.argmax(graph.segments["length_um"] * (graph.segments["vessel_class"] == "capillary"))
    points = positions(graph.points)[graph.points["segment_id"] == row]
    review.delete(int(row))
    review.draw(points[3:-3:2], snap=False)
    segments = review.result().graph.segments
    (drawn,) = np.flatnonzero(segments["drawn"] & (segments["length_um"] > 0.5 * len(points) * SPACING[0]))
    assert segments["diameter_um"][drawn] < 0.95 * segments["mask_diameter_um"][drawn]
    assert segments["diameter_um"][drawn] == pytest.approx(graph.segments["diameter_um"][row], rel=0.1)
    assert segments["diameter_error_um"][drawn] > 0
