"""Every choice that can change a result. The summary records them all."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from octa_rt.core.errors import InputError

Roi = tuple[tuple[int | None, int | None], ...]

_RESOLUTIONS_UM = (0.1, 50.0)
"""Light resolves nothing finer, and no scanner that shows capillaries is coarser. Other values are in mm or nm."""


@dataclass(frozen=True)
class Settings:
    """`analyze`, `Pipeline.run` and `extract_graph` take these as keyword arguments."""

    scale: Literal["linear", "log"] | None = None
    """Whether the scan's values are linear or already logarithmic. None tells it from the values."""

    check_orientation: bool = True
    """Refuse a cortex scan whose tails show that it is upside down, or that depth is on another axis."""

    refractive_index: float | None = None
    """Divides the depth spacing, for scanners that state it in air."""

    resolution_um: tuple[float, ...] | None = None
    """The scanner's blur in tissue, as (z, y, x) full widths at half maximum. None estimates it from the scan."""

    roi: Roi | None = None
    """The (start, stop) voxels along z, y and x of the part to analyse. None is an open end."""

    close_mask: bool = False
    """Close a mask given to `extract_graph` with a 3×3×3 cube."""

    min_component_voxels: int = 0
    """Drop smaller components from a mask given to `extract_graph`."""

    prune_radii: float = 1.5
    """Spurs and loops within this many local radii come from a rough wall, and are pruned. 0 keeps them."""

    min_branch_um: float = 0.0
    """Also prune every free branch that is shorter than this."""

    prune_by_fit: bool = True
    """Prune dim segments whose sections in the image are not Gaussian."""

    bridge_gap_um: float = 0.0
    """Bridge gaps of up to this length from dead ends. 0 bridges none."""

    order_from: Literal["surface", "penetrating"] = "surface"
    """Which vessels have branching order 1, unless `order_points_um` is given."""

    surface_depth_um: float | None = None
    """Segments down to this mean depth are surface vessels. None takes the network's top layer."""

    order_points_um: tuple[tuple[float, ...], ...] | None = None
    """(z, y, x) points. The segments nearest to them have branching order 1."""

    depth_bin_um: float = 50.0
    """The thickness of the layers for which densities are given by depth."""

    def __post_init__(self) -> None:
        self._check_choice("scale", None, "linear", "log")
        self._check_choice("order_from", "surface", "penetrating")
        self._check_choice("check_orientation", False, True)
        self._check_choice("close_mask", False, True)
        self._check_choice("prune_by_fit", False, True)
        self._check_number("min_component_voxels", 0, math.inf)
        self._check_number("prune_radii", 0, 10)
        self._check_number("min_branch_um", 0, math.inf)
        self._check_number("bridge_gap_um", 0, 200)
        self._check_number("depth_bin_um", 1, math.inf)
        if self.surface_depth_um is not None:
            self._check_number("surface_depth_um", 0, math.inf)
        if self.resolution_um is not None:
            object.__setattr__(self, "resolution_um", self._checked_resolution())
        if self.order_points_um is not None:
            object.__setattr__(self, "order_points_um", self._checked_points())

    def _check_choice(self, name: str, *choices: object) -> None:
        if (value := getattr(self, name)) not in choices:
            raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")

    def _check_number(self, name: str, least: float, most: float) -> None:
        value = getattr(self, name)
        if not (isinstance(value, Real) and math.isfinite(value) and least <= float(value) <= most):
            allowed = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
            raise InputError(f"{name} must be a number {allowed}, not {value!r}.")

    def _checked_resolution(self) -> tuple[float, ...]:
        given, (least, most) = self.resolution_um, _RESOLUTIONS_UM
        try:
            widths = tuple(map(float, () if given is None or isinstance(given, str) else given))
        except (TypeError, ValueError):
            widths = ()
        if len(widths) != 3 or not all(least <= width <= most for width in widths):
            raise InputError(
                f"The resolution must be three numbers from {least:g} to {most:g}, not {given!r}. Give the blur's "
                "full width at half maximum in µm, along z, y and x."
            )
        return widths

    def _checked_points(self) -> tuple[tuple[float, ...], ...]:
        given = self.order_points_um
        try:
            points = tuple((float(z), float(y), float(x)) for z, y, x in (() if given is None else given))
        except (TypeError, ValueError):
            points = ()
        if not points or not all(math.isfinite(sum(point)) for point in points):
            raise InputError(f"order_points_um must be a list of (z, y, x) points in µm, not {given!r}.")
        return points
