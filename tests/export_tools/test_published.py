import functools
import hashlib
import http.server
import shutil
import threading

import numpy as np
import pytest

import octa_rt
from export_tools import cli
from export_tools.published import files
from export_tools.published.matlab import build_network


@pytest.mark.parametrize("name", files.FILES)
def test_outputs_match_the_reference(data, published, name):
    reference = np.load(data / "published/reference_outputs.npz")
    with reference, octa_rt.Pipeline(published, "cpu") as pipeline:
        output = pipeline.run_network(name, reference[f"{name}_in"] / 255)
        np.testing.assert_allclose(
            output[16:-16, 16:-16, 16:-16], reference[f"{name}_out"], rtol=0, atol=1e-4
        )


def test_segvess_keeps_its_int8_form(published):
    assert "cpu-fast" in octa_rt.Pipeline(published, "cpu").models.networks["segvess"].files


def test_the_command_installs_the_set(data, tmp_path, monkeypatch):
    monkeypatch.setenv("OCTA_RT_HOME", str(tmp_path))
    with pytest.raises(octa_rt.InputError, match="octa-rt-export published"):
        octa_rt.Pipeline("published")
    assert cli.main(["published", "--from", str(data / "published")]) == 0
    assert octa_rt.Pipeline("published").models.folder.is_relative_to(tmp_path)


def test_another_set_is_not_overwritten(data, tiny_models, tmp_path, capsys):
    shutil.copytree(tiny_models, tmp_path / "set")
    assert cli.main(["published", "--from", str(data / "published"), "-o", str(tmp_path / "set")]) == 2
    assert "--overwrite" in capsys.readouterr().err


def test_missing_and_damaged_files_are_named(tmp_path, capsys):
    command = ["published", "--from", str(tmp_path), "-o", str(tmp_path / "set")]
    assert cli.main(command) == 2
    assert "lacks net_reg.mat" in capsys.readouterr().err
    for name in files.SHA256:
        (tmp_path / name).write_bytes(b"not a network" * 50)
    assert cli.main(command) == 2
    assert "net_reg.mat cannot be read" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("leakyrelu", {"Scale": 0.1}),
        ("tanh", {}),
        ("avgpool", {"PoolSize": [2, 2, 2], "Stride": [2, 2, 2], "PaddingSize": [0] * 6}),
        ("strided", {"FilterSize": [3] * 3, "NumFilters": 1, "Stride": [2] * 3, "PaddingMode": "same"}),
    ],
)
def test_an_unsupported_layer_is_refused_by_name(name, fields):
    layers = [{"Name": "input", "InputSize": [8, 8, 8, 1]}, {"Name": name, **fields}]
    with pytest.raises(octa_rt.InputError, match=f"'{name}' is not supported"):
        build_network([{key: np.array(value) for key, value in f.items()} for f in layers], [("input", name)])


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stand-ins for the three files on a local server: their folder and its address."""
    folder = tmp_path / "served"
    folder.mkdir()
    for name in files.SHA256:
        (folder / name).write_text(name)
        monkeypatch.setitem(files.SHA256, name, hashlib.sha256(name.encode()).hexdigest())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{httpd.server_port}/"
        httpd.shutdown()


def test_download(server, tmp_path):
    folder = files.download(server[1], tmp_path / "cache")
    assert {path.read_text() for path in folder.iterdir()} == set(files.SHA256)


def test_a_changed_download_is_discarded(server, tmp_path):
    (server[0] / "net_reg.mat").write_text("something else")
    with pytest.raises(octa_rt.InputError, match="SHA-256"):
        files.download(server[1], tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


def test_a_failed_download_names_the_way_out(server, tmp_path):
    with pytest.raises(octa_rt.InputError, match="--from DIR"):
        files.download(server[1] + "absent/", tmp_path / "cache")
