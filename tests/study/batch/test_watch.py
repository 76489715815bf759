import sys
import time

import pytest
import tifffile

import octa_rt
from octa_rt.cli.main import main
from octa_rt.study.batch.recipe import Recipe
from octa_rt.study.batch.watch import Watcher
from tests.ctrl_c import interruptible


@pytest.fixture
def look(tmp_path, tiny_models, monkeypatch):
    """Lets some seconds pass on the watcher's clock, then looks once. Returns each folder's outcome."""
    (tmp_path / "in").mkdir(exist_ok=True)
    recipe = Recipe({"models": tiny_models, "device": "cpu"}, {"spacing_um": (3, 1.5, 1.5), "axes": "zyx"})
    now = [0.0]
    with octa_rt.Pipeline(**recipe.pipeline) as pipeline:
        watcher = Watcher(pipeline, tmp_path / "in", tmp_path / "in/out", recipe, settle_s=5)

        def look(seconds):
            now[0] += seconds
            with monkeypatch.context() as patch:
                patch.setattr(time, "monotonic", lambda: now[0])
                return {outcome.task.folder.name: outcome.status for outcome in watcher.look()}

        yield look


def test_scans_are_left_alone_while_they_grow(tmp_path, scans, look):
    (tmp_path / "in/slices").mkdir()
    (tmp_path / "in/notes.txt").write_text("stray")
    for start in (0, 16):
        for number in range(start, start + 16):
            tifffile.imwrite(tmp_path / "in/pages.tif", scans[0][number], append=True)
            tifffile.imwrite(tmp_path / f"in/slices/{number}.tif", scans[0][number])
        assert look(0) == look(4) == {}
    assert look(2) == {"pages": "done", "slices": "done"}
    assert look(100) == look(100) == {}
    for name in ("pages", "slices"):
        assert octa_rt.load_result(tmp_path / "in/out" / name).mask.shape == scans[0].shape


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS does not tell how a file was opened")
def test_a_file_that_is_open_for_writing_waits_however_long_the_pause(tmp_path, files, look):
    with files[0].open("r+b"):
        look(0)
        assert look(100) == {"scan 1": "done", "scan 2": "done"}
    assert look(0) == {"scan 0": "done"}


def test_a_damaged_file_is_reported_once_and_tried_again_when_it_changes(tmp_path, scans, look):
    path = tmp_path / "in/scan.tif"
    path.write_bytes(b"II*\0 and no more")
    assert [look(0), look(6), look(1000)] == [{}, {"scan": "failed"}, {}]
    tifffile.imwrite(path, scans[0])
    assert [look(0), look(6)] == [{}, {"scan": "done"}]


def test_a_scan_smaller_than_usual_waits_and_is_not_lost(tmp_path, scans, look):
    def write(name, scan):
        tifffile.imwrite(tmp_path / "in" / name, scan)
        return [look(0), look(6)][1]

    assert write("a.tif", scans[0]) == {"a": "done"}
    assert write("b.tif", scans[1][:, :20]) == {"b": "waiting"}
    assert look(500) == {} and not (tmp_path / "in/out/b").exists()
    assert write("b.tif", scans[1]) == {"b": "done"}
    assert write("a.tif", scans[2][:16]) == {"a": "waiting"}
    assert look(600) == {"a": "done"}
    codes = [
        [each["code"] for each in octa_rt.load_result(tmp_path / "in/out" / name).warnings] for name in "ab"
    ]
    assert ["smaller_than_expected" in each for each in codes] == [True, False]


def test_a_single_pass_leaves_a_fresh_scan_that_is_smaller_than_expected(
    tmp_path, scans, options, cohort, capsys
):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/half.tif", scans[0][:, :20].transpose(1, 0, 2))
    command = [
        "watch",
        *options[:6],
        str(tmp_path / "in"),
        *options[6:],
        "--axes",
        "yzx",
        "--settle",
        "0",
        "--once",
    ]
    assert main([*command, "--expect-shape", "32", "48", "48"]) == 0
    assert "32×20×48 voxels, less than the expected 32×48×48" in capsys.readouterr().out
    assert not cohort()
    assert main([*command, "--expect-shape", "32", "48", "48", "--patience", "0"]) == 0
    assert "smaller_than_expected" in cohort()["half"]["warnings"]
    assert "warning: half.tif: The scan has" in capsys.readouterr().err


def test_a_name_that_is_used_again_loses_no_result(tmp_path, scans, look):
    for name, scan, folder in zip(("a.tif", "a.tif", "a.tiff"), scans, ("a", "a", "a_tiff"), strict=True):
        tifffile.imwrite(tmp_path / "in" / name, scan)
        assert [look(0), look(6)] == [{}, {folder: "done"}]
    results = [octa_rt.load_result(tmp_path / "in/out" / name) for name in ("superseded/a-1", "a", "a_tiff")]
    assert len({result.summary["total_length_um"] for result in results}) == 3


def test_the_command_resumes_after_a_restart(tmp_path, files, options, cohort, wait_for, capsys):
    late = files[2].rename(tmp_path / "late.tif")
    arguments = ["watch", str(tmp_path / "in"), *options, "--settle", "0.1", "--overwrite"]
    with interruptible(tmp_path, *arguments) as (watch, press_ctrl_c):
        wait_for(
            lambda: (
                watch.poll() is not None or ((tmp_path / "out/cohort.csv").exists() and len(cohort()) == 2)
            )
        )
        assert press_ctrl_c() == 0
    late.rename(files[2])
    assert main([*arguments, "--once"]) == 0
    assert capsys.readouterr().out.count("skipped") == 2
    assert [row["status"] for row in cohort().values()] == ["done"] * 3
