"""The measures of single layers of depth, by names such as `length_density_mm_per_mm3@50-100`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from octa_rt.measure.catalogue import MEASURES
from octa_rt.measure.definition import Measure

EVERY_LAYER = "@depth"
"""After a measure's name, this stands for that measure in each layer."""

_WHOLE_LAYER = 0.95
"""A layer with less than this share of the fullest one's tissue is cut short, which alone would change its totals."""


def measure_named(name: str) -> Measure:
    """One of `MEASURES`, or one of them in a layer."""
    whole, _, layer = name.partition("@")
    measure = MEASURES[whole]
    return replace(measure, name=name, title=f"{measure.title}, {layer} µm deep") if layer else measure


def measures_by_layer(summary: Mapping[str, Any]) -> dict[str, float | None]:
    """All that the summary's "by_depth" holds, as single numbers."""
    layers = summary.get("by_depth") or {}
    if not (volumes := layers.get("tissue_volume_mm3")):
        return {}
    thickness, least = 2 * layers["depth_um"][0], _WHOLE_LAYER * max(volume or 0 for volume in volumes)
    return {
        f"{name}@{row * thickness:g}-{(row + 1) * thickness:g}": value
        for name in layers
        if name in MEASURES
        for row, value in enumerate(layers[name])
        if not MEASURES[name].is_total or (volumes[row] or 0) >= least
    }
