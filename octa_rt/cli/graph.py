"""Turn a vessel mask from any tool into a measured graph.

The mask is used as it is: its non-zero voxels are vessel, unless --label or --invert say otherwise.
"""

import argparse
from pathlib import Path

from octa_rt.cli import options
from octa_rt.cli.graph_options import add_graph_options, add_mask_options
from octa_rt.cli.progress import describe, progress_bars
from octa_rt.cli.read_options import add_read_options, read_keywords
from octa_rt.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "mask",
        nargs="?",
        default=argparse.SUPPRESS,
        metavar="MASK",
        help="a 3D or 2D file, or a folder of slices",
    )
    options.add_output_options(parser)
    parser.add_argument(
        "--image", type=Path, metavar="FILE", help="a scan on the mask's grid, for recentring and fwhm_um"
    )
    parser.add_argument(
        "--image-variable", metavar="NAME", help="which array of an image file that holds several"
    )
    parser.add_argument("--image-channel", type=int, metavar="N", help="which channel of the image, from 0")
    add_read_options(parser, may_be_2d="mask")
    options.add_refractive_index_option(parser)
    options.add_threads_option(parser)
    options.add_region_options(parser)
    add_mask_options(parser)
    add_graph_options(parser)


def run(args: argparse.Namespace) -> int:
    from octa_rt.pipelines.mask import extract_graph
    from octa_rt.results.folder import check_target

    if "mask" not in args:
        raise InputError("Name the mask: octa-rt graph MASK -o DIR")
    check_target(args.output, args.overwrite, [Path(path) for path in (args.mask, args.image) if path])
    with progress_bars() as progress:
        result = extract_graph(
            args.mask,
            image=args.image,
            image_options={"variable": args.image_variable, "channel": args.image_channel},
            threads=args.threads,
            progress=progress,
            **read_keywords(args),
            **options.settings_keywords(args),
        )
    result.save(args.output, args.overwrite, exports=args.exports)
    print(describe(result.summary, args.output))
    return 0
