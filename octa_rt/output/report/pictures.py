"""Pictures, encoded for a web page."""

import numpy as np
from imagecodecs import jpeg8_encode, png_encode

from octa_rt.output.report.content import Picture
from octa_rt.output.report.document import data_address
from octa_rt.output.report.views import scale_bar

# Speckle does not compress. Past this size a picture is not magnified, and JPEG's traces do not show.
_MOST_LOSSLESS_PIXELS = 2**16


def encoded(picture: Picture) -> dict[str, object]:
    """What the macro `figure` in parts.html needs."""
    pixels = np.ascontiguousarray(picture.pixels)
    height_um, width_um = np.multiply(pixels.shape[:2], picture.pixel_um)
    if pixels.shape[0] * pixels.shape[1] > _MOST_LOSSLESS_PIXELS:
        address = data_address(bytes(jpeg8_encode(pixels, level=85)), "image/jpeg")
    else:
        address = data_address(bytes(png_encode(pixels, level=1)), "image/png")
    bar_um, length = scale_bar(picture)
    return {
        "shape": "wide" if width_um > 2.5 * height_um else "",
        "title": picture.title,
        "caption": picture.caption,
        "letters": picture.letters,
        "address": address,
        "aspect": f"{width_um / height_um:.5f}",
        "bar_width": f"{bar_um / width_um:.3%}",
        "bar_label": length,
    }
