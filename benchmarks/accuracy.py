"""Score a model set on held-out simulated scans and on real data, beside its peers. Prints Markdown tables.

    python -m benchmarks.accuracy [TABLE...] [--models NAME_OR_DIR] [--scanners blind] [--unet CHECKPOINT]

The real vessel shapes and the real scans are read from the folder that OCTA_RT_DATA names.
"""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from scipy import ndimage

import octa_rt
from benchmarks import accuracy_metrics as metrics
from benchmarks import accuracy_peers as peers
from benchmarks.accuracy_scans import HELD_OUT_GRAPH, SCANNERS, Case, cases
from octa_rt.core.arrays import Array, Box, Spacing
from octa_rt.core.job import Job
from octa_rt.filters.levels import canonical
from octa_rt.filters.median import median3
from octa_rt.inference.blocks import Block
from octa_rt.pipelines.cortex import Pipeline
from octa_rt.segment.free_ends import joined_ends
from octa_rt.segment.preparation import preprocess
from octa_rt.simulate import load_cortex_graph
from octa_rt.simulate.render import encode

Row = dict[str, Any]
PAPER_SPACING: Spacing = (1.5, 1.5, 1.5)
SPACINGS: list[Spacing] = [(1.0, 1.0, 1.0), PAPER_SPACING, (3.0, 1.5, 1.5), (2.0, 2.0, 2.0), (3.0, 3.0, 3.0)]


@dataclass
class Bench:
    ours: Pipeline
    published: Pipeline | None
    unet: Callable[[Array], Array] | None
    data: Path | None
    scanners: str
    threads: int | None

    @cached_property
    def scans(self) -> list[Case]:
        """At the paper's spacing."""
        return list(cases(self.data, self.scanners, PAPER_SPACING))

    @cached_property
    def graphs(self) -> list[Row]:
        every = (case for spacing in SPACINGS for case in cases(self.data, self.scanners, spacing))
        return [
            {
                "Spacing": case.spacing,
                "Shapes": case.shapes,
                "Scanner": case.scanner,
            }
            | metrics.graph_scores(self.ours.run(case.truth.scan, case.truth.spacing_um), case.truth)
            for case in every
        ]

    @property
    def pipelines(self) -> dict[str, Pipeline]:
        return {"published": self.published, "ours": self.ours} if self.published else {"ours": self.ours}


def network_outputs(pipeline: Pipeline, scan: Array) -> dict[str, Array]:
    images = {"scan": preprocess(canonical(scan, None, Job()), PAPER_SPACING, pipeline.models, Job())[0]}
    for name, output in (("enhvess", "enhanced"), ("segvess", "probability")):
        channels = [images[channel] for channel in pipeline.models.networks[name].inputs]
        images[output] = pipeline.run_network(name, np.stack(channels))
    return images


def closed_by_convess(pipeline: Pipeline, images: Mapping[str, Array], mask: Array) -> Array:
    """ConVess alone, as an analysis runs it: with its own threshold, and only at free ends if its manifest says so."""
    network = pipeline.models.networks["convess"]
    channels = [Block.whole({**images, "mask": mask}[name]) for name in network.inputs]

    def run(blocks: list[Block], box: Box) -> Block:
        output = pipeline.run_network("convess", np.stack([block.values for block in blocks]))
        return Block.whole(output > network.threshold)

    box = channels[0].box
    closed = joined_ends(channels, box, network, run, Job()) if network.at_free_ends else run(channels, box)
    return np.asarray(mask | closed.values)


def _means(rows: Iterable[tuple[str, Mapping[str, float]]], label: str) -> Iterator[Row]:
    groups = defaultdict(list)
    for name, scores in rows:
        groups[name].append(scores)
    for name, group in groups.items():
        yield {label: name} | {key: float(np.mean([scores[key] for scores in group])) for key in group[0]}


def enhancement(bench: Bench) -> Iterator[Row]:
    """The paper's Table 1: enhanced volumes against the true mask."""

    def score(case: Case) -> Iterator[tuple[str, dict[str, float]]]:
        box = np.s_[:128, 48:144, 48:144]  # The filters take minutes on more.
        scan = median3(case.truth.scan, Job())[box]
        images = {"Scan": scan} | {name: enhance(scan) for name, enhance in peers.FILTERS.items()}
        for name, pipeline in bench.pipelines.items():
            images[f"EnhVess, {name}"] = network_outputs(pipeline, case.truth.scan)["enhanced"][box]
        return ((name, metrics.image_scores(image, case.truth.mask[box])) for name, image in images.items())

    return _means((row for case in bench.scans for row in score(case)), "Method")


