"""Scanner models to tune on. No training scan comes from them, but they guided the simulator's ranges."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from octa_rt.core.arrays import Array
from octa_rt.simulate.drawing import Drawing
from octa_rt.simulate.fields import normal_field


def alder(drawing: Drawing, rng: Generator) -> Array:
    """A phenomenological angiogram after Wittmann et al. (MICCAI 2024), stored linearly in 8 bits.

    Narrow vessels dim as they turn along the beam. Exponential tails hang from the lower walls, longer and
    stronger under wide vessels. Gamma grain and a Gaussian blur follow, then Beer-Lambert decay and noise.
    """
    radius, level = _radius_and_level(drawing)
    wide = (radius / 15).clip(0, 1)
    segment = drawing.network.segment_of_edge()
    gain = _paint(drawing, rng.uniform(0.55, 1, len(segment))[segment])
    signal = (gain + (1 - gain) * wide) * (1 - 0.88 * (1 - 0.7 * wide) * (1 - level)) * drawing.mask
    start, keep = 0.5 + 0.2 * wide, np.exp(-drawing.spacing_um[0] / (12 + 48 * wide))
    tail, decay = np.zeros((2, *signal.shape[1:]), np.float32)
    for z, lumen in enumerate(drawing.mask):
        tail *= decay
        fed = lumen & (start[z] * signal[z] >= tail)
        signal[z] = np.maximum(signal[z], tail)
        tail, decay = np.where(fed, start[z] * signal[z], tail), np.where(fed, keep[z], decay)
    shape = 0.25 * float(np.prod(drawing.spacing_um))
    grain = rng.standard_gamma(shape, signal.shape, np.float32) / shape
    scan = _blur((signal + 0.11) * grain, drawing, 1.5, 1.3) * np.exp(-_depth(drawing) / 330)
    scan += 0.03 * np.abs(rng.standard_normal(scan.shape, np.float32))
    return np.asarray(np.rint(255 * (scan / np.quantile(scan, 0.999)).clip(0, 1)), np.uint8)


def birch(drawing: Drawing, rng: Generator) -> Array:
    """The standard deviation of the amplitude over six repeats of a coherent field, stored as floats.

    Red cells scatter from points of random phase, new in each repeat, sparse in capillaries and near
    walls. They lie along the flow and so reflect less in steep vessels. Tissue is a fixed speckle field whose
    phase is shaken by the cells above it, which makes the tails. The detector adds complex Gaussian noise.
    """
    mask, (radius, level) = drawing.mask, _radius_and_level(drawing)
    dz, voxel = drawing.spacing_um[0], float(np.prod(drawing.spacing_um))
    segment = drawing.network.segment_of_edge()
    haematocrit = np.maximum(_paint(drawing, rng.uniform(0.12, 0.35, len(segment))[segment]), radius / 25)
    packing = haematocrit.clip(0, 0.45) * (0.4 - drawing.wall_um / 2).clip(0, 1) * mask
    rate, echo = packing[mask] * voxel / 9, (0.3 + 0.7 * level[mask]) * (14 / voxel) ** 0.5
    light = np.exp(-_depth(drawing) / 300 - np.cumsum(packing, 0) * dz / 60)
    light /= np.sqrt(1 + ((_depth(drawing) - 110) / 150) ** 2)
    shake = np.sqrt(0.02 + 14 * _behind(packing, dz, 25.0))
    tissue = 0.17 * _speckle(mask.shape, rng) * np.exp(0.3 * _texture(drawing, 6.0, rng)) * ~mask
    impulse = np.pad(np.ones((1, 1, 1)), 8)
    unit = float(np.linalg.norm(_blur(impulse, drawing, 1.8, 1.7)))
    repeats = []
    for _ in range(6):
        phase = shake * _texture(drawing, 1.5, rng)
        field = tissue * (np.cos(phase) + 1j * np.sin(phase))
        field[mask] = np.sqrt(rng.poisson(rate)) * echo * np.exp(2j * np.pi * rng.random(len(rate)))
        field = _blur(field, drawing, 1.8, 1.7) * light / unit
        repeats.append(np.abs(field + 0.015 * _speckle(mask.shape, rng)))
    return np.asarray(np.std(repeats, axis=0), np.float32)


def cedar(drawing: Drawing, rng: Generator) -> Array:
    """The mean power of six complex differences, stored in 16 bits over a window of 45 dB.

    Tissue has a bright pia, layers and dark cell bodies. Blood decorrelates fully, tissue slightly, and more
    so under blood and in B-scans hit by bulk motion. Blood casts shadows. A Gaussian beam widens and dims
    away from its focus, sensitivity rolls off with depth, and the corners are vignetted.
    """
    mask, (radius, level), depth = drawing.mask, _radius_and_level(drawing), _depth(drawing)
    dz, (_, rows, columns) = drawing.spacing_um[0], mask.shape
    blood = mask.astype(np.float32)
    layers = 1 + 3 * np.exp(-depth / 7) - 0.4 / (1 + np.exp((120 - depth) / 15))
    somata = (_texture(drawing, 4.0, rng) > 1.5) & (depth > 90)
    tissue = 0.4 * layers * np.exp(0.25 * _texture(drawing, 15.0, rng)) * (1 - 0.7 * somata) * ~mask
    flow = blood * (0.12 + 0.88 * level**2 + radius / 40) * np.exp(0.45 * _texture(drawing, 4.0, rng))
    jolts = (0.1 * rng.exponential(size=(rows, 1)) * (rng.random((rows, 1)) < 0.05)).astype(np.float32)
    power = flow + tissue * (1 - np.exp(-0.04 - jolts - 2 * _behind(blood, dz, 35.0)))
    widening = np.sqrt(1 + ((depth - rng.uniform(70, 130)) / 90) ** 2)
    power = ndimage.gaussian_filter1d(power, 2.0 / dz, axis=0)
    for z, width in enumerate(widening.ravel()):
        power[z] = ndimage.gaussian_filter(power[z], 1.2 * width / np.array(drawing.spacing_um[1:]))
    shadow = np.exp(-_blur(np.cumsum(blood, 0) * dz / 45, drawing, 0.0, 3.0))
    vignette = 1 - 0.2 * (np.linspace(-1, 1, rows)[:, None] ** 2 + np.linspace(-1, 1, columns) ** 2)
    power *= shadow * vignette * np.exp(-depth / 220 - (depth / 500) ** 2) / widening
    grain = sum(_texture(drawing, 1.0, rng) ** 2 for _ in range(12)) / 12
    noise = 0.003 * rng.standard_gamma(6, mask.shape, np.float32) / 6
    decibels = 10 * np.log10(power * grain + noise)
    return np.asarray(np.rint(65535 * ((decibels + 33) / 45).clip(0, 1)), np.uint16)


def _beam_sine(drawing: Drawing) -> Array:
    """For each edge, the sine of its angle to the beam."""
    network = drawing.network
    return np.asarray(np.linalg.norm(network.edge_vectors_um[:, 1:], axis=1) / network.edge_lengths_um)


def _on_lumen(drawing: Drawing, per_edge: Array) -> Array:
    return np.where(drawing.mask, per_edge.astype(np.float32)[drawing.edge], np.float32(0))


def interferometric(drawing: Drawing, rng: Generator) -> Array:
    """The mean difference between repeats of a complex field, in which blood changes and tissue does not."""
    frames = changing_fields(drawing, rng, 5)
    return np.asarray(sum(np.hypot(*(a - b)) for a, b in pairwise(frames)), np.float32)


def changing_fields(drawing: Drawing, rng: Generator, repeats: int) -> list[Array]:
    """For each repeat, the real and imaginary (z, y, x) parts of what changes in the field.

    Speckle comes from interference. Tails come from the phase that light picks up in the blood above,
    and fade as a power of the distance.
    """
    shape, spacing = drawing.edge.shape, np.array(drawing.spacing_um)
    along_beam = 0.15 + 0.85 * np.maximum(_beam_sine(drawing) ** 2, (drawing.edge_radii_um / 12).clip(max=1))
    blood = _on_lumen(drawing, along_beam)
    disturbed, source, distance = np.zeros(shape, np.float32), np.zeros(shape[1:]), np.zeros(shape[1:])
    for z, lumen in enumerate(drawing.mask):
        source = np.where(lumen, source / (1 + distance / 12) ** 2 + blood[z] * spacing[0], source)
        distance = np.where(lumen, 0, distance + spacing[0])
        disturbed[z] = np.where(lumen, 0, 0.45 * -np.expm1(-source / 6) / (1 + distance / (12 + source)) ** 2)
    depth = (np.arange(shape[0]) * spacing[0]).astype(np.float32)[:, None, None]
    amplitude = np.sqrt((blood + disturbed + 0.015) * np.exp(-depth / 250))
    spread = np.array([1.6, 2.1, 2.1]) / spacing
    gain = np.prod([np.linalg.norm(ndimage.gaussian_filter1d(np.eye(41)[20], sigma)) for sigma in spread])

    def frame() -> Array:
        parts = (
            ndimage.gaussian_filter(amplitude * rng.standard_normal(shape, np.float32), spread) for _ in "ri"
        )
        return np.stack(
            [part / np.float32(gain) + 0.05 * rng.standard_normal(shape, np.float32) for part in parts]
        )

    return [frame() for _ in range(repeats)]


def decorrelation(drawing: Drawing, rng: Generator) -> Array:
    """A saturating 8-bit signal with straight-sided tails, whole pieces of capillary missing, a box-shaped
    blur and Rician noise."""
    shape, spacing = drawing.edge.shape, np.array(drawing.spacing_um)
    radii = drawing.edge_radii_um
    speed = (0.2 + 0.8 * _beam_sine(drawing)) * np.sqrt(radii / 3) * rng.uniform(0.7, 1.3, len(radii))
    speed[(rng.random(len(radii)) < 0.06) & (radii < 4.5)] *= 0.3
    signal, reach = _on_lumen(drawing, speed), _on_lumen(drawing, 25 + 5 * radii)
    tail, fall = np.zeros(shape[1:], np.float32), np.zeros(shape[1:], np.float32)
    for z in range(shape[0]):
        stronger = 0.55 * signal[z] > tail
        tail = np.where(stronger, 0.55 * signal[z], (tail - fall).clip(0))
        fall = np.where(stronger, tail * spacing[0] / reach[z].clip(1), fall)
        signal[z] = np.maximum(signal[z], tail)
    for axis, width in enumerate(4.5 / spacing):
        signal = ndimage.convolve1d(
            signal, (width / 2 + 0.5 - np.abs(np.arange(-3, 4))).clip(0, 1) / width, axis
        )
    signal = 0.08 - np.expm1(-signal)
    noise = [(0.07 + 0.16 * signal) * normal_field(rng, shape, 0.7 / spacing) for _ in "ri"]
    return np.asarray(np.rint(170 * np.hypot(signal + noise[0], noise[1])).clip(1, 255), np.uint8)


SCANNERS: dict[str, Callable[[Drawing, Generator], Array]] = {
    scanner.__name__: scanner for scanner in (interferometric, decorrelation, alder, birch, cedar)
}


def _paint(drawing: Drawing, per_edge: Array) -> Array:
    """Each voxel gets its edge's value. Edge -1, far from any vessel, picks the appended zero."""
    return np.asarray(np.append(per_edge, 0).astype(np.float32)[drawing.edge])


