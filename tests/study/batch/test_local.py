import shutil
import subprocess
import sys
import threading
from functools import partial

import pytest
import tifffile
from numpy.testing import assert_array_equal

import octa_rt
from octa_rt.cli.main import main
from octa_rt.study.batch import local
from octa_rt.study.batch.naming import plan
from octa_rt.study.batch.recipe import Recipe


def analyze(paths, options, *more):
    return main(["analyze", *map(str, paths), *options, *more])


def stamps(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("*/summary.json")}


def test_one_scan_goes_in_the_folder_itself(tmp_path, files, options, scans, tiny_models, capsys):
    assert analyze(files[:1], options) == 0
    assert "Device: cpu" in capsys.readouterr().err
    expected = octa_rt.analyze(scans[0], (3, 1.5, 1.5), models=tiny_models, device="cpu")
    assert expected.mask.any()
    assert_array_equal(octa_rt.load_result(tmp_path / "out").mask, expected.mask)
    assert analyze(files[:1], options) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert analyze(files[:1], options, "--overwrite") == 0
    assert analyze(files, options) == 2
    assert "single scan" in capsys.readouterr().err


@pytest.mark.parametrize("threads", ["1", "2"])
def test_a_batch_carries_on_and_a_rerun_does_only_what_is_left(
    tmp_path, files, options, scans, tiny_models, cohort, capsys, threads
):
    options += ["--threads", threads, "--refractive-index", "1.2"]
    whole = files[1].read_bytes()
    files[1].write_bytes(whole[:5000])
    assert analyze(files, options) == 2
    assert "scan 1.tif cannot be read" in capsys.readouterr().err
    assert [row["status"] for row in cohort().values()] == ["done", "failed", "done"]
    before = stamps(tmp_path / "out")
    assert sorted(before) == ["scan 0", "scan 2"]

    files[1].write_bytes(whole)
    shutil.copyfile(shutil.move(files[0], tmp_path / "moved"), files[0])
    assert analyze(files, options) == 0
    assert capsys.readouterr().out.count("skipped") == 2
    assert stamps(tmp_path / "out").items() > before.items()
    for row, scan in zip(cohort().values(), scans, strict=True):
        alone = octa_rt.analyze(scan, (3, 1.5, 1.5), models=tiny_models, device="cpu", refractive_index=1.2)
        assert float(row["total_length_um"]) == alone.summary["total_length_um"] > 0
        assert (row["status"], row["spacing_z_um"]) == ("done", "2.5")


def test_a_result_of_something_else_is_neither_passed_off_nor_replaced(
    tmp_path, files, options, scans, cohort
):
    assert analyze(files, options) == 0
    before = stamps(tmp_path / "out")
    assert analyze(files[:2], options, "--scale", "log") == 2
    assert "other options" in cohort()["scan 0"]["error"]
    assert cohort()["scan 2"]["status"] == "done"
    tifffile.imwrite(files[0], scans[1])
    (tmp_path / "out/scan 1/segments.csv").unlink()
    assert analyze(files, options) == 2
    assert "before it changed" in cohort()["scan 0"]["error"]
    assert stamps(tmp_path / "out") == before and (tmp_path / "out/scan 1/segments.csv").exists()
    assert analyze(files, options, "--overwrite") == 0
    assert cohort()["scan 0"]["total_length_um"] == cohort()["scan 1"]["total_length_um"]


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_a_disk_that_fills_up_leaves_the_old_result(tmp_path, files, options):
    import resource

    assert analyze(files[:1], options) == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    command = [sys.executable, "-m", "octa_rt", "analyze", files[1], *options, "--overwrite"]
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (200_000, 200_000))
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
    assert done.returncode == 1
    assert "could not be saved" in done.stderr and "Traceback" not in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_wildcards_and_names_that_look_like_formulas(tmp_path, files, options, cohort):
    files[0].rename(files[0].with_name("=数据 [1].tif"))
    assert analyze([tmp_path / "in" / "*.tif"], options) == 0
    assert set(cohort()) == {"'=数据 [1]", "scan 1", "scan 2"}
    assert analyze([tmp_path / "in" / "*.mat"], options) == 2


