import struct
import threading
import warnings

import h5py
import imagecodecs
import imageio.v3 as imageio
import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import scipy.io
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from octa_rt import Cancelled, InputError, read_volume
from octa_rt.core.job import Job
from octa_rt.io.layout import contiguous
from octa_rt.io.read import read_image, view_file


def test_every_format_gives_the_array_and_its_spacing(saved, array):
    path, keywords, spacing_um = saved
    volume = read_volume(str(path), **keywords)
    assert_array_equal(volume.data, array)
    assert volume.data.flags.c_contiguous and volume.data.dtype.isnative
    assert volume.spacing_um == spacing_um


def test_a_truncated_file_is_refused_quietly_or_read_whole(saved, array, capfd, caplog):
    path, keywords, _ = saved
    victim = sorted(file for file in path.iterdir() if "7" in file.name)[0] if path.is_dir() else path
    content = victim.read_bytes()
    for length in np.linspace(0, len(content) - 1, 40).astype(int):
        victim.write_bytes(content[:length])
        try:
            data = read_volume(path, **keywords).data
        except InputError as error:
            assert victim.name in str(error) and "\n" not in str(error)
        else:  # Only padding or trailing metadata may have gone.
            assert_array_equal(data, array, err_msg=f"cut to {length} of {len(content)} bytes")
    assert capfd.readouterr() == ("", "")
    assert not [record for record in caplog.records if record.name != "pydicom"]


@given(
    shape=st.tuples(*[st.integers(1, 9)] * 3),
    order=st.permutations(range(3)),
    flip=st.sampled_from([1, -1]),
    dtype=st.sampled_from(["u1", ">u2", "<i4", ">f8", "f2", "f4"]),
)
def test_the_blockwise_copy_equals_numpy(shape, order, flip, dtype):
    data = np.arange(np.prod(shape)).reshape(shape).astype(dtype).transpose(order)[:, ::flip]
    out = contiguous(data, np.float32, Job(2))
    assert out.flags.c_contiguous and out.dtype == np.float32
    assert_array_equal(out, data.astype(np.float32))


@pytest.mark.parametrize("axes", ["zyx", "zxy", "yzx", "yxz", "xzy", "XYZ"])
def test_axes_reorder_the_data_and_the_spacing(tmp_path, array, axes):
    order = ["zyx".index(letter) for letter in axes.lower()]
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["scan"] = array.transpose(order)
        file["scan"].attrs["element_size_um"] = np.array([3.0, 2.0, 1.0])[order]
    volume = read_volume(tmp_path / "scan.h5", axes)
    assert_array_equal(volume.data, array)
    assert volume.spacing_um == (3, 2, 1)


@pytest.mark.parametrize("slices", [3, 4])
@pytest.mark.parametrize(
    "options",
    [{"photometric": "rgb", "planarconfig": "separate"}, {"photometric": "minisblack"}, {"imagej": True}],
)
def test_a_tiff_of_three_or_four_slices_is_not_colour(tmp_path, array, slices, options):
    tifffile.imwrite(tmp_path / "thin.tif", array[:slices], **options)
    assert_array_equal(read_volume(tmp_path / "thin.tif").data, array[:slices])


def test_pages_keep_their_order_beside_a_thumbnail_and_with_mixed_compression(tmp_path, array):
    with tifffile.TiffWriter(tmp_path / "scan.tif") as file:
        file.write(np.zeros((5, 6), np.uint8), metadata=None)
        for number, page in enumerate(array):
            file.write(page, metadata=None, compression="zlib" if number % 2 else None)
    assert_array_equal(read_volume(tmp_path / "scan.tif").data, array)


