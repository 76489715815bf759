"""An angiogram of a drawn network.

The artefacts are those that Wittmann et al. (MICCAI 2024) found a network must see in training: speckle,
tails, and the loss of signal in vessels along the beam.
"""

import numpy as np
from numpy.random import Generator

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.jit import vector_kernel
from octa_rt.simulate.drawing import Drawing
from octa_rt.simulate.fields import apply_speckle, blur, normal_field, smooth_field
from octa_rt.simulate.framing import Frame
from octa_rt.simulate.optics import Encoding, Optics

CAPILLARY_RADIUS_UM = 3.0
_RED_CELL_UM = 2.2
"""The distance over which the signal of single cells changes."""
_STRUCTURAL_FLOOR = 0.01
"""The structural scan's noise, as a share of the reflectance at the tissue's surface."""


def render_scan(
    drawing: Drawing,
    optics: Optics | None = None,
    seed: int | Generator = 0,
    surface_um: Array | float = 0.0,
    frame: Frame | None = None,
) -> Array:
    """The (z, y, x) scan of `drawing`. `surface_um` is the tissue's depth, in all A-lines or in each."""
    rng, optics = np.random.default_rng(seed), optics or Optics()
    shape, spacing = drawing.edge.shape, np.array(drawing.spacing_um)
    surface = np.broadcast_to(surface_um, shape[1:]).astype(np.float32)
    scan = _mean_signal(drawing, optics, rng, surface)
    if frame:
        for z, plane in enumerate(scan):
            plane[:] = plane * frame.tissue_light(z) + frame.glass(z) + frame.motion

    depth = np.arange(shape[0]) * spacing[0] - surface.mean()
    widening = np.hypot(1, (depth - optics.focus_um) / optics.rayleigh_length_um).clip(max=2)
    sigmas = optics.blur_um / spacing
    grain = np.array(optics.grain_um) / spacing
    scan /= widening.astype(np.float32)[:, None, None]
    if optics.haze:
        scan += optics.haze * (blur(scan, optics.haze_um / spacing) - scan)
    if optics.saturation:
        scan = np.expm1(-optics.saturation * scan) / np.float32(np.expm1(-optics.saturation))
    scan += optics.noise_floor
    if optics.speckle_before_blur:
        apply_speckle(scan, rng, optics.repeats, 0.5 * grain)
    power = float(optics.blurred_power)
    scan = blur(scan**power, sigmas, widening)
    if optics.speckle_before_blur:
        scan *= np.exp(0.05 * normal_field(rng, shape, np.zeros(3)))
    else:
        apply_speckle(scan, rng, optics.repeats, grain)
    scan **= 1 / power
    if optics.tissue_speckle:
        still = np.ones_like(scan)
        apply_speckle(still, rng, optics.tissue_speckle**-2, sigmas)
        scan *= still + (1 - still) * blur(drawing.mask.astype(np.float32), sigmas)
    if optics.read_noise:
        scan += optics.read_noise * normal_field(rng, shape, grain * rng.integers(2))
        scan = np.abs(scan) if rng.random() < 0.6 else scan.clip(0)
    scan *= np.exp(optics.flicker * rng.standard_normal((shape[1], 1), np.float32))
    return encode(scan ** float(optics.gamma), optics.encoding)


def tissue_light(frame: Frame, optics: Optics, depths: int) -> Array:
    """The (z, y, x) share of the light that the tissue gets, leaving out the shadows of vessels. 0 outside it."""
    light = np.empty((depths, *frame.surface_um.shape), np.float32)
    for z in range(depths):
        depth = z * frame.step_um - frame.surface_um
        light[z] = (
            frame.tissue_light(z) * (depth >= 0) * np.exp(-depth.clip(0) / optics.attenuation_length_um)
        )
    return light


def render_structure(frame: Frame, optics: Optics, depths: int, spacing_um: Spacing, rng: Generator) -> Array:
    """The linear (z, y, x) structural OCT, which shows tissue and glass whether blood flows or not."""
    scan = tissue_light(frame, optics, depths)
    scan *= np.exp(
        optics.tissue_texture * smooth_field(rng, scan.shape, optics.texture_size_um / np.array(spacing_um))
    )
    for z, plane in enumerate(scan):
        plane += frame.glass(z) + _STRUCTURAL_FLOOR
    scan = blur(scan, optics.blur_um / spacing_um)
    apply_speckle(scan, rng, 2.0, np.divide(optics.grain_um, spacing_um))
    return scan


