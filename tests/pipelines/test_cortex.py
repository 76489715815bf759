import socket
import threading

import numpy as np
import pytest
import tifffile

import octa_rt
from octa_rt.simulate import simulate_scan

SPACING = (1.5, 1.5, 1.5)


@pytest.fixture(scope="module")
def simulated():
    return simulate_scan((56, 72, 88), SPACING, 2)


@pytest.fixture(scope="module")
def pipeline(tiny_models):
    with octa_rt.Pipeline(tiny_models, "cpu") as pipeline:
        yield pipeline


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def test_the_published_networks_find_the_vessels_offline(published, simulated, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    before = simulated.scan.copy()
    result = octa_rt.analyze(simulated.scan, spacing_um=SPACING, models=published)
    assert simulated.mask[result.mask].mean() > 3 * simulated.mask.mean()  # They miss the wide vessels.
    assert not (result.skeleton & ~result.mask).any()
    assert {"enhvess", "segvess", "convess"} <= result.summary["timings_s"].keys()
    assert result.summary["models"]["name"] == "published"
    assert result.summary["preprocessing"]["scale"] == "linear"
    np.testing.assert_array_equal(simulated.scan, before)


@pytest.mark.parametrize("spacing", [SPACING, (4.0, 2.6, 1.1)])
@pytest.mark.parametrize("models", ["bundled", "published"])
def test_an_roi_gives_what_the_whole_volume_gives_there(request, models, spacing):
    pipeline = octa_rt.Pipeline(request.getfixturevalue(models) if models == "published" else models, "cpu")
    scan = simulate_scan((24, 24, 410), spacing, 3).scan
    whole = pipeline.run(scan, spacing)
    part = pipeline.run(scan, spacing, roi=((3, None), (None, 21), (187, 222)))
    assert whole.mask.shape == scan.shape
    np.testing.assert_allclose(part.enhanced, whole.enhanced[3:, :21, 187:222], atol=1e-5)
    np.testing.assert_array_equal(part.mask, whole.mask[3:, :21, 187:222])
    assert (part.graph.nodes["x_um"] > 186 * spacing[2]).all()


def test_zero_padding_changes_nothing(pipeline, simulated):
    plain = pipeline.run(simulated.scan, SPACING)
    padded = pipeline.run(np.pad(simulated.scan, ((3, 1), (0, 7), (5, 0))), SPACING)
    np.testing.assert_array_equal(padded.mask, np.pad(plain.mask, ((3, 1), (0, 7), (5, 0))))
    for measure in ("total_length_um", "vessel_volume_fraction"):
        assert padded.summary[measure] == pytest.approx(plain.summary[measure])
    np.testing.assert_allclose(padded.graph.nodes["x_um"], plain.graph.nodes["x_um"] + 7.5, atol=1e-3)


def test_another_spacing_is_resampled_and_mapped_back(pipeline, simulated):
    fine = pipeline.run(simulated.scan.repeat(2, axis=1), (1.5, 0.75, 1.5), scale="linear")
    assert fine.summary["preprocessing"]["resampled_to_um"] == [1.5, 1.5, 1.5]
    np.testing.assert_array_equal(fine.mask, pipeline.run(simulated.scan, SPACING).mask.repeat(2, axis=1))


def test_threads_and_memory_change_nothing(simulated):
    one = octa_rt.analyze(simulated.scan, SPACING, device="cpu", threads=1)
    many = octa_rt.analyze(simulated.scan, SPACING, device="cpu", threads=5, memory_gib=0.26)
    np.testing.assert_array_equal(many.mask, one.mask)
    assert many.summary["total_length_um"] == pytest.approx(one.summary["total_length_um"], rel=1e-6)


@pytest.mark.parametrize("shape", [(1, 30, 40), (3, 2, 50), (20, 1, 1)])
def test_any_shape_works(shape):
    result = octa_rt.analyze(np.random.default_rng(0).gamma(3, size=shape), SPACING)
    assert result.mask.shape == result.enhanced.shape == result.skeleton.shape == shape
    assert np.isfinite(result.enhanced).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spacing_um": (3.0, 15.0, 15.0)}, "too coarse"),
        ({"spacing_um": None}, "spacing"),
        ({"roi": ((0, 99), (0, 9), (0, 9))}, "z range 0:99"),
        ({"roi": (1, 2, 3)}, "three"),
        ({"memory_gib": 0.01}, "needs about"),
        ({"device": "tpu"}, "device"),
        ({"precision": "double"}, "precision"),
        ({"threads": 0}, "threads"),
        ({"tile": -1}, "tile"),
    ],
)
def test_refusals(tiny_models, simulated, options, message):
    with pytest.raises(octa_rt.InputError, match=message):
        octa_rt.analyze(simulated.scan, **{"spacing_um": SPACING, "models": tiny_models, **options})


def test_a_cancelled_run_leaves_the_pipeline_usable(pipeline, simulated):
    cancel, stages = threading.Event(), []

    def progress(stage, fraction):
        stages.append(stage)
        if stage == "segvess":
            cancel.set()

    with pytest.raises(octa_rt.Cancelled):
        pipeline.run(simulated.scan, SPACING, progress=progress, cancel=cancel)
    assert stages[-1] == "segvess"
    assert pipeline.run(simulated.scan, SPACING).mask.any()


def test_a_real_angiogram(data):
    volume = tifffile.imread(data / "retina_volume/octa.tif")[100:164, :, 100:164]
    result = octa_rt.analyze(volume, (3.0, 1.5, 1.5), axes="yzx")
    assert result.mask.shape == (256, 64, 64)
    assert volume.transpose(1, 0, 2)[result.mask].mean() > 2 * volume.mean()


@pytest.mark.parametrize("models", ["bundled", "published"])
def test_fast_is_close_to_exact(request, models, simulated):
    models = request.getfixturevalue(models) if models == "published" else models
    exact, fast = (
        octa_rt.analyze(simulated.scan, SPACING, models=models, precision=p) for p in ("exact", "fast")
    )
    assert fast.summary["precision"] == "fast"
    assert dice(exact.mask, fast.mask) >= 0.98
