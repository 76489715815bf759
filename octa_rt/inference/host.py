"""Run networks in tiles over volumes in the host's memory."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from octa_rt.core.arrays import Array, Box, read_only
from octa_rt.core.boxes import extent
from octa_rt.core.errors import InputError
from octa_rt.core.jit import vector_kernel
from octa_rt.core.job import Job
from octa_rt.inference import tiling
from octa_rt.inference.model_set import ModelFile, Network
from octa_rt.inference.sessions import Session, cancellable

# Below this size the halo takes over, and fewer threads with larger tiles are faster.
_WORTHWHILE_TILE = (64, 64, 64)


_PACKED_UNIT = np.float32(2**-14)


def packed(volume: Array, job: Job) -> Array:
    """A preprocessed scan, from 0 to 4, in half the memory. Its rounding is far below any scanner's noise."""
    out = np.empty(volume.shape, np.uint16)

    def pack(z0: int, z1: int) -> None:
        _pack(read_only(volume[z0:z1]).ravel(), out[z0:z1].ravel())

    job.map_slabs(pack, volume.shape)
    return out


@vector_kernel
def _pack(values: Array, out: Array) -> None:
    for i in range(len(values)):
        out[i] = np.int32(
            min(max(values[i] / _PACKED_UNIT + np.float32(0.5), np.float32(0)), np.float32(65535))
        )


def unit(volume: Array) -> np.float32:
    """What a 1 in the volume is to a network."""
    return _PACKED_UNIT if volume.dtype == np.uint16 else np.float32(1)


@dataclass(frozen=True)
class Loaded:
    network: Network
    file: ModelFile
    session: Session
    tile: tuple[int, ...]

    @property
    def input_name(self) -> str:
        return str(self.session.get_inputs()[0].name)

    def core(self, output_shape: Sequence[int], size: Sequence[int]) -> Box:
        """Where a tile of `size` lies in the network's output, which may keep some of the halo."""
        excess = [have - want for have, want in zip(output_shape[2:], size, strict=False)]
        if len(output_shape) != 5 or output_shape[1] != 1 or any(n < 0 or n % 2 for n in excess):
            raise InputError(
                f"The model {self.file.file} gives {tuple(output_shape)} for a tile of {tuple(size)}, which does "
                "not fit the halo and alignment in its manifest. Restore the model set."
            )
        return tuple(slice(n // 2, n // 2 + want) for n, want in zip(excess, size, strict=True))


class Runner(Protocol):
    """One job's access to the networks. A *placed* volume is wherever the runner keeps its volumes."""

    def place(self, volume: Array) -> Any:
        """A (z, y, x) volume of float32 or bool, or a `packed` one, placed."""

    def fetch(self, placed: Any) -> Array:
        """A placed volume as an array."""

    def apply(self, name: str, channels: Sequence[Any], region: Box, above: float | None = None) -> Any:
        """A network's output, or where it exceeds `above`: placed, of full size, and right within `region`."""


class HostRunner:
    """Each thread runs whole tiles. `batched` stacks small tiles, which only a GPU gains from."""

    def __init__(
        self,
        networks: Mapping[str, Loaded],
        workspace: float,
        threads: int,
        job: Job,
        *,
        batched: bool = False,
    ) -> None:
        self._networks, self._workspace, self._threads = networks, workspace, threads
        self._job, self._batched = job, batched

    def place(self, volume: Array) -> Array:
        return volume

    def fetch(self, placed: Array) -> Array:
        return placed

    def apply(self, name: str, channels: Sequence[Array], region: Box, above: float | None = None) -> Array:
        loaded = self._networks[name]
        network, shape = loaded.network, channels[0].shape
        voxels = self._workspace / loaded.file.bytes_per_voxel
        workers = int(np.clip(voxels // tiling.working_voxels(_WORTHWHILE_TILE, network), 1, self._threads))
        ranges = tiling.plan(region, network, loaded.tile, voxels / workers, workers)
        out, scratch = np.zeros(shape, np.float32 if above is None else bool), threading.local()

        def run(tiles: list[Box]) -> None:
            indices = [tiling.source_indices(tile, network, shape) for tile in tiles]
            size = (len(tiles), len(channels), *map(len, indices[0]))
            # Kept from tile to tile, since the system would hand a large block out afresh and clear it each time.
            if len(getattr(scratch, "input", ())) < math.prod(size):
                scratch.input = np.empty(math.prod(size), np.float32)
            batch = scratch.input[: math.prod(size)].reshape(size)
            for n, c in np.ndindex(batch.shape[:2]):
                z, y, x = indices[n]
                tiling.cut(read_only(channels[c]), unit(channels[c]), z, y, x, batch[n, c])
            result = loaded.session.run(None, {loaded.input_name: batch}, options)[0]
            core = loaded.core(result.shape, extent(tiles[0]))
            for tile, values in zip(tiles, result, strict=True):
                target = out[tile]
                inside = values[0][core][tuple(map(slice, target.shape))]
                target[:] = inside if above is None else inside > np.float32(above)

        with cancellable(self._job) as options:
            groups = tiling.batches(ranges, network, voxels if self._batched else 0)
            self._job.map(run, groups, threads=workers, report=True)
            # ONNX Runtime returns its working memory only at the end of a run that asks for it.
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
            least = [step + 2 * halo for step, halo in zip(network.alignment, network.halo, strict=True)]
            loaded.session.run(
                None, {loaded.input_name: np.zeros((1, len(channels), *least), np.float32)}, options
            )
        return out
