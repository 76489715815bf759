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
from octa_rt.core.settings import Settings
from octa_rt.io.files import files_of
from octa_rt.io.layout import contiguous
from octa_rt.io.read import read_image, view_file
from octa_rt.io.retina import load_oct
from octa_rt.io.scan import load_scan


def test_every_format_gives_the_array_and_its_spacing(saved, array):
    path, keywords, spacing_um = saved
    volume = read_volume(str(path), **keywords)
    assert_array_equal(volume.data, array)
    assert volume.data.flags.c_contiguous and volume.data.dtype.isnative
    assert volume.spacing_um == spacing_um


def test_a_truncated_file_is_refused_quietly_or_read_whole(saved, array, capfd, caplog):
    path, keywords, _ = saved
    files = files_of(path)
    rng, refused = np.random.default_rng(0), 0
    for victim in files if len(files) <= 2 else [file for file in files if "7" in file.name]:
        content = victim.read_bytes()
        near_an_end = np.geomspace(1, len(content), 20).astype(int)
        for length in {
            *rng.integers(len(content), size=25),
            *(near_an_end - 1),
            *(len(content) - near_an_end),
        }:
            victim.write_bytes(content[:length])
            try:
                data = read_volume(path, **keywords).data
            except InputError as error:
                refused += 1
                assert (victim.name in str(error) or path.name in str(error)) and "\n" not in str(error)
            else:  # Only padding, trailing metadata or another channel may have gone.
                assert_array_equal(
                    data, array, err_msg=f"{victim.name} cut to {length} of {len(content)} bytes"
                )
        victim.write_bytes(content)
    assert refused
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


def test_imagej_omits_a_step_of_1(tmp_path, array):
    description = "ImageJ=1.54f\nimages=11\nslices=11\nunit=\\u00B5m\nloop=false\n"
    tifffile.imwrite(tmp_path / "a.tif", array, description=description, metadata=None, resolution=(2, 2))
    assert read_volume(tmp_path / "a.tif").spacing_um == (1, 0.5, 0.5)


def test_a_composite_from_imagej_is_channels_and_one_from_tifffile_is_slices(tmp_path, array):
    for name, software in (("imagej.tif", False), ("python.tif", None)):
        tifffile.imwrite(
            tmp_path / name, array[:2], imagej=True, metadata={"mode": "composite"}, software=software
        )
        assert_array_equal(read_image(tmp_path / name, channel=1), array[1])
    assert_array_equal(read_volume(tmp_path / "python.tif").data, array[:2])
    with pytest.raises(InputError, match="2D"):
        read_volume(tmp_path / "imagej.tif")


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", ">f8"])
def test_nrrd_types(tmp_path, array, dtype):
    nrrd.write(str(tmp_path / "a.nrrd"), array.T.astype(dtype))
    data = read_volume(tmp_path / "a.nrrd").data
    assert data.dtype == np.dtype(dtype.strip(">"))
    assert_array_equal(data, array.astype(dtype))


@pytest.mark.parametrize(
    ("line", "spacing_um"),
    [("ElementSpacing = 1 2 3", None), ("", None), ("ElementSpacing = 1 2 3\nDistanceUnits = um", (3, 2, 1))],
)
def test_a_metaimage_s_unit_is_not_guessed(tmp_path, array, line, spacing_um):
    header = f"NDims = 3\nDimSize = 17 14 11\n{line}\nElementType = MET_UCHAR\nHeaderSize = -1\nElementDataFile = a.raw"
    (tmp_path / "a.mhd").write_text(header)
    with pytest.raises(InputError, match=r"a\.raw does not exist"):
        read_volume(tmp_path / "a.mhd")
    (tmp_path / "a.raw").write_bytes(b"head" + array.tobytes())
    volume = read_volume(tmp_path / "a.mhd")
    assert_array_equal(volume.data, array)
    assert volume.spacing_um == spacing_um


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


