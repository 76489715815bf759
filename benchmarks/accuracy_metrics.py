"""How a result is scored against the truth."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import ndimage, stats
from scipy.spatial import KDTree
from skimage.metrics import structural_similarity

import octa_rt
from octa_rt.core.arrays import Array
from octa_rt.graph.vessel_graph import VesselGraph
from octa_rt.simulate import Simulation
from octa_rt.simulate.network import DIAMETER_CLASSES_UM, graph_measures

_REACH = 9
"""A gap or a join is judged within this many voxels of its place."""


def dice(a: Array, b: Array) -> float:
    return float(2 * np.count_nonzero(a & b) / max(int(a.sum() + b.sum()), 1))


def cl_dice(mask: Array, truth: Array) -> float:
    """The harmonic mean of the shares of each skeleton inside the other mask (Shit et al., CVPR 2021)."""
    if not mask.any():
        return 0.0
    shares = [b[octa_rt.skeletonize(a)].mean() for a, b in ((mask, truth), (truth, mask))]
    return float(stats.hmean(shares))


def auc(score: Array, truth: Array) -> float:
    """The area under the ROC curve, on every seventh voxel."""
    score, truth = score.ravel()[::7], truth.ravel()[::7]
    vessel = np.count_nonzero(truth)
    return float((stats.rankdata(score)[truth].mean() - (vessel + 1) / 2) / (len(truth) - vessel))


def mask_scores(mask: Array, truth: Array) -> dict[str, float]:
    found, false = float(mask[truth].mean()), float(mask[~truth].mean())
    rates = {"TPR": found, "FPR": false, "TNR": 1 - false, "FNR": 1 - found}
    return {"Dice": dice(mask, truth), "clDice": cl_dice(mask, truth), **rates}


def image_scores(image: Array, truth: Array) -> dict[str, float]:
    """Against the true mask, as the mean over B-scans, with the image scaled onto 0–1."""
    low, high = np.quantile(image, [0, 0.999])
    image, truth = ((image - low) / (high - low)).clip(0, 1).astype(np.float32), truth.astype(np.float32)
    errors = ((image - truth) ** 2).mean(axis=(0, 2))
    similarity = structural_similarity(image, truth, data_range=1, channel_axis=1)
    return {
        "PSNR": float(-10 * np.log10(errors).mean()),
        "SSIM": float(similarity),
        "MSE": float(errors.mean()),
    }


def diameter_errors(graph: VesselGraph, truth: Simulation) -> dict[str, tuple[float, float]]:
    """By the true class: the mean error of the segment found nearest to each piece of vessel, and the true mean."""
    network = truth.network
    true = network.segments()["diameter_um"][network.segment_of_edge()]
    places = np.column_stack([graph.points[f"{axis}_um"] for axis in "zyx"])
    distance, nearest = KDTree(places).query(network.points_um[network.edges].mean(1))
    rows = np.searchsorted(graph.segments["segment_id"], graph.points["segment_id"][nearest])
    error = graph.segments["diameter_um"][rows] - true
    matched = (distance < true / 2 + max(truth.spacing_um)) & np.isfinite(error)
    errors = {}
    for name, (low, high) in DIAMETER_CLASSES_UM.items():
        chosen = matched & (true >= low) & (true < high)
        shares = network.edge_lengths_um[chosen] / network.edge_lengths_um[chosen].sum()
        errors[name] = (shares @ error[chosen], shares @ true[chosen]) if chosen.any() else (np.nan, np.nan)
    return errors


def graph_scores(result: octa_rt.Result, truth: Simulation) -> dict[str, Any]:
    """The errors from scan to graph, and under "Misses" those that are outside the project's targets."""
    found, true = graph_measures(result.graph.segments, result.graph.nodes["degree"]), truth.measures()
    scores = {"Dice": dice(result.mask, truth.mask), "clDice": cl_dice(result.mask, truth.mask)}
    misses = [key for key, least in (("Dice", 0.78), ("clDice", 0.9)) if scores[key] < least]
    most = {"length %": 10.0, "junctions %": 15.0}
    for label, key in (
        ("length %", "total_length_um"),
        ("segments %", "n_segments"),
        ("junctions %", "n_junctions"),
    ):
        scores[label] = 100 * (found[key] / true[key] - 1)
    for name, (error, diameter) in diameter_errors(result.graph, truth).items():
        scores[f"{name} µm"], most[f"{name} µm"] = error, max(diameter / 10, min(truth.spacing_um) / 2)
    return scores | {"Misses": misses + [key for key in most if not abs(scores[key]) <= most[key]]}


