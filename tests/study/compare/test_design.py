import csv
import json

import numpy as np
import pytest
from scipy import stats

from benchmarks.studies import clouding_study, has_finding
from octa_rt import InputError
from octa_rt.cli.main import main
from octa_rt.results.summary import read_summary
from octa_rt.study.compare.study import compare_groups
from tests.browser import printed, visiting

MOUSE, VISIT = np.divmod(np.arange(30), 3)
TREATED, RNG = MOUSE >= 5, np.random.default_rng(0)
NO_EFFECT = 7 + 0.5 * RNG.normal(size=10)[MOUSE] + 0.1 * RNG.normal(size=30)
DILATED = NO_EFFECT + 0.5 * VISIT * TREATED
SIGNAL = 8 * np.exp(0.05 * RNG.normal(size=10)[MOUSE] + 0.02 * RNG.normal(size=30))
MICE = {
    "Mouse": [f"m{mouse}" for mouse in MOUSE],
    "Treatment": np.where(TREATED, "drug", "saline"),
    "Day": np.array(["baseline", "d2", "d10"])[VISIT],
}
ONCE = {"group": MICE["Treatment"][::3]}


def found_in(comparison):
    return {row["effect"] for row in comparison.statistics + comparison.effects if row["p_corrected"] < 0.05}


def said(comparison):
    return "\n".join(comparison.notes)


def with_signal(signal):
    return {"quality": [{"signal_to_noise": each, "striped_share": 0.0} for each in signal]}


def part(columns, keep):
    return {name: np.array(cells)[keep] for name, cells in columns.items()}


def test_a_study_over_time_from_the_command_to_the_printed_page(study, tmp_path, capsys):
    study(DILATED, MICE, summaries=with_signal(SIGNAL))
    out = tmp_path / "out"
    assert (
        main(["compare", str(tmp_path / "cohort"), "--groups", str(tmp_path / "groups.csv"), "-o", str(out)])
        == 0
    )
    assert (
        "mean_diameter_um, drug against saline, in the change from baseline to d10" in capsys.readouterr().out
    )
    with (out / "statistics.csv").open(encoding="utf-8-sig") as file:
        last = list(csv.DictReader(file))[-1]
    assert (last["effect"], last["time_a"], last["time_b"]) == ("group:time", "baseline", "d10")
    assert float(last["ci95_low"]) < 1 < float(last["ci95_high"]) and float(last["p_corrected"]) < 1e-6
    assert float(last["mean_b"]) - float(last["mean_a"]) == pytest.approx(float(last["difference"]))
    summary = json.loads((out / "summary.json").read_text("utf-8"))
    assert summary["formula"] == "measure ~ group * factor(time) + (1 | subject)"
    assert "Time (days)" in (out / "figures/mean_diameter_um.svg").read_text("utf-8")
    with visiting((out / "report.html").as_uri()) as page:
        text = " ".join(sheet.get_textpage().get_text_bounded() for sheet in printed(page, "A4"))
    assert text.count("★") == sum(
        row["p_corrected"] < 0.05 for row in summary["statistics"] + summary["effects"]
    )
    assert "Signal to noise" in text


def test_the_order_of_the_rows_and_repeated_scans_change_nothing(study):
    plain = study(DILATED, MICE).effects
    again = np.random.default_rng(1).permutation(60)
    twice = study(np.r_[DILATED - 0.1, DILATED + 0.1][again], part(MICE, again % 30))
    assert [row["p"] for row in twice.effects] == pytest.approx([row["p"] for row in plain], rel=1e-3)
    assert "60 scans share their subject and time" in said(twice)


def test_missed_visits_and_a_time_that_one_group_lacks(study, table, tmp_path):
    keep = ~(TREATED & (VISIT == 1)) & (np.arange(30) != 2)
    study(DILATED[keep], part(MICE, keep))
    comparison = compare_groups(
        tmp_path / "cohort", table((tmp_path / "groups.csv").read_text("utf-8") + "\nNA;m0;saline;d10")
    )
    assert [np.isnan(row["p"]) for row in comparison.statistics[-2:]] == [True, False]
    assert comparison.effects[-1]["df_effect"] == 1 and "group:time" in found_in(comparison)
    for words in ("drug has no scan at the time d2", "saline lacks m0", "missed visits: 26"):
        assert words in said(comparison)
    comparison.save(tmp_path / "out")


