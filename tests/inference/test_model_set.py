import json
import shutil

import numpy as np
import pytest

import octa_rt


@pytest.fixture
def folder(tiny_models, tmp_path):
    return shutil.copytree(tiny_models, tmp_path / "模型 ä")


def test_a_manifest_saved_by_notepad_loads(folder):
    text = (folder / "manifest.json").read_text()
    (folder / "manifest.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert octa_rt.Pipeline(folder).models.name == "tiny"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "segvess.onnx").write_bytes(b"?"), "segvess.onnx is damaged"),
        (lambda folder: (folder / "segvess.onnx").unlink(), "segvess.onnx cannot be read"),
        (lambda folder: (folder / "manifest.json").write_text('{"format'), "manifest.json cannot be used"),
        (lambda folder: (folder / "manifest.json").write_text("[]"), "manifest.json cannot be used"),
        (lambda folder: (folder / "manifest.json").unlink(), "not a model set"),
    ],
)
def test_damaged_files(folder, damage, message):
    damage(folder)
    with pytest.raises(octa_rt.InputError, match=message):
        octa_rt.Pipeline(folder)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("format_version", 3, "Upgrade"),
        ("networks", {}, "no network enhvess"),
        ("spacing_um", {}, "missing required field `min`"),
        ("preprocessing/method", "magic", "Invalid value 'magic'"),
        ("preprocessing/mean", "high", "Expected `float`.*preprocessing.mean"),
        ("networks/enhvess/halo", [1, 1], "length 3.*halo"),
        ("networks/enhvess/halo", [0, 0, 0], "halo"),
        ("networks/enhvess/inputs", ["mask"], "can only take"),
        ("networks/convess/inputs", ["mask"], r"\(N, 1, Z, Y, X\)"),
        ("networks/segvess/threshold", None, "threshold"),
        ("networks/segvess/mask_steps", [{"step": "keep_input"}], "segvess and its mask steps can only take"),
        ("networks/convess/mask_steps", [{"step": "close", "size": 5}], "unknown field `size`"),
        ("networks/enhvess/threshold", 0.5, "takes no threshold"),
        ("networks/enhvess/files", {}, "a file for the cpu"),
        ("stages", [{"network": "enhvess", "output": "enhanced"}], "must give the outputs"),
        ("networks/segvess/files/cpu/file", "../x.onnx", "own folder"),
    ],
)
def test_wrong_entries(folder, path, value, message):
    entry = manifest = json.loads((folder / "manifest.json").read_text())
    *parents, key = path.split("/")
    for parent in parents:
        entry = entry[parent]
    entry[key] = value
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(octa_rt.InputError, match=message):
        octa_rt.Pipeline(folder).run_network("enhvess", np.zeros((8, 8, 8)))
