import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.graph import MCP_Geometric

from octa_rt.review.bright_path import bright_path


@given(st.tuples(*[st.integers(1, 14)] * 3), st.integers(0, 999))
def test_a_path_links_its_ends_through_neighbouring_voxels(shape, seed):
    random, spacing = np.random.default_rng(seed), np.array([3.0, 1.0, 1.5])
    start, stop = random.integers(shape, size=(2, 3)) * spacing
    path = bright_path(random.integers(256, size=shape, dtype=np.uint8), spacing, start, stop)
    assert (path[[0, -1]] == [start, stop]).all()
    assert (np.abs(np.diff(path, axis=0)) <= spacing).all()


@pytest.mark.parametrize("seed", range(3))
def test_it_runs_where_an_exhaustive_search_does(seed):
    x = np.arange(60)
    phase = np.random.default_rng(seed).uniform(0, 6)
    axis = (
        np.column_stack([10 + 5 * np.sin(x / 7 + phase), 20 + 8 * np.sin(x / 9 - phase), x])
        .round()
        .astype(int)
    )
    away = np.ones((20, 40, 60), bool)
    away[tuple(axis.T)] = False
    image = (255 * np.exp(-(ndimage.distance_transform_edt(away) ** 2) / 8)).astype(np.uint8)
    search = MCP_Geometric(np.exp(-3.5 * image / image.max()))
    search.find_costs([axis[0]], [axis[-1]])
    found = bright_path(image, np.ones(3), axis[0] * 1.0, axis[-1] * 1.0)
    assert np.linalg.norm(found[:, None] - search.traceback(axis[-1]), axis=2).min(axis=1).max() < 2


def test_a_long_way_through_the_dark_is_about_straight():
    path = bright_path(
        np.zeros((60, 200, 200), np.uint8), np.ones(3), np.zeros(3), np.array([59.0, 199, 150])
    )
    assert np.linalg.norm(np.diff(path, axis=0), axis=1).sum() < 1.15 * np.linalg.norm([59, 199, 150])
