import base64
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import imageio.v3 as iio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from scipy import ndimage

import octa_rt
from octa_rt.core.job import Job
from octa_rt.filters.preview import make_preview
from octa_rt.measure.checks import Caveat
from octa_rt.output.report.numbers import charts
from octa_rt.output.report.overview import panels_of
from octa_rt.output.report.packing import pack_graph
from octa_rt.output.report.page import write_report
from octa_rt.output.report.views import ramp, volume_panels
from tests.browser import BROWSERS, printed, visiting

NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
NAME = "</script><img src=x onerror=alert(1)> {0} $a$ & 数据.tif"


def page_of(result, tmp_path):
    write_report(result, tmp_path / "report.html")
    return (tmp_path / "report.html").read_text("utf-8")


def named(result):
    return replace(
        result, provenance=structs.replace(result.provenance, input=result.provenance.input | {"name": NAME})
    )


def test_the_page_in_a_browser(sound, tmp_path):
    named(sound).save(tmp_path / "out")
    segments = sound.graph.segments
    with visiting((tmp_path / "out" / "report.html").as_uri()) as page:
        assert page.inner_text("h1") == NAME
        assert str(sound.summary["n_segments"]) in page.locator(".headlines dd").all_inner_texts()
        assert page.locator(".chart .main-svg").count() >= page.locator(".chart").count() == 9

        page.click("#b_scans button >> nth=2")
        picture, bar = (page.locator(f"#b_scans {part}:visible").first for part in ("img", ".scale-bar"))
        width = picture.bounding_box()["width"]
        assert picture.bounding_box()["height"] / width == pytest.approx(144 / 150, rel=0.01)
        assert (bar.inner_text(), bar.bounding_box()["width"] / width) == (
            "20 µm",
            pytest.approx(20 / 150, rel=0.02),
        )

        for name in ("Length", "Tortuosity", "Order", "Depth"):
            page.click(f"#graph button:text('{name}')")
            assert page.inner_text(".legend").startswith(name)

        page.locator(".scene").scroll_into_view_if_needed()
        box = page.locator(".scene").bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        for step in range(60):
            page.mouse.move(x + 9 * step * (-1) ** step / 2, y)
            page.evaluate(NEXT_FRAME)
            if page.is_visible(".tip"):
                break
        tip = page.inner_text(".tip").split()
        assert float(tip[tip.index("Length") + 1]) == pytest.approx(
            segments["length_um"][int(tip[1])], rel=0.01
        )

        eye = "Object.values(document.querySelector('.plot')._fullLayout.scene._scene.getCamera().eye)"
        before = page.evaluate(eye)
        page.mouse.down()
        for step in range(
            1, 11
        ):  # The camera follows a drag from frame to frame, which are slow without a GPU.
            page.mouse.move(x + 15 * step, y)
            page.evaluate(NEXT_FRAME)
        page.mouse.up()
        page.wait_for_function(f"() => {eye}.some((at, axis) => Math.abs(at - {before}[axis]) > 0.1)")
        page.mouse.wheel(0, -300)
        page.wait_for_function(f"() => Math.hypot(...{eye}) < {0.9 * np.linalg.norm(before)}")

        page.click("#copy")
        assert "octa_rt" in page.evaluate("String(getSelection())")


@pytest.mark.parametrize("browser", BROWSERS)
def test_the_whole_report_is_printed_with_the_3d_graph_as_a_picture(sound, browser, tmp_path):
    page_of(sound, tmp_path)
    with visiting((tmp_path / "report.html").as_uri(), browser=browser) as page:
        prints = [printed(page, paper) for paper in ("A4", "Letter")]
    for sheets in prints:
        texts = [sheet.get_textpage().get_text_bounded() for sheet in sheets]
        assert all(words in "".join(texts) for words in ("Distributions", "Kashyap", "medical device"))
        pixels = np.asarray(sheets[["graph in 3D" in text for text in texts].index(True)].render().to_pil())
        is_capillary = np.abs(pixels[..., :3] - np.array([0x2F, 0xD0, 0xB0])).max(-1) < 10
        assert is_capillary.mean() > 0.01


def test_an_image_gets_a_flat_report(tmp_path):
    mask = np.zeros((1, 60, 90), bool)
    mask[0, 28:33] = True
    page_of(octa_rt.extract_graph(mask, (1, 2, 2), exclude=np.indices((60, 90))[0] > 49), tmp_path)
    with visiting((tmp_path / "report.html").as_uri()) as page:
        page.hover(".still")
        assert page.inner_text(".tip").split()[:5] == ["Segment", "0", "Diameter", "10", "µm"]
        shown = page.inner_text("main").partition("All measures")[0]
        assert not [
            word for word in ("3D", "B-scan", "Depth", "projection", "Order", "WebGL") if word in shown
        ]
        assert "Measured region" in shown and "Vessel area fraction" in shown and "mm³" not in shown


def test_the_page_works_without_a_graph(tmp_path):
    page_of(octa_rt.extract_graph(np.zeros((8, 9, 10), bool), (2, 1, 1)), tmp_path)
    with visiting((tmp_path / "report.html").as_uri(), webgl=False) as page:
        page.click("#copy")
        assert "octa_rt" in page.evaluate("String(getSelection())")


def test_an_image_is_shown_as_the_slab_that_it_is(retina_pipeline):
    image = ndimage.gaussian_filter(np.random.default_rng(0).random((120, 120)), 1.2)
    result = retina_pipeline.run(image, (10, 10), slab="choriocapillaris")
    (panel,) = panels_of(result)
    assert panel.title == "Choriocapillaris" and "FAZ" not in panel.text
    assert panel.table.rows == [
        [name, f"{100 * result.summary[f'{key}flow_deficit_fraction']:.1f}"]
        for name, key in (("whole field", ""), ("centre", "etdrs_centre_"))
    ]


