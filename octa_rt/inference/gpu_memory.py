"""Sharing a GPU's memory with other jobs and programs, such as the one that runs the scanner."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from octa_rt.core.arrays import Box
from octa_rt.core.errors import DeviceError
from octa_rt.core.job import Job
from octa_rt.inference import cuda
from octa_rt.inference.blocks import Block
from octa_rt.inference.gpu_runner import MAX_WORKSPACE, GpuRunner
from octa_rt.inference.host_runner import HostRunner, LoadedNetwork, Runner
from octa_rt.inference.tiling import working_voxels

# The inputs and outputs of the networks, and the pieces that an output is joined from, in float32.
_BYTES_PER_VOXEL = 48
# The rest of the free memory is left to cuDNN and other programs.
_GPU_SHARE = 0.75
# Bytes. Smaller tiles would be nearly all halo.
_LEAST_WORKSPACE = 16 * 2**20
# The host holds only a tile's inputs and output, which are about an eighth of its memory on the GPU.
_GPU_BYTES_PER_HOST_BYTE = 8


class Gpu:
    """Networks on a GPU. Each keeps the memory that it has used, until a job finds the card too full."""

    def __init__(self, networks: Mapping[str, LoadedNetwork], device: str = "cuda") -> None:
        self._networks, self._device = networks, device
        self._glue = GpuRunner.open_glue(device)
        self.lock = threading.RLock()  # A progress callback may start another job.

    def runner(self, shape: Sequence[int], host_bytes: float, job: Job) -> Runner:
        """The volumes stay on the card if they leave half of the room for tiles."""
        volumes = math.prod(shape) * _BYTES_PER_VOXEL
        tiles = sum(
            min(loaded.file.bytes_per_voxel * working_voxels(shape, loaded.network), MAX_WORKSPACE)
            for loaded in self._networks.values()
        )
        if _GPU_SHARE * cuda.free_gpu_bytes() < volumes + max(tiles, volumes):
            self.release()
        room = _GPU_SHARE * cuda.free_gpu_bytes()
        on_gpu = volumes <= room / 2

        def make(workspace: float) -> Runner:
            if on_gpu:
                return GpuRunner(self._networks, self._glue, self._device, workspace, job)
            return HostRunner(
                self._networks, min(workspace, _GPU_BYTES_PER_HOST_BYTE * host_bytes), 1, job, batched=True
            )

        workspace = (room - volumes if on_gpu else room / 2) / len(self._networks)
        return RetryOnOutOfMemory(self, make, min(max(workspace, _LEAST_WORKSPACE), MAX_WORKSPACE), job)

    def release(self) -> None:
        with suppress(Exception):  # Even its tiny runs may find no memory. What follows reports that.
            GpuRunner(self._networks, self._glue, self._device, 0, Job(threads=1)).release()


class RetryOnOutOfMemory:
    """A `Runner` that waits for other jobs' networks, and halves its tiles when the card turns out to be full."""

    def __init__(self, gpu: Gpu, make: Callable[[float], Runner], workspace: float, job: Job) -> None:
        self._gpu, self._make, self._workspace, self._job = gpu, make, workspace, job

    def apply(self, name: str, channels: Sequence[Block], box: Box, above: float | None = None) -> Block:
        while not self._gpu.lock.acquire(timeout=0.05):
            self._job.check()
        try:
            while self._workspace >= _LEAST_WORKSPACE:
                try:
                    return self._make(self._workspace).apply(name, channels, box, above)
                except Exception as error:  # ONNX Runtime's errors share no base class.
                    if not cuda.is_out_of_memory(error):
                        raise
                self._workspace /= 2
                self._gpu.release()
        finally:
            self._gpu.lock.release()
        raise DeviceError(
            "The GPU has run out of memory, even with small tiles. Close other programs that use it, "
            "or use --device cpu."
        )
