import re
import shutil

import imageio.v3 as iio
import numpy as np
import pytest

import octa_rt
from octa_rt.cli.main import main
from octa_rt.output.cohort import write_cohort
from octa_rt.output.report.numbers import Figure
from octa_rt.output.report.study_page import ScanRow, study_page
from tests.browser import BROWSERS, printed, visiting

ODD = "50% #1 & {{x}} 'ü数'"
NAMES = """Array.from(document.querySelectorAll('tbody tr')).filter((row) => row.offsetHeight)
    .map((row) => row.querySelector('a, b').textContent)"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Six masks with a vessel each, of which one is far too wide, and a file that is no scan."""
    root = tmp_path_factory.mktemp("overview")
    for number, name in enumerate(["m1", "m2", "m3", "m10", ODD, "wide"]):
        mask = np.zeros((16, 24, 60 + number), bool)
        mask[4 : 13 if name == "wide" else 7, 4 : 13 if name == "wide" else 7] = True
        np.save(root / f"{name}.npy", mask)
    (root / "broken.npy").write_bytes(b"no array")
    assert main(["graph", str(root / "*.npy"), "-o", str(root / "study"), "--spacing", "2", "2", "2"]) == 2
    return root / "study"


@pytest.fixture
def study(made, tmp_path):
    return shutil.copytree(made, tmp_path / "moved")


def text_of(study, name="overview.html"):
    return (study / name).read_text("utf-8")


@pytest.mark.parametrize("browser", BROWSERS)
def test_the_page_in_a_browser_and_on_paper(study, browser):
    with visiting((study / "overview.html").as_uri(), browser=browser, folder=study) as page:
        assert page.evaluate(NAMES) == [ODD, "broken", "m1", "m2", "m3", "m10", "wide"]
        assert "Failed." in page.inner_text(".failed")
        page.wait_for_function("() => document.querySelector('img').naturalWidth === 512")
        assert page.evaluate("document.querySelector('a').href") == (study / ODD / "report.html").as_uri()
        for paper in ("A4", "Letter"):
            words = "".join(sheet.get_textpage().get_text_bounded() for sheet in printed(page, paper))
            last_cell = page.inner_text("tbody tr:last-child td:last-child")
            assert "wide" in words and last_cell.split()[0] in words

        titles = page.evaluate("Array.from(document.querySelectorAll('th'), (cell) => cell.textContent)")
        for _ in range(2):
            page.click(f"th:nth-child({titles.index('Total length (mm)') + 1}) button")
        assert page.evaluate(NAMES) == ["wide", ODD, "m10", "m3", "m2", "m1", "broken"]
        page.click("button[value=doubtful]")
        assert page.evaluate(NAMES) == ["wide", "broken"]


def test_it_follows_reviews_and_removals(study):
    with octa_rt.Review(study / "m1") as review:
        review.delete(0)
    shutil.rmtree(study / "m2")
    write_cohort(study)
    page = text_of(study)
    assert re.findall(r'(?:src|href)="(m[12]/[^"]*)', page) == [
        "m1/reviewed/thumbnail.jpg",
        "m1/reviewed/report.html",
    ]
    assert "No vessels were found" in page
    assert (
        iio.imread(study / "m1/reviewed/thumbnail.jpg").max()
        < 20
        < iio.imread(study / "m1/thumbnail.jpg").max()
    )


def test_a_page_that_the_user_wrote_or_changed_is_kept(study):
    changed = text_of(study).replace("m10", "my best")
    (study / "overview.html").write_text(changed, "utf-8")
    for _ in range(2):
        write_cohort(study)
    assert text_of(study) == changed and "m10" in text_of(study, "overview-new-1.html")
    (study / "overview.html").rename(study / "overview-mine.html")
    write_cohort(study)
    assert sorted(path.name for path in study.glob("overview*")) == ["overview-mine.html", "overview.html"]


def test_names_and_errors_stay_text():
    markup = "</td><img src=x>"
    page = study_page(
        markup, [ScanRow(markup, markup, facts=markup, warnings=[{"code": markup, "message": markup}])]
    )
    assert b"<img src=x" not in page and page.count(b"&lt;img src=x") == 7


@pytest.mark.parametrize(
    ("name", "values", "marks"),
    [
        ("density", [50, 52, 48, 51, 49, 30, 70, None], ["low", "high"]),
        ("density", [50, 50, 50, 50, 51], []),
        ("density", [50, 50, 50, 500], []),
        ("striped_share", [0, 0, 0, 0, 0.01, 0.2], ["high"]),
    ],
)
def test_only_a_value_far_from_enough_others_of_its_kind_is_an_outlier(name, values, marks):
    rows = [ScanRow("a", kind=("deep",), figures={name: Figure(name, value, "")}) for value in values]
    rows.append(ScanRow("b", kind=("superficial",), figures={name: Figure(name, 999, "")}))
    assert re.findall(r'class="(high|low)"', study_page("study", rows).decode()) == marks
