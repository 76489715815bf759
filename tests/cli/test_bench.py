import json

import pytest

from octa_rt.cli.main import main


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "a.json"
    assert main(["bench", "--shape", "32", "48", "48", "--repeats", "2", "--json", str(path)]) == 0
    return path


def test_every_stage_and_configuration_is_recorded(record):
    rows = json.loads(record.read_text())["configurations"]
    assert [(row["device"], row["precision"]) for row in rows[:2]] == [("cpu", "exact"), ("cpu", "fast")]
    for row in rows:
        assert {"read", "enhvess", "segvess", "convess", "thinning", "write", "total"} <= row[
            "median_s"
        ].keys()
        assert row["voxels_per_s"] == pytest.approx(32 * 48 * 48 / row["median_s"]["total"])
        assert row["dice_with_exact"] > 0.98
        assert row["peak_host_gib"] > 0
    scaling = json.loads(record.read_text())["scaling"]
    assert 0 < scaling["serial_share"] <= 1
    assert scaling["host_s"]["16"] <= scaling["host_s"]["1"] <= scaling["total_s"]["1"]
    assert {path.name for path in record.parent.iterdir()} == {"a.json", "a.png"}


def test_another_pipeline_is_timed_alike(record, tmp_path):
    path = tmp_path / "mask.json"
    options = ["--pipeline", "mask", "--shape", "32", "48", "48", "--repeats", "1", "--json", str(path)]
    assert main(["bench", *options]) == 0
    (row,) = json.loads(path.read_text())["configurations"]
    assert "thinning" in row["median_s"] and "enhvess" not in row["median_s"]
    assert main(["bench", "--compare", str(record), str(path), "--chart", str(tmp_path / "both.png")]) == 2


def test_computers_are_compared_on_the_same_job_only(record, tmp_path, capsys):
    other, content = tmp_path / "[lab] $2$.json", json.loads(record.read_text())
    command = ["bench", "--compare", str(record), str(other), "--chart", str(tmp_path / "both.svg")]
    other.write_text(json.dumps(content))
    assert main(command) == 0
    assert "[lab] $2$ cpu fast" in capsys.readouterr().out
    assert (tmp_path / "both.svg").stat().st_size
    content["scan"]["shape"] = [1, 2, 3]
    other.write_text(json.dumps(content))
    assert main(command) == 2
    assert "different jobs" in capsys.readouterr().err
    other.write_text("{}")
    assert main(command) == 2


@pytest.mark.parametrize("options", [["--spacing", "0", "1", "1"], ["--json", "a.png"], ["--json", "."]])
def test_bad_options_are_refused_before_anything_is_timed(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    assert main(["bench", "--shape", "8", "8", "8", *options]) == 2
    assert not list(tmp_path.iterdir())
