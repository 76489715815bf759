import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from benchmarks.studies import null_study
from octa_rt.study.compare import mixed_model
from octa_rt.study.compare.mixed_model import Model

LME4 = Path(__file__).parents[2] / "data" / "lme4"


def rows_of(file, name):
    with (LME4 / file).open(encoding="utf-8") as lines:
        return [row for row in csv.DictReader(lines) if row["study"] == name]


def as_in_r(comparison):
    """The tests under R's names for them. Its coefficients are differences from group a at day 0."""
    found, is_trend = {}, comparison.design.is_trend
    for row in comparison.statistics:
        effect, per = row.get("effect", "group"), 1
        if row["group_a"] == "a" and row.get("time_a", "0") == "0":
            names = {
                "group": f"group{row['group_b']}",
                "time": "day" if is_trend else f"time{row.get('time_b')}",
            }
            per = float(row["time_b"]) if is_trend and effect != "group" else 1
            found["t", ":".join(map(names.get, effect.split(":")))] = (
                row["difference"] / per,
                row["df"],
                row["p"],
            )
    for row in comparison.covariates:
        found["t", {"sex: male against female": "sexm"}.get(row["covariate"], "age")] = (
            row["estimate"],
            row["df"],
            row["p"],
        )
    return found | {("F", row["effect"]): (row["f"], row["df"], row["p"]) for row in comparison.effects}


@pytest.mark.parametrize(
    ("name", "covariates"),
    [
        ("balanced", []), ("zero_variance", []), ("missed_visits", ["age", "sex"]), ("three_groups", []),
        ("one_group", []), ("fellow_eyes", ["age"]), ("eyes_in_time", []), ("own_rates", []), ("no_visits", []),
    ],
)  # fmt: skip
def test_estimates_and_degrees_of_freedom_are_those_of_lmertest(study, name, covariates, monkeypatch):
    """tests/data/lme4/fit.R has R's models, which it never doubts."""
    monkeypatch.setattr(mixed_model, "_DOUBTED", 0)
    rows = rows_of("studies.csv", name)
    columns = {key: [row[key] for row in rows] for key in ("subject", "group", "eye", "day", "age", "sex")}
    comparison = study([float(row["y"]) for row in rows], columns, covariates=covariates)
    ours, has_overall_tests = as_in_r(comparison), name not in ("fellow_eyes", "no_visits")
    for row in rows_of("expected.csv", name):
        if row["test"] == "t" or (has_overall_tests and row["term"] not in covariates):
            expected = [float(row[key]) for key in ("value", "df", "p")]
            assert ours[row["test"], row["term"]] == pytest.approx(expected, rel=2e-3)


def test_animals_that_respond_by_different_amounts_are_tested_on_their_own_scatter(study):
    rng, (mouse, day) = np.random.default_rng(0), np.divmod(np.arange(30), 3)
    y = rng.normal(size=(10, 1)) + 0.1 * rng.normal(size=(10, 3))
    y[5:, 2] += [0.5, 1, 2, 3, 5]
    comparison = study(y.ravel(), {"mouse": mouse, "group": mouse // 5, "day": day})
    *_, early, change, _, interaction = comparison.statistics
    assert (early["robust"], change["robust"], interaction["robust"]) == (False, True, True)
    changes = y[:, 2] - y[:, 0]
    for row, test in (
        (change, stats.ttest_1samp(changes[5:], 0)),
        (interaction, stats.ttest_ind(changes[5:], changes[:5])),
    ):
        assert (row["df"], row["ci95_low"], row["p"]) == pytest.approx(
            (test.df, test.confidence_interval().low, test.pvalue)
        )
    # Greenhouse and Geisser's epsilon, from the textbook's pooled covariance.
    rest = y - np.repeat(y.reshape(2, 5, 3).mean(axis=1), 5, axis=0)
    roots = np.linalg.eigvalsh(np.cov((rest - rest.mean(axis=1, keepdims=True)).T))
    epsilon, overall = roots.sum() ** 2 / (2 * roots @ roots), comparison.effects[-1]
    assert (overall["df_effect"], overall["df"]) == pytest.approx((2 * epsilon, 16 * epsilon), rel=1e-3)


def test_a_small_group_that_scatters_widely_keeps_welch_s_error():
    y, group = np.r_[np.linspace(-1, 1, 12), -4, 1, 5, 9], np.arange(16) // 12
    (found,) = Model(np.eye(2)[group], {"subject": np.arange(16)}).fit(y).estimates(np.array([[-1.0, 1]]))
    assert found.t == pytest.approx(stats.ttest_ind(y[12:], y[:12], equal_var=False).statistic)
    assert 3 < found.df < 6


@pytest.mark.parametrize(
    ("scale", "offset", "between"), [(1, 0, 3), (1e-9, 0, 3), (1e6, 1e9, 3), (1, 0, 1000)]
)
def test_two_times_give_the_paired_t_test_in_any_unit(scale, offset, between):
    rng, subject, time = np.random.default_rng(0), np.arange(200) // 2, np.arange(200) % 2
    y = scale * (between * rng.normal(size=100)[subject] + rng.normal(size=200)) + offset
    (found,) = Model(np.eye(2)[time], {"subject": subject}).fit(y).estimates(np.array([[-1.0, 1]]))
    paired = stats.ttest_rel(y[1::2], y[::2])
    assert (found.t, found.df, found.p) == pytest.approx((paired.statistic, 99, paired.pvalue), rel=1e-3)


@pytest.mark.parametrize("y", [np.zeros(8), np.full(8, 3.3), np.arange(8.0) // 2, np.arange(8.0)])
def test_where_nothing_varies_by_chance_there_is_no_test(y):
    fit = Model(np.eye(2)[np.arange(8) % 2], {"subject": np.arange(8) // 2}).fit(y)
    (found,) = fit.estimates(np.array([[-1.0, 1]]))
    assert found.estimate == pytest.approx(y[1] - y[0], abs=1e-9) and np.isnan(found.p)


def test_intervals_cover_the_truth_with_five_animals_a_group():
    name = "Animals differ three times as much, and miss 15% of their visits"
    rows = [row for seed in range(150) for row in null_study(name, np.random.default_rng(seed)) if "t" in row]
    assert 0.93 < np.mean([row["ci95_low"] <= 0 <= row["ci95_high"] for row in rows]) < 0.97


def test_plain_groups_do_not_load_statsmodels(cohort, table):
    arguments = [cohort(mean_diameter_um=[1, 2, 4, 6]), table("scan,group\ns0,a\ns1,a\ns2,b\ns3,b\n")]
    code = (
        "import sys, octa_rt; octa_rt.compare_groups(*sys.argv[1:]); sys.exit('statsmodels' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, *arguments], check=False).returncode == 0
