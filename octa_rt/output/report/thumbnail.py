"""thumbnail.jpg: the scan from above beside its mask, small enough for a page of a thousand scans."""

from pathlib import Path

import numpy as np
from imagecodecs import jpeg8_encode

from octa_rt.core.arrays import Array
from octa_rt.output.report.views import mask_from_above, scan_from_above
from octa_rt.output.retina_pictures import fovea_map, grey
from octa_rt.results.result import Result

THUMBNAIL = "thumbnail.jpg"

_SIDE = 256
"""In pixels, of the square that each half fits into. Capillaries still show, and the file has about 50 kB."""


def write_thumbnail(result: Result, path: Path) -> None:
    size_um = np.multiply(result.mask.shape[1:], result.provenance.spacing_um[1:])
    size = np.maximum(np.rint(_SIDE * size_um / size_um.max()), 1).astype(int)
    height, width = size.tolist()

    def small(pixels: Array) -> Array:
        from PIL import Image

        return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BOX))

    if eye := result.eye:
        inner, faz = eye.enface["inner"], small(grey(eye.faz.mask)) > 127 if eye.faz else None
        image, analysed = small(inner.image.astype(np.float32)), small(grey(eye.analysed)) > 127
        scan = fovea_map(image, analysed, faz, (size_um / size).tolist(), eye.centre_um)
        halves = scan, small(grey(inner.mask))[..., None]
    else:
        sample = np.s_[:, :: max(result.mask.shape[1] // height, 1)]  # Whole rows are the quickest to read.
        mask = result.mask[sample]
        scan = mask.view(np.uint8) if result.preview is None else result.preview[sample]
        halves = small(scan_from_above(scan, result.region[sample])), small(mask_from_above(mask))
    pixels, (top, left) = np.zeros((_SIDE, 2, _SIDE, 3), np.uint8), (_SIDE - size) // 2
    for number, half in enumerate(halves):
        pixels[top : top + height, number, left : left + width] = half
    path.write_bytes(jpeg8_encode(pixels.reshape(_SIDE, 2 * _SIDE, 3), level=70))