def test_a_format_s_default_is_no_spacing(tmp_path, array):
    tifffile.imwrite(
        tmp_path / "a.tif", array, imagej=True, metadata={"axes": "ZYX", "spacing": 1, "unit": "pixel"}
    )
    tifffile.imwrite(
        tmp_path / "b.tif", array, imagej=True, resolution=(72, 72), metadata={"unit": "inch", "spacing": 1}
    )
    tifffile.imwrite(tmp_path / "c.tif", array, imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    nibabel.Nifti1Image(array, np.eye(4)).to_filename(tmp_path / "d.nii")
    nrrd.write(str(tmp_path / "e.nrrd"), array, {"spacings": [1, 1, 1]})
    assert [read_volume(path).spacing_um for path in tmp_path.iterdir()] == [None] * 5


@pytest.mark.parametrize(("unit", "um"), [(r"\u00B5m", 1), ("microns", 1), ("mm", 1000), ("nm", 0.001)])
def test_imagej_units(tmp_path, array, unit, um):
    metadata = {"axes": "ZYX", "spacing": 3 / um, "unit": unit}
    tifffile.imwrite(tmp_path / "a.tif", array, imagej=True, resolution=(um / 1.5, um / 2), metadata=metadata)
    assert read_volume(tmp_path / "a.tif").spacing_um == (3, 2, 1.5)


def test_nrrd_spacings_and_a_detached_header(tmp_path, array):
    nrrd.write(
        str(tmp_path / "a.nhdr"),
        array.T[None],
        {"spacings": [np.nan, 1, 2, 3], "units": ["", "um", "um", "um"]},
    )
    volume = read_volume(tmp_path / "a.nhdr")
    assert_array_equal(volume.data, array)
    assert volume.spacing_um == (3, 2, 1)


def test_nifti_scaling_is_applied(tmp_path, array):
    image = nibabel.Nifti1Image(array.T, np.eye(4))
    image.header.set_slope_inter(0.5, 3)
    image.to_filename(tmp_path / "a.nii")
    assert_array_equal(read_volume(tmp_path / "a.nii").data, array * 0.5 + 3)


@pytest.mark.parametrize("name", ["two.mat", "two.h5", "two.npz", "two.ome.tif"])
def test_several_arrays_are_listed_and_one_can_be_picked(tmp_path, array, name):
    path, arrays, wanted = tmp_path / name, {"structure": array // 2, "flow": array}, "flow"
    if name == "two.mat":
        scipy.io.savemat(path, arrays)
    elif name == "two.npz":
        np.savez(path, **arrays)
    elif name == "two.h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        wanted = "1"
        with tifffile.TiffWriter(path) as file:
            for data in arrays.values():
                file.write(data, metadata={"axes": "ZYX"})
    for variable in (None, "other"):
        with pytest.raises(InputError, match=rf"{wanted} \(11×14×17\).*--variable"):
            read_volume(path, variable=variable)
    assert_array_equal(read_volume(path, variable=wanted).data, array)


@pytest.mark.parametrize("axis", [0, 1, 3])
def test_channels_need_a_choice(tmp_path, array, axis):
    data = np.stack([array // 2, array], axis)
    path = tmp_path / ("a.tif" if axis == 1 else "a.npy")
    tifffile.imwrite(path, data, imagej=True, metadata={"axes": "ZCYX"}) if axis == 1 else np.save(path, data)
    with pytest.raises(InputError, match="--channel"):
        read_volume(path)
    with pytest.raises(InputError, match="2 channel"):
        read_volume(path, channel=2)
    assert_array_equal(read_volume(path, channel=1).data, array)


def test_pictures_are_images_but_not_volumes(tmp_path, array):
    colour = np.dstack([array[0]] * 3)
    tifffile.imwrite(tmp_path / "grey.tif", array[0])
    tifffile.imwrite(tmp_path / "colour.tif", colour, photometric="rgb")
    imageio.imwrite(tmp_path / "colour.png", colour)
    for path in tmp_path.iterdir():
        assert_array_equal(read_image(path), array[0])
        with pytest.raises(InputError, match="2D"):
            read_volume(path)


def test_a_16_bit_colour_png_keeps_its_bits(tmp_path, array):
    grey = array[0] * np.uint16(199)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([grey] * 3)))
    assert_array_equal(read_image(tmp_path / "a.png"), grey)


def test_a_folder_of_slices_must_be_one_whole_series_with_known_axes(tmp_path, array):
    for number, plane in enumerate(array):
        imageio.imwrite(tmp_path / f"t{900 + 7 * number + number % 2}_z{number}.png", plane)
    assert_array_equal(read_volume(tmp_path, "zyx").data, array)
    with pytest.raises(InputError, match="--axes yzx"):
        read_volume(tmp_path)
    imageio.imwrite(tmp_path / "t914_z2.png", array[0, :5])
    with pytest.raises(InputError, match=r"t914_z2.png is 5×17"):
        read_volume(tmp_path, "zyx")
    (tmp_path / "t914_z2.png").unlink()
    with pytest.raises(InputError, match=r"missing a slice between t908_z1.png and t922_z3.png"):
        read_volume(tmp_path, "zyx")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.png", "2.png", "4.png"], "missing a slice"),
        (["1.png", "01.png", "2.png"], "twice"),
        (["1.png", "01.png"], "twice"),
        (["z1_c1.png", "z1_c2.png", "z2_c1.png", "z2_c2.png"], "several series"),
        (["oct1.png", "oct2.png", "octa1.png", "octa2.png"], r"oct#.png.*octa#.png.*--variable"),
        (["only.png"], "no series"),
    ],
)
def test_ambiguous_folders_are_refused(tmp_path, array, names, message):
    for name in names:
        imageio.imwrite(tmp_path / name, array[0])
    with pytest.raises(InputError, match=message):
        read_volume(tmp_path, "zyx")