def encode(scan: Array, encoding: Encoding) -> Array:
    """A linear scan as a scanner might store it."""
    if encoding == "linear":
        return scan
    if encoding == "uint16":
        return np.asarray(np.rint(scan * (60000 / scan.max())), np.uint16)
    if encoding == "uint8":
        return np.asarray(
            np.rint(scan * (255 / np.quantile(scan.ravel()[::7], 0.9995))).clip(0, 255), np.uint8
        )
    decibels = np.asarray(20 * np.log10(scan.clip(1e-4 * scan.mean())), np.float32)
    if encoding == "decibels":
        return decibels
    low, high = np.quantile(decibels.ravel()[::7], [0.005, 0.9999])
    return np.asarray(np.rint((decibels - low) * (255 / (high - low))).clip(0, 255), np.uint8)


def _edge_signals(drawing: Drawing, optics: Optics, rng: Generator) -> Array:
    network, radii = drawing.network, drawing.edge_radii_um
    sine = np.linalg.norm(network.edge_vectors_um[:, 1:], axis=1) / network.edge_lengths_um.clip(1e-9)
    loss = (1 - optics.along_beam) * (1 - sine.clip(0, 1) ** optics.angle_power)
    loss /= 1 + ((radii - CAPILLARY_RADIUS_UM).clip(0) / optics.angle_radius_um) ** 2
    segment = network.segment_of_edge()
    flow = np.exp(optics.flow_spread * rng.normal(size=len(segment)).clip(-2, 2))[segment]
    flow **= np.minimum(1, 5 / radii)
    calibre = (radii.clip(max=15) / CAPILLARY_RADIUS_UM) ** optics.calibre_power
    return np.asarray((1 - loss) * flow * calibre, np.float32)


def _blood_signal(drawing: Drawing, optics: Optics, rng: Generator, near: Array) -> Array:
    """The signal of each voxel at the flat indices `near`, were it full of blood."""
    from scipy.special import ndtri

    edge, network = drawing.edge.ravel()[near], drawing.network
    radius = drawing.edge_radii_um[edge]
    off_axis = (1 + drawing.wall_um.ravel()[near] / radius).clip(0, 1)
    signal = _edge_signals(drawing, optics, rng)[edge] * (1 + (optics.wall_signal - 1) * off_axis**2)
    places = np.column_stack(np.unravel_index(near, drawing.edge.shape)) * drawing.spacing_um
    if optics.dropouts:
        waves = rng.normal(0, 1.3 / optics.dropout_length_um, (3, 8))
        cells = np.cos((places @ waves + rng.uniform(0, 2 * np.pi, 8)).astype(np.float32)).sum(1) / 2
        empty = (0.5 + 2 * (ndtri(optics.dropouts) - cells)).clip(0, 1) * ((7 - radius) / 3).clip(0, 1)
        signal *= 1 - (1 - optics.dropout_signal) * empty
    if optics.red_cells:
        waves = rng.normal(0, 1 / _RED_CELL_UM, (3, 18))
        cells = np.cos((places @ waves + rng.uniform(0, 2 * np.pi, 18)).astype(np.float32)).sum(1) / 3
        spread = optics.red_cells * np.minimum(1, CAPILLARY_RADIUS_UM / radius) ** 0.5
        signal *= np.exp(spread * cells - spread**2 / 2)
    if optics.hourglass:
        height = np.abs(places[:, 0] - network.points_um[network.edges, 0].mean(1)[edge]) / radius
        signal *= 1 - optics.hourglass * (off_axis - height).clip(0, 1) * ((radius - 5) / 5).clip(0, 1)
    return np.asarray(signal, np.float32)


