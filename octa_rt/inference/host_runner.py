"""Run networks in tiles over volumes in the host's memory."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from octa_rt.core.arrays import Array, Box, read_only
from octa_rt.core.boxes import extent, overlap, within
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.inference import tiling
from octa_rt.inference.blocks import Block
from octa_rt.inference.model_set import ModelFile, NetworkSpec
from octa_rt.inference.sessions import Session, cancellable

# Below this size the halo takes over, and fewer threads with larger tiles are faster.
_WORTHWHILE_TILE = (64, 64, 64)


@dataclass(frozen=True)
class LoadedNetwork:
    network: NetworkSpec
    file: ModelFile
    session: Session
    tile: tuple[int, ...]

    @property
    def input_name(self) -> str:
        return str(self.session.get_inputs()[0].name)

    def least_input(self) -> Array:
        """The input of the smallest tile. ONNX Runtime returns its working memory only at the end of a run."""
        sides = zip(self.network.alignment, self.network.halo, strict=True)
        return np.zeros((1, len(self.network.inputs), *(step + 2 * halo for step, halo in sides)), np.float32)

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
    """One job's access to the networks."""

    def apply(self, name: str, channels: Sequence[Block], box: Box, above: float | None = None) -> Block:
        """A network's output within `box`, or where it exceeds `above`. The channels reach as far as it sees."""


class HostRunner:
    """Each thread runs whole tiles. `batched` stacks small tiles, which only a GPU gains from."""

    def __init__(
        self,
        networks: Mapping[str, LoadedNetwork],
        workspace: float,
        threads: int,
        job: Job,
        *,
        batched: bool = False,
    ) -> None:
        self._networks, self._workspace, self._threads = networks, workspace, threads
        self._job, self._batched = job, batched

    def apply(self, name: str, channels: Sequence[Block], box: Box, above: float | None = None) -> Block:
        loaded = self._networks[name]
        network = loaded.network
        voxels = self._workspace / loaded.file.bytes_per_voxel
        workers = int(np.clip(voxels // tiling.working_voxels(_WORTHWHILE_TILE, network), 1, self._threads))
        ranges = tiling.plan(box, network, loaded.tile, voxels / workers, workers)
        out, scratch = np.empty(extent(box), np.float32 if above is None else bool), threading.local()

        def run(tiles: list[Box]) -> None:
            padded = [n + 2 * halo for n, halo in zip(extent(tiles[0]), network.halo, strict=True)]
            size = (len(tiles), len(channels), *padded)
            # Kept from tile to tile, since the system would hand a large block out afresh and clear it each time.
            if len(getattr(scratch, "input", ())) < math.prod(size):
                scratch.input = np.empty(math.prod(size), np.float32)
            batch = scratch.input[: math.prod(size)].reshape(size)
            for n, c in np.ndindex(batch.shape[:2]):
                z, y, x = tiling.source_indices(tiles[n], network, channels[c])
                tiling.cut(read_only(channels[c].values), channels[c].unit, z, y, x, batch[n, c])
            result = loaded.session.run(None, {loaded.input_name: batch}, options)[0]
            core = loaded.core(result.shape, extent(tiles[0]))
            for tile, values in zip(tiles, result, strict=True):
                kept = overlap(tile, box)
                inside = values[0][core][within(kept, tile)]
                out[within(kept, box)] = inside if above is None else inside > np.float32(above)

        with cancellable(self._job) as options:
            groups = tiling.batches(ranges, network, voxels if self._batched else 0)
            self._job.map(run, groups, threads=workers, report=True)
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
            loaded.session.run(None, {loaded.input_name: loaded.least_input()}, options)
        return Block(out, box, channels[0].shape)
