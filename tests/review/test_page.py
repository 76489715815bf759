import numpy as np
import pytest

import octa_rt
from tests.browser import BROWSERS, visiting
from tests.scenes import ARC, LEFT, RIGHT, SPUR, TRUNK, segment_at, serving


def value(page, module, expression):
    """Of an `expression` in what the page's `module` exports."""
    return page.evaluate(f"import('review/{module}.js').then((module) => module.{expression})")


def click(page, place, **options):
    x, y = value(page, "views", f"slices.projector({list(map(float, place))})")
    page.click("#slice", position={"x": x, "y": y}, **options)
    press(page)


def press(page, *keys):
    """Returns when the page has done all that it was asked to."""
    for key in keys:
        page.keyboard.press(key)
    value(page, "server", "inTurn(() => {})")


def wait_for_text(page, selector, text):
    page.wait_for_function(f"() => document.querySelector({selector!r}).textContent.includes({text!r})")


def test_a_whole_review_by_mouse_and_keys(server, faulty, folder):
    review = server.review
    with visiting(server.address, webgl=False) as page:
        assert folder.name in page.inner_text("h1")
        assert "needs WebGL" in page.inner_text(".scene")

        press(page, "ArrowLeft", "ArrowLeft", "ArrowLeft", "ArrowDown")
        page.wait_for_selector("#slice[data-slab*='start=13&stop=14']")
        page.hover("#slice")
        page.mouse.wheel(0, -100)
        page.wait_for_selector("#slice[data-slab*='start=12&stop=13']")
        press(page, "2", "l", "m")
        page.wait_for_selector("#slice[data-slab^='axis=1'][data-slab*='enhanced%2Cmask']")
        press(page, "1", "m", "]", "]", "]")
        page.wait_for_selector("#slice[data-slab^='axis=0&start=5&stop=20']")

        click(page, SPUR)
        assert f"Segment {segment_at(faulty.graph, SPUR)}" in page.inner_text("#selection")
        page.click("#delete")
        press(page, "Control+z")
        assert (review.n_edits, review.n_undone) == (0, 1)
        press(page, "Control+y", "j")
        click(page, LEFT)
        click(page, RIGHT)
        press(page, "d")
        click(page, ARC[0])
        click(page, ARC[20])
        click(page, ARC[-1], click_count=2)
        press(page, "Escape")
        click(page, TRUNK)
        press(page, "p")
        page.select_option("#order-from", "penetrating")
        press(page, "d")
        click(page, TRUNK)
        click(page, (24, 16, 40))
        page.wait_for_selector("#message.error:has-text('has this vessel already')")

        page.reload()
        page.wait_for_selector("body[data-ready]")
        assert (review.queue(), page.inner_text("#doubt-count")) == ([], "none left")
        with page.context.expect_page() as opened:
            page.click("#report")
        assert "after 5 edits" in opened.value.inner_text(".note")

    result = octa_rt.load_result(folder / "reviewed")
    assert result.summary["review"]["edits"] == {
        "delete": 1,
        "join": 1,
        "draw": 1,
        "penetrating": 1,
        "order_from": 1,
    }
    assert [result.summary[key] for key in ("n_segments", "n_loops", "n_dead_ends")] == [5, 1, 0]
    assert result.graph.points["z_um"].max() == pytest.approx(30, abs=1.5)


def test_the_queue_leads_through_the_faults_beside_the_3d_view(server):
    with visiting(server.address) as page:
        page.wait_for_selector(".plot[data-segments] canvas")
        assert page.locator("#queue li b").all_inner_texts() == ["gap", "weak"]
        press(page, "n", "Enter", "n", "x", "w")
        page.wait_for_selector("#doubt-count:has-text('none left')")
        page.wait_for_selector(".plot[data-segments='2']")
    assert [entry["edit"] for entry in server.review.journal.entries] == ["join", "delete"]


def test_the_views_share_a_cursor_and_only_the_users_choice_is_deleted(server):
    review = server.review
    with visiting(server.address, webgl=False) as page:
        click(page, SPUR)
        press(page, "3")
        page.wait_for_selector("#slice[data-slab^='axis=2']")
        assert value(page, "views", "slices.cursor") == pytest.approx(SPUR, abs=3)
        page.wait_for_selector("#selection:has-text('Order')")

        press(page, "Backspace")
        assert review.n_edits == 0
        press(page, "1", "x", "z", "x")
        assert (review.n_edits, review.n_undone) == (0, 1)
        assert page.inner_text("#message").startswith("Undone: deleting segment")

        press(page, "y", "f", "d")
        page.wait_for_selector("#slice[data-slab^='axis=0']")
        click(page, ARC[0])
        press(page, "Control+z")
        assert (review.n_edits, value(page, "store", "store.sketch.places.length")) == (1, 0)

        press(page, "j")
        click(page, TRUNK)
        click(page, LEFT)
        page.wait_for_selector("#message:has-text('through dark tissue')")
        press(page, "Control+z")
        assert (review.n_edits, value(page, "store", "store.sketch.route")) == (1, [])
        press(page, "j")
        click(page, TRUNK)
        click(page, LEFT)
        press(page, "Enter", "x")
        assert [entry["edit"] for entry in review.journal.entries][-2:] == ["redo", "join"]


