import numpy as np
import pytest
import tifffile

from octa_rt.core.job import Job
from octa_rt.io.stacks import read_stack, write_stack


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
@pytest.mark.parametrize("used", [0, 2, 9])
def test_a_stack_comes_back_as_it_was_and_blank_slices_take_no_room(tmp_path, dtype, used):
    data = np.zeros((9, 70, 300), dtype)
    data[:used] = np.random.default_rng(0).random((used, 70, 300)) * 200 // 3 * 1.5
    write_stack(data, (3, 1.5, 1.5), path := tmp_path / "a.tif", Job(1))
    np.testing.assert_array_equal(read_stack(path, data.shape, is_mask=dtype is bool), data)
    assert tifffile.imread(path).shape == data.shape
    assert path.stat().st_size < (used + 1) * data[0].nbytes
