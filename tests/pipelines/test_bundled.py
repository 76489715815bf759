"""The bundled model set against its targets, on small scans from scanners that it was not trained on."""

from functools import partial

import numpy as np
import pytest
from scipy import ndimage

from benchmarks import accuracy, accuracy_metrics, accuracy_scans, development_scanners
from benchmarks.accuracy_metrics import cl_dice, dice
from octa_rt.cli.main import main
from octa_rt.inference.sessions import has_int8_instructions
from octa_rt.pipelines.cortex import Pipeline
from octa_rt.simulate import Simulation, VesselNetwork, draw, grow_network, simulate_scan

SPACING = (1.5, 1.5, 1.5)


@pytest.fixture(scope="module")
def pipeline():
    with Pipeline("bundled", device="cpu") as loaded:
        yield loaded


def held_out(spacing):
    shape = tuple(round(170 / step) for step in spacing)
    network = grow_network((230, 170, 170), 7).moved(np.array([-60, 0, 0]))
    drawing = draw(network, shape, spacing)
    scan = development_scanners.interferometric(drawing, np.random.default_rng(0))
    return Simulation(scan, drawing.mask, network.inside(shape, spacing), spacing, np.zeros(shape[1:]))


@pytest.fixture(scope="module")
def truth():
    return held_out(SPACING)


@pytest.mark.parametrize("spacing", [SPACING, (3.0, 1.5, 1.5), (2.0, 2.0, 2.0)])
def test_the_mask_and_the_length_are_near_the_truth(pipeline, spacing):
    truth = held_out(spacing)
    result = pipeline.run(truth.scan, spacing)
    assert dice(result.mask, truth.mask) > 0.78
    assert cl_dice(result.mask, truth.mask) > 0.9
    assert result.summary["total_length_um"] == pytest.approx(truth.measures()["total_length_um"], rel=0.1)


def test_the_mask_outlasts_changes_that_leave_the_vessels_alone(pipeline, truth):
    plain = pipeline.run(truth.scan, SPACING).mask
    for name, changed, undo in accuracy.variants(truth.scan, np.random.default_rng(0)):
        least = 0.95 if name.startswith(("Shift", "8 bits")) else 0.97
        assert dice(undo(pipeline.run(changed, SPACING).mask), plain) > least, name


@pytest.mark.parametrize("kind", ["uniform", "normal", "rayleigh", "exponential"])
@pytest.mark.parametrize("grain", [0, 0.7, 1.2])
def test_pure_noise_gives_no_vessels(pipeline, kind, grain):
    noise = getattr(np.random.default_rng(0), kind)(size=(96, 96, 96)).astype(np.float32)
    assert not pipeline.run(ndimage.gaussian_filter(noise, grain), SPACING, axes="zyx").mask.any()


def test_one_short_capillary_is_not_taken_for_noise(pipeline):
    network = VesselNetwork(np.array([[40, 40, 20.0], [50, 55, 75]]), np.full(2, 2.5), np.array([[0, 1]]))
    truth = simulate_scan((64, 64, 64), network=network)
    assert pipeline.run(truth.scan, SPACING).mask[truth.mask].mean() > 0.7


@pytest.mark.parametrize(
    ("blur", "background", "noise"),
    [(0, 0, 0), (0, 0.1, 0), (1, 0.1, 0), (1, 0.1, 0.03), (1, 0, 0)],
)
def test_a_drawn_phantom_comes_out_at_its_own_size(pipeline, truth, blur, background, noise):
    scan = ndimage.gaussian_filter(truth.mask.astype(np.float32), blur) + background
    scan = np.abs(scan + noise * np.random.default_rng(0).normal(size=scan.shape))
    mask = pipeline.run(scan, SPACING).mask
    assert dice(mask, truth.mask) > 0.85
    assert mask.sum() == pytest.approx(truth.mask.sum(), rel=0.2)


@pytest.mark.parametrize("radius", [15, 30])
def test_the_bright_tail_of_a_wide_vessel_is_not_lumen(pipeline, radius):
    ends = np.array([[radius + 10, 90, -20.0], [radius + 10, 100, 170]])
    wide = VesselNetwork(ends, np.full(2, float(radius)), np.array([[0, 1]]))
    bed = grow_network((300, 190, 150), 3).moved(np.array([-90, 0, 0]))
    drawing = draw(wide.beside(bed), (140, 128, 100), SPACING)
    mask = pipeline.run(development_scanners.decorrelation(drawing, np.random.default_rng(0)), SPACING).mask
    assert mask.sum() == pytest.approx(drawing.mask.sum(), rel=0.2)


def test_fast_gives_nearly_the_exact_result_on_the_benchmarks_size(pipeline):
    if not has_int8_instructions():
        pytest.skip("this processor has no int8 instructions")
    truth = next(accuracy_scans.cases(None, "development", SPACING)).truth
    with Pipeline("bundled", "cpu", "fast") as quick:
        changes = accuracy_metrics.agreement(*(p.run(truth.scan, SPACING) for p in (pipeline, quick)))
    assert 0.98 < changes["Dice"] < 1
    assert max(abs(changes["length %"]), abs(changes["mean diameter %"])) < 1


def test_gaps_are_closed_and_little_else_is_added(pipeline, truth):
    repair = partial(accuracy.closed_by_convess, pipeline, accuracy.network_outputs(pipeline, truth.scan))
    rng = np.random.default_rng(0)
    closed = accuracy_metrics.closed_gaps(truth, repair, rng)
    assert sum(closed) >= 0.95 * len(closed) > 15
    assert not any(accuracy_metrics.closed_gaps(truth, np.asarray, rng))
    assert (repair(truth.mask) & ~ndimage.binary_dilation(truth.mask)).sum() < 0.02 * truth.mask.sum()


def test_the_demo_prints_found_beside_true_and_can_be_run_twice(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "octa_rt_demo").mkdir()
    assert main(["demo", "--device", "cpu"]) == 0
    assert (tmp_path / "octa_rt_demo_2" / "report.html").is_file()
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("Total length"))
    found, true = (float(cell.replace(",", "")) for cell in row.split()[-3:-1])
    assert found == pytest.approx(true, rel=0.1)
