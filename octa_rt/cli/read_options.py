"""The options that say how to read an input file."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

from octa_rt.core.errors import InputError


class _Numbers(argparse.Action):
    """Since their count is open, argparse also hands over the inputs that follow them, which `inputs_of` collects."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, words: Any, option: str | None = None
    ) -> None:
        is_spacing, numbers = self.dest == "spacing_um", []
        with suppress(ValueError):
            for word in words[: 3 if is_spacing else None]:
                numbers.append(float(word) if is_spacing else int(word))
        if not numbers:
            takes = "Z Y X, or Y X for a single image" if is_spacing else "whole numbers"
            parser.error(f"{option} takes {takes}, not {' '.join(words)}")
        setattr(args, self.dest, numbers)
        args.after_numbers = [*args.after_numbers, *map(Path, words[len(numbers) :])]


def inputs_of(args: argparse.Namespace) -> list[Path]:
    """The positional `inputs`, wherever they stand."""
    for word in args.after_numbers:
        if not word.exists() and word.name.replace(".", "").replace(",", "").isdecimal():
            raise InputError(f"{word} is neither a file nor a number that the option before it takes.")
    if inputs := [*args.inputs, *args.after_numbers]:
        return inputs
    raise InputError(f"Name what to read: octa-rt {args.command} INPUT -o DIR")


def add_read_options(parser: argparse.ArgumentParser, masks: bool = False) -> None:
    """`masks` adds those for a command whose input may be a mask."""
    group = parser.add_argument_group("reading")
    parser.set_defaults(after_numbers=[])
    group.add_argument(
        "--spacing",
        dest="spacing_um",
        action=_Numbers,
        nargs="+",
        metavar="UM",
        help="the voxel size in µm, always in the order Z Y X, or Y X for a single image; default: what the file says",
    )
    group.add_argument(
        "--axes",
        metavar="ORDER",
        help="the order of the file's axes, z being depth: zyx for slices, yzx for B-scans, yrzx for repeats, "
        "tzyx for volumes in time",
    )
    group.add_argument("--flip", metavar="AXES", help="the axes that are stored reversed, such as z or yx")
    group.add_argument(
        "--frame-interval",
        dest="frame_interval_s",
        type=float,
        metavar="S",
        help="seconds between volumes in time; default: what the file says, or none",
    )
    if masks:
        group.add_argument(
            "--label", action=_Numbers, nargs="+", metavar="N", help="the values that are vessel"
        )
        group.add_argument(
            "--invert", action="store_const", const=True, help="the vessels are the mask's zeros"
        )
    group.add_argument("--variable", metavar="NAME", help="which array of a file that holds several")
    group.add_argument("--channel", type=int, metavar="N", help="which channel, from 0")
    group.add_argument(
        "--raw-shape",
        action=_Numbers,
        nargs="+",
        metavar="N",
        help="raw binary: its shape, slowest axis first",
    )
    group.add_argument(
        "--raw-dtype", metavar="TYPE", help="raw binary: uint16, float32, complex64, '>u2' (big-endian), ..."
    )
    group.add_argument("--raw-offset", type=int, metavar="BYTES", help="raw binary: the length of its header")


def read_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """`spacing_um`, `axes` and the `ReadOptions`, as far as they were given."""
    from octa_rt.io.options import ReadOptions

    values = {
        name: getattr(args, name, None) for name in ("spacing_um", "axes", *ReadOptions.__annotations__)
    }
    return {name: value for name, value in values.items() if value is not None}