def agreement(exact: octa_rt.Result, fast: octa_rt.Result) -> dict[str, float]:
    keys = {"length %": "total_length_um", "mean diameter %": "mean_diameter_um"}
    changes = {label: 100 * (fast.summary[key] / exact.summary[key] - 1) for label, key in keys.items()}
    return {"Dice": dice(exact.mask, fast.mask), **changes}


def _components(mask: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Near the point between the voxels `a` and `b`, what is connected to each."""
    low = ((a + b) // 2 - _REACH).clip(0)
    labels = ndimage.label(mask[*map(slice, low, low + 2 * _REACH + 1)], np.ones((3, 3, 3)))[0]
    first, second = ((labels == labels[*(end - low)]) & (labels > 0) for end in (a, b))
    return first, second


def _joined(mask: Array, a: Array, b: Array) -> bool:
    return bool(np.logical_and(*_components(mask, a, b)).any())


def _spread_out(places: Array, rng: Generator, distance: float) -> list[int]:
    kept: list[int] = []
    for index in rng.permutation(len(places)):
        if np.abs(places[kept] - places[index]).max(1).min(initial=np.inf) > distance:
            kept.append(index)
    return kept


def _capillary_pieces(truth: Simulation) -> tuple[Array, Array, Array]:
    """The middles, radii and directions of the thin edges away from the faces, in cubic voxels."""
    network, step = truth.network, truth.spacing_um[0]
    middles, radii = network.points_um[network.edges].mean(1), network.radii_um[network.edges].mean(1)
    inner = (middles / step > _REACH) & (middles / step < np.array(truth.mask.shape) - _REACH - 1)
    keep = inner.all(1) & (radii < 5)
    headings = network.edge_vectors_um[keep] / network.edge_lengths_um[keep, None]
    return middles[keep] / step, radii[keep] / step, headings


def closed_gaps(truth: Simulation, repair: Callable[[Array], Array], rng: Generator) -> list[bool]:
    """Cut capillaries of the true mask right through, 1 to 4 voxels long. Which cuts does `repair` close?"""
    middles, radii, headings = _capillary_pieces(truth)
    cut, gaps = truth.mask.copy(), []
    for number, piece in enumerate(_spread_out(middles, rng, 2 * _REACH)):
        middle, heading, half = middles[piece], headings[piece], (number % 4 + 1) / 2
        centre = np.rint(middle).astype(int)
        box = tuple(map(slice, centre - _REACH, centre + _REACH + 1))
        offsets = np.moveaxis(np.mgrid[box], 0, -1) - middle
        cut[box] &= (np.abs(offsets @ heading) > half) | (np.linalg.norm(offsets, axis=-1) > radii[piece] + 3)
        a, b = (np.rint(middle + side * (half + 1.5) * heading).astype(int) for side in (-1, 1))
        if cut[*a] and cut[*b] and _joined(truth.mask, a, b) and not _joined(cut, a, b):
            gaps.append((a, b))
        else:
            cut[box] = truth.mask[box]
    repaired = repair(cut)
    return [_joined(repaired, *ends) for ends in gaps]


def false_joins(truth: Simulation, repair: Callable[[Array], Array], rng: Generator) -> list[bool]:
    """Where two capillaries of the true mask pass with 2 to 4 voxels between them, does `repair` join them?"""
    middles, radii, _ = _capillary_pieces(truth)
    pairs = KDTree(middles).query_pairs(2 * _REACH - 4, output_type="ndarray")
    clearance = np.linalg.norm(middles[pairs[:, 0]] - middles[pairs[:, 1]], axis=1) - radii[pairs].sum(1)
    near_misses = []
    for a, b in np.rint(middles[pairs[(clearance >= 2) & (clearance <= 4)]]).astype(int):
        first, second = _components(truth.mask, a, b)
        if first.any() and second.any() and not (ndimage.maximum_filter(first, 5) & second).any():
            near_misses.append((a, b))
    repaired = repair(truth.mask)
    apart = _spread_out(np.reshape(near_misses, (-1, 2, 3)).mean(1), rng, _REACH)
    return [_joined(repaired, *near_misses[index]) for index in apart]
