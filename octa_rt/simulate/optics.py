"""What a scanner and its processing do to the picture of a vessel network."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.random import Generator

from octa_rt.core.arrays import Array

Encoding = Literal["linear", "uint16", "uint8", "decibels", "log8"]


@dataclass(frozen=True)
class Optics:
    """The defaults are a typical 1300 nm scanner with a 10× lens. Signals are shares of a lumen's."""

    # Blood
    along_beam: float = 0.25
    """The signal left in a capillary that runs along the beam."""
    angle_power: float = 1.0
    """The signal follows the sine of the angle to the beam, to this power."""
    angle_radius_um: float = 8.0
    """Vessels much wider than this lose no signal by their angle."""
    flow_spread: float = 0.25
    """The standard deviation of the logarithm of the segments' signals."""
    calibre_power: float = 0.2
    """The signal grows with the radius to this power."""
    dropouts: float = 0.08
    """The share of the capillaries' length that holds no red cell."""
    dropout_signal: float = 0.3
    dropout_length_um: float = 6.0
    red_cells: float = 0.0
    """The standard deviation of the logarithm of a capillary's signal from one red cell to the next."""
    wall_signal: float = 0.8
    """The signal at the wall, against 1 on the axis."""
    hourglass: float = 0.0
    """The dimming at the sides of large vessels, where flat red cells turn their edge to the beam."""
    blood_length_um: float = 250.0
    """The path through blood that dims all below it by 1/e, and so casts shadows."""

    # Tails
    tail_strength: float = 0.5
    tail_length_um: float = 20.0
    """Where a capillary's tail has fallen by 1/e."""
    tail_growth: float = 0.6
    """The length grows with the radius to this power."""
    tail_buildup_um: float = 0.0
    """The path through blood over which a tail gathers its strength. At 0 any wall gives it all."""
    tail_in_lumen: float = 0.0
    """The share of the tails from above that adds to a lumen's own signal."""
    slow_tail: float = 0.0
    """The share of a tail that falls four times more slowly."""
    tail_shoulder: float = 0.0
    """How far a tail holds its strength before it starts to fall. At 0 it is an exponential."""
    tail_texture: float = 0.3
    """How much tails follow the reflectivity of the tissue that they cross."""

    # Tissue and what lies above it
    tissue_signal: float = 0.12
    tissue_texture: float = 0.15
    texture_size_um: float = 8.0
    attenuation_length_um: float = 450.0
    surface_signal: float = 0.0
    glass_signal: float = 0.0
    glass_height_um: float = 25.0

    # Beam
    axial_blur_um: float = 1.2
    """The standard deviation of the point spread function in depth."""
    lateral_blur_um: float = 1.5
    ovality: float = 1.0
    """The blur along y over that along x, which is `lateral_blur_um`."""
    blurred_power: float = 1.0
    """Blur and speckle act on this power of the signal: 2 for an amplitude, whose intensities add up."""
    focus_um: float = 200.0
    rayleigh_length_um: float = 500.0
    vignetting: float = 0.1
    haze: float = 0.0
    """The share of the light that scattering spreads over `haze_um`."""
    haze_um: float = 10.0

    # Noise
    repeats: float = 4.0
    """The shape of the speckle's gamma distribution: the number of independent frames averaged."""
    grain_um: tuple[float, float, float] = (0.9, 1.0, 1.0)
    speckle_before_blur: bool = False
    tissue_speckle: float = 0.0
    """The contrast of a speckle, as coarse as the blur, that stands still in tissue and tails over all repeats."""
    noise_floor: float = 0.025
    read_noise: float = 0.0
    """Gaussian noise that is added last, and folded or clipped at zero."""
    stripes: float = 0.02
    """The share of B-scans in which the tissue moved."""
    stripe_signal: float = 0.15
    flicker: float = 0.02
    """The standard deviation of each B-scan's gain."""

    # Processing and storage
    saturation: float = 0.0
    """How soon the signal levels off, as decorrelation does. It brings tails closer to lumens."""
    gamma: float = 1.0
    """The power of the signal that is stored, as after a display curve."""
    encoding: Encoding = "linear"

    @property
    def blur_um(self) -> Array:
        """The (z, y, x) standard deviations of the point spread function, in focus."""
        return np.array([self.axial_blur_um, self.lateral_blur_um * self.ovality, self.lateral_blur_um])


