"""A DICOM file. Its axes are (frame, row, column)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, apply_modality_lut, iter_pixels  # type: ignore[attr-defined]

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.formats.stored import Stored
from octa_rt.io.options import ReadOptions
from octa_rt.io.shading import Shading, inverted_bits, read_palette
from octa_rt.io.spacing import to_um

# In these the standard makes each frame a B-scan, with depth running down its rows.
_B_SCAN_CLASSES = (
    uid.OphthalmicTomographyImageStorage,
    uid.OphthalmicOpticalCoherenceTomographyBscanVolumeAnalysisStorage,
)
# The usual ones in archives, for which pydicom would need further packages.
_DECODERS = {
    **dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg_decode"),
    **dict.fromkeys((uid.JPEGLSLossless, uid.JPEGLSNearLossless), "jpegls_decode"),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.JPEG2000), "jpeg2k_decode"),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "jpeg2k_decode"),
}
_JPEG_FAMILY = (*_DECODERS, uid.JPEGBaseline8Bit)
_MOST_UNEVEN = 0.45
"""As a share of the usual step between frames. Rounded positions stay under it, and a lost frame gives 1."""


@contextmanager
def open_dicom(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    header = pydicom.dcmread(path, stop_before_pixels=True)
    syntax = header.file_meta.TransferSyntaxUID
    if syntax not in (*_JPEG_FAMILY, uid.RLELossless, *uid.UncompressedTransferSyntaxes):
        raise InputError(
            f"{path.name} is compressed as {syntax.name}, for which there is no codec here. Export it "
            "uncompressed, or in RLE, JPEG, JPEG-LS or JPEG 2000."
        )
    frames = int(header.get("NumberOfFrames") or 1)
    shape = (frames, header.Rows, header.Columns, header.get("SamplesPerPixel", 1))
    greys, shading = _shading(header)

    def read() -> Array:
        images = []
        for frame, image in enumerate(_frames(pydicom.dcmread(path), frames)):
            job.check()
            images.append(_rescaled(image, header, frame) if greys is None else greys[image])
        if len(images) != frames:
            raise ValueError(f"it has {len(images)} of its {frames} frames")
        return np.stack(images).reshape(shape)

    step = even_step_mm([position(header, frame) for frame in range(frames)], path.name)
    step = step or _value(header, 0, "PixelMeasuresSequence", "SpacingBetweenSlices")
    step = step or _value(header, 0, "PixelMeasuresSequence", "SliceThickness")
    in_plane = _value(header, 0, "PixelMeasuresSequence", "PixelSpacing") or (None, None)
    yield Stored(
        shape,
        f"u{max(1, header.BitsAllocated // 8)}",
        read,
        axes="yzx" if header.get("SOPClassUID") in _B_SCAN_CLASSES else "zyx",
        steps_um=[to_um(step_mm, "mm") for step_mm in (step, *in_plane, None)],
        channel_axis=3,
        shading=shading,
        facts=laterality(header),
    )


def laterality(header: Any) -> dict[str, str]:
    """Which eye it is, as a fact for the summary, if the header says."""
    sides = (
        header.get("ImageLaterality"),
        _value(header, 0, "FrameAnatomySequence", "FrameLaterality"),
        header.get("Laterality"),
    )
    return next(({"laterality": "od" if side == "R" else "os"} for side in sides if side in ("R", "L")), {})


def position(header: Any, frame: int = 0) -> Any:
    """The frame's corner in mm, or None."""
    return _value(header, frame, "PlanePositionSequence", "ImagePositionPatient")


def even_step_mm(places: Sequence[Any], name: str) -> float | None:
    """The step from each of the frames' `places` to the next, if they tell it."""
    if len(places) < 2 or not all(places):
        return None
    moves = np.diff(np.array(places, float), axis=0)
    usual = np.quantile(moves, 0.5, axis=0, method="nearest")
    if np.linalg.norm(moves - usual, axis=1).max() > _MOST_UNEVEN * np.linalg.norm(usual):
        raise InputError(
            f"The frames of {name} are not evenly spaced: a slice is missing, repeated or out of order. "
            "Export the volume again."
        )
    return float(np.linalg.norm(moves.mean(axis=0)))


def _frames(dataset: Any, count: int) -> Iterator[Array]:
    syntax = dataset.file_meta.TransferSyntaxUID
    streams = (
        list(generate_frames(dataset.PixelData, number_of_frames=count)) if syntax in _JPEG_FAMILY else []
    )
    # The decoders fill in a frame that breaks off. A whole one ends in a marker, and perhaps padding.
    if not all(b"\xff\xd9" in stream.rstrip(b"\0")[-8:] for stream in streams):
        raise ValueError("a frame breaks off")
    if syntax not in _DECODERS:
        yield from iter_pixels(dataset)
        return
    for stream in streams:
        image = getattr(imagecodecs, _DECODERS[syntax])(stream)
        if dataset.PixelRepresentation:  # Most codecs know no sign.
            unused = 8 * image.itemsize - dataset.BitsStored
            image = (image << unused).view(f"i{image.itemsize}") >> unused
        yield image


def _shading(header: Any) -> tuple[Array | None, Shading]:
    """As `read_palette`. MONOCHROME1 and an inverse presentation say the same, and do not cancel."""
    meaning, bits = header.get("PhotometricInterpretation"), header.get("BitsStored")
    if meaning == "PALETTE COLOR":
        return read_palette(apply_color_lut(np.arange(2**bits, dtype=np.uint16), header)[:, :3])
    if meaning != "MONOCHROME1" and header.get("PresentationLUTShape") != "INVERSE":
        return None, Shading()
    if bits is None or _rescaled(np.zeros(1, np.uint8), header, 0).dtype != np.uint8:
        return None, Shading("inverted")
    return None, inverted_bits(bits, "i" if header.PixelRepresentation else "u")


def _rescaled(image: Array, header: Any, frame: int) -> Array:
    if header.get("ModalityLUTSequence"):
        return np.asarray(apply_modality_lut(image, header), np.float32)
    slope, intercept = (
        _value(header, frame, "PixelValueTransformationSequence", key)
        for key in ("RescaleSlope", "RescaleIntercept")
    )
    if float(slope or 1) == 1 and not intercept:
        return image
    return (image * float(slope or 1) + float(intercept or 0)).astype(np.float32)


def _value(header: Any, frame: int, group: str, key: str) -> Any:
    """An attribute from the frame's functional groups, the shared ones, or the top level."""
    own = header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for groups in (*own, *header.get("SharedFunctionalGroupsSequence", [])):
        for item in groups.get(group, []):
            if item.get(key) is not None:
                return item.get(key)
    return header.get(key)
