"""Options that mean the same in every command."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from octa_rt.core.devices import checked_device
from octa_rt.core.errors import InputError
from octa_rt.core.settings import Roi, Settings


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="the result folder")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result there")


def add_allow_mixed_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-mixed",
        action="store_true",
        help="accept results of different versions, models, precision, settings or voxel sizes side by side",
    )


def add_pipeline_choice(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pipeline",
        choices=("cortex", "retina", "mask"),
        default="cortex",
        help="what the inputs are, as for analyze (default), retina and graph",
    )


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="default: all cores")


def add_memory_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--memory",
        dest="memory_gib",
        type=float,
        metavar="GIB",
        help="most memory that a scan and its saving may take",
    )


def add_device_option(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--device",
        type=_device,
        default="auto",
        metavar="auto|cpu|cuda|cuda:N",
        help="auto (default) takes CUDA where it works; cuda:N is one of the cards that doctor lists",
    )


def add_pipeline_options(parser: argparse.ArgumentParser) -> None:
    """The arguments of `Pipeline`; `pipeline_keywords` collects them."""
    group = parser.add_argument_group("networks")
    group.add_argument("--models", metavar="NAME_OR_DIR", help="bundled, published or a model set's folder")
    add_device_option(group)
    group.add_argument(
        "--precision",
        choices=("exact", "fast"),
        default="exact",
        help="exact (default) is float32 everywhere; fast is int8 or float16 where that is faster",
    )
    group.add_argument("--tile", type=int, metavar="N", help="largest tile edge; changes speed, not results")
    add_threads_option(parser)
    add_memory_option(parser)


def pipeline_keywords(args: argparse.Namespace) -> dict[str, Any]:
    return {
        name: getattr(args, name)
        for name in ("models", "device", "precision", "threads", "memory_gib", "tile")
        if name in args
    }


def add_refractive_index_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--refractive-index", type=float, metavar="N", help="the depth spacing is in air: divide it by N"
    )


def add_resolution_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--resolution",
        dest="resolution_um",
        type=float,
        nargs=3,
        metavar=("Z", "Y", "X"),
        help="the scanner's blur in tissue as FWHM in µm, for the diameters (default: estimated from the scan)",
    )


def add_scan_options(parser: argparse.ArgumentParser) -> None:
    """The settings that concern an angiogram; `settings_keywords` collects them."""
    parser.add_argument("--scale", choices=("linear", "log"), help="default: told from the scan's speckle")
    parser.add_argument(
        "--no-orientation-check",
        dest="check_orientation",
        action="store_const",
        const=False,
        help="analyse the scan as it was read, even if its tails point upwards or sideways",
    )
    add_roi_option(parser)
    add_refractive_index_option(parser)
    add_resolution_option(parser)
    add_region_options(parser)


def add_roi_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--roi",
        type=_roi,
        metavar="Z0:Z1,Y0:Y1,X0:X1",
        help="analyse these voxels only; ends may be left open",
    )


def add_oct_options(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--oct", type=Path, metavar="FILE", help="the structural volume, stored like the angiogram"
    )
    group.add_argument("--oct-variable", metavar="NAME", help="which array of an OCT file that holds several")


def add_region_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("measured region")
    kind = "a mask of the scan, or a picture of it from above"
    group.add_argument(
        "--region", type=Path, metavar="FILE", help=f"measure only where this is not 0: {kind}"
    )
    group.add_argument("--exclude", type=Path, metavar="FILE", help=f"leave out where this is not 0: {kind}")


def settings_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The options that were given of those that say what to measure and how: the settings and the region's files."""
    names = (*(field.name for field in dataclasses.fields(Settings)), "region", "exclude")
    values = {name: getattr(args, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _device(text: str) -> str:
    try:
        return checked_device(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _roi(text: str) -> Roi:
    try:
        z, y, x = ([int(end) if end.strip() else None for end in axis.split(":")] for axis in text.split(","))
        return tuple((start, stop) for start, stop in (z, y, x))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected three ranges such as 20:200,:,0:256, not {text!r}"
        ) from None
