"""Choosing a file's reader, and turning whatever goes wrong in it into one message."""

import logging
import math
import os
import re
import threading
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import numpy as np

from octa_rt.core.errors import Cancelled, InputError
from octa_rt.core.job import Job
from octa_rt.io.formats.stored import Stored
from octa_rt.io.layout import shape_text
from octa_rt.io.options import ReadOptions

MOST_VOXELS = 2**31
PICTURE_ENDINGS = (".tif", ".tiff", ".png", ".bmp", ".jpg", ".jpeg")
RAW_ENDINGS = (".raw", ".bin", ".dat")
_READERS_WARNINGS = ("ignore", None, Warning, re.compile(r"(pydicom|PIL|nibabel|nrrd|zarr|numcodecs)\b"), 0)

# A format's name, its reader (imported on use, with its library), and its endings.
_FORMATS = {
    "TIFF": ("tiff.open_tiff", (".ome.tif", ".ome.tiff", ".tif", ".tiff", ".btf", ".tf8")),
    "MAT": ("matlab.open_mat", (".mat",)),
    "HDF5": ("hdf5.open_hdf5", (".h5", ".hdf5", ".hdf", ".he5")),
    "OME-Zarr": ("ome_zarr.open_zarr", (".ome.zarr", ".zarr")),
    "NumPy": ("plain.open_npy", (".npy",)),
    "NumPy archive": ("plain.open_npz", (".npz",)),
    "NIfTI": ("nifti.open_nifti", (".nii", ".nii.gz")),
    "NRRD": ("nrrd.open_nrrd", (".nrrd", ".nhdr")),
    "DICOM": ("dicom.open_dicom", (".dcm", ".dicom")),
    "MetaImage": ("metaimage.open_metaimage", (".mha", ".mhd")),
    "Thorlabs OCT": ("thorlabs.open_thorlabs", (".oct",)),
    "picture": ("pictures.open_picture", (".png", ".bmp", ".jpg", ".jpeg")),
    "raw binary": ("plain.open_raw", RAW_ENDINGS),
    "TIFF slice": ("tiff.open_tiff_slice", ()),
    "slices": ("slices.open_slices", ()),
}


def known_ending(path: Path) -> tuple[str, str] | None:
    """The format that the name of `path` stands for, and the ending that says so."""
    name = path.name.lower()
    return next(
        ((key, end) for key, (_, ends) in _FORMATS.items() for end in ends if name.endswith(end)), None
    )


def bare_name(path: Path) -> str:
    """A scan's name without its ending, which may be double, as in "scan.nii.gz"."""
    known = None if path.is_dir() and not is_zarr(path) else known_ending(path)
    return path.name[: -len(known[1])] if known else path.name


def is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "~"))


def is_zarr(path: Path) -> bool:
    """An image within a store is a store too, whatever its name."""
    headers = ("zarr.json", ".zgroup", ".zarray")
    return path.is_dir() and (
        path.suffix.lower() == ".zarr" or any((path / name).is_file() for name in headers)
    )


def is_slice(path: Path) -> bool:
    if is_hidden(path) or not path.is_file():
        return False
    known = known_ending(path)
    return path.suffix.lower() in PICTURE_ENDINGS or (
        known[0] == "DICOM" if known else _starts_as_dicom(path)
    )


def _starts_as_dicom(path: Path) -> bool:
    """Scanners name these by a number or an identifier, with any ending. One that is cut very short counts too."""
    start = b""
    with suppress(PermissionError), path.open("rb") as file:  # A locked log beside the slices is no fault.
        start = file.read(132)
    is_numbered = any(map(str.isdigit, path.name)) and not path.suffix.lower().strip(".0123456789ima")
    return start[128:] == b"DICM" or (is_numbered and (bytes(128) + b"DICM").startswith(start))


