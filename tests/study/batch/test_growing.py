"""A study keeps its folders, its rows and the user's work as it grows."""

import csv
import errno
import json
import os
import shutil
from pathlib import Path
from unicodedata import normalize

import pytest
import tifffile

import octa_rt
from octa_rt.cli.main import main
from octa_rt.output import cohort as cohorts
from octa_rt.review.editor import Review
from octa_rt.study.batch.naming import plan


@pytest.fixture
def masks(tmp_path, write_mask):
    """Two mice, with the same file names."""
    names = ("m1/a.tif", "m1/b.tif", "m2/a.tif", "m2/b.tif")
    paths = [write_mask(tmp_path / "data" / name, number) for number, name in enumerate(names)]
    for path in paths:  # As from an archive: neither size nor time tells them apart.
        os.utime(path, (1e9, 1e9))
    return paths


def change_table(path, change):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = change(list(csv.reader(file)))
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def as_release_0_2(study):
    """No register, no checksums and none of the later columns."""
    (study / ".octa_rt-study.json").unlink()
    for path in study.glob("*/contents.json"):
        path.write_text(json.dumps({"octa_rt_files": json.loads(path.read_text())["octa_rt_files"]}))
    later = ("warnings", "reviewed", "input_path", "version", "kind")
    change_table(
        study / "cohort.csv",
        lambda rows: [
            [cell for cell, name in zip(row, rows[0], strict=True) if name not in later] for row in rows
        ],
    )


@pytest.mark.parametrize("old", [False, True])
def test_a_scan_keeps_its_folder_when_namesakes_come(
    tmp_path, masks, graph, cohort, capsys, monkeypatch, old
):
    assert graph(*masks[:2]) == 0
    if old:
        as_release_0_2(tmp_path / "out")
    assert graph(*masks[::-1]) == 0
    paths = {"a": "m1/a", "b": "m1/b", "m2_a": "m2/a", "m2_b": "m2/b"}
    assert {name: row["input_path"] for name, row in cohort().items()} == {
        name: f"../data/{path}.tif" for name, path in paths.items()
    }
    assert capsys.readouterr().out.count("skipped") == 2
    monkeypatch.chdir(tmp_path / "data/m2")
    assert graph("a.tif", "../m1/./a.tif", "../m2/a.tif", output="../../out") == 0
    assert capsys.readouterr().out.count("skipped") == 2 and len(cohort()) == 4
    for path in (tmp_path / "out").glob("*/*.json"):
        assert "m1" not in path.read_text() and "data" not in path.read_text()


def test_scans_and_results_are_found_again_after_they_have_moved(tmp_path, masks, graph, cohort, capsys):
    assert graph(*masks) == 0
    change_table(tmp_path / "out/cohort.csv", lambda rows: [[*row, f"of {row[0]}"] for row in rows])
    shutil.copytree(tmp_path / "data", tmp_path / "disk", copy_function=shutil.copyfile)
    shutil.rmtree(tmp_path / "data")
    assert graph(tmp_path / "disk/*/*.tif") == 0
    (tmp_path / "out/m1_a").rename(tmp_path / "out/first")
    assert graph(tmp_path / "disk/*/*.tif") == 0
    assert capsys.readouterr().out.count("skipped") == 8
    assert cohort()["first"]["input_path"] == "../disk/m1/a.tif"
    assert {name: row["of name"] for name, row in cohort().items()} == {
        "first": "of m1_a",
        **{name: f"of {name}" for name in ("m1_b", "m2_a", "m2_b")},
    }


def test_names_are_given_out_once_although_no_result_is_there_yet(tmp_path, masks):
    first, second = (plan(part, tmp_path / "out") for part in (masks[:2], masks[2:]))
    assert [task.folder.name for task in (*first, *second)] == ["a", "b", "m2_a", "m2_b"]
    assert plan(masks, tmp_path / "out") == [*first, *second]


def test_a_result_that_another_process_is_still_saving_is_not_taken_for_a_moved_one(tmp_path, masks, graph):
    assert graph(*masks[:2]) == 0
    (tmp_path / "out/a").rename(tmp_path / "out/.octa_rt-0123456789.partial")
    assert [task.folder.name for task in plan(masks[:2], tmp_path / "out")] == ["a", "b"]


