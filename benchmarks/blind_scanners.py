"""Scanner models written without sight of the training simulator. Never train or tune on them."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator
from scipy import fft, ndimage

from octa_rt.core.arrays import Array
from octa_rt.simulate.drawing import Drawing


def _sigmas(drawing: Drawing, blur_um: float, axial_ratio: float) -> Array:
    """Return the (z, y, x) standard deviations of the intensity point spread, in voxels."""
    return np.asarray(blur_um / 2.355 * np.array([axial_ratio, 1, 1]) / drawing.spacing_um)


def _blur(volume: Array, sigmas: Array) -> Array:
    """Spread a volume of scattered power by the intensity point spread."""
    return np.asarray(ndimage.gaussian_filter(volume, sigmas, truncate=3))


def _speckle(shape: tuple[int, ...], sigmas: Array, rng: Generator) -> Array:
    """Return a periodic complex Gaussian field of unit power, with the grain that the point spread gives."""
    field = rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]
    for frequency, sigma in zip(np.ix_(*map(np.fft.fftfreq, shape)), sigmas, strict=True):
        pupil = np.exp(-((2 * np.pi * sigma * frequency) ** 2))
        field *= (pupil / np.sqrt(2 * np.mean(pupil**2))).astype(np.float32)
    return np.asarray(fft.ifftn(field, norm="ortho", overwrite_x=True))


def _repeats(field: Array, count: int, rng: Generator) -> Iterator[Array]:
    """Yield, depth by depth, `count` locally independent copies of a periodic field, made by rolling it."""
    offsets = rng.integers(field.shape, size=(count, 3))
    for z in range(len(field)):
        yield np.stack([np.roll(field[z - dz], (dy, dx), (0, 1)) for dz, dy, dx in offsets])


def _texture(drawing: Drawing, sizes_um: tuple[float, float, float], rng: Generator) -> Array:
    """Return a smooth random volume of about unit variance, with features of the given (z, y, x) sizes."""
    spans = zip(drawing.edge.shape, drawing.spacing_um, sizes_um, strict=True)
    places = [np.arange(n) * step / size + rng.random() for n, step, size in spans]
    volume = rng.standard_normal([int(place[-1]) + 2 for place in places], np.float32)
    for axis in (2, 1, 0):
        low, part = places[axis].astype(int), (places[axis] % 1).astype(np.float32)
        part = (part * part * (3 - 2 * part)).reshape(-1, *[1] * (2 - axis))
        volume = volume.take(low, axis) * (1 - part) + volume.take(low + 1, axis) * part
    return np.asarray(1.5 * volume)


def _blood(drawing: Drawing, upright: float, spread: float, rng: Generator) -> tuple[Array, Array]:
    """Return each voxel's share of blood, and the power that its moving cells scatter back.

    Cells align with the flow, so a vessel along the beam returns only the share `upright`. The flux differs
    between capillaries by the log-normal `spread`, and the plasma sleeve at the wall is dimmer than the core.
    """
    network, near = drawing.network, drawing.edge >= 0
    edge, wall, radii = drawing.edge[near], drawing.wall_um[near], drawing.edge_radii_um
    steep = (network.edge_vectors_um[:, 0] / np.maximum(network.edge_lengths_um, 1e-6)) ** 2
    flux = rng.normal(0, spread, len(radii)).clip(-2 * spread, 2 * spread)[network.segment_of_edge()]
    gain = (
        np.exp(flux * 3 / np.maximum(radii, 3))
        * (1 - (1 - upright) * steep)
        * (radii / 3).clip(0.6, 2) ** 0.5
    )
    share, power = np.zeros(near.shape, np.float32), np.zeros(near.shape, np.float32)
    share[near] = (0.5 - wall / np.mean(drawing.spacing_um)).clip(0, 1)
    power[near] = share[near] * gain[edge] * (0.7 - 0.3 * wall).clip(0.7, 1)
    return share, power


def _above(share: Array, step_um: float, reach_um: float) -> Array:
    """Return the µm of blood above each voxel, discounted exponentially with its distance."""
    path, keep = np.zeros_like(share), float(np.exp(-step_um / reach_um))
    for z in range(1, len(share)):
        path[z] = keep * path[z - 1] + step_um * share[z - 1]
    return path


def _light(drawing: Drawing, decay_um: float, focus_um: float, range_um: float) -> Array:
    """Return the (z, 1, 1) share of the power that survives attenuation and the confocal gate."""
    depth = np.arange(len(drawing.edge), dtype=np.float32)[:, None, None] * float(drawing.spacing_um[0])
    return np.asarray(np.exp(-depth / decay_um) / (1 + ((depth - focus_um) / range_um) ** 2))


def elm(drawing: Drawing, rng: Generator, *, blur_um: float = 3.5, signal: float = 1.0) -> Array:
    """Average the magnitudes of three complex differences between B-scans, and store them as linear floats."""
    shape, sigmas = drawing.edge.shape, _sigmas(drawing, blur_um, 1.0)
    share, blood = _blood(drawing, 0.35, 0.3, rng)
    path = _above(share, drawing.spacing_um[0], 35)
    tissue = 0.4 * (1 - share) * np.exp(0.3 * _texture(drawing, (12, 12, 12), rng))
    # Light that has crossed blood changes between repeats, and so does the tissue of a B-scan that moved.
    jolts = (rng.random(shape[1]) < 0.03) * rng.exponential(0.05, shape[1])
    residue = np.asarray(0.025 * rng.lognormal(0, 0.2, shape[1]) + jolts, np.float32)[:, None]
    moving = blood * np.exp(0.25 * _texture(drawing, (7, 7, 7), rng)) + tissue * (residue + path / (path + 7))
    light = signal * _light(drawing, 200, rng.uniform(120, 160), 220) * np.exp(-path / 70)
    amplitude = np.sqrt(_blur(moving * light, sigmas))
    flow, noise = _speckle(shape, sigmas, rng), 0.055 * _speckle(shape, sigmas * [1, 0, 0], rng)
    planes = zip(amplitude, _repeats(flow, 3, rng), _repeats(noise, 3, rng), strict=True)
    return np.asarray([1000 * np.abs(a * f + n).mean(0) for a, f, n in planes], np.float32)


def fir(drawing: Drawing, rng: Generator, *, blur_um: float = 4.5, signal: float = 1.0) -> Array:
    """Take the deviation of the amplitude over six B-scans, and store 32 dB of it as 8-bit grey levels."""
    shape, sigmas = drawing.edge.shape, _sigmas(drawing, blur_um, 1.3)
    share, blood = _blood(drawing, 0.5, 0.4, rng)
    path = _above(share, drawing.spacing_um[0], 60)
    # Cell bodies are dark holes in the neuropil, and the window passes the light unevenly.
    tissue = (1 - share) * (0.5 - 0.5 * (_texture(drawing, (9, 9, 9), rng) - 1).clip(0, 0.7))
    light = signal * _light(drawing, 280, rng.uniform(70, 110), 300) * np.exp(-path / 110)
    light *= np.exp(0.15 * _texture(drawing, (2000, 70, 70), rng))
    # The heartbeat stirs the tissue in bands along the slow axis.
    phase = 2 * np.pi * (np.arange(shape[1]) / rng.uniform(6, 11) + rng.random())
    changed = (0.016 + 0.005 * np.sin(phase)).astype(np.float32)[:, None] + 0.5 * path / (path + 25)
    moving = np.sqrt(_blur((blood + tissue * changed) * light, sigmas))
    field, noise = _speckle(shape, sigmas, rng), 0.06 * _speckle(shape, sigmas * [1, 0, 0], rng)
    still = np.sqrt(_blur(tissue * (1 - changed) * light, sigmas)) * field
    planes = zip(still, moving, _repeats(field, 6, rng), _repeats(noise, 6, rng), strict=True)
    decibels = np.stack([10 * np.log10(np.abs(s + m * f + n).var(0) + 1e-9) for s, m, f, n in planes])
    # Breathing displaces each B-scan along the beam by a fraction of a micrometre.
    drift = 0.5 * np.sin(phase / 7.3) + rng.normal(0, 0.2, shape[1])
    for y, shift in enumerate((drift / drawing.spacing_um[0]).clip(-1, 1)):
        weights = [max(shift, 0), 1 - abs(shift), max(-shift, 0)]
        decibels[:, y] = ndimage.correlate1d(decibels[:, y], weights, axis=0)
    return np.asarray(np.rint((decibels + 36) * (255 / 32)).clip(0, 255), np.uint8)


SCANNERS: dict[str, Callable[[Drawing, Generator], Array]] = {"elm": elm, "fir": fir}
