"""Train the three networks on simulated scans, or fine-tune them on labelled ones, and write a model set.

Run the same command again to resume after an interruption.
"""

import argparse
from pathlib import Path

from export_tools.training.options import add_training_options, count, prepare_training

STEPS, GAP_STEPS = 60000, 12000
FINE_TUNING_STEPS, FINE_TUNING_GAP_STEPS = 2000, 500


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training_options(parser)
    parser.add_argument(
        "--from", dest="start", metavar="NAME_OR_DIR", help="the set to fine-tune (with labels: bundled)"
    )
    parser.add_argument(
        "--labelled",
        nargs=2,
        action="append",
        default=[],
        type=Path,
        metavar=("SCAN", "MASK"),
        help="a scan and its complete vessel mask; may be repeated",
    )
    parser.add_argument(
        "--sparse",
        nargs=2,
        action="append",
        default=[],
        type=Path,
        metavar=("SCAN", "LABELS"),
        help="a scan and labels of some of its voxels: 0 unlabelled, 1 background, 2 vessel; may be repeated",
    )
    parser.add_argument(
        "--narrow", action="store_true", help="cut a set of release 0.2 down to the present, quicker layers"
    )
    parser.add_argument("--spacing", nargs=3, type=float, metavar=("Z", "Y", "X"), help="of the scans, in µm")
    parser.add_argument("--axes", help="the order of the labelled files' axes (default: zyx)")
    parser.add_argument("--scale", choices=["linear", "log"], help="of the scans (default: told from them)")
    parser.add_argument(
        "--graphs",
        nargs="+",
        default=[],
        type=Path,
        metavar="FILE",
        help="traced graphs to simulate scans of",
    )
    parser.add_argument(
        "--steps", type=count, help=f"for EnhVess and SegVess ({STEPS}; fine-tuning: {FINE_TUNING_STEPS})"
    )
    parser.add_argument(
        "--gap-steps", type=count, help=f"for ConVess ({GAP_STEPS}; fine-tuning: {FINE_TUNING_GAP_STEPS})"
    )


def run(args: argparse.Namespace) -> int:
    device = prepare_training(args)
    from export_tools.training.labelled import load_labelled
    from export_tools.training.recipe import Run, train
    from octa_rt.inference.model_set import load_model_set
    from octa_rt.pipelines.cortex import Pipeline
    from octa_rt.simulate import load_cortex_graph

    files = [(pair, False) for pair in args.labelled] + [(pair, True) for pair in args.sparse]
    start = load_model_set(args.start or "bundled") if args.start or files else None
    steps, gap_steps = (FINE_TUNING_STEPS, FINE_TUNING_GAP_STEPS) if start else (STEPS, GAP_STEPS)
    reading = {"spacing_um": args.spacing, "axes": args.axes, "scale": args.scale}
    plan = Run(
        steps=steps if args.steps is None else args.steps,
        gap_steps=gap_steps if args.gap_steps is None else args.gap_steps,
        seed=args.seed,
        start=start,
        real_graphs=[(path.name, load_cortex_graph(path)) for path in args.graphs],
        labelled=[
            load_labelled(scan, labels, start, sparse=sparse, **reading)
            for (scan, labels), sparse in files
            if start
        ],
        narrow=args.narrow,
    )

    def report(stage: str, done: int, due: int, loss: float) -> None:
        print(f"{stage}: step {done} of {due}, loss {loss:.4f}", flush=True)

    def held_back_dice(folder: Path) -> list[float]:
        with Pipeline(folder, threads=args.threads) as pipeline:
            return [volume.held_back_dice(pipeline) for volume in plan.labelled]

    before = held_back_dice(start.folder) if start else []
    print(f"Training on the {'CPU' if device == 'cpu' else 'GPU'}.", flush=True)
    train(plan, args.output, args.checkpoints or args.output / "checkpoints", device, report)
    for volume, old, new in zip(plan.labelled, before, held_back_dice(args.output), strict=True):
        verdict = "" if new > old else " Fine-tuning did not help here."
        print(
            f"{volume.name}: Dice on the labels held back was {old:.3f} before, and is {new:.3f} after.{verdict}"
        )
    print(f"Wrote {args.output}. Use it with --models {args.output}")
    return 0
