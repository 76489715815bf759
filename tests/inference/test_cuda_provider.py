"""ONNX Runtime's real CUDA provider, on stand-ins for NVIDIA's libraries that count memory and compute nothing.

OCTA_RT_FAKE_CUDA names their folder. docs/developing.md says what they must offer.
"""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import octa_rt
from octa_rt.inference.sessions import ort
from octa_rt.simulate import simulate_scan

pytestmark = pytest.mark.skipif(
    "OCTA_RT_FAKE_CUDA" not in os.environ or not getattr(ort, "cuda_version", "").startswith("13"),
    reason="needs ONNX Runtime for CUDA 13, and stand-ins for NVIDIA's libraries in OCTA_RT_FAKE_CUDA",
)


@pytest.fixture
def python(tmp_path):
    """The libraries are found as a process starts, so each test needs a new one."""

    def run(*arguments, **variables):
        variables |= {
            "LD_LIBRARY_PATH": f"{os.environ['OCTA_RT_FAKE_CUDA']}:{tmp_path}",
            "OCTA_RT_HOME": str(tmp_path / "home"),
        }
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=os.environ | variables, input="", capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("variables", "reason"), [({}, "computes wrongly"), ({"MOCK_NO_IMAGE": "1"}, "not built for this card")]
)
def test_a_card_that_fails_its_trial_gives_the_cpu_s_result_and_the_reason(
    python, tmp_path, variables, reason
):
    np.save(tmp_path / "scan.npy", scan := simulate_scan((32, 48, 48), (1.5, 1.5, 1.5), 0).scan)
    command = [
        "-m",
        "octa_rt",
        "analyze",
        tmp_path / "scan.npy",
        "--spacing",
        1.5,
        1.5,
        1.5,
        "-o",
        tmp_path / "out",
    ]
    refused = python(*command, "--device", "cuda", **variables)
    assert refused.returncode == 2 and reason in refused.stderr and len(refused.stderr.splitlines()) == 1
    done = python(*command, **variables)
    assert done.returncode == 0 and reason in done.stderr
    result = octa_rt.load_result(tmp_path / "out")
    assert result.summary["device"] == "cpu" and reason in result.summary["why_not_cuda"]
    assert_array_equal(result.mask, octa_rt.analyze(scan, (1.5, 1.5, 1.5), device="cpu").mask)
    assert not (tmp_path / "home/tried_cards").exists()


def test_doctor_and_the_worker_know_the_cards(python):
    lines = {
        line[:18].strip(): line[18:]
        for line in python("-m", "octa_rt", "doctor", "--no-warm-up").stdout.splitlines()
    }
    assert "computes wrongly" in lines["cuda:0"] and lines["--device auto"] == "cpu"
    done = python("-m", "octa_rt", "worker", "--device", "cuda:1")
    assert done.returncode == 2
    assert "no card cuda:1. The NVIDIA driver finds cuda:0" in json.loads(done.stdout)["message"]


# Nothing is computed, so the trial is left out, and the card is judged by what is asked of it.
TRUSTING = """
import ctypes, gc, json, sys
import numpy as np, octa_rt
from octa_rt.core.job import Job
from octa_rt.inference import cuda, engine, gpu_runner, host_runner
from octa_rt.inference.blocks import Block
from octa_rt.inference.model_set import load_model_set

engine.try_card = lambda *_: None
total, used = (ctypes.c_size_t.in_dll(ctypes.CDLL("libmockcore.so"), name) for name in ("mock_total", "mock_used"))
"""

FILLING = """
tried = []
for runner in (gpu_runner.GpuRunner, host_runner.HostRunner):
    def apply(self, *arguments, apply=runner.apply):
        tried.append(type(self).__name__)
        return apply(self, *arguments)
    runner.apply = apply

def paths(left_mib):
    tried.clear()
    total.value, block = 2**31, Block.whole(np.ones((96, 256, 256), np.float32))
    networks._gpu.release()
    runner = networks.runner(block.shape, 2**28, Job(1))
    total.value = used.value + left_mib * 2**20  # Another program has taken the rest since the run was planned.
    try:
        assert runner.apply("enhvess", [block], block.box).values.shape == block.shape
    except octa_rt.DeviceError as error:
        return [str(error)]
    return list(tried)

networks = engine.Engine(load_model_set("bundled"), "cuda", "exact")
outcomes = [paths(left_mib) for left_mib in (2048, 400, 300, 200, 150, 100, 50, 0)]
del networks
gc.collect()
print(json.dumps([*outcomes, used.value]))
"""


def test_a_card_that_fills_up_gets_smaller_tiles_and_then_only_tiles(python):
    done = python("-c", TRUSTING + FILLING)
    assert done.stderr == ""
    roomy, *tighter, (full,), bytes_kept = json.loads(done.stdout)
    assert roomy == ["GpuRunner"]
    assert any(len(tried) > 1 and tried[-1] == "GpuRunner" for tried in tighter)
    assert any(tried[-1] == "HostRunner" and tried.count("GpuRunner") == 3 for tried in tighter)
    assert "run out of memory" in full
    assert bytes_kept == 0


# Loaded before the stand-ins, this gives the computer a second card, and notes which ones memory is taken on.
SECOND_CARD = """
#include <dlfcn.h>
#include <stddef.h>
static __thread int current;
int used_cards;
int cudaGetDeviceCount(int *count) { *count = 2; return 0; }
int cudaSetDevice(int card) { current = card; return 0; }
int cudaGetDevice(int *card) { *card = current; return 0; }
int cudaMalloc(void **place, size_t bytes) {
  int (*allocate)(void **, size_t) = dlsym(dlopen("libcudart.so.13", RTLD_LAZY), "cudaMalloc");
  used_cards |= 1 << current;
  return allocate(place, bytes);
}
"""

CHOOSING = """
cuda._device = lambda card: ctypes.c_int(min(cuda.split_device(card)[1], 1))
with octa_rt.Pipeline(device="cuda:1") as pipeline:
    pipeline.run_network("enhvess", np.ones((32, 48, 48), np.float32))
    kept = used.value
    pipeline._engine._gpu.release()
    print(pipeline.device, bin(ctypes.c_int.in_dll(ctypes.CDLL(None), "used_cards").value), used.value < kept)
"""


MANAGEMENT = """
#include <stdlib.h>
#include <string.h>
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned length) { strncpy(text, getenv("RELEASE"), length); return 0; }
"""

KNOWING = """
import os
call = cuda._call
def identity(uuid, release):
    os.environ["RELEASE"] = release
    cuda._call = lambda name, *rest: ctypes.memmove(rest[0], uuid, 1) if "Uuid" in name else call(name, *rest)
    return cuda.identity("cuda")
print(len({identity(*each) for each in [(b"a", "580.65"), (b"a", "580.65"), (b"b", "580.65"), (b"a", "580.82")]}))
"""


def built(source, library):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True)
    return str(library)


def test_a_card_s_twin_and_a_driver_s_update_are_told_apart(python, tmp_path):
    built(MANAGEMENT, tmp_path / "libnvidia-ml.so.1")
    done = python("-c", TRUSTING + KNOWING)
    assert (done.stdout, done.stderr) == ("3\n", "")


def test_only_the_chosen_card_is_used(python, tmp_path):
    done = python("-c", TRUSTING + CHOOSING, LD_PRELOAD=built(SECOND_CARD, tmp_path / "second_card.so"))
    assert (done.stdout, done.stderr) == ("cuda:1 0b10 True\n", "")
