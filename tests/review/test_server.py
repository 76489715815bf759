import json
import signal
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest

import octa_rt
from octa_rt.cli.main import main
from octa_rt.review.server import ReviewServer

DELETE = {"edit": "delete", "arguments": [0], "revision": 0}


def ask(address, path, body=None, *, query=None, headers=()):
    parts = urlsplit(address)
    with closing(HTTPConnection(parts.netloc)) as connection:
        target = f"{path}{'&' if '?' in path else '?'}{parts.query if query is None else query}"
        connection.request(
            "GET" if body is None else "POST", target, body and json.dumps(body), dict(headers)
        )
        response = connection.getresponse()
        return response.status, response.read()


def test_it_listens_on_loopback_and_answers_only_with_the_token(server):
    assert server.server_address[0] == "127.0.0.1"
    for method, path in server.routes:
        for query in ("", "token=", "token=wrong", "token=%C3%A4"):
            assert ask(server.address, path, DELETE if method == "POST" else None, query=query)[0] == 403
    assert ask(server.address, "/", headers={"Host": "another.invalid"})[0] == 403
    assert server.review.n_edits == 0
    assert ask(server.address, "/")[0] == 200


def test_it_serves_no_file_by_name(server, folder):
    (folder.parent / "private.txt").write_text("private")
    for path in ("/../private.txt", "/%2e%2e/private.txt", "/summary.json", "/report/../../private.txt"):
        assert ask(server.address, path)[0] == 404
    assert b"Vessel report" in ask(server.address, "/report")[1]


@pytest.mark.parametrize("axis", range(3))
def test_a_slab_is_the_maximum_of_its_slices(server, faulty, axis):
    content = ask(server.address, f"/slab?layers=scan,mask&axis={axis}&start=9&stop=14")[1]
    expected = [volume.take(range(9, 14), axis).max(axis) for volume in (faulty.preview, faulty.mask * 255)]
    assert content == np.array(expected, np.uint8).tobytes()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/slab?layers=scan&axis=0&start=0&stop=999", None),
        ("/slab?layers=scan&axis=x", None),
        ("/edit", [1]),
        ("/edit", DELETE | {"edit": "save"}),
        ("/edit", DELETE | {"revision": 3}),
        ("/edit", DELETE | {"arguments": ["a"]}),
        ("/route", {"points_um": 3}),
    ],
)
def test_a_bad_request_gets_a_message_and_changes_nothing(server, path, body):
    assert json.loads(ask(server.address, path, body)[1])["error"]
    assert server.review.n_edits == 0


def test_a_port_in_use_and_a_folder_without_a_result_are_bad_input(server, tmp_path, capsys):
    with pytest.raises(octa_rt.InputError, match="cannot be used"):
        ReviewServer(server.review, server.server_address[1])
    assert main(["review", str(tmp_path)]) == 2
    assert "not a result folder" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no signal that asks a process to end")
def test_the_command_remakes_the_tables_when_it_is_stopped(folder):
    command = [sys.executable, "-m", "octa_rt", "review", str(folder), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            assert ask(process.stdout.readline().split()[-1], "/edit", DELETE)[0] == 200
        finally:
            process.send_signal(signal.SIGTERM)
        assert "with 1 edit is in" in process.stdout.read()
    assert process.returncode == 0
    assert 0 not in octa_rt.load_result(folder / "reviewed").graph.segments["segment_id"]


def test_the_mask_on_view_is_the_edited_one(server):
    slab = "/slab?axis=0&start=0&stop=24&layers=mask"
    before = sum(ask(server.address, slab)[1])
    ask(server.address, "/edit", DELETE)
    assert 0 < sum(ask(server.address, slab)[1]) < before


def test_an_old_address_or_a_second_review_gets_a_page_that_explains(server, folder):
    assert ask(server.address, "/", query="token=old")[1].startswith(b"This address is incomplete")
    octa_rt.Review(folder).delete(0)
    assert b"changed by another review" in ask(server.address, "/")[1][:500]