def test_a_rerun_keeps_edits_and_brings_back_what_was_deleted(tmp_path, masks, graph, capsys):
    assert graph(*masks[:2]) == 0
    folder = tmp_path / "out/a"
    for name in ("mask.tif", "segments.csv"):
        (folder / name).write_text("mine")
    skeleton = (folder / "skeleton.tif").read_bytes()
    (folder / "skeleton.tif").unlink()
    assert graph(*masks[:2]) == 0
    assert (folder / "skeleton.tif").read_bytes() == skeleton
    assert (folder / "mask.tif").read_text() == (folder / "segments.csv").read_text() == "mine"
    assert graph(*masks[:2], "--overwrite") == 0
    assert "earlier-files-1: mask.tif and segments.csv" in capsys.readouterr().out


@pytest.mark.parametrize("old", [False, True])
def test_the_user_s_columns_stay_whatever_they_are_called(tmp_path, masks, graph, cohort, old):
    assert graph(*masks[:2]) == 0
    if old:
        as_release_0_2(tmp_path / "out")
    added = [
        ["Device", "Status", "warnings", "status", "kind"],
        *[["Zeiss", "done", "sick", "out", "rat"]] * 2,
    ]
    change_table(
        tmp_path / "out/cohort.csv",
        lambda rows: [
            *([row[0], *more, *row[1:]] for row, more in zip(rows, added, strict=True)),
            ["mean", "=1"],
        ],
    )
    for _ in range(2):
        assert graph(*masks) == 0
        row = cohort()["b"]
        assert [
            row[name] for name in ("Device", "Status", "warnings (yours)", "status (yours)", "kind (yours)")
        ] == added[1]
        assert (row["device"], row["status"], list(row)[:3]) == ("cpu", "done", ["name", "Device", "Status"])
        assert "sick" not in row["warnings"] and cohort()["mean"]["Device"] == "=1"


def test_notes_follow_a_name_whose_accents_were_saved_in_another_way(tmp_path, write_mask, graph, cohort):
    paths = [write_mask(tmp_path / name, 0) for name in ("Müller.tif", "b.tif")]
    assert graph(*paths) == 0
    change_table(
        tmp_path / "out/cohort.csv",
        lambda rows: [[normalize("NFD", c) for c in (*row, "note")] for row in rows],
    )
    assert graph(*paths) == 0
    assert {name: row["note"] for name, row in cohort().items()} == {"b": "note", "Müller": "note"}


def test_a_result_saved_from_python_shows_in_its_row(tmp_path, masks, graph, cohort):
    assert graph(*masks[:2]) == 0
    result = octa_rt.extract_graph(masks[3], (2, 2, 2))
    result.save(tmp_path / "out/a", overwrite=True)
    assert float(cohort()["a"]["total_length_um"]) == result.summary["total_length_um"]


def test_a_review_shows_in_its_row(tmp_path, masks, graph, cohort):
    assert graph(*masks[:2]) == 0
    with Review(tmp_path / "out/a") as review:
        review.delete(0)
    Review(tmp_path / "out/b").delete(0)  # Closed before its tables were made.
    assert [(row["reviewed"], row["n_segments"]) for row in cohort().values()] == [("yes", "1"), ("no", "2")]
    cohorts.write_cohort(tmp_path / "out")
    assert (cohort()["b"]["reviewed"], cohort()["b"]["n_segments"]) == ("pending", "2")
    assert graph(*masks[:2]) == 0
    assert (cohort()["b"]["reviewed"], cohort()["b"]["n_segments"]) == ("yes", "1")
    with Review(tmp_path / "out/a") as review:
        review.undo()
    assert (cohort()["a"]["reviewed"], cohort()["a"]["n_segments"]) == ("no", "2")


def test_a_review_is_remade_for_the_other_eye_and_keeps_changed_files(tmp_path, eye_result, cohort, capsys):
    picture = eye_result.eye.enface["inner"].image
    for name, image in (("a.tif", picture), ("b.tif", picture[::-1])):
        tifffile.imwrite(tmp_path / name, image)
    command = ["retina", "-o", str(tmp_path / "out"), "--spacing", "22", "22", str(tmp_path / "*.tif")]
    assert main([*command, "--eye", "od"]) == 0
    with Review(tmp_path / "out/a") as review:
        review.delete(0)
    before = cohort()["a"]
    (tmp_path / "out/a/reviewed/etdrs.csv").write_text("mine")
    assert main([*command, "--eye", "os", "--overwrite"]) == 0
    assert octa_rt.load_result(tmp_path / "out/a/reviewed").summary["eye"] == "os"
    nasal, temporal = (f"etdrs_inner_{side}_density_2d" for side in ("nasal", "temporal"))
    assert cohort()["a"][nasal] == before[temporal] != before[nasal] and cohort()["a"]["reviewed"] == "yes"
    assert "earlier-files-1: etdrs.csv" in capsys.readouterr().out
    with pytest.raises(octa_rt.InputError, match="analysed again"):
        review.save()
    assert main([*command, "--oct", str(tmp_path / "a.tif")]) == 2
    assert "--oct belongs to one scan" in capsys.readouterr().err


