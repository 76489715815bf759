"""`octa-rt track` as users run it."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import octa_rt
from octa_rt.cli.main import main


@pytest.fixture(scope="module")
def saved(before, after, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    before.save(folder / "day 0")
    after.save(folder / "=day 7 & µ")
    return folder


@pytest.fixture
def study(saved, tmp_path):
    return sorted(shutil.copytree(saved, tmp_path / "study").iterdir(), reverse=True)


def run(folders, output, *more):
    return main(["track", *map(str, folders), "-o", str(output), "--threads", "1", *more])


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_folder_holds_the_tables_the_transforms_and_the_report(study, tmp_path, tracking, capsys):
    out = tmp_path / "out"
    assert run(study, out) == 0
    assert "lost" in capsys.readouterr().out
    rows = rows_of(out / "tracks.csv")
    assert list(rows[0]) == ["track_id", "scan", "segment_id", "status", "diameter_um", "length_um"]
    assert [row["status"] for row in rows] == tracking.tracks["status"].tolist()
    assert [row["scan"] for row in rows[:2]] == ["day 0", "'=day 7 & µ"]
    assert all(row["segment_id"] == row["diameter_um"] == "" for row in rows if row["status"] != "present")
    first, second = rows_of(out / "measures.csv")
    assert float(second["tracked_absent_fraction"]) > 0.05 > float(first["tracked_absent_fraction"])
    page = (out / "report.html").read_text("utf-8")
    assert "=day 7 &amp; µ" in page
    assert str(tmp_path) not in page + (out / "summary.json").read_text("ascii")

    # The transform, applied as the manual says.
    entry = json.loads((out / "transforms.json").read_bytes())["scans"][study[1].name]
    matrix, grid, points = np.array(entry["matrix"]), entry["displacement"], np.array([[90.0, 120, 150]])
    with np.load(out / "transforms.npz") as arrays:
        nodes = ((points - grid["corner_um"]) / grid["step_um"]).T
        bend = [
            ndimage.map_coordinates(arrays[grid["array"]][..., k], nodes, order=1, mode="nearest")
            for k in range(3)
        ]
    moved = points @ matrix[:3, :3].T + matrix[:3, 3] + np.transpose(bend)
    assert moved == pytest.approx(tracking.transform(points, "scan-2", "scan-1"), abs=1e-3)


def test_no_work_is_replaced_unasked(study, tmp_path, capsys):
    out = tmp_path / "out"
    assert run(study, out) == 0
    (out / "tracks.csv").write_text("mine", "ascii")
    assert run(study, out) == 2
    assert run(study, out, "--overwrite") == 0
    assert (out / "earlier-files-1" / "tracks.csv").read_text("ascii") == "mine"
    assert run(study, study[0], "--overwrite") == 2
    assert "another kind of result" in capsys.readouterr().err
    assert octa_rt.load_result(study[0]).mask.any()


def test_folders_of_one_name_go_by_their_parents(study, tmp_path):
    folders = [
        shutil.copytree(each, tmp_path / day / "result") for each, day in zip(study, "ab", strict=True)
    ]
    assert octa_rt.track(folders, threads=1).scans == ["a/result", "b/result"]


@pytest.mark.parametrize("saves", [True, False])
def test_a_review_counts_unless_it_is_declined(study, tracking, saves):
    tracks = tracking.followed
    kept = np.flatnonzero((tracks.status[1] == "present") & (tracks.length_um[0] > 50))[5]
    review = octa_rt.Review(study[1], threads=1)
    review.delete(int(tracks.segment_id[1, kept]))
    if saves:
        review.save()
    assert octa_rt.track(study, threads=1).followed.status[1, kept] == "absent"
    assert octa_rt.track(study, threads=1, automatic=True).followed.status[1, kept] == "present"


def test_what_cannot_be_tracked_is_refused_with_the_reason(study, tmp_path, capsys):
    old = shutil.copytree(Path(__file__).parents[2] / "data" / "format_1", tmp_path / "old")
    for folders, reason in (
        (study[:1], "two or more"),
        ([study[0], study[0]], "given twice"),
        ([study[0], tmp_path / "missing"], "not a result folder"),
        ([study[0], old], "too few vessels"),
    ):
        assert run(folders, tmp_path / "out") == 2
        assert reason in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
