import json
import subprocess
import sys

import jsonschema
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import octa_rt
from octa_rt.cli.main import main
from octa_rt.cli.protocol import schema
from octa_rt.results.folder import writer_of
from octa_rt.simulate import simulate_scan
from tests.cpp_client import check_client

SPACING_UM = [3, 1.5, 1.5]
REQUEST, REPLY = (
    jsonschema.Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": schema()["$defs"]})
    for name in ("Request", "Reply")
)


class Host:
    def __init__(self, process):
        self.process = process

    def send(self, *messages):
        lines = [line if isinstance(line, bytes) else json.dumps(line).encode() for line in messages]
        self.process.stdin.write(b"\n".join(lines) + b"\n")
        self.process.stdin.flush()

    def receive(self):
        REPLY.validate(message := json.loads(self.process.stdout.readline()))
        return message

    def outcome(self):
        self.progress = []
        while (message := self.receive())["type"] == "progress":
            self.progress.append(message)
        return message


def command(models):
    return [sys.executable, "-m", "octa_rt", "worker", "--models", str(models), "--device", "cpu"]


@pytest.fixture(scope="module")
def host(tiny_models):
    with subprocess.Popen(command(tiny_models), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        host = Host(process)
        ready = {"type": "ready", "protocol": 1, "version": octa_rt.__version__}
        assert host.receive() == ready | {"device": "cpu", "why_not_cuda": None}
        yield host
        process.stdin.close()
        assert (process.stdout.read(), process.wait()) == (b"", 0)


@pytest.fixture(scope="module")
def scan():
    return simulate_scan((32, 48, 48), SPACING_UM).scan


def job(name, **fields):
    return {"type": "job", "id": name, "spacing_um": SPACING_UM, **fields}


def test_a_mapped_array_gives_the_library_s_result(host, scan, tmp_path, tiny_models):
    stored = scan.transpose(1, 0, 2)
    content = b"header.." + stored.tobytes() + b"spare room"
    (tmp_path / "数据.bin").write_bytes(content)
    array = {"path": str(tmp_path / "数据.bin"), "shape": stored.shape, "dtype": "float32", "offset": 8}
    host.send(
        job(
            "a", array=array, axes="yzx", roi=[[2, None], [0, 40], [None, None]], output=str(tmp_path / "out")
        )
    )
    reply = host.outcome()
    expected = octa_rt.analyze(scan, SPACING_UM, models=tiny_models, device="cpu")
    saved = octa_rt.load_result(tmp_path / "out")
    assert (reply["type"], reply["id"], reply["summary"]) == ("result", "a", saved.summary)
    assert_array_equal(saved.mask, expected.mask[2:, :40])
    assert {message["stage"] for message in host.progress} >= {"read", "enhvess", "write"}
    assert all(message["id"] == "a" and 0 <= message["fraction"] <= 1 for message in host.progress)
    overall = [message["overall"] for message in host.progress]
    assert overall == sorted(overall) and overall[0] == 0 and 0.8 < overall[-2] < overall[-1] == 1
    assert (tmp_path / "数据.bin").read_bytes() == content


def test_a_ping_is_answered_during_a_job(host, scan, tmp_path):
    host.send({"type": "ping"})
    assert host.receive() == {"type": "pong", "id": None, "open_jobs": []}
    np.save(tmp_path / "scan.npy", scan)
    with writer_of(tmp_path):  # The job cannot end while its folder is locked.
        host.send(job(1, input=str(tmp_path / "scan.npy"), output=str(tmp_path)))
        host.receive()
        host.send({"type": "ping", "id": 1})
        assert host.outcome() == {"type": "pong", "id": 1, "open_jobs": [1]}
    assert host.outcome()["type"] == "result"


def test_the_schema_knows_every_field_of_a_job(capsys):
    assert main(["worker", "--schema"]) == 0
    jsonschema.Draft202012Validator.check_schema(json.loads(capsys.readouterr().out))
    array = {"path": "scan.bin", "shape": [4, 5, 6], "dtype": "uint16"}
    REQUEST.validate(job(1, array=array, roi=[[2, None], [0, 4], [None, None]], exports=["xlsx"], flip=None))
    REQUEST.validate(job("a", pipeline="retina", input="a.tif", oct="b.tif", eye="od", vessels="large"))
    for wrong in {"colour": "red"}, {"exports": ["pdf"]}, {"array": array | {"ofset": 8}}, {"scale": "dB"}:
        assert not REQUEST.is_valid(job(1, **wrong))


def test_the_worker_outlives_bad_lines_and_bad_jobs(host, scan, tmp_path):
    path = str(tmp_path / "scan.npy")
    np.save(path, scan)
    for message, name, text in [
        (b"{not json", None, "not JSON"),
        (b"\xff\xfe\xfd", None, "not JSON"),
        (b"[" * 100_000, None, "not JSON"),
        ([1], None, '"id"'),
        ({"type": "jump", "id": 1}, 1, '"type"'),
        (job(2), 2, '"input"'),
        (job(3, input=7), 3, "got `int` - at `$.input`"),
        (job(3, input=path, output=""), 3, "length >= 1 - at `$.output`"),
        (job(4, input=path, colour="red"), 4, "no field colour"),
        (job(5, input=path + "x"), 5, "does not exist"),
        (job(6, input=path, spacing_um=[1, 2]), 6, "three numbers"),
        (job(7, array={"path": path, "shape": [999] * 3, "dtype": "uint8"}), 7, "997,002,999 bytes"),
        (job(8, array={"path": path, "shape": [2] * 3, "dtype": "object"}), 8, "real numbers"),
        (job(10, input=path, exports=["pdf"]), 10, "xlsx"),
        (job(11, input=path, pipeline="lung"), 11, "cortex or retina or mask"),
        (job(12, input=path, eye="od"), 12, "A cortex job has no field eye"),
        (job(13, input=path, overwrite="yes"), 13, "$.overwrite"),
        (job(9, input=path, output=path), 9, "is a file"),
    ]:
        host.send(message)
        reply = host.outcome()
        assert (reply["type"], reply["id"], reply["kind"]) == ("error", name, "input")
        assert text in reply["message"]
    host.send({"type": "cancel", "id": "unknown"}, b"", job(2, input=path))
    assert host.outcome()["summary"]["n_segments"] > 0


def test_a_job_chooses_its_pipeline_and_hears_what_was_kept(host, scan, eye, tmp_path):
    np.save(tmp_path / "mask.npy", mask := scan > np.percentile(scan, 90))
    traced = job(1, pipeline="mask", input=str(tmp_path / "mask.npy"), output=str(tmp_path / "out"))
    host.send(traced)
    reply = host.outcome()
    assert (
        reply["summary"]["total_length_um"]
        == octa_rt.extract_graph(mask, SPACING_UM).summary["total_length_um"]
    )
    assert reply["notice"] is None
    (tmp_path / "out/nodes.csv").write_text("mine")
    host.send(traced | {"overwrite": True})
    assert "nodes.csv" in host.outcome()["notice"]
    np.save(tmp_path / "eye.npy", eye.octa.max(axis=0))
    host.send(job(2, pipeline="retina", input=str(tmp_path / "eye.npy"), spacing_um=[12, 12], eye="os"))
    summary = host.outcome()["summary"]
    assert (summary["kind"], summary["eye"]) == ("retina_2d", "os")


def test_running_and_waiting_jobs_can_be_cancelled(host, scan, tmp_path):
    np.save(tmp_path / "large.npy", np.tile(scan, (4, 8, 8)))
    jobs = [job(name, input=str(tmp_path / "large.npy"), output=str(tmp_path / name)) for name in "ab"]
    host.send(*jobs)
    while host.receive()["stage"] != "preprocess":
        pass
    host.send(jobs[0], {"type": "cancel", "id": "b"}, {"type": "cancel", "id": "a"})
    replies = [host.outcome() for _ in range(3)]
    assert [(reply["id"], reply["kind"]) for reply in replies] == [
        (None, "input"),
        ("a", "cancelled"),
        ("b", "cancelled"),
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["large.npy"]


def test_jobs_are_finished_after_the_input_ends_and_the_host_leaves(scan, tmp_path, tiny_models):
    np.save(tmp_path / "scan.npy", scan)
    with subprocess.Popen(command(tiny_models), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        Host(process).send(job(1, input=str(tmp_path / "scan.npy"), output=str(tmp_path / "out")))
    assert process.returncode == 0
    assert octa_rt.load_result(tmp_path / "out").mask.any()


def test_a_worker_that_cannot_start_says_why(tmp_path):
    done = subprocess.run(command(tmp_path), input=b"", capture_output=True)
    assert done.returncode == 2
    assert "manifest" in json.loads(done.stdout)["message"]


def test_the_cpp_client(tmp_path, tiny_models):
    check_client(tmp_path, command(tiny_models))


def test_b_scans_are_pushed_as_they_are_written(host, tiny_models, tmp_path):
    scan = simulate_scan((24, 40, 32), SPACING_UM, 0).scan.transpose(1, 0, 2)
    shared = np.memmap(tmp_path / "live.bin", np.float32, "w+", shape=scan.shape)
    array = {"path": str(tmp_path / "live.bin"), "shape": list(scan.shape), "dtype": "float32"}
    job = {"type": "job", "id": "live", "array": array, "pushed": True, "spacing_um": SPACING_UM}
    REQUEST.validate(job)
    host.send(job)
    for stop in (1, 17, 40):
        shared[:stop] = scan[:stop]
        REQUEST.validate(push := {"type": "push", "id": "live", "b_scans": stop})
        host.send(push)
    expected = octa_rt.analyze(scan, SPACING_UM, axes="yzx", models=tiny_models, device="cpu")
    assert host.outcome()["summary"]["total_length_um"] == pytest.approx(expected.summary["total_length_um"])

    for last, kind in [(push | {"b_scans": 41}, "input"), ({"type": "cancel", "id": "live"}, "cancelled")]:
        host.send(job, push | {"b_scans": 3}, last)
        assert host.outcome()["kind"] == kind
    host.send(push, job | {"pipeline": "mask"})
    assert "Only a cortex job" in host.outcome()["message"]
