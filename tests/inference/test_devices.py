import re
from dataclasses import replace

import numpy as np
import pytest

import octa_rt
from octa_rt.inference import cuda, engine, gpu_memory
from octa_rt.inference.gpu_runner import GpuRunner
from octa_rt.simulate import simulate_scan

needs_gpu = pytest.mark.skipif(cuda.cuda_problem() is not None, reason="CUDA does not work here")
needs_no_gpu = pytest.mark.skipif(cuda.cuda_problem() is None, reason="CUDA works here")


@needs_no_gpu
def test_cuda_fails_and_auto_says_why(tiny_models):
    with pytest.raises(octa_rt.DeviceError, match="CUDA does not work here"):
        octa_rt.Pipeline(tiny_models, "cuda")
    pipeline = octa_rt.Pipeline(tiny_models, "auto")
    assert (pipeline.device, pipeline.why_not_cuda) == ("cpu", cuda.cuda_problem())


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cuda:one", "cpu:0", "cuda:0\n", 1, None])
def test_a_device_s_name_is_checked(device):
    with pytest.raises(octa_rt.InputError, match="must be auto, cpu, cuda, or cuda:N"):
        octa_rt.Pipeline(device=device)


@pytest.fixture
def card(monkeypatch, tmp_path):
    """The CPU in the place of a card, with the card's graphs."""
    real_open = engine.open_session
    monkeypatch.setenv("OCTA_RT_HOME", str(tmp_path))
    monkeypatch.setattr(cuda, "cuda_problem", lambda card: None)
    monkeypatch.setattr(cuda, "identity", lambda card: ("a card",))
    monkeypatch.setattr(cuda, "free_gpu_bytes", lambda card: 2**33)
    monkeypatch.setattr(engine, "open_session", lambda model, *_: real_open(model, "cpu"))
    monkeypatch.setattr(engine, "Gpu", lambda networks, card: gpu_memory.Gpu(networks, "cpu"))


def spoil(monkeypatch, fault):
    apply = GpuRunner.apply

    def spoilt(*arguments):
        block = apply(*arguments)
        return replace(block, values=fault(block.values))

    monkeypatch.setattr(GpuRunner, "apply", spoilt)


def no_kernels(_):
    raise RuntimeError(f"{'A long path/' * 50} no kernel image is available for execution on the device")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (np.zeros_like, "computes wrongly"),
        (lambda values: values * np.nan, "computes wrongly"),
        (lambda values: np.roll(values, 1, 1), "computes wrongly"),
        (no_kernels, "no kernel image.*not built for this card"),
    ],
)
def test_a_card_that_differs_from_the_cpu_is_not_used(tiny_models, card, monkeypatch, fault, reason):
    spoil(monkeypatch, fault)
    with pytest.raises(octa_rt.DeviceError, match=reason):
        octa_rt.Pipeline(tiny_models, "cuda")
    pipeline = octa_rt.Pipeline(tiny_models)
    assert pipeline.device == "cpu"
    assert re.search(reason, pipeline.why_not_cuda)


def test_a_card_is_tried_again_only_when_something_has_changed(tiny_models, card, monkeypatch):
    assert octa_rt.Pipeline(tiny_models).device == "cuda"
    spoil(monkeypatch, no_kernels)
    assert octa_rt.Pipeline(tiny_models).device == "cuda"
    assert octa_rt.Pipeline(tiny_models, precision="fast").device == "cpu"
    monkeypatch.setattr(cuda, "identity", lambda card: ("another driver",))
    assert octa_rt.Pipeline(tiny_models).device == "cpu"


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("pipeline", [octa_rt.Pipeline, octa_rt.RetinaPipeline])
def test_the_shipped_graphs_for_a_card_pass_its_trial(card, pipeline, precision):
    assert pipeline(device="cuda", precision=precision).device == "cuda"


@pytest.mark.parametrize("free_bytes", [2**33, 2**28])
def test_the_gpus_graphs_and_code_give_the_cpus_mask_on_the_cpu(published, card, monkeypatch, free_bytes):
    """With the volumes on the device, and on one too small for that."""
    scan = simulate_scan((48, 56, 64), (1.5, 1.5, 1.5), 0).scan
    expected = octa_rt.analyze(scan, (1.5, 1.5, 1.5), models=published, device="cpu")
    monkeypatch.setattr(cuda, "free_gpu_bytes", lambda card: free_bytes)
    monkeypatch.setattr(gpu_memory, "_BYTES_PER_VOXEL", 1000)
    result = octa_rt.analyze(scan, (1.5, 1.5, 1.5), models=published, device="cuda")
    assert result.summary["models"]["sha256"] != expected.summary["models"]["sha256"]
    np.testing.assert_allclose(result.enhanced, expected.enhanced, atol=1e-5)
    assert (result.mask != expected.mask).sum() < 0.005 * expected.mask.sum()


@needs_gpu
@pytest.mark.parametrize("models", ["bundled", "published"])
@pytest.mark.parametrize(("precision", "least"), [("exact", 0.995), ("fast", 0.98)])
def test_cuda_gives_the_cpus_mask(request, models, precision, least):
    models = request.getfixturevalue(models) if models == "published" else models
    scan = simulate_scan((100, 130, 150), (1.5, 1.5, 1.5), 0).scan
    cpu = octa_rt.analyze(scan, (1.5, 1.5, 1.5), models=models, device="cpu")
    gpu = octa_rt.analyze(scan, (1.5, 1.5, 1.5), models=models, device="cuda", precision=precision, tile=64)
    assert gpu.summary["device"] == "cuda"
    assert 2 * (cpu.mask & gpu.mask).sum() / (cpu.mask.sum() + gpu.mask.sum()) >= least
