"""What the training commands have in common."""

import argparse
from pathlib import Path

from octa_rt.cli.options import add_device_option
from octa_rt.core.devices import split_device
from octa_rt.core.errors import InputError


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number of 0 or more, not {text!r}")
    return int(text)


def add_training_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the model set to write"
    )
    parser.add_argument("--seed", type=count, default=0)
    add_device_option(parser)
    parser.add_argument("--threads", type=int, help="default: all cores")
    parser.add_argument("--checkpoints", type=Path, metavar="DIR", help="default: checkpoints in the output")
    parser.add_argument("--overwrite", action="store_true", help="replace a model set in the output folder")


def prepare_training(args: argparse.Namespace) -> str:
    """Check that a run can start and be written, and set PyTorch up for it. Returns the device."""
    from export_tools.cli import require_extra

    require_extra("train", "torch", "onnx")
    import torch

    from octa_rt.core.job import thread_count
    from octa_rt.inference.model_set import MANIFEST

    if (args.output / MANIFEST).exists() and not args.overwrite:
        raise InputError(
            f"{args.output} already holds a model set. Choose another folder or add --overwrite."
        )
    kind, number = split_device(args.device)
    has_card = torch.cuda.is_available() and number < torch.cuda.device_count()
    if kind == "cuda" and not has_card:
        raise InputError(
            f"PyTorch finds no GPU {args.device}. Install a CUDA build of it, or use --device cpu."
        )
    torch.set_num_threads(thread_count(args.threads))
    return f"cuda:{number}" if kind != "cpu" and has_card else "cpu"
