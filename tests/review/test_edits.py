import contextlib
import csv
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

import octa_rt
from octa_rt import InputError
from octa_rt.graph.vessel_graph import positions
from octa_rt.review.editor import Review
from tests.scenes import ARC, LEFT, RIGHT, SHAPE, SPACING, SPUR, TRUNK, faulty_result, segment_at, tubes


def row(result, place):
    segments = result.graph.segments
    at = np.searchsorted(segments["segment_id"], segment_at(result.graph, place))
    return {name: column[at] for name, column in segments.items()}


def pieces(mask):
    return ndimage.label(mask, np.ones((3, 3, 3)))[1]


def assert_same_graph(a, b):
    for table in ("nodes", "segments", "points"):
        for name, column in getattr(a, table).items():
            np.testing.assert_array_equal(getattr(b, table)[name], column, err_msg=name)


def test_without_edits_every_measure_comes_out_as_the_analysis_gave_it(review, faulty):
    remade = review.result()
    assert_same_graph(faulty.graph, remade.graph)
    assert {key: remade.summary[key] for key in faulty.summary} == faulty.summary


def test_deleting_a_spur_merges_the_trunk_and_clears_the_mask(review, faulty):
    (trunk,) = review.delete(segment_at(faulty.graph, SPUR))
    result = review.result()
    assert (result.summary["n_segments"], result.summary["n_junctions"]) == (3, 0)
    assert row(result, TRUNK)["segment_id"] == trunk
    assert row(result, TRUNK)["length_um"] == pytest.approx(119, rel=0.02)
    assert row(result, TRUNK)["diameter_um"] == pytest.approx(10, rel=0.06)
    assert not result.mask[:, 24:60].any()
    assert not result.skeleton[:, 21:60].any()
    assert (result.mask[:, :21] == faulty.mask[:, :21]).all()
    assert pieces(result.skeleton) == 3
    assert result.summary["vessel_volume_fraction"] < faulty.summary["vessel_volume_fraction"]


def test_joining_makes_one_vessel_of_two(review, faulty):
    assert len(review.join(segment_at(faulty.graph, LEFT), segment_at(faulty.graph, RIGHT))) == 1
    result = review.result()
    joined = row(result, LEFT)
    assert joined["drawn"]
    assert not joined["dead_end"]
    assert joined["length_um"] == pytest.approx(119, rel=0.02)
    assert joined["diameter_um"] == pytest.approx(6, rel=0.1)
    assert result.summary["n_components"] == pieces(result.mask) == pieces(result.skeleton) == 2


def test_joining_to_a_side_makes_a_junction(review, faulty):
    review.delete(segment_at(faulty.graph, LEFT))
    review.draw([(24, 70, 56), (24, 70, 20)])
    assert len(review.join(segment_at(faulty.graph, SPUR), segment_at(review.result().graph, RIGHT))) == 3
    assert review.result().summary["n_junctions"] == 2


@pytest.mark.parametrize("on", ["enhanced", "scan", None])
def test_a_drawn_vessel_follows_the_bright_path(review, on):
    review.draw([ARC[0], ARC[20], ARC[-1]], on=on)
    result = review.result()
    arc = row(result, ARC[20])
    points = positions(result.graph.points)[result.graph.points["segment_id"] == arc["segment_id"]]
    assert KDTree(ARC).query(points)[0].max() < 3
    assert arc["length_um"] == pytest.approx(np.linalg.norm(np.diff(ARC, axis=0), axis=1).sum(), rel=0.08)
    assert arc["diameter_um"] == pytest.approx(6, rel=0.15)
    assert (result.summary["n_junctions"], result.summary["n_loops"]) == (3, 1)
    assert result.mask[tuple(np.rint(ARC / SPACING).astype(int).T)].all()


def test_a_line_through_nothing_gets_no_diameter(review):
    review.draw([(6, 100, 10), (6, 100, 40)], snap=False)
    line = row(review.result(), (6, 100, 20))
    assert line["length_um"] == pytest.approx(30)
    assert np.isnan([line["diameter_um"], line["fwhm_um"]]).all()


def test_drawing_over_the_graph_adds_only_what_it_lacks(review):
    review.draw([LEFT, RIGHT])
    assert review.result().summary["n_segments"] == 4
    with pytest.raises(InputError, match="has this vessel already"):
        review.draw([LEFT, RIGHT])


