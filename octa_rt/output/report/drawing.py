"""Figures as PNG and SVG files, by matplotlib, without its windows or its global figures."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",  # Text stays editable, and in the viewer's fonts.
    "text.parse_math": False,  # A dollar sign in a group's name is a dollar sign.
    "text.usetex": False,
}
_drawing = threading.Lock()


@contextmanager
def figure(path: Path, width_in: float, height_in: float, *, layout: Any = "constrained") -> Iterator[Figure]:
    """A figure to draw on, which is then saved as `path` with each ending."""
    with _drawing, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas = Figure((width_in, height_in), layout=layout)
        yield canvas
        path.parent.mkdir(exist_ok=True)
        canvas.savefig(f"{path}.png", dpi=200, pil_kwargs={"compress_level": 3})
        canvas.set_layout_engine(None)  # It is laid out, which takes longer than drawing it.
        canvas.savefig(f"{path}.svg", dpi=200)
