"""The options that say how to read an input file."""

import argparse
from typing import Any

from octa_rt.io.options import ReadOptions


def add_read_options(parser: argparse.ArgumentParser, **spacing: Any) -> None:
    """`spacing` replaces keywords of --spacing, for a command that also takes 2D images."""
    group = parser.add_argument_group("reading")
    usual: dict[str, Any] = {
        "type": float,
        "nargs": 3,
        "metavar": ("Z", "Y", "X"),
        "help": "the voxel size in µm, always in this order; default: what the file says",
    }
    group.add_argument("--spacing", dest="spacing_um", **(usual | spacing))
    group.add_argument(
        "--axes",
        metavar="ORDER",
        help="the order of the file's axes, z being depth: zyx for depth slices, yzx for B-scans",
    )
    group.add_argument("--variable", metavar="NAME", help="which array of a file that holds several")
    group.add_argument("--channel", type=int, metavar="N", help="which channel, from 0")
    group.add_argument(
        "--raw-shape", type=int, nargs=3, metavar="N", help="raw binary: its shape, slowest axis first"
    )
    group.add_argument(
        "--raw-dtype", metavar="TYPE", help="raw binary: uint16, float32, '>u2' (big-endian), ..."
    )
    group.add_argument("--raw-offset", type=int, metavar="BYTES", help="raw binary: the length of its header")


def read_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """`spacing_um`, `axes` and the `ReadOptions`, as far as they were given."""
    values = {name: getattr(args, name) for name in ("spacing_um", "axes", *ReadOptions.__annotations__)}
    return {name: value for name, value in values.items() if value is not None}
