"""What can be tried of the GPU's code without one: a stand-in driver, and the CPU provider as the card."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import octa_rt
from octa_rt.core.boxes import whole
from octa_rt.core.job import Job
from octa_rt.inference import cuda
from octa_rt.inference.blocks import Block
from octa_rt.inference.engine import Engine
from octa_rt.inference.gpu_memory import Gpu
from octa_rt.inference.gpu_runner import GpuRunner
from octa_rt.inference.host_runner import HostRunner
from octa_rt.inference.model_set import load_model_set

SHAPE = (64, 72, 80)


@pytest.mark.parametrize(
    ("version", "capability", "expected"),
    [
        (13000, (8, 6), r"cu\S+ is missing. Install the `cuda` extra"),
        (13000, (6, 1), "older than Turing.*1.26"),
        (12080, (8, 6), "supports CUDA 12.*Update the driver, or install"),
    ],
)
def test_a_card_that_cannot_be_used_is_explained_quietly(monkeypatch, capfd, version, capability, expected):
    if not getattr(cuda.ort, "cuda_version", "").startswith("13") or not cuda._missing_library():
        pytest.skip("needs ONNX Runtime for CUDA 13, and no CUDA libraries")

    def driver(function, answer, *more):
        if function == "cuDriverGetVersion":
            answer._obj.value = version
        elif function == "cuDeviceGetAttribute":
            answer._obj.value = capability[more[0] - 75]

    monkeypatch.setattr(cuda, "_call", driver)
    monkeypatch.setattr(cuda, "cuda_problem", cuda.cuda_problem.__wrapped__)
    with pytest.raises(octa_rt.DeviceError, match=expected):
        cuda.choose_device("cuda")
    assert cuda.choose_device("auto")[0] == "cpu"
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def engine(tiny_models, monkeypatch):
    monkeypatch.setattr(cuda, "free_gpu_bytes", lambda card: 2**30)
    return Engine(load_model_set(tiny_models), "cpu", "exact")


@pytest.fixture
def volume():
    return np.random.default_rng(0).random(SHAPE, np.float32)


def enhanced(runner, volume):
    return runner.apply("enhvess", [Block.whole(volume)], whole(SHAPE)).values


def run_out_of_memory(*_):
    raise RuntimeError("BFCArena: Failed to allocate memory for requested buffer of size 939524096")


def fill_card(monkeypatch, most_voxels):
    """The networks then fail on larger batches, in ONNX Runtime's words."""
    run = GpuRunner._run

    def limited(self, session, *inputs, options=None):
        if options and not isinstance(inputs[0], np.ndarray) and np.prod(inputs[0].shape()) > most_voxels:
            run_out_of_memory()
        return run(self, session, *inputs, options=options)

    monkeypatch.setattr(GpuRunner, "_run", limited)


@pytest.mark.parametrize("most_voxels", [250_000, 0])
def test_a_card_that_fills_up_gets_smaller_tiles_or_the_host_keeps_the_volumes(
    engine, volume, monkeypatch, most_voxels
):
    fill_card(monkeypatch, most_voxels)
    expected = enhanced(engine.runner(SHAPE, 2**30, Job(1)), volume)
    assert_allclose(
        enhanced(Gpu(engine.networks, "cpu").runner(SHAPE, 2**30, Job(1)), volume), expected, atol=1e-5
    )


def test_a_full_card_gets_a_message(engine, volume, monkeypatch):
    fill_card(monkeypatch, 0)
    monkeypatch.setattr(HostRunner, "apply", run_out_of_memory)
    with pytest.raises(octa_rt.DeviceError, match=r"out of memory.*--device cpu"):
        enhanced(Gpu(engine.networks, "cpu").runner(SHAPE, 2**30, Job(1)), volume)


def test_memory_is_given_back_only_when_the_card_is_too_full(engine, monkeypatch):
    gpu, release, released = Gpu(engine.networks, "cpu"), GpuRunner.release, []
    monkeypatch.setattr(GpuRunner, "release", lambda self: released.append(release(self)))
    gpu.runner(SHAPE, 2**30, Job(1))
    assert not released
    gpu.runner((350, 512, 512), 2**30, Job(1))
    assert released


def test_a_job_that_waits_for_the_card_can_be_cancelled(engine, volume):
    gpu, cancel = Gpu(engine.networks, "cpu"), threading.Event()
    other_job = threading.Thread(target=gpu.lock.acquire)
    other_job.start()
    other_job.join()
    cancel.set()
    with pytest.raises(octa_rt.Cancelled):
        enhanced(gpu.runner(SHAPE, 2**30, Job(1, cancel=cancel)), volume)
