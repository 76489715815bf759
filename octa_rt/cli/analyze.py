"""Turn cortical angiograms into measured vessel graphs.

With one input the results go in DIR. With several they go in DIR/<name>/, beside a cohort.csv.
"""

import argparse

from octa_rt.cli import options
from octa_rt.cli.batch import add_batch_options, recipe_of, run_batch
from octa_rt.cli.graph_options import add_graph_options
from octa_rt.cli.read_options import add_read_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_options(parser, "INPUT", "a file, or a folder of slices")
    options.add_oct_options(parser.add_argument_group("further files of a single scan"))
    add_read_options(parser)
    options.add_scan_options(parser)
    options.add_pipeline_options(parser)
    add_graph_options(parser)


def run(args: argparse.Namespace) -> int:
    return run_batch(args, recipe_of(args, "cortex", {"oct": args.oct, "oct_variable": args.oct_variable}))
