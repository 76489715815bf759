"""The ways to colour a graph, which the report and the review page share. shared/colouring.js applies them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.words import label
from octa_rt.measure.classes import CLASSES, VESSEL_TYPES
from octa_rt.output.report.packing import labels_of
from octa_rt.output.report.views import ramp
from octa_rt.output.retina_pictures import COLOURS

TYPE_COLOURS = dict(zip(VESSEL_TYPES, ("#ff5c5c", "#4d8dff"), strict=True))

_CLASS_COLOURS = {
    "vessel_class": dict(zip(CLASSES, ("#2fd0b0", "#e879f9", "#ffb347", "#6aa9ff"), strict=True)),
    "plexus": {name: "#" + bytes(rgb).hex() for name, rgb in COLOURS.items()},
    "vessel_type": TYPE_COLOURS,
}
_RAMP_STEPS = 20


def colourings(
    segments: Mapping[str, Array], measures: Iterable[str], is_flat: bool
) -> tuple[dict[str, Array], dict[str, dict[str, Any]]]:
    """A column of numbers and a scale for each class that the segments have, and for each of `measures` with values.

    A scale has its `title` and `colours`, and either their `names`, which the numbers index, or the numbers' `range`.
    """
    columns: dict[str, Array] = {}
    scales: dict[str, dict[str, Any]] = {}
    for name, colours in _CLASS_COLOURS.items():
        is_class = [segments[name] == each if name in segments else False for each in colours]
        if name == "vessel_type":
            is_class = [segments.get(each, np.zeros(len(segments["segment_id"]), bool)) for each in colours]
        if np.any(is_class):
            columns[name] = np.select(is_class, list(range(len(colours))), np.nan)
            scales[name] = {"title": label(name), "colours": list(colours.values()), "names": list(colours)}
    labels, steps = labels_of(is_flat), [f"#{colour.tobytes().hex()}" for colour in ramp(_RAMP_STEPS)]
    for name in measures:
        if name in labels and np.isfinite(segments[name]).any():
            (title, unit), columns[name] = labels[name], segments[name]
            in_order = steps[::-1] if name == "depth_um" else steps  # Shallow is light, as in the pictures.
            scales[name] = {
                "title": title,
                "unit": unit,
                "colours": in_order,
                "range": colour_range(segments[name]),
            }
    return columns, scales


def colour_range(values: Array) -> tuple[float, float]:
    """Without the few extremes, which would leave all other segments one colour."""
    known = np.sort(values[np.isfinite(values)])
    low, high = (
        (float(known[len(known) // 50]), float(known[-1 - len(known) // 50])) if len(known) else (0.0, 1.0)
    )
    return low, high if high > low + 1e-6 else low + 1
