"""A graph in few bytes, for the browser. `unpackGraph` in shared/segments.js reads it."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.results.provenance import Provenance

LABELS = {
    "diameter_um": ("Diameter", "µm"),
    "length_um": ("Length", "µm"),
    "tortuosity": ("Tortuosity", ""),
    "branch_order": ("Order", ""),
    "depth_um": ("Depth", "µm"),
    "fwhm_um": ("FWHM", "µm"),
}
"""The columns that a page shows of a segment, each with its name and unit."""


def labels_of(is_flat: bool) -> dict[str, tuple[str, str]]:
    """Those of `LABELS` that have a meaning, of which a single image has fewer."""
    return {name: LABELS[name] for name in ("diameter_um", "length_um", "tortuosity")} if is_flat else LABELS


def pack_graph(points: Array, counts: Array, columns: Mapping[str, Array], stride: int) -> dict[str, Any]:
    """Keeps about every `stride`-th point of each segment, and both its ends."""
    kept = np.minimum(counts, -((1 - counts) // stride) + 1)
    owner = np.repeat(np.arange(len(counts)), kept)
    place = np.arange(len(owner)) - (np.cumsum(kept) - kept)[owner]
    rows = (np.cumsum(counts) - counts)[owner] + place * (counts - 1)[owner] // np.maximum(kept - 1, 1)[owner]
    return {
        "points": _floats(points[rows]),
        "counts": _floats(kept),
        "columns": {name: _floats(values) for name, values in columns.items()},
    }


def box_um(made: Provenance) -> list[tuple[float, float]]:
    """Where the volume begins and ends along z, y and x."""
    axes = zip(made.shape, made.spacing_um, made.origin_um, strict=True)
    return [(origin - step / 2, origin + (n - 0.5) * step) for n, step, origin in axes]


def _floats(values: Array) -> str:
    return base64.b64encode(np.asarray(values, "<f4").tobytes()).decode()
