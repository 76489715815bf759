"""The options of every command that makes a graph. `settings_keywords` collects the settings among them."""

import argparse

from octa_rt.core.settings import Settings
from octa_rt.output.exports import EXPORTS


def add_graph_options(parser: argparse.ArgumentParser) -> None:
    """The graph's settings, and a flag for each export, which adds its name to `args.exports`."""
    group = parser.add_argument_group("graph")
    group.add_argument(
        "--prune-radii",
        type=float,
        metavar="N",
        help=f"prune spurs and loops within N local radii (default {Settings.prune_radii}; 0 keeps them)",
    )
    group.add_argument(
        "--min-branch",
        dest="min_branch_um",
        type=float,
        metavar="UM",
        help="also prune shorter free branches",
    )
    group.add_argument(
        "--no-prune-by-fit",
        dest="prune_by_fit",
        action="store_const",
        const=False,
        help="keep dim segments whose sections are not Gaussian",
    )
    group.add_argument(
        "--bridge", dest="bridge_gap_um", type=float, metavar="UM", help="bridge gaps of up to this length"
    )
    origin = group.add_mutually_exclusive_group()
    origin.add_argument(
        "--order-from",
        choices=("surface", "penetrating"),
        help=f"the vessels of branching order 1 (default {Settings.order_from})",
    )
    origin.add_argument(
        "--order-point",
        dest="order_points_um",
        type=float,
        nargs=3,
        action="append",
        metavar=("Z", "Y", "X"),
        help="the vessel nearest to this point, in µm, has order 1; may be repeated",
    )
    group.add_argument(
        "--surface-depth",
        dest="surface_depth_um",
        type=float,
        metavar="UM",
        help="surface vessels lie above this depth (default: the network's top layer)",
    )
    group.add_argument(
        "--depth-bin",
        dest="depth_bin_um",
        type=float,
        metavar="UM",
        help=f"the layers' thickness for densities by depth (default {Settings.depth_bin_um:g})",
    )

    group = parser.add_argument_group("further files")
    for name, export in EXPORTS.items():
        group.add_argument(
            f"--{name}",
            dest="exports",
            action="append_const",
            const=name,
            default=[],
            help=export.description,
        )


def add_mask_options(parser: argparse.ArgumentParser) -> None:
    """The settings that apply only to a mask that the user gives."""
    group = parser.add_argument_group("cleaning (default: none)")
    group.add_argument(
        "--close",
        dest="close_mask",
        action="store_const",
        const=True,
        help="close the mask with a 3×3×3 cube",
    )
    group.add_argument(
        "--min-component",
        dest="min_component_voxels",
        type=int,
        metavar="VOXELS",
        help="drop smaller components",
    )
