"""A simulated macula with known layers and vessels, for tests and timings."""

from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.simulate.retina_mesh import capillary_mesh

# From the ILM down: each layer's thickness in µm away from the fovea, and its reflectance in 8 bits.
_LAYERS = {
    "RNFL": (25, 175),
    "GCL and IPL": (85, 135),
    "INL": (35, 105),
    "OPL": (28, 130),
    "ONL": (80, 92),
    "outer band": (60, 185),
    "choroid": (130, 130),
}
_VITREOUS, _PIT_UM, _AXIAL_BLUR_UM = 70, 330.0, 6.0


@dataclass(frozen=True)
class Eye:
    octa: Array
    oct: Array
    """Both (z, y, x) uint8."""

    layers: Array
    """(3, y, x): the first voxels under the ILM, the IPL and the OPL."""

    arteries: Array
    veins: Array
    """(y, x) bool. The arteries run along x, `artery_above_um` above the veins, which run along y."""

    capillaries: Array
    """(2, y, x) bool, of the superficial and the deep plexus."""


def simulate_eye(
    shape: tuple[int, int, int] = (224, 160, 160),
    spacing_um: Spacing = (3.125, 12.0, 12.0),
    seed: int = 0,
    *,
    faz_radius_um: float = 280.0,
    artery_above_um: float = 30.0,
    bowl_um: float = 80.0,
    tail: float = 0.45,
) -> Eye:
    """An eye centred on its fovea. Its rim lies `bowl_um` above its middle, and `tail` is the share of a vessel's
    flow that shows in the brightest tissue under it."""
    from scipy import ndimage

    rng, field = np.random.default_rng(seed), shape[1:]
    y, x = np.meshgrid(
        *((np.arange(n) - (n - 1) / 2) * d for n, d in zip(field, spacing_um[1:], strict=True)), indexing="ij"
    )
    radius = np.hypot(y, x)
    pit = 1 - 0.85 * np.exp(-np.square(radius / _PIT_UM))
    thickness = [np.full(field, um) * (pit if n < 4 else 1) for n, (um, _) in enumerate(_LAYERS.values())]
    onl_top = 0.45 * shape[0] * spacing_um[0] + bowl_um * (0.5 - np.square(radius / radius.max()))
    edges = np.cumsum([onl_top - sum(thickness[:4]), *thickness], axis=0).astype(np.float32)

    arteries, veins = (_large_vessels(along, across, faz_radius_um) for along, across in ((x, y), (y, x)))
    plexuses = []
    for middle in (edges[1] + 0.45 * thickness[1], edges[3] + 0.1 * thickness[3]):
        _, distance = capillary_mesh(field, max(100 / spacing_um[2], 7), rng)
        beads = rng.lognormal(-0.75, 0.15, field)
        plexuses.append((beads * np.exp(-np.square(distance / 0.95)) * (radius > faz_radius_um), middle, 5.0))
    middle = edges[1] + 0.3 * thickness[1]
    trunks = [
        (ndimage.gaussian_filter(mask.astype(float), 0.6), middle + side * artery_above_um / 2, 14.0)
        for mask, side in ((arteries, -1), (veins, 1))
    ]
    octa, oct = _scanned(shape, spacing_um[0], edges, [*plexuses, *trunks], tail, rng)
    layers = np.rint(edges[[0, 2, 4]] / spacing_um[0]).astype(np.int32)
    return Eye(octa, oct, layers, arteries, veins, np.stack([flow > 0.22 for flow, _, _ in plexuses]))


def _large_vessels(along: Array, across: Array, faz_radius_um: float) -> Array:
    """Wavy vessels 45 µm wide, a mm apart, that pass the FAZ on either side."""
    offset = np.abs(across + 40 * np.sin(along / 250)) - faz_radius_um - 260
    return np.asarray((offset > -500) & (np.abs((offset + 500) % 1000 - 500) < 22.5))


def _scanned(
    shape: tuple[int, ...],
    step_um: float,
    edges: Array,
    vessels: list[tuple[Array, Array, float]],
    tail: float,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """`vessels` are (y, x) flows, each with its (y, x) depth and its radius in µm."""
    octa, oct = np.empty((2, *shape), np.uint8)
    levels = np.array([_VITREOUS, *(level for _, level in _LAYERS.values()), _VITREOUS + 10], np.float32)
    above, choroid = np.zeros(shape[1:], np.float32), rng.uniform(0.4, 1.2, shape[1:]).astype(np.float32)
    vessels = [(flow.astype(np.float32), depth, radius) for flow, depth, radius in vessels]
    for z in range(shape[0]):
        depth = (z + 0.5) * step_um
        layer = (edges <= depth).sum(0)
        reflectance, flow = levels[layer], choroid * (layer == len(_LAYERS))
        if edges[0].min() < depth < edges[4].max() + 20:
            for brightness, middle, radius in vessels:
                flow = np.maximum(
                    flow, brightness * np.exp(-0.5 * np.square((depth - middle) / (radius + _AXIAL_BLUR_UM)))
                )
            above = np.maximum(above, flow * (layer < len(_LAYERS)))
        echo = (reflectance - levels[5]).clip(0) / (levels.max() - levels[5])
        signal = np.maximum(flow, tail * above * np.sqrt(echo)) + 0.08 * echo
        noise = rng.standard_normal((3, *shape[1:]), np.float32)
        octa[z] = (170 * signal * (1 + 0.1 * noise[0]) + 3 * np.abs(noise[1])).clip(0, 255)
        oct[z] = (reflectance + 14 * noise[2]).clip(1, 255)
    return octa, oct
