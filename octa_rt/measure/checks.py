"""Plain warnings about a scan or a result that looks doubtful. docs/report.md gives each rule."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from octa_rt.core.arrays import Array, Box
from octa_rt.core.kind import Kind
from octa_rt.core.words import counted
from octa_rt.io.volume import Volume
from octa_rt.measure.retina.eye import Eye
from octa_rt.measure.vasculature import Vasculature

_LEAST_CONTRAST = 0.9
_STRIPE_DEVIATIONS, _STRIPE_SHARE_OF_NOISE = 5.0, 0.35
_VOLUME_FRACTION = (0.005, 0.12)
_LEAST_CONNECTED = 0.5
_MOST_DEAD_ENDS_PER_MM = 12.0
_MAD_TO_SD = 1.4826


OF_THE_GRAPH = ("no_vessels", "implausible_density", "fragmented_graph")
"""The codes of the caveats that an edit can change."""


@dataclass(frozen=True)
class Caveat:
    """A warning as users see it, and the measures that are left empty because of it."""

    code: str
    message: str
    withholds: tuple[str, ...] = ()


def contrast_to_noise(scan: Array, mask: Array) -> float:
    """How far the vessels stand above the rest of each depth, in units of its spread. NaN if it cannot be told."""
    lattice = tuple(slice(n // 48 // 2, None, max(n // 48, 1)) for n in scan.shape)
    ratios, weights = [], []
    for values, vessel in zip(scan[lattice], mask[lattice], strict=True):
        inside, outside = values[vessel], values[~vessel & (values > 0)]
        if len(inside) and len(outside) > 10:
            ratios.append((inside.mean() - outside.mean()) / max(outside.std(), 1))
            weights.append(len(inside))
    return float(np.average(ratios, weights=weights)) if sum(weights) >= 10 else np.nan


def striped_b_scans(scan: Array) -> Array:
    """The B-scans that are brighter or darker than their neighbours over most of their width and depth."""
    sample = scan[:: max(len(scan) // 24, 1), :, :: max(scan.shape[2] // 32, 1)].astype(np.float32)
    filled = np.flatnonzero(sample.any(axis=(0, 2)))
    if len(scan) < 8 or min(len(filled), scan.shape[2]) < 16:  # In a thin volume, a vessel looks the same.
        return np.empty(0, int)
    sample = sample[:, filled[0] : filled[-1] + 1]  # Padding is no stripe.
    noise = np.abs(np.diff(sample, axis=2)).mean()

    def stands_out(profiles: Array) -> Array:
        """Of (n, y) profiles, in what most of them show. A vessel along the B-scan shows in few of one kind."""
        around = np.sort(sliding_window_view(np.pad(profiles, ((0, 0), (12, 12)), "edge"), 25, axis=1))[
            ..., 12
        ]
        excess = np.abs(np.sort(profiles - around, axis=0)[len(profiles) // 2])
        spread = _MAD_TO_SD * np.sort(excess)[len(excess) // 2]
        return np.asarray(excess > max(_STRIPE_DEVIATIONS * spread, _STRIPE_SHARE_OF_NOISE * noise))

    by_depth = sample.mean(axis=2)
    brighter_half = np.argsort(by_depth.mean(axis=1))[len(by_depth) // 2 :]  # Motion does not brighten air.
    striped = stands_out(by_depth[brighter_half]) & stands_out(sample.mean(axis=0).T)
    return np.flatnonzero(striped) + int(filled[0])


def scan_caveats(volume: Volume, box: Box, preview: Array | None, mask: Array) -> Iterator[Caveat]:
    """`preview` and `mask` cover `box` of the loaded `volume`."""
    if missing := volume.record["missing_voxels"]:
        text = f"Missing data: {counted(missing, 'voxel')} held no finite value, and counted as empty."
        yield Caveat("missing_data", text)
    if preview is None:
        return
    if (contrast := contrast_to_noise(preview, mask)) < _LEAST_CONTRAST:
        yield Caveat(
            "low_signal",
            f"Low contrast: the vessels stand only {contrast:.1f} standard deviations above the background. "
            "Thin ones may be missed, and noise taken for others. Compare the mask with the scan.",
        )
    if len(stripes := striped_b_scans(preview)):
        named = ", ".join(str(box[1].start + y) for y in stripes[:8]) + ", …" * (len(stripes) > 8)
        yield Caveat(
            "motion",
            f"Motion stripes: the brightness jumps in {counted(len(stripes), 'B-scan')} (y = {named}, counted from "
            "0). Look there for false vessels along x, and for broken ones.",
        )


def eye_caveats(kind: Kind, eye: Eye) -> Iterator[Caveat]:
    if left_out := np.count_nonzero(~eye.analysed):
        text = f"{left_out:,} A-lines ({left_out / eye.analysed.size:.1%}) have no layers."
        yield Caveat("no_layers", f"{text} They are left out of the masks and of every measure.")
    if eye.faz is None and kind is not Kind.CHORIOCAPILLARIS:
        text = "No closed FAZ was found near the scan's centre, so the ETDRS grid is centred on the scan."
        yield Caveat("no_faz", text)


def graph_caveats(kind: Kind, vessels: Vasculature, measures: Mapping[str, Any]) -> Iterator[Caveat]:
    graph, (low, high) = vessels.graph, _VOLUME_FRACTION
    if not len(vessels.lengths_um):
        text = "No vessels were found. Check the pictures, the spacing and the order of the axes."
        yield Caveat("no_vessels", text)
        return
    if not (kind.is_eye or low <= (fraction := measures["vessel_volume_fraction"]) <= high):
        yield Caveat(
            "implausible_density",
            f"Implausible density: vessels fill {fraction:.1%} of the tissue, where {low:.1%} to {high:.0%} is "
            "plausible in cortex. Check the mask, the spacing and whether the scan is linear or logarithmic.",
        )
    piece = vessels.components[0][graph.end_rows[:, 0]]
    lengths = np.bincount(piece, vessels.lengths_um)
    # A piece that leaves the volume may be connected outside it, so only the ends within count against it.
    is_anchored = np.bincount(piece, graph.segments["at_face"]) > 0
    is_anchored[np.argmax(lengths)] = True
    connected = lengths[is_anchored].sum() / lengths.sum()
    ends_per_mm = 1000 * measures["n_dead_ends"] / lengths.sum()
    if len(piece) >= 10 and (connected < _LEAST_CONNECTED or ends_per_mm > _MOST_DEAD_ENDS_PER_MM):
        advice = "Close the gaps with octa-rt review."
        if kind.is_eye:
            advice = "That is usual for a retina's capillaries. For the topology, use --vessels large."
        yield Caveat(
            "fragmented_graph",
            f"Fragmented graph: it has {ends_per_mm:.1f} dead ends per mm of vessel, and {1 - connected:.0%} of its "
            f"length is in loose pieces. Segment lengths and branching orders suffer from that. {advice}",
        )