def segmentation(bench: Bench) -> Iterator[Row]:
    """The paper's Table 2 and ROC: masks against the true one."""

    def score(case: Case) -> Iterator[tuple[str, dict[str, float]]]:
        truth, scan = case.truth.mask, median3(case.truth.scan, Job())
        scores = {"Global threshold": scan, "Adaptive threshold": peers.adaptive_score(scan, truth)}
        masks = {name: peers.best_threshold(values, truth) for name, values in scores.items()}
        if bench.unet:
            scores["3D U-Net"] = bench.unet(network_outputs(bench.ours, case.truth.scan)["scan"])
            masks["3D U-Net"] = scores["3D U-Net"] > 0.5
        for name, pipeline in bench.pipelines.items():
            scores[f"SegVess, {name}"] = network_outputs(pipeline, case.truth.scan)["probability"]
            masks[f"SegVess, {name}"] = scores[f"SegVess, {name}"] > 0.5
            masks[f"SegVess + ConVess, {name}"] = pipeline.run(case.truth.scan, PAPER_SPACING).mask
        for name, mask in masks.items():
            area = metrics.auc(scores[name], truth) if name in scores else np.nan
            yield name, metrics.mask_scores(mask, truth) | {"AUC": area}

    return _means((row for case in bench.scans for row in score(case)), "Method")


def gaps(bench: Bench) -> Iterator[Row]:
    """The paper's gap test, of ConVess alone on true masks with cuts. Then the whole job on scans with those cuts."""

    def convess_alone(pipeline: Pipeline, case: Case, mask: Array) -> Array:
        return closed_by_convess(pipeline, network_outputs(pipeline, case.truth.scan), mask)

    def whole_job(pipeline: Pipeline, case: Case, mask: Array) -> Array:
        return pipeline.run(case.rescan(mask), PAPER_SPACING).mask

    crowded = list(cases(bench.data, bench.scanners, PAPER_SPACING, crowded=True))
    for label, repair in (("ConVess alone", convess_alone), ("Whole job", whole_job)):
        for name, pipeline in bench.pipelines.items():
            rng = np.random.default_rng(0)
            closed, joined = (
                np.concatenate([test(case.truth, partial(repair, pipeline, case), rng) for case in scans])
                for test, scans in ((metrics.closed_gaps, bench.scans), (metrics.false_joins, crowded))
            )
            yield {
                "Test": f"{label}, {name}",
                "Gaps": len(closed),
                "Closed %": 100 * closed.mean(),
                "Near misses": len(joined),
                "Falsely joined %": 100 * joined.mean(),
            }


def true_masks(bench: Bench) -> Iterator[Row]:
    """The same errors with the true mask in place of the networks' one: what the graph's stages alone lose."""
    for spacing in SPACINGS:
        for case in cases(bench.data, "training", spacing):
            result = octa_rt.extract_graph(case.truth.mask, spacing, threads=bench.threads)
            yield {"Spacing": case.spacing, "Shapes": case.shapes} | metrics.graph_scores(result, case.truth)


def graphs(bench: Bench) -> Iterator[Row]:
    """From scan to graph, case by case: errors in per cent, and in µm for each class of diameter."""
    return iter(bench.graphs)


def ranges(bench: Bench) -> Iterator[Row]:
    """From scan to graph: the range of those cases for each scanner and spacing, and how many meet each target."""
    rows = bench.graphs
    measures = [key for key, value in rows[0].items() if isinstance(value, float)]
    for label in ("Scanner", "Spacing"):
        for name in dict.fromkeys(row[label] for row in rows):
            columns = {key: [row[key] for row in rows if row[label] == name] for key in measures}
            yield {"Cases": name} | {
                key: " to ".join(_cell(key, end(values)) for end in (np.nanmin, np.nanmax))
                for key, values in columns.items()
            }
    met = {key: sum(key not in row["Misses"] for row in rows) for key in measures}
    yield {"Cases": f"On target, of {len(rows)}"} | met | {"segments %": ""}


def variants(scan: Array, rng: np.random.Generator) -> Iterator[tuple[str, Array, Callable[[Array], Array]]]:
    """Each changed scan, with what brings its mask back onto the original's grid."""
    for shift in (1, 2, 3, 5, 7):
        moved = np.pad(scan, [(shift, 0)] * 3, mode="symmetric")
        yield "Shift of 1 to 7 voxels", moved, partial(lambda n, mask: mask[n:, n:, n:], shift)
    for axis in (1, 2):
        yield "Lateral flip", np.flip(scan, axis), partial(np.flip, axis=axis)
    hot = scan.copy()
    hot.ravel()[rng.integers(scan.size, size=50)] = 100 * scan.max()
    air = np.quantile(scan, 0.1) * rng.rayleigh(0.3, (40, *scan.shape[1:]))
    yield "Gain of 1000", 1000 * scan, np.asarray
    yield "50 hot voxels", hot, np.asarray
    yield "40 slices of air", np.concatenate([air, scan], dtype=np.float32), lambda mask: mask[40:]
    yield "Decibels", encode(scan, "decibels"), np.asarray
    yield "8 bits, linear", encode(scan, "uint8"), np.asarray
    yield "8 bits, logarithmic", encode(scan, "log8"), np.asarray


