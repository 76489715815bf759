"""A single PNG, BMP or JPEG picture."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from octa_rt.core.job import Job
from octa_rt.io.formats.stored import Stored, upright
from octa_rt.io.options import ReadOptions
from octa_rt.io.shading import Shading, read_palette


@contextmanager
def open_picture(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    content = path.read_bytes()
    if not _is_whole(content):
        raise ValueError("its end is missing")
    try:
        image: Image.Image = Image.open(io.BytesIO(content))
    except UnidentifiedImageError:
        raise ValueError("it is in no known format") from None
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    greys, shading = None, Shading()
    if image.mode == "P":
        greys, shading = read_palette(np.reshape(image.getpalette() or [], (-1, 3)))
        is_see_through = greys is not None and image.has_transparency_data
        if is_see_through or (options.get("channel") is not None and shading.kind != "inverted"):
            image, greys, shading = image.convert("RGBA"), None, Shading()
    elif image.mode in ("CMYK", "YCbCr"):
        image = image.convert("RGB")
    if image.format == "PNG" and len(image.getbands()) > 1:  # Pillow cuts 16-bit colour down to 8 bits.
        data = np.asarray(imagecodecs.png_decode(content))
    else:
        data = np.asarray(image) if greys is None else greys[np.asarray(image)]
    if data.dtype == bool:  # Pillow's true is the byte 255.
        data = data.view(np.uint8) != 0
    channel_axis = 2 if data.ndim == 3 else None
    stored = Stored(
        data.shape, data.dtype, lambda: data, channel_axis=channel_axis, shading=shading, has_alpha=True
    )
    yield upright(stored, orientation, rows=0)


def _is_whole(content: bytes) -> bool:
    """A host program may have told Pillow to fill in what is missing, for the whole process."""
    if content.startswith(b"\x89PNG"):
        return b"\0\0\0\0IEND" in content
    if content.startswith(b"\xff\xd8"):  # The end-of-image marker follows the last start of a scan.
        return content.rfind(b"\xff\xd9") > content.rfind(b"\xff\xda")
    return not content.startswith(b"BM") or len(content) >= int.from_bytes(content[2:6], "little")
