"""A writer for each way in which people save a (z, y, x) volume."""

import gzip
import zipfile
import zlib
from functools import partial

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
from PIL import Image
from pydicom import uid

SPACING_UM = (3.0, 1.25, 1.5)


def tiff(**options):
    def write(path, data):
        tifffile.imwrite(path, data, **{"photometric": "minisblack", **options})

    return write


def appended(metadata, block=1):
    def write(path, data):
        for start in range(0, len(data), block):
            part = data[start] if block == 1 else data[start : start + block]
            tifffile.imwrite(path, part, append=True, metadata=metadata, photometric="minisblack")

    return write


def imagej(path, data):
    metadata = {"axes": "ZYX", "spacing": 3.0, "unit": "micron"}
    tifffile.imwrite(path, data, imagej=True, resolution=(1 / 1.5, 1 / 1.25), metadata=metadata)


def ome(path, data):
    sizes = {"PhysicalSizeZ": 0.003, "PhysicalSizeZUnit": "mm", "PhysicalSizeY": 1.25, "PhysicalSizeX": 1.5}
    tifffile.imwrite(path, data[None, :, None], ome=True, metadata={"axes": "TZCYX", **sizes})


def mat73(path, data):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("angio", data=data.T, compression="gzip").attrs["MATLAB_class"] = np.bytes_(
            "uint16"
        )
        file["gain"] = [[2.0]]
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def hdf5(path, data):
    with h5py.File(path, "w") as file:
        file.create_dataset("scan/flow", data=data[None]).attrs["element_size_um"] = SPACING_UM


def npy(path, data):
    with path.open("wb") as file:
        np.save(file, data)


def nifti(kind=nibabel.Nifti1Image):
    def write(path, data):
        image = kind(data.T, np.diag([-0.0015, 0.00125, 0.003, 1]))
        image.header.set_xyzt_units("mm")
        lower = path.with_name(path.name.lower())
        image.to_filename(lower)
        lower.rename(path)

    return write


def write_nrrd(path, data):
    header = {"space": "LPS", "space directions": np.diag([1.5, -1.25, 3]), "space units": ["microns"] * 3}
    nrrd.write(str(path), data.T, header | {"space origin": [5.0, 6.0, 7.0]})


def dicom(path, data, b_scans=False, positions=None, codec=None, **attributes):
    stored = data.transpose(1, 0, 2) if b_scans else data
    between, rows = (0.00125, 0.003) if b_scans else (0.003, 0.00125)
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = (
        uid.OphthalmicTomographyImageStorage
        if b_scans
        else uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    )
    dataset.set_pixel_data(np.ascontiguousarray(stored), "MONOCHROME2", 8 * data.itemsize)
    measures, shared = pydicom.Dataset(), pydicom.Dataset()
    measures.PixelSpacing, measures.SpacingBetweenSlices = [rows, 0.0015], between
    shared.PixelMeasuresSequence = [measures]
    dataset.SharedFunctionalGroupsSequence = [shared]
    dataset.PerFrameFunctionalGroupsSequence = []
    for position in positions or ():
        place, groups = pydicom.Dataset(), pydicom.Dataset()
        place.ImagePositionPatient = [0, 0, position]
        groups.PlanePositionSequence = [place]
        dataset.PerFrameFunctionalGroupsSequence.append(groups)
    if codec:
        dataset.file_meta.TransferSyntaxUID, encode = codec
        dataset.PixelData = pydicom.encaps.encapsulate([bytes(encode(frame)) for frame in stored])
        dataset["PixelData"].VR = "OB"
    dataset.update(attributes)
    dataset.save_as(path, enforce_file_format=True)


def dicom_in(syntax):
    def write(path, data):
        dicom(path, data)
        dataset = pydicom.dcmread(path)
        if syntax.is_compressed:
            dataset.compress(syntax)
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(path)

    return write


