"""Follow the vessels of one place through its results, in the order given.

It registers the scans, tells for each vessel whether each scan shows it and how wide it is there, and measures every
scan over the region that all share.
"""

import argparse
import sys
from pathlib import Path

from octa_rt.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="two or more result folders")
    options.add_output_options(parser)
    parser.add_argument("--automatic", action="store_true", help="ignore the corrections made in reviews")
    options.add_threads_option(parser)


def run(args: argparse.Namespace) -> int:
    from octa_rt.results.contents import kept_notice
    from octa_rt.study.track.output import check_folder
    from octa_rt.study.track.summaries import outcome
    from octa_rt.study.track.tracking import track

    check_folder(args.output, args.overwrite, args.folders)
    tracking = track(args.folders, automatic=args.automatic, threads=args.threads)
    tracking.save(args.output, args.overwrite)
    for note in tracking.notes:
        print(f"octa-rt: {note}", file=sys.stderr)
    lines = [f"{name}: {outcome(tracking.summaries[name])}" for name in tracking.scans[1:]]
    print(*filter(None, (*lines, kept_notice(args.output))), args.output / "report.html", sep="\n")
    return 0