def test_a_folder_of_jpeg_b_scans_and_its_previews(tmp_path, array, monkeypatch):
    for number, plane in enumerate(array):
        imageio.imwrite(
            tmp_path / f"{number}.jpg", np.dstack([plane] * 3), quality=100, progressive=number > 5
        )
    assert np.abs(read_volume(tmp_path, "zyx").data.astype(int) - array).max() <= 2
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    for victim in (tmp_path / "0.jpg", tmp_path / "10.jpg"):
        content = victim.read_bytes()
        for length in range(0, len(content), 37):
            victim.write_bytes(content[:length])
            with pytest.raises(InputError, match=victim.name):
                read_volume(tmp_path, "zyx")
        victim.write_bytes(content)
    for number, plane in enumerate(array):
        imageio.imwrite(tmp_path / f"{number}.png", plane)
    assert_array_equal(read_volume(tmp_path, "zyx").data, array)


def test_a_folder_of_dicoms_must_be_one_whole_series(tmp_path, array, write_dicom):
    for series, (name, data) in enumerate({"OCT": array // 2, "Flow": array}.items()):
        for number, plane in enumerate(data):
            order = {"positions": [-number / 500]} if name == "Flow" else {}
            described = {
                "SeriesInstanceUID": f"1.{series}",
                "SeriesDescription": name,
                "InstanceNumber": number,
            }
            write_dicom(tmp_path / f"{name}{number}.IMA", plane[None], **order, **described)
    with pytest.raises(InputError, match=r"Flow \(11\), OCT \(11\).*--variable"):
        read_volume(tmp_path)
    volume = read_volume(tmp_path, variable="Flow")
    assert_array_equal(volume.data, array)
    assert volume.spacing_um == (2, 1.25, 1.5)
    for name in ("Flow", "OCT"):
        (tmp_path / f"{name}4.IMA").unlink()
        with pytest.raises(InputError, match="a slice is missing"):
            read_volume(tmp_path, variable=name)
    write_dicom(tmp_path / "whole.dcm", array)
    with pytest.raises(InputError, match="whole stack"):
        read_volume(tmp_path)


def test_dicom_codecs(tmp_path, array, write_dicom):
    path, deep, uid = tmp_path / "a.dcm", array * np.uint16(16), pydicom.uid
    codec = uid.JPEGExtended12Bit, lambda frame: imagecodecs.jpeg8_encode(frame, level=100, bitspersample=12)
    write_dicom(path, deep, codec=codec, BitsStored=12)
    assert np.abs(read_volume(path).data.astype(int) - deep).max() <= 2
    # Older imagecodecs decode the high-throughput form, but write only the plain one.
    encode = getattr(imagecodecs, "htj2k_encode", imagecodecs.jpeg2k_encode)
    write_dicom(path, deep, codec=(uid.HTJ2KLossless, lambda frame: encode(frame, reversible=True)))
    assert_array_equal(read_volume(path).data, deep)
    write_dicom(
        path, array, codec=(uid.JPEGBaseline8Bit, lambda frame: imagecodecs.jpeg8_encode(frame)[:-40])
    )
    with pytest.raises(InputError, match="breaks off"):
        read_volume(path)
    write_dicom(path, array, codec=(uid.MPEG2MPML, bytes))
    with pytest.raises(InputError, match=r"MPEG2.*no codec"):
        read_volume(path)


def test_a_thorlabs_file_gives_its_angiogram_or_its_structure(tmp_path, array, write_thorlabs):
    write_thorlabs(path := tmp_path / "a.oct", array, index=1.4)
    volume = read_volume(path)
    assert volume.record["variable"] == "Variance" and volume.spacing_um == pytest.approx((3, 1.25, 1.5))
    assert_array_equal(read_volume(path, variable="intensity").data, array // 2)
    assert_array_equal(load_oct(path, volume, None, {}, Job(1)).data, array // 2)
    for index, depth_um in ((None, 3), (1.4, 3), (1.5, 2.8)):
        loaded = load_scan(path, settings=Settings(refractive_index=index), job=Job(1))
        assert loaded.spacing_um[0] == pytest.approx(depth_um)
    write_thorlabs(path, array[:, :1])
    with pytest.raises(InputError, match="no processed volume"):
        read_volume(path)
    array.tofile(path)
    with pytest.raises(InputError, match="other makers"):
        read_volume(path)
    assert_array_equal(read_volume(path, raw_shape=array.shape, raw_dtype="u1").data, array)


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