def test_marked_vessels_can_be_the_first_order(review, faulty):
    spur = segment_at(faulty.graph, SPUR)
    review.mark_penetrating(spur)
    review.count_order_from("penetrating")
    result = review.result()
    assert result.graph.segments["segment_id"][result.graph.segments["penetrating"]].tolist() == [spur]
    assert [row(result, place)["branch_order"] for place in (SPUR, TRUNK)] == [1, 2]
    assert np.isnan(row(result, LEFT)["branch_order"])
    assert result.summary["settings"]["order_from"] == "penetrating"


def test_the_queue_runs_from_the_worst_and_shrinks(review, faulty):
    gap, spur = review.queue()
    assert gap.kind == "gap"
    assert {gap.segment_id, gap.partner_id} == {segment_at(faulty.graph, place) for place in (LEFT, RIGHT)}
    assert (spur.kind, spur.segment_id) == ("weak", segment_at(faulty.graph, SPUR))
    review.join(gap.segment_id, gap.partner_id)
    review.accept(spur.segment_id)
    assert review.queue() == []
    review.undo()
    assert [doubt.segment_id for doubt in review.queue()] == [spur.segment_id]


def test_bridges_are_in_the_queue(tmp_path):
    faulty_result(bridge_gap_um=20).save(tmp_path / "out")
    (bridge,) = (doubt for doubt in Review(tmp_path / "out").queue() if doubt.kind == "bridged")
    assert bridge.place_um == pytest.approx((24, 70, 49), abs=3)


def test_places_are_those_of_the_whole_scan_in_a_region(tmp_path):
    faulty_result(roi=((4, 22), (50, 110), (10, 120))).save(tmp_path / "out")
    review = Review(tmp_path / "out")
    review.draw([ARC[0], ARC[20], ARC[-1]])
    result = review.result()
    assert KDTree(positions(result.graph.points)).query(ARC)[0].max() < 3
    assert result.mask[15 - 4, 96 - 50, 92 - 10]


def test_saving_keeps_the_automatic_result_and_remakes_the_exports(faulty, tmp_path):
    faulty.save(tmp_path / "out", exports=["points"])
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    with Review(tmp_path / "out") as review:
        (trunk,) = review.delete(segment_at(faulty.graph, SPUR))
    assert {path: path.read_bytes() for path in before} == before
    reviewed = tmp_path / "out" / "reviewed"
    assert_same_graph(review.result().graph, octa_rt.load_result(reviewed).graph)
    with (reviewed / "points.csv").open() as file:
        assert str(trunk) in {point["segment_id"] for point in csv.DictReader(file)}
    assert "corrected by hand (1 deletion)" in (reviewed / "report.html").read_text("utf-8")
    assert Review(reviewed).is_saved


def test_a_graph_can_be_emptied_and_begun_from_nothing(review, faulty, tmp_path):
    review.delete(*faulty.graph.segments["segment_id"])
    assert review.save().summary["n_segments"] == 0
    octa_rt.extract_graph(np.zeros(SHAPE, bool), SPACING).save(tmp_path / "empty")
    with Review(tmp_path / "empty") as empty:
        assert empty.queue() == []
        assert empty.draw([LEFT, RIGHT]) == [0]
    assert octa_rt.load_result(tmp_path / "empty" / "reviewed").summary["total_length_um"] == pytest.approx(
        70
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda review: review.delete(99), "no segment 99"),
        (lambda review: review.delete(1.5), "whole number"),
        (lambda review: review.delete(), "at least one"),
        (lambda review: review.join(0, 0), "itself"),
        (lambda review: review.draw([LEFT]), "two or more"),
        (lambda review: review.draw([(1, 2), (3, 4)]), "two or more"),
        (lambda review: review.draw([(4, 4, 4), (4, 4, 4)]), "less than a voxel"),
        (lambda review: review.draw([LEFT, (24, 70, 900)]), "outside the volume"),
        (lambda review: review.draw([LEFT, (24, 70, np.nan)]), "outside the volume"),
        (lambda review: review.draw([LEFT, RIGHT], on="nothing"), "only enhanced, scan, mask"),
        (lambda review: review.count_order_from("nowhere"), "order_from must be"),
        (lambda review: review.undo(), "nothing to undo"),
        (lambda review: review.redo(), "nothing to redo"),
    ],
)
def test_a_refused_edit_leaves_no_trace(review, edit, message):
    with pytest.raises(InputError, match=message):
        edit(review)
    assert not (review.folder / "reviewed").exists()


