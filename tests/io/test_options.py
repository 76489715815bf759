"""--label, --invert and --flip, 2D masks, and the mask that overlays its input."""

import json

import nibabel
import nrrd
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from octa_rt import InputError, extract_graph, read_volume
from octa_rt.cli.main import main
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.io.mapped import map_array
from octa_rt.io.retina import as_enface
from octa_rt.io.scan import load_scan

MASK = np.zeros((12, 20, 30), bool)
MASK[2:5, 3:6, 2:25] = MASK[2:5, 3:15, 8:11] = True


def load(source, kind="mask", spacing_um=(1, 1, 1), **keywords):
    return load_scan(source, spacing_um=spacing_um, settings=Settings(), job=Job(1), kind=kind, **keywords)


@pytest.mark.parametrize(
    ("given", "refusal", "keywords"),
    [
        (~MASK * np.uint8(255), r"9\d% .* give --invert.*--label 255", {"invert": True}),
        (~MASK, "give --invert", {"invert": True}),
        (~MASK * 1.0, "give --invert", {"label": [0]}),
        (2 - MASK, r"1 \(4%\) and 2 \(96%\).*--label", {"label": [1]}),
        (np.where(MASK, 1, -1), "--label", {"label": [1]}),
        (1 + MASK * (1 + np.arange(30) // 15), "--label", {"label": [2, 3]}),
    ],
)
def test_an_unclear_mask_is_refused_with_a_way_out(tmp_path, given, refusal, keywords):
    np.save(path := tmp_path / "a.npy", given)
    for source in (given, path, read_volume(path)):
        with pytest.raises(InputError, match=refusal):
            load(source)
        volume = load(source, **keywords)
        assert_array_equal(volume.data, MASK)
        assert keywords.items() <= volume.record.items()
    assert_array_equal(load(read_volume(path, **keywords)).data, MASK)


def test_dense_masks_that_are_right():
    z, y, _ = np.indices((15, 15, 40))
    retina = np.random.default_rng(0).random((1, 90, 90)) < 0.62
    for mask in (
        np.hypot(z - 7, y - 7) < 7.4,
        np.pad(np.ones((30, 30, 30), bool), 1),
        retina,
        ~MASK[:7, :7, :7],
    ):
        assert_array_equal(load(mask).data, mask)
    assert_array_equal(load(~MASK * np.uint8(255), label=255).data, ~MASK)


@pytest.mark.parametrize("no_data", [np.nan, -9999, 3.4e38])
def test_missing_voxels_of_a_mask_are_no_vessel(no_data):
    for given, keywords in ((MASK * 1.0, {}), (~MASK * 1.0, {"invert": True})):
        given[-1] = no_data
        volume = load(given, **keywords)
        assert_array_equal(volume.data, MASK)
        assert volume.record["missing_voxels"] == 600


@pytest.mark.parametrize(
    ("source", "keywords", "message"),
    [
        (MASK * 2, {"label": 1}, r"No voxel .* is 1: it holds 0 \(96%\) and 2"),
        (MASK, {"invert": True}, "Leave out --invert"),
        (MASK, {"label": 1, "invert": True}, "not both"),
        (MASK, {"label": "1"}, "whole numbers"),
        (MASK, {"label": []}, "whole numbers"),
        (MASK, {"invert": "no"}, "true or false"),
        (MASK, {"flip": "zz"}, "at most once"),
        (MASK, {"flip": True}, "at most once"),
        (MASK, {"kind": "scan", "invert": True}, "does not apply to a scan"),
        (MASK, {"kind": "image", "label": 1}, "does not apply to a scan"),
        (MASK, {"spacing_um": (1, 1)}, "three numbers"),
        (MASK[3], {"flip": "z"}, "does not apply"),
        (MASK[3], {"axes": "yzx"}, "yx or xy"),
        (MASK[3], {"spacing_um": None}, "--spacing Y X"),
    ],
)
def test_options_that_do_not_apply(source, keywords, message):
    with pytest.raises(InputError, match=message):
        load(source, **keywords)


def test_flip_names_the_axes_after_they_are_put_in_order(tmp_path, array):
    np.save(path := tmp_path / "a.npy", array[::-1, :, ::-1].transpose(1, 0, 2))
    for volume in (
        load(path, "scan", axes="yzx", flip="XZ"),
        load(np.load(path), "scan", axes="yzx", flip=["z", "x"]),
        load(read_volume(path, "yzx", flip="zy"), "scan", flip="yx"),
    ):
        assert_array_equal(volume.data, array)
        assert volume.record["flip"] == "zx"
    np.save(path, array[0, ::-1])
    for source in (path, array[0, ::-1]):
        assert_array_equal(as_enface(source, {"flip": "y"}).data, array[:1])


def test_a_2d_mask_is_one_slice(tmp_path):
    flat = MASK[3] * np.uint8(255)
    Image.fromarray(flat).convert("RGB").save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", flat, imagej=True, resolution=(0.25, 0.5), metadata={"unit": "um"})
    nibabel.Nifti1Image(flat.T, np.eye(4)).to_filename(tmp_path / "a.nii")
    nrrd.write(str(tmp_path / "a.nrrd"), flat.T)
    for source in (flat, flat[None], *tmp_path.iterdir()):
        for given, spacing_um in (((2, 4), (2, 2, 4)), ((5, 2, 4), (5, 2, 4))):
            volume = load(source, spacing_um=given)
            assert_array_equal(volume.data, MASK[3:4], strict=True)
            assert volume.spacing_um == spacing_um
    assert load(tmp_path / "a.tif", spacing_um=None).spacing_um == (2, 2, 4)
    assert_array_equal(load(flat.T, axes="xy").data, MASK[3:4])


@pytest.mark.parametrize(
    ("stored", "keywords"), [(MASK.T, {"flip": "zx", "axes": "yzx"}), (MASK[3], {"flip": "y"})]
)
def test_the_written_mask_overlays_its_input_and_names_nobody(tmp_path, stored, keywords):
    image = nibabel.Nifti1Image(
        stored.astype(">i2"), [[0, -2, 0, 5], [2, 0, 0, 6], [0, 0, 2, 7], [0, 0, 0, 1]]
    )
    for key in ("descrip", "aux_file", "db_name", "data_type", "intent_name"):
        image.header[key] = b"Doe"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"Doe"))
    image.to_filename(tmp_path / "a.nii")
    geometry = {"space dimension": stored.ndim, "space directions": 2 * np.eye(stored.ndim)}
    nrrd.write(
        str(tmp_path / "a.nrrd"), stored.astype("u1"), {**geometry, "content": "Doe", "patient": "Doe"}
    )
    for name in ("nii", "nrrd"):
        extract_graph(tmp_path / f"a.{name}", (2, 2, 2), threads=1, **keywords).save(tmp_path / name)

    written = nibabel.load(tmp_path / "nii/mask.nii.gz")
    assert_array_equal(np.squeeze(written.dataobj), stored)
    assert_array_equal(written.affine, image.affine)
    assert b"Doe" not in written.to_bytes() and b"Doe" not in (tmp_path / "nrrd/mask.nrrd").read_bytes()
    data, header = nrrd.read(str(tmp_path / "nrrd/mask.nrrd"))
    assert_array_equal(data, stored)
    assert_array_equal(header["space directions"], geometry["space directions"])


