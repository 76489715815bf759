"""Analyse the scans in a folder as the instrument writes them, until Ctrl-C.

Results go in DIR/<name>/, beside a cohort.csv. After a restart, finished scans are skipped.
"""

import argparse
from pathlib import Path

from octa_rt.cli import options
from octa_rt.cli.batch import open_pipeline, recipe_of
from octa_rt.cli.graph_options import add_graph_options, add_mask_options
from octa_rt.cli.read_options import add_read_options, inputs_of
from octa_rt.cli.retina import add_eye_options, eye_keywords
from octa_rt.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", type=Path, metavar="FOLDER", help="where the instrument writes")
    options.add_output_options(parser)
    options.add_allow_mixed_option(parser)
    options.add_pipeline_choice(parser)
    group = parser.add_argument_group("waiting")
    group.add_argument(
        "--settle",
        type=float,
        default=5.0,
        metavar="SECONDS",
        help="how long a scan must stay unchanged; longer than the instrument's pauses (default: 5)",
    )
    group.add_argument(
        "--expect-shape",
        type=int,
        nargs=3,
        metavar=("Z", "Y", "X"),
        help="the voxels of a whole scan; default: the usual shape of the other scans",
    )
    group.add_argument(
        "--patience",
        type=float,
        default=600.0,
        metavar="SECONDS",
        help="how long a smaller scan must stay unchanged before it is analysed with a warning (default: 600)",
    )
    group.add_argument("--once", action="store_true", help="stop when the scans that are there are done")
    add_read_options(parser, masks=True)
    options.add_scan_options(parser)
    options.add_pipeline_options(parser)
    add_eye_options(parser)
    add_mask_options(parser)
    add_graph_options(parser)


def run(args: argparse.Namespace) -> int:
    from octa_rt.cli.tally import Tally
    from octa_rt.study.batch.watch import Watcher

    folder, *others = inputs_of(args)
    if others:
        raise InputError("Name one folder to watch. Several commands may write into the same results.")
    if not folder.is_dir():
        raise InputError(f"The folder {folder} does not exist.")
    if folder.resolve() == args.output.resolve():
        raise InputError("The results need a folder of their own, which may be inside the watched one.")
    for name in ("settle", "patience"):
        if not 0 <= (seconds := getattr(args, name)) <= 86400:
            raise InputError(f"--{name} must be between 0 and 86400 seconds, not {seconds:g}.")
    shape = args.expect_shape and tuple(args.expect_shape)
    if shape and min(shape) < 1:
        raise InputError("Each side of --expect-shape must be 1 or more.")
    recipe = recipe_of(args, args.pipeline, eye_keywords(args))
    with open_pipeline(recipe) as pipeline:
        watcher = Watcher(pipeline, folder, args.output, recipe, args.settle, args.patience, shape)
        with Tally(args.output) as tally:
            print(f"Watching {folder}", flush=True)
            try:
                watcher.run(tally.report, tally.renew, args.once)
            except KeyboardInterrupt:
                if not args.once:  # The usual way to stop.
                    return 0
                raise
            return tally.finish()
