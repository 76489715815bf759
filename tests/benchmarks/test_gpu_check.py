import json

from benchmarks import gpu_check
from octa_rt.inference import cuda

SECONDS = {
    "octa_rt, bundled exact, array to measured graph": 0.8,
    "octa_rt, published fast, data on the card": 0.2,
    "torch.compile, float16": 0.3,
}


def test_the_record_holds_every_check_also_after_a_failure(monkeypatch, tmp_path):
    """Small programs stand in for the checks."""
    (tmp_path / "failing.py").write_text("raise SystemExit('no µ')", "utf-8")
    (tmp_path / "timing.py").write_text(f"import json, sys; json.dump({SECONDS}, open(sys.argv[-1], 'w'))")
    run_check = gpu_check.run_check
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        gpu_check, "run_check", lambda _, file=None: run_check(["timing" if file else "failing"], file)
    )
    monkeypatch.setattr(cuda, "cuda_problem", lambda card: None)
    monkeypatch.setattr(cuda, "gpu_name", lambda card: "a card")
    assert gpu_check.main(["--json", "record.json"]) == 1
    record = json.loads((tmp_path / "record.json").read_bytes())
    assert record["computer"]["gpu"] == "a card"
    assert [check["passed"] for check in record["checks"].values()] == [False, False, True, True, True, False]
    assert record["checks"]["tests"]["output"] == ["no µ"]
    assert record["checks"]["speed"]["figures"] == SECONDS