def test_an_eye_is_named_and_its_grid_has_letters_and_its_table(eye_result, tmp_path):
    page = page_of(eye_result, tmp_path)
    assert "Right eye (OD) · " in page
    assert "by ETDRS sector" in page.split('id="inner_retina"')[1].split("</section>")[0]
    letters = panels_of(eye_result)[0].rows[""][0].letters
    assert letters["T"][1] < letters["S"][1] < letters["N"][1]
    assert letters["S"][0] < letters["N"][0] < letters["I"][0]


def test_without_webgl_the_page_says_so_and_shows_the_rest(sound, tmp_path):
    page_of(sound, tmp_path)
    with visiting((tmp_path / "report.html").as_uri(), webgl=False) as page:
        assert "needs WebGL" in page.inner_text(".scene")
        assert page.locator(".chart .bars").count() == 5
        page.set_viewport_size({"width": 950, "height": 700})
        lines = """(cells) => cells.map((cell) => {
            const range = new Range();
            range.selectNodeContents(cell);
            return range.getClientRects().length;
        })"""
        assert set(page.locator("#record .card").first.locator("td + td").evaluate_all(lines)) == {1}


@pytest.mark.parametrize(
    ("shape", "filled"), [((8, 9, 10), 0), ((1, 1, 1), 1), ((1, 1, 2), 1), ((1, 30, 900), 1)]
)
def test_empty_and_tiny_results_have_a_report_and_figures(shape, filled, tmp_path):
    mask = np.zeros(shape, bool)
    mask[0, :3] = filled
    result = octa_rt.extract_graph(mask, (2, 1, 1), mask.astype("f4"))
    result.save(tmp_path / "out", exports=["figures"])
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert ("No vessels were found" in page) == (result.summary["n_segments"] == 0)
    assert "<img" in result._repr_html_()


def test_the_spacing_its_source_and_its_correction_are_stated(sound, tmp_path):
    page = page_of(octa_rt.extract_graph(sound.mask, (4.05, 1.5, 1.5), refractive_index=1.35), tmp_path)
    for fact in (
        "3 × 1.5 × 1.5 µm",
        "given by the user",
        "4.05 µm in air, divided by a refractive index of 1.35",
    ):
        assert fact in page
    assert "Permission is hereby granted" in page


def test_names_and_warnings_stay_text(eye_result, tmp_path):
    result = replace(named(eye_result), caveats=(Caveat("odd", NAME),))
    for page in (page_of(result, tmp_path), result._repr_html_()):
        assert "Layers" in page
        assert "FAZ" in page
        assert page.count("&lt;img src=x") >= 2
        assert "<img src=x" not in page


def test_the_mask_is_coloured_by_its_first_vessel(sound):
    pixels = volume_panels(sound)[0].rows["All depths"][-1].pixels
    expected = ramp(len(sound.mask))[::-1][sound.mask.argmax(0)] * sound.mask.any(0)[..., None]
    np.testing.assert_array_equal(pixels, expected)


@given(st.sampled_from(["u1", "u2", "f4"]), st.sampled_from(["linear", "log"]), st.integers(0, 99))
def test_a_preview_keeps_the_order_of_the_values(dtype, scale, seed):
    scan = np.random.default_rng(seed).uniform(1, 200, (3, 5, 7)).astype(dtype)
    grey = make_preview(scan, scale, Job(1)).ravel()[np.argsort(scan, axis=None)].astype(int)
    assert (grey[0], grey[-1]) == (0, 255)
    assert (np.diff(grey) >= 0).all()


@given(st.lists(st.integers(2, 30), max_size=8), st.integers(1, 12))
def test_packing_keeps_both_ends_and_no_long_steps(counts, stride):
    counts = np.array(counts, int)
    packed = pack_graph(np.arange(counts.sum())[:, None] * np.ones(3), counts, {}, stride)
    rows, kept = (
        np.frombuffer(base64.b64decode(packed[key]), "<f4").astype(int) for key in ("points", "counts")
    )
    for line, stop, count in zip(np.split(rows[::3], kept.cumsum()), counts.cumsum(), counts, strict=False):
        assert (line[0], line[-1]) == (stop - count, stop - 1)
        assert set(np.diff(line)) <= set(range(1, stride + 1))


def test_figures_are_written_as_png_and_svg(sound, tmp_path):
    sound.save(tmp_path / "out", exports=["figures"])
    figures = tmp_path / "out" / "figures"
    names = {path.stem for path in figures.iterdir()}
    assert {"graph", "histograms", "depth_profiles", "en_face_all_depths", "b_scans_y_24_48_um"} <= names
    for name in names:
        assert iio.imread(figures / f"{name}.png").std() > 10
        assert ElementTree.parse(figures / f"{name}.svg").getroot().tag.endswith("svg")


def test_the_report_imports_no_plotting_library():
    check = "import sys, octa_rt.output.report.page; sys.exit(bool({'matplotlib', 'plotly', 'PIL'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_a_sliver_of_tissue_is_left_out_of_the_depth_profiles(sound):
    by_depth = {**sound.summary["by_depth"], "tissue_volume_mm3": [1, 1, 0.001]}
    profile = charts(replace(sound, measures={**sound.measures, "by_depth": by_depth}))[-1]
    assert profile.y == by_depth["depth_um"][:2]