def test_one_group_gives_its_table_and_its_change(study, tmp_path):
    alone = study(DILATED[15:], part({key: MICE[key] for key in ("Mouse", "Day")}, TREATED))
    assert alone.groups == ["all"] and found_in(alone) == {"time"}
    assert alone.column("mean_diameter_um", time="d10") == pytest.approx(DILATED[17::3])
    alone.save(tmp_path / "times")
    assert main(["compare", str(tmp_path / "cohort"), "-o", str(tmp_path / "out")]) == 0
    (row,) = json.loads((tmp_path / "out/summary.json").read_text("utf-8"))["means"]
    assert (row["ci95_low"], row["ci95_high"]) == pytest.approx(
        stats.ttest_1samp(DILATED[15:], 0).confidence_interval()
    )


@pytest.mark.parametrize("in_table", [True, False])
def test_a_patient_may_have_an_eye_in_each_group(study, tmp_path, in_table):
    y, columns = DILATED[VISIT < 2], {"patient": np.arange(20) // 2, "diagnosis": ["fellow", "treated"] * 10}
    columns |= {"Eye": ["OD", "OS", "Left", "R"] * 5} if in_table else {}
    comparison = study(y, columns, summaries=None if in_table else {"eye": ["od", "os"] * 10})
    assert comparison.statistics[0]["p"] == pytest.approx(stats.ttest_rel(y[1::2], y[::2]).pvalue, rel=1e-3)
    comparison.save(tmp_path / "out")


def test_age_and_sex_are_adjusted_for_and_other_columns_are_named(study):
    age = np.array([20, 31, 44, 25, 38, 33, 47, 52, 29, 41])
    columns = MICE | {
        "Age (weeks)": [f"{each},5" for each in age[MOUSE] + VISIT],
        "sex": np.where(VISIT == 0, np.array(["F", "male", "M", "f", "m"] * 2)[MOUSE], ""),
        "Weight (g)": 20 + np.arange(30) % 7,
        "date": [f"2026-03-{day + 1:02}" for day in VISIT],
    }
    comparison = study(NO_EFFECT + 0.3 * age[MOUSE], columns)
    slope = comparison.covariates[0]
    between = np.c_[age, np.ones(10), TREATED[::3], [0, 1, 1, 0, 1] * 2]
    by_chance = np.linalg.lstsq(between, NO_EFFECT.reshape(10, 3).mean(1))[0][0]
    assert slope["estimate"] == pytest.approx(0.3 + by_chance) and not found_in(comparison)
    assert comparison.covariates[1]["covariate"] == "sex: male against female"
    assert "column Weight (g). To adjust" in said(comparison) and "date is not used, since Day is" in said(
        comparison
    )
    assert [row["covariate"] for row in study(NO_EFFECT, columns, covariates=["weight"]).covariates] == [
        "Weight (g)"
    ]


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"sex": ["f"] * 5 + ["m"] * 5}, "follows from the group"),
        ({"sex": ["f"] * 10}, "the same for all"),
        ({"age": [3, 4, "NA", 5, 3, 4, 6, 3, 4, 5]}, "line 4 of groups.csv has no value"),
        ({"age": [3, 4, "l2", 5, 3, 4, 6, 3, 4, 5]}, "'l2' among its numbers"),
        ({"age": ["3 mo", "9 wk"] * 5}, "mixes the units"),
    ],
)
def test_a_covariate_that_cannot_be_used_is_refused_if_named_and_else_left_out(study, columns, reason):
    with pytest.raises(InputError, match=reason):
        study(DILATED[2::3], ONCE | columns, covariates=list(columns))
    assert reason in said(study(DILATED[2::3], ONCE | columns))