def format_of(path: Path, options: ReadOptions) -> str:
    if path.is_dir():
        return "OME-Zarr" if is_zarr(path) else "slices"
    if not path.is_file():
        raise InputError(f"The file {path} does not exist.")
    if path.stat().st_size == 0:
        raise InputError(f"{path.name} is empty (0 bytes). Copy or export it again.")
    known, is_raw = known_ending(path), options.get("raw_shape") is not None
    # Optovue's .oct files are raw binary.
    if known and not (is_raw and known[0] == "Thorlabs OCT" and not zipfile.is_zipfile(path)):
        return known[0]
    if is_raw:
        return "raw binary"
    if _starts_as_dicom(path) or not os.access(path, os.R_OK):  # The reader says that it cannot be opened.
        return "DICOM"
    raise InputError(
        f"The format of {path.name} is not known. Give a TIFF, MAT, HDF5, NumPy, NIfTI, NRRD, MetaImage, DICOM or "
        "Thorlabs file, an OME-Zarr store, a folder of slices, or raw binary with --raw-shape and --raw-dtype."
    )


def check_size(stored: Stored, name: str) -> None:
    """Refuse what is not numbers, or too much of them, while only the header has been read."""
    dtype, count = np.dtype(stored.dtype), math.prod(stored.shape)
    if dtype.kind not in "buifc":
        way_out = "Save their magnitude." if dtype.names else "Save a numeric array."
        raise InputError(f"The values of {name} are {dtype}, not real numbers. {way_out}")
    if count > MOST_VOXELS:
        raise InputError(
            f"{name} is too large: it claims {shape_text(stored.shape)} voxels, and the limit is "
            f"{MOST_VOXELS:,}. If that size is right, cut it into parts."
        )


@contextmanager
def opened(path: Path, options: ReadOptions, job: Job, as_slice: bool = False) -> Iterator[Stored]:
    """The array in `path`, within the size limits. Its `read` works inside the block."""
    with blamed_on(path, "a scan"):
        kind = format_of(path, options)
    module, function = _FORMATS["TIFF slice" if as_slice and kind == "TIFF" else kind][0].split(".")
    reader = getattr(import_module(f"octa_rt.io.formats.{module}"), function)
    with blamed_on(path, kind), reader(path, options, job) as stored:
        check_size(stored, path.name)
        size = math.prod(stored.shape) * np.dtype(stored.dtype).itemsize
        job.memory.check_file(size, f"Reading {path.name} ({shape_text(stored.shape)})", stored.in_slabs)
        yield stored


@contextmanager
def blamed_on(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever goes wrong in the block into an `InputError` about `path`, a file of the format `kind`."""
    try:
        with _unlogged():
            yield
    except (InputError, Cancelled, ImportError):
        raise
    except PermissionError as error:
        raise InputError(
            f"{path.name} cannot be opened: {error.strerror}. It is open in another program, or you may not read it."
        ) from error
    except MemoryError as error:
        raise InputError(f"Reading {path.name} needs more memory than there is: {error}") from error
    except Exception as error:  # Each library has exceptions of its own for a damaged file.
        cause = " ".join(str(error).split()).rstrip(".")[:300] or type(error).__name__
        cause = f"{cause} is missing or unknown" if isinstance(error, KeyError) else cause
        raise InputError(
            f"{path.name} cannot be read as {kind} ({cause}). It may be truncated or damaged: "
            "copy or export it again."
        ) from error


@contextmanager
def _unlogged() -> Iterator[None]:
    """Keep the libraries' remarks on this thread's file out of the host's terminal."""
    thread = threading.get_ident()

    def from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    loggers = [logging.getLogger(name) for name in ("tifffile", "imagecodecs", "nibabel.global")]
    for logger in loggers:
        logger.addFilter(from_elsewhere)
    # `catch_warnings` would put back a copy of the whole list, and so undo other threads' changes.
    filters = cast(list[Any], warnings.filters)
    filters.insert(0, _READERS_WARNINGS)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(_READERS_WARNINGS)
        for logger in loggers:
            logger.removeFilter(from_elsewhere)
