"""Pictures as HTML. They carry their own style, so that they look the same in a notebook."""

from collections.abc import Sequence

import numpy as np
from imagecodecs import jpeg8_encode, png_encode
from markupsafe import Markup

from octa_rt.output.report.content import Picture
from octa_rt.output.report.document import data_address, joined
from octa_rt.output.report.views import scale_bar

# Speckle does not compress. Past this size a picture is not magnified, and JPEG's traces do not show.
_MOST_LOSSLESS_PIXELS = 2**16

_FIGURE = Markup("""<figure class="{shape}" style="flex:1;margin:0">
<div class="picture" style="position:relative;max-width:calc({aspect:.5f} * var(--tallest, 560px))">
<img alt="{title}" src="{address}"
 style="display:block;width:100%;height:auto;margin:0;aspect-ratio:{aspect:.5f};border-radius:6px">
<span class="scale-bar" style="position:absolute;left:4%;bottom:8px;width:{share:.3%};border-bottom:3px solid #fff;\
color:#fff;font-size:12px;font-weight:600;white-space:nowrap;\
background:#000b;box-shadow:0 0 0 3px #000b;text-shadow:0 0 2px #000">{length}</span>
</div>
<figcaption><b>{title}</b> {caption}</figcaption>
</figure>""")


def figures(pictures: Sequence[Picture]) -> Markup:
    return joined(map(_figure, pictures))


def _figure(picture: Picture) -> Markup:
    pixels = np.ascontiguousarray(picture.pixels)
    height_um, width_um = np.multiply(pixels.shape[:2], picture.pixel_um)
    if pixels.shape[0] * pixels.shape[1] > _MOST_LOSSLESS_PIXELS:
        address = data_address(bytes(jpeg8_encode(pixels, level=85)), "image/jpeg")
    else:
        address = data_address(bytes(png_encode(pixels, level=1)), "image/png")
    bar_um, length = scale_bar(picture)
    return _FIGURE.format(
        shape="wide" if width_um > 2.5 * height_um else "",
        title=picture.title,
        caption=picture.caption,
        address=address,
        aspect=width_um / height_um,
        share=bar_um / width_um,
        length=length,
    )