def test_an_edit_out_of_sight_is_brought_into_view(server):
    with visiting(server.address, webgl=False) as page:
        click(page, SPUR)
        press(page, "PageDown", "ArrowLeft", "ArrowLeft")
        assert not value(page, "views", f"slices.shows({list(SPUR)})")
        press(page, "x")
        assert value(page, "views", f"slices.shows({list(SPUR)})")
        assert value(page, "store", "store.erased.length") == 1
        press(page, "z", "f", "d")
        assert value(page, "store", "store.erased.length") == 0
        click(page, ARC[20])
        press(page, "3")
        assert value(page, "views", f"slices.shows({ARC[20].tolist()})")


@pytest.mark.parametrize("browser", BROWSERS)
def test_marking_colouring_and_trimming(server, browser):
    review = server.review
    with visiting(server.address, browser=browser, webgl=False) as page:
        click(page, TRUNK)
        press(page, "q")
        assert page.inner_text("#message").startswith("Done: marking segments")
        assert review.result().summary["arteriole_n_segments"] == 2
        press(page, "Shift+e")
        assert [review.result().summary[f"{name}_n_segments"] for name in ("arteriole", "venule")] == [1, 1]
        wait_for_text(page, "#colour-by", "Vessel type")
        for name, words in [
            ("vessel_class", "capillary"),
            ("branch_order", "Order"),
            ("diameter_um", "Diameter (µm)"),
        ]:
            page.select_option("#colour-by", name)
            wait_for_text(page, ".legend", words)

        press(page, "t")
        for corner in [(24, 0, 79.6), (24, 0, 119), (24, 109, 119), (24, 109, 79.6)]:
            click(page, corner)
        press(page, "Enter")
        assert review.history.tissue.region.mean() == pytest.approx(2 / 3, abs=0.01)
        page.wait_for_selector("#findings[data-saved=true]")
        wait_for_text(page, "#findings", f"Measured share{review.history.tissue.region.mean():.1%}")
        press(page, "Escape", "2", "Control+z")
        assert page.inner_text("#message").startswith("Undone: trimming")
        page.wait_for_selector("#slice[data-slab^='axis=0']")
        page.wait_for_selector("#findings[data-saved=true]")
        assert review.history.tissue.region.all() and review.is_saved


def test_an_image_gets_a_flat_page_on_which_its_faz_is_corrected(image_result, tmp_path):
    image_result.save(tmp_path)
    with serving(octa_rt.Review(tmp_path)) as server, visiting(server.address) as page:
        shown = page.inner_text("body")
        assert not [word for word in ("B-scan", "Slab", "Penetrating", "WebGL", "Order") if word in shown]
        assert "FAZ area" in shown and "Signal to noise" in shown
        press(page, "2", "o")
        for corner in [(0, 700, 700), (0, 700, 1300), (0, 1200, 1300), (0, 1200, 700)]:
            click(page, corner)
        press(page, "Enter")
        area = server.review.result().summary["faz_area_mm2"]
        assert area == pytest.approx(0.3, rel=0.05)
        wait_for_text(page, "#findings", f"FAZ area{area:.3g} mm²")
        (outline,) = value(page, "store", "store.state.faz")
        assert np.reshape(outline, (-1, 3)).max(0) == pytest.approx((0, 1200, 1300), abs=12)


def test_the_queue_goes_on_past_its_first_rows(tmp_path):
    mask = np.zeros((1, 630, 630), bool)
    mask[0, 20::40] = np.arange(630) % 45 > 36
    octa_rt.extract_graph(mask | np.roll(mask, 1, 1), (1, 2, 2)).save(tmp_path)
    with serving(octa_rt.Review(tmp_path)) as server, visiting(server.address) as page:
        doubts = server.review.queue()
        assert page.locator("#queue li").count() == 200 < len(doubts)
        page.dispatch_event("#queue li >> nth=199", "click")
        press(page, "n")
        assert value(page, "store", "store.selected") == [doubts[200].segment_id]
