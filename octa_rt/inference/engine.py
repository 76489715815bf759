"""A model set's networks, loaded on one device."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from octa_rt.core.arrays import Array
from octa_rt.core.devices import split_device
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.inference import cuda
from octa_rt.inference.blocks import Block
from octa_rt.inference.gpu_memory import Gpu
from octa_rt.inference.host_runner import HostRunner, LoadedNetwork, Runner
from octa_rt.inference.model_set import ModelSet, NetworkSpec
from octa_rt.inference.sessions import has_int8_instructions, open_session
from octa_rt.inference.trial import try_card


class Engine:
    """Safe to share between threads."""

    def __init__(
        self, models: ModelSet, device: str, precision: str, tile: int | Sequence[int] | None = None
    ) -> None:
        if precision not in ("exact", "fast"):
            raise InputError(f"The precision must be exact or fast, not {precision!r}.")
        self.models, self.precision = models, precision
        self._tile = _checked_tile(tile)
        self.networks: Mapping[str, LoadedNetwork]
        self._gpu: Gpu | None = None
        self.device, self.why_not_cuda = cuda.choose_device(device, self.start_gpu)
        if self._gpu:
            self.networks = self._gpu.networks
        else:
            self.networks = self._load_all("cpu", fast=precision == "fast" and has_int8_instructions())

    def runner(self, shape: Sequence[int], host_bytes: float, job: Job) -> Runner:
        """Runs networks on volumes of `shape`, with at most `host_bytes` of the host's memory for tiles."""
        if self._gpu:
            return self._gpu.runner(shape, host_bytes, job)
        return HostRunner(self.networks, host_bytes, job.threads, job)

    def apply(
        self, name: str, channels: Iterable[Array], host_bytes: float, job: Job, above: float | None = None
    ) -> Array:
        """One network's output for whole (z, y, x) volumes, or where it exceeds `above`."""
        blocks = [Block.whole(channel) for channel in channels]
        return self.runner(blocks[0].shape, host_bytes, job).apply(name, blocks, blocks[0].box, above).values

    def describe(self) -> dict[str, Any]:
        """What a summary says of the networks and where they ran."""
        hashes = {name: loaded.file.sha256 for name, loaded in self.networks.items()}
        files = {name: loaded.file.file for name, loaded in self.networks.items()}
        return {
            "device": self.device,
            "why_not_cuda": self.why_not_cuda,
            "precision": self.precision,
            "models": {
                "name": self.models.name,
                "origin": self.models.origin,
                "files": files,
                "sha256": hashes,
            },
        }

    def start_gpu(self, card: str) -> None:
        gpu = Gpu(self._load_all(card, fast=self.precision == "fast"), card)
        try_card(gpu, self.precision, lambda: self._load_all("cpu", fast=False))
        self._gpu = gpu

    def _load_all(self, device: str, fast: bool) -> Mapping[str, LoadedNetwork]:
        return {name: self._load(network, device, fast) for name, network in self.models.networks.items()}

    def _load(self, network: NetworkSpec, device: str, fast: bool) -> LoadedNetwork:
        file = network.file_for(split_device(device)[0], fast)
        content, path = self.models.read(file), self.models.folder / file.file
        try:
            session = open_session(content, device, self.precision)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise InputError(f"The model {path} does not load: {error}") from None
        shapes = [tensor.shape for tensor in session.get_inputs()]
        channels = len(network.inputs)
        images = shapes[: len(file.windows)] or shapes
        if len(images) != (len(file.windows) or 1) or any(
            len(shape) != 5 or (isinstance(shape[1], int) and shape[1] != channels) for shape in images
        ):
            raise InputError(
                f"The model {path} takes {shapes}, but its manifest says (N, {channels}, Z, Y, X)."
            )
        return LoadedNetwork(network, file, session, self._tile or file.tile)


def _checked_tile(tile: int | Sequence[int] | None) -> tuple[int, ...] | None:
    if tile is None:
        return None
    sizes = tuple(tile) if isinstance(tile, Sequence) else (tile,) * 3
    if len(sizes) != 3 or not all(isinstance(size, numbers.Integral) and size > 0 for size in sizes):
        raise InputError(f"The tile must be one or three positive numbers of voxels, not {tile!r}.")
    return sizes
