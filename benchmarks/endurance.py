"""Whether memory stays flat over many scans, and whether time and memory grow in step with a scan's size.

python -m benchmarks.endurance repeat [--volumes 200]
python -m benchmarks.endurance size [--shape 350 512 512]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import psutil
from numpy.lib.format import open_memmap

import octa_rt
from benchmarks.timing import time_command
from octa_rt.core.arrays import Array
from octa_rt.simulate import simulate_scan

SPACING_UM = (1.5, 1.5, 1.5)
MIB = 2**20


def repeat(shape: tuple[int, ...], volumes: int, models: str | None) -> None:
    """One pipeline reads, analyses and saves scans of varying shapes, as a host program would."""
    scan, rng = simulate_scan(shape, SPACING_UM).scan, np.random.default_rng(0)
    process, resident, handles = psutil.Process(), [], []
    with tempfile.TemporaryDirectory() as folder, octa_rt.Pipeline(models) as pipeline:
        for _ in range(volumes):
            np.save(
                Path(folder, "scan.npy"), scan[tuple(slice(rng.integers(size // 4), None) for size in shape)]
            )
            pipeline.run(Path(folder, "scan.npy"), SPACING_UM).save(Path(folder, "out"), overwrite=True)
            resident.append(process.memory_info().rss / MIB)
            handles.append((process.num_threads(), len(process.open_files())))
    tenths = [float(np.median(part)) for part in np.array_split(resident, 10)]
    print(f"Median resident MiB in each tenth of {volumes} volumes:", *(f"{value:.0f}" for value in tenths))
    print(f"Last tenth against the second: {tenths[-1] / tenths[1]:.3f}×")
    print(f"Threads and open files: {handles[volumes // 10]} after the first tenth, {handles[-1]} at the end")


def size(shape: tuple[int, ...], models: str | None) -> None:
    """The whole command on a scan, and on 2 × 5 mirrored copies of it side by side."""
    scan = simulate_scan(shape, SPACING_UM).scan
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.npy") for name in ("warm-up", "usual", "tenfold")]
        np.save(paths[0], scan[:64, :64, :64])
        np.save(paths[1], scan)
        _save_mirrored(scan, 2, 5, paths[2])
        del scan
        options = ["--spacing", *SPACING_UM, *(["--models", models] if models else [])]
        runs = [time_command("analyze", path, "-o", path.with_suffix(""), *options) for path in paths]
    _, (seconds, peak), (more_seconds, higher_peak) = runs
    print(f"{'×'.join(map(str, shape))}: {seconds:.1f} s, {peak:.2f} GiB")
    print(f"Ten times the voxels: {more_seconds:.1f} s, {higher_peak:.2f} GiB")
    print(f"Time {more_seconds / seconds:.1f}× (at most 12), memory {higher_peak / peak:.1f}× (at most 10)")


def _save_mirrored(scan: Array, rows: int, columns: int, path: Path) -> None:
    """Mirroring joins the vessels across the seams, so the graph is one network of the full size."""
    depth, height, width = scan.shape
    out = open_memmap(path, "w+", scan.dtype, (depth, rows * height, columns * width))
    for z, plane in enumerate(scan):
        out[z] = np.pad(plane, ((0, (rows - 1) * height), (0, (columns - 1) * width)), "symmetric")
    out.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("test", choices=("repeat", "size"))
    parser.add_argument(
        "--shape", type=int, nargs=3, help="default: 64 128 128 to repeat, 350 512 512 for size"
    )
    parser.add_argument("--volumes", type=int, default=200)
    parser.add_argument("--models")
    args = parser.parse_args()
    if args.test == "repeat":
        repeat(tuple(args.shape or (64, 128, 128)), args.volumes, args.models)
    else:
        size(tuple(args.shape or (350, 512, 512)), args.models)


if __name__ == "__main__":
    main()
