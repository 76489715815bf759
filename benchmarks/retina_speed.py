"""The time for an eye's volume, and the retina's networks beside PyTorch."""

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
from scipy.special import logit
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
from octa_rt.segment.retina.orientation import Turn
from octa_rt.simulate.retina import simulate_eye

SPACING = (3.125, 15.0, 15.0)
_SLICES = 8
"""Two of PyTorch's larger batches."""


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


def in_pytorch(network: UNet) -> UNet:
    """With plain `Conv2d` layers in the channels-last layout, which is PyTorch's quicker one."""
    for path, conv in list(network.named_modules()):
        if isinstance(conv, Conv):
            plain = nn.Conv2d(conv.shape[1], conv.shape[0], conv.shape[2], conv.stride, conv.padding)
            plain.load_state_dict({"weight": conv.kernel(), "bias": conv.bias})
            network.set_submodule(path, plain)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def time_network(name: str, slices: Array, timer: Timer) -> dict[str, float]:
    """Seconds from float32 slices to their masks. PyTorch gets its best batch size."""
    models, times = load_model_set("retina"), {}
    slices = np.ascontiguousarray(Turn.picked_by(slices).of(slices))
    for precision in ("fast", "exact"):
        segment = Segmenter(Engine(models, "cpu", precision), slices.shape[1:], Job(timer.threads))
        ours = segment.slices(name, slices)
        times[precision] = timer(partial(segment.slices, name, slices))

    @torch.inference_mode()
    def peer(network: UNet, batch: int) -> Array:
        least = logit(models.networks[name].threshold)
        parts = torch.from_numpy(slices)[:, None].split(batch)
        return torch.cat([network(part) > least for part in parts])[:, 0].numpy()

    same = in_pytorch(UNet.from_onnx(onnx.load(models.folder / f"{name}.onnx")))
    if np.mean(peer(same, 1) != ours) > 1e-4:
        raise RuntimeError("PyTorch and ONNX Runtime do not compute the same network.")
    # The teacher's weights do not ship, and do not change its time.
    teacher = {"PyTorch with its teacher": in_pytorch(UNet(LEVELS[name]))} if same.separable else {}
    for label, network in {"PyTorch": same, **teacher}.items():
        times[label] = min(timer(partial(peer, network, batch)) for batch in (1, 4))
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
    for name in LEVELS:
        times = time_network(name, slices, timer)
        each = ", ".join(f"{way} {1000 * seconds / len(slices):.0f}" for way, seconds in times.items())
        print(f"\nMilliseconds a slice for `{name}`: {each}")


if __name__ == "__main__":
    main()
