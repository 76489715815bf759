import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from octa_rt import InputError
from octa_rt.cli.main import main
from octa_rt.measure.catalogue import MEASURES
from octa_rt.review.editor import Review
from octa_rt.study.compare.statistics import difference, holm
from octa_rt.study.compare.study import compare_groups
from tests.browser import BROWSERS, printed, visiting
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
        ("versions", {"octa_rt": "0.2.0"}, {"octa_rt": "0.3.0"}, "The version of octa_rt: 0.2.0 for s0"),
        ("spacing_um", [3, 1.5, 1.5], [3, 1.65, 1.65], "The voxel size: 3 × 1.5 × 1.5 µm for s0"),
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
    notes = compare_groups(folder, table(TWO_GROUPS)).notes
    assert notes == ["The group a holds s0, s1 and s2.", "The group b holds s3, s4 and s5."]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TWO_GROUPS + "s_5,b\n", {}, "Line 8 .* not among the results. Is it 's5'"),
        (TWO_GROUPS + "file 0.tif,b\n", {}, "repeats the scan"),
        (TWO_GROUPS, {"paired": True}, "needs a column subject"),
        (TWO_GROUPS, {"measures": ["threads"]}, "no measure 'threads'. They have total_length_um"),
    ],
)
def test_what_cannot_be_compared_is_refused(cohort, table, text, options, message):
    with pytest.raises(InputError, match=message):
        compare_groups(cohort(total_length_um=LENGTHS), table(text), **options)


def test_real_results_with_their_corrections(table, tmp_path):
    result, folders = faulty_result(), [tmp_path / "all" / f"s{index}" for index in range(3)]
    for index, folder in enumerate(folders):
        # Each is a scan of its own.
        replace(result, measures={**result.measures, "mean_tortuosity": 1 + index / 10}).save(folder)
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
    assert "axial length" in compare_groups(folder, table(TWO_GROUPS), allow_mixed=True).notes[1]


def test_voxels_that_differ_by_rounding_or_by_the_eye_s_length_are_alike(cohort, table):
    factors = [0.9, 0.95, 1, 1.05, 1.1, 1.15]
    folder = cohort(
        vessel_density_2d=LENGTHS,
        spacing_um=[[3 + index / 100, 12 * factor, 12 * factor] for index, factor in enumerate(factors)],
        lateral_scale=[{"axial_length_mm": 24 * factor, "factor": factor} for factor in factors],
    )
    assert len(compare_groups(folder, table(TWO_GROUPS)).notes) == 2


def test_an_empty_result_and_one_scan_under_two_names_are_refused(cohort, table):
    folder = cohort(n_segments=[1, 2, 3, 4, 5, 0])
    with pytest.raises(InputError, match=r"s5 is empty.*line 7"):
        compare_groups(folder, table(TWO_GROUPS), allow_mixed=True)
    shutil.copytree(folder / "s1", folder / "s5", dirs_exist_ok=True)
    with pytest.raises(InputError, match="s1 and s5 are the same scan"):
        compare_groups(folder, table(TWO_GROUPS), allow_mixed=True)
    assert compare_groups(cohort(n_segments=[1, 1, 2, 2, 3, 3]), table(TWO_GROUPS)).measures == ["n_segments"]


@pytest.mark.parametrize(
    "region",
    [{"tissue_volume_mm3": [1, 1, 1, 1.2, 1.2, 1.2]}, {"shape": [[1, 300, 300]] * 3 + [[1, 400, 400]] * 3}],
)
def test_totals_are_tested_over_equal_regions_only(cohort, table, region):
    folder = cohort(total_length_um=LENGTHS, mean_diameter_um=LENGTHS, **region)
    comparison = compare_groups(folder, table(TWO_GROUPS))
    assert comparison.measures == ["mean_diameter_um"] and "left out: total_length_um" in comparison.notes[0]
    with pytest.raises(InputError, match=r"regions differ in size.*total_length_um"):
        compare_groups(folder, table(TWO_GROUPS), measures=["total_length_um"])


