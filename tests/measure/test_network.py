import networkx as nx
import numpy as np
import pytest
from scipy import ndimage

from octa_rt import InputError, extract_graph
from octa_rt.core.boxes import whole
from octa_rt.core.job import Job
from octa_rt.core.kind import Kind
from octa_rt.core.settings import Settings
from octa_rt.measure import centrality, distance, fractal
from octa_rt.measure.catalogue import measure_all
from octa_rt.measure.network import centrelines_of, tabulate
from octa_rt.measure.tissue import Tissue
from octa_rt.pipelines.graph_stages import build_graph
from octa_rt.simulate import VesselNetwork, draw_mask
from octa_rt.skeleton.bits import BitMask

SPACING, SHAPE = (2.0, 2.0, 2.0), (100, 60, 100)


@pytest.fixture(scope="module")
def tree():
    """A pial vessel, a diving one, a capillary off that which forks, and a capillary on its own."""
    pial, diving = [[14, 60, 10], [14, 60, 60], [14, 60, 180]], [[14, 60, 60], [100, 60, 60], [180, 60, 60]]
    capillaries = [
        [100, 60, 60],
        [100, 60, 120],
        [100, 20, 170],
        [100, 100, 170],
        [170, 20, 100],
        [170, 20, 180],
    ]
    edges = [[0, 1], [1, 2], [3, 4], [4, 5], [6, 7], [7, 8], [7, 9], [10, 11]]
    network = VesselNetwork(
        np.array(pial + diving + capillaries, float), np.repeat([8.0, 6, 3], [3, 3, 6]), np.array(edges)
    )
    return draw_mask(network, SHAPE, SPACING)


def by_place(result, column):
    """The column for: two pial, upper diving, three capillaries, lower diving, lone capillary."""
    segments = result.graph.segments
    order = np.lexsort((segments["length_um"], np.round(segments["depth_um"] / 10)))
    return np.nan_to_num(segments[column][order]).tolist()


@pytest.mark.parametrize(
    ("settings", "orders"),
    [
        ({}, [1, 1, 2, 3, 4, 4, 3, 0]),
        ({"surface_depth_um": 70}, [1, 1, 1, 2, 3, 3, 2, 0]),
        ({"surface_depth_um": 1}, [0] * 8),
        ({"order_from": "penetrating"}, [2, 2, 1, 2, 3, 3, 1, 0]),
        ({"order_points_um": np.array([[175, 60, 62], [170, 20, 150]])}, [3, 3, 2, 2, 3, 3, 1, 1]),
    ],
)
def test_branching_order(tree, settings, orders):
    result = extract_graph(tree, SPACING, **settings)
    assert by_place(result, "branch_order") == orders
    assert by_place(result, "penetrating") == [0, 0, 1, 0, 0, 0, 1, 0]


def test_a_point_far_from_every_vessel_is_refused(tree):
    with pytest.raises(InputError, match="in µm"):
        extract_graph(tree, SPACING, order_points_um=[(900, 0, 0)])


def test_densities_overall_and_by_depth(tree):
    summary = extract_graph(tree, SPACING, depth_bin_um=40).summary
    volume, layers = (
        tree.size * 8e-9,
        {name: np.array(column) for name, column in summary["by_depth"].items()},
    )
    assert summary["length_density_mm_per_mm3"] == pytest.approx(0.604 / volume, rel=0.02)
    assert summary["junction_density_per_mm3"] == pytest.approx(3 / volume)
    assert summary["vessel_area_fraction"] == pytest.approx(tree.any(axis=0).mean())
    assert layers["depth_um"].tolist() == [20, 60, 100, 140, 180]
    assert layers["vessel_volume_fraction"] == pytest.approx(tree.reshape(5, -1).mean(axis=1))
    assert layers["junction_density_per_mm3"] * volume / 5 == pytest.approx([1, 0, 2, 0, 0])
    assert layers["length_density_mm_per_mm3"] * volume / 5 == pytest.approx(
        [0.195, 0.04, 0.228, 0.04, 0.101], abs=0.004
    )