def dicom_folder(ending="", by_position=True):
    """The names are in no order, and the first slice is the one with a 7 in its name."""

    def write(path, data):
        path.mkdir()
        for number, plane in enumerate(data):
            order = {"positions": [number * 0.003]} if by_position else {"InstanceNumber": number + 1}
            dicom(
                path / f"IM{(7 + 5 * number) % len(data)}{ending}",
                plane[None],
                SeriesInstanceUID="1.2",
                **order,
            )
        dicom(path / "fundus", np.zeros((1, 5, 6), np.uint8), SeriesInstanceUID="1.3")
        (path / "LOCKFILE").touch()

    return write


def nrrd_by_hand(unit, encoding="raw", encode=bytes, more=""):
    def write(path, data):
        fields = "NRRD0005\ntype: uchar\ndimension: 3\nsizes: 17 14 11\nspacings: 1.5 1.25 3\n"
        fields += f"encoding: {encoding}\n{more}"
        path.write_bytes(fields.encode() + b"units:" + b' "%b"' % unit * 3 + b"\n\n" + encode(data.tobytes()))

    return write


def metaimage(compressed=False, data_file="LOCAL"):
    def write(path, data):
        voxels = (zlib.compress if compressed else bytes)(data.astype(">u2").tobytes())
        path.write_bytes(
            "ObjectType = Image\r\nNDims = 3\r\nBinaryData = True\r\nBinaryDataByteOrderMSB = True\r\n"
            f"CompressedData = {compressed}\r\nElementSpacing = 0.0015 0.00125 0.003\r\nDimSize = 17 14 11\r\n"
            f"ElementType = MET_USHORT\r\nElementDataFile = {data_file}\r\n".encode()
            + (voxels if data_file == "LOCAL" else b"")
        )
        if "%" in data_file:
            for number, plane in enumerate(data, 1):
                plane.astype(">u2").tofile(path.with_name(f"{number:02}.raw"))
        elif data_file != "LOCAL":
            path.with_name(data_file).write_bytes(voxels)

    return write


def thorlabs(path, data, structure=None, index=1.0):
    arrays = {
        "Intensity": data // 2 if structure is None else structure,
        "Variance": data,
        "Chirp": data[:, :1, :1],
    }
    extents = "".join(
        f"<Size{axis}>{size * step / 1000:.9f}</Size{axis}>"
        for axis, size, step in zip("ZYX", data.shape, np.multiply(SPACING_UM, (index, 1, 1)), strict=True)
    )
    entries = ""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(f"data/{name}.data", array.transpose(1, 2, 0).astype("<f4").tobytes())
            sizes = " ".join(f'Size{axis}="{size}"' for axis, size in zip("ZYX", array.shape, strict=True))
            entries += f'<DataFile Type="Real" {sizes} BytesPerPixel="4">data\\{name}.data</DataFile>'
        archive.writestr(
            "Header.xml",
            f'<Ocity><DataFiles>{entries}</DataFiles><Image><SizeReal Unit="mm">{extents}</SizeReal></Image>'
            f"<Acquisition><RefractiveIndex>{index}</RefractiveIndex></Acquisition></Ocity>",
        )


def pillow_stack(path, data):
    """Each page has a palette of its own, and its tags come after its pixels."""
    pages = []
    for number, plane in enumerate(data):
        greys = np.random.default_rng(number).permutation(256).astype(np.uint8)
        pages.append(Image.fromarray(np.argsort(greys).astype(np.uint8)[plane]))
        pages[-1].putpalette(greys.repeat(3).tobytes())
    pages[0].save(path, save_all=True, append_images=pages[1:], compression="tiff_lzw")


