"""Kernels that change a packed volume (see `BitGrid`) without changing its topology.

A voxel is simple if setting or clearing it changes no component, loop or cavity. With 26-connected vessel and
6-connected tissue, that is when its 3×3×3 cube holds one piece of each beside it (Bertrand and Malandain 1994).
A cube is 27 bits, with bit 9 z + 3 y + x for each voxel. A packed volume is (n,) uint8, in which the voxels of the
next slice and the next row lie `plane` and `row` bits on.
"""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import inline, kernel
from octa_rt.core.prefetch import prefetch

_PLACES = np.indices((3, 3, 3)).reshape(3, 27)
_STEPS_FROM_CENTRE = np.abs(_PLACES - 1).sum(axis=0)


def _bits_where(chosen: Array) -> int:
    return sum(1 << int(bit) for bit in np.flatnonzero(chosen))


_AROUND = _bits_where(_STEPS_FROM_CENTRE > 0)
_FACES = _bits_where(_STEPS_FROM_CENTRE == 1)
_FACES_AND_EDGES = _FACES | _bits_where(_STEPS_FROM_CENTRE == 2)
_LOW_Y, _HIGH_Y = _bits_where(_PLACES[1] < 2), _bits_where(_PLACES[1] > 0)
_LOW_X, _HIGH_X = _bits_where(_PLACES[2] < 2), _bits_where(_PLACES[2] > 0)
_LAYERS = tuple(_bits_where(_PLACES[axis] == side) for axis in range(3) for side in (0, 2))

_LATER = _bits_where(np.arange(27) > 13)  # The neighbours at higher addresses.

_RINGS = tuple(_bits_where(_PLACES[axis] == 1) & _AROUND for axis in range(3))

# Of the 9 voxels in a layer of the cube: a thin vessel's side, a wall, and each of two walls that a speck may not join.
_ROW, _BROAD, _FLAT = 3, 5, 6
_MOST_OF_RING = (
    7  # Of the 8 voxels round the centre in one plane. With 6, every slit between two vessels would close.
)

_SIMPLE, _CURVE, _INSIDE = 0, 1, 2
_SURE, _DOUBTFUL, _ALONE = 0, 1, 2
_VESSEL_STEPS, _TISSUE_STEPS = 8, 10  # The most that a piece takes to fill, among all 2²⁶ cubes.
_MEMO_BITS = 16
_CLIMB_AHEAD, _PEEL_AHEAD = 4, 48  # Voxels whose turns take about as long as a fetch from memory.


@inline
def _eight(bits: Array, address: int) -> int:
    """At least eight voxels from `address` on, in the low bits."""
    byte = np.uint64(address >> 3)  # Unsigned, which spares the check for a negative index.
    return (np.int64(bits[byte]) | np.int64(bits[byte + np.uint64(1)]) << 8) >> (address & 7)  # type: ignore[return-value]


@inline
def _flip(bits: Array, address: int) -> None:
    """Set a voxel that is clear, or clear one that is set."""
    bits[address >> 3] ^= 1 << (address & 7)