def test_the_id_of_a_merged_segment_names_no_other(review, faulty):
    (merged,) = review.delete(segment_at(faulty.graph, SPUR))
    with pytest.raises(InputError, match=f"and made {merged}"):
        review.delete(segment_at(faulty.graph, TRUNK))


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_keep_a_sound_graph_that_replays_and_undoes(review, faulty, seed):
    random = np.random.default_rng(seed)

    def ids(count):
        return random.choice(list(review.network.segments) or [0], count)

    edits = [
        lambda: review.delete(*ids(1)),
        lambda: review.join(*ids(2)),
        lambda: review.join(*ids(2)),
        lambda: review.draw(random.uniform((14, 0, 0), (34, 109, 119), (random.integers(2, 4), 3))),
        lambda: review.mark_penetrating(*ids(2)),
        review.undo,
        review.redo,
    ]
    for choice in random.integers(len(edits), size=40):
        with contextlib.suppress(InputError):
            edits[choice]()
    graph = review.result().graph
    ends, tips = graph.end_rows, np.column_stack([graph.starts[:-1], graph.starts[1:] - 1])
    np.testing.assert_allclose(positions(graph.nodes)[ends], positions(graph.points)[tips], atol=1e-6)
    assert (np.bincount(ends.ravel()) == graph.nodes["degree"]).all()
    assert (ends[:, 0] == ends[:, 1])[(graph.nodes["degree"][ends] == 2).any(axis=1)].all()
    assert_same_graph(graph, Review(review.folder).result().graph)
    assert review.n_edits > 5
    while review.n_edits:
        review.undo()
    assert_same_graph(faulty.graph, review.result().graph)
    assert (review.result().mask == faulty.mask).all()


def test_by_default_a_line_follows_a_vessel_that_only_the_scan_shows(faulty, tmp_path):
    replace(faulty, enhanced=faulty.enhanced * faulty.mask).save(tmp_path / "out")
    review = Review(tmp_path / "out")
    assert KDTree(ARC).query(review.route([ARC[0], ARC[20], ARC[-1]]).points)[0].max() < 3


def test_a_mark_survives_the_deletion_of_a_twig_beside_it(review, faulty, folder):
    review.mark_penetrating(segment_at(faulty.graph, (24, 16, 100)))  # The trunk's shorter half.
    review.delete(segment_at(faulty.graph, SPUR))
    assert row(review.result(), TRUNK)["penetrating"] and row(Review(folder).result(), TRUNK)["penetrating"]


def test_an_accepted_gap_does_not_return_from_its_other_end(review):
    (gap,) = (doubt for doubt in review.queue() if doubt.kind == "gap")
    review.accept(gap.segment_id)
    assert not {gap.segment_id, gap.partner_id} & {doubt.segment_id for doubt in review.queue()}


def test_orders_cannot_count_from_no_vessel(review):
    with pytest.raises(InputError, match="No segment is marked"):
        review.count_order_from("penetrating")
    review.mark_penetrating(0)
    review.count_order_from("penetrating")
    for edit in (lambda: review.mark_penetrating(0, value=False), lambda: review.delete(0)):
        with pytest.raises(InputError, match="none would have an order"):
            edit()


def test_a_join_does_not_run_back_along_its_own_vessel(tmp_path):
    """The hook's free end is near, but the bright way from it leads back along the hook."""
    straight, hook = [(24, 20, -9), (24, 20, 130)], [(24, 32, -9), (24, 32, 60), (24, 44, 70)]
    mask = tubes((straight, 3.0), (hook, 3.0))
    image = (mask | tubes(([(24, 20, 52), (24, 32, 52)], 2.5))).astype(np.float32)
    result = octa_rt.extract_graph(mask, SPACING)
    replace(result, enhanced=ndimage.gaussian_filter(image, 1)).save(tmp_path)
    ids = (segment_at(result.graph, line[0]) for line in (hook, straight))
    Review(tmp_path).join(*ids)
    added = Review(tmp_path).result().summary["total_length_um"] - result.summary["total_length_um"]
    assert 10 < added < 26
