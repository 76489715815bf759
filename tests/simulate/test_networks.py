import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import euler_number

from octa_rt.core.errors import InputError
from octa_rt.simulate import (
    VesselNetwork,
    draw,
    draw_centrelines,
    draw_mask,
    grow_network,
    load_cortex_graph,
    random_anatomy,
)


def fork():
    points = np.array([[10.0, 10, 0], [10, 10, 20], [10, 10, 40], [10, 40, 80], [40, 10, 80]])
    return VesselNetwork(points, np.array([4.0, 4, 4, 2, 2]), np.array([[0, 1], [1, 2], [2, 3], [2, 4]]))


def test_a_fork_has_the_measures_worked_out_on_paper():
    assert fork().measures() == pytest.approx(
        {
            "total_length_um": 140,
            "n_segments": 3,
            "n_junctions": 1,
            "mean_diameter_um": (40 * 8 + 100 * 6) / 140,
        }
    )


def test_cropping_ends_edges_on_the_faces():
    part = fork().cropped(np.array([0, 0, 10]), np.array([99, 99, 60]))
    assert part.measures()["total_length_um"] == pytest.approx(30 + 25 + 25)
    assert sorted(part.radii_um[part.degrees == 1]) == pytest.approx([3, 3, 4])
    assert fork().cropped(200.0, np.full(3, 300)).measures()["n_segments"] == 0


@given(st.integers(0, 1000))
def test_the_mask_is_the_voxels_within_the_radius(seed):
    rng = np.random.default_rng(seed)
    (a, b), radii, spacing = rng.uniform(-5, 35, (2, 3)), rng.uniform(1, 8, 2), tuple(rng.uniform(1, 4, 3))
    places = np.moveaxis(np.indices((12, 13, 14)), 0, -1) * spacing
    along = ((places - a) @ (b - a) / ((b - a) @ (b - a))).clip(0, 1)
    expected = np.linalg.norm(places - a - along[..., None] * (b - a), axis=-1) <= np.interp(
        along, [0, 1], radii
    )
    mask = draw_mask(VesselNetwork(np.array([a, b]), radii, np.array([[0, 1]])), (12, 13, 14), spacing)
    np.testing.assert_array_equal(mask, expected)


def test_the_ideal_enhancement_peaks_on_the_centreline_and_holds_the_mask():
    drawing = draw(fork(), (50, 50, 90), (1, 1, 1))
    image = drawing.ideal_enhancement()
    np.testing.assert_array_equal(image >= 0.5, drawing.mask)
    lines = draw_centrelines(fork(), image.shape, (1, 1, 1))
    assert image[lines].min() > 0.9
    assert ndimage.label(lines, np.ones((3, 3, 3)))[1] == 1


def test_a_grown_network_is_like_cortex():
    size = np.array([400, 500, 500])
    network = grow_network(size, 1).cropped(0.0, size)
    segments = network.segments()
    assert 0.5 < segments["length_um"].sum() / size.prod() * 1e3 < 1
    assert 30 < np.median(segments["length_um"]) < 80
    assert np.histogram(segments["diameter_um"], [0, 8, 20, 99])[0].all()
    diving = (network.radii_um[network.edges[:, 0]] > 5) & (network.edge_vectors_um[:, 0] > 4)
    assert diving.sum() > 100


def test_a_drawn_network_has_the_loops_of_its_graph():
    network = grow_network((110, 110, 110), 2)
    network = network.moved(40 - network.points_um.min(0))
    mask = draw_mask(network, tuple((network.points_um.max(0) / 2 + 20).astype(int)), (2, 2, 2))
    assert euler_number(mask, 3) == pytest.approx(len(network.points_um) - len(network.edges), rel=0.1)


@pytest.mark.parametrize("seed", range(6))
def test_growth_repeats_with_its_seed_for_any_anatomy_and_size(seed):
    rng = np.random.default_rng(seed)
    size, anatomy = tuple(rng.uniform(1, 150, 3)), random_anatomy(rng)
    first, second = grow_network(size, seed, anatomy), grow_network(size, seed, anatomy)
    np.testing.assert_array_equal(first.points_um, second.points_um)
    assert (first.radii_um > 1).all()


def test_a_real_graph_has_its_large_vessels_at_the_top(data):
    network = load_cortex_graph(data / "cortex_graphs" / "mouse_20100203.mat")
    assert network.measures()["total_length_um"] == pytest.approx(133_000, rel=0.02)
    assert np.median(network.points_um[network.radii_um > 15, 0]) < 100


def test_another_file_is_refused_as_a_graph(tmp_path):
    (tmp_path / "graph.mat").write_text("nodes")
    with pytest.raises(InputError, match="im2"):
        load_cortex_graph(tmp_path / "graph.mat")
