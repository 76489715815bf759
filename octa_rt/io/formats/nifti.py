"""NIfTI. The file's axes are (i, j, k), which is (x, y, z) unless the user says otherwise."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.openers import ImageOpener
from numpy.lib.recfunctions import structured_to_unstructured

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.io.formats.stored import Stored, read_in_slabs
from octa_rt.io.options import ReadOptions
from octa_rt.io.spacing import to_um
from octa_rt.io.volume import Geometry

# The fields that place the voxels. The others may name the subject.
_GEOMETRY = (
    "pixdim", "xyzt_units", "qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y",
    "qoffset_z", "sform_code", "srow_x", "srow_y", "srow_z",
)  # fmt: skip


@contextmanager
def open_nifti(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    # An open stream, since nibabel would look for "scan.Nii" under the name "scan.nii".
    with ImageOpener(str(path)) as opener:
        stream: Any = opener.fobj
        start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
        stream.seek(0)
        kind: Any = (
            nibabel.Nifti2Image if nibabel.Nifti2Header.may_contain_header(start) else nibabel.Nifti1Image
        )
        image = kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False)
        header, voxels = image.header, image.dataobj
        dtype = voxels.dtype if (voxels.slope, voxels.inter) == (1, 0) else np.float32
        colours = len(voxels.dtype.names or ())
        shape = (*image.shape, colours) if colours else image.shape

        def read() -> Array:
            data = read_in_slabs(lambda part: voxels[..., part].T, image.shape[::-1], dtype, job).T
            stream.read(1)  # gzip checks its checksum at the end of the stream.
            return structured_to_unstructured(data) if colours else data

        unit = header.get_xyzt_units()[0]
        yield Stored(
            shape,
            np.uint8 if colours else dtype,
            read,
            axes="xyz",
            steps_um=[to_um(step, unit) for step in header.get_zooms()[:3]] + [None] * (len(shape) - 3),
            channel_axis=len(shape) - 1 if colours else None,
            geometry=Geometry("mask.nii.gz", partial(_write_mask, kind, header)),
        )


def _write_mask(kind: Any, source: Any, mask: Array, path: Path) -> None:
    header = kind.header_class()
    header.set_data_shape(mask.shape)
    for key in _GEOMETRY:
        header[key] = source[key]
    header.set_data_dtype(np.uint8)
    header.set_slope_inter(1, 0)
    header["cal_min"], header["cal_max"] = 0, 1
    # With no affine of its own, the image keeps the header's qform and sform as they are.
    kind(mask, None, header).to_filename(path)
