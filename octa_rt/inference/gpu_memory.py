"""Sharing a GPU's memory with other jobs and programs, such as the one that runs the scanner."""

import math
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from octa_rt.core.arrays import Box
from octa_rt.core.errors import DeviceError
from octa_rt.core.job import Job
from octa_rt.core.zone import Zone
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
# If a quarter of the tiles does not fit, it is the volumes that fill the card, and they move to the host.
_TRIES_ON_THE_CARD = 3


class Gpu:
    """Networks on a GPU. Each keeps the memory that it has used, until a job finds the card too full."""

    def __init__(self, networks: Mapping[str, LoadedNetwork], device: str) -> None:
        self.networks, self.device = networks, device
        self._glue = GpuRunner.open_glue(device)
        self.lock = threading.RLock()  # A progress callback may start another job.

    def runner(self, shape: Sequence[int], host_bytes: float, job: Job) -> Runner:
        """The volumes stay on the card if they leave half of the room for tiles."""
        volumes = math.prod(shape) * _BYTES_PER_VOXEL
        tiles = sum(
            min(loaded.file.bytes_per_voxel * working_voxels(shape, loaded.network), MAX_WORKSPACE)
            for loaded in self.networks.values()
        )
        if _GPU_SHARE * cuda.free_gpu_bytes(self.device) < volumes + max(tiles, volumes):
            self.release()
        room = _GPU_SHARE * cuda.free_gpu_bytes(self.device)
        steps: list[Runner] = []
        if volumes <= room / 2:
            sizes = self._workspaces(room - volumes)[:_TRIES_ON_THE_CARD]
            steps += [GpuRunner(self.networks, self._glue, self.device, size, job) for size in sizes]
        sizes = self._workspaces(min(room / 2, _GPU_BYTES_PER_HOST_BYTE * host_bytes * len(self.networks)))
        steps += [HostRunner(self.networks, size, 1, job, batched=True) for size in sizes]
        return RetryOnOutOfMemory(self, steps, job)

    def _workspaces(self, room: float) -> list[float]:
        """Each network's share of `room` bytes, and then its halves."""
        first = min(max(room / len(self.networks), _LEAST_WORKSPACE), MAX_WORKSPACE)
        return [first / 2**n for n in range(int(math.log2(first / _LEAST_WORKSPACE)) + 1)]

    def release(self) -> None:
        with suppress(Exception):  # Even its tiny runs may find no memory. What follows reports that.
            GpuRunner(self.networks, self._glue, self.device, 0, Job(threads=1)).release()


class RetryOnOutOfMemory:
    """A `Runner` that waits for other jobs' networks, and takes the next of `steps` when the card proves full."""

    def __init__(self, gpu: Gpu, steps: list[Runner], job: Job) -> None:
        self._gpu, self._steps, self._job = gpu, steps, job

    def apply(
        self,
        name: str,
        channels: Sequence[Block],
        box: Box,
        above: float | None = None,
        zone: Zone | None = None,
    ) -> Block:
        while not self._gpu.lock.acquire(timeout=0.05):
            self._job.check()
        try:
            while self._steps:
                try:
                    return self._steps[0].apply(name, channels, box, above, zone)
                except Exception as error:  # ONNX Runtime's errors share no base class.
                    if not cuda.is_out_of_memory(error):
                        raise
                del self._steps[0]
                for channel in channels:
                    channel.on_gpu = None
                self._gpu.release()
        finally:
            self._gpu.lock.release()
        raise DeviceError(
            "The GPU has run out of memory, even with small tiles. Close other programs that use it, "
            "or use --device cpu."
        )