@inline
def _cube(bits: Array, address: int, plane: int, row: int) -> int:
    """A voxel's 26 neighbours."""
    cube = 0
    for line in range(9):
        cube |= (_eight(bits, address + (line // 3 - 1) * plane + (line % 3 - 1) * row - 1) & 7) << 3 * line
    return cube & _AROUND


@inline
def _inline_kind(cube: int) -> int:
    """_SIMPLE; _CURVE if the voxel joins pieces of vessel or is alone; else _INSIDE a solid or a sheet.

    It has no branch, so that a loop over cubes vectorises.
    """
    piece = cube & -cube
    for _ in range(_VESSEL_STEPS):
        piece |= (piece & _LOW_X) << 1 | (piece & _HIGH_X) >> 1
        piece |= (piece & _LOW_Y) << 3 | (piece & _HIGH_Y) >> 3
        piece = (piece | piece << 9 | piece >> 9) & cube
    tissue, faces = ~cube & _FACES_AND_EDGES, ~cube & _FACES
    gap = faces & -faces
    for _ in range(_TISSUE_STEPS):
        along_x, along_y = (
            (gap & _LOW_X) << 1 | (gap & _HIGH_X) >> 1,
            (gap & _LOW_Y) << 3 | (gap & _HIGH_Y) >> 3,
        )
        gap = (gap | along_x | along_y | gap << 9 | gap >> 9) & tissue
    is_inside = (faces == 0) | (gap & faces != faces)
    return _CURVE if (cube == 0) | (piece != cube) else _INSIDE * is_inside


@kernel
def _kind(cube: int) -> int:
    """`_inline_kind`, compiled once for the kernels that ask about one cube at a time."""
    return _inline_kind(cube)


@kernel
def _cubes(bits: Array, addresses: Array, plane: int, row: int) -> Array:
    """The `_cube` of each of the (n,) `addresses`."""
    cubes = np.empty(len(addresses), np.int32)
    for i in range(len(addresses)):
        cubes[i] = _cube(bits, addresses[i], plane, row)
    return cubes


@kernel
def _kinds(cubes: Array) -> Array:
    """The `_kind` of each of the (n,) `cubes`."""
    kinds = np.empty(len(cubes), np.int32)
    for i in range(len(cubes)):
        kinds[i] = _inline_kind(cubes[i] & _AROUND)
    return kinds


def new_memo() -> Array:
    """Room for a kernel to remember the kinds of recent cubes, of which a skeleton has few."""
    return np.full(1 << _MEMO_BITS, -1, np.int32)


@inline
def _remembered_kind(cube: int, memo: Array) -> int:
    """`_kind`, looked up in `memo` by Knuth's multiplicative hash."""
    slot = np.uint64((cube * 2654435761 >> 20) & ((1 << _MEMO_BITS) - 1))
    known = np.int64(memo[slot])
    if known >> 2 != cube:
        known = memo[slot] = cube << 2 | _kind(cube)  # type: ignore[assignment]
    return known & 3  # type: ignore[return-value]


@inline
def _is_end(cube: int) -> bool:
    """Whether the voxel has at most one neighbour."""
    return cube & (cube - 1) == 0


@kernel
def exposed(bits: Array, loose: Array, active: Array, step: int) -> tuple[Array, Array]:
    """The rising addresses of the voxels that are set in `bits` and `loose`, and have tissue at `+step`.

    Both volumes are uint64 words, of which only the (n,) `active` ones are read. Also returns those that still hold
    any loose voxel.
    """
    found, left, one = np.empty_like(active), np.empty_like(active), np.uint64(1)
    ahead, shift = step >> 6, np.uint64(step & 63)
    count = remaining = 0
    for i, word in enumerate(active):
        own = bits[word] & loose[word]
        beside = bits[word + ahead] >> shift | bits[word + ahead + (shift > 0)] << one << (
            np.uint64(63) - shift
        )
        found[i], left[remaining] = own & ~beside, word
        remaining += own != 0
        count += _count(found[i])
    addresses, count = np.empty(count, np.int64), 0
    for i, word in enumerate(active):
        rest = found[i]
        while rest:
            addresses[count] = 64 * word + _lowest(rest)
            rest &= rest - 1
            count += 1
    return addresses, left[:remaining]


@kernel
def choose(
    bits: Array,
    staying: Array,
    loose: Array,
    addresses: Array,
    plane: int,
    row: int,
    ends_from: Array,
    keep_curves: bool,
) -> tuple[Array, Array]:
    """Clear in `staying`, a copy of `bits`, the simple ones of the (n,) `addresses`. Returns them and their cubes.

    With `keep_curves`, a voxel leaves `loose` for good once it is part of a curve, and so does one that is an end in
    `ends_from`. Threads can each take the addresses of some words.
    """
    cubes = _cubes(bits, addresses, plane, row)
    kinds, count = _kinds(cubes), 0
    for i, address in enumerate(addresses):
        if keep_curves and (
            kinds[i] == _CURVE or (_is_end(cubes[i]) and _is_end(_cube(ends_from, address, plane, row)))
        ):
            _flip(loose, address)
        elif kinds[i] == _SIMPLE:
            _flip(staying, address)
            addresses[count], cubes[count] = address, cubes[i]
            count += 1
    return addresses[:count], cubes[:count]


@kernel
def foresee(staying: Array, chosen: Array, cubes: Array, plane: int, row: int) -> Array:
    """(n,) for what `choose` returned: _ALONE if no neighbour stays, and else _SURE if the voxel is still simple
    once all chosen ones before it have gone, or _DOUBTFUL. So threads do nearly all of the checks of `peel`.

    The `cubes` are overwritten.
    """
    after = _cubes(staying, chosen, plane, row)
    for i in range(len(chosen)):
        cubes[i] = after[i] | cubes[i] & _LATER
    doubts = _kinds(cubes)
    for i in range(len(chosen)):
        doubts[i] = _ALONE if after[i] == 0 else _SURE if doubts[i] == _SIMPLE else _DOUBTFUL
    return doubts


@kernel
def peel(bits: Array, staying: Array, chosen: Array, doubts: Array, step: int, plane: int, row: int) -> int:
    """Clear the (n,) `chosen` voxels in `bits` in turn, as far as the topology allows, and count those that went.

    After all of them, `staying` is a copy again.
    """
    cleared = 0
    for i, address in enumerate(chosen):
        soon = chosen[min(i + _PEEL_AHEAD, len(chosen) - 1)] >> 3
        prefetch(bits, soon)
        prefetch(staying, soon)
        is_beside_kept = staying[address >> 3] >> (address & 7) & 1
        if doubts[i] | is_beside_kept:
            cube = _cube(bits, address, plane, row)
            # Voxels that are simple one by one need not be so together. And without a neighbour that stays, a ribbon
            # would be unzipped along its whole length.
            if _kind(cube) != _SIMPLE or (
                doubts[i] == _ALONE and not _leans_on_last_layer(bits, address, step, plane, row)
            ):
                # What was foreseen for its later neighbours no longer holds, which their bits in `staying` say.
                marks = cube & _LATER | 1 << 13
                while marks:
                    other = address + _offset(_lowest(marks), plane, row, 1)
                    staying[other >> 3] |= 1 << (other & 7)
                    marks &= marks - 1
                continue
            if is_beside_kept:
                _flip(staying, address)
        _flip(bits, address)
        cleared += 1
    return cleared


@kernel
def _leans_on_last_layer(bits: Array, address: int, step: int, plane: int, row: int) -> bool:
    """Whether a neighbour lies behind the voxel, seen from `+step`, and has none behind itself.

    Both edges of a ribbon whose section is diagonal are exposed to every side. Unless one of them goes, it can only be
    peeled from its ends, down to nothing.
    """
    behind = 0
    for axis, along in enumerate((plane, row, 1)):
        behind |= _LAYERS[2 * axis] if step == along else _LAYERS[2 * axis + 1] if step == -along else 0
    cube = _cube(bits, address, plane, row) & behind
    while cube:
        if not _cube(bits, address + _offset(_lowest(cube), plane, row, 1), plane, row) & behind:
            return True
        cube &= cube - 1
    return False


def classify(bits: Array, addresses: Array, plane: int, row: int) -> tuple[Array, Array]:
    """For each of the (n,) `addresses`, whether its voxel is simple and whether it has at most one neighbour."""
    cubes = _cubes(bits, addresses, plane, row)
    return _kinds(cubes) == _SIMPLE, np.bitwise_count(cubes) <= 1


@kernel
def find_specks(bits: Array, start: int, stop: int, plane: int, row: int, tall_axis: int) -> Array:
    """The (n,) addresses of the pits in walls and the bumps on them, alone or in pairs, between two bytes.

    A pit is tissue that vessel surrounds within some plane. A bump is vessel that tissue surrounds within some plane,
    with a broad wall behind it and either nothing or another wall before it. A thin vessel's root is neither.
    Along `tall_axis`, unless that is -1, a bump may stand on any vessel and touch any other.
    """
    start, stop = max(start, plane // 8), min(stop, len(bits) - plane // 8 - 1)
    found, lonely = [0][:0], np.empty(max(stop - start, 0), np.uint8)
    here, above, below = bits[start:], bits[start - plane // 8 :], bits[start + plane // 8 :]
    before, behind, left, right = (
        bits[start - row // 8 :],
        bits[start + row // 8 :],
        bits[start - 1 :],
        bits[start + 1 :],
    )
    for i in range(len(lonely)):
        # For eight voxels at once: along each axis, whether both neighbours differ from the voxel, or either does.
        own = here[i]
        z0, z1, y0, y1 = own ^ above[i], own ^ below[i], own ^ before[i], own ^ behind[i]
        x0, x1 = own ^ (own << 1 | left[i] >> 7), own ^ (own >> 1 | right[i] << 7)
        z, y, x = z0 | z1, y0 | y1, x0 | x1
        lonely[i] = z0 & z1 & (y | x) | y0 & y1 & (z | x) | x0 & x1 & (z | y)
    for i in range(len(lonely)):
        for bit in range(8 if lonely[i] else 0):
            if lonely[i] >> bit & 1 and _is_speck(bits, 8 * (start + i) + bit, plane, row, tall_axis):
                found.append(8 * (start + i) + bit)
    return np.array(found, np.int64)


@kernel
def flip_specks(bits: Array, specks: Array, plane: int, row: int, tall_axis: int) -> Array:
    """Flip those of the (n,) addresses `specks` that still are specks when their turn comes, and return them."""
    flipped = np.zeros(len(specks), np.bool_)
    for i, address in enumerate(specks):
        if _is_speck(bits, address, plane, row, tall_axis):
            _flip(bits, address)
            flipped[i] = True
    return specks[flipped]


@kernel
def _is_speck(bits: Array, address: int, plane: int, row: int, tall_axis: int) -> bool:
    """Whether the voxel is a bump or a pit."""
    cube = _cube(bits, address, plane, row)
    return _is_bump(cube, tall_axis) if _eight(bits, address) & 1 else _is_pit(cube)


@kernel
def _is_pit(cube: int) -> bool:
    """Whether vessel surrounds the cube's centre within some plane, unless that lies in a gap between two walls."""
    surrounded = False
    for axis in range(3):
        ring = _count(cube & _RINGS[axis])
        if (
            ring <= 2
            and min(_count(cube & _LAYERS[2 * axis]), _count(cube & _LAYERS[2 * axis + 1])) >= _BROAD
        ):
            return False
        surrounded |= ring >= _MOST_OF_RING or ~cube & _RINGS[axis] & _FACES == 0
    return surrounded


@kernel
def _is_bump(cube: int, tall_axis: int) -> bool:
    """Whether tissue surrounds the cube's centre within some plane, and it stands on a wall or between two."""
    for axis in range(3):
        if _count(cube & _RINGS[axis]) <= 1:
            a, b = _count(cube & _LAYERS[2 * axis]), _count(cube & _LAYERS[2 * axis + 1])
            if min(a, b) >= _FLAT or (axis == tall_axis and max(a, b) >= _ROW):
                return True
            if max(a, b) >= _BROAD and min(a, b) == 0 and _kind(cube) != _CURVE:
                return True
    return False


@inline
def _count(cube: int) -> int:
    """The number of bits that are set."""
    count = 0
    while cube:
        cube &= cube - 1
        count += 1
    return count


@inline
def _lowest(cube: int) -> int:
    """The number of the lowest bit that is set."""
    return _count(~cube & (cube - 1))


@kernel
def climb(
    bits: Array,
    unused: Array,
    calm: Array,
    waiting: Array,
    plane: int,
    row: int,
    image: Array,
    layout: tuple[int, int, int, int],
    memo: Array,
) -> Array:
    """Apply the first of delete, move and activate that fits to each `waiting` voxel of the skeleton `bits`.

    Only voxels set in `unused` may join the skeleton, and they leave `unused` when they do. Returns the voxels that
    wait next: those beside a change that were set in `calm`, which a voxel is unless it waits or must stay.
    `image` and `layout` are those of `flattened`.
    """
    stirred, count = np.empty(53 * len(waiting), np.int64), 0
    in_bits, in_image = np.empty(27, np.int64), np.empty(27, np.int64)
    for place in range(27):
        in_bits[place], in_image[place] = (
            _offset(place, plane, row, 1),
            _offset(place, layout[1], layout[2], layout[3]),
        )
    for turn, address in enumerate(waiting):
        soon = waiting[min(turn + _CLIMB_AHEAD, len(waiting) - 1)]
        index = _in_image(soon, plane, row, layout)
        for line in range(9):
            byte = (soon + in_bits[3 * line + 1]) >> 3
            prefetch(bits, byte)
            prefetch(unused, byte)
            prefetch(calm, byte)
            prefetch(
                image, index + in_image[3 * line + line % 3]
            )  # A diagonal, which meets all rows either way.
        own = _cube(bits, address, plane, row)
        leaves, joins = _remembered_kind(own, memo) == _SIMPLE, 0
        free = 0 if leaves else _cube(unused, address, plane, row)
        index = _in_image(address, plane, row, layout)
        to_move = to_activate = image[index]
        brighter = 0
        for place in range(27 if free else 0):  # Without a branch, so that the loads overlap.
            at = index + in_image[place] * (free >> place & 1)
            brighter |= (image[np.uint64(at)] > to_move) << place
        while brighter:
            place = _lowest(brighter)
            brighter &= brighter - 1
            value, other = image[index + in_image[place]], address + in_bits[place]
            if not value > to_move:
                continue
            cube = _cube(bits, other, plane, row)
            if _is_end(cube) or _remembered_kind(cube, memo) != _SIMPLE:
                continue
            if _remembered_kind(own | 1 << place, memo) == _SIMPLE:
                leaves, joins, to_move = True, other, value
            elif not leaves and value > to_activate:
                joins, to_activate = other, value
        _flip(bits if leaves else calm, address)
        for changed in (address * leaves, joins):
            beside = _cube(calm, changed, plane, row) if changed else 0
            while beside:
                stirred[count] = changed + in_bits[_lowest(beside)]
                beside &= beside - 1
                _flip(calm, stirred[count])
                count += 1
        if joins:  # After its neighbours, or an activated voxel would be the first to be deleted again.
            _flip(bits, joins)
            _flip(unused, joins)
            stirred[count] = joins
            count += 1
    return stirred[:count].copy()


@inline
def _in_image(address: int, plane: int, row: int, layout: tuple[int, int, int, int]) -> int:
    """The index of a voxel in an image of that `layout`."""
    z, y, x = address // plane - 1, address % plane // row - 1, address % row - 8
    return layout[0] + z * layout[1] + y * layout[2] + x * layout[3]


@inline
def _offset(place: int, z: int, y: int, x: int) -> int:
    """From the centre of a cube to one of its 27 places, given the step along each axis."""
    return (place // 9 - 1) * z + (place // 3 % 3 - 1) * y + (place % 3 - 1) * x
