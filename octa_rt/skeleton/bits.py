"""A binary volume at one bit a voxel, which stays in the processor's cache."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from octa_rt.core.arrays import Array, Box, unrepeated
from octa_rt.core.jit import inline, kernel
from octa_rt.core.job import Job
from octa_rt.filters.components import connect_runs

_WORDS_PER_PIECE = 2**17


@dataclass(frozen=True)
class BitGrid:
    """Gives each voxel of a volume an address, with empty voxels all round, so that no kernel checks bounds.

    Voxel `address` is bit `address % 8` of byte `address // 8`. Addresses rise in the volume's C order, and each row
    is whole words of 64 bits.
    """

    shape: tuple[int, ...]

    @cached_property
    def row(self) -> int:
        """The step in address from one y to the next."""
        return -(-(self.shape[2] + 16) // 64) * 64

    @cached_property
    def plane(self) -> int:
        """The step in address from one z to the next."""
        return self.row * (self.shape[1] + 2)

    def addresses(self, voxels: Array) -> Array:
        return np.asarray(
            (voxels[:, 0] + 1) * self.plane + (voxels[:, 1] + 1) * self.row + voxels[:, 2] + 8, np.int64
        )

    def voxels_at(self, addresses: Array) -> Array:
        z, rows = addresses // self.plane, addresses // self.row
        return np.stack([z - 1, rows - z * (self.shape[1] + 2) - 1, addresses - rows * self.row - 8], axis=1)


@dataclass(frozen=True)
class BitMask(BitGrid):
    bits: Array
    """(n,) uint8."""

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "BitMask":
        return cls(shape, np.zeros((shape[0] + 2) * BitGrid(shape).plane // 8, np.uint8))

    @classmethod
    def of(cls, mask: "Array | BitMask", job: Job) -> "BitMask":
        """A (z, y, x) bool array packed, or `mask` itself if it already is."""
        if isinstance(mask, BitMask):
            return mask
        packed = cls.empty(mask.shape)

        def slab(z0: int, z1: int) -> None:
            packed.inner[z0:z1] = np.packbits(unrepeated(mask[z0:z1], (0, 1)), axis=2, bitorder="little")

        if mask.size:
            job.map_slabs(slab, mask.shape)
        return packed

    @classmethod
    def of_voxels(cls, voxels: Array, shape: tuple[int, ...]) -> "BitMask":
        packed = cls.empty(shape)
        packed.set(voxels)
        return packed

    def copy(self, job: Job) -> "BitMask":
        """The job's threads share the wait for the fresh pages."""
        old, new = self.words.ravel(), np.empty(self.words.size, np.uint64)
        job.map_range(lambda a, b: np.copyto(new[a:b], old[a:b]), len(old), 2 * _WORDS_PER_PIECE)
        return BitMask(self.shape, new.view(np.uint8))

    @property
    def padded(self) -> Array:
        """The bytes as a volume, in which voxel (z, y, x) is bit `x % 8` of `[z + 1, y + 1, x // 8 + 1]`."""
        return self.bits.reshape(self.shape[0] + 2, self.shape[1] + 2, -1)

    @property
    def inner(self) -> Array:
        """The same without the padding."""
        return self.padded[1:-1, 1:-1, 1 : (self.shape[2] + 15) // 8]

    @property
    def words(self) -> Array:
        """(z + 2, n) each padded slice as uint64."""
        return self.bits.view(np.uint64).reshape(self.shape[0] + 2, -1)

    def __getitem__(self, box: Box) -> Array:
        """That part as a bool array."""
        start, stop, _ = box[2].indices(self.shape[2])
        part = self.inner[box[0], box[1], start // 8 : (stop + 7) // 8]
        return np.unpackbits(part, 2, stop - start // 8 * 8, "little")[..., start % 8 :].view(bool)

    def set(self, voxels: Array, value: bool = True) -> None:
        """Set or clear the (n, 3) `voxels`."""
        _paint(self.bits, addresses := self.addresses(voxels), addresses + 1, value)

    def holds(self, voxels: Array) -> Array:
        """(n,) whether each of the (n, 3) `voxels` is set. They may lie one voxel outside the volume."""
        return self.holds_at(self.addresses(voxels))

    def holds_at(self, addresses: Array) -> Array:
        return np.asarray(self.bits[addresses >> 3] >> (addresses & 7) & 1 > 0)

    def address_pieces(self, job: Job) -> list[Array]:
        """The rising addresses of the voxels that are set, in one or more pieces."""
        words = self.words.ravel()
        return job.map_range(lambda a, b: set_bits(words[a:b]) + 64 * a, len(words), _WORDS_PER_PIECE)

    def voxels(self, job: Job) -> Array:
        """The (n, 3) voxels that are set, in C order."""
        return np.concatenate(job.map(self.voxels_at, self.address_pieces(job)))

    def slice_counts(self) -> Array:
        """(z,) the number of voxels that are set."""
        return np.asarray(np.bitwise_count(self.words[1:-1]).sum(axis=1, dtype=np.int64))

    def from_above(self) -> Array:
        """(y, x) whether any voxel is set at some depth."""
        rows = np.bitwise_or.reduce(self.padded, axis=0)[1:-1, 1:]
        return np.unpackbits(rows, 1, self.shape[2], "little").view(bool)

    def fill_cavities(self, job: Job) -> None:
        """Set the 6-connected background that reaches no face."""
        words = self.words.ravel()

        def walls(start: int, stop: int) -> Array:
            part, before = words[start + 1 : stop + 1], words[start:stop]
            return set_bits(part ^ (part << 1 | before >> 63)) + 64 * (start + 1)

        # The runs of background lie between these. The first is padding, through which all the outside is joined.
        edges = np.concatenate(
            [[0], *job.map_range(walls, len(words) - 1, _WORDS_PER_PIECE), [64 * len(words)]]
        )
        starts, stops = edges[::2].copy(), edges[1::2].copy()
        closed = np.flatnonzero(connect_runs(starts, stops, np.array([self.row, self.plane]), 0))
        _paint(self.bits, starts[closed], stops[closed], True)


@inline
def _count(word: np.uint64) -> int:
    """The number of bits that are set. The compiler makes one instruction of it."""
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count


@kernel
def set_bits(words: Array) -> Array:
    """The rising numbers of the bits that are set in (n,) uint64 `words`."""
    count = 0
    for i in range(len(words)):
        count += _count(words[i])
    found, count = np.empty(count, np.int64), 0
    for i in range(len(words)):
        word = words[i]
        while word:
            found[count] = 64 * i + _count(~word & (word - np.uint64(1)))
            word &= word - np.uint64(1)
            count += 1
    return found


@kernel
def _paint(bits: Array, starts: Array, stops: Array, value: bool) -> None:
    """Set or clear the voxels from each of the (n,) addresses `starts` up to its stop."""
    for run in range(len(starts)):
        for address in range(starts[run], stops[run]):
            bits[address >> 3] = bits[address >> 3] & ~(1 << (address & 7)) | value << (address & 7)


def draw_voxels(voxels: Array, shape: tuple[int, ...], job: Job | None = None) -> Array:
    """A bool volume in which the (n, 3) `voxels` are set. A `job` finds the room, and its threads share the wait for
    the fresh pages."""
    job = job or Job(1)
    volume = job.memory.zeros(shape, bool)

    def piece(start: int, stop: int) -> None:
        volume[tuple(voxels[start:stop].T)] = True

    job.map_range(piece, len(voxels), 2**14)
    return volume