def test_warnings_and_withheld_values_are_listed_and_changed_files_kept(cohort, table, tmp_path, capsys):
    warning = {"code": "saturated", "message": "Too bright."}
    folder = cohort(
        mean_diameter_um=[1, 2, 3, None, None, None],
        vessel_volume_fraction=[1, 2, 3, 4, 6, None],
        vessel_area_fraction=[None, 2, 4, 5, 6, 7],
        warnings=[[]] * 5 + [[warning]],
    )
    command = ["compare", str(folder), "--groups", str(table(TWO_GROUPS)), "-o", str(tmp_path / "out")]
    assert main(command) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [(row["n_a"], row["n_b"]) for row in summary["statistics"]] == [(3, 0), (3, 2), (2, 3)]
    assert summary["scans"][5]["warnings"] == [warning]
    for text in (
        capsys.readouterr().out,
        (tmp_path / "out/report.html").read_text("utf-8"),
        str(summary["notes"]),
    ):
        assert "Warning for s5 (b): Too bright." in text and "The group b holds s3, s4 and s5." in text
        assert "s3 (b), s4 (b) and s5 (b) have no value in mean_diameter_um. s5 (b) has no value" in text
    (tmp_path / "out/values.csv").write_text("mine")
    assert main([*command, "--overwrite"]) == 0
    assert "earlier-files-1: values.csv" in capsys.readouterr().out
    assert (tmp_path / "out/earlier-files-1/values.csv").read_text() == "mine"


def test_a_measure_is_tested_in_one_layer_or_in_each(cohort, table, tmp_path):
    name, groups = "capillary_length_density_mm_per_mm3", table(TWO_GROUPS)
    layers = {"depth_um": [25, 75, 125], "tissue_volume_mm3": [1, 1, 0.5], "n_segments": [9, 8, 2]}
    folder = cohort(**{name: LENGTHS}, by_depth=[layers | {name: [1, n, 2 * n]} for n in LENGTHS])
    assert compare_groups(folder, groups).measures == [name]
    one = compare_groups(folder, groups, measures=[f"{name}@50-100"])
    assert one.column(f"{name}@50-100", "b").tolist() == LENGTHS[3:]
    each = compare_groups(folder, groups, measures=[f"{name}@depth", "n_segments@depth"])
    depths = [measure.partition("@")[2] for measure in each.measures]
    assert depths == [
        "0-50",
        "50-100",
        "100-150",
        "0-50",
        "50-100",
    ]  # The last layer is too thin for a total.
    each.save(tmp_path / "out")
    assert "length density, 50-100 µm deep" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="@0-50"):
        compare_groups(folder, groups, measures=[f"{name}@0-70"])


@pytest.mark.parametrize("browser", BROWSERS)
def test_long_names_stay_apart_and_the_whole_table_is_printed(cohort, table, browser, tmp_path):
    names = "APP/PS1 transgenic vehicle", "APP/PS1 transgenic treated"
    measures = [name for name, each in MEASURES.items() if not each.is_total][:45]
    groups = table(TWO_GROUPS.replace(",a", f",{names[0]}").replace(",b", f",{names[1]}"))
    values = np.array([1.0, 1.01, 1.02, 5, 5.01, 5.02]) * 1234.5
    compare_groups(cohort(**dict.fromkeys(measures, values)), groups, measures=measures).save(
        tmp_path / "out"
    )
    plots = (tmp_path / "out" / "figures" / "measures.svg").read_text("utf-8")
    assert all(f"{number}: {name}" in plots for number, name in enumerate(names, 1))
    with visiting((tmp_path / "out" / "report.html").as_uri(), browser=browser) as page:
        for paper in ("A4", "Letter"):
            texts = [
                " ".join(sheet.get_textpage().get_text_bounded().split()) for sheet in printed(page, paper)
            ]
            stars = [text.count("★") for text in texts if "Corrected p" in text]
            assert len(stars) > 1
            assert sum(stars) == len(measures)
