"""Train the retina's two 2D networks, `all` and `large`, and write a model set.

Run the same command again to resume after an interruption.
"""

import argparse
from functools import partial
from pathlib import Path

from export_tools.training.options import add_training_options, count, prepare_training
from octa_rt.core.errors import InputError

STEPS = 4000
_MANUAL_WEIGHT = 3
"""ROSSA's images that were labelled without SAM's help are drawn this much more often."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rossa", type=Path, metavar="DIR", help="ROSSA, with train_manual and train_sam")
    parser.add_argument(
        "--synthetic", type=Path, metavar="DIR", help="OCTA-autosegmentation's images and labels"
    )
    parser.add_argument(
        "--octa500", type=Path, metavar="DIR", help="the eyes of OCTA-500 to train on, in its layout"
    )
    parser.add_argument("--steps", type=count, default=STEPS, help=f"for each network (default {STEPS})")
    parser.add_argument(
        "--start", metavar="SET", help="fine-tune this model set, such as retina; default: start anew"
    )
    parser.add_argument("--teacher", metavar="SET", help="distil this set's `all` into a quicker network")
    add_training_options(parser)


def run(args: argparse.Namespace) -> int:
    if not args.rossa and not args.octa500:
        raise InputError(
            "The networks need real images with their large vessels. Give --rossa, --octa500 or both."
        )
    device = prepare_training(args)
    from export_tools.retina import datasets, recipe
    from export_tools.retina.examples import Sources
    from octa_rt.inference.model_set import load_model_set
    from octa_rt.segment.retina.networks import check_model_set

    given = {role: load_model_set(name) for role in ("start", "teacher") if (name := getattr(args, role))}
    for models in given.values():
        check_model_set(models)
    trees, with_capillaries = [], []
    if args.rossa:
        trees += datasets.rossa(args.rossa, "train_manual") * _MANUAL_WEIGHT + datasets.rossa(
            args.rossa, "train_sam"
        )
    if args.octa500:
        trees += datasets.octa500(args.octa500, "large")
        with_capillaries = datasets.octa500(args.octa500, "all")
    drawn = datasets.synthetic_retina(args.synthetic) if args.synthetic else []

    def report(name: str, done: int, loss: float) -> None:
        print(f"{name}: step {done} of {args.steps}, loss {loss:.4f}", flush=True)

    checkpoints = args.checkpoints or args.output / "checkpoints"
    train = partial(recipe.train, steps=args.steps, seed=args.seed, checkpoints=checkpoints, device=device)
    trained = {
        name: train(name, sources, report=partial(report, name), start=given.get("start"), teacher=teacher)
        for name, sources, teacher in (
            ("all", Sources(trees, with_capillaries, drawn), given.get("teacher")),
            ("large", Sources(trees, trees), None),
        )
    }
    used = {"ROSSA": args.rossa, "OCTA-autosegmentation": args.synthetic, "OCTA-500": args.octa500}
    data = ["simulation", *(name for name, folder in used.items() if folder)]
    origin = {"made_by": "octa-rt-export train-retina", "data": data, "steps": args.steps, "seed": args.seed}
    recipe.export(trained, args.output, origin | {role: each.origin for role, each in given.items()})
    print(f"Wrote {args.output}. Use it with octa-rt retina --models {args.output}")
    return 0
