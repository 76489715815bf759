import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from octa_rt import InputError
from octa_rt.cli.main import main
from octa_rt.review.editor import Review
from octa_rt.study.compare.statistics import difference, holm
from octa_rt.study.compare.study import compare_groups
from tests.scenes import SPUR, faulty_result, segment_at

TWO_GROUPS = "scan,group\ns0,a\ns1,a\ns2,a\ns3,b\ns4,b\ns5,b\n"
LENGTHS = [1.0, 2, 3, 5, 7, 9]


@given(st.integers(2, 9), st.integers(2, 9), st.booleans(), st.integers(0, 999))
def test_the_tests_agree_with_scipy(n_a, n_b, paired, seed):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=n_a), random.normal(1, 3, n_a if paired else n_b)
    ours = difference(a, b, paired=paired)
    theirs = stats.ttest_rel(b, a) if paired else stats.ttest_ind(b, a, equal_var=False)
    assert (ours.t, ours.df, ours.p) == pytest.approx((theirs.statistic, theirs.df, theirs.pvalue))
    assert (ours.ci95_low, ours.ci95_high) == pytest.approx(theirs.confidence_interval())


def test_effect_size_and_correction_on_paper():
    found = difference(np.array([1.0, 2, 3, np.nan]), np.array([3.0, 4, 5]))
    assert (found.n_a, found.cohens_d, found.hedges_g) == pytest.approx((3, 2, 1.6))
    assert np.isnan(difference(np.ones(3), np.ones(3)).p)
    np.testing.assert_allclose(
        holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9])), [0.09, np.nan, 0.04, 0.09, 0.9]
    )


def test_the_command_writes_tables_plots_and_a_page(cohort, table, tmp_path, capsys):
    flat = np.array([0.3, 0.32, 0.35, 0.2, 0.22, 0.21, 0.5])
    folder = cohort(
        total_length_um=[*LENGTHS, 0],
        vessel_density_2d=flat,
        vessel_density_3d=flat / 2 + 0.01,
        faz_area_mm2=[None] * 7,
    )
    name = "=1+1 <b> $x^$ 对照"
    groups = table(TWO_GROUPS.replace(",b", f",{name}"))
    command = ["compare", str(folder), "--groups", str(groups), "-o", str(tmp_path / "out")]
    assert main(command) == 0
    assert "Left out, since the table does not name them: s6" in capsys.readouterr().out

    def rows(name):
        with (tmp_path / "out" / f"{name}.csv").open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    tests, line = rows("statistics"), rows("regression")[0]
    assert [row["measure"] for row in tests] == ["total_length_um", "vessel_density_2d", "vessel_density_3d"]
    assert (tests[0]["mean_a"], tests[0]["group_b"]) == ("2.0", f"'{name}")
    assert [float(row["p_corrected"]) for row in tests] == pytest.approx(
        holm(np.array([float(row["p"]) for row in tests]))
    )
    assert [float(line[key]) for key in ("n", "slope", "intercept", "r")] == pytest.approx([6, 0.5, 0.01, 1])
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert len(list((tmp_path / "out" / "figures").iterdir())) == 4
    assert main(command) == 2


def test_a_subject_counts_once(cohort, table):
    groups = table("scan,group,subject\ns0,a,m1\ns1,a,m1\ns2,a,m2\ns3,b,m3\ns4,b,m4\nfile 5.tif,b,m4\n")
    comparison = compare_groups(cohort(total_length_um=LENGTHS), groups)
    assert [row["total_length_um"] for row in comparison.values] == [1.5, 3, 5, 8]
    assert comparison.statistics[0]["p"] == pytest.approx(
        stats.ttest_ind([1.5, 3], [5, 8], equal_var=False).pvalue
    )


def test_subjects_in_both_groups_must_be_declared_paired(cohort, table):
    folder = cohort(total_length_um=LENGTHS)
    groups = table("scan,group,subject\ns0,a,x\ns1,a,y\ns2,a,z\ns3,b,z\ns4,b,x\ns5,b,y\n")
    with pytest.raises(InputError, match="--paired"):
        compare_groups(folder, groups)
    (row,) = compare_groups(folder, groups, paired=True).statistics
    assert row["p"] == pytest.approx(stats.ttest_rel([1, 2, 3], [7, 9, 5]).pvalue)


