"""The published networks in other runtimes, from the plain export, each in the tiles that suit it best."""

import itertools
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from export_tools.rewrite.layers import Layer, alignment, margins
from export_tools.rewrite.plain import plain_model
from octa_rt.core.arrays import Array
from octa_rt.inference.sessions import ort

Network = list[Layer]
Run = Callable[[Array], Array]
Peer = Callable[[Network, Sequence[int], int, int], Run]
"""Gets the network, the input's shape, the threads in all and how many of them will call at once."""


def openvino(precision: str, network: Network, shape: Sequence[int], threads: int, workers: int) -> Run:
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # It would report the import.
    import openvino as ov

    core = ov.Core()
    model = core.read_model(plain_model(network).SerializeToString())
    model.reshape(list(shape))
    options = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": workers,
    }
    compiled, own = core.compile_model(model, "CPU", options), threading.local()

    def run(tile: Array) -> Array:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        return np.asarray(own.request.infer([tile], share_inputs=True, share_outputs=True)[0])

    return run


def plain_onnx_runtime(network: Network, shape: Sequence[int], threads: int, workers: int) -> Run:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads // workers
    session = ort.InferenceSession(
        plain_model(network).SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return lambda tile: session.run(None, {"input": tile})[0]


def torch_function(network: Network, device: str = "cpu", dtype: str = "float32") -> Callable[[Any], Any]:
    """The network on channels-last tensors."""
    import torch
    from torch.nn import functional

    def tensor(array: Array) -> torch.Tensor:
        flushed = torch.tensor(
            np.where(np.abs(array) < 1e-30, 0, array), dtype=getattr(torch, dtype), device=device
        )
        return flushed.contiguous(memory_format=torch.channels_last_3d) if array.ndim == 5 else flushed

    steps = [
        (layer.kind, [network.index(x) for x in layer.inputs], layer.radius, layer.ceiling)
        for layer in network[1:]
    ]
    weights = [
        None if layer.weight is None else (tensor(layer.weight), tensor(layer.bias)) for layer in network[1:]
    ]

    def forward(volume: torch.Tensor) -> torch.Tensor:
        outputs = [volume.to(getattr(torch, dtype)).contiguous(memory_format=torch.channels_last_3d)]
        for (kind, sources, radius, ceiling), parameters in zip(steps, weights, strict=True):
            x = outputs[sources[0]]
            if parameters is None:
                if kind == "concat":
                    x = torch.cat([outputs[i] for i in sources], 1)
                elif kind == "pool":
                    x = functional.max_pool3d(x, 2)
                else:
                    x = (
                        x.softmax(1)[:, 1:]
                        if kind == "softmax"
                        else x.clamp_(0, None if kind == "relu" else ceiling)
                    )
            elif kind == "conv":
                x = functional.conv3d(x, *parameters, padding=radius)
            elif kind == "up":
                x = functional.conv_transpose3d(x, *parameters, stride=2, padding=1)
            else:
                x = torch.addcmul(parameters[1][:, None, None, None], x, parameters[0][:, None, None, None])
            outputs.append(x)
        return outputs[-1]

    return forward


def pytorch(compiled: bool, network: Network, shape: Sequence[int], threads: int, workers: int) -> Run:
    import torch

    torch.set_num_threads(threads)
    forward = torch_function(network)
    if compiled:
        torch.compiler.reset()
        forward = torch.compile(forward, dynamic=False, options={"freezing": True})
    return torch.no_grad()(lambda tile: forward(torch.from_numpy(tile)).numpy())


PEERS: dict[str, tuple[Peer, bool]] = {
    "OpenVINO float32": (partial(openvino, "f32"), True),
    "OpenVINO bfloat16": (partial(openvino, "bf16"), True),
    "ONNX Runtime, plain export": (plain_onnx_runtime, False),
    "PyTorch, eager": (partial(pytorch, False), False),
    "PyTorch, compiled": (partial(pytorch, True), False),
}
"""Each with whether it is also tried with one tile a thread."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    tile: tuple[int, ...]
    workers: int = 1
    share_run: float = 1.0
    """Below 1, `seconds` is scaled from this share of the tiles."""


def peer_halo(network: Network) -> int:
    """The least overlap that leaves no seams in a network that pads its layers."""
    return -(-margins(network)[network[0]] // alignment(network)) * alignment(network)


def even_tile(shape: Sequence[int], edge: int, network: Network) -> tuple[int, ...]:
    """Tiles of about `edge` that divide the volume with the least waste."""
    step = alignment(network)
    return tuple(math.ceil(n / max(round(n / edge), 1) / step) * step for n in shape)


def time_tiles(
    peer: Peer,
    network: Network,
    volume: Array,
    tile: tuple[int, ...],
    threads: int,
    workers: int,
    limit_s: float,
) -> Timing:
    """The warm time for the whole (z, y, x) volume, scaled up if it stops after `limit_s`. Padding is not timed."""
    halo, channels = peer_halo(network), network[0].channels
    padded = np.pad(
        volume, [(halo, halo + -n % edge) for n, edge in zip(volume.shape, tile, strict=True)], "edge"
    )
    corners = list(
        itertools.product(*(range(0, n, edge) for n, edge in zip(volume.shape, tile, strict=True)))
    )
    shape, out = [1, channels, *(edge + 2 * halo for edge in tile)], np.empty(volume.shape, np.float32)
    run = peer(network, shape, threads, workers)

    def one(corner: tuple[int, ...]) -> None:
        piece = padded[tuple(slice(at, at + edge) for at, edge in zip(corner, shape[2:], strict=True))]
        target = out[tuple(slice(at, at + edge) for at, edge in zip(corner, tile, strict=True))]
        result = run(np.repeat(piece[None, None], channels, axis=1))
        target[:] = result[0, 0][tuple(slice(halo, halo + n) for n in target.shape)]

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(one, corners[:1] * workers))
        start, done = time.perf_counter(), 0
        while done < len(corners) and time.perf_counter() - start < limit_s:
            done += len(list(pool.map(one, corners[done : done + workers if limit_s < math.inf else None])))
        return Timing((time.perf_counter() - start) * len(corners) / done, tile, workers, done / len(corners))


def candidate_tiles(name: str, shape: Sequence[int], network: Network) -> list[tuple[int, ...]]:
    """Within about 16 GiB. The other peers unfold each convolution's input, at up to 14 kB a voxel."""
    wide = max(layer.channels for layer in network) > 16
    if name.startswith("OpenVINO"):
        edges = (100, 140, 176) if wide else (128, 170, 256)
    else:
        edges = (32, 48, 64) if wide else (64, 100, 120)
    tiles = dict.fromkeys(even_tile(shape, edge, network) for edge in edges)
    return [tile for tile in tiles if math.prod(tile) <= 1.5 * max(edges) ** 3]


def time_peer(name: str, network: Network, volume: Array, threads: int, limit_s: float) -> Timing:
    """A short trial of each setting, then the best one for up to `limit_s`."""
    peer, tries_workers = PEERS[name]
    trial_peer = (
        PEERS["PyTorch, eager"][0] if name == "PyTorch, compiled" else peer
    )  # Compiling each takes minutes.
    settings = itertools.product(
        candidate_tiles(name, volume.shape, network), {1, threads} if tries_workers else [1]
    )
    trials = [
        time_tiles(trial_peer, network, volume, tile, threads, workers, 0.5) for tile, workers in settings
    ]
    best = min(trials, key=lambda timing: timing.seconds)
    return time_tiles(peer, network, volume, best.tile, threads, best.workers, limit_s)


def time_monai(
    network: Network, volume: Any, edges: Sequence[int], limit_s: float, dtype: str = "float32"
) -> Timing:
    """MONAI's sliding window with its default overlap of a quarter, on a (z, y, x) tensor on either device."""
    import torch
    from monai.inferers import sliding_window_inference

    forward, on_gpu = torch_function(network, str(volume.device), dtype), volume.is_cuda
    inputs = volume[None, None].expand(1, network[0].channels, -1, -1, -1)

    def attempt(edge: int) -> Timing:
        window = tuple(min(edge, n // 8 * 8) for n in volume.shape)
        count = math.prod(
            math.ceil((n - w) / int(0.75 * w)) + 1 for n, w in zip(volume.shape, window, strict=True)
        )
        starts: list[float] = []

        def predict(tile: torch.Tensor) -> Any:
            starts.append(time.perf_counter())
            if len(starts) > 2 and starts[-1] - starts[1] > limit_s:
                raise TimeoutError
            return forward(tile)

        for _ in range(2 if on_gpu else 1):
            starts.clear()
            try:
                with torch.no_grad():
                    sliding_window_inference(inputs, window, 1, predict).sum().item()
            except TimeoutError:
                done = len(starts) - 2
                return Timing((starts[-1] - starts[1]) * count / done, window, share_run=done / count)
        return Timing(time.perf_counter() - starts[0], window)

    return min(map(attempt, edges), key=lambda timing: timing.seconds)
