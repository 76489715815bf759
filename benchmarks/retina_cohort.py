"""The command's time and memory from many en-face images to their table, with the reports."""

import argparse
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from octa_rt.core.memory import MIB


def resident_mib(process: psutil.Process) -> float:
    """With its children, and their shared libraries counted in each."""
    with suppress(psutil.NoSuchProcess):
        return float(sum(each.memory_info().rss for each in (process, *process.children())) / MIB)
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Further options go to `octa-rt retina`.")
    parser.add_argument("images", type=Path, help="a folder of images, which are repeated as needed")
    parser.add_argument("--count", type=int, default=200)
    args, options = parser.parse_known_args()
    with TemporaryDirectory() as folder:
        for number, image in enumerate(islice(cycle(sorted(args.images.iterdir())), args.count)):
            shutil.copy(image, Path(folder, f"{number}{image.suffix}"))
        command = [
            sys.executable,
            "-m",
            "octa_rt",
            "retina",
            f"{folder}/*.*",
            "-o",
            f"{folder}/out",
            *options,
        ]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            assert run.stdout is not None
            process = psutil.Process(run.pid)
            sizes = [resident_mib(process) for _ in run.stdout]  # A line for each image.
        seconds, used = time.perf_counter() - start, psutil.Process().cpu_times()
    if run.returncode:
        raise RuntimeError(f"{' '.join(command)} failed.")
    half, core_s = len(sizes) // 2, (used.children_user + used.children_system) / args.count
    print(f"{args.count} images: {args.count / seconds:.1f} a second, and {core_s:.2f} core-seconds each.")
    print(
        f"At most {max(sizes[:half]):.0f} MiB in the first half, and {max(sizes[half:]):.0f} in the second."
    )


if __name__ == "__main__":
    main()
