import pytest

import octa_rt
from tests.browser import visiting
from tests.scenes import ARC, LEFT, RIGHT, SPUR, TRUNK, segment_at


def click(page, place, **options):
    x, y = page.evaluate("(place) => slices.projector(place)", list(map(float, place)))
    page.click("#slice", position={"x": x, "y": y}, **options)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    page.evaluate("lastTurn")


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
        page.wait_for_selector("#slice[data-slab^='axis=1'][data-slab$='enhanced%2Cmask']")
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
        assert page.evaluate("slices.cursor") == pytest.approx(SPUR, abs=3)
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
        assert (review.n_edits, page.evaluate("sketch.places.length")) == (1, 0)

        press(page, "j")
        click(page, TRUNK)
        click(page, LEFT)
        page.wait_for_selector("#message:has-text('through dark tissue')")
        assert review.n_edits == 1
        press(page, "Enter", "x")
        assert [entry["edit"] for entry in review.journal.entries][-2:] == ["redo", "join"]
