"""Run networks in tiles over volumes in the host's memory."""

import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from queue import PriorityQueue
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from octa_rt.core.arrays import Array, Box, read_only
from octa_rt.core.boxes import extent, overlap, ranges, whole, within
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.zone import Zone
from octa_rt.inference import patches, tiling
from octa_rt.inference.blocks import Block
from octa_rt.inference.model_set import ModelFile, NetworkSpec, Patches, Window
from octa_rt.inference.sessions import Session, cancellable

# Below this size the halo takes over, and fewer threads with larger tiles are faster.
_WORTHWHILE_TILE = (64, 64, 64)
_PATCHES_WIDTH = 1536
"""Patches are run so many voxels of width at a time, which stay in the processor's cache."""
_TYPES = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8, "tensor(int8)": np.int8}


@dataclass(frozen=True)
class LoadedNetwork:
    network: NetworkSpec
    file: ModelFile
    session: Session
    tile: tuple[int, ...]

    @property
    def input_name(self) -> str:
        return str(self.session.get_inputs()[0].name)

    @property
    def slab(self) -> int:
        """The depth of a tile, or of a step of a rolling form."""
        step = self.network.alignment[0]
        return (
            max(min(self.tile[0], self.file.tile[0]) // step, 1) * step if self.file.windows else self.tile[0]
        )

    def least_input(self) -> Array:
        """The input of the smallest tile. ONNX Runtime returns its working memory only at the end of a run."""
        sides = zip(self.network.alignment, self.network.halo, strict=True)
        return np.zeros((1, len(self.network.inputs), *(step + 2 * halo for step, halo in sides)), np.float32)

    def core(self, output_shape: Sequence[int], size: Sequence[int]) -> Box:
        """Where a tile of `size` lies in the network's output, which may keep some of the halo."""
        excess = [have - want for have, want in zip(output_shape[2:], size, strict=False)]
        if len(output_shape) != 5 or output_shape[1] != 1 or any(n < 0 or n % 2 for n in excess):
            raise self.misfit(output_shape, size)
        return tuple(slice(n // 2, n // 2 + want) for n, want in zip(excess, size, strict=True))

    def misfit(self, output_shape: Sequence[int], size: Sequence[int]) -> InputError:
        return InputError(
            f"The model {self.file.file} gives {tuple(output_shape)} for a tile of {tuple(size)}, which does "
            "not fit the halo and alignment in its manifest. Restore the model set."
        )


class Runner(Protocol):
    """One job's access to the networks."""

    def apply(
        self,
        name: str,
        channels: Sequence[Block],
        box: Box,
        above: float | None = None,
        zone: Zone | None = None,
    ) -> Block:
        """A network's output within `box`, or where it exceeds `above`. The channels reach as far as it sees.

        What it gives outside a `zone` is arbitrary.
        """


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

    def apply(
        self,
        name: str,
        channels: Sequence[Block],
        box: Box,
        above: float | None = None,
        zone: Zone | None = None,
    ) -> Block:
        loaded, shape = self._networks[name], channels[0].shape
        network, rolls = loaded.network, bool(loaded.file.windows)
        voxels = self._workspace / loaded.file.bytes_per_voxel
        workers = int(np.clip(voxels // tiling.working_voxels(_WORTHWHILE_TILE, network), 1, self._threads))
        cuts = tiling.plan(box, network, (loaded.slab, *loaded.tile[1:]), voxels / workers, workers, rolls)
        tiles: Iterable[Box] = itertools.product(*cuts)
        if zone and zone.unfilled(box):
            tiles = tiling.within_zone(tiles, zone, network, workers)
        out = Block.zeros(box, shape, np.float32 if above is None else bool, self._job)

        def store(tile: Box, values: Array) -> None:
            if min(extent(kept := overlap(tile, box))) > 0:
                out.within(kept)[:] = values[within(kept, tile)]

        with cancellable(self._job) as options:
            run = _TileRun(loaded, channels, options, store, above)
            groups = tiling.batches(tiles, network, voxels if self._batched and not rolls else 0)
            if rolls:
                columns = [(run.column(tile), -(-extent(tile)[0] // loaded.slab)) for (tile,) in groups]
                _advance(columns, workers, self._job)
            else:
                self._job.map(run.tiles, groups, threads=workers, report=True)
            # ONNX Runtime returns its working memory only at the end of a run.
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
            voxel = [Block.whole(np.zeros((1, 1, 1), np.float32))] * len(channels)
            least, tile = _TileRun(loaded, voxel, options, lambda *_: None), whole(network.alignment)
            next(least.column(tile)) if rolls else least.tiles([tile])
        return out


class _TileRun:
    """One network on the tiles of some channels. `store` gets the box of each part of the output, and that part or
    where it exceeds `above`.
    """

    def __init__(
        self,
        loaded: LoadedNetwork,
        channels: Sequence[Block],
        options: Any,
        store: Callable[[Box, Array], None],
        above: float | None = None,
    ) -> None:
        self._loaded, self._channels, self._options, self._store = loaded, channels, options, store
        self._above, self._scratch = above, threading.local()

    def tiles(self, tiles: list[Box]) -> None:
        """Tiles of one shape."""
        loaded = self._loaded
        if loaded.file.patches:
            for tile in tiles:
                self._store(tile, self._in_patches(tile, loaded.file.patches))
            return
        batch = self._input(loaded.input_name, tiles, Window(loaded.network.halo, 0))
        result = loaded.session.run(None, {loaded.input_name: batch}, self._options)[0]
        core = loaded.core(result.shape, extent(tiles[0]))
        for tile, values in zip(tiles, result, strict=True):
            self._store(tile, self._decided(values[0][core]))

    def column(self, column: Box) -> Iterator[None]:
        """A rolling form, one slab at each step. The first gets the whole halo, and the others only what is new."""
        loaded, (depths, *lateral) = self._loaded, column
        windows, slots = loaded.file.windows, loaded.session.get_inputs()
        kept = [np.empty(0, _TYPES[slot.type]) for slot in slots[len(windows) :]]
        for z in range(depths.start, depths.stop, loaded.slab):
            stop, images = min(z + loaded.slab, depths.stop), []
            for slot, window in zip(slots, windows, strict=False):
                start = z if z == depths.start else z + 2 * window.halo[0] - window.overlap
                images.append(self._input(slot.name, [(slice(start, stop), *lateral)], window))
            feeds = {slot.name: values for slot, values in zip(slots, [*images, *kept], strict=True)}
            result, *kept = loaded.session.run(None, feeds, self._options)
            if z == depths.start:
                ahead, y, x = loaded.core(result.shape, extent((slice(z, stop), *lateral)))
            done = slice(
                max(stop + ahead.start - result.shape[2], depths.start), min(stop + ahead.start, depths.stop)
            )
            self._store(
                (done, *lateral), self._decided(result[0, 0, ahead.start * (z == depths.start) :, y, x])
            )
            if stop == depths.stop:
                del result, kept, feeds, images  # A finished column must not hold on to them.
            yield

    def _in_patches(self, tile: Box, form: Patches) -> Array:
        """For a mask, it is 0 where the last channel is dark."""
        loaded, last, cell, gap = self._loaded, self._channels[-1], np.array(form.cell), 2 * form.halo[2]
        floor = np.float32(-np.inf if self._above is None else form.floor)
        start, stop = np.array(ranges(within(overlap(tile, last.box), last.box))).T.copy()
        found = patches.find(read_only(last.values), start, stop, cell, floor / last.unit, gap)
        # What the last cells give beyond the tile is dropped, so there they may read anything.
        spare = -np.array(extent(tile)) % cell
        indices = [
            [np.append(i, i[-1:].repeat(n)) for i, n in zip(axes, spare, strict=True)]
            for axes in (tiling.source_indices(tile, loaded.network, c, form.halo) for c in self._channels)
        ]
        kind = np.float32 if self._above is None else bool
        output, name = self._buffer("output", extent(tile) + spare, kind), loaded.input_name
        output.fill(0)
        ends, sides = np.cumsum(found[:, 3] + gap), (cell + np.multiply(2, form.halo))[:2].tolist()
        for group in filter(len, np.split(found, np.flatnonzero(np.diff(ends // _PATCHES_WIDTH)) + 1)):
            width = int(group[:, 3].sum()) + gap * len(group)
            batch = self._buffer(name, (1, len(indices), *sides, width))
            for channel, (z, y, x), out in zip(self._channels, indices, batch[0], strict=True):
                patches.gather(read_only(channel.values), channel.unit, z, y, x, group, gap, out)
            result = loaded.session.run(None, {name: batch}, self._options)[0]
            if result.shape[2:] != (size := (*form.cell[:2], width - gap)):
                raise loaded.misfit(result.shape, size)
            patches.scatter(self._decided(result[0, 0]), batch[0, -1], floor, group, output)
        return output

    def _decided(self, values: Array) -> Array:
        return values if self._above is None else values > np.float32(self._above)

    def _buffer(self, name: str, shape: Sequence[int] | Array, dtype: DTypeLike = np.float32) -> Array:
        """Kept from tile to tile, since the system would hand a large block out afresh and clear it each time."""
        buffers, size = vars(self._scratch), math.prod(shape)
        if len(buffers.get(name, ())) < size:
            buffers[name] = np.empty(size, dtype)
        return np.reshape(buffers[name][:size], shape)

    def _input(self, name: str, tiles: list[Box], window: Window) -> Array:
        sides = zip(extent(tiles[0]), window.halo, strict=True)
        size = (len(tiles), len(self._channels), *((n + 2 * halo) // window.pool for n, halo in sides))
        batch = self._buffer(name, size)
        cut = tiling.cut if window.pool == 1 else tiling.cut_pooled
        for n, c in np.ndindex(batch.shape[:2]):
            channel = self._channels[c]
            z, y, x = tiling.source_indices(tiles[n], self._loaded.network, channel, window.halo)
            cut(read_only(channel.values), channel.unit, z, y, x, batch[n, c])
        return batch


def _advance(tasks: Sequence[tuple[Iterator[None], int]], workers: int, job: Job) -> None:
    """Take each task through its number of steps, which drive the progress. At most `workers` are begun at once."""
    idle: PriorityQueue[tuple[int, int]] = PriorityQueue()
    for number, (_, steps) in enumerate(tasks):
        idle.put((number, steps))

    def step(_: int) -> None:
        number, left = idle.get()
        try:
            next(tasks[number][0], None)
        finally:
            if left > 1:
                idle.put((number, left - 1))

    job.map(step, range(sum(steps for _, steps in tasks)), threads=workers, report=True)
