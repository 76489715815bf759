"""What a real scan holds besides well-lit tissue: glass, a window's rim, shadows, empty depth, bad B-scans."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from octa_rt.core.arrays import Array, Spacing

_GLASS_SIGMA_UM = 1.5
"""A reflection's thickness before the scanner's blur."""
_GLASS_PITCH_UM = (14.0, 32.0)
"""The range of distances between reflections."""
_RIM_UM = 3.0
"""The width over which light fades at the edge of a window or a shadow."""
_SHADOW_LIGHT = 0.02
"""The share of the light that is left in a deep shadow."""


@dataclass(frozen=True)
class Framing:
    """The defaults add nothing. Signals are shares of a lumen's."""

    sag_um: float = 0.0
    """How much deeper the surface lies at the corners than at the centre. Negative for a bowl."""
    tissue_um: float = np.inf
    """The tissue's thickness. Below it there is only noise."""
    glass_lines: int = 0
    """The number of tilted, curved reflections above the tissue."""
    glass_signal: float = 2.0
    glass_gap_um: float = 15.0
    """The least distance from the lowest reflection to the tissue. At 0 they touch."""
    window: float = np.inf
    """The diameter of a round window, as a share of the field's width."""
    corner_light: float = 1.0
    """The share of the centre's light that reaches the corners."""
    focus_band_um: float = np.inf
    """The thickness of the band around `Optics.focus_um` in which the signal is over half of its peak."""
    shadows: int = 0
    """The number of round, deep shadows, such as those of bubbles or clots."""
    shadow_um: float = 70.0
    """Their diameter."""
    bright_bscans: float = 0.0
    """The share of B-scans that are bright at every depth."""
    bright_signal: float = 0.3
    blank_bscans: float = 0.0
    """The share of B-scans that hold only noise. They come in runs of three."""
    stroke_um: float = 0.0
    """The diameter of a column of tissue, at the field's centre, in which no blood flows."""


@dataclass(frozen=True)
class Frame:
    """A `Framing` laid over one scan. Depths count from the first voxel."""

    framing: Framing
    step_um: float
    surface_um: Array
    """(y, x)"""
    glass_um: Array
    """(line, y, x)"""
    light: Array
    """(y, x) share of the light that reaches the tissue."""
    motion: Array
    """(y, 1) signal that is added at every depth."""
    focus_um: float

    def tissue_light(self, z: int) -> Array:
        """The (y, x) share of the tissue's signal that is left at one depth."""
        depth = z * self.step_um - self.surface_um
        defocus = 2 * (z * self.step_um - self.focus_um) / self.framing.focus_band_um
        return np.asarray(self.light * (depth < self.framing.tissue_um) / (1 + defocus**2), np.float32)

    def glass(self, z: int) -> Array:
        """The (y, x) signal of the reflections at one depth."""
        sigma = max(_GLASS_SIGMA_UM, self.step_um / 2)
        distances = ((z * self.step_um - self.glass_um) / sigma).clip(-8, 8)
        return np.asarray(self.framing.glass_signal * np.exp(-0.5 * distances**2).sum(0), np.float32)


def lay_frame(
    framing: Framing, surface_um: Array, spacing_um: Spacing, focus_um: float, rng: Generator
) -> Frame:
    """Place the glass, the shadows and the bad B-scans at random. `focus_um` counts from the mean surface."""
    ny, nx = surface_um.shape
    y, x = (
        (np.arange(ny)[:, None] - (ny - 1) / 2) * spacing_um[1],
        (np.arange(nx) - (nx - 1) / 2) * spacing_um[2],
    )
    height, width = ny * spacing_um[1], nx * spacing_um[2]
    to_corner = np.hypot(y, x) / np.hypot(height / 2, width / 2)

    def disc(distance_um: Array, diameter_um: float) -> Array:
        return np.asarray((0.5 + (diameter_um / 2 - distance_um) / _RIM_UM).clip(0, 1))

    light = framing.corner_light ** (to_corner**2) * disc(np.hypot(y, x), framing.window * min(height, width))
    for at_y, at_x in rng.uniform(-0.4, 0.4, (framing.shadows, 2)) * (height, width):
        light *= 1 - (1 - _SHADOW_LIGHT) * disc(np.hypot(y - at_y, x - at_x), framing.shadow_um)
    for start in rng.choice(ny, round(framing.blank_bscans * ny / 3), replace=False):
        light[start : start + 3] = 0

    lines, below, gap = np.empty((framing.glass_lines, ny, nx)), surface_um, framing.glass_gap_um
    for line in lines:
        line[:] = rng.normal(0, 0.04) * y + rng.normal(0, 0.04) * x + rng.normal(0, 8) * to_corner**2
        line += (below - line).min() - gap
        below, gap = line, rng.uniform(*_GLASS_PITCH_UM)
    motion = (rng.random((ny, 1)) < framing.bright_bscans) * rng.uniform(0.5, 1.5, (ny, 1))
    focus_um += float(surface_um.mean())
    return Frame(framing, spacing_um[0], surface_um, lines, light, framing.bright_signal * motion, focus_um)
