import numpy as np
import pytest

import octa_rt
from octa_rt.inference import cuda, engine, gpu_memory
from octa_rt.simulate import simulate_scan

needs_gpu = pytest.mark.skipif(cuda.cuda_problem() is not None, reason="CUDA does not work here")
needs_no_gpu = pytest.mark.skipif(cuda.cuda_problem() is None, reason="CUDA works here")


@needs_no_gpu
def test_cuda_fails_and_auto_says_why(tiny_models):
    with pytest.raises(octa_rt.DeviceError, match="CUDA does not work here"):
        octa_rt.Pipeline(tiny_models, "cuda")
    pipeline = octa_rt.Pipeline(tiny_models, "auto")
    assert (pipeline.device, pipeline.why_not_cuda) == ("cpu", cuda.cuda_problem())


@pytest.mark.parametrize("free_bytes", [2**33, 2**28])
def test_the_gpus_graphs_and_code_give_the_cpus_mask_on_the_cpu(published, monkeypatch, free_bytes):
    """With the volumes on the device, and on one too small for that."""
    scan = simulate_scan((48, 56, 64), (1.5, 1.5, 1.5), 0).scan
    expected = octa_rt.analyze(scan, (1.5, 1.5, 1.5), models=published, device="cpu")
    real_open = engine.open_session

    monkeypatch.setattr(cuda, "cuda_problem", lambda: None)
    monkeypatch.setattr(cuda, "free_gpu_bytes", lambda: free_bytes)
    monkeypatch.setattr(engine, "open_session", lambda model, *_: real_open(model, "cpu"))
    monkeypatch.setattr(engine, "Gpu", lambda networks: gpu_memory.Gpu(networks, "cpu"))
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
