"""Multi-frame DICOM. The file's axes are (frame, row, column)."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels.utils import iter_pixels

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.formats.stored import Stored
from octa_rt.io.options import ReadOptions
from octa_rt.io.spacing import to_um

# In these the standard makes each frame a B-scan, with depth running down its rows.
_B_SCAN_CLASSES = (
    uid.OphthalmicTomographyImageStorage,
    uid.OphthalmicOpticalCoherenceTomographyBscanVolumeAnalysisStorage,
)
# The usual ones in archives, for which pydicom would need further packages.
_DECODERS = {
    uid.JPEGLossless: "jpeg_decode",
    uid.JPEGLosslessSV1: "jpeg_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
}


@contextmanager
def open_dicom(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    header = pydicom.dcmread(path, stop_before_pixels=True)
    frames, colours = int(header.get("NumberOfFrames") or 1), header.get("SamplesPerPixel", 1)
    shape = (frames, header.Rows, header.Columns, colours)

    def read() -> Array:
        images = []
        for frame, image in enumerate(_frames(path, header, frames)):
            job.check()
            slope, intercept = (
                _value(header, frame, "PixelValueTransformationSequence", key)
                for key in ("RescaleSlope", "RescaleIntercept")
            )
            if float(slope or 1) != 1 or intercept:
                image = (image * float(slope or 1) + float(intercept or 0)).astype(np.float32)
            images.append(image)
        if len(images) != frames:
            raise ValueError(f"it has {len(images)} of its {frames} frames")
        return np.stack(images).reshape(shape)

    in_plane = _value(header, 0, "PixelMeasuresSequence", "PixelSpacing") or (None, None)
    yield Stored(
        shape,
        f"u{max(1, header.BitsAllocated // 8)}",
        read,
        axes="yzx" if header.get("SOPClassUID") in _B_SCAN_CLASSES else "zyx",
        steps_um=[to_um(step, "mm") for step in (_frame_step_mm(header, frames, path.name), *in_plane, None)],
        channel_axis=3,
    )


def _frames(path: Path, header: Any, count: int) -> Iterator[Array]:
    syntax = header.file_meta.TransferSyntaxUID
    if syntax not in _DECODERS:
        yield from iter_pixels(pydicom.dcmread(path) if syntax.is_deflated else path)
        return
    for content in generate_frames(pydicom.dcmread(path).PixelData, number_of_frames=count):
        image = getattr(imagecodecs, _DECODERS[syntax])(content)
        if header.PixelRepresentation:  # The codecs know no sign.
            unused = 8 * image.itemsize - header.BitsStored
            image = (image << unused).view(f"i{image.itemsize}") >> unused
        yield image


def _value(header: Any, frame: int, group: str, key: str) -> Any:
    """An attribute from the frame's functional groups, the shared ones, or the top level."""
    own = header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for groups in (*own, *header.get("SharedFunctionalGroupsSequence", [])):
        for item in groups.get(group, []):
            if item.get(key) is not None:
                return item.get(key)
    return header.get(key)


def _frame_step_mm(header: Any, frames: int, name: str) -> float | None:
    places = [
        _value(header, frame, "PlanePositionSequence", "ImagePositionPatient") for frame in range(frames)
    ]
    if frames > 1 and all(places):
        moves = np.diff(np.array(places, float), axis=0)
        usual = np.median(moves, axis=0)
        if np.linalg.norm(moves - usual, axis=1).max() > 0.5 * np.linalg.norm(usual):
            raise InputError(
                f"The frames of {name} are not evenly spaced: a slice is missing, repeated or out of order. "
                "Export the volume again."
            )
        if usual.any():
            return float(np.linalg.norm(moves.mean(axis=0)))
    step: float | None = _value(header, 0, "PixelMeasuresSequence", "SpacingBetweenSlices")
    return step or _value(header, 0, "PixelMeasuresSequence", "SliceThickness")
