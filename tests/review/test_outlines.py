import numpy as np
import pytest

import octa_rt
from octa_rt import InputError
from octa_rt.graph.vessel_graph import positions
from tests.scenes import LEFT, SPACING, faulty_result

RIGHT_THIRD = [(-5, 79.5), (-5, 200), (200, 200), (200, 79.5)]
MEASURES = ("tissue_volume_mm3", "vessel_volume_fraction", "n_segments", "n_dead_ends", "n_face_ends")


def test_a_trimmed_result_is_that_of_an_analysis_without_that_part(review, faulty):
    review.trim_region(RIGHT_THIRD)
    trimmed = review.save()
    expected = octa_rt.extract_graph(faulty.mask, SPACING, exclude=np.indices((110, 120))[1] >= 80)
    for name in ("region", "mask"):
        np.testing.assert_array_equal(getattr(trimmed, name), getattr(expected, name))
    assert [trimmed.summary[name] for name in MEASURES] == pytest.approx(
        [expected.summary[name] for name in MEASURES]
    )
    assert trimmed.summary["total_length_um"] == pytest.approx(expected.summary["total_length_um"], rel=0.04)
    assert trimmed.quality["measured_share"] == pytest.approx(2 / 3, abs=1e-3)
    assert not trimmed.skeleton[..., 80:].any()

    folder = review.folder / "reviewed"
    assert "region was trimmed by hand" in (folder / "report.html").read_text("utf-8")
    again = octa_rt.extract_graph(folder / "mask.tif")
    assert again.summary["tissue_volume_mm3"] == trimmed.summary["tissue_volume_mm3"]
    assert octa_rt.Review(review.folder).result().summary == trimmed.summary
    with pytest.raises(InputError, match="outside the measured region"):
        review.draw([(6, 100, 85), (6, 100, 115)], snap=False)
    review.undo()
    assert review.result().measures == faulty.measures


@pytest.mark.parametrize("seed", range(6))
def test_the_two_sides_of_any_outline_add_up_to_the_whole(tmp_path, seed):
    faulty_result(roi=((4, 22), (5, 110), (10, 120))).save(tmp_path)
    review, axis, sides = octa_rt.Review(tmp_path), seed % 3, []
    outline = np.random.default_rng(seed).uniform(0, np.delete((48, 110, 120), axis), (7, 2))
    for keep in ("inside", "outside"):
        review.trim_region(outline, keep=keep, axis=axis)
        sides.append(side := review.result())
        graph = side.graph
        tips = np.column_stack([graph.starts[:-1], graph.starts[1:] - 1])
        np.testing.assert_allclose(
            positions(graph.nodes)[graph.end_rows], positions(graph.points)[tips], atol=1e-6
        )
        review.undo()
    for name in ("total_length_um", "tissue_volume_mm3", "n_dead_ends", "n_junctions"):
        assert sum(side.summary[name] for side in sides) == pytest.approx(review.automatic.summary[name])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda review: review.trim_region([(0, 0), (9, 9)]), "three or more corners"),
        (lambda review: review.trim_region([LEFT] * 3), "pair of coordinates"),
        (lambda review: review.trim_region([(0, 0), (9, 9), (0, np.nan)]), "pair of coordinates"),
        (lambda review: review.trim_region([(500, 0), (600, 9), (500, 90)]), "take nothing"),
        (lambda review: review.trim_region([(-9, -9), (-9, 900), (900, -9)]), "leave nothing"),
        (lambda review: review.trim_region(RIGHT_THIRD, axis="z"), "axis 0, 1 or 2"),
        (lambda review: review.trim_region(RIGHT_THIRD, keep="in"), "'inside' or 'outside'"),
        (lambda review: review.correct_faz(RIGHT_THIRD), "Only a retina"),
    ],
)
def test_a_refused_outline_leaves_no_trace(review, edit, message):
    with pytest.raises(InputError, match=message):
        edit(review)
    assert not (review.folder / "reviewed").exists()