def test_depths_and_densities_refer_to_the_tissue(tree):
    first = np.broadcast_to(np.arange(100) // 25 - 1, (60, 100))
    bounds = np.stack([first, np.full((60, 100), 95)])
    _, vessels = build_graph(tree, Tissue.of(whole(SHAPE), SPACING, bounds), None, Settings(), Job(1))
    graph, measures = vessels.graph, measure_all(Kind.MASK, vessels)
    depth = np.arange(100)[:, None, None]
    inside = (depth >= first) & (depth < 95)
    assert measures["tissue_volume_mm3"] == pytest.approx(inside.sum() * 8e-9)
    assert measures["vessel_volume_fraction"] == pytest.approx(tree[inside].mean())
    surface_um = 2 * (np.rint(graph.nodes["x_um"] / 2) // 25 - 1)
    assert graph.nodes["depth_um"] == pytest.approx(graph.nodes["z_um"] - surface_um)


def test_the_tables_can_be_remade_from_the_points(tree):
    graph, tissue = extract_graph(tree, SPACING).graph, Tissue.of(whole(SHAPE), SPACING)
    np.testing.assert_equal(
        tabulate(centrelines_of(graph, tissue), tissue, Settings()).segments, graph.segments
    )


@pytest.mark.parametrize("seed", range(8))
def test_distances_are_those_of_the_full_transform(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    mask, spacing = (
        rng.random(rng.integers(4, [20, 30, 90])) < 10.0 ** -rng.uniform(0.5, 2.5),
        (2.5, 1.0, 1.3),
    )
    expected = ndimage.distance_transform_edt(~mask, spacing)
    if seed % 2:
        monkeypatch.setattr(distance, "_MOST_SAMPLES", mask.size // 20)
        expected = expected[tuple(slice((size - 1) % 3 // 2, None, 3) for size in mask.shape)]
    found = distance.vessel_distances(BitMask.of(mask, Job(1)), Tissue.of(whole(mask.shape), spacing), Job(2))
    assert np.sort(found) == pytest.approx(np.sort(expected[expected > 0]))


def fractal_dimension(mask, spacing):
    return fractal.fractal_dimension(BitMask.of(mask, Job(1)), spacing)


@pytest.mark.parametrize("margin", [0, 5, 56, 70])
def test_boxes_are_counted_from_the_corner_of_the_mask(margin):
    mask = np.random.default_rng(margin).random((3, 40, 1100)) < 0.002
    voxels = np.argwhere(mask) - np.argwhere(mask).min(axis=0)
    counts = [len(np.unique(voxels >> level, axis=0)) for level in range(9)]
    slope = np.polyfit(np.log((voxels[:, 2].max() >> np.arange(9)) + 1), np.log(counts), 1)[0]
    assert fractal_dimension(np.pad(mask, ((1, 0), (3, 0), (margin, 2))), (1, 1, 1)) == pytest.approx(slope)


def test_fractal_dimensions_of_known_sets():
    for shape, expected in (((1, 1, 100), 1), ((1, 90, 90), 2), ((50, 50, 50), 3)):
        assert fractal_dimension(np.pad(np.ones(shape, bool), 3), (1, 1, 1)) == pytest.approx(expected)
    assert fractal_dimension(np.ones((32, 128, 128), bool), (4, 1, 1)) == pytest.approx(3)
    y, x = np.indices((256, 256))
    assert fractal_dimension((y & x == 0)[None], (1, 1, 1)) == pytest.approx(np.log2(3))
    assert np.isnan(fractal_dimension(np.ones((2, 2, 2), bool), (1, 1, 1)))


@pytest.mark.parametrize("count", [12, 60, 420])
def test_centralities_agree_with_networkx(count):
    ends = np.random.default_rng(count).integers(0, count, (count * 5 // 4, 2))
    graph = nx.Graph(ends[ends[:, 0] != ends[:, 1]].tolist())
    graph.add_nodes_from(range(count))
    columns, summary = centrality.centralities(count, ends, Job(2))
    largest = graph.subgraph(max(nx.connected_components(graph), key=len))
    for name, expected in (
        ("closeness", nx.closeness_centrality(graph)),
        ("betweenness", nx.betweenness_centrality(graph)),
        ("eigenvector", nx.eigenvector_centrality_numpy(largest)),
    ):
        np.testing.assert_allclose(
            columns[name], [expected.get(node, np.nan) for node in range(count)], atol=1e-6
        )
    assert summary["assortativity"] == pytest.approx(nx.degree_assortativity_coefficient(graph))
    assert summary["betweenness_relative_error"] == summary["closeness_relative_error"] == 0


def test_sampled_centralities_state_their_error(monkeypatch):
    graph = nx.convert_node_labels_to_integers(nx.grid_graph((15, 15, 15)))
    ends = np.array(graph.edges)
    ends = ends[np.random.default_rng(0).random(len(ends)) < 0.6]
    sampled, summary = centrality.centralities(len(graph), ends, Job(1))
    monkeypatch.setattr(centrality, "EXACT_NODES", 10**6)
    exact, _ = centrality.centralities(len(graph), ends, Job(1))
    assert summary["centrality_sources"] < len(graph) / 5
    for name, covered in (("closeness", 0.95), ("betweenness", 0.8)):  # The latter's errors are skewed.
        error = np.abs(sampled[name] - exact[name])
        assert np.mean(error <= 2 * sampled[f"{name}_error"] + 1e-12) > covered
        assert 0 < error.sum() / exact[name].sum() < summary[f"{name}_relative_error"] < 0.3
