import csv
import itertools

import numpy as np
import pytest

import octa_rt
from octa_rt.simulate import VesselNetwork, draw_mask
from tests.scenes import segment_at

SHAPE, SPACING = (110, 24, 110), (2.0, 2.0, 2.0)
DEPTHS = (50, 90, 130, 170)
ARTERIOLE, VENULE = ([(z, 24, x) for z in (30, 70, 110, 150, 200)] for x in (30, 190))
CAPILLARIES, PIAL = [(z, 24, 110) for z in DEPTHS], (10, 24, 80)


@pytest.fixture(scope="module")
def ladder():
    """Two diving vessels with four capillaries between them. The first leaves a pial vessel at a right angle."""
    tubes = [
        ((10, 24, -9), (10, 24, 130), 9),
        ((10, 24, 30), (230, 24, 30), 7),
        ((-9, 24, 190), (230, 24, 190), 8),
    ]
    tubes += [((z, 24, 30), (z, 24, 190), 3) for z in DEPTHS]
    points = np.array([end for *ends, _ in tubes for end in ends], float)
    network = VesselNetwork(
        points, np.repeat([tube[2] for tube in tubes], 2) * 1.0, np.arange(14).reshape(7, 2)
    )
    return octa_rt.extract_graph(draw_mask(network, SHAPE, SPACING), SPACING, threads=1)


@pytest.fixture
def review(ladder, tmp_path):
    ladder.save(tmp_path / "out")
    return octa_rt.Review(tmp_path / "out")


def at(review, *places):
    graph = review.corrections().graph()
    return sorted({segment_at(graph, place) for place in places})


def marked(review, name):
    segments = review.corrections().graph().segments
    return segments["segment_id"][segments[name]].tolist()


@pytest.mark.parametrize("piece", [0, 2, 4])
def test_a_mark_runs_through_the_trunk_and_into_no_branch(review, piece):
    assert review.mark("arteriole", *at(review, ARTERIOLE[piece])) == at(review, *ARTERIOLE)
    assert len(marked(review, "arteriole")) == 5
    assert review.mark("venule", *at(review, CAPILLARIES[1])) == at(review, CAPILLARIES[1])


def test_marks_reach_the_tables_and_the_report(review):
    with review:
        review.mark("arteriole", *at(review, ARTERIOLE[0]))
        review.mark("venule", *at(review, VENULE[0]))
    folder = review.folder / "reviewed"
    with (folder / "segments.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["segment_id"]) for row in rows if row["venule"] == "1"] == at(review, *VENULE)
    summary = octa_rt.load_result(folder).summary
    assert summary["arteriole_mean_diameter_um"] == pytest.approx(14, rel=0.08)
    assert summary["venule_mean_diameter_um"] == pytest.approx(16, rel=0.08)
    assert "arteriole_n_segments" not in review.automatic.summary
    assert "Vessel type" in (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[::7])
def test_marks_survive_cuts_and_merges_beside_them(review, order):
    review.mark("arteriole", *at(review, ARTERIOLE[1]), trunk=False)
    review.mark("venule", *at(review, VENULE[0]))
    for number in order:
        review.delete(*at(review, CAPILLARIES[number]))
    review.draw([ARTERIOLE[2], VENULE[2]], snap=False)
    for each in (review, octa_rt.Review(review.folder)):
        assert marked(each, "arteriole") == at(each, *ARTERIOLE)
        assert marked(each, "venule") == at(each, *VENULE)


def test_a_vessel_is_an_arteriole_or_a_venule_but_never_both(review):
    review.mark("venule", *at(review, VENULE[0]))
    review.mark("arteriole", *at(review, VENULE[2]), trunk=False)
    assert marked(review, "venule") == at(review, *VENULE[:2], *VENULE[3:])
    assert review.mark("venule", *at(review, VENULE[0]), value=False) == at(review, *VENULE[:2])
    review.delete(*at(review, CAPILLARIES[2]))  # Merges the arteriole with a piece of venule.
    assert not set(marked(review, "arteriole")) & set(marked(review, "venule"))
    with pytest.raises(octa_rt.InputError, match="no 'artery'"):
        review.mark("artery", 0)


def test_a_penetrating_mark_stays_out_of_level_vessels(review):
    assert review.mark("penetrating", *at(review, ARTERIOLE[3])) == at(review, *ARTERIOLE)
    assert len(review.mark("arteriole", *at(review, PIAL))) == 2
    assert review.mark("penetrating", *at(review, PIAL)) == at(review, PIAL)
