"""The packed mask against plain arrays."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import ndimage

from octa_rt.core.arrays import count_set
from octa_rt.core.job import Job
from octa_rt.skeleton.bits import BitMask
from octa_rt.skeleton.orientation import Mirror

widths = st.integers(1, 9) | st.sampled_from([47, 48, 49, 56, 57, 64, 112, 130])
shapes = st.tuples(st.integers(1, 9), st.integers(1, 9), widths)
noise = st.builds(lambda shape, seed: np.random.default_rng(seed).random(shape), shapes, st.integers(0, 999))
masks = st.builds(lambda values, share: values < share, noise, st.sampled_from([0, 0.03, 0.3, 0.7, 0.9, 1]))
ALL = np.s_[:, :, :]


class SmallPieces(Job):
    def map_range(self, function, length, step, **options):
        return super().map_range(function, length, length // 4 + 1, **options)


JOB = SmallPieces(2)


@given(masks, st.sets(st.integers(0, 2)))
def test_a_packed_mask_holds_the_same_voxels_even_if_it_was_broadcast(mask, repeated):
    mask = np.broadcast_to(mask[tuple(slice(1 if k in repeated else None) for k in range(3))], mask.shape)
    packed, box = BitMask.of(mask, JOB), np.s_[-1:, 1:, mask.shape[2] // 3 : -1]
    assert_array_equal(packed[box], mask[box])
    assert_array_equal(packed.voxels(JOB), np.argwhere(mask))
    assert_array_equal(BitMask.of_voxels(np.argwhere(mask), mask.shape).bits, packed.bits)
    assert_array_equal(packed.slice_counts(), mask.sum(axis=(1, 2)))
    assert_array_equal(packed.from_above(), mask.any(axis=0))
    assert count_set(mask) == mask.sum()


@given(masks)
def test_cavities_are_filled(mask):
    packed = BitMask.of(mask, JOB)
    packed.fill_cavities(JOB)
    assert_array_equal(packed.voxels(JOB), np.argwhere(ndimage.binary_fill_holes(mask)))


@given(masks, st.sets(st.integers(0, 2)), st.sampled_from([[0, 1, 2], [0, 2, 1]]))
def test_a_packed_mask_is_turned_as_an_array_is(mask, axes, order):
    mirror = Mirror(mask.shape, tuple(axes), order)
    assert_array_equal(mirror.copied(BitMask.of(mask, JOB), JOB)[ALL], mirror.volume(mask))