def test_the_graph_command_reads_its_mask_and_its_image_alike(tmp_path):
    image = MASK * 100 + np.random.default_rng(0).random(MASK.shape)
    np.save(tmp_path / "mask.npy", 1 + MASK[::-1])
    np.save(tmp_path / "image.npy", image[::-1])
    words = [
        "--flip",
        "z",
        "--spacing",
        1,
        1,
        1,
        "--label",
        2,
        3,
        tmp_path / "mask.npy",
        "-o",
        tmp_path / "out",
    ]
    assert main(["graph", "--image", str(tmp_path / "image.npy"), *map(str, words)]) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["input"]["label"], summary["input"]["flip"], summary["image"]["flip"]) == (
        [2, 3],
        "z",
        "z",
    )
    assert_array_equal(tifffile.imread(tmp_path / "out/mask.tif") > 0, MASK)
    assert summary["total_length_um"] == extract_graph(MASK, (1, 1, 1), image).summary["total_length_um"]


def test_a_shared_array_must_fill_its_file(tmp_path, array):
    array.tofile(tmp_path / "a.bin")
    described = {"path": str(tmp_path / "a.bin"), "shape": [11, 14, 17], "dtype": "uint8"}
    assert_array_equal(map_array(described), array)
    assert_array_equal(map_array(described | {"shape": [9, 14, 17], "file_is_longer": True}), array[:9])
    assert_array_equal(map_array(described | {"shape": [2, 14, 17], "offset": 2 * 14 * 17}), array[2:4])
    for change, message in [
        ({"shape": [8, 14, 17], "offset": 14 * 17}, "file_is_longer"),
        ({"shape": [11, 14, 16]}, "takes 2,464 bytes, but it has 2,618"),
        ({"shape": [12, 14, 17], "file_is_longer": True}, "takes 2,856 bytes"),
        ({"shape": [-11, -14, 17]}, "shape"),
        ({"strides": [1, 11, 154]}, "unknown field `strides`"),
        ({"ofset": 8}, "unknown field `ofset`"),
        ({"dtype": None}, "dtype"),
    ]:
        with pytest.raises(InputError, match=message):
            map_array(described | change)
