"""The region that all the scans of a place share, and each one's measures within it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.core.kind import Kind
from octa_rt.core.settings import Settings
from octa_rt.graph.vessel_graph import VesselGraph
from octa_rt.measure.catalogue import MEASURES
from octa_rt.measure.network import centrelines_of, tabulate
from octa_rt.measure.tissue import Tissue
from octa_rt.measure.vasculature import MaskStatistics, Vasculature
from octa_rt.results.assembly import measured_fields
from octa_rt.study.track.paths import part_within
from octa_rt.study.track.transform import Transform
from octa_rt.study.track.visit import Visit

_STRIDE = 8
"""The map between two grids is computed at every so many voxels, and is linear in between."""


def shared_regions(visits: Sequence[Visit], transforms: Sequence[Transform], job: Job) -> Iterator[Array]:
    """The shared region on each scan's own grid, one at a time."""
    first, later = visits[0], list(zip(visits, transforms, strict=True))[1:]
    shared = first.unpacked(first.region_bits)
    for visit, transform in later:
        _restrict(shared, first, transform.inverse, visit, visit.region_bits, job)
    bits = np.packbits(shared, axis=2)
    yield shared
    for visit, transform in later:
        shared = visit.unpacked(visit.region_bits)
        _restrict(shared, visit, transform.forward, first, bits, job)
        yield shared


def _restrict(
    region: Array, own: Visit, move: Callable[[Array], Array], other: Visit, bits: Array, job: Job
) -> None:
    """Clear the voxels of `region` that `move` does not take into the `other` scan's packed region."""
    nodes = np.moveaxis(np.indices([(size - 1) // _STRIDE + 2 for size in region.shape]), 0, -1)
    places = nodes.reshape(-1, 3) * _STRIDE * np.array(own.made.spacing_um) + own.origin_um
    lattice = other.voxels(move(places)).reshape(nodes.shape)
    job.map_slabs(
        lambda z0, z1: _keep_inside(region, z0, z1, read_only(lattice), read_only(bits)), region.shape
    )


@kernel
def _keep_inside(region: Array, z0: int, z1: int, lattice: Array, bits: Array) -> None:
    """Clear the voxels in the slices `z0:z1` of the (z, y, x) `region` whose place is not set in `bits`.

    `bits` is another volume, packed along x. The (z, y, x, 3) `lattice` gives the places, in that volume's voxels.
    """
    row, (nz, ny, nx) = np.empty((lattice.shape[2], 3)), bits.shape
    for z in range(z0, z1):
        for y in range(region.shape[1]):
            a, b, down, across = z // _STRIDE, y // _STRIDE, z % _STRIDE / _STRIDE, y % _STRIDE / _STRIDE
            for c in range(len(row)):
                for k in range(3):
                    upper = (1 - across) * lattice[a, b, c, k] + across * lattice[a, b + 1, c, k]
                    lower = (1 - across) * lattice[a + 1, b, c, k] + across * lattice[a + 1, b + 1, c, k]
                    row[c, k] = (1 - down) * upper + down * lower + 0.5
            for c in range(len(row) - 1):
                p, q, r = row[c, 0], row[c, 1], row[c, 2]
                dp, dq, dr = (
                    (row[c + 1, 0] - p) / _STRIDE,
                    (row[c + 1, 1] - q) / _STRIDE,
                    (row[c + 1, 2] - r) / _STRIDE,
                )
                for x in range(c * _STRIDE, min((c + 1) * _STRIDE, region.shape[2])):
                    is_inside = 0 <= p < nz and 0 <= q < ny and 0 <= r < 8 * nx
                    if not (is_inside and bits[int(p), int(q), int(r) >> 3] & (128 >> (int(r) & 7))):
                        region[z, y, x] = False
                    p, q, r = p + dp, q + dq, r + dr


def measures_within(visit: Visit, region: Array, job: Job) -> dict[str, Any]:
    """Those of a scan's measures that follow from its graph and its mask, as if `region` had been its own."""
    mask, tissue = visit.measured_part(region)
    graph = _graph_within(visit, tissue)
    depth_bin_um = visit.made.settings.get("depth_bin_um", Settings.depth_bin_um)
    vessels = Vasculature.of(graph, tissue, MaskStatistics.of(mask, tissue, job), depth_bin_um, job)
    measures = measured_fields(Kind.MASK, vessels, visit.caveats)["measures"]
    if visit.kind is Kind.EN_FACE:
        del measures["by_depth"]
    return {
        key: value
        for key, value in measures.items()
        if key not in MEASURES or visit.kind in MEASURES[key].kinds
    }


def _graph_within(visit: Visit, tissue: Tissue) -> VesselGraph:
    """A vessel that leaves the region ends at its edge, and keeps its class."""
    whole = centrelines_of(visit.graph, tissue)
    lines = part_within(whole.with_values(row=whole.line), tissue.contains(whole.points))
    lines = lines.with_values(at_face=lines.values["at_face"] | lines.values["cut"])
    rows, segments = lines.values["row"][lines.starts[:-1]], visit.graph.segments
    graph = tabulate(lines, tissue, Settings(), penetrating=segments["penetrating"][rows])
    if "vessel_class" in segments:
        graph = replace(graph, segments=graph.segments | {"vessel_class": segments["vessel_class"][rows]})
    return graph
