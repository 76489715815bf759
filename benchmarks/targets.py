"""Whether the same vessels give the same numbers on any scanner: each target beside what is measured.

    python -m benchmarks.targets [TABLE...] [--scanners blind] [--models NAME_OR_DIR]

The real vessel shapes, masks and scans are read from the folder that OCTA_RT_DATA names.
"""

import argparse
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import octa_rt
from benchmarks import accuracy, diameters, graph_accuracy
from benchmarks import accuracy_metrics as metrics
from benchmarks.accuracy import PAPER_SPACING, Bench, Row, print_table
from benchmarks.accuracy_scans import SCANNERS, cases, vessel_shapes
from octa_rt.core.arrays import Array
from octa_rt.core.words import times
from octa_rt.simulate import draw, grow_network, simulate_scan
from octa_rt.simulate.network import graph_measures

_GRIDS = {"grown": ((160, 144, 144), PAPER_SPACING), "real": (diameters.SHAPE, diameters.SPACING)}
_VOXELS_UM = [(n, n, n) for n in (1.0, 1.5, 2.0, 3.0, 4.0, 6.0)] + [
    (n, 2.0, 2.0) for n in (3.0, 4.5, 6.0, 9.0)
]
_HEADLINES = {
    "Length %": "total_length_um",
    "Junctions %": "n_junctions",
    "Diameter %": "mean_diameter_um",
    "Volume fraction %": "vessel_volume_fraction",
}


def _plain(bench: Bench) -> diameters.Bench:
    drawings = [draw(each, diameters.SHAPE, diameters.SPACING) for each in vessel_shapes(bench.data).values()]
    return diameters.Bench(bench.ours, drawings, bench.scanners)


def scanners(bench: Bench) -> Iterator[Row]:
    """Errors in per cent, and in brackets the mask's. Targets: diameters 5, volume 10, length 4, junctions 8."""
    drawings = [draw(network, *_GRIDS[name]) for name, network in vessel_shapes(bench.data).items()]
    true = [each.network.inside(each.mask.shape, each.spacing_um).measures() for each in drawings]
    for name, render in SCANNERS[bench.scanners].items():
        results = [
            bench.ours.run(render(each, np.random.default_rng(2020)), each.spacing_um, axes="zyx")
            for each in drawings
        ]
        found = [graph_measures(each.graph.segments, each.graph.nodes["degree"]) for each in results]
        row: Row = {"Scanner": name}
        for label, score in (("Dice", metrics.dice), ("clDice", metrics.cl_dice)):
            row[label] = float(
                np.mean([score(a.mask, b.mask) for a, b in zip(results, drawings, strict=True)])
            )
        for label, key in (("Length %", "total_length_um"), ("Junctions %", "n_junctions")):
            row[label] = 100 * (sum(each[key] for each in found) / sum(each[key] for each in true) - 1)
        yield row | diameters.scores(results, drawings)


def blur(bench: Bench) -> Iterator[Row]:
    """A plain scanner whose blur is estimated. Targets: diameters 5 (8 at 6 µm), volume 10."""
    plain = _plain(bench)
    for fwhm in (2.0, 3.5, 5.0, 6.0):
        results = [
            plain.run(diameters.plain_scan(each, fwhm, seed)) for seed, each in enumerate(plain.drawings)
        ]
        yield {"FWHM µm": fwhm} | diameters.scores(results, plain.drawings)


def clouding(bench: Bench) -> Iterator[Row]:
    """The change in mean diameter on that scanner with 45% of the signal and 22% more blur. Target: under 1%."""
    return diameters.clouding(_plain(bench))


def voxels(bench: Bench) -> Iterator[Row]:
    """Three grown networks on the simulator's default scanner, by the voxel's size: errors in per cent."""
    size_um = np.array([216.0, 252, 252])
    networks = [grow_network(tuple(size_um), seed) for seed in (1, 2, 3)]
    for spacing in _VOXELS_UM:
        shape, errors = tuple(np.rint(size_um / spacing).astype(int)), []
        for seed, network in enumerate(networks):
            truth = simulate_scan(shape, spacing, seed, network=network)
            found, true = bench.ours.run(truth.scan, spacing, axes="zyx").summary, truth.measures()
            errors.append([100 * (found[key] / true[key] - 1) for key in _HEADLINES.values()])
        yield {"Voxel µm": times(spacing)} | dict(zip(_HEADLINES, np.mean(errors, axis=0), strict=True))


def near_misses(bench: Bench) -> Iterator[Row]:
    """Capillaries that pass within 2 to 4 voxels of each other. Target: under 8% merged."""

    def found(scan: Array, true_mask: Array) -> Array:
        return bench.ours.run(scan, PAPER_SPACING, axes="zyx").mask

    for case in cases(bench.data, bench.scanners, PAPER_SPACING, crowded=True):
        merged = metrics.false_joins(case.truth, partial(found, case.truth.scan), np.random.default_rng(0))
        yield {
            "Scanner": case.scanner,
            "Shapes": case.shapes,
            "Near misses": len(merged),
            "Merged": sum(merged),
        }


def masks(bench: Bench) -> Iterator[Row]:
    """Real masks, transposed, mirrored, shifted or with 2% of the wall changed: the most change. Targets: 2, 3, 6."""
    for name, mask, spacing in graph_accuracy.real_masks(bench.data, []) if bench.data else ():
        changes = 100 * np.max([*graph_accuracy.instability(mask, spacing, 1).values()], axis=0)
        yield {"Mask": name} | dict(zip(("Length %", "Diameter %", "Junctions %"), changes, strict=True))


def real(bench: Bench) -> Iterator[Row]:
    """Real scans against their authors' labels. Target: no lower than in docs/accuracy.md."""
    for name, (pairs, spacing) in accuracy.real_scans(bench.data).items():
        scores = [
            metrics.mask_scores(bench.ours.run(scan, spacing, axes="zyx").mask, label)
            for scan, label in pairs
        ]
        yield {"Data": name} | {
            key: float(np.mean([each[key] for each in scores])) for key in ("Dice", "clDice")
        }


TABLES = {table.__name__: table for table in (scanners, blur, clouding, voxels, near_misses, masks, real)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)} (default: all)"
    )
    parser.add_argument("--scanners", choices=SCANNERS, default="development")
    parser.add_argument("--models", default="bundled")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    if unknown := set(args.tables) - TABLES.keys():
        parser.error(f"there is no table {unknown.pop()}")
    data = Path(os.environ["OCTA_RT_DATA"]) if "OCTA_RT_DATA" in os.environ else None
    with octa_rt.Pipeline(args.models, threads=args.threads) as pipeline:
        for name in args.tables or TABLES:
            print(f"\n{TABLES[name].__doc__}\n")
            print_table(TABLES[name](Bench(pipeline, None, None, data, args.scanners, args.threads)))


if __name__ == "__main__":
    main()
