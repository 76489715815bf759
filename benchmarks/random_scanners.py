"""Scanners of many laws at random, to calibrate the diameters on. Their vessels are all plain to see."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from octa_rt.core.arrays import Array
from octa_rt.measure.scanner_fit import FWHM_PER_SIGMA
from octa_rt.simulate import random_optics, render_scan
from octa_rt.simulate.drawing import Drawing
from octa_rt.simulate.fields import apply_speckle, blur, normal_field
from octa_rt.simulate.render import Encoding, encode

LAWS = ("simulator", "gamma", "other_speckle", "blurred_speckle", "amplitude", "intensity", "decorrelation")
_SHARES = (0.24, 0.2, 0.12, 0.1, 0.2, 0.07, 0.07)
_ENCODINGS: tuple[Encoding, ...] = ("linear", "uint8", "decibels", "log8")


def _signal(drawing: Drawing, rng: Generator) -> Array:
    """Lumens with their tails, in tissue that dims with depth."""
    network, step = drawing.network, drawing.spacing_um[0]
    segment = network.segment_of_edge()
    sine = np.linalg.norm(network.edge_vectors_um[:, 1:], axis=1) / network.edge_lengths_um.clip(1e-9)
    loss = rng.choice([0, rng.uniform(0.5, 0.9)]) * (1 - sine) / (1 + drawing.edge_radii_um / 15)
    gain = (1 - loss) * np.exp(rng.uniform(0, 0.25) * rng.normal(size=len(segment)))[segment]
    signal = drawing.mask * gain.astype(np.float32)[drawing.edge]
    tail, strength, keep = (
        np.zeros_like(signal[0]),
        rng.uniform(0.3, 0.7),
        np.exp(-step / rng.uniform(15, 50)),
    )
    for plane in signal:
        tail = np.maximum(keep * tail, strength * plane)
        np.maximum(plane, tail, out=plane)
    signal += np.exp(rng.uniform(np.log(0.03), np.log(0.3)))
    signal *= np.exp(-step * np.arange(len(signal)) / rng.uniform(200, 1000))[:, None, None]
    return np.asarray(signal)


def random_scan(drawing: Drawing, rng: Generator) -> tuple[str, Array]:
    """The name of a law, and a scan that follows it with a blur of 2 to 6 µm."""
    law, sigma = str(rng.choice(LAWS, p=_SHARES)), rng.uniform(2, 6) / FWHM_PER_SIGMA
    if law == "simulator":
        while (
            not (optics := random_optics(rng)).tail_strength or optics.noise_floor + optics.read_noise > 0.1
        ):
            pass
        axial = optics.axial_blur_um * sigma / optics.lateral_blur_um
        grain = tuple(np.multiply(optics.grain_um, sigma / optics.lateral_blur_um))
        optics = replace(optics, lateral_blur_um=sigma, axial_blur_um=axial, grain_um=grain, glass_signal=0.0)
        return law, render_scan(drawing, replace(optics, repeats=max(optics.repeats, 2.5)), rng)
    scan, sigmas = _signal(drawing, rng), sigma * np.array([rng.uniform(0.7, 1.5), 1, 1]) / drawing.spacing_um
    repeats, grain = rng.uniform(2, 10), sigmas * rng.choice([0, rng.uniform(0.3, 0.7)])
    if law == "blurred_speckle":
        apply_speckle(scan, rng, repeats / 4, np.zeros(3))
        scan = blur(scan, sigmas)
    elif law == "gamma":
        apply_speckle(scan := blur(scan, sigmas), rng, repeats, grain)
    elif law == "other_speckle":  # Log-normal, or a mean of Rayleigh amplitudes.
        normal = normal_field(rng, scan.shape, grain)
        power = rng.choice([0.01, 0.6])
        scan = blur(scan, sigmas) * (1 + power * normal / repeats**0.5 / 1.3).clip(0.01) ** (1 / power)
    else:
        # Light that interferes: the given blur is the field's, and the intensity's is narrower.
        sigmas /= rng.choice([1, 2**0.5])
        scan = blur(scan ** rng.uniform(1, 2), sigmas) + rng.uniform(0, 0.02)
        apply_speckle(scan, rng, repeats, sigmas if rng.random() < 0.75 else grain)
        scan = {"amplitude": np.sqrt(scan), "intensity": scan, "decorrelation": scan / (scan + 0.6)}[law]
    noise = rng.choice([0, rng.uniform(0.01, 0.08)]) * np.quantile(scan[::4, ::4], 0.99)
    scan = np.abs(scan + noise * normal_field(rng, scan.shape, np.zeros(3))).astype(np.float32)
    gamma = float(np.exp(rng.uniform(-0.7, 0.7))) if rng.random() < 0.2 else 1.0
    return law, encode(scan**gamma, _ENCODINGS[rng.choice(4, p=[0.6, 0.15, 0.1, 0.15])])
