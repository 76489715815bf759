"""Statistics between groups of scans, for cortex and retina results alike.

The groups table is a CSV file with the columns scan and group, and subject if a subject has several scans.
"""

import argparse
from pathlib import Path

from octa_rt.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="a result folder, or a folder of them"
    )
    parser.add_argument("--groups", type=Path, required=True, metavar="FILE", help="the groups table")
    options.add_output_options(parser)
    parser.add_argument(
        "--measures",
        nargs="+",
        metavar="KEY",
        help="keys of summary.json; KEY@50-100 is one layer of depth in µm, KEY@depth each (default: all keys)",
    )
    parser.add_argument("--paired", action="store_true", help="each subject was scanned in every group")
    options.add_allow_mixed_option(parser)
    parser.add_argument("--automatic", action="store_true", help="ignore the corrections made in reviews")


def run(args: argparse.Namespace) -> int:
    from octa_rt.core.words import counted
    from octa_rt.results.contents import kept_notice
    from octa_rt.study.compare.output import group_sizes
    from octa_rt.study.compare.statistics import SIGNIFICANT
    from octa_rt.study.compare.study import compare_groups

    keywords = {name: getattr(args, name) for name in ("measures", "paired", "allow_mixed", "automatic")}
    comparison = compare_groups(args.folders, args.groups, **keywords)
    comparison.save(args.output, args.overwrite)
    significant = sum(row["p_corrected"] < SIGNIFICANT for row in comparison.statistics)
    print(*filter(None, (*comparison.notes, kept_notice(args.output))), sep="\n")
    print(
        f"{group_sizes(comparison)}: {counted(significant, 'difference')} with a corrected p below {SIGNIFICANT} in "
        f"{counted(len(comparison.measures), 'measure')}: {args.output / 'report.html'}"
    )
    return 0
