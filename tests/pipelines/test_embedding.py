"""What a program that hosts the library can rely on."""

import os
import platform
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import octa_rt
from octa_rt.simulate import simulate_scan

SPACING_UM = (3.0, 1.5, 1.5)


@pytest.fixture(scope="module")
def scans():
    return [simulate_scan((32, 48, 40 + 8 * seed), SPACING_UM, seed).scan for seed in range(3)]


@pytest.fixture(scope="module")
def pipeline(tiny_models):
    with octa_rt.Pipeline(tiny_models, "cpu", threads=2) as pipeline:
        yield pipeline


def python(code, *arguments, **keywords):
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, **keywords
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_importing_loads_no_library():
    assert (
        python("import sys, octa_rt; print({'numpy', 'numba', 'onnxruntime'} & set(sys.modules))")
        == "set()\n"
    )


HOST = """
import gc, locale, logging, os, random, signal, sys, threading, warnings
import numpy as np

def state():
    return {
        "environment": set(os.environ.items()),
        "folder": (os.getcwd(), os.listdir()),
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),
        "denormals": float(np.float32(1e-40) * np.float32(0.5)),
        "random": random.getstate(),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "logging": (logging.root.level, logging.root.handlers[:], logging.root.manager.disable),
        "streams": (sys.stdout, sys.stderr, sys.excepthook, sys.getrecursionlimit(), gc.isenabled()),
        "locale": locale.setlocale(locale.LC_ALL),
        "threads": threading.active_count(),
    }

sys.addaudithook(lambda event, details: event in ("socket.connect", "socket.getaddrinfo") and print(event))
before = state()
import octa_rt
octa_rt.analyze(sys.argv[1], (3, 1.5, 1.5), models=sys.argv[2], device="cpu").save(sys.argv[3])
octa_rt.load_result(sys.argv[3])
after = state()
for key in before:
    assert before[key] == after[key], (key, after[key] - before[key] if key == "environment" else after[key])
"""


def test_a_whole_job_prints_nothing_and_leaves_the_host_as_it_was(tmp_path, scans, tiny_models):
    np.save(tmp_path / "scan.npy", scans[0])
    (tmp_path / "empty").mkdir()
    assert python(HOST, tmp_path / "scan.npy", tiny_models, tmp_path / "out", cwd=tmp_path / "empty") == ""


FLUSHING_HOST = """
import ctypes, sys
import numpy as np, octa_rt
from octa_rt.core.neighbours import kd_tree

mask = np.zeros((9, 40, 60), bool)
mask[:2, ::5] = True  # In a face, so that many coordinates are 0.
mask[..., 28:32] = False

def length():
    return round(octa_rt.extract_graph(mask, (2, 2, 2), bridge_gap_um=30).summary["total_length_um"], 3)

usual = length()
if sys.platform == "win32":
    ctypes.CDLL("ucrtbase")._controlfp(0x01000000, 0x03000000)  # _DN_FLUSH, _MCW_DN
else:
    libm, state = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(state)
    state[7] |= 0x8040  # FTZ and DAZ in MXCSR.
    libm.fesetenv(state)
assert sys.float_info.min / 2 == 0
points = np.argwhere(mask) * [0.0, 1, 0]
print(kd_tree(points).query(points)[0].max(), length() == usual > 0)
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="sets a register of x86")
def test_a_thread_that_flushes_denormals_gets_the_same_result():
    assert python(FLUSHING_HOST) == "0.0 True\n"


def test_threads_that_share_a_pipeline_each_get_their_own_result(pipeline, scans):
    alone = [pipeline.run(scan, SPACING_UM) for scan in scans]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda scan: pipeline.run(scan, SPACING_UM), scans * 3))
    for ours, theirs in zip(together, alone * 3, strict=True):
        assert_array_equal(ours.mask, theirs.mask)
        assert_array_equal(ours.graph.segments["length_um"], theirs.graph.segments["length_um"])


def test_progress_comes_on_the_caller_s_thread_and_every_stage_can_be_cancelled(pipeline, scans):
    calls = []
    expected = pipeline.run(
        scans[0], SPACING_UM, progress=lambda *call: calls.append((*call, threading.get_ident()))
    )
    assert {thread for *_, thread in calls} == {threading.get_ident()}
    assert {stage for stage, fraction, _ in calls if fraction == 1} == set(expected.summary["timings_s"])
    for last in expected.summary["timings_s"]:
        cancel, seen = threading.Event(), []

        def progress(stage, fraction, last=last, cancel=cancel, seen=seen):
            seen.append(stage)
            if stage == last:
                cancel.set()

        with pytest.raises(octa_rt.Cancelled):
            pipeline.run(scans[0], SPACING_UM, progress=progress, cancel=cancel)
        assert seen[-1] == last
    assert_array_equal(pipeline.run(scans[0], SPACING_UM).mask, expected.mask)


def test_the_caller_s_array_is_neither_changed_nor_kept(pipeline, scans):
    scan = scans[0].copy()
    scan[3, 4, 5] = np.nan
    before = scan.copy()
    scan.flags.writeable = False
    result = pipeline.run(scan, SPACING_UM)
    assert_array_equal(scan, before)
    assert result.summary["missing_voxels"] == 1
    assert sys.getrefcount(scan) == sys.getrefcount(before)


def test_a_job_over_the_budget_is_refused_with_what_it_needs(tiny_models):
    scan = np.broadcast_to(np.float32(1), (350, 512, 512))
    with pytest.raises(octa_rt.InputError, match=r"needs about \d\.\d+ GiB"):
        octa_rt.analyze(scan, SPACING_UM, models=tiny_models, device="cpu", memory_gib=0.3)


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    """A file in the place of each cache folder makes it unwritable, even for root."""
    package = shutil.copytree(
        Path(octa_rt.__file__).parent, tmp_path / "octa_rt", ignore=shutil.ignore_patterns("__pycache__")
    )
    for module in list(package.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    (tmp_path / "blocked").touch()
    homes = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA", "NUMBA_CACHE_DIR"), str(tmp_path / "blocked/home")
    )
    code = (
        "import numpy, octa_rt.pipelines.cortex; from octa_rt.filters.morphology import close;"
        "from octa_rt.core.job import Job;"
        "print(octa_rt.__file__, close(numpy.ones((4, 4, 4), bool), Job(1)).sum())"
    )
    assert python(code, cwd=tmp_path, env=os.environ | homes) == f"{package / '__init__.py'} 64\n"
