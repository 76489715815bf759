"""How good an eye's en-face image is, and the warnings that follow. docs/retina.md gives each rule."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.measure.catalogue import MEASURES
from octa_rt.measure.checks import Caveat
from octa_rt.measure.retina.faz import Faz
from octa_rt.segment.retina.enface import Condition

_LOW_SIGNAL, _TOO_LOW_FOR_FAZ = 3.5, 2.2
"""Clean scans have over 4. Under the first, capillaries read 10% short. Under the second, the FAZ blurs."""
_SHADOWED = 0.02
"""A smaller share is the dim corner that many good scans have."""
_SATURATED, _TOO_SATURATED = 0.1, 0.2
"""A display clips the large vessels, up to the first share. Past the second, capillaries have run together."""
_MOST_FAZ_LEFT_OUT = 0.25
"""Of the FAZ. A few lines across it do not hide its outline."""
_OF_VESSELS = tuple(
    name for name in MEASURES if name not in ("analysed_area_mm2", "inner_retina_thickness_um")
)
_OF_THE_FAZ = ("faz_area_mm2", "faz_perimeter_mm", "faz_acircularity", "fd_300")


@dataclass(frozen=True)
class Quality:
    condition: Condition

    box: tuple[slice, ...]
    """The (y, x) part of the picture that the result covers."""

    analysed: Array
    """Within `box`."""

    pixel_um: Sequence[float]
    has_drawn_faz: bool

    def figures(self) -> dict[str, float]:
        condition, inside = self.condition, ~self.condition.artefacts.overlays[self.box]
        figures = {
            "signal_to_noise": condition.signal_to_noise,
            "saturated_share": float(condition.saturated[self.box][self.analysed].mean()),
            "striped_share": float(condition.artefacts.stripes[self.box].sum() / max(inside.sum(), 1)),
            "shadowed_share": float(condition.shadows[self.box].sum() / max(inside.sum(), 1)),
            "measured_share": float(self.analysed.mean()),
        }
        return {name: round(value, 4) for name, value in figures.items()}

    @property
    def is_unusable(self) -> bool:
        return any(caveat.withholds for caveat in self.caveats(has_capillaries=False))

    def caveats(self, has_capillaries: bool) -> Iterator[Caveat]:
        figures = self.figures()
        if not (ratio := figures["signal_to_noise"]):
            text = "The image is blank or holds only noise, so its measures are left empty. Check the file."
            yield Caveat("low_signal", text, _OF_VESSELS)
        elif ratio < _LOW_SIGNAL and has_capillaries:
            yield Caveat(
                "low_signal",
                f"Low signal: the capillary bed is only {ratio:.1f} times as bright as the noise. Single capillaries "
                "are uncertain, and so are lengths, junctions and the FAZ. Scan the eye again if you can.",
                _OF_THE_FAZ * (ratio < _TOO_LOW_FOR_FAZ and not self.has_drawn_faz),
            )
        if (share := figures["saturated_share"]) > _SATURATED:
            lost = share > _TOO_SATURATED
            effect = "so the measures are left empty" if lost else "which makes vessels look wider"
            text = f"Saturation: {share:.0%} of the image is white, {effect}. Export it with less brightness."
            yield Caveat("saturation", text, _OF_VESSELS * lost)
        if (stripes := self.condition.artefacts.stripes[self.box] & ~self.analysed).any():
            yield Caveat(
                "motion",
                f"Blinks, motion lines or drawn lines cross {stripes.mean():.1%} of the image, and were left out. "
                "Check that the vessels run on across them.",
            )
        if (shadows := self.condition.shadows[self.box] & ~self.analysed).mean() > _SHADOWED:
            yield Caveat(
                "shadow",
                f"{self._area_mm2(shadows):.2f} mm² lie in a shadow, as of a floater, and were left out. If that is "
                "retina without flow, include it with --region.",
            )
        if area := self._area_mm2(self.condition.doubtful[self.box] & self.analysed):
            yield Caveat(
                "dark_area",
                f"{area:.2f} mm² are dark, and no large vessel shows whether from a shadow. They count as retina "
                "without flow. If a floater is the cause, leave them out with --exclude.",
            )

    def _area_mm2(self, mask: Array) -> float:
        return np.count_nonzero(mask) * math.prod(self.pixel_um) / 1e6


def faz_caveats(faz: Faz | None, analysed: Array) -> Iterator[Caveat]:
    if faz is None:
        text = "No closed FAZ was found near the scan's centre, so the ETDRS grid is centred on the scan."
        yield Caveat("no_faz", text, _OF_THE_FAZ)
    elif (hidden := 1 - analysed[faz.mask].mean()) > _MOST_FAZ_LEFT_OUT:
        text = f"{hidden:.0%} of the FAZ lies outside the measured region, so its measures are left empty."
        yield Caveat("uncertain_faz", text, _OF_THE_FAZ)
    elif faz.doubt:
        text = f"The FAZ's measures are left empty, since {faz.doubt}. Correct faz_mask.png and give it with --faz."
        yield Caveat("uncertain_faz", text, _OF_THE_FAZ)
