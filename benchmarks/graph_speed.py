"""The whole `octa-rt graph` command beside scikit-image's thinning alone, and how it grows with the network.

    python -m benchmarks.graph_speed [--shape Z Y X] [--times N]

The larger mask repeats the volume `N` times, mirrored so that the vessels run on across the seams.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import seconds, time_command
from octa_rt import skeletonize
from octa_rt.core.arrays import Array
from octa_rt.simulate import draw_mask, grow_network

VOXEL_UM = 1.5


def run_command(mask: Array, folder: Path) -> tuple[float, float, int]:
    """The seconds and the peak GiB of a fresh process from the file to the result folder, and its segments."""
    np.save(folder / "mask.npy", mask)
    options = ["-o", folder / "result", "--overwrite", "--spacing", *[VOXEL_UM] * 3]
    elapsed, peak = time_command("graph", folder / "mask.npy", *options)
    return elapsed, peak, json.loads((folder / "result" / "summary.json").read_bytes())["n_segments"]


def main() -> None:
    import skan
    from skimage.morphology import skeletonize as peer_skeletonize

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=(350, 512, 512))
    parser.add_argument("--times", type=int, default=10, help="how many times larger the second mask is")
    args = parser.parse_args()
    z, y, x = args.shape
    mask = draw_mask(grow_network((z * VOXEL_UM, y * VOXEL_UM, x * VOXEL_UM), 0), (z, y, x), (VOXEL_UM,) * 3)
    print(f"{z}×{y}×{x}, {mask.mean():.1%} vessel, {psutil.cpu_count()} logical cores\n")

    small = mask[: z // 4, : y // 4, : x // 4]
    skan.summarize(skan.Skeleton(skeletonize(small)), separator="_")  # Compiles both.
    ours = min(seconds(lambda: skeletonize(mask)) for _ in range(2))
    start = time.perf_counter()
    thinned = peer_skeletonize(mask)
    theirs = time.perf_counter() - start
    tracing = seconds(lambda: skan.summarize(skan.Skeleton(thinned), separator="_"))
    print("| Job | Segments | Seconds | Peak GiB |\n|---|---|---|---|")
    print(f"| scikit-image `skeletonize` | | {theirs:.2f} | |")
    print(f"| the same and skan's `summarize` | | {theirs + tracing:.2f} | |")
    print(f"| `octa_rt.skeletonize` | | {ours:.2f} ({theirs / ours:.1f}× as fast) | |", flush=True)
    with tempfile.TemporaryDirectory() as name:
        run_command(small, Path(name))
        elapsed, peak, segments = min(run_command(mask, Path(name)) for _ in range(2))
        print(
            f"| `octa-rt graph` | {segments:,} | {elapsed:.2f} ({theirs / elapsed:.1f}× as fast) | {peak:.2f} |"
        )
        if args.times > 1:
            larger = np.pad(mask, ((0, 0), (0, (args.times - 1) * y), (0, 0)), mode="symmetric")
            elapsed, peak, segments = run_command(larger, Path(name))
            print(
                f"| the same on {args.times} times the volume | {segments:,} | {elapsed:.2f} | {peak:.2f} |"
            )


if __name__ == "__main__":
    main()
