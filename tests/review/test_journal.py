import os
import shutil
from pathlib import Path

import pytest

import octa_rt
from octa_rt import InputError
from octa_rt.results.journal import notice
from octa_rt.review.editor import Review
from tests.scenes import faulty_result


def test_a_journal_of_format_1_still_gives_its_graph(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "data" / "journal_1", tmp_path / "out")
    review = Review(tmp_path / "out")
    result = review.result()
    segments = {name: column.tolist() for name, column in result.graph.segments.items()}
    ends = [(7, 0, 8), (8, 9, 3), (9, 8, 9), (10, 8, 9), (11, 6, 10), (12, 10, 7), (13, 10, 11)]
    assert (review.n_edits, review.n_undone) == (6, 1)
    assert list(zip(segments["segment_id"], segments["node_a"], segments["node_b"], strict=True)) == ends
    assert segments["length_um"] == pytest.approx([73.8, 10.0, 35.1, 70.5, 30.0, 89.0, 29.0], rel=0.01)
    assert segments["penetrating"] == [False, False, False, True, False, False, False]


def test_edits_outlive_a_session_that_never_saved(review, folder):
    review.delete(0)
    review.undo()
    again = Review(folder)
    assert (again.n_edits, again.is_saved) == (0, False)
    again.redo()
    assert 0 not in again.result().graph.segments["segment_id"]


def test_a_line_cut_short_by_a_crash_is_dropped(review, folder):
    review.accept(0)
    with review.journal.path.open("ab") as file:
        file.write(b'{"edit": "del')
    Review(folder).accept(1)
    assert Review(folder).n_edits == 2


def test_a_journal_saved_by_an_editor_on_windows_still_works(review, folder):
    review.accept(0)
    review.journal.path.write_bytes(
        b"\xef\xbb\xbf" + review.journal.path.read_bytes().strip().replace(b"\n", b"\r\n")
    )
    Review(folder).accept(1)
    assert Review(folder).n_edits == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"edit"', "edit", "Line 2 of .* is damaged"),
        ('"format_version": 1', '"format_version": 2', "newer octa_rt"),
        ('"mark"', '"paint"', "Edit 1 in .* 'paint' is unknown"),
        ('"segments": [0]', '"segments": [77]', "no segment 77"),
        ('"added": [0]', '"added": [5]', r"now makes \[0\]"),
    ],
)
def test_a_journal_that_cannot_be_followed_is_refused_and_kept(review, folder, old, new, message):
    review.accept(0)
    changed = review.journal.path.read_text().replace(old, new)
    review.journal.path.write_text(changed)
    with pytest.raises(InputError, match=message):
        Review(folder)
    assert review.journal.path.read_text() == changed


def test_an_edit_that_cannot_be_written_is_not_made(review, folder, monkeypatch):
    review.accept(0)

    def full(_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full)
        review.delete(1)
    assert review.n_edits == Review(folder).n_edits == 1
    review.delete(1)
    assert Review(folder).n_edits == 2


def test_two_reviews_cannot_interleave(review, folder):
    Review(folder).delete(0)
    with pytest.raises(InputError, match="another review"):
        review.delete(1)


def test_analysing_again_to_the_same_graph_keeps_the_edits_in_force(review, folder):
    review.delete(0)
    faulty_result().save(folder, overwrite=True)
    assert Review(folder).n_edits == 1
    assert "still apply" in notice(folder)


def test_analysing_again_to_another_graph_sets_the_review_aside(review, folder):
    review.delete(0)
    corrected, journal = review.save(), review.journal.path.read_bytes()
    idle = Review(folder)
    faulty_result(bridge_gap_um=20).save(folder, overwrite=True)
    earlier = folder / "reviewed-earlier-1"
    assert (earlier / "journal.jsonl").read_bytes() == journal
    assert octa_rt.load_result(earlier).summary == corrected.summary
    assert "reviewed-earlier-1" in notice(folder)
    for stale in (lambda: idle.delete(1), idle.save):
        with pytest.raises(InputError, match="since this review began"):
            stale()
    assert Review(folder).n_edits == 0
    assert not (folder / "reviewed").exists()


def test_a_journal_copied_to_another_result_is_not_applied(review, folder, tmp_path):
    review.delete(0)
    faulty_result(bridge_gap_um=20).save(tmp_path / "other")
    shutil.copytree(folder / "reviewed", tmp_path / "other" / "reviewed")
    assert Review(tmp_path / "other").n_edits == 0
    assert (tmp_path / "other" / "reviewed-earlier-1" / "journal.jsonl").exists()


def test_a_corrected_result_without_a_journal_is_set_aside_too(review, folder):
    review.save()
    faulty_result(bridge_gap_um=20).save(folder, overwrite=True)
    assert [path.name for path in folder.glob("reviewed*")] == ["reviewed-earlier-1"]


def test_a_save_that_stops_before_the_studys_table_is_made_again(review, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    review.accept(0)
    monkeypatch.setattr("octa_rt.review.editor.renew_cohort_of", interrupted)
    with pytest.raises(KeyboardInterrupt):
        review.save()
    renewed = []
    monkeypatch.setattr("octa_rt.review.editor.renew_cohort_of", renewed.append)
    for _ in range(2):
        review.save_if_behind()
    assert renewed == [review.folder]
