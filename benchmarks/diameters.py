"""Score the fitted diameters, and the mask's beside them, on simulated scans. Prints Markdown tables.

    python -m benchmarks.diameters [TABLE...] [--scanners blind]

The real vessel shapes are read from the folder that OCTA_RT_DATA names.
"""

import argparse
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

import octa_rt
from benchmarks.accuracy import Row, print_table
from benchmarks.accuracy_scans import SCANNERS, vessel_shapes
from octa_rt.core.arrays import Array
from octa_rt.graph.vessel_graph import positions
from octa_rt.measure.scanner_fit import FWHM_PER_SIGMA
from octa_rt.simulate import draw, grow_network
from octa_rt.simulate.drawing import Drawing
from octa_rt.simulate.network import DIAMETER_CLASSES_UM
from octa_rt.simulate.render import encode

SHAPE, SPACING = (112, 128, 128), (2.0, 2.0, 2.0)
_ANIMALS = 8


@dataclass
class Bench:
    pipeline: octa_rt.Pipeline
    drawings: list[Drawing]
    scanners: str

    def run(self, scan: Array, resolution_um: Sequence[float] | None = None) -> octa_rt.Result:
        return self.pipeline.run(scan, SPACING, axes="zyx", resolution_um=resolution_um)


def plain_scan(drawing: Drawing, fwhm_um: float, seed: int, signal: float = 1.0) -> Array:
    """Even lumens with tails of half their signal, a floor of a tenth, a Gaussian blur and the speckle of 4 repeats."""
    scan, tail = drawing.mask.astype(np.float32), np.zeros(SHAPE[1:], np.float32)
    for plane in scan:
        tail = np.maximum(np.exp(-SPACING[0] / 30) * tail, plane / 2)
        np.maximum(plane, tail, out=plane)
    scan = ndimage.gaussian_filter(signal * scan + 0.1, fwhm_um / FWHM_PER_SIGMA / np.array(SPACING))
    return np.asarray(scan * np.random.default_rng(seed).gamma(4, 1 / 4, SHAPE), np.float32)


def _matched(result: octa_rt.Result, drawing: Drawing) -> Array:
    """(5, n) length, true diameter, fitted one, the mask's and the standard error of the segments on a true vessel."""
    points, segments = result.graph.points, result.graph.segments
    network = drawing.network.inside(drawing.mask.shape, drawing.spacing_um)
    along = np.linspace(0.1, 0.9, 5)[:, None]
    places = network.points_um[network.edges[:, 0]] + along[:, :, None] * network.edge_vectors_um
    radii = (np.hstack([1 - along, along]) @ network.radii_um[network.edges].T).ravel()
    distance, nearest = KDTree(places.reshape(-1, 3)).query(positions(points))
    on = points["measured"] & (distance < radii[nearest] + max(drawing.spacing_um))
    count, total = (
        np.bincount(points["segment_id"][on], weights, len(segments["length_um"]))
        for weights in (None, 2 * radii[nearest[on]])
    )
    columns = (segments[name] for name in ("diameter_um", "mask_diameter_um", "diameter_error_um"))
    return np.stack([segments["length_um"], total / np.maximum(count, 1), *columns])[:, count > 0]


def scores(results: Sequence[octa_rt.Result], drawings: Sequence[Drawing]) -> Row:
    """Errors in per cent over all the scans: fitted, and in brackets the mask's."""

    def errors(fitted: float, of_mask: float, true: float) -> str:
        return f"{100 * (fitted / true - 1):+.1f} ({100 * (of_mask / true - 1):+.1f})" if true else ""

    length, true, fitted, of_mask, error = np.hstack(list(map(_matched, results, drawings)))
    row: Row = {}
    for name, (low, high) in DIAMETER_CLASSES_UM.items():
        weights = length * ((true >= low) & (true < high))
        row[f"{name.replace('_', ' ')} µm"] = errors(weights @ fitted, weights @ of_mask, weights @ true)
    vessel, mask = (
        sum(each.summary[f"{of}_volume_fraction"] for each in results) for of in ("vessel", "mask")
    )
    row["Volume fraction"] = errors(vessel, mask, sum(each.mask.mean() for each in drawings))
    row["Within 1, 2 errors %"] = ", ".join(
        f"{100 * np.mean(abs(fitted - true) < n * error):.0f}" for n in (1, 2)
    )
    return row | {"Blur found µm": float(np.mean([result.quality["blur_fwhm_um"] for result in results]))}


def blur(bench: Bench) -> Iterator[Row]:
    """A plain scanner, by its blur: errors in per cent by the true diameter, and in brackets the mask's."""
    for fwhm in (2.0, 3.5, 5.0, 6.0):
        scans = [plain_scan(drawing, fwhm, seed) for seed, drawing in enumerate(bench.drawings)]
        ways = {"estimated": (scans, None), "stated": (scans, [fwhm] * 3)}
        ways["estimated, 8-bit log"] = ([encode(scan, "log8") for scan in scans], None)
        for way, (stored, resolution) in ways.items():
            results = [bench.run(scan, resolution) for scan in stored]
            yield {"FWHM µm": fwhm, "Blur": way} | scores(results, bench.drawings)


def scanners(bench: Bench) -> Iterator[Row]:
    """The scanners of the accuracy benchmark: errors in per cent, and in brackets the mask's."""
    for name, render in SCANNERS[bench.scanners].items():
        results = [bench.run(render(drawing, np.random.default_rng(2020))) for drawing in bench.drawings]
        yield {"Scanner": name} | scores(results, bench.drawings)


def clouding(bench: Bench) -> Iterator[Row]:
    """The change in mean diameter with 45% of the signal and 22% more blur, over grown networks."""
    names, changes = ("mean_diameter_um", "mean_mask_diameter_um"), []
    for seed in range(_ANIMALS):
        drawing = draw(grow_network(tuple(np.multiply(SHAPE, SPACING)), seed=3000 + seed), SHAPE, SPACING)
        clear = bench.run(plain_scan(drawing, 3.5, seed)).summary
        clouded = bench.run(plain_scan(drawing, 1.22 * 3.5, _ANIMALS + seed, 0.45)).summary
        changes.append([100 * (clouded[name] / clear[name] - 1) for name in names])
    for name, change in zip(names, np.transpose(changes), strict=True):
        yield {"Measure": name, "Mean %": change.mean(), "Standard deviation %": change.std(ddof=1)}


TABLES = {table.__name__: table for table in (blur, scanners, clouding)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)} (default: all)"
    )
    parser.add_argument("--scanners", choices=SCANNERS, default="development")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    if unknown := set(args.tables) - TABLES.keys():
        parser.error(f"there is no table {unknown.pop()}")
    data = Path(os.environ["OCTA_RT_DATA"]) if "OCTA_RT_DATA" in os.environ else None
    drawings = [draw(network, SHAPE, SPACING) for network in vessel_shapes(data).values()]
    with octa_rt.Pipeline(threads=args.threads) as pipeline:
        for name in args.tables or TABLES:
            print(f"\n{TABLES[name].__doc__}\n")
            print_table(TABLES[name](Bench(pipeline, drawings, args.scanners)))


if __name__ == "__main__":
    main()