def ome_channels(path, data):
    """Without the description, which comes last, the channels would pass for slices."""
    stack = np.stack([data // 2, data], axis=1)
    tifffile.imwrite(path, stack, ome=True, compression="zlib", metadata={"axes": "ZCYX"})


def two_channels(pattern):
    def write(path, data):
        path.mkdir()
        for number, plane in enumerate(data):
            for channel, picture in enumerate([plane // 2, plane], 1):
                name = pattern.format(z=number, c=channel, letter="BA"[channel % 2])
                tifffile.imwrite(path / name, picture)

    return write


def jpeg_lossless(frame):
    return imagecodecs.jpeg8_encode(frame, lossless=True)


def jpeg_2000(frame):
    return imagecodecs.jpeg2k_encode(frame, codecformat="j2k")


def negative_dicom(path, data, bits, **attributes):
    white = np.min_scalar_type(2**bits - 1).type(2**bits - 1)
    dicom(path, white - data, BitsStored=bits, HighBit=bits - 1, PresentationLUTShape="INVERSE", **attributes)


def nifti_rgb(path, data):
    colours = np.stack([data.T] * 3, axis=-1).copy().view([("R", "u1"), ("G", "u1"), ("B", "u1")])[..., 0]
    image = nibabel.Nifti1Image(colours, np.eye(4))
    image.header.set_xyzt_units("mm")  # With a spacing of 1, as ITK writes for none.
    image.to_filename(path)


def slices(pattern, colours=None):
    def write(path, data):
        path.mkdir()
        for number, b_scan in enumerate(data.transpose(1, 0, 2), 1):
            picture = b_scan if colours is None else np.dstack([b_scan] * 3 + [np.full_like(b_scan, 255)])
            picture = picture[..., :colours]
            if pattern.lower().endswith("tif"):
                tifffile.imwrite(path / pattern.format(number), picture)
            else:
                imageio.imwrite(path / pattern.format(number), picture, extension=pattern[-4:].lower())
        (path / "Thumbs.db").write_bytes(b"stray")
        (path / f"._{pattern.format(1)}").write_bytes(b"stray")
        imageio.imwrite(path / "preview.png", data[:, 0])
        imageio.imwrite(path / "fundus 1.png", np.zeros((5, 6), np.uint8))

    return write


def rgb(path, data):
    tifffile.imwrite(path, np.stack([data] * 3, axis=-1), photometric="rgb")


# A file's name, its writer, the keywords that it needs, and whether it stores the spacing.
FORMATS = {
    "plain.tif": (tiff(metadata=None, resolution=(72, 72)), {}, False),
    "shaped.TIF": (tiff(), {}, False),
    "big.tiff": (tiff(bigtiff=True, byteorder=">"), {}, False),
    "lzw.tif": (tiff(compression="lzw", predictor=True), {}, False),
    "tiled.tif": (tiff(compression="zstd", tile=(16, 16)), {}, False),
    "deflate.tif": (tiff(compression="zlib", rowsperstrip=4), {}, False),
    "packbits.tif": (tiff(compression="packbits"), {}, False),
    "lzma.tif": (tiff(compression="lzma"), {}, False),
    "png.tif": (tiff(compression="png"), {}, False),
    "jpeg.tif": (tiff(compression="jpeg", compressionargs={"lossless": True}), {}, False),
    "palettes.tif": (pillow_stack, {}, False),
    "channels.ome.tif": (ome_channels, {"channel": 1}, False),
    "white.tif": (lambda path, data: tiff(photometric="miniswhite")(path, 255 - data), {}, False),
    "one header.tif": (tiff(truncate=True), {}, False),
    "pages.tif": (appended({}), {}, False),
    "bare pages.tif": (appended(None), {}, False),
    "blocks.tif": (appended({}, block=5), {}, False),
    "unlabelled imagej.tif": (tiff(imagej=True), {}, False),
    "unlabelled.ome.tif": (tiff(ome=True), {}, False),
    "imagej.tif": (imagej, {}, True),
    "scan.ome.tif": (ome, {}, True),
    "rgb.tif": (rgb, {}, False),
    "v5.mat": (lambda path, data: scipy.io.savemat(path, {"angio": data, "dz": 3, "note": "x"}), {}, False),
    "v7.MAT": (lambda path, data: scipy.io.savemat(path, {"a": data}, appendmat=False, do_compression=True), {}, False),
    "struct.mat": (lambda path, data: scipy.io.savemat(path, {"scan": {"flow": data, "dz": 3}}), {}, False),
    "v73.mat": (mat73, {}, False),
    "scan.h5": (hdf5, {}, True),
    "scan.NPY": (npy, {}, False),
    "fortran.npy": (lambda path, data: npy(path, np.asfortranarray(data[None, ..., None], ">f8")), {}, False),
    "scan.npz": (lambda path, data: np.savez_compressed(path, flow=data, dz=3), {}, False),
    "scan.nii": (nifti(), {}, True),
    "scan.NII.GZ": (nifti(), {}, True),
    "second.nii.gz": (nifti(nibabel.Nifti2Image), {}, True),
    "scan.nrrd": (write_nrrd, {}, True),
    "rgb.nii": (nifti_rgb, {}, False),
    "bz2.nrrd": (lambda path, data: nrrd.write(str(path), data.T.astype(">u2"), {"encoding": "bzip2"}), {}, False),
    "utf-8.nrrd": (nrrd_by_hand("µm".encode(), more="byte skip: -1\n"), {}, True),
    "greek.nrrd": (nrrd_by_hand("μm".encode(), "gz", lambda raw: gzip.compress(b"a" + raw), "byteskip: 1\n"), {}, True),
    "latin-1.nrrd": (nrrd_by_hand(b"\xb5m", "ascii", lambda raw: b"".join(b"%d\n" % v for v in raw)), {}, True),
    "scan.nhdr": (write_nrrd, {}, True),
    "scan.mha": (metaimage(), {}, True),
    "packed.MHA": (metaimage(compressed=True), {}, True),
    "scan.mhd": (metaimage(compressed=True, data_file="ä b.zraw"), {}, True),
    "numbered.mhd": (metaimage(data_file="%02d.raw 1 11 1"), {}, True),
    "scan.oct": (thorlabs, {}, True),
    "rle.dcm": (dicom_in(uid.RLELossless), {}, True),
    "deflated.dcm": (dicom_in(uid.DeflatedExplicitVRLittleEndian), {}, True),
    "jpeg-2000.dcm": (partial(dicom, codec=(uid.JPEG2000Lossless, jpeg_2000)), {}, True),
    "white.dcm": (partial(negative_dicom, bits=8, PhotometricInterpretation="MONOCHROME1"), {}, True),
    "inverse.dcm": (partial(negative_dicom, bits=12), {}, True),
    "placed": (dicom_folder(), {}, True),
    "counted": (dicom_folder(".dcm", by_position=False), {}, True),
    "channels": (two_channels("s_z{z:03}_c{c:03}.tif"), {"axes": "zyx", "channel": 1}, False),
    "unnamed channels": (two_channels("{c}-{z}.tif"), {"axes": "zyx", "channel": 1}, False),
    "lettered channels": (two_channels("Chan{letter}_{z}.tif"), {"axes": "zyx", "channel": 1}, False),
    "jpeg.dcm": (partial(dicom, codec=(uid.JPEGLosslessSV1, jpeg_lossless)), {}, True),
    "jpeg-ls.dcm": (partial(dicom, codec=(uid.JPEGLSLossless, imagecodecs.jpegls_encode)), {}, True),
    "scan.dcm": (dicom, {}, True),
    "1.2.840.17": (lambda path, data: dicom(path, data, b_scans=True), {}, True),
    "scan.raw": (
        lambda path, data: path.write_bytes(b"head" + data.astype(">i2").tobytes()),
        {"raw_shape": (11, 14, 17), "raw_dtype": ">i2", "raw_offset": 4},
        False,
    ),
    "bmp": (slices("{}.bmp"), {"axes": "yzx"}, False),
    "rgba": (slices("eye2_b{}.PNG", colours=4), {"axes": "yzx"}, False),
    "tifs": (slices("scan {:03}.tif"), {"axes": "yzx"}, False),
}  # fmt: skip


@pytest.fixture
def array():
    return np.random.default_rng(0).integers(0, 256, (11, 14, 17), np.uint8)


@pytest.fixture(params=FORMATS)
def saved(request, tmp_path, array):
    """`array` in each format: the path, the keywords for reading it, and the spacing that it stores."""
    write, keywords, has_spacing = FORMATS[request.param]
    path = tmp_path / "数据 ä" / request.param
    path.parent.mkdir()
    write(path, array)
    return path, keywords, SPACING_UM if has_spacing else None


@pytest.fixture
def write_dicom():
    return dicom


@pytest.fixture
def write_thorlabs():
    return thorlabs
