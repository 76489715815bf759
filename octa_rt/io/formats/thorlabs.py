"""Thorlabs' .oct: a zip archive whose Header.xml lists arrays of little-endian floats, stored A-line by A-line."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.formats.stored import Stored, choose_variable, long_axes, read_stream
from octa_rt.io.options import ReadOptions
from octa_rt.io.spacing import to_um

STRUCTURE = "Intensity"
"""The name of the structural volume."""


@contextmanager
def open_thorlabs(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise InputError(
                f"{path.name} is not a Thorlabs archive, and other makers' .oct files cannot be read. Export the "
                "volume as TIFF or DICOM, or give --raw-shape and --raw-dtype if it is raw binary."
            )
    with zipfile.ZipFile(path) as archive:
        # Windows' paths are blind to case, and to which way the slashes lean: archives have both.
        members = {PureWindowsPath(member.filename): member for member in archive.infolist()}
        header = ElementTree.fromstring(archive.read(members[PureWindowsPath("Header.xml")]))
        entries = {
            _path(entry).stem: entry for entry in header.iter("DataFile") if entry.get("Type") == "Real"
        }
        shapes = {
            name: tuple(int(entry.get(f"Size{axis}", 1)) for axis in "YXZ") for name, entry in entries.items()
        }
        volumes = {name: shape for name, shape in shapes.items() if long_axes(shape) == 3}
        if not volumes:
            raise InputError(
                f"{path.name} holds no processed volume, only raw spectra or a single B-scan. Save a 3D scan with "
                "its processed data in ThorImageOCT."
            )
        if (header.findtext(".//FreeformScanPatternIsActive") or "").lower() == "true":
            raise InputError(f"{path.name} has a freeform scan pattern, which is no grid. Scan a rectangle.")
        wanted = options.get("variable")
        fitting = [name for name in volumes if (wanted or "variance").lower() in name.lower()]
        variable = choose_variable(volumes, fitting[0] if len(fitting) == 1 else wanted, path.name)
        entry, shape = entries[variable], volumes[variable]
        member, dtype = members[_path(entry)], f"<f{(width := int(entry.get('BytesPerPixel', 4)))}"
        if member.file_size != width * math.prod(shape):
            raise ValueError(f"{variable} has {member.file_size:,} of its {width * math.prod(shape):,} bytes")
        y, x, z = (_step_um(header, entry, axis) for axis in "YXZ")
        index = float(header.findtext("Acquisition/RefractiveIndex") or 1)
        with archive.open(member) as stream:
            yield Stored(
                shape,
                dtype,
                lambda: read_stream(stream, shape, dtype, job),
                axes="yxz",
                steps_um=[y, x, z and z / index],
                variable=variable,
                facts={"file_refractive_index": index},
            )


def _path(entry: ElementTree.Element) -> PureWindowsPath:
    return PureWindowsPath((entry.text or "").strip())


def _step_um(header: ElementTree.Element, entry: ElementTree.Element, axis: str) -> float | None:
    """In air. The scan's extent comes first, since its pixel spacing is rounded to few digits, or is 0."""
    size = int(entry.get(f"Size{axis}", 1))
    return (
        to_um(float(header.findtext(f"Image/SizeReal/Size{axis}") or 0) / size, "mm")
        or to_um(header.findtext(f"Image/PixelSpacing/Spacing{axis}"), "mm")
        or to_um(header.findtext(f"Image/PixelSpacing/Size{axis}"), "mm")
        or to_um(float(entry.get(f"Range{axis}", 0)) / size, "mm")
    )
