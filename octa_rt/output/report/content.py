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

    letters: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """Drawn on the picture, each at its (down, across) in shares of the picture's size."""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Panel:
    """Rows of pictures. The page shows one row at a time, with a tab for each."""

    title: str
    rows: Mapping[str, Sequence[Picture]]
    text: str = ""

    table: Table | None = None
    """The numbers that belong to the pictures, which the page shows under them."""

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
