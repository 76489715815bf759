"""Each fast filter against SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from octa_rt.core.job import Job
from octa_rt.filters.components import remove_small
from octa_rt.filters.median import median3
from octa_rt.filters.morphology import close, smooth

CUBE = np.ones((3, 3, 3), bool)
widths = st.integers(1, 9) | st.sampled_from([62, 63, 64, 65, 127, 128])
shapes = st.tuples(st.integers(1, 9), st.integers(1, 9), widths)
noise = st.builds(lambda shape, seed: np.random.default_rng(seed).random(shape), shapes, st.integers(0, 999))
masks = st.builds(lambda values, share: values < share, noise, st.sampled_from([0, 0.03, 0.1, 0.3, 0.8, 1]))


class ThinSlabs(Job):
    def map_range(self, function, length, step, **options):
        return super().map_range(function, length, 2, **options)


JOB = ThinSlabs(2)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@given(noise)
def test_median(dtype, values):
    volume = (values * 250).astype(dtype)
    np.testing.assert_array_equal(median3(volume, JOB), ndimage.median_filter(volume, 3, mode="nearest"))


@given(masks)
def test_close(mask):
    expected = ndimage.binary_closing(np.pad(mask, 1), CUBE)[1:-1, 1:-1, 1:-1]
    np.testing.assert_array_equal(close(mask, JOB), expected)


@given(masks, st.sampled_from([0.5, 1.0, 1.5]))
def test_smooth(mask, sigma):
    blurred = ndimage.gaussian_filter(mask.astype(float), sigma, mode="nearest", truncate=2)
    clear = abs(blurred - 0.3) > 1e-5
    np.testing.assert_array_equal(smooth(mask, sigma, 0.3, JOB)[clear], (blurred > 0.3)[clear])


@given(masks, st.integers(0, 12))
def test_remove_small(mask, least):
    labels, _ = ndimage.label(mask, CUBE)
    expected = mask & (np.bincount(labels.ravel()) >= least)[labels]
    np.testing.assert_array_equal(remove_small(mask, least, JOB), expected)
