"""Shapes whose graph can be worked out on paper."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks.shapes import framed_mask, polyline, tube
from octa_rt import extract_graph
from octa_rt.graph.vessel_graph import positions
from octa_rt.simulate import VesselNetwork, draw_mask, grow_network

CUBIC, TALL = (1.0, 1.0, 1.0), (3.0, 1.0, 1.0)


def degrees(result):
    return sorted(result.graph.nodes["degree"].tolist())


def lengths(result):
    return np.sort(result.graph.segments["length_um"])


def network(points, edges, radius):
    return VesselNetwork(np.array(points, float), np.full(len(points), float(radius)), np.array(edges))


def turned(points, seed):
    return Rotation.from_quat(np.random.default_rng(seed).normal(size=4)).apply(points)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("width", range(2, 8))
def test_a_square_bar_is_one_segment(width, axis):
    result = extract_graph(np.moveaxis(np.pad(np.ones((40, width, width), bool), 2), 0, axis), CUBIC)
    assert lengths(result) == pytest.approx([39], abs=0.2)
    assert result.graph.segments["diameter_um"] == pytest.approx([2 * width / np.sqrt(np.pi)], rel=0.02)


@pytest.mark.parametrize("pad", [0, 2])
@pytest.mark.parametrize("axis", range(3))
def test_lines_of_eleven_voxels_take_the_spacing_in_order(axis, pad):
    result = extract_graph(np.pad(np.moveaxis(np.ones((11, 1, 1), bool), 0, axis), pad), (1, 2, 3))
    assert lengths(result) == pytest.approx([10 * (axis + 1)], abs=1e-6)


@pytest.mark.parametrize("step", [(1, 1, 0), (1, 1, 1), (0, 1, -1)])
def test_a_diagonal_line_of_single_voxels(step):
    mask = np.zeros((50, 50, 50), bool)
    mask[tuple((25 + np.arange(21)[:, None] * step).T)] = True
    assert lengths(extract_graph(mask, CUBIC)) == pytest.approx([20 * np.linalg.norm(step)], rel=0.005)


def test_a_bubble_leaves_one_segment_and_the_mask_as_it_was():
    mask = framed_mask(polyline([[0, 0, 0], [0, 0, 60]], 6), CUBIC)
    mask[7:12, 7:12, 35:40] = False
    result = extract_graph(mask, CUBIC)
    assert lengths(result) == pytest.approx([60], rel=0.02)
    assert np.array_equal(result.mask, mask)
    assert result.summary["vessel_volume_fraction"] == pytest.approx(mask.mean())


@pytest.mark.parametrize(
    ("ring", "radius", "spacing"), [(20, 3, CUBIC), (10, 4, CUBIC), (8, 0.8, CUBIC), (25, 4, TALL)]
)
def test_a_ring_is_one_cycle(ring, radius, spacing):
    turn = np.linspace(0, 2 * np.pi, 80)
    circle = turned(ring * np.stack([0 * turn, np.cos(turn), np.sin(turn)], axis=1), 0)
    result = extract_graph(framed_mask(polyline(circle, radius), spacing), spacing)
    assert degrees(result) == [2]
    assert lengths(result) == pytest.approx([2 * np.pi * ring], rel=0.02)
    assert np.isnan(result.graph.segments["tortuosity"]).all()


@pytest.mark.parametrize(("width", "arm"), [(1, 3), (1, 10), (2, 12), (3, 10), (4, 20), (7, 25)])
def test_a_plus_sign_has_one_junction(width, arm):
    mask = np.zeros((width, 2 * arm + width, 2 * arm + width), bool)
    mask[:, arm : arm + width] = mask[:, :, arm : arm + width] = True
    result = extract_graph(np.pad(mask, 2), CUBIC)
    assert degrees(result) == [1, 1, 1, 1, 4]
    assert lengths(result) == pytest.approx([arm + (width - 1) / 2] * 4, abs=0.6)


@pytest.mark.parametrize("spacing", [CUBIC, TALL])
@pytest.mark.parametrize("seed", range(3))
def test_a_crossing_is_one_node_and_neighbouring_forks_are_two(seed, spacing):
    cross = turned([[0, 0, 0], [0, 20, 35], [0, -20, 35], [0, 20, -35], [0, -20, -35]], seed)
    mask = framed_mask(network(cross, [[0, 1], [0, 2], [0, 3], [0, 4]], 4), spacing)
    assert degrees(extract_graph(mask, spacing)) == [1, 1, 1, 1, 4]
    forks = turned([[0, 0, -30], [0, 0, 0], [0, 0, 8], [0, 0, 38], [0, 30, 0], [0, -30, 8]], seed)
    mask = framed_mask(network(forks, [[0, 1], [1, 2], [2, 3], [1, 4], [2, 5]], 4), spacing)
    assert degrees(extract_graph(mask, spacing)) == [1, 1, 1, 1, 3, 3]


def test_two_vessels_between_the_same_nodes_are_two_segments():
    points = [[0, 0, 0], [0, 0, 20], [0, 9, 40], [0, -12, 40], [0, 0, 60], [0, 0, 80]]
    mask = framed_mask(network(points, [[0, 1], [1, 2], [1, 3], [2, 4], [3, 4], [4, 5]], 2), CUBIC)
    graph = extract_graph(mask, CUBIC).graph.to_networkx()
    assert graph.number_of_edges() == 4
    assert graph.number_of_edges(*(node for node, degree in graph.degree if degree == 3)) == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_fork_is_the_same_at_two_spacings(seed):
    fork = network(
        turned([[0, 0, 0], [0, 0, -60], [0, 36, 48], [0, -36, 48]], seed), [[0, 1], [0, 2], [0, 3]], 4
    )
    for spacing in (CUBIC, TALL):
        result = extract_graph(framed_mask(fork, spacing), spacing)
        assert degrees(result) == [1, 1, 1, 3]
        assert lengths(result) == pytest.approx([60] * 3, rel=0.025)


def test_empty_and_tiny_masks():
    mask = np.zeros((5, 6, 7), bool)
    for expected in ([], [0], [1, 1]):
        result = extract_graph(mask, (1, 2, 3), image=mask.astype(np.float32), bridge_gap_um=5)
        assert degrees(result) == expected
        assert np.array_equal(result.skeleton, mask)
        mask[2, 2, 2 + len(expected)] = True
    assert lengths(result) == pytest.approx([3])


@pytest.mark.parametrize("shape", [(1, 1, 1), (4, 4, 4), (12, 20, 30)])
def test_a_full_volume_is_one_component(shape):
    result = extract_graph(np.ones(shape, bool), CUBIC)
    assert result.summary["n_components"] == 1
    assert result.summary["n_segments"] <= 1


@pytest.mark.parametrize("seed", range(6))
def test_noise_gives_a_consistent_graph_with_every_component(seed):
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.random((20, 24, 28)), seed % 3 * 0.7).astype(np.float32)
    mask = noise > np.quantile(noise, rng.uniform(0.5, 0.9))
    result = extract_graph(mask, (2, 1, 1), noise if seed % 2 else None, prune_by_fit=False)
    graph, parts = result.graph, ndimage.label(mask, np.ones((3, 3, 3)))[1]
    assert result.summary["n_components"] == parts == ndimage.label(result.skeleton, np.ones((3, 3, 3)))[1]
    tips = np.stack([graph.starts[:-1], graph.starts[1:] - 1], axis=1)
    assert np.allclose(positions(graph.points)[tips], positions(graph.nodes)[graph.end_rows])
    assert (graph.segments["length_um"] > 0).all()
    assert (graph.segments["diameter_um"] > 0).all()


@pytest.mark.parametrize(
    ("spacing", "radius", "within"),
    [(CUBIC, 3, 0.06), (CUBIC, 5, 0.03), (CUBIC, 9, 0.03), ((3.0, 1.0, 1.0), 5, 0.1)],
)
def test_a_rough_or_porous_vessel_is_one_segment(spacing, radius, within):
    rng = np.random.default_rng(radius)
    for _ in range(2 if radius > 5 else 6):
        vessel = tube("bent", radius, rng)
        mask = framed_mask(vessel, spacing)
        wall = ndimage.binary_dilation(mask) ^ ndimage.binary_erosion(mask)
        rough = mask ^ (rng.random(mask.shape) < np.where(wall, 0.3, 0.05 * mask))
        result = extract_graph(rough, spacing, min_component_voxels=50)
        assert lengths(result) == pytest.approx([vessel.edge_lengths_um.sum()], rel=within)


def test_a_rough_vessel_that_grazes_a_face_has_no_branch_to_it():
    rng = np.random.default_rng(0)
    for radius in np.linspace(3, 7, 12):
        depth = radius + rng.uniform(-1, 2)
        mask = draw_mask(polyline([[depth, 15, -9], [depth, 15, 70]], radius), (24, 31, 64), CUBIC)
        wall = ndimage.binary_dilation(mask) ^ ndimage.binary_erosion(mask)
        rough = mask ^ (rng.random(mask.shape) < np.where(wall, 0.3, 0.05 * mask))
        assert extract_graph(rough, CUBIC, min_component_voxels=50).summary["n_junctions"] == 0


def test_pruning_follows_the_local_radius():
    points = [[0, 0, 0], [0, 0, 50], [0, 0, 100], [0, 14, 50]]
    for radius, expected in ((2, 3), (10, 1)):
        vessel = VesselNetwork(
            np.array([*points, [0, 0, 50]], float),
            np.array([radius] * 3 + [1.5] * 2),
            np.array([[0, 1], [1, 2], [4, 3]]),
        )
        for unit in (0.5, 8):
            assert len(lengths(extract_graph(framed_mask(vessel, CUBIC), (unit,) * 3))) == expected
    assert len(lengths(extract_graph(framed_mask(vessel, CUBIC), CUBIC, prune_radii=0))) == 3
    assert (
        len(lengths(extract_graph(framed_mask(vessel, CUBIC), CUBIC, prune_radii=0, min_branch_um=20))) == 1
    )


@pytest.mark.parametrize("spacing", [CUBIC, TALL])
@pytest.mark.parametrize("radius", [2, 5, 12])
@pytest.mark.parametrize("heading", [(1, 0, 0), (1, 0.3, 0.2), (0.2, 0.4, 1)])
def test_a_cut_vessel_runs_on_to_the_faces(heading, radius, spacing):
    shape = (63 // int(spacing[0]), 62, 64)
    vessel = polyline(30.3 + np.outer([-99, 99], heading), radius)
    result = extract_graph(draw_mask(vessel, shape, spacing), spacing)
    segments = result.graph.segments
    assert lengths(result) == pytest.approx([vessel.inside(shape, spacing).edge_lengths_um.sum()], rel=0.02)
    assert segments["diameter_um"] == pytest.approx([2 * radius], rel=0.05)
    assert segments["at_face"].all()
    assert not segments["dead_end"].any()
    assert (result.summary["n_face_ends"], result.summary["n_dead_ends"]) == (2, 0)
    assert result.skeleton.take([0, -1], axis=np.argmax(heading)).sum() >= 2


def test_a_short_wide_vessel_through_a_slab():
    result = extract_graph(draw_mask(polyline([[-9, 20, 20], [30, 20, 20]], 12), (10, 40, 40), CUBIC), CUBIC)
    assert lengths(result) == pytest.approx([9], abs=0.2)
    assert result.graph.segments["diameter_um"] == pytest.approx([24], rel=0.03)


def test_a_vessel_along_a_face_has_no_branch_to_it():
    result = extract_graph(draw_mask(polyline([[3, 15, 12], [3, 15, 90]], 5), (20, 30, 105), CUBIC), CUBIC)
    assert lengths(result) == pytest.approx([78], rel=0.05)


def test_a_short_branch_that_leaves_through_a_face_is_kept():
    def junctions(depth):
        parent = polyline([[depth, 15, 12], [depth, 15, 60]], 3)
        branch = polyline([[depth, 15, 36], [depth - 5.5, 15, 36]], 1.5)
        mask = draw_mask(parent.beside(branch), (30, 30, 72), CUBIC)
        return extract_graph(mask, CUBIC).summary["n_junctions"]

    assert (junctions(7), junctions(17)) == (1, 0)


@pytest.fixture(scope="module")
def cortex():
    shape, spacing = (70, 110, 110), (2.0, 1.5, 1.5)
    vessels = grow_network((140, 165, 165), 1).inside(shape, spacing)
    return framed_mask(vessels, spacing), spacing


def test_padding_and_threads_change_nothing(cortex):
    mask, spacing = cortex
    image = ndimage.gaussian_filter(np.pad(mask, 20).astype(np.float32), 1)
    plain = extract_graph(np.pad(mask, 20), spacing, image, threads=1)
    assert plain.summary["n_segments"] > 30
    threaded = extract_graph(np.pad(mask, 20), spacing, image, threads=3)
    for table in ("nodes", "segments", "points"):
        np.testing.assert_equal(getattr(threaded.graph, table), getattr(plain.graph, table))
    tight, padded = (extract_graph(np.pad(mask, pad), spacing).graph.segments for pad in (0, (7, 4)))
    tight["depth_um"] += 7 * spacing[0]
    for name, column in tight.items():
        if column.dtype.kind == "U":
            np.testing.assert_equal(padded[name], column, err_msg=name)
        else:
            np.testing.assert_allclose(padded[name], column, rtol=1e-6, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 1, 2)])
def test_flipping_changes_no_segment(cortex, axes):
    mask, spacing = cortex
    image = ndimage.gaussian_filter(mask.astype(np.float32), 1)
    plain = extract_graph(mask, spacing, image)
    flipped = extract_graph(np.flip(mask, axes), spacing, np.flip(image, axes).copy())
    assert np.array_equal(np.flip(flipped.skeleton, axes), plain.skeleton)
    for name in ("length_um", "diameter_um", "fwhm_um", "tortuosity", "volume_um3"):
        np.testing.assert_allclose(flipped.graph.segments[name], plain.graph.segments[name], rtol=1e-6)
    places = np.rint(positions(flipped.graph.nodes) / spacing).astype(int)
    assert flipped.mask[tuple(places.T)].mean() > 0.95


def test_a_ribbon_has_one_straight_centreline():
    z, y, _ = np.indices((16, 50, 170))
    rough = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=z.shape), 1.5)
    mask = np.hypot((z - 8) / 3.5, (y - 25) / 16) + 0.6 * rough < 1
    assert lengths(extract_graph(mask, CUBIC, min_component_voxels=50)) == pytest.approx([169], rel=0.05)


@pytest.mark.parametrize("seed", [None, 0, 1, 2])
@pytest.mark.parametrize("tooth_radius", [1.5, 2])
def test_a_comb_keeps_every_tooth(tooth_radius, seed):
    def drawn(points, radius):
        return polyline(points if seed is None else turned(points, seed), radius)

    comb = drawn([[0, 0, 0], [0, 0, 90]], 2)
    for tooth, x in enumerate(range(29, 62, 8)):
        comb = comb.beside(drawn([[0, 0, x], [0, 25 * (-1) ** tooth, x]], tooth_radius))
    found = lengths(extract_graph(framed_mask(comb, CUBIC), CUBIC))
    assert len(found) == 11
    assert found.sum() == pytest.approx(215, rel=0.02)


@pytest.mark.parametrize("spacing", [CUBIC, TALL])
def test_a_capillary_that_runs_beside_a_wide_vessel_and_joins_it_twice_is_kept(spacing):
    wide = polyline([[0, 0, 0], [0, 0, 220]], 20)
    capillary = polyline([[0, 0, 50], [0, 26, 55], [0, 26, 165], [0, 0, 170]], 3)
    result = extract_graph(framed_mask(wide.beside(capillary), spacing), spacing)
    assert degrees(result) == [1, 1, 3, 3]
    assert result.graph.segments["diameter_um"].min() == pytest.approx(6, rel=0.1)


def test_a_patch_of_a_face_on_the_rim_of_a_flat_vessel_is_no_branch():
    z, y, x = np.indices((12, 130, 260))
    mask = (z >= 1) & (np.hypot((z - 1) / 7, (y - 65) / 55) < 1)
    mask |= (z == 0) & (np.hypot(y - 112, x - 100) < 5)
    assert extract_graph(mask, (4.0, 1.0, 1.0)).summary["n_segments"] == 1


def test_exchanging_y_and_x_changes_no_segment(cortex):
    mask, image = cortex[0], ndimage.gaussian_filter(cortex[0].astype(np.float32), 1)
    plain = extract_graph(mask, (2.0, 1.5, 1.3), image)
    turned = extract_graph(mask.swapaxes(1, 2).copy(), (2.0, 1.3, 1.5), image.swapaxes(1, 2).copy())
    assert np.array_equal(turned.skeleton.swapaxes(1, 2), plain.skeleton)
    np.testing.assert_allclose(positions(turned.graph.nodes)[:, [0, 2, 1]], positions(plain.graph.nodes))
    for name in ("length_um", "diameter_um", "fwhm_um"):
        np.testing.assert_allclose(turned.graph.segments[name], plain.graph.segments[name], rtol=1e-6)
