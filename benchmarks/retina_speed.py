"""The retina pipeline beside the bundled cortex job, and its network beside PyTorch with the same weights."""

import argparse
import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

import octa_rt
from export_tools.retina.recipe import LEVELS
from export_tools.retina.unet import Conv, UNet
from octa_rt.cli.benchmark.measure import describe_computer
from octa_rt.core.arrays import Array
from octa_rt.core.job import Job, thread_count
from octa_rt.inference.engine import Engine
from octa_rt.inference.model_set import load_model_set
from octa_rt.io.layout import shape_text
from octa_rt.segment.retina.networks import Segmenter
from octa_rt.simulate.retina import simulate_eye

SPACING = (3.125, 15.0, 15.0)
_SLICES = 64
"""About as many as an eye's inner retina is cut into."""


@dataclass(frozen=True)
class Timer:
    threads: int
    repeats: int
    clock: Callable[[], float]

    def __call__(self, function: Callable[[], object]) -> float:
        return statistics.median(timeit.repeat(function, timer=self.clock, repeat=self.repeats, number=1))


def time_eye(octa: Array, oct: Array, precision: str, timer: Timer) -> float:
    with octa_rt.RetinaPipeline(device="cpu", precision=precision, threads=timer.threads) as pipeline:
        run = partial(pipeline.run, octa, SPACING, axes="zyx", oct=oct)
        run()
        return timer(run)


def in_pytorch(name: str, file: Path) -> UNet:
    """The network with plain `Conv2d` layers, which hold the weights of its ONNX file."""
    graph, network, order = onnx.load(file).graph, UNet(LEVELS[name]), []
    constants = {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer
    }
    for path, layer in network.named_modules():
        if isinstance(layer, Conv):
            layer.register_forward_hook(lambda conv, *_, path=path: order.append((path, conv)))
    network(torch.zeros(1, 1, 32, 32))  # The file lists the layers in the order in which they run.
    for (path, conv), node in zip(
        order, (node for node in graph.node if node.op_type == "Conv"), strict=True
    ):
        plain = nn.Conv2d(conv.shape[1], conv.shape[0], conv.shape[2], conv.stride, conv.padding)
        plain.load_state_dict({"weight": constants[node.input[1]], "bias": constants[node.input[2]]})
        network.set_submodule(path, plain)
    return network


def time_network(name: str, slices: Array, timer: Timer) -> dict[str, float]:
    """Seconds from float32 slices to their masks. PyTorch gets its best batch size in each layout."""
    models, times = load_model_set("retina"), {}
    for precision in ("fast", "exact"):
        segment = Segmenter(Engine(models, "cpu", precision), slices.shape[1:], Job(timer.threads))
        ours = segment.slices(name, slices)
        times[precision] = timer(partial(segment.slices, name, slices))
    network = in_pytorch(name, models.folder / f"{name}.onnx")

    @torch.inference_mode()
    def peer(batch: int) -> Array:
        return torch.cat([network(part) > 0 for part in torch.from_numpy(slices)[:, None].split(batch)])[
            :, 0
        ].numpy()

    for label, layout in (
        ("PyTorch", torch.contiguous_format),
        ("PyTorch, channels-last", torch.channels_last),
    ):
        network.to(memory_format=layout)  # type: ignore[call-overload]
        if np.mean(peer(1) != ours) > 1e-4:
            raise RuntimeError("PyTorch and ONNX Runtime do not compute the same network.")
        times[label] = min(timer(partial(peer, batch)) for batch in (1, 4))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--eye", type=Path, help="a folder with octa.tif and oct.tif as B-scans; default: simulated"
    )
    parser.add_argument("--repeats", type=int, default=3, help="warm runs, of which the median counts")
    parser.add_argument(
        "--cpu-time", action="store_true", help="one thread and its CPU time, for a busy computer"
    )
    args = parser.parse_args()
    threads, clock = (1, time.process_time) if args.cpu_time else (thread_count(None), time.perf_counter)
    timer = Timer(threads, args.repeats, clock)
    torch.set_num_threads(threads)
    if args.eye:
        volumes = (octa_rt.read_volume(args.eye / name, "yzx").data for name in ("octa.tif", "oct.tif"))
        octa, oct = (np.pad(v, ((0, max(640 - len(v), 0)), (0, 0), (0, 0))) for v in volumes)
    else:
        eye = simulate_eye((640, 400, 400), SPACING, bowl_um=400)
        octa, oct = eye.octa, eye.oct
    print(f"{describe_computer()}\n\n| Array to result | Seconds |\n|---|--:|")
    for precision in ("exact", "fast"):
        seconds = time_eye(octa, oct, precision, timer)
        print(f"| An eye of {shape_text(octa.shape)} with its OCT, {precision} | {seconds:.2f} |")

    middle = int(octa.mean((1, 2)).argmax())
    slices = (octa[max(middle - _SLICES, 0) : middle] / np.float32(octa.max())).astype(np.float32)
    print(
        f"\n| {len(slices)} slices | Peer | Its seconds | Over ours, exact | Over ours, fast |\n|---|---|--:|--:|--:|"
    )
    for name in LEVELS:
        times = time_network(name, slices, timer)
        exact, fast = times.pop("exact"), times.pop("fast")
        for peer, seconds in times.items():
            ratios = f"{seconds / exact:.2f} | {seconds / fast:.2f}"
            print(f"| `{name}` ({exact:.2f} s; fast {fast:.2f} s) | {peer} | {seconds:.2f} | {ratios} |")


if __name__ == "__main__":
    main()