def test_a_table_that_is_open_in_excel_is_kept_beside_it(tmp_path, masks, graph, cohort, capsys, monkeypatch):
    assert graph(*masks[:2]) == 0
    change_table(tmp_path / "out/cohort.csv", lambda rows: [[*row, "group"] for row in rows])
    replace = Path.replace

    def held(source, target):
        if target.name == "cohort.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", held)
        assert graph(*masks) == 0
    assert "cohort-new-1.csv" in capsys.readouterr().err and len(cohort()) == 2
    beside = (tmp_path / "out/cohort-new-1.csv").read_bytes()
    assert graph(*masks) == 0
    assert (tmp_path / "out/cohort.csv").read_bytes() == beside and cohort()["a"]["group"] == "group"
    assert not (tmp_path / "out/cohort-new-1.csv").exists()


@pytest.mark.parametrize(
    ("options", "version", "cause"),
    [
        ([], "0.1.0", "The version of octa_rt: 0.1.0 for a, b"),
        (["--prune-radii", "3"], None, "prune_radii: 1.5 for a, b; 3.0 for this run"),
        (["--spacing", "2", "3", "3"], None, "The voxel size is 2 × 3 × 3 µm"),
    ],
)
def test_a_batch_is_resumed_in_another_way_only_when_told(
    tmp_path, masks, graph, cohort, capsys, options, version, cause
):
    assert graph(*masks[:2]) == 0
    for path in (tmp_path / "out").glob("*/summary.json") if version else ():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"versions": {"octa_rt": version}}))
    assert graph(*masks[:2]) == 0  # Nothing is added, so nothing is mixed.
    assert graph(*masks[2:], *options) == 2
    message = capsys.readouterr().err
    assert cause in message and "--allow-mixed" in message and len(cohort()) == 2
    assert graph(*masks[2:], *options, "--allow-mixed") == 0
    assert graph(*masks, *options, "--overwrite") == 0
    assert len({(row["version"], row["spacing_x_um"]) for row in cohort().values()}) == 1


def test_a_finished_batch_is_still_finished_after_an_upgrade(tmp_path, files, options, cohort):
    command = ["analyze", *map(str, files[:2]), *options]
    assert main(command) == 0
    for path in (tmp_path / "out").glob("*/s*.json"):
        record = json.loads(path.read_text()) | {"versions": {"octa_rt": "0.1.0"}}
        record.get("choices", {})["manifest_sha256"] = "of the earlier networks"
        path.write_text(json.dumps(record))
    assert main(command) == 0
    (tmp_path / "out/scan 0/enhanced.tif").unlink()
    assert (main(command), main([*command, "--allow-mixed"])) == (2, 0)
    assert [(row["status"], row["version"]) for row in cohort().values()] == [("done", "0.1.0")] * 2


def test_a_batch_and_a_watch_share_a_folder(tmp_path, masks, graph, cohort, capsys):
    assert graph(*masks[:2]) == 0
    watch = [
        "watch",
        str(tmp_path / "data/m2"),
        "-o",
        str(tmp_path / "out"),
        "--spacing",
        "2",
        "2",
        "2",
        "--once",
    ]
    assert main([*watch, "--settle", "0"]) == 2
    assert "The pipeline: mask for a, b; cortex for this run" in capsys.readouterr().err
    assert main([*watch, "--pipeline", "mask", "--eye", "od"]) == 2
    assert main([*watch, "--pipeline", "mask", "--settle", "0"]) == 0
    assert graph(*masks) == 0
    assert capsys.readouterr().out.count("skipped") == 4 == len(cohort())


def test_a_result_is_read_once_however_often_the_table_is_renewed(tmp_path, masks, graph, monkeypatch):
    reads, read_summary = [], cohorts.read_summary
    monkeypatch.setattr(cohorts, "read_summary", lambda folder: reads.append(folder) or read_summary(folder))
    assert graph(*masks) == 0
    assert len(reads) == 4
