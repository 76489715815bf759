"""Every choice that can change a result. The summary records them all."""

from dataclasses import dataclass
from typing import Literal

Roi = tuple[tuple[int | None, int | None], ...]


@dataclass(frozen=True)
class Settings:
    """`analyze`, `Pipeline.run` and `extract_graph` take these as keyword arguments."""

    scale: Literal["linear", "log"] | None = None
    """Whether the scan's values are linear or already logarithmic. None tells it from the values."""

    refractive_index: float | None = None
    """Divides the depth spacing, for scanners that state it in air."""

    roi: Roi | None = None
    """The (start, stop) voxels along z, y and x of the part to analyse. None is an open end."""
