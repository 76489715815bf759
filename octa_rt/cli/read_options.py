"""The options that say how to read an input file."""

import argparse
from typing import Any

from octa_rt.io.options import ReadOptions


class _Numbers(argparse.Action):
    """Since their count is open, argparse also hands over an input that follows them, which goes to `const`."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, words: Any, option: str | None = None
    ) -> None:
        is_spacing = self.dest == "spacing_um"
        is_input = (is_spacing and len(words) == 4) or not words[-1].lstrip("-").replace(".", "").isdecimal()
        if is_input and len(words) > 1 and self.const not in args:
            *words, name = words
            setattr(args, self.const, name)
        try:
            setattr(args, self.dest, [(float if is_spacing else int)(word) for word in words])
        except ValueError:
            takes = "Z Y X, or Y X for a single image" if is_spacing else "whole numbers"
            parser.error(f"{option} takes {takes}, not {' '.join(words)}")


def add_read_options(parser: argparse.ArgumentParser, may_be_2d: str | None = None) -> None:
    """`may_be_2d` names the command's input, if that may be a single image. It must be optional to argparse."""
    group = parser.add_argument_group("reading")
    text = "the voxel size in µm, always in the order Z Y X{}; default: what the file says"
    spacing: dict[str, Any] = {"type": float, "nargs": 3, "metavar": ("Z", "Y", "X"), "help": text.format("")}
    if may_be_2d:
        text = text.format(", or Y X for a single image")
        spacing = {"action": _Numbers, "const": may_be_2d, "nargs": "+", "metavar": "UM", "help": text}
    group.add_argument("--spacing", dest="spacing_um", **spacing)
    group.add_argument(
        "--axes",
        metavar="ORDER",
        help="the order of the file's axes, z being depth: zyx for depth slices, yzx for B-scans",
    )
    group.add_argument("--flip", metavar="AXES", help="the axes that are stored reversed, such as z or yx")
    if may_be_2d == "mask":
        group.add_argument(
            "--label",
            action=_Numbers,
            const="mask",
            nargs="+",
            metavar="N",
            help="the values that are vessel",
        )
        group.add_argument(
            "--invert", action="store_const", const=True, help="the vessels are the mask's zeros"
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
    values = {
        name: getattr(args, name, None) for name in ("spacing_um", "axes", *ReadOptions.__annotations__)
    }
    return {name: value for name, value in values.items() if value is not None}
