"""Segment a retina's vessels in 3D, and measure its plexuses, FAZ and ETDRS sectors.

Given a single en-face image, it writes the 2D mask and measures. This is research software, not a medical device.
"""

import argparse
from pathlib import Path

from octa_rt.cli import options
from octa_rt.cli.analyze import print_device
from octa_rt.cli.graph_options import add_graph_options
from octa_rt.cli.progress import progress_bars, with_review_notice
from octa_rt.cli.read_options import add_read_options, read_keywords
from octa_rt.core.errors import InputError

_FILES = ("oct", "layers", "arteries", "veins")
_FACTS = ("oct_variable", "eye", "axial_length_mm", "assumed_axial_length_mm", "vessels", "brightness")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "octa",
        nargs="?",
        default=argparse.SUPPRESS,
        metavar="OCTA",
        help="a file, a folder of B-scans, or an en-face image",
    )
    options.add_output_options(parser)
    group = parser.add_argument_group("retina")
    group.add_argument(
        "--oct", type=Path, metavar="FILE", help="the structural volume, stored like the angiogram"
    )
    group.add_argument("--oct-variable", metavar="NAME", help="which array of an OCT file that holds several")
    group.add_argument(
        "--layers", type=Path, metavar="FILE", help="OCTA-500's layer file; default: found in the scan"
    )
    group.add_argument("--vessels", choices=("all", "large"), help="with capillaries (default) or without")
    group.add_argument(
        "--eye", type=str.lower, choices=("od", "os"), help="for the nasal and temporal sectors"
    )
    group.add_argument(
        "--axial-length",
        dest="axial_length_mm",
        type=float,
        metavar="MM",
        help="the eye's, which corrects the lateral spacing",
    )
    group.add_argument(
        "--assumed-axial-length",
        dest="assumed_axial_length_mm",
        type=float,
        metavar="MM",
        help="that for which the scanner states its spacing (default 23.95)",
    )
    group.add_argument(
        "--brightness",
        type=float,
        metavar="FACTOR",
        help="one factor for all depth slices, such as the paper's 2; default: worked out from the scan",
    )
    group.add_argument("--arteries", type=Path, metavar="IMAGE", help="2D labels, to resolve crossings")
    group.add_argument("--veins", type=Path, metavar="IMAGE", help="2D labels, to resolve crossings")
    add_read_options(parser, may_be_2d="octa")
    options.add_refractive_index_option(parser)
    options.add_pipeline_options(parser)
    add_graph_options(parser)


def run(args: argparse.Namespace) -> int:
    from octa_rt.pipelines.retina import RetinaPipeline
    from octa_rt.results.folder import check_target

    if "octa" not in args:
        raise InputError("Name the angiogram: octa-rt retina OCTA -o DIR")
    given = {name: value for name in (*_FILES, *_FACTS) if (value := getattr(args, name)) is not None}
    check_target(
        args.output, args.overwrite, [Path(args.octa), *(given[name] for name in _FILES if name in given)]
    )
    with RetinaPipeline(**options.pipeline_keywords(args)) as pipeline:
        print_device(pipeline)
        with progress_bars() as progress:
            keywords = read_keywords(args) | options.settings_keywords(args) | given
            result = pipeline.run(args.octa, progress=progress, **keywords)
    result.save(args.output, args.overwrite, exports=args.exports)

    summary = result.summary
    parts = [f"vessel density {summary['vessel_density_2d']:.1%} in 2D"]
    if layers := summary.get("layers"):
        parts += [
            f"{summary['vessel_density_3d']:.1%} in 3D",
            f"{layers['a_lines_left_out']:,} A-lines left out",
        ]
    parts.append(
        "no FAZ found" if summary["faz_area_mm2"] is None else f"FAZ {summary['faz_area_mm2']:.3f} mm²"
    )
    ending = f"in {sum(summary['timings_s'].values()):.1f} s on {summary['device']}: {args.output}"
    print(with_review_notice(", ".join([*parts, ending]), args.output))
    return 0
