import json
import shutil

import numpy as np
import pytest
import zarr

import octa_rt
from octa_rt.cli.main import main
from octa_rt.io.files import files_of
from octa_rt.simulate import simulate_scan

SCAN = np.random.default_rng(0).integers(1, 4000, (20, 36, 50), np.uint16)
STEPS = {"t": 1, "c": 1, "z": 3000, "y": 1500, "x": 1250}


def store(path, data=SCAN, axes="zyx", version=3, within=None, **storage):
    """An image whose steps are in nanometres, and stated half by its level and half for all levels."""
    group = zarr.open_group(path, mode="w", zarr_format=version)
    group = group.create_group(within) if within else group
    storage.setdefault("chunks", [16 if letter in "zyx" else 1 for letter in axes])
    group.create_array("s0", data=data, **storage)
    group.create_array("s1", data=data[..., ::2].copy())
    scale = [{"type": "scale", "scale": [STEPS[letter] / 2 for letter in axes]}]
    image = {
        "axes": [{"name": letter} | ({"unit": "nanometer"} if letter in "zyx" else {}) for letter in axes],
        "datasets": [{"path": "s0", "coordinateTransformations": scale}, {"path": "s1"}],
        "coordinateTransformations": [{"type": "scale", "scale": [2] * len(axes)}],
    }
    group.attrs.update({"ome": {"multiscales": [image]}} if version == 3 else {"multiscales": [image]})
    return path


def chunks_of(path):
    return [file for file in files_of(path) if "s0" in file.parts and file.name[0].isdigit()]


@pytest.mark.parametrize(
    ("data", "options", "reading"),
    [
        (SCAN, {}, {}),
        (SCAN.astype(">u2"), {"version": 2}, {}),
        (SCAN, {"shards": (32, 32, 32)}, {}),
        (SCAN.transpose(1, 0, 2), {"axes": "yzx"}, {}),
        (SCAN[None, None], {"axes": "tczyx", "version": 2, "within": "0"}, {}),
        (np.stack([SCAN // 2, SCAN])[None], {"axes": "tczyx"}, {"channel": 1}),
    ],
)
def test_the_voxels_axes_and_spacing_come_from_the_store(tmp_path, data, options, reading):
    volume = octa_rt.read_volume(store(tmp_path / "a.ome.zarr", data, **options), **reading)
    np.testing.assert_array_equal(volume.data, SCAN)
    assert volume.spacing_um == (3.0, 1.5, 1.25)


def test_a_plain_array_states_no_spacing(tmp_path):
    zarr.create_array(tmp_path / "plain", data=SCAN)
    volume = octa_rt.read_volume(tmp_path / "plain")
    np.testing.assert_array_equal(volume.data, SCAN)
    assert volume.spacing_um is None


@pytest.mark.parametrize(
    "options",
    [{}, {"shards": (16, 32, 32)}, {"compressors": None}, {"version": 2, "compressors": {"id": "blosc"}}],
)
@pytest.mark.parametrize("kept", [None, 0, 0.5, 0.99])
def test_a_lost_or_truncated_chunk_is_refused(tmp_path, options, kept):
    chunk = chunks_of(path := store(tmp_path / "a.zarr", **options))[1]
    if kept is None:
        chunk.unlink()
    else:
        chunk.write_bytes(chunk.read_bytes()[: int(kept * chunk.stat().st_size)])
    with pytest.raises(octa_rt.InputError, match=r"a\.zarr .*(incomplete|truncated)"):
        octa_rt.read_volume(path)


@pytest.mark.parametrize("lost", ["zarr.json", "s0/zarr.json", "s0"])
def test_a_store_without_its_headers_is_refused(tmp_path, lost):
    path = store(tmp_path / "a.zarr")
    (shutil.rmtree if lost == "s0" else type(path).unlink)(path / lost)
    with pytest.raises(octa_rt.InputError, match="cannot be read as OME-Zarr"):
        octa_rt.read_volume(path)


def test_blank_chunks_that_were_left_out_are_no_damage(tmp_path):
    padded = np.pad(SCAN, [(0, 40), (21, 0), (0, 0)])
    path = store(tmp_path / "a.zarr", padded)
    assert len(chunks_of(path)) < 4 * 4 * 4
    np.testing.assert_array_equal(octa_rt.read_volume(path).data, padded)


def test_nothing_is_unpickled(tmp_path):
    header = store(tmp_path / "a.zarr", version=2) / "s0/.zarray"
    header.write_text(json.dumps(json.loads(header.read_bytes()) | {"compressor": {"id": "pickle"}}), "ascii")
    with pytest.raises(octa_rt.InputError, match="pickle"):
        octa_rt.read_volume(tmp_path / "a.zarr")


def test_from_a_store_to_a_store(tmp_path):
    scan = simulate_scan((24, 32, 300), (3.0, 1.5, 1.25), 0).scan
    command = ["analyze", str(store(tmp_path / "a.ome.zarr", scan)), "-o", str(out := tmp_path / "out")]
    assert main([*command, "--device", "cpu", "--zarr"]) == 0
    result, written = octa_rt.load_result(out), out / "volumes.ome.zarr"
    assert result.mask.any()
    image = octa_rt.read_volume(written)
    np.testing.assert_array_equal(image.data, result.enhanced)
    assert image.spacing_um == (3.0, 1.5, 1.25)
    np.testing.assert_array_equal(octa_rt.read_volume(written, variable="labels/mask").data, result.mask)
    np.testing.assert_array_equal(octa_rt.read_volume(written / "labels/region").data, result.region)
    np.testing.assert_array_equal(zarr.open_array(written / "labels/mask/1")[:], result.mask[::2, ::2, ::2])
    assert main([*command, "--device", "cpu", "--overwrite"]) == 0
    assert not written.exists()