def _mean_signal(drawing: Drawing, optics: Optics, rng: Generator, surface: Array) -> Array:
    """The scan before blur and noise, followed down the beam one depth at a time."""
    shape, spacing = drawing.edge.shape, np.array(drawing.spacing_um)
    near = np.flatnonzero(drawing.edge >= 0)
    blood = _blood_signal(drawing, optics, rng, near)
    filled = (0.5 - drawing.wall_um.ravel()[near] / spacing.mean()).clip(0, 1).astype(np.float32)
    radius = drawing.edge_radii_um[drawing.edge.ravel()[near]]
    tail_length = optics.tail_length_um * (radius / CAPILLARY_RADIUS_UM) ** optics.tail_growth
    tail_decay = np.exp(-spacing[0] / tail_length.clip(max=130)).astype(np.float32)
    gather = 1 - np.exp(-spacing[0] / optics.tail_buildup_um) if optics.tail_buildup_um else 1.0

    scan = smooth_field(rng, shape, optics.texture_size_um / spacing)
    light = np.exp(optics.vignetting * smooth_field(rng, shape[1:], 200 / spacing[1:]))
    light *= np.exp(surface.clip(max=0) / optics.attenuation_length_um)
    moved = np.convolve(np.less(rng.random(shape[1]), optics.stripes), np.ones(rng.integers(1, 3)))[
        : shape[1]
    ]
    motion = (moved * optics.stripe_signal * rng.uniform(0.3, 1, shape[1])).astype(np.float32)[:, None]
    glass = surface.min() - optics.glass_height_um + 0.5 * (surface - surface.min())
    tails, decay = np.zeros((3, surface.size), np.float32), np.ones(surface.size, np.float32)
    starts = np.searchsorted(near, np.arange(shape[0] + 1) * surface.size)
    for z in range(shape[0]):
        depth = np.float32(z * spacing[0]) - surface
        tissue = (0.5 + depth / np.float32(spacing[0])).clip(0, 1)
        reflectivity = np.exp(optics.tissue_texture * scan[z])
        static = (optics.tissue_signal + motion) * reflectivity * tissue
        quick = tails[0] + optics.tail_shoulder * (tails[0] - tails[2])
        tail = ((1 - optics.slow_tail) * quick + optics.slow_tail * tails[1]).reshape(shape[1:])
        tail *= 1 + optics.tail_texture * (reflectivity - 1).clip(-0.6, 0.6)
        here = slice(starts[z], starts[z + 1])
        line, share = near[here] - z * surface.size, filled[here]
        plane = (static + tail).ravel()
        lumen = np.maximum(blood[here] + optics.tail_in_lumen * tail.ravel()[line], tail.ravel()[line])
        plane[line] += share * (lumen + 0.5 * static.ravel()[line] - plane[line])
        _cast_tails(tails, decay, line, share, optics.tail_strength * blood[here], tail_decay[here], gather)
        scan[z] = plane.reshape(shape[1:]) * light
        if optics.surface_signal:
            scan[z] += optics.surface_signal * reflectivity * np.exp(-((depth / 3).clip(-8, 8) ** 2))
        if optics.glass_signal:
            scan[z] += optics.glass_signal * np.exp(-(((z * spacing[0] - glass) / 2.5).clip(-8, 8) ** 2))
        light *= 1 - tissue * np.float32(spacing[0] / optics.attenuation_length_um)
        blood_path = spacing[0] * share * (radius[here] / 10).clip(0.2, 1)
        light.ravel()[line] *= np.exp(-blood_path / optics.blood_length_um)
    return scan


@vector_kernel
def _cast_tails(
    tails: Array, decay: Array, line: Array, share: Array, source: Array, source_decay: Array, gather: float
) -> None:
    """Move each A-line's tail, and a slower and a quicker one, a voxel down, through the blood in `line`."""
    for i in range(len(decay)):
        tails[0, i] = tails[0, i] * decay[i] if tails[0, i] > 1e-6 else 0.0
        tails[1, i] = tails[1, i] * np.sqrt(np.sqrt(decay[i])) if tails[1, i] > 1e-6 else 0.0
        tails[2, i] = tails[2, i] * decay[i] * decay[i] if tails[2, i] > 1e-6 else 0.0
    for k in range(len(line)):
        i = line[k]
        if share[k] * source[k] > tails[0, i]:
            decay[i] = source_decay[k]
        for speed in range(3):
            tails[speed, i] += gather * max(share[k] * source[k] - tails[speed, i], 0.0)
