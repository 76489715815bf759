"""The frozen program. Freezing takes minutes, so OCTA_RT_FROZEN names a folder that `octa-rt-export freeze` wrote."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import octa_rt
from export_tools.cli import main
from octa_rt.output.exports import EXPORTS
from octa_rt.simulate import simulate_scan
from tests.cpp_client import check_client
from tests.io.conftest import saved  # noqa: F401
from tests.io.test_zarr import store


@pytest.fixture(scope="module")
def frozen():
    if "OCTA_RT_FROZEN" not in os.environ:
        pytest.skip("OCTA_RT_FROZEN does not name a folder that `octa-rt-export freeze` wrote")
    return Path(os.environ["OCTA_RT_FROZEN"])


@pytest.fixture(scope="module")
def bare_computer(tmp_path_factory):
    """An environment with no Python on its PATH. Fails if a kernel is compiled in it."""
    home = tmp_path_factory.mktemp("bare")
    kept = {name: value for name, value in os.environ.items() if name.startswith(("SYSTEMROOT", "WINE"))}
    folders = dict.fromkeys(("PATH", "HOME", "USERPROFILE", "TEMP"), str(home))
    yield kept | folders | {"NUMBA_CACHE_DIR": str(home / "kernels")}
    assert list(home.glob("kernels/*")) == []


@pytest.fixture(scope="module")
def ask(frozen, bare_computer):
    """Gives the worker a job, and returns the summary."""
    command, pipe = [frozen / "octa-rt", "worker"], subprocess.PIPE

    def ask(**job):
        worker.stdin.write(json.dumps({"type": "job", "id": 1, **job}, default=str).encode() + b"\n")
        worker.stdin.flush()
        while (reply := json.loads(worker.stdout.readline()))["type"] in ("ready", "progress"):
            pass
        assert reply["type"] == "result", reply["message"]
        return reply["summary"]

    with subprocess.Popen(command, env=bare_computer, stdin=pipe, stdout=pipe) as worker:
        yield ask
    assert worker.returncode == 0


def test_a_folder_that_exists_is_left_alone(tmp_path):
    assert main(["freeze", "-o", str(tmp_path)]) == 2
    assert tmp_path.is_dir()


def test_it_is_under_500_mb_with_the_licences(frozen):
    assert sum(file.lstat().st_size for file in frozen.rglob("*")) < 500e6
    for library in ("numpy", "scipy", "llvmlite", "imagecodecs"):
        assert any(frozen.glob(f"_internal/{library}-*.dist-info/**/LICENSE*"))
    assert (frozen / "_internal/onnxruntime/LICENSE").is_file()


def test_it_analyses_the_raw_repeats_that_the_cpp_client_hands_it(frozen, bare_computer, tmp_path):
    check_client(tmp_path, [frozen / "octa-rt", "worker"], bare_computer)


def test_it_gives_the_library_s_result_with_every_export(ask, tmp_path):
    np.save(tmp_path / "scan.npy", scan := simulate_scan((32, 48, 48), (3, 1.5, 1.5)).scan)
    settings = {"spacing_um": (3, 1.5, 1.5), "bridge_gap_um": 10}
    summary = ask(input=tmp_path / "scan.npy", output=tmp_path / "out", exports=list(EXPORTS), **settings)
    expected = octa_rt.analyze(scan, **settings).summary
    assert summary["total_length_um"] == pytest.approx(expected["total_length_um"], rel=0.01)
    assert summary["versions"].keys() == expected["versions"].keys()
    assert all((tmp_path / "out" / export.file_name).exists() for export in EXPORTS.values())


def test_it_analyses_an_eye(ask, tmp_path, eye, eye_spacing, eye_result):
    np.save(tmp_path / "octa.npy", eye.octa)
    np.save(tmp_path / "oct.npy", eye.oct)
    files = {"input": tmp_path / "octa.npy", "oct": tmp_path / "oct.npy", "output": tmp_path / "out"}
    summary = ask(pipeline="retina", spacing_um=eye_spacing, eye="od", **files)
    assert summary["vessel_density_2d"] == pytest.approx(eye_result.summary["vessel_density_2d"], rel=0.01)


@pytest.fixture
def array():
    mask = np.zeros((11, 14, 17), np.uint8)
    mask[3:6, 4:7, 2:15] = 255
    return mask


def test_it_reads_every_format(ask, saved, array):  # noqa: F811
    path, keywords, _ = saved
    summary = ask(pipeline="mask", input=path, spacing_um=(2, 2, 2), **keywords)
    assert summary["mask_volume_fraction"] == pytest.approx((array > 0).mean())


@pytest.mark.parametrize("version", [2, 3])
def test_it_reads_ome_zarr(ask, array, tmp_path, version):
    summary = ask(pipeline="mask", input=store(tmp_path / "mask.ome.zarr", array, version=version))
    assert summary["mask_volume_fraction"] == pytest.approx((array > 0).mean())