@pytest.mark.parametrize(
    ("columns", "options", "reason"),
    [
        ({"date": [f"0{day}/03/2026" for day in range(10)]}, {}, "no column subject"),
        (
            {"day": [0] * 5 + [7] * 5, "mouse": [*"abcde"] * 2},
            {"paired": True},
            "each group has only one time",
        ),
        ({"age": [3, 4, 3, 3, 4, 18, 19, 18, 20, 19]}, {}, "nearly follows from the group"),
        (
            {"notes": [""] * 9 + ["bled"], "status": ["done"] * 10, "error": [""] * 10},
            {},
            "the column notes.",
        ),
        ({"device": ["A", "B"] * 5, "quality": [7, 9] * 5}, {}, "Not used: the columns device and quality."),
    ],
)
def test_tables_of_release_0_2_keep_their_t_test(study, columns, options, reason):
    y, test = (
        DILATED[2::3],
        stats.ttest_rel if options else lambda a, b: stats.ttest_ind(a, b, equal_var=False),
    )
    comparison = study(y, ONCE | columns, **options)
    (row,) = comparison.statistics
    assert row["p_corrected"] == pytest.approx(test(y[:5], y[5:]).pvalue) and list(row)[-1] == "p_corrected"
    assert reason in said(comparison)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"Day": VISIT + 50 * TREATED * (VISIT + 1) ** 2}, {}, "No two groups were scanned at the same time"),
        ({"Mouse": MOUSE % 5}, {}, "The subject '0' is in saline and drug.*--paired"),
        ({"Mouse": MOUSE % 5, "eye": ["OD"] * 30}, {}, "OD side of the subject '0'"),
        ({}, {"paired": True}, "nothing is paired"),
        ({"dose": VISIT}, {"covariates": ["dose"]}, "follows from the group or the time"),
        ({"cage": MICE["Mouse"]}, {"covariates": ["cage"]}, "cage cannot be a covariate"),
        ({"dose": VISIT}, {"covariates": ["does"]}, "no covariate 'does'. There are dose"),
    ],
)
def test_a_design_that_cannot_be_estimated_is_refused(study, columns, options, message):
    with pytest.raises(InputError, match=message):
        study(DILATED, MICE | columns, **options)


def test_a_subject_with_two_sexes_is_told(study):
    sex = np.where((MOUSE % 2 == 0) | (np.arange(30) == 4), "F", "M")
    assert "line 6 of groups.csv gives m1 another sex" in said(study(DILATED, MICE | {"sex": sex}))


def test_one_animal_is_no_group_however_often_it_is_scanned(study):
    comparison = study(DILATED[:18], part(MICE, MOUSE < 6))
    assert {row["effect"] for row in comparison.statistics if np.isfinite(row["p"])} == {"time"}
    assert "The group drug has one subject" in said(comparison)


def test_a_clouding_window_is_told_and_is_no_finding_but_hides_no_treatment(study):
    fall = 1 - 0.2 * VISIT
    clouded = with_signal(SIGNAL * fall)
    comparison = study(NO_EFFECT * fall**0.3, MICE, summaries=clouded)
    assert not found_in(comparison)
    assert "quality differs between times: the signal to noise is 4" in said(comparison)
    assert [row["mean"] for row in comparison.quality[:3]] == pytest.approx(
        (SIGNAL * fall)[:15].reshape(5, 3).mean(0)
    )
    assert found_in(study(NO_EFFECT * fall**0.3, MICE, summaries=clouded, ignore_quality=True)) == {"time"}
    assert "group:time" in found_in(study(DILATED * fall**0.3, MICE, summaries=clouded))


def test_wider_vessels_may_raise_the_signal_a_little(study):
    comparison = study(DILATED, MICE, summaries=with_signal(SIGNAL * (1 + 0.04 * VISIT * TREATED)))
    assert {"time", "group:time"} <= found_in(comparison) and comparison.statistics[-1][
        "quality"
    ] == "differs"


def test_groups_of_different_quality_are_told(study):
    comparison = study(DILATED[2::3], ONCE, summaries=with_signal([9] * 5 + [5] * 5))
    assert "between groups: the signal to noise is 44% lower (drug against saline)" in said(comparison)
    assert np.isnan(comparison.statistics[0]["p_corrected"])


def test_slight_clouding_rarely_gives_a_finding():
    assert sum(has_finding(clouding_study(np.random.default_rng(seed), 0.15)) for seed in range(40)) <= 2


def test_trackings_give_their_scans_and_their_places_are_the_subjects(study, table, tmp_path):
    study(NO_EFFECT, MICE)
    for mouse in range(10):
        names = [f"s{3 * mouse + visit}" for visit in range(3)]
        scans = {
            name: read_summary(tmp_path / "cohort" / name)
            | {"tracked_mean_diameter_um": DILATED[int(name[1:])]}
            for name in names
        }
        (folder := tmp_path / "tracked" / f"m{mouse}").mkdir(parents=True)
        (folder / "summary.json").write_text(
            json.dumps({"format_version": 1, "kind": "tracking", "scans": scans}), "utf-8"
        )
    rows = [f"cohort/s{at},{MICE['Treatment'][at]},{MICE['Day'][at]}" for at in range(30)]
    comparison = compare_groups(tmp_path / "tracked", table("\n".join(["scan,group,day", *rows])))
    assert comparison.measures == ["tracked_mean_diameter_um"] and "group:time" in found_in(comparison)
    assert [row["subject"] for row in comparison.values] == MICE["Mouse"]