def test_three_groups_are_compared_in_pairs(cohort, table):
    comparison = compare_groups(
        cohort(total_length_um=LENGTHS), table("scan,group\ns0,a\ns1,a\ns2,b\ns3,b\ncohort\\S4,c\n")
    )
    assert [np.isnan(row["p"]) for row in comparison.statistics] == [False, True, True]
    assert "The group c has one scan, so it cannot be tested." in comparison.notes


@pytest.mark.parametrize(
    ("key", "usual", "odd", "message"),
    [
        ("precision", "exact", "fast", "The precision"),
        (
            "settings",
            {"prune_radii": 1.5},
            {"prune_radii": 2},
            "prune_radii: 1.5 for s0 and 4 others; 2 for s5",
        ),
        ("models", {"name": "bundled"}, {"name": "published"}, "The models"),
        ("models", {"name": "a", "sha256": {"x": "1"}}, {"name": "a", "sha256": {"x": "2"}}, "model files"),
        ("kind", "retina", "retina_2d", "The kind of analysis"),
    ],
)
def test_results_made_differently_are_mixed_only_when_told(cohort, table, key, usual, odd, message):
    folder = cohort(total_length_um=LENGTHS, **{key: [usual] * 5 + [odd]})
    with pytest.raises(InputError, match=f"{message}.*--allow-mixed"):
        compare_groups(folder, table(TWO_GROUPS))
    assert message in compare_groups(folder, table(TWO_GROUPS), allow_mixed=True).notes[0]


def test_one_model_set_on_two_devices_is_alike(cohort, table):
    devices = ["cpu", "cuda"] * 3
    folder = cohort(
        total_length_um=LENGTHS,
        device=devices,
        models=[{"name": "a", "sha256": {"x": name}} for name in devices],
    )
    assert compare_groups(folder, table(TWO_GROUPS)).notes == []


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TWO_GROUPS + "s_5,b\n", {}, "Line 8 .* not among the results. Is it 's5'"),
        (TWO_GROUPS + "file 0.tif,b\n", {}, "repeats the scan"),
        (TWO_GROUPS.replace(",b", ",a"), {}, "the table has 1"),
        (TWO_GROUPS, {"paired": True}, "needs a column subject"),
        (TWO_GROUPS, {"measures": ["threads"]}, "no measure 'threads'. They have total_length_um"),
    ],
)
def test_what_cannot_be_compared_is_refused(cohort, table, text, options, message):
    with pytest.raises(InputError, match=message):
        compare_groups(cohort(total_length_um=LENGTHS), table(text), **options)


def test_real_results_with_their_corrections(table, tmp_path):
    result, folders = faulty_result(), [tmp_path / "all" / f"s{index}" for index in range(3)]
    for folder in folders:
        result.save(folder)
    with Review(folders[1]) as saved:
        saved.delete(segment_at(result.graph, SPUR))
    Review(folders[2]).delete(segment_at(result.graph, SPUR))
    groups = table("scan,group\ns0,a\ns1,a\ns2,b\n")
    comparison = compare_groups(folders, groups)
    assert comparison.column("n_segments").tolist() == [5, 3, 3]
    assert comparison.regression[0]["x"] == "vessel_area_fraction"
    assert compare_groups(folders, groups, automatic=True).column("n_segments").tolist() == [5, 5, 5]
    for target in (folders[0], tmp_path / "all"):
        with pytest.raises(InputError, match="another folder"):
            comparison.save(target, overwrite=True)


def test_numbers_that_a_spreadsheet_shortened_and_files_without_their_ending(cohort, table):
    folder = cohort(total_length_um=LENGTHS)
    for index, name in enumerate(("007", "010", "08", "008")):
        (folder / f"s{index}").rename(folder / name)
    found = compare_groups(folder, table("scan,group\n7,a\n10,a\nfile 4,b\n08,b\n"))
    assert found.column("total_length_um").tolist() == [1, 2, 7, 3]
    with pytest.raises(InputError, match="could be"):
        compare_groups(folder, table("scan,group\n7,a\n8,b\n"))


def test_eyes_whose_layers_or_scale_came_about_differently(cohort, table):
    folder = cohort(
        total_length_um=LENGTHS,
        layers=[{"source": "given"}] * 3 + [{"source": "angiogram"}] * 3,
        lateral_scale=[{"axial_length_mm": length} for length in (23, 24, 25, 26, 27, None)],
    )
    with pytest.raises(InputError, match="layers' source"):
        compare_groups(folder, table(TWO_GROUPS))
    assert "axial length" in compare_groups(folder, table(TWO_GROUPS), allow_mixed=True).notes[-1]
