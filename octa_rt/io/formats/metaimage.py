"""ITK's MetaImage. The file's axes are those of its `DimSize`, which is (x, y, z) unless the user says otherwise."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from octa_rt.core.job import Job
from octa_rt.io.formats.stored import Stored
from octa_rt.io.formats.voxel_files import VoxelFiles, header_lines, named_files
from octa_rt.io.options import ReadOptions
from octa_rt.io.spacing import SMALLEST_UM, to_um

_TYPES = {
    "CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4", "UINT": "u4", "LONG": "i4",
    "ULONG": "u4", "LONG_LONG": "i8", "ULONG_LONG": "u8", "FLOAT": "f4", "DOUBLE": "f8",
}  # fmt: skip


def read_header(path: Path) -> tuple[dict[str, str], VoxelFiles]:
    header = {}
    with path.open("rb") as file:
        for line in (lines := header_lines(file)):
            key, _, value = map(str.strip, line.partition("="))
            header[key] = value
            if key == "ElementDataFile":
                break
        else:
            raise ValueError("its header does not end in ElementDataFile")
        encoding = "zlib" if _is_true(header.get("CompressedData")) else "raw"
        encoding = encoding if _is_true(header.get("BinaryData", "True")) else "text"
        skipped = int(header.get("HeaderSize", 0))
        if value.upper() == "LOCAL":
            return header, VoxelFiles([path], encoding, max(skipped, file.tell()), 0, min(skipped, 0))
        return header, VoxelFiles(
            named_files(value, lines, path.parent), encoding, max(skipped, 0), 0, min(skipped, 0)
        )


@contextmanager
def open_metaimage(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    header, voxels = read_header(path)
    is_big_endian = _is_true(header.get("BinaryDataByteOrderMSB", header.get("ElementByteOrderMSB")))
    code = _TYPES[header["ElementType"].removeprefix("MET_").removesuffix("_ARRAY")]
    dtype = np.dtype(code).newbyteorder(">" if is_big_endian else "<")
    shape = (int(header.get("ElementNumberOfChannels", 1)), *map(int, header["DimSize"].split()))
    steps = [float(step) for step in header.get("ElementSpacing", header.get("ElementSize", "")).split()]
    # The format has no unit as a rule. ITK means mm, but people also write µm, so only steps too small for µm are mm.
    unit = header.get("DistanceUnits", "mm" if min(steps, default=1) < SMALLEST_UM else None)
    yield Stored(
        shape,
        dtype,
        lambda: voxels.read(shape, dtype, job),
        axes="xyz",
        steps_um=[None, *(to_um(step, unit) for step in steps)] if len(steps) == len(shape) - 1 else (),
        channel_axis=0,
    )


def _is_true(value: str | None) -> bool:
    return str(value)[:1] in ("T", "t", "1")