def test_a_folder_of_whole_scans_is_not_one_scan(tmp_path, array):
    for name in ("scan1.tif", "scan2.tif"):
        tifffile.imwrite(tmp_path / name, array)
    with pytest.raises(InputError, match=r"whole stack.*\*\.tif"):
        read_volume(tmp_path, "zyx")


def test_dicom_positions_give_the_step_and_show_a_missing_frame(tmp_path, array, write_dicom):
    write_dicom(tmp_path / "a.dcm", array, positions=[n / 500 for n in range(11)])
    assert read_volume(tmp_path / "a.dcm").spacing_um == (2, 1.25, 1.5)
    write_dicom(tmp_path / "a.dcm", array, positions=[n / 500 for n in range(12) if n != 4])
    with pytest.raises(InputError, match="missing"):
        read_volume(tmp_path / "a.dcm")


def test_a_header_past_the_limit_is_refused_before_reading(tmp_path, array):
    huge = (20_000, 20_000, 20_000)
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": huge})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("scan", huge, "f4", chunks=True)
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: float\ndimension: 3\nsizes: 20000 20000 20000\nendian: little\nencoding: gzip\n\n"
    )
    nibabel.Nifti1Image(array, np.eye(4)).to_filename(tmp_path / "a.nii")
    scipy.io.savemat(tmp_path / "a.mat", {"scan": array})
    for name, code in (("a.nii", "<3h"), ("a.mat", "<3i")):
        content = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(
            content.replace(struct.pack(code, *array.shape), struct.pack(code, *huge))
        )
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"20000×20000×20000.*limit"):
            read_volume(path)


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    objects = np.full((2, 2, 2), Tripwire(tmp_path / "unpickled"), object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", objects)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(InputError, match="not real numbers"):
            read_volume(tmp_path / name)
    assert not (tmp_path / "unpickled").exists()


def test_other_bad_files_name_their_cause(tmp_path, array):
    scipy.io.savemat(tmp_path / "complex.mat", {"field": array * 1j})
    (tmp_path / "notes.txt").write_text("text")
    (tmp_path / "text.tif").write_text("not a picture at all")
    array.tofile(tmp_path / "a.raw")
    for name, keywords, message in [
        ("complex.mat", {}, "magnitude"),
        ("notes.txt", {}, "format"),
        ("text.tif", {}, "cannot be read as TIFF"),
        ("gone.tif", {}, "does not exist"),
        ("a.raw", {}, "--raw-shape"),
        ("a.raw", {"raw_shape": array.shape, "raw_dtype": "uint16"}, "2,618 bytes.*5,236"),
        ("a.raw", {"raw_shape": array.shape, "raw_dtype": "word"}, "no type"),
        ("a.raw", {"raw_shape": array.shape, "raw_dtype": "u1", "axes": "zzx"}, "once each"),
    ]:
        with pytest.raises(InputError, match=message):
            read_volume(tmp_path / name, **keywords)


def test_reading_can_be_cancelled(saved):
    path, keywords, _ = saved
    cancel, reading = threading.Event(), {key: value for key, value in keywords.items() if key != "axes"}
    job = Job(cancel=cancel)
    with pytest.raises(Cancelled):
        view_file(path, keywords.get("axes"), reading, job, lambda volume: cancel.set() or volume)
        assert path.name == "struct.mat"  # It has been read by then.
        job.check()


def test_a_last_slice_with_the_other_tiff_ending_is_read(tmp_path, array):
    for number, plane in enumerate(array):
        tifffile.imwrite(tmp_path / f"{number}.{'tiff' if number == 10 else 'tif'}", plane)
    assert_array_equal(read_volume(tmp_path, "zyx").data, array)


def test_what_else_a_file_holds_does_not_hide_its_volume(tmp_path, array):
    scipy.io.savemat(tmp_path / "a.mat", {"scan": {"flow": array}, "colour": np.zeros((1, 1, 3))})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("flow", data=array).attrs["element_size_um"] = "unknown"
        file["labels"] = np.full((2, 2, 2), b"text")
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["flow"] = h5py.ExternalLink("a.h5", "flow")
    for name, variable in (("a.mat", None), ("a.h5", None), ("link.h5", "flow")):
        assert_array_equal(read_volume(tmp_path / name, variable=variable).data, array)


def test_a_sloppy_dicom_header_raises_no_warning(tmp_path, array, write_dicom):
    write_dicom(tmp_path / "a.dcm", array)
    dataset = pydicom.dcmread(tmp_path / "a.dcm")
    dataset.SpecificCharacterSet = "ISO_IR 100"
    dataset.save_as(tmp_path / "a.dcm")
    (tmp_path / "a.dcm").write_bytes((tmp_path / "a.dcm").read_bytes().replace(b"ISO_IR", b"ISO IR"))
    before = list(warnings.filters)
    assert_array_equal(read_volume(tmp_path / "a.dcm").data, array)
    assert warnings.filters == before


def test_signed_dicom_frames_in_jpeg_keep_their_sign(tmp_path, array, write_dicom):
    signed = array.astype(np.int16) - 100
    codec = (pydicom.uid.JPEGLSLossless, lambda frame: imagecodecs.jpegls_encode(frame.view(np.uint16)))
    write_dicom(tmp_path / "a.dcm", signed, codec=codec)
    assert_array_equal(read_volume(tmp_path / "a.dcm").data, signed)


def test_public_samples(data):
    dicom, balls = data / "formats/dicom", sorted((data / "formats/nrrd").glob("*.n*"))
    assert_array_equal(
        read_volume(dicom / "emri_small_RLE.dcm").data, read_volume(dicom / "emri_small.dcm").data
    )
    assert read_volume(dicom / "eCT_Supplemental.dcm").spacing_um == (10_000, 388.672, 388.672)
    raw = read_volume(data / "formats/nrrd/BallBinary30x30x30.raw", raw_shape=(30, 30, 30), raw_dtype="<i2")
    assert len(balls) == 4
    for path in balls:
        assert_array_equal(read_volume(path).data, raw.data)
    stack = read_volume(data / "two_photon/tgMouse.tif")
    assert (stack.data.shape, stack.spacing_um) == ((15, 512, 512), None)
    assert read_volume(data / "masks/testvol.mat").data.shape == (66, 66, 26)
    with pytest.raises(InputError, match="2D"):
        read_volume(data / "formats/ome_aics/s_1_t_1_c_1_z_1.ome.tiff")
