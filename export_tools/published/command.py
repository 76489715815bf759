"""Convert the MATLAB networks of Stefan and Lee (2020) to a model set."""

import argparse
from pathlib import Path

from export_tools.cli import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from", dest="source", type=Path, metavar="DIR", help="the three MAT files (default: download them)"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="default: where `--models published` finds it"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a set made from other MAT files")


def run(args: argparse.Namespace) -> int:
    require_extra("export", "onnx", "matio", "pooch")
    from export_tools.published.convert import convert
    from export_tools.published.files import download
    from octa_rt.inference.model_set import installed_folder

    folder = args.output or installed_folder("published")
    errors = convert(args.source or download(), folder, overwrite=args.overwrite)
    for name, error in errors.items():
        print(f"{name}: the fast forms match the plain one to {error:.1e}")
    print(f"Wrote {folder}")
    return 0
