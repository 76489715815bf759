"""A binary volume at one bit a voxel, which stays in the processor's cache."""

from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job


@dataclass(frozen=True)
class BitGrid:
    """Gives each voxel of a volume an address, with empty voxels all round, so that no kernel checks bounds.

    Voxel `address` is bit `address % 8` of byte `address // 8`. Addresses rise in the volume's C order.
    """

    shape: tuple[int, ...]

    @property
    def _bytes(self) -> tuple[int, int, int]:
        depth, height, width = self.shape
        return depth + 2, height + 2, (width + 7) // 8 + 2

    @property
    def row(self) -> int:
        """The step in address from one y to the next."""
        return 8 * self._bytes[2]

    @property
    def plane(self) -> int:
        """The step in address from one z to the next."""
        return self.row * self._bytes[1]

    def empty(self) -> Array:
        return np.zeros(np.prod(self._bytes), np.uint8)

    def pack(self, mask: Array, job: Job) -> Array:
        """The bytes of a (z, y, x) bool array."""
        bits = self.empty()
        inner = bits.reshape(self._bytes)[1:-1, 1:-1, 1:-1]

        def slab(z0: int, z1: int) -> None:
            inner[z0:z1] = np.packbits(mask[z0:z1], axis=2, bitorder="little")

        if mask.size:
            job.map_slabs(slab, mask.shape)
        return bits

    def pack_voxels(self, voxels: Array) -> Array:
        """The bytes of a volume in which the (n, 3) `voxels` are set."""
        return self.pack_addresses(self.addresses(voxels))

    def pack_addresses(self, addresses: Array) -> Array:
        bits = self.empty()
        set_bits(bits, addresses)
        return bits

    def addresses(self, voxels: Array) -> Array:
        return np.asarray(
            (voxels[:, 0] + 1) * self.plane + (voxels[:, 1] + 1) * self.row + voxels[:, 2] + 8, np.int64
        )

    def holds(self, bits: Array, voxels: Array) -> Array:
        """(n,) whether each of the (n, 3) `voxels` is set. They may lie one voxel outside the volume."""
        addresses = self.addresses(voxels)
        return np.asarray(bits[addresses >> 3] >> (addresses & 7) & 1 > 0)

    def voxels(self, bits: Array) -> Array:
        """The (n, 3) voxels that are set, in C order."""
        return self.voxels_at(set_addresses(bits))

    def voxels_at(self, addresses: Array) -> Array:
        z, rows = addresses // self.plane, addresses // self.row
        return np.stack([z - 1, rows - z * self._bytes[1] - 1, addresses - rows * self.row - 8], axis=1)


def set_addresses(bits: Array) -> Array:
    """The rising addresses of the voxels that are set."""
    used = np.flatnonzero(bits != 0)
    bit = np.flatnonzero(np.unpackbits(bits[used], bitorder="little").view(bool))
    return np.asarray(8 * used[bit >> 3] + (bit & 7))


@kernel
def set_bits(bits: Array, addresses: Array) -> None:
    """Set the voxels at (n,) `addresses`."""
    for address in addresses:
        bits[address >> 3] |= 1 << (address & 7)


def draw_voxels(voxels: Array, shape: tuple[int, ...], job: Job | None = None) -> Array:
    """A bool volume in which the (n, 3) `voxels` are set. A `job` finds the room, and its threads share the wait for
    the fresh pages."""
    job = job or Job(1)
    volume = job.memory.zeros(shape, bool)

    def piece(start: int, stop: int) -> None:
        volume[tuple(voxels[start:stop].T)] = True

    job.map_range(piece, len(voxels), 2**14)
    return volume
