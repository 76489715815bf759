import numpy as np
import pytest
from scipy import ndimage, optimize

from octa_rt.graph.centrelines import unit
from octa_rt.graph.lumen import section_axes
from octa_rt.measure.gaussian import SAMPLES, fit_sections, sample_sections

GRID = np.indices((SAMPLES, SAMPLES)).reshape(2, -1)


def model(at, height, offset, i0, j0, si, sj):
    return height * np.exp(-0.5 * (((at[0] - i0) / si) ** 2 + ((at[1] - j0) / sj) ** 2)) + offset


@pytest.mark.parametrize("scale", [1e-6, 1, 6e4])
def test_fits_agree_with_curve_fit(scale):
    rng = np.random.default_rng(0)
    for _ in range(25):
        true = rng.uniform([0.5, -1, 3.5, 3.5, 1, 1], [2, 1, 6.5, 6.5, 3, 3])
        values = model(GRID, *true) + rng.normal(0, 0.05, SAMPLES**2)
        expected = optimize.curve_fit(model, GRID, values, true)[0]
        r2 = 1 - np.mean((model(GRID, *expected) - values) ** 2) / values.var()
        found = fit_sections((scale * values).astype(np.float32).reshape(1, SAMPLES, SAMPLES))[0]
        assert found / [scale, scale, 1, 1, 1, 1, 1] == pytest.approx([*expected, r2], rel=3e-3, abs=3e-3)


def test_flat_and_noisy_sections_do_not_pass():
    sections = np.random.default_rng(0).random((300, SAMPLES, SAMPLES), np.float32)
    sections[0], sections[1] = 0, 7.3
    fits = fit_sections(sections)
    assert np.isfinite(fits).all()
    assert fits[:2, 6].tolist() == [0, 0]
    assert fits[:, 6].max() < 0.3


@pytest.mark.parametrize("axes", [(), (0, 2)])
def test_sections_are_linear_interpolation(axes):
    rng, spacing = np.random.default_rng(1), np.array([3.0, 1.0, 2.0])
    image = np.flip(rng.random((6, 20, 9), np.float32), axes)
    points, tangents = rng.uniform(0, 16, (20, 3)), unit(rng.normal(size=(20, 3)))
    sections, pitch = sample_sections(image, spacing, points, tangents, rng.uniform(1, 5, 20))
    steps = np.einsum("as,ank,n->kns", GRID - SAMPLES // 2, section_axes(tangents), pitch)
    places = (points.T[:, :, None] + steps) / spacing[:, None, None]
    expected = ndimage.map_coordinates(image, places, order=1, mode="nearest")
    assert np.allclose(sections.reshape(20, -1), expected, atol=1e-5)
