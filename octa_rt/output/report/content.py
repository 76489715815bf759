"""The parts of a report as plain data, which the page, the figures and the notebook each draw their way."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from octa_rt.core.arrays import Array


def slug(text: str) -> str:
    """`text` as a name for a file or a page's section."""
    return re.sub(r"[^a-z0-9]+", "_", text.lower().replace("µ", "u").replace(",", "")).strip("_")


@dataclass(frozen=True)
class Picture:
    title: str

    pixels: Array
    """uint8, as (row, column) grey or (row, column, 3) RGB."""

    pixel_um: Sequence[float]
    """The height and width of a pixel, for true proportions and the scale bar."""

    caption: str = ""


@dataclass(frozen=True)
class Panel:
    """Rows of pictures. The page shows one row at a time, with a tab for each."""

    title: str
    rows: Mapping[str, Sequence[Picture]]
    text: str = ""

    @property
    def slug(self) -> str:
        return slug(self.title)


@dataclass(frozen=True)
class Chart:
    """A histogram, with `x` at the middles of its bars, or a profile, with `y` as the depth."""

    title: str
    x_label: str
    y_label: str
    x: Sequence[float | None]
    y: Sequence[float | None]
    is_profile: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Extras:
    """What a pipeline adds to its report. All of it is plain text, never HTML."""

    headlines: Mapping[str, str] = field(default_factory=dict)
    """A label for each value with its unit, such as {"FAZ area": "0.27 mm²"}. These replace the usual ones."""

    panels: Sequence[Panel] = ()
    tables: Sequence[Table] = ()
    warnings: Sequence[str] = ()

    methods: str = ""
    """The sentences on how the mask was made. They replace those on the cortex networks."""

    references: Sequence[str] = ()

    segment_colours: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Colourings of the 3D view by a text column of the segments, such as {"plexus": {"deep": "#2e9e5b"}}."""
