"""Statistics between groups of scans and over time, for cortex and retina results alike.

The groups table is a CSV file with the columns scan and group. It may also give subject, time, eye and covariates.
"""

import argparse
from pathlib import Path

from octa_rt.cli import options

_MOST_PRINTED = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="a result folder or a tracking, or a folder of them",
    )
    parser.add_argument(
        "--groups", type=Path, metavar="FILE", help="the groups table (default: all are one group)"
    )
    options.add_output_options(parser)
    parser.add_argument(
        "--measures",
        nargs="+",
        metavar="KEY",
        help="keys of summary.json; KEY@50-100 is one layer of depth in µm, KEY@depth each (default: all keys)",
    )
    parser.add_argument(
        "--covariates",
        nargs="*",
        metavar="COLUMN",
        help="the table's columns to adjust for, or none (default: age, sex and axial length)",
    )
    parser.add_argument("--paired", action="store_true", help="subjects were scanned in several groups")
    parser.add_argument(
        "--ignore-quality",
        action="store_true",
        help="also count differences that the images' quality could explain",
    )
    options.add_allow_mixed_option(parser)
    parser.add_argument("--automatic", action="store_true", help="ignore the corrections made in reviews")


def run(args: argparse.Namespace) -> int:
    from octa_rt.core.words import counted, shown
    from octa_rt.results.contents import kept_notice
    from octa_rt.study.compare.page import findings, group_sizes
    from octa_rt.study.compare.statistics import SIGNIFICANT
    from octa_rt.study.compare.study import compare_groups

    names = ("measures", "covariates", "paired", "ignore_quality", "allow_mixed", "automatic")
    comparison = compare_groups(args.folders, args.groups, **{name: getattr(args, name) for name in names})
    comparison.save(args.output, args.overwrite)
    print(*filter(None, (*comparison.notes, kept_notice(args.output))), sep="\n")
    found = sorted(findings(comparison), key=lambda finding: finding[2])
    for measure, test, p in found[:_MOST_PRINTED]:
        print(f"* {measure}, {test}, corrected p = {shown(p, 2)}")
    outcome = f"{counted(len(found), 'difference')} with a corrected p below {SIGNIFICANT} in"
    print(
        f"{group_sizes(comparison)}: {outcome if comparison.statistics else 'the means of'} "
        f"{counted(len(comparison.measures), 'measure')}: {args.output / 'report.html'}"
    )
    return 0
