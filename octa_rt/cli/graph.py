"""Turn a vessel mask from any tool into a measured graph.

The mask is used as it is: its non-zero voxels are vessel, unless --label or --invert say otherwise. With several
masks the results go in DIR/<name>/, beside a cohort.csv.
"""

import argparse
from pathlib import Path

from octa_rt.cli import options
from octa_rt.cli.batch import add_batch_options, recipe_of, run_batch
from octa_rt.cli.graph_options import add_graph_options, add_mask_options
from octa_rt.cli.read_options import add_read_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_options(parser, "MASK", "a 3D or 2D file, or a folder of slices")
    parser.add_argument(
        "--image", type=Path, metavar="FILE", help="a scan on the mask's grid, for recentring and fwhm_um"
    )
    parser.add_argument(
        "--image-variable", metavar="NAME", help="which array of an image file that holds several"
    )
    parser.add_argument("--image-channel", type=int, metavar="N", help="which channel of the image, from 0")
    add_read_options(parser, masks=True)
    options.add_refractive_index_option(parser)
    options.add_resolution_option(parser)
    options.add_threads_option(parser)
    options.add_memory_option(parser)
    options.add_region_options(parser)
    add_mask_options(parser)
    add_graph_options(parser)


def run(args: argparse.Namespace) -> int:
    reading = args.image and {"variable": args.image_variable, "channel": args.image_channel}
    return run_batch(args, recipe_of(args, "mask", {"image": args.image, "image_options": reading}))
