import numpy as np
import pytest

from benchmarks.graph_accuracy import ours, tube_errors
from benchmarks.shapes import KINDS, framed_mask, polyline, tube
from octa_rt import extract_graph
from octa_rt.simulate import load_cortex_graph

CUBIC, TALL = (1.0, 1.0, 1.0), (3.0, 1.0, 1.0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("spacing", "radius"), [(CUBIC, 1.5), (CUBIC, 2.5), (CUBIC, 5), (CUBIC, 12), (TALL, 3), (TALL, 12)]
)
def test_tubes_at_random_angles(kind, radius, spacing):
    rng = np.random.default_rng(7)
    for _ in range(4 if radius < 8 else 1):
        vessel = tube(kind, radius, rng)
        found = ours(framed_mask(vessel, spacing, rng.random(3) * spacing), spacing)
        assert found["n_segments"] == 1
        assert (np.abs(tube_errors(found, vessel)) < [0.02, 0.02, 0.05]).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("spacing", "radius"), [(CUBIC, 2), (CUBIC, 3), (CUBIC, 7), (TALL, 4.5), (TALL, 7)])
def test_tubes_with_flat_ends(kind, radius, spacing):
    rng = np.random.default_rng(8)
    for _ in range(2):
        vessel = tube(kind, radius, rng)
        found = ours(framed_mask(vessel, spacing, rng.random(3) * spacing, flat_ends=True), spacing)
        assert found["n_segments"] == 1
        assert (np.abs(tube_errors(found, vessel)) < [0.02, 0.02, 0.05]).all()


def test_a_cylinder_with_flat_ends_keeps_its_length():
    offsets = np.moveaxis(np.indices((70, 70, 70)), 0, -1) - 34.6
    along = offsets @ np.array([0.48, 0.6, 0.64])
    mask = (np.abs(along) < 30) & ((offsets**2).sum(axis=-1) - along**2 < 36)
    assert extract_graph(mask, CUBIC).graph.segments["length_um"] == pytest.approx([60], rel=0.01)


def test_volume_surface_depth_and_angle():
    mask = framed_mask(polyline([[0, 0, 0], [40, 0, 40 * np.sqrt(3)]], 5), (2.0, 1.0, 1.0))
    found = {name: column.item() for name, column in extract_graph(mask, (2, 1, 1)).graph.segments.items()}
    expected = {
        "volume_um3": np.pi * 25 * 80,
        "surface_um2": np.pi * 10 * 80,
        "depth_um": 31,
        "angle_deg": 60,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.04)
    assert found["dead_end"]
    assert not found["at_face"]


@pytest.mark.parametrize("name", ["20100203", "20110408", "20111202", "20120626"])
def test_real_graphs(data, name):
    network, spacing = load_cortex_graph(data / "cortex_graphs" / f"mouse_{name}.mat"), (2.0, 2.0, 2.0)
    found, truth = ours(framed_mask(network, spacing), spacing), network.measures()
    assert found["total_length_um"] == pytest.approx(truth["total_length_um"], rel=0.03)
    assert found["n_junctions"] == pytest.approx(truth["n_junctions"], rel=0.05)
