"""Freeze octa-rt, with its worker, into one folder that needs no Python and compiles nothing at launch.

The folder runs on the operating system that it was made on.
"""

import argparse
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from octa_rt.core.errors import InputError
from octa_rt.output.report.document import PLOTLY_SCRIPT

_PACKAGES = ("octa_rt", "exported_models")

_FOUND_BY_NAME = ("matplotlib.backends.backend_svg", "matplotlib.backends.backend_pdf")

_NOT_OF_THE_WORKER = (
    "plotly",
    "statsmodels",
    "pandas",
    "dask",
    "distributed",
    "networkx",
    "napari",
    "qtpy",
    "magicgui",
)
_USED_IF_INSTALLED = (
    "torch",
    "onnx",
    "sympy",
    "IPython",
    "pytest",
    "hypothesis",
    "tkinter",
    "setuptools",
    "pooch",
)
"""By our libraries, in parts that we do not call."""
_UNUSED_CODECS = ("avif", "bcn", "cms", "pcodec", "sperr", "sz3", "tiff", "ultrahdr", "zfp")
_LEFT_OUT = (
    *_NOT_OF_THE_WORKER,
    *_USED_IF_INSTALLED,
    "PIL._avif",
    *(f"imagecodecs._{name}" for name in _UNUSED_CODECS),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--cuda", action="store_true", help="keep ONNX Runtime's CUDA provider")


def run(args: argparse.Namespace) -> int:
    from export_tools.cli import require_extra

    require_extra("freeze", "PyInstaller")
    if os.path.lexists(args.output):
        raise InputError(f"{args.output} exists. Name a new folder.")
    work = args.output.absolute().with_name(f".{args.output.name}.partial")
    try:
        folder = _collect(work)
        _trim(folder / "_internal", args.cuda)
        if sys.platform == "linux":
            _strip(folder / "_internal")
        print("Compiling the kernels", flush=True)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        subprocess.run([folder / "octa-rt", "doctor"], env=environment, check=True)
        folder.rename(args.output)
    except subprocess.CalledProcessError as error:
        raise OSError(f"Freezing failed with exit status {error.returncode}. The cause is above.") from None
    finally:
        shutil.rmtree(work, ignore_errors=True)
    size = sum(file.lstat().st_size for file in args.output.rglob("*"))
    print(f"Wrote {args.output}, {size / 1e6:.0f} MB. Start the worker with {args.output / 'octa-rt'} worker")
    return 0


def _collect(work: Path) -> Path:
    """Have PyInstaller gather Python and the libraries. Their metadata holds their versions and licences."""
    print("Collecting Python and the libraries", flush=True)
    script = metadata.distribution("plotly").locate_file(PLOTLY_SCRIPT)  # All that we use of its 70 MB.
    options = [
        *(
            "--name=octa-rt",
            "--noconfirm",
            "--noupx",
            "--log-level=ERROR",
            "--recursive-copy-metadata=octa_rt",
        ),
        *(f"--{kind}path={work / kind}" for kind in ("dist", "work", "spec")),
        *(f"--collect-all={name}" for name in _PACKAGES),
        *("--collect-submodules=imagecodecs", "--collect-data=onnxruntime"),
        f"--add-data={script}:{Path(PLOTLY_SCRIPT).parent}",
        *(f"--hidden-import={name}" for name in _FOUND_BY_NAME),
        *(f"--exclude-module={name}" for name in _LEFT_OUT),
    ]
    subprocess.run(
        [sys.executable, "-m", "PyInstaller", *options, Path(__file__).with_name("entry.py")], check=True
    )
    return work / "dist/octa-rt"


def _trim(libraries: Path, cuda: bool) -> None:
    """Remove what was compiled for the builder's processor, and the parts of ONNX Runtime that Python never loads."""
    for name in _PACKAGES:
        for folder in list((libraries / name).rglob("__pycache__")):
            shutil.rmtree(folder)
    patterns = ["libonnxruntime.*", "onnxruntime.dll", "*onnxruntime_providers_tensorrt*"]
    for pattern in patterns if cuda else [*patterns, "*onnxruntime_providers_cuda*"]:
        for file in list(libraries.rglob(pattern)):
            file.unlink()


def _strip(libraries: Path) -> None:
    """Remove debugging symbols. PyInstaller's --strip also takes the libraries that wheels carry, and breaks some."""
    files = [
        file for file in libraries.rglob("*.so*") if file.parent.suffix != ".libs" and not file.is_symlink()
    ]
    subprocess.run(["strip", "--strip-unneeded", *files], check=True)
