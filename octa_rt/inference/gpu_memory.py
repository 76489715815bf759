"""Sharing a GPU's memory with other jobs and programs, such as the one that runs the scanner."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from octa_rt.core.arrays import Array, Box
from octa_rt.core.errors import DeviceError
from octa_rt.core.job import Job
from octa_rt.inference import cuda
from octa_rt.inference.card import MAX_WORKSPACE, CardRunner
from octa_rt.inference.host import HostRunner, Loaded, Runner
from octa_rt.inference.tiling import working_voxels

# The inputs and outputs of the networks, and the pieces that an output is joined from, in float32.
_BYTES_PER_VOXEL = 48
# The rest of the free memory is left to cuDNN and other programs.
_SHARE = 0.75
_LEAST_WORKSPACE = 16 * 2**20


class Gpu:
    """Networks on a GPU. Each keeps the memory that it has used, until a job finds the card too full."""

    def __init__(self, networks: Mapping[str, Loaded], device: str = "cuda") -> None:
        self._networks, self._device = networks, device
        self._glue = CardRunner.open_glue(device)
        self.turn = threading.RLock()  # A progress callback may start another job.

    def runner(self, shape: Sequence[int], host_bytes: float, job: Job) -> Runner:
        """The volumes stay on the card if they leave half of the room for tiles."""
        volumes = math.prod(shape) * _BYTES_PER_VOXEL
        tiles = sum(
            min(loaded.file.bytes_per_voxel * working_voxels(shape, loaded.network), MAX_WORKSPACE)
            for loaded in self._networks.values()
        )
        if _SHARE * cuda.free_gpu_bytes() < volumes + max(tiles, volumes):
            self.release()
        room = _SHARE * cuda.free_gpu_bytes()
        on_card = volumes <= room / 2

        def make(workspace: float) -> Runner:
            if on_card:
                return CardRunner(self._networks, self._glue, self._device, workspace, job)
            return HostRunner(self._networks, min(workspace, 8 * host_bytes), 1, job, batched=True)

        workspace = (room - volumes if on_card else room / 2) / len(self._networks)
        return _Patient(self, make, min(max(workspace, _LEAST_WORKSPACE), MAX_WORKSPACE), job)

    def release(self) -> None:
        with suppress(Exception):  # Even its tiny runs may find no memory. What follows reports that.
            CardRunner(self._networks, self._glue, self._device, 0, Job(threads=1)).release()


class _Patient:
    """A `Runner` that waits for other jobs' networks, and halves its tiles when the card turns out to be full."""

    def __init__(self, gpu: Gpu, make: Callable[[float], Runner], workspace: float, job: Job) -> None:
        self._gpu, self._make, self._workspace, self._job = gpu, make, workspace, job

    def place(self, volume: Array) -> Any:
        return self._in_turn(lambda runner: runner.place(volume))

    def fetch(self, placed: Any) -> Array:
        return self._make(self._workspace).fetch(placed)

    def apply(self, name: str, channels: Sequence[Any], region: Box, above: float | None = None) -> Any:
        return self._in_turn(lambda runner: runner.apply(name, channels, region, above))

    def _in_turn(self, work: Callable[[Runner], Any]) -> Any:
        while not self._gpu.turn.acquire(timeout=0.05):
            self._job.check()
        try:
            while self._workspace >= _LEAST_WORKSPACE:
                try:
                    return work(self._make(self._workspace))
                except Exception as error:  # ONNX Runtime's errors share no base class.
                    if not cuda.is_out_of_memory(error):
                        raise
                self._workspace /= 2
                self._gpu.release()
        finally:
            self._gpu.turn.release()
        raise DeviceError(
            "The GPU has run out of memory, even with small tiles. Close other programs that use it, "
            "or use --device cpu."
        )
