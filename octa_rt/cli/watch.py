"""Analyse the scans in a folder as the instrument writes them, until Ctrl-C.

Results go in DIR/<name>/, beside a cohort.csv. After a restart, finished scans are skipped.
"""

import argparse
from pathlib import Path

from octa_rt.cli.analyze import Tally, add_recipe_options, open_pipeline, recipe_of
from octa_rt.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="where the instrument writes")
    add_recipe_options(parser)
    parser.add_argument(
        "--settle",
        type=float,
        default=5.0,
        metavar="SECONDS",
        help="how long a scan must stay unchanged; longer than the instrument's pauses (default: 5)",
    )
    parser.add_argument("--once", action="store_true", help="stop when the scans that are there are done")


def run(args: argparse.Namespace) -> int:
    from octa_rt.study.batch.watch import Watcher

    if not args.folder.is_dir():
        raise InputError(f"The folder {args.folder} does not exist.")
    if args.folder.resolve() == args.output.resolve():
        raise InputError("The results need a folder of their own, which may be inside the watched one.")
    if not 0 <= args.settle <= 86400:
        raise InputError(f"--settle must be between 0 and 86400 seconds, not {args.settle:g}.")
    recipe = recipe_of(args)
    with open_pipeline(recipe) as pipeline:
        tally = Tally(args.output)
        print(f"Watching {args.folder}", flush=True)
        try:
            Watcher(pipeline, args.folder, args.output, recipe, args.settle).run(tally.report, args.once)
        except KeyboardInterrupt:
            if not args.once:  # The usual way to stop.
                return 0
            raise
    return tally.finish()
