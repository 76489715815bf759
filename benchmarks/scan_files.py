"""A (z, y, x) uint16 scan in each format, written and read by that format's usual library."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import nibabel
import nrrd
import numpy as np
import pydicom
import scipy.io
import tifffile
import zarr
from PIL import Image

from octa_rt.core.arrays import Array


class Format(NamedTuple):
    file_name: str
    write: Callable[[Path, Array], object]
    library: str
    read: Callable[[Path], object]


def _hdf5(path: Path, scan: Array) -> None:
    with h5py.File(path, "w") as file:
        file["scan"] = scan


def _read_hdf5(path: Path) -> object:
    with h5py.File(path) as file:
        return file["scan"][:]


def _metaimage(path: Path, scan: Array) -> None:
    sizes = " ".join(map(str, scan.shape[::-1]))
    path.write_text(f"NDims = 3\nDimSize = {sizes}\nElementType = MET_USHORT\nElementDataFile = scan.raw\n")
    scan.tofile(path.with_suffix(".raw"))


def _dicom(path: Path, scan: Array) -> None:
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    dataset.set_pixel_data(scan, "MONOCHROME2", 16)
    dataset.save_as(path, enforce_file_format=True)


def _slices(ending: str, write: Callable[[Path, Array], object], library: str, read: Any) -> Format:
    def write_all(folder: Path, scan: Array) -> None:
        folder.mkdir()
        for z, plane in enumerate(scan):
            write(folder / f"{z:04}.{ending}", plane)

    return Format("scan", write_all, library, lambda folder: np.stack([*map(read, sorted(folder.iterdir()))]))


def _read_raw(path: Path) -> object:
    return np.fromfile(path.with_suffix(".raw"), np.uint16)


FORMATS = {
    "TIFF": Format("scan.tif", tifffile.imwrite, "tifffile", tifffile.imread),
    "compressed TIFF": Format(
        "scan.tif",
        lambda path, scan: tifffile.imwrite(path, scan, compression="zlib"),
        "tifffile",
        tifffile.imread,
    ),
    "TIFF slices": _slices("tif", tifffile.imwrite, "tifffile", tifffile.imread),
    "PNG slices": _slices(
        "png",
        lambda path, plane: Image.fromarray(plane).save(path, compress_level=1),
        "Pillow",
        lambda path: np.asarray(Image.open(path)),
    ),
    "NIfTI": Format(
        "scan.nii",
        lambda path, scan: nibabel.Nifti1Image(scan.T, np.eye(4)).to_filename(path),
        "nibabel",
        lambda path: np.asarray(nibabel.Nifti1Image.from_filename(path, mmap=False).dataobj),
    ),
    "NRRD": Format(
        "scan.nrrd",
        lambda path, scan: nrrd.write(str(path), scan.T, {"encoding": "raw"}),
        "pynrrd",
        lambda path: nrrd.read(str(path)),
    ),
    "MetaImage": Format("scan.mhd", _metaimage, "NumPy", _read_raw),
    "HDF5": Format("scan.h5", _hdf5, "h5py", _read_hdf5),
    "MAT": Format(
        "scan.mat", lambda path, scan: scipy.io.savemat(path, {"scan": scan}), "SciPy", scipy.io.loadmat
    ),
    "DICOM": Format("scan.dcm", _dicom, "pydicom", lambda path: pydicom.dcmread(path).pixel_array),
    "Zarr": Format(
        "scan.zarr",
        lambda path, scan: zarr.create_array(path, data=scan),
        "zarr",
        lambda path: zarr.load(path),
    ),
    "NumPy": Format("scan.npy", np.save, "NumPy", np.load),
    "raw": Format(
        "scan.raw",
        lambda path, scan: scan.tofile(path),
        "NumPy",
        _read_raw,
    ),
}
