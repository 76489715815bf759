"""What an image adds: widths, the pruning of what it does not show, and the check of bridges."""

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.shapes import polyline
from octa_rt import InputError, extract_graph
from octa_rt.simulate import VesselNetwork, draw_mask

CUBIC, SHAPE = (1.0, 1.0, 1.0), (24, 60, 100)
FWHM_PER_SIGMA = 2.3548


def vessels(*lines, radius=3.0, shape=SHAPE):
    """Straight vessels at depth 12, each given as (y0, x0, y1, x1)."""
    points = np.insert(np.reshape(lines, (-1, 2)).astype(float), 0, 12, axis=1)
    edges = np.arange(len(points)).reshape(-1, 2)
    return draw_mask(VesselNetwork(points, np.full(len(points), radius), edges), shape, CUBIC)


def scan_of(mask):
    noise = np.random.default_rng(0).normal(0, 0.03, mask.shape)
    return ndimage.gaussian_filter(mask.astype(np.float32), 1.2) + noise


@pytest.mark.parametrize("spacing", [CUBIC, (3.0, 1.0, 1.0)])
@pytest.mark.parametrize("sigma", [2.5, 4, 9])
def test_fwhm_of_a_gaussian_tube(sigma, spacing):
    shape, heading = (72 // int(spacing[0]), 72, 72), np.array([0.4, 0.3, 0.866])
    offsets = np.moveaxis(np.indices(shape), 0, -1) * spacing - 35.3
    squares = (offsets**2).sum(axis=-1) - (offsets @ heading) ** 2 / (heading @ heading)
    image = (100 + 5000 * np.exp(-squares / (2 * sigma**2))).astype(np.uint16)
    with_image, without = (extract_graph(image > 2600, spacing, i).graph.segments for i in (image, None))
    assert with_image["fwhm_um"] == pytest.approx([FWHM_PER_SIGMA * sigma], rel=0.02)
    assert np.isnan(without["fwhm_um"]).all()
    assert with_image["length_um"] == without["length_um"]


def test_fwhm_stays_empty_where_no_fit_passes():
    seen, unseen = vessels((15, 10, 15, 90)), vessels((45, 30, 45, 70))
    segments = extract_graph(seen | unseen, CUBIC, scan_of(seen), prune_by_fit=False).graph.segments
    assert np.isnan(segments["fwhm_um"][np.argsort(segments["length_um"])]).tolist() == [True, False]
    assert np.isfinite(segments["diameter_um"]).all()


RAILS = (12, -5, 12, 105), (48, -5, 48, 105)


def test_a_rung_that_the_image_lacks_is_pruned():
    mask, real = vessels(*RAILS, (12, 25, 48, 25), (12, 70, 48, 70)), vessels(*RAILS, (12, 25, 48, 25))
    result = extract_graph(mask, CUBIC, scan_of(real))
    assert sorted(result.graph.nodes["degree"]) == [1, 1, 1, 1, 3, 3]
    assert result.summary["total_length_um"] == pytest.approx(2 * 99 + 36, rel=0.01)
    assert not result.skeleton[:, 20:40, 60:80].any()
    assert extract_graph(mask, CUBIC, scan_of(real), prune_by_fit=False).summary["n_junctions"] == 4


def test_pruning_makes_no_new_free_end():
    mask = vessels(*RAILS, (12, 50, 48, 50))
    image = scan_of(vessels(RAILS[0], (48, -5, 48, 50)))
    result = extract_graph(mask, CUBIC, image)
    assert result.summary["n_dead_ends"] == 0
    assert result.summary["total_length_um"] < extract_graph(mask, CUBIC).summary["total_length_um"] - 30
    assert result.skeleton[:, 44:53, :45].any()


def test_a_vessel_too_wide_for_the_fit_stays():
    mask = vessels(*RAILS, (12, 50, 48, 50))
    image = np.maximum(scan_of(vessels(*RAILS)), vessels((27, 50, 33, 50), radius=13.0))
    assert extract_graph(mask, CUBIC, image).summary["n_junctions"] == 2


@pytest.mark.parametrize("image", [np.ones(SHAPE), np.random.default_rng(1).random(SHAPE)])
def test_an_image_that_shows_nothing_prunes_nothing(image):
    result = extract_graph(vessels(*RAILS, (12, 50, 48, 50)), CUBIC, image)
    assert result.summary["n_segments"] == 5
    assert np.isnan(result.graph.segments["fwhm_um"]).all()


def test_the_skeleton_follows_the_ridge():
    mask = draw_mask(polyline([[12, 30, -9], [12, 30, 120]], 6), SHAPE, CUBIC)
    z, y, _ = np.indices(SHAPE)
    skeleton = extract_graph(mask, CUBIC, np.exp(-((z - 9) ** 2 + (y - 31) ** 2) / 30)).skeleton
    assert skeleton[9, 31, 10:90].all()
    assert skeleton[:, :, 10:90].sum() == 80


def test_an_image_of_another_shape_is_refused():
    with pytest.raises(InputError, match="24×60×100"):
        extract_graph(vessels(*RAILS), CUBIC, np.ones((24, 100, 60)))


BROKEN = (30, -5, 30, 40), (30, 56, 30, 105)


@pytest.mark.parametrize(
    ("gap_um", "shown", "expected"), [(0, None, 2), (5, None, 2), (15, None, 1), (15, 0.4, 1), (15, 0.0, 2)]
)
def test_a_gap_is_bridged_if_asked_short_and_seen(gap_um, shown, expected):
    mask = vessels(*BROKEN)
    image = None if shown is None else scan_of(np.maximum(mask, shown * vessels((30, -5, 30, 105))))
    result = extract_graph(mask, CUBIC, image, bridge_gap_um=gap_um)
    segments = result.graph.segments
    assert segments["bridged"].tolist() == [expected == 1] * expected
    assert ndimage.label(result.skeleton, np.ones((3, 3, 3)))[1] == expected
    assert np.array_equal(result.mask, mask)
    if expected == 1:
        assert segments["length_um"] == pytest.approx([99], rel=0.01)
        assert segments["diameter_um"] == pytest.approx([6], rel=0.05)


def test_an_end_joins_the_side_of_a_vessel_but_not_a_neighbour_beside_it():
    tee = extract_graph(vessels(RAILS[0], (65, 50, 24, 50)), CUBIC, bridge_gap_um=12)
    assert sorted(tee.graph.nodes["degree"]) == [1, 1, 1, 3]
    assert tee.summary["n_bridged"] == 1
    side_by_side = extract_graph(vessels((25, -5, 25, 50), (35, -5, 35, 50)), CUBIC, bridge_gap_um=12)
    assert side_by_side.summary["n_bridged"] == 0
