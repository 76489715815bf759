"""Run networks in tiles over volumes that stay on the GPU. Small ONNX graphs cut and join the tiles there."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array, Box
from octa_rt.core.boxes import corner, extent, within
from octa_rt.core.devices import split_device
from octa_rt.core.job import Job
from octa_rt.core.zone import Zone
from octa_rt.inference import tiling
from octa_rt.inference.blocks import Block
from octa_rt.inference.host_runner import LoadedNetwork
from octa_rt.inference.model_set import NetworkSpec
from octa_rt.inference.sessions import Session, cancellable, glue_model, open_session, ort

Tensor = Any
"""An OrtValue of shape (N, C, Z, Y, X)."""

# cuDNN indexes a tensor with 32 bits.
MAX_WORKSPACE = 8 * 2**30


class GpuRunner:
    """A `Runner`. Nothing in it is particular to CUDA, so that it can be tested on the CPU provider."""

    def __init__(
        self,
        networks: Mapping[str, LoadedNetwork],
        glue: Mapping[str, Session],
        device: str,
        workspace: float,
        job: Job,
    ) -> None:
        self._networks, self._glue, self._device = networks, glue, device
        self._workspace, self._job = min(workspace, MAX_WORKSPACE), job

    @staticmethod
    def open_glue(device: str) -> dict[str, Session]:
        return {
            name: open_session(glue_model(name), device)
            for name in ("cut", "join", "above", "from_bool", "from_uint16", "from_float32")
        }

    def apply(
        self,
        name: str,
        channels: Sequence[Block],
        box: Box,
        above: float | None = None,
        zone: Zone | None = None,
    ) -> Block:
        loaded = self._networks[name]
        network = loaded.network
        voxels = self._workspace / loaded.file.bytes_per_voxel
        z_ranges, y_ranges, x_ranges = ranges = tiling.plan(box, network, loaded.tile, voxels)
        done: dict[tuple[int, ...], Tensor] = {}
        with cancellable(self._job) as options:
            for tiles in tiling.batches(itertools.product(*ranges), network, voxels):
                batch = self._join([self._tile(tile, network, channels) for tile in tiles], 0)
                result = self._run(loaded.session, batch, options=options)
                core = loaded.core(result.shape(), extent(tiles[0]))
                for n, tile in enumerate(tiles):
                    done[corner(tile)] = self._cut(result, n, [np.r_[side] for side in core])
                self._job.report(len(done) / (math.prod(map(len, ranges)) + 1))

        def slab(z: slice) -> Tensor:
            rows = [
                self._join([done.pop((z.start, y.start, x.start)) for x in x_ranges], 4) for y in y_ranges
            ]
            return self._join(rows, 3)

        wanted = [np.r_[side] for side in within(box, tiling.aligned(box, network))]
        out = self._cut(self._join([slab(z) for z in z_ranges], 2), 0, wanted)
        if above is not None:
            out = self._run(self._glue["above"], out, np.array([above], np.float32))
        return Block(out.numpy()[0, 0], box, channels[0].shape, out if above is None else None)

    def release(self) -> None:
        """Give back what each session has kept, which ONNX Runtime does only at the end of a run that asks."""
        options = ort.RunOptions()
        options.log_severity_level = 4
        kind, number = split_device(self._device)
        arena = f"gpu:{number}" if kind == "cuda" else "cpu:0"
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arena)
        voxel, index, one = np.zeros((1,) * 5, np.float32), np.zeros(1, np.int64), np.ones(1, np.float32)
        smallest = {
            "cut": (voxel, index, index, index, index),
            "join": (voxel, voxel, np.array([1, -1], np.int64), np.array([1, 1, 1, 1, -1], np.int64)),
            "above": (voxel, one),
            "from_bool": (voxel.astype(bool), one),
            "from_uint16": (voxel.astype(np.uint16), one),
            "from_float32": (voxel, one),
        }
        for name, session in self._glue.items():
            self._run(session, *smallest[name], options=options)
        for loaded in self._networks.values():
            self._run(loaded.session, loaded.least_input(), options=options)

    def _tile(self, tile: Box, network: NetworkSpec, channels: Sequence[Block]) -> Tensor:
        parts = [self._cut(self._uploaded(c), 0, tiling.source_indices(tile, network, c)) for c in channels]
        return self._join(parts, 1)

    def _uploaded(self, block: Block) -> Tensor:
        if block.on_gpu is None:
            # Through a session, since what OrtValue allocates stays with the process until it ends.
            convert = self._glue[f"from_{block.values.dtype}"]
            block.on_gpu = self._run(convert, block.values[None, None], np.array([block.unit]))
        return block.on_gpu

    def _cut(self, tensor: Tensor, item: int, indices: Sequence[Array]) -> Tensor:
        return self._run(self._glue["cut"], tensor, *(np.asarray(i, np.int64) for i in ([item], *indices)))

    def _join(self, tensors: list[Tensor], axis: int) -> Tensor:
        if len(tensors) == 1:
            return tensors[0]
        half = len(tensors) // 2
        first, second = self._join(tensors[:half], axis), self._join(tensors[half:], axis)
        shape = np.array(first.shape(), np.int64)
        shape[axis] = -1
        return self._run(
            self._glue["join"], first, second, np.array([shape[:axis].prod(), -1], np.int64), shape
        )

    def _run(self, session: Session, *inputs: Tensor | Array, options: Any = None) -> Tensor:
        binding = session.io_binding()
        for slot, value in zip(session.get_inputs(), inputs, strict=True):
            bind = binding.bind_cpu_input if isinstance(value, np.ndarray) else binding.bind_ortvalue_input
            bind(slot.name, value)
        binding.bind_output(session.get_outputs()[0].name, *split_device(self._device))
        session.run_with_iobinding(binding, options)
        binding.synchronize_outputs()  # The next session has a stream of its own.
        binding.clear_binding_inputs()
        return binding.get_outputs()[0]