def random_optics(rng: Generator) -> Optics:
    """A scanner drawn from wide ranges. One in seven has no tails, like a fluorescence microscope."""

    def spread(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def sometimes(chance: float, low: float, high: float, otherwise: float = 0.0) -> float:
        return rng.uniform(low, high) if rng.random() < chance else otherwise

    blur, grain = spread(0.7, 2.9), sometimes(0.72, 0.3, 1.0)
    axial_blur = float(np.clip(blur * spread(0.55, 1.8), 0.5, 3.4))
    power, before_blur, still = (
        sometimes(0.42, 1.8, 2.1, 1.0),
        rng.random() < 0.33,
        sometimes(0.12, 0.25, 0.6),
    )
    repeats = spread(0.6, 5) if before_blur else spread(4.0 if still else 1.3, 30)
    if power > 1:  # An amplitude. Where its speckle comes from interference, that is as coarse as the blur.
        grain, before_blur, still = sometimes(0.65, 0.9, 1.1, grain), False, sometimes(0.4, 0.25, 0.6)
        repeats = spread(1.5 if still else 0.8, 8)
    encodings: list[Encoding] = ["linear", "uint16", "uint8", "decibels", "log8"]
    optics = Optics(
        along_beam=sometimes(0.8, 0.08, 0.6, 1.0),
        angle_power=spread(0.6, 2.2),
        angle_radius_um=spread(5, 60),
        flow_spread=rng.uniform(0, 0.4),
        calibre_power=sometimes(0.6, -0.05, 0.5),
        dropouts=sometimes(0.7, 0.02, 0.25),
        dropout_signal=rng.uniform(0.05, 0.6),
        dropout_length_um=spread(3, 12),
        red_cells=sometimes(0.3, 0.2, 0.8),
        wall_signal=sometimes(0.5, 0.35, 1.1, 1.0),
        hourglass=sometimes(0.2, 0.1, 0.6),
        blood_length_um=spread(60, 600) if rng.random() < 0.55 else 1e6,
        tail_strength=rng.triangular(0.15, 0.65, 1.0),
        tail_length_um=spread(9, 60),
        tail_growth=sometimes(0.75, 0.2, 0.9),
        tail_buildup_um=spread(1.5, 15) if rng.random() < 0.5 else 0.0,
        tail_in_lumen=sometimes(0.4, 0.3, 1.0),
        slow_tail=sometimes(0.3, 0.1, 0.4),
        tail_shoulder=sometimes(0.3, 0.2, 1.0),
        tail_texture=sometimes(0.5, 0.3, 1.5),
        tissue_signal=spread(0.03, 0.35),
        tissue_texture=sometimes(0.75, 0.03, 0.35),
        texture_size_um=spread(3, 30),
        attenuation_length_um=spread(150, 1500),
        surface_signal=sometimes(0.25, 0.1, 0.8),
        glass_signal=sometimes(0.35, 0.3, 3.0),
        glass_height_um=rng.uniform(6, 50),
        axial_blur_um=axial_blur,
        lateral_blur_um=blur,
        ovality=sometimes(0.15, 0.7, 1.4, 1.0),
        blurred_power=power,
        focus_um=rng.uniform(0, 300),
        rayleigh_length_um=spread(130, 1500),
        vignetting=sometimes(0.5, 0, 0.45),
        haze=sometimes(0.15, 0.05, 0.3),
        haze_um=spread(4, 12),
        saturation=sometimes(0.35, 0.3, 2.2),
        repeats=repeats,
        grain_um=(grain * axial_blur, grain * blur * (rng.random() < 0.8), grain * blur),
        speckle_before_blur=before_blur,
        tissue_speckle=still,
        noise_floor=spread(0.008, 0.16),
        read_noise=spread(0.01, 0.13) if rng.random() < 0.4 else 0.0,
        stripes=sometimes(0.5, 0.01, 0.08),
        stripe_signal=spread(0.05, 0.6),
        flicker=sometimes(0.4, 0.01, 0.12),
        gamma=spread(0.45, 2.1) if rng.random() < 0.2 else 1.0,
        encoding=encodings[rng.choice(5, p=[0.6, 0.1, 0.12, 0.06, 0.12])],
    )
    if rng.random() >= 1 / 7:
        return optics
    return replace(
        optics,
        tail_strength=0.0,
        along_beam=max(optics.along_beam, rng.uniform(0.3, 1.5)),
        blood_length_um=spread(15, 150),
        tissue_signal=spread(0.01, 0.2),
        noise_floor=spread(0.003, 0.05),
        attenuation_length_um=spread(50, 600),
        axial_blur_um=spread(1, 5),
        lateral_blur_um=spread(0.5, 2),
        vignetting=rng.uniform(0.1, 0.7),
        haze=sometimes(0.6, 0.05, 0.4),
        repeats=spread(5, 100),
        tissue_speckle=0.0,
        blurred_power=1.0,
        read_noise=0.2 * optics.read_noise,
    )
