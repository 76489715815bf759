import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import maximum_filter

from octa_rt.core import boxes
from octa_rt.core.job import Job
from octa_rt.core.zone import Zone
from octa_rt.filters.resample import resample


def triples(least, most):
    return st.tuples(*[st.integers(least, most)] * 3)


def random_zone(shape, seed):
    rng = np.random.default_rng(seed)
    bounds = rng.integers(0, shape[0] + 1, (2, *shape[1:]), np.int32) * (rng.random(shape[1:]) < 0.2)
    return Zone.of(bounds), boxes.between(bounds, shape)


def voxels(zone, shape):
    return np.stack([zone.plane(z, boxes.whole(shape)) for z in range(shape[0])])


@given(triples(1, 14), triples(0, 6), st.integers(0, 99))
def test_a_grown_zone_spans_the_dilated_voxels(shape, by, seed):
    zone, inside = random_zone(shape, seed)
    dilated = maximum_filter(inside, 2 * np.array(by) + 1, mode="constant")
    spanned = np.maximum.accumulate(dilated) & np.maximum.accumulate(dilated[::-1])[::-1]
    np.testing.assert_array_equal(voxels(zone.grown(by), shape), spanned)


@given(triples(1, 14), triples(1, 20), st.integers(0, 99))
def test_a_resampled_zone_holds_all_that_is_interpolated(shape, other, seed):
    zone, inside = random_zone(shape, seed)
    assert not resample(~voxels(zone.resampled(shape, other), other), shape, Job(1))[inside].any()


@given(triples(1, 14), st.integers(0, 99))
def test_the_box_around_a_zone_is_the_smallest(shape, seed):
    zone, inside = random_zone(shape, seed)
    box = tuple(slice(n // 3, n) for n in shape)
    assert zone.around(box) == (boxes.around(inside[box], boxes.corner(box)) if inside[box].any() else None)
