"""octa_rt beside `torch.compile` and MONAI on a GPU, in one run. Needs the `cuda` extra and a CUDA build of PyTorch."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks import peer_networks
from benchmarks.accuracy_metrics import agreement
from benchmarks.speed import NETWORKS, parser_with_scan_options, time_ours
from benchmarks.speed_rows import SPACING
from benchmarks.timing import seconds
from export_tools.published import files
from export_tools.published.convert import convert
from export_tools.published.matlab import read_network
from octa_rt.cli.benchmark.measure import describe_computer
from octa_rt.core.arrays import Array
from octa_rt.core.free_memory import available_bytes
from octa_rt.core.job import Job
from octa_rt.core.memory import GIB
from octa_rt.inference.blocks import Block
from octa_rt.inference.engine import Engine
from octa_rt.inference.model_set import load_model_set
from octa_rt.simulate import simulate_scan


def ours_on_the_card(volume: Array, models: Path | str, precision: str, device: str, repeats: int) -> float:
    engine = Engine(load_model_set(models), device, precision)
    runner = engine.runner(volume.shape, available_bytes(), Job())
    block = Block.whole(volume)

    def run() -> None:
        for name in NETWORKS:
            runner.apply(name, [block] * len(engine.models.networks[name].inputs), block.box)

    run()
    return seconds(run, repeats)


def compiled(network: peer_networks.Network, volume: torch.Tensor, dtype: str, repeats: int) -> float:
    """The best of three tile sizes, with the overlap that leaves no seams."""
    halo = peer_networks.peer_halo(network)

    def attempt(tile: tuple[int, ...]) -> float:
        torch.compiler.reset()
        forward = torch.compile(
            peer_networks.torch_function(network, str(volume.device), dtype), dynamic=False
        )
        piece = volume.new_empty(1, network[0].channels, *(edge + 2 * halo for edge in tile)).uniform_()
        count = math.prod(math.ceil(n / edge) for n, edge in zip(volume.shape, tile, strict=True))

        @torch.no_grad()
        def run() -> None:
            torch.stack([forward(piece)[0, 0, 0, 0, 0] for _ in range(count)]).sum().item()

        run()
        return seconds(run, repeats)

    return min(
        map(attempt, {peer_networks.even_tile(volume.shape, edge, network) for edge in (128, 176, 256)})
    )


def main() -> None:
    parser = parser_with_scan_options(__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries the script itself, with a small --shape")
    parser.add_argument("--json", type=Path, help="also write the seconds to this file")
    args = parser.parse_args()
    device, repeats = args.device, args.repeats
    source, scan = args.source or files.download(), simulate_scan(tuple(args.shape), SPACING, args.seed).scan
    volume, rows = np.clip(scan / scan.mean() * 0.22, 0, 1), {}
    with tempfile.TemporaryDirectory() as folder:
        convert(source, Path(folder))
        for name, models in (("published", Path(folder)), ("bundled", "bundled")):
            on_cpu = time_ours(scan, models, "exact", 1)[1]
            for precision in ("exact", "fast"):
                label = f"octa_rt, {name} {precision}"
                rows[f"{label}, data on the card"] = ours_on_the_card(
                    volume, models, precision, device, repeats
                )
                timings, result = time_ours(scan, models, precision, repeats, device)
                rows[f"{label}, array to measured graph"] = timings["total"]
                print(f"{label} beside the CPU's exact result: {agreement(on_cpu, result)}")

    tensor, dtype = torch.from_numpy(volume).to(device), "float16" if device == "cuda" else "float32"
    networks = [read_network(source / file) for file in files.FILES.values()]
    rows[f"torch.compile, {dtype}"] = sum(compiled(network, tensor, dtype, repeats) for network in networks)
    rows[f"MONAI, {dtype}"] = sum(
        peer_networks.time_monai(network, tensor, (128, 192, 256), math.inf, dtype).seconds
        for network in networks
    )
    if device == "cuda":
        torch.cuda.empty_cache()
        ballast = torch.empty(
            max(torch.cuda.mem_get_info()[0] - 4 * GIB, 0), dtype=torch.uint8, device=device
        )
        rows["octa_rt, bundled exact, with 4 GiB free"] = time_ours(scan, "bundled", "exact", 1, device)[0][
            "total"
        ]
        del ballast
    if args.json:
        args.json.write_text(json.dumps(rows), encoding="utf-8")
    print(f"\n{describe_computer()}\n\n| | ms |\n|---|--:|")
    for label, duration in rows.items():
        print(f"| {label} | {1000 * duration:.0f} |")


if __name__ == "__main__":
    main()
