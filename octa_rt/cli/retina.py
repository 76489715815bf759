"""Segment a retina's vessels in 3D, and measure its plexuses, FAZ and ETDRS sectors.

Given a single en-face image, it writes the 2D mask and measures. With several inputs the results go in DIR/<name>/,
beside a cohort.csv. This is research software, not a medical device.
"""

import argparse
from pathlib import Path
from typing import Any

from octa_rt.cli import options
from octa_rt.cli.batch import add_batch_options, recipe_of, run_batch
from octa_rt.cli.graph_options import add_graph_options
from octa_rt.cli.read_options import add_read_options
from octa_rt.core.retina_settings import SLABS

_FACTS = ("eye", "field_mm", "slab", "axial_length_mm", "assumed_axial_length_mm", "vessels", "brightness")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_options(parser, "OCTA", "a file, a folder of B-scans, or an en-face image")
    group = parser.add_argument_group("further files of a single eye")
    options.add_oct_options(group)
    group.add_argument(
        "--layers", type=Path, metavar="FILE", help="OCTA-500's layer file; default: found in the scan"
    )
    group.add_argument("--arteries", type=Path, metavar="IMAGE", help="2D labels, to resolve crossings")
    group.add_argument("--veins", type=Path, metavar="IMAGE", help="2D labels, to resolve crossings")
    group.add_argument(
        "--enface-mask",
        type=Path,
        metavar="IMAGE",
        help="a corrected en-face mask, to measure in place of ours",
    )
    group.add_argument("--faz", type=Path, metavar="IMAGE", help="a corrected mask of the FAZ")
    add_eye_options(parser)
    add_read_options(parser)
    options.add_refractive_index_option(parser)
    options.add_roi_option(parser)
    options.add_region_options(parser)
    options.add_pipeline_options(parser)
    add_graph_options(parser)


def add_eye_options(parser: argparse.ArgumentParser) -> None:
    """`eye_keywords` collects them."""
    group = parser.add_argument_group("retina")
    group.add_argument(
        "--field-mm", type=float, metavar="MM", help="the image's width, in place of the lateral --spacing"
    )
    group.add_argument(
        "--table",
        type=Path,
        metavar="FILE",
        help="a CSV file with each file's eye, field, slab and axial length",
    )
    group.add_argument("--slab", type=str.lower, choices=SLABS, help="what a single image shows")
    group.add_argument("--vessels", choices=("all", "large"), help="with capillaries (default) or without")
    group.add_argument(
        "--eye",
        type=str.lower,
        choices=("od", "os"),
        help="for the nasal and temporal sectors; default: what a DICOM says",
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


def eye_keywords(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in _FACTS}


def run(args: argparse.Namespace) -> int:
    from octa_rt.pipelines.base import COMPANIONS

    files = {name: getattr(args, name, None) for name in (*COMPANIONS, "oct_variable")}
    return run_batch(args, recipe_of(args, "retina", eye_keywords(args) | files))
