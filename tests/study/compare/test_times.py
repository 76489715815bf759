import pytest

from octa_rt import InputError
from octa_rt.study.compare.groups import Groups, Member
from octa_rt.study.compare.timeline import find_timeline


def timeline_of(heading, *mice):
    """Each mouse is its visits, with bars between them."""
    visits = [(f"m{mouse}", cell) for mouse, cells in enumerate(mice) for cell in cells.split("|")]
    members = [Member(line, f"s{line}", "a", mouse) for line, (mouse, _) in enumerate(visits, 2)]
    return find_timeline(Groups("t.csv", members, {heading: [cell for _, cell in visits]}, []))[0]


@pytest.mark.parametrize(
    "heading",
    [
        "time", "Day", "week", "Visit no.", "timepoint", "Time point", "time_point", "Time (days)", "Study day", "dpi",
        "days_post_stroke", "Weeks after surgery", "Follow-up (months)", "session", "VisitID", "scan day",
        "age_weeks", "t", "Post-op day", "Postnatal day", "Weeks on diet", "Days since birth", "Measurement time point",
    ],
)  # fmt: skip
def test_headings_of_a_time(heading):
    assert timeline_of(heading, "10|2", "2|10").labels == ["2", "10"]


@pytest.mark.parametrize(
    "heading",
    [
        "seconds",
        "Anaesthesia time",
        "weight",
        "Date of birth",
        "y",
        "diabetes years",
        "Birth month",
        "Years of education",
    ],
)
def test_headings_that_are_no_time(heading):
    assert timeline_of(heading, "1|2", "1|2") is None


@pytest.mark.parametrize(
    ("ordered", "positions", "unit"),
    [
        ("baseline|d2|d10", [0, 2, 10], "days"),
        ("BL|24 h|3d|Week 1|2 wks", [0, 24, 72, 168, 336], "hours"),
        ("day -1|day 0|day +1", [-1, 0, 1], "days"),
        ("D−7|D0|D7", [-7, 0, 7], "days"),
        ("day-0|day-7|day-14", [0, 7, 14], "days"),
        ("2 d before|1 d after|7 days post stroke", [-2, 1, 7], "days"),
        ("0|30m|1,5 h", [0, 30, 90], "minutes"),
        ("pre-op|3M|1 year", [0, 3, 12], "months"),
        ("V1|V2|visit 10", [1, 2, 10], ""),
        (".5|2|1E+01", [0.5, 2, 10], ""),
        ("baseline|d0|d7", [0, 1, 2], ""),
        ("d0 pre|d0 post|d7|final", [0, 1, 2, 3], ""),
        ("pre|post", [0, 1], ""),
    ],
)
def test_times_are_ordered_by_their_meaning(ordered, positions, unit):
    found = timeline_of("time", "|".join(reversed(ordered.split("|"))), ordered)
    assert (found.labels, found.positions.tolist(), found.unit) == (ordered.split("|"), positions, unit)


def test_one_time_may_be_spelled_in_several_ways_and_words_keep_their_order():
    assert (
        timeline_of("day", "Baseline|d7|14", "BL|Day 07|2 weeks", "baseline|7.0|14d").of_members
        == [0, 1, 2] * 3
    )
    found = timeline_of("visit", "stroke|recovery|baseline", "Recovery|Stroke")
    assert found.labels == ["baseline", "stroke", "recovery"]


@pytest.mark.parametrize(
    "dates",
    [
        "2026-03-06|2026-03-13|2026-04-03", "6/3/2026|13/3/2026|3/4/2026", "3/6/26|3/13/26|4/3/26",
        "06.03.2026|13.03.2026|03.04.2026", "6 Mar 2026|13-Mar-26|April 3rd, 2026", "20260306|20260313|20260403",
        "2026-03-06 16:40|2026-03-13T09:05:00|2026/04/03 9:00 AM", "46087|46094|46115",
    ],
)  # fmt: skip
def test_dates(dates):
    found = timeline_of("Scan date", dates, dates.partition("|")[2])
    assert (found.labels, found.of_members) == (["day 0", "day 7", "day 28"], [0, 1, 2, 1, 2])
    assert "Day 0 is 2026-03-06." in found.notes


def test_subjects_that_start_apart_count_from_their_own_start_and_close_days_are_one_visit():
    found = timeline_of("time", "2026-03-02|2026-03-09|2026-03-16", "2026-03-09|2026-03-17|2026-03-23")
    assert (found.labels, found.of_members) == (["day 0", "day 7 to day 8", "day 14"], [0, 1, 2] * 2)
    assert len(timeline_of("week", "1|2|3", "4|5|6").labels) == 6


def test_times_of_day_are_no_visits():
    assert timeline_of("time", "9:50|9:52", "12:45 pm|1:15 pm", "9:50|9:52") is None


def test_without_shared_visits_the_model_is_a_line():
    found = timeline_of("day", "0|30", "0|75", "0|160", "0|400", "0|11")
    assert found.is_trend and found.weights()[found.labels.index("160")] == pytest.approx([0.6, 0.4])


def test_two_eyes_do_not_make_a_patient_s_own_day_a_shared_visit():
    visits = [(f"p{p}", eye, day) for p in range(6) for eye in ("od", "os") for day in (0, 30 * 2**p)]
    members = [Member(line, f"s{line}", "a", *visit[:2]) for line, visit in enumerate(visits)]
    assert find_timeline(Groups("t.csv", members, {"day": [str(visit[2]) for visit in visits]}, []))[
        0
    ].is_trend


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("d0|d7|", "Line 4 of t.csv has no time"),
        ("d0|dya7|d14", "Line 3 .* 'dya7'"),
        ("d0|stroke|d14", "Line 3 .* 'stroke'"),
        ("6h|7|2w", "Line 3 .* '7'"),
        ("d7 am|d7 pm", "'d7 pm'"),
        ("(1)|0|7", "Line 2 .* '.1.'"),
        ("0|#DIV/0!", "Line 3 of t.csv has no time"),
        ("E18|P7", "'P7'"),
        ("01/02/2026|01/03/2026", "Line 2 .* either way round"),
        ("2026-02-01|2026-02-31", "Line 3 .* where a date belongs"),
    ],
)
def test_unclear_times_are_refused_with_their_line(cells, message):
    with pytest.raises(InputError, match=message):
        timeline_of("time", cells, cells)