def _radius_and_level(drawing: Drawing) -> tuple[Array, Array]:
    """The radius in µm and the sine of the angle between vessel and beam, for each voxel."""
    network = drawing.network
    sine = np.linalg.norm(network.edge_vectors_um[:, 1:], axis=1) / network.edge_lengths_um.clip(1e-9)
    return _paint(drawing, drawing.edge_radii_um), _paint(drawing, sine)


def _depth(drawing: Drawing) -> Array:
    return np.arange(len(drawing.edge), dtype=np.float32)[:, None, None] * drawing.spacing_um[0]


def _blur(volume: Array, drawing: Drawing, axial_um: float, lateral_um: float) -> Array:
    sigma = np.array([axial_um, lateral_um, lateral_um]) / drawing.spacing_um
    return np.asarray(ndimage.gaussian_filter(volume, sigma, truncate=3))


def _texture(drawing: Drawing, sigma_um: float, rng: Generator) -> Array:
    """Smooth Gaussian noise of unit variance."""
    noise = rng.standard_normal(drawing.edge.shape, np.float32)
    noise = ndimage.gaussian_filter(noise, sigma_um / np.array(drawing.spacing_um), mode="wrap", truncate=3)
    return np.asarray(noise / noise.std())


def _speckle(shape: tuple[int, ...], rng: Generator) -> Array:
    """White complex Gaussian noise of unit power."""
    return np.asarray(rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0] * 0.5**0.5)


def _behind(blood: Array, dz: float, memory_um: float) -> Array:
    """The share of blood above each voxel, weighted exponentially by its distance."""
    above, keep = np.zeros_like(blood), float(np.exp(-dz / memory_um))
    for z in range(1, len(blood)):
        above[z] = keep * above[z - 1] + (1 - keep) * blood[z - 1]
    return above
