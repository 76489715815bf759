"""Measures of the vessels that `octa-rt track` has followed. They are of the same vessels in every scan."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.measure.classes import CAPILLARY_UM
from octa_rt.measure.definition import Measure
from octa_rt.measure.vasculature import ratio


@dataclass(frozen=True)
class TrackedVessels:
    """The (tracks,) of one scan, within the region that all scans share."""

    length_um: Array
    is_present: Array
    diameter_um: Array
    """NaN unless every scan has measured it."""
    usual_diameter_um: Array
    """The mean over the scans."""
    volume_mm3: float

    def lengths(self, under_um: float) -> Array:
        return np.asarray(self.length_um * (self.usual_diameter_um < under_um))

    def density(self, under_um: float = np.inf) -> Array:
        return ratio(self.lengths(under_um) @ self.is_present / 1000, self.volume_mm3)

    def diameter(self, under_um: float = np.inf) -> Array:
        """Geometric, so that the noise of single vessels does not raise it."""
        lengths = self.lengths(under_um) * np.isfinite(self.diameter_um)
        return np.asarray(np.exp(ratio(lengths @ np.nan_to_num(np.log(self.diameter_um)), lengths.sum())))


def _tracked(
    name: str, title: str, unit: str, text: str, function: Callable[[TrackedVessels], Any], of: str
) -> Measure:
    """No scan has it by itself. It applies, and is withheld, where the measure that it is `of` is."""
    return Measure(f"tracked_{name}", title, unit, text, cast(Any, function), kinds=(), part_of=of)


# fmt: off
OF_TRACKS = (
    _tracked("length_density_mm_per_mm3", "Tracked length density", "mm/mm³",
            "The length of the tracks that are present, over the shared volume. An unseen track counts as last seen.",
            TrackedVessels.density, "length_density_mm_per_mm3"),
    _tracked("capillary_length_density_mm_per_mm3", "Tracked capillaries: length density", "mm/mm³",
            f"The same for the tracks under {CAPILLARY_UM:g} µm.",
            lambda v: v.density(CAPILLARY_UM), "capillary_length_density_mm_per_mm3"),
    _tracked("absent_fraction", "Tracked vessels: share absent", "",
            "Of the length of all tracks in the shared region, the share that is absent.",
            lambda v: ratio(v.length_um @ ~v.is_present, v.length_um.sum()), "total_length_um"),
    _tracked("mean_diameter_um", "Tracked mean diameter", "µm",
            "The geometric mean, weighted by length, of the tracks that have a diameter in every scan.",
            TrackedVessels.diameter, "mean_diameter_um"),
    _tracked("capillary_mean_diameter_um", "Tracked capillaries: mean diameter", "µm",
            f"The same for the tracks under {CAPILLARY_UM:g} µm.",
            lambda v: v.diameter(CAPILLARY_UM), "capillary_mean_diameter_um"),
)
# fmt: on