def stability(bench: Bench) -> Iterator[Row]:
    """The mask of a changed scan against that of the scan itself."""

    def length(mask: Array) -> float:
        return float(octa_rt.extract_graph(mask, spacing_um=PAPER_SPACING).summary["total_length_um"])

    changes = defaultdict(list)
    for case in bench.scans:
        scan = case.truth.scan.astype(np.float32)
        plain = bench.ours.run(scan, PAPER_SPACING).mask
        plain_length = length(plain)
        for name, changed, undo in variants(scan, np.random.default_rng(0)):
            mask = undo(bench.ours.run(changed, PAPER_SPACING).mask)
            changes[name].append((metrics.dice(mask, plain), 100 * abs(length(mask) / plain_length - 1)))
    for name, pairs in changes.items():
        dices, lengths = np.transpose(pairs)
        yield {
            "Change": name,
            "Mean Dice": dices.mean(),
            "Least Dice": dices.min(),
            "Most length %": lengths.max(),
        }


def fast(bench: Bench) -> Iterator[Row]:
    """`--precision fast` against `exact`."""
    quick = Pipeline(bench.ours.models.folder, precision="fast", threads=bench.threads)
    for case in bench.scans:
        exact, rough = (pipeline.run(case.truth.scan, PAPER_SPACING) for pipeline in (bench.ours, quick))
        form = rough.summary["models"]["files"]["enhvess"]
        yield {"Shapes": case.shapes, "Scanner": case.scanner, "Form": form} | metrics.agreement(exact, rough)


def real_scans(data: Path | None) -> dict[str, tuple[list[tuple[Array, Array]], Spacing]]:
    """Each real data set's scans with their labels, and its spacing."""
    if data is None:
        return {}
    patches = np.load(data / "doppler" / "odt_testing.npy")
    sets = {"Doppler patches": ([(patch[0], patch[1] > 0) for patch in patches], PAPER_SPACING)}
    for name in ("bbbDisruption", "tgMouse"):
        scan, label = (tifffile.imread(data / "two_photon" / f"{name}{end}.tif") for end in ("", "_label"))
        sets[f"Two-photon {name}"] = ([(scan, label > 0)], (5.0, 0.994, 0.994))
    return sets


def real(bench: Bench) -> Iterator[Row]:
    """Real scans that are no cortical angiograms, against their authors' labels. Nothing was trained on them."""

    def score(scan: Array, label: Array, spacing: Spacing) -> Iterator[tuple[str, dict[str, float]]]:
        image = scan.astype(np.float32)
        masks = {
            "Otsu": peers.otsu(image),
            "Otsu, smoothed": peers.otsu(ndimage.gaussian_filter(image, 1)),
            "Frangi, best threshold": peers.best_threshold(peers.hessian(image, (1, 2, 4)), label),
        }
        masks |= {key: run.run(scan, spacing, axes="zyx").mask for key, run in bench.pipelines.items()}
        return ((key, metrics.mask_scores(mask, label)) for key, mask in masks.items())

    for name, (pairs, spacing) in real_scans(bench.data).items():
        scored = (row for scan, label in pairs for row in score(scan, label, spacing))
        for row in _means(scored, "Method"):
            yield {"Data": name} | {key: row[key] for key in ("Method", "Dice", "clDice")}


TABLES = {
    table.__name__: table
    for table in (enhancement, segmentation, gaps, graphs, ranges, true_masks, stability, fast, real)
}


def _cell(key: str, value: object) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    if not isinstance(value, float):
        return str(value)
    return "" if np.isnan(value) else f"{value:.{1 if key.endswith(('%', 'µm', 'PSNR')) else 3}f}"


def print_table(rows: Iterable[Row]) -> None:
    for number, row in enumerate(rows):
        if number == 0:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(_cell(*item) for item in row.items())} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)} (default: all)"
    )
    parser.add_argument("--models", default="bundled")
    parser.add_argument("--scanners", choices=SCANNERS, default="development")
    parser.add_argument("--threads", type=int)
    parser.add_argument(
        "--unet", type=Path, metavar="CHECKPOINT", help="train a U-Net into this file, or reuse it"
    )
    parser.add_argument("--unet-steps", type=int, default=3000)
    args = parser.parse_args()
    if unknown := set(args.tables) - TABLES.keys():
        parser.error(f"there is no table {unknown.pop()}")
    data = Path(os.environ["OCTA_RT_DATA"]) if "OCTA_RT_DATA" in os.environ else None
    bench = Bench(Pipeline(args.models, threads=args.threads), None, None, data, args.scanners, args.threads)
    try:
        bench.published = Pipeline("published", threads=args.threads)
    except octa_rt.InputError as error:
        print(error, file=sys.stderr)
    if args.unet:
        from export_tools.training.baseline import train_unet

        paths = sorted((data / "cortex_graphs").glob("*.mat")) if data else []
        seen = [load_cortex_graph(path) for path in paths if path.name != HELD_OUT_GRAPH]
        bench.unet = train_unet(args.unet_steps, args.unet, seen)
    for name in args.tables or TABLES:
        print(f"\n{TABLES[name].__doc__}\n")
        print_table(TABLES[name](bench))


if __name__ == "__main__":
    main()
