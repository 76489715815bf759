"""What an acquisition workstation does to the commands. Most of it happens only on Windows."""

import ctypes
import errno
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tifffile

import octa_rt
from octa_rt.cli.main import main
from octa_rt.results import folder as folders
from tests.ctrl_c import interruptible

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows behaves so")

PIPE = subprocess.PIPE
NAME = "Müller 数据 Ж"


def write_mask(path, length=30):
    mask = np.zeros((9, 16, 48), np.uint8)
    mask[3:6, 3:6, 2:length] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, mask) if path.suffix == ".npy" else tifffile.imwrite(path, mask)
    return path


def graph(*words):
    return ["graph", "--spacing", "2", "2", "2", *map(str, words)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def held(path, shared):
    """Open `path` as Excel does, which lets others read it, or as an instrument may, which lets them do nothing."""
    kernel, read_and_write, existing = ctypes.WinDLL("kernel32"), ctypes.c_uint32(0xC0000000), 3
    handle = kernel.CreateFileW(str(path), read_and_write, int(shared), None, existing, 0, None)
    assert handle != -1
    try:
        yield
    finally:
        kernel.CloseHandle(handle)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(folders, "_PAUSES_S", (0,))


@on_windows
def test_a_table_that_is_open_in_excel_is_named_and_the_result_stays_whole(tmp_path, capsys, impatient):
    out = tmp_path / "out"
    assert main(graph(write_mask(tmp_path / "a.tif"), "-o", out)) == 0
    before, again = contents(out), graph(write_mask(tmp_path / "b.tif", 40), "-o", out, "--overwrite")
    with held(out / "segments.csv", shared=True):
        assert main(again) == 1
        assert "segments.csv is open in another program" in capsys.readouterr().err
        assert octa_rt.load_result(out).summary["n_segments"] == 1
    assert contents(out) == before
    assert main(again) == 0


@on_windows
def test_a_batch_ends_well_while_its_table_is_open_in_excel(tmp_path, capsys, impatient):
    masks = [write_mask(tmp_path / f"{length}.tif", length) for length in (20, 30, 40)]
    assert main(graph(*masks[:2], "-o", tmp_path / "out")) == 0
    with held(tmp_path / "out/cohort.csv", shared=True):
        assert main(graph(*masks, "-o", tmp_path / "out")) == 0
    assert "kept beside it" in capsys.readouterr().err
    assert main(graph(*masks, "-o", tmp_path / "out")) == 0
    (table,) = tmp_path.glob("out/*.csv")
    assert len(table.read_bytes().splitlines()) == 4


@on_windows
def test_a_scan_that_the_instrument_holds_is_refused_or_waited_for(tmp_path, capsys):
    from octa_rt.io.files import is_being_written

    mask = write_mask(tmp_path / "a.tif")
    with held(mask, shared=False):
        assert is_being_written(mask)
        assert main(graph(mask, "-o", tmp_path / "out")) == 2
    assert "another program" in capsys.readouterr().err
    assert not is_being_written(mask)


@pytest.mark.parametrize("name", ["a.tif", "a.npy"])
def test_no_file_is_kept_open_by_a_result(tmp_path, name):
    """Windows could not rename a folder otherwise."""
    result = octa_rt.extract_graph(write_mask(tmp_path / "in" / name), (2, 2, 2))
    result.save(tmp_path / "in/out")
    loaded = octa_rt.load_result(tmp_path / "in/out")
    assert loaded.mask.sum() == result.mask.sum()
    loaded.save(tmp_path / "in/out", overwrite=True)
    (tmp_path / "in").rename(tmp_path / "moved")


def test_long_paths_in_any_script(tmp_path, monkeypatch):
    if "WINEPREFIX" in os.environ:  # Wine 8 cannot resolve the links in a long path.
        monkeypatch.setattr(os.path, "realpath", lambda path, strict=False: str(Path(path).absolute()))
    deep = tmp_path.joinpath(*[NAME * 4] * 6)
    try:
        masks = [write_mask(deep / f"{NAME} {length}.tif", length) for length in (30, 40)]
    except OSError:
        pytest.skip("Long paths are turned off on this computer")
    assert main(graph(deep / "*.tif", "-o", deep / "out", "--xlsx", "--mat")) == 0
    assert f"{NAME} 30" in (deep / "out/cohort.csv").read_text("utf-8-sig")
    assert all(octa_rt.load_result(deep / "out" / mask.stem).mask.any() for mask in masks)


def test_a_path_that_windows_would_find_too_long_is_refused_before_the_analysis(
    tmp_path, monkeypatch, capsys
):
    def touch(path, *arguments, touch=Path.touch, **keywords):
        if len(str(path)) >= 260:
            raise FileNotFoundError(errno.ENOENT, "The system cannot find the path specified")
        touch(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "touch", touch)
    monkeypatch.setattr(folders, "_MOST_PATH", 259)
    monkeypatch.chdir(tmp_path)
    mask = write_mask(tmp_path / "a.tif")
    assert main(graph(mask, "-o", "x" * (230 - len(str(tmp_path))))) == 2
    assert "LongPathsEnabled" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [mask]
    assert main(graph(mask, "-o", "x" * (180 - len(str(tmp_path))))) == 0


@on_windows
@pytest.mark.parametrize("name", ['my scans"', "scan at 12:30", "which?/out"])
def test_a_name_that_windows_forbids_is_refused_before_the_analysis(tmp_path, capsys, name):
    assert main(graph(write_mask(tmp_path / "a.tif"), "-o", tmp_path / name)) == 2
    assert "Windows allows no" in capsys.readouterr().err


@pytest.mark.parametrize("code_page", ["cp437", "cp932"])
def test_a_log_in_a_code_page_that_lacks_our_letters(tmp_path, code_page):
    masks = [write_mask(tmp_path / f"{NAME}.tif"), tmp_path / f"{NAME} µ.tif"]
    masks[1].write_text("no picture")
    command = [sys.executable, "-m", "octa_rt", *graph(*masks, "-o", tmp_path / "out")]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": code_page}, capture_output=True)
    log = (done.stdout + done.stderr).decode(code_page)
    assert "1 segments" in log and "Traceback" not in log
    assert NAME.encode(code_page, "backslashreplace").decode(code_page) in log


def test_ctrl_c_ends_an_idle_worker(tmp_path):
    with interruptible(tmp_path, "worker", "--pipeline", "mask", stdin=PIPE, stdout=PIPE, stderr=PIPE) as (
        worker,
        press,
    ):
        worker.stdin.write(b'{"type": "ping"}\n')
        worker.stdin.flush()
        assert [json.loads(worker.stdout.readline())["type"] for _ in range(2)] == ["ready", "pong"]
        assert press() == 1
        assert worker.stderr.read().strip() == b"octa-rt: interrupted"


def test_ctrl_c_ends_a_review(tmp_path):
    assert main(graph(write_mask(tmp_path / "a.tif"), "-o", tmp_path / "out")) == 0
    with interruptible(tmp_path, "review", tmp_path / "out", "--no-browser", stdout=PIPE) as (review, press):
        assert review.stdout.readline().startswith(b"Review at")
        assert press() == 0


@on_windows
def test_a_missing_visual_cpp_runtime_is_named():
    code = (
        "import sys\n"
        "class NoRuntime:\n"
        "    def find_spec(name, *_):\n"
        "        if name.endswith('onnxruntime_pybind11_state'):\n"
        "            raise ImportError('DLL load failed')\n"
        "sys.meta_path.insert(0, NoRuntime)\n"
        "from octa_rt.cli.main import main\n"
        "sys.exit(main(['doctor']))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1
    assert "vc_redist.x64.exe" in done.stderr and "Traceback" not in done.stderr
