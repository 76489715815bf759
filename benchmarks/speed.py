"""octa_rt beside an earlier release and its peers on the CPU, in one run. Prints the tables of docs/speed.md."""

import argparse
import json
import math
import multiprocessing
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tifffile

import octa_rt
from benchmarks import peer_networks, peer_stages
from benchmarks.accuracy_metrics import agreement
from benchmarks.speed_rows import ROWS, SPACING, Rows
from benchmarks.timing import seconds, time_command
from export_tools.published import files
from export_tools.published.convert import convert
from export_tools.published.matlab import read_network
from octa_rt.cli.benchmark.measure import describe_computer
from octa_rt.core.arrays import Array
from octa_rt.core.job import thread_count
from octa_rt.simulate import simulate_scan

NETWORKS = tuple(files.FILES)
_MONAI = "MONAI sliding window"
_DEPENDENCIES = "import numpy, scipy.ndimage, skimage.morphology, numba, networkx, tifffile, onnxruntime"


def parser_with_scan_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--from", dest="source", type=Path, help="the authors' MAT files (default: download them)"
    )
    parser.add_argument("--shape", type=int, nargs=3, default=(350, 512, 512))
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--repeats", type=int, default=3, help="warm runs, of which the median counts")
    return parser


def time_ours(
    scan: Array, models: Path | str, precision: str, repeats: int, device: str = "cpu"
) -> tuple[dict[str, float], octa_rt.Result]:
    """The stage timings of the median run, with "networks", "rest" and "total" added, and a result."""
    runs = []
    with octa_rt.Pipeline(models, device, precision) as pipeline:
        pipeline.run(scan if device == "cuda" else scan[:64, :64, :64], SPACING, axes="zyx")
        for _ in range(repeats):
            start = time.perf_counter()
            result = pipeline.run(scan, SPACING, axes="zyx")
            total, timings = time.perf_counter() - start, dict(result.summary["timings_s"])
            networks = sum(timings[name] for name in NETWORKS)
            runs.append(timings | {"networks": networks, "rest": total - networks, "total": total})
    return sorted(runs, key=lambda run: run["total"])[len(runs) // 2], result


def run_command(scan: Array, scratch: Path, models: Path | str, repeats: int) -> dict[str, float]:
    """The seconds and peak GiB of the whole command, from a TIFF file to a result folder."""
    tifffile.imwrite(scratch / "scan.tif", scan)
    arguments = [
        "analyze",
        scratch / "scan.tif",
        "--models",
        models,
        "--device",
        "cpu",
        "--spacing",
        *SPACING,
    ]
    runs = []
    for _ in range(repeats):
        runs.append(time_command(*arguments, "-o", scratch / "result"))
        shutil.rmtree(scratch / "result")
    times, peaks = zip(*runs, strict=True)
    return {"seconds": statistics.median(times), "peak_gib": max(peaks)}


def measure_ours(scan: Array, published: Path, scratch: Path, repeats: int) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for name, models, count in (("bundled", "bundled", repeats), ("published", published, 1)):
        record[f"{name} exact"], exact = time_ours(scan, models, "exact", count)
        record[f"{name} fast"], fast = time_ours(scan, models, "fast", count)
        record[f"{name} agreement"] = agreement(exact, fast)
        record[f"{name} command"] = run_command(scan, scratch, models, 1)
        if name == "bundled":
            reading = seconds(lambda: octa_rt.read_volume(scratch / "scan.tif").data.max())
            record["files"] = reading + seconds(lambda: exact.save(scratch / "saved"))  # noqa: B023
    record["stack"] = peer_stages.time_stages(scan, exact)
    record["sections"] = len(peer_stages.fitted_sections(exact))
    record["vessel fraction"] = float(exact.mask.mean())
    record["thinning"] = seconds(lambda: octa_rt.skeletonize(exact.mask), repeats)
    record["small command"] = run_command(np.ascontiguousarray(scan[:64, :128, :128]), scratch, "bundled", 7)
    record["imports"] = seconds(lambda: subprocess.run([sys.executable, "-c", _DEPENDENCIES], check=True), 7)
    return record


def measure_peers(volume: Array, source: Path, names: list[str]) -> dict[str, dict[str, Any]]:
    timings: dict[str, dict[str, Any]] = {name: {} for name in names}
    for name in names:
        for role, file in files.FILES.items():
            network = read_network(source / file)
            if name == _MONAI:
                import torch

                timing = peer_networks.time_monai(network, torch.from_numpy(volume), (64, 128), 2.0)
            else:
                limit_s = math.inf if name.startswith("OpenVINO") else 3.0
                # A process each, since the peers keep the memory that they have used.
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    job = name, network, volume, thread_count(None), limit_s
                    timing = pool.submit(peer_networks.time_peer, *job).result()
            timings[name][role] = asdict(timing)
            print(f"{name}, {role}: {timing}", file=sys.stderr, flush=True)
    return timings


def print_tables(ours: Mapping[str, Any], peers: Mapping[str, Mapping[str, Any]]) -> None:
    rows = {name: [peer[role]["seconds"] for role in NETWORKS] for name, peer in peers.items()}
    for name in ("published exact", "published fast", "bundled exact", "bundled fast"):
        rows[f"**octa_rt, {name}**"] = [ours[name][role] for role in NETWORKS]
    print("| Networks | EnhVess | SegVess | ConVess | Sum |\n|---|--:|--:|--:|--:|")
    for name, times in rows.items():
        scaled = any(timing["share_run"] < 1 for timing in peers.get(name, {}).values())
        print(
            f"| {name}{' (scaled)' * scaled} | " + " | ".join(f"{t:.1f}" for t in (*times, sum(times))) + " |"
        )

    float32, bfloat16 = (sum(rows.get(f"OpenVINO {kind}", [math.nan])) for kind in ("float32", "bfloat16"))
    stack, published, bundled = sum(ours["stack"].values()), ours["published exact"], ours["bundled exact"]
    comparisons = {
        "Published networks, exact | OpenVINO float32": (published["networks"], float32),
        "Published networks, fast | OpenVINO bfloat16": (ours["published fast"]["networks"], bfloat16),
        "Bundled networks | OpenVINO float32, published networks": (bundled["networks"], float32),
        "All but the networks, published recipe | SciPy, scikit-image and skan": (published["rest"], stack),
        "Thinning | scikit-image": (ours["thinning"], ours["stack"]["thinning"]),
        "Bundled, array to measured graph | the reference stack": (bundled["total"], float32 + stack),
        "Bundled, fast, array to measured graph | the same with OpenVINO bfloat16": (
            ours["bundled fast"]["total"],
            bfloat16 + stack,
        ),
        "Reading and writing | the job between them": (ours["files"], bundled["total"]),
        "The command on 64×128×128 | importing its dependencies": (
            ours["small command"]["seconds"],
            ours["imports"],
        ),
    }
    print("\n| octa_rt | Beside | Ours (s) | Theirs (s) | Theirs / ours |\n|---|---|--:|--:|--:|")
    for label, (own, other) in comparisons.items():
        print(f"| {label} | {own:.2f} | {other:.2f} | {other / own:.2f} |")
    for name in ("bundled", "published"):
        print(
            f"\n{name}: the command {ours[f'{name} command']}; fast beside exact {ours[f'{name} agreement']}"
        )


def main() -> None:
    parser, names = parser_with_scan_options(__doc__), [*peer_networks.PEERS, _MONAI]
    parser.add_argument("--peers", nargs="*", choices=names, default=names)
    parser.add_argument("--json", type=Path, help="write every figure, with each peer's best setting")
    rows = [*ROWS, "peers"]
    parser.add_argument(
        "--rows", nargs="+", choices=rows, default=rows, help="what to measure (default: all)"
    )
    parser.add_argument("--release", type=Path, help="a checkout of the release to compare with")
    parser.add_argument(
        "--scan", type=Path, help="a .npy file of 1.5 µm voxels, in place of a simulated scan"
    )
    args = parser.parse_args()
    scan = np.load(args.scan) if args.scan else simulate_scan(tuple(args.shape), SPACING, args.seed).scan
    print(f"{describe_computer()}\n\n| Job | octa_rt | Beside |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        measured = Rows(scan, Path(folder), args.release, args.repeats)
        for row in (row for row in args.rows if row in ROWS):
            for line in getattr(measured, row)():
                print(f"| {' | '.join(line)} |", flush=True)
    if "peers" in args.rows:
        _beside_peers(scan, args)


def _beside_peers(scan: Array, args: argparse.Namespace) -> None:
    source = args.source or files.download()
    with tempfile.TemporaryDirectory() as folder:
        convert(source, Path(folder, "published"))
        ours = measure_ours(scan, Path(folder, "published"), Path(folder), args.repeats)
    print(ours, file=sys.stderr, flush=True)
    peers = measure_peers(np.clip(scan / scan.mean() * 0.22, 0, 1), source, args.peers)
    computer = msgspec.to_builtins(describe_computer())
    print()
    print_tables(ours, peers)
    if args.json:
        args.json.write_text(json.dumps({"computer": computer, "ours": ours, "peers": peers}, indent=2))


if __name__ == "__main__":
    main()
