import numpy as np
import pytest

import octa_rt
from octa_rt.simulate import VesselNetwork, draw_mask
from tests.scenes import segment_at

SPACING, SHAPE = (2.0, 2.0, 2.0), (100, 60, 100)
# Each with its radius, its class, and a place on it. The first three are joined.
VESSELS = [
    ([(14, 60, -9), (14, 60, 60), (14, 60, 210)], 8.0, "surface", (14, 60, 120)),
    ([(14, 60, 60), (120, 60, 60), (210, 60, 60)], 6.0, "penetrating", (60, 60, 60)),
    ([(120, 60, 60), (120, 60, 210)], 3.0, "capillary", (120, 60, 140)),
    ([(174, 20, -9), (174, 20, 210)], 7.0, "other", (174, 20, 100)),
    ([(10, 100, -9), (10, 100, 210)], 3.0, "capillary", (10, 100, 100)),
]


@pytest.fixture(scope="module")
def mask():
    def tube(points, radius):
        edges = np.column_stack([range(len(points) - 1), range(1, len(points))])
        return draw_mask(
            VesselNetwork(np.array(points, float), np.full(len(points), radius), edges), SHAPE, SPACING
        )

    return np.any([tube(points, radius) for points, radius, *_ in VESSELS], axis=0)


@pytest.fixture(scope="module")
def result(mask):
    return octa_rt.extract_graph(mask, SPACING, axes="zyx")


def class_at(result, place):
    segments = result.graph.segments
    return segments["vessel_class"][segments["segment_id"] == segment_at(result.graph, place)].item()


def test_each_vessel_has_its_class_and_each_class_its_measures(result):
    assert [class_at(result, place) for *_, place in VESSELS] == [name for _, _, name, _ in VESSELS]
    summary = result.summary
    expected = {
        "surface": (2, 198, 16),
        "penetrating": (2, 184, 12),
        "capillary": (2, 336, 6),
        "other": (1, 198, 14),
    }
    for name, (count, length, diameter) in expected.items():
        assert summary[f"{name}_n_segments"] == count
        assert summary[f"{name}_total_length_um"] == pytest.approx(length, rel=0.03)
        assert summary[f"{name}_length_density_mm_per_mm3"] == pytest.approx(length / 1000 / 0.0048, rel=0.03)
        assert summary[f"{name}_mean_diameter_um"] == pytest.approx(diameter, rel=0.13)
        assert summary[f"{name}_mean_tortuosity"] == pytest.approx(1, abs=0.01)


def test_each_layer_has_its_share_of_each_class(result):
    summary, layers = result.summary, result.summary["by_depth"]
    assert layers["capillary_n_segments"] == [1, 0, 1, 0]
    assert layers["capillary_total_length_um"] == pytest.approx([198, 0, 138, 0], rel=0.03)
    assert layers["penetrating_total_length_um"] == pytest.approx([35, 50, 50, 49], abs=3)
    assert layers["other_mean_diameter_um"] == [None] * 3 + [pytest.approx(summary["other_mean_diameter_um"])]
    for name in ("n_segments", "total_length_um", "surface_total_length_um"):
        assert sum(layers[name]) == pytest.approx(summary[name])


def test_a_stated_surface_depth_decides_what_is_surface(mask):
    result = octa_rt.extract_graph(mask, SPACING, axes="zyx", surface_depth_um=5)
    assert class_at(result, VESSELS[0][3]) == "other"


def test_marking_a_segment_changes_its_class(result, tmp_path):
    result.save(tmp_path / "result")
    review, (diving, capillary) = octa_rt.Review(tmp_path / "result"), (VESSELS[1][3], VESSELS[2][3])
    review.mark_penetrating(segment_at(result.graph, capillary))
    review.mark_penetrating(segment_at(result.graph, diving), value=False)
    marked = review.result()
    assert (class_at(marked, capillary), class_at(marked, diving)) == ("penetrating", "other")
    assert marked.summary["capillary_n_segments"] == 1


def test_one_slice_has_no_classes_and_an_empty_mask_has_empty_ones(mask):
    flat = octa_rt.extract_graph(mask[7:8], SPACING, axes="zyx")
    assert "vessel_class" not in flat.graph.segments and "capillary_n_segments" not in flat.summary
    empty = octa_rt.extract_graph(np.zeros((8, 8, 8), bool), SPACING, axes="zyx").summary
    assert (empty["capillary_length_density_mm_per_mm3"], empty["capillary_mean_diameter_um"]) == (0, None)