def test_columns_added_to_the_cohort_table_stay(tmp_path, files, options, cohort):
    assert analyze(files[:2], options) == 0
    table = tmp_path / "out/cohort.csv"
    lines = zip(("group", "old", "young"), table.read_text("utf-8-sig").splitlines(), strict=True)
    table.write_text("".join(f"{group},{line}\n" for group, line in lines), "utf-8")
    assert analyze(files, options) == 0
    assert [row["group"] for row in cohort().values()] == ["old", "young", ""]


def test_the_user_s_own_cohort_table_stays(tmp_path, files, options):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/cohort.csv").write_text("mouse,age")
    assert analyze(files, options) == 2
    assert (tmp_path / "out/cohort.csv").read_text() == "mouse,age"


@pytest.mark.parametrize(
    ("sources", "names"),
    [
        (["a.nii.gz", "b.ome.tif", "c.1.TIF", "a.nii.gz"], ["a", "b", "c.1"]),
        (["m1/scan.tif", "m2/Scan.tif", "other.tif"], ["m1_scan", "m2_Scan", "other"]),
        (["scan.tif", "scan.mat"], ["scan_tif", "scan_mat"]),
        (["m1/day/s.tif", "m2/day/s.tif"], ["m1_day_s", "m2_day_s"]),
        (["d/cohort.csv.tif", "...tif"], ["d_cohort.csv", "scan"]),
    ],
)
def test_each_scan_gets_a_folder_of_its_own(tmp_path, sources, names):
    tasks = plan([tmp_path / source for source in sources], tmp_path / "out")
    assert [task.folder for task in tasks] == [tmp_path / "out" / name for name in names]


def test_reading_computing_and_writing_overlap(tmp_path, files, tiny_models, monkeypatch):
    """Writing the first, computing the second and reading the third must all be under way at once."""
    together = threading.Barrier(3, timeout=60)

    def meeting(function, call):
        calls = iter(range(9))
        return lambda *args, **keywords: (
            next(calls) == call and together.wait(),
            function(*args, **keywords),
        )[1]

    recipe = Recipe({"models": tiny_models, "device": "cpu", "threads": 2}, {"spacing_um": (3, 1.5, 1.5)})
    outcomes = []
    with octa_rt.Pipeline(**recipe.pipeline) as pipeline:
        monkeypatch.setattr(local, "save", meeting(local.save, 0))
        monkeypatch.setattr(pipeline, "run", meeting(pipeline.run, 1))
        monkeypatch.setattr(local, "load_scan", meeting(local.load_scan, 2))
        local.run_locally(pipeline, plan(files, tmp_path / "out"), recipe, outcomes.append)
    assert [outcome.status for outcome in outcomes] == ["done"] * 3
    assert not together.broken


@pytest.mark.parametrize(("separator", "encoding"), [(",", "cp1252"), (";", "utf-8-sig"), ("\t", "utf-16")])
def test_what_is_typed_in_a_spreadsheet_stays_in_the_cohort_table(
    tmp_path, files, options, cohort, separator, encoding
):
    files[0] = files[0].rename(files[0].with_name("007.tif"))
    (tmp_path / "out").mkdir()
    rows = [
        ["Name", "input ", "status", "error", "group", ""],
        ["7", "007.tif", "done", "", "Kontrolle März", "blurred"],
        ["lost", "lost.tif", "failed", "empty", "treated", ""],
    ]
    (tmp_path / "out/cohort.csv").write_text("".join(separator.join(row) + "\n" for row in rows), encoding)
    assert analyze(files[:2], options) == 0
    assert {name: (row["status"], row["group"], row["column 6"]) for name, row in cohort().items()} == {
        "007": ("done", "Kontrolle März", "blurred"),
        "scan 1": ("done", "", ""),
        "lost": ("no result", "treated", ""),
    }


def test_a_stray_file_among_the_slices_does_not_make_them_another_scan(
    tmp_path, files, scans, options, capsys
):
    (slices := tmp_path / "slices").mkdir()
    for number, plane in enumerate(scans[0]):
        tifffile.imwrite(slices / f"{number}.tif", plane)
    assert analyze([slices, files[1]], options, "--axes", "zyx") == 0
    (slices / "Thumbs.db").write_bytes(b"from Explorer")
    assert analyze([slices, files[1]], options, "--axes", "zyx") == 0
    assert capsys.readouterr().out.count("skipped") == 2
