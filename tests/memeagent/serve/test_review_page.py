"""The review page in a browser, with several reviewers, a poor network and a phone."""

import json
from contextlib import contextmanager

import pytest
from PIL import Image

from tests.fakes.browser import DESKTOP, browser, decide, fits_the_window, served
from tests.memeagent.serve.test_review_verdicts import DECISIONS, picture, results

expect = pytest.importorskip("playwright.sync_api").expect

pytestmark = pytest.mark.slow

PHONE = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}
SAVES = "**/api/review/*?seen=*"


@pytest.fixture(params=[{"viewport": DESKTOP}, PHONE], ids=["desktop", "phone"])
def device(request):
    return request.param


@contextmanager
def reviewing(device, rows=None):
    rows = rows or [{"image": f"{n}.png", "sha256": picture(f"{n}.png", str(n))} for n in "123456"]
    with served([], review=results(*rows)) as server, browser(**device) as page:
        page.goto(server.url)
        shows(page, 1)
        yield page


def second_tab(page, device):
    other = page.context.browser.new_page(**device)
    other.goto(page.url)
    return other


def shows(page, number):
    expect(page.locator("#verdict h2")).to_contain_text(f"{number} of ")


def counts(page, text):
    expect(page.locator("#count")).to_have_text(text)


def saved():
    rows = map(json.loads, DECISIONS.read_text().splitlines())
    return {row["image"]: (row["label"], row["note"]) for row in rows}


def on_screen(page, *selectors):
    for selector in selectors:
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
    return fits_the_window(page)


def test_two_reviewers_get_different_memes_and_see_each_others_work(device):
    with reviewing(device) as ann:
        bob = second_tab(ann, device)
        shows(bob, 3)
        decide(ann, "a")
        counts(ann, "1 of 6 reviewed, 0 corrected")
        decide(ann, "a")
        shows(ann, 5)
        decide(bob, "c")

        for page in ann, bob:
            counts(page, "3 of 6 reviewed, 1 corrected")
    assert saved() == {"1.png": (0, ""), "2.png": (0, ""), "3.png": (1, "")}


@pytest.mark.parametrize("has_heard", [False, True])
def test_a_decision_is_never_replaced_unseen(device, has_heard):
    with reviewing(device) as ann:
        bob, waiting = second_tab(ann, device), []
        shows(bob, 3)
        decide(bob, "kk")
        if not has_heard:
            with bob.expect_request("**/api/visits"):
                bob.route("**/api/visits", lambda route: waiting.append(route))
        decide(ann, "/A coded jab.\nc")
        counts(ann, "1 of 6 reviewed, 1 corrected")
        if has_heard:
            expect(bob.locator("#notice")).to_contain_text("just changed")
        decide(bob, "a")
        if not has_heard:
            for route in waiting:
                route.abort()
            bob.unroute("**/api/visits")
            bob.get_by_role("button", name="Show it").click()

        expect(bob.locator("#notice")).to_contain_text("someone else changed this one first")
        expect(bob.locator("#note")).to_have_value("A coded jab.")
        assert saved() == {"1.png": (1, "A coded jab.")}
        assert on_screen(bob, "#notice", "#first")

        bob.locator("#first").click()
        counts(ann, "1 of 6 reviewed, 0 corrected")
        decide(ann, "u")
        expect(ann.locator("#notice")).to_contain_text("someone else changed this one first")
    assert saved() == {"1.png": (0, "A coded jab.")}


def test_two_quick_key_presses_are_one_decision():
    with reviewing({}) as page:
        page.clock.install(time=0)
        page.clock.pause_at(60)
        page.keyboard.type("aa")
        page.clock.run_for(300)
        page.keyboard.type("c")
        shows(page, 2)
        page.clock.resume()
        decide(page, "c")
        counts(page, "2 of 6 reviewed, 1 corrected")
    assert saved() == {"1.png": (0, ""), "2.png": (1, "")}


def test_a_double_tap_is_one_decision(device):
    with reviewing(device) as page:
        page.clock.install(time=0)
        page.clock.pause_at(60)
        box = page.locator("#first").bounding_box()
        tap = page.touchscreen.tap if device is PHONE else page.mouse.click
        tap(box["x"] + 20, box["y"] + 20)
        counts(page, "1 of 6 reviewed, 0 corrected")
        page.clock.run_for(300)
        tap(box["x"] + 20, box["y"] + 20)
        page.clock.resume()
        page.locator("#second").click()
        counts(page, "2 of 6 reviewed, 1 corrected")
    assert saved() == {"1.png": (0, ""), "2.png": (1, "")}


def test_undo_restores_step_by_step_even_after_a_reload():
    with reviewing({}) as page:
        decide(page, "/First.\naaa")
        page.locator("#list button").first.click()
        decide(page, "c")
        counts(page, "3 of 6 reviewed, 1 corrected")
        page.reload()
        shows(page, 4)
        decide(page, "u")
        counts(page, "3 of 6 reviewed, 0 corrected")
        assert saved()["1.png"] == (0, "First.")
        decide(page, "r")
        counts(page, "2 of 6 reviewed, 0 corrected")
        decide(page, "uuuuu")
        counts(page, "0 of 6 reviewed, 0 corrected")
        expect(page.locator("#note")).to_have_value("First.")
    assert saved() == {}


def test_a_note_typed_during_a_slow_save_stays_with_the_meme_that_is_shown(device):
    with reviewing(device) as page:
        waiting = []
        page.route(SAVES, lambda route: waiting.append(route), times=1)
        with page.expect_request(SAVES):
            page.keyboard.type("a/Half of it, ")
        counts(page, "0 of 6 reviewed, 0 corrected, 1 not saved yet")
        waiting[0].continue_()
        counts(page, "1 of 6 reviewed, 0 corrected")
        decide(page, "and the rest.\nc")
        counts(page, "2 of 6 reviewed, 1 corrected")
    assert saved() == {"1.png": (0, ""), "2.png": (1, "Half of it, and the rest.")}


def test_work_outlasts_failing_saves_and_a_reload(device):
    with reviewing(device) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        decide(page, "a")
        counts(page, "1 of 6 reviewed, 0 corrected")
        page.route(SAVES, lambda route: route.abort())
        decide(page, "k/Edited.\njc/Open, with a note")
        expect(page.locator("#error")).to_contain_text("Not saved yet. The server cannot be")
        assert on_screen(page, "#error", "#first", "#frame")
        page.reload()
        expect(page.locator("#note")).to_have_value("Open, with a note")
        counts(page, "1 of 6 reviewed, 0 corrected, 2 not saved yet")
        page.unroute(SAVES)
        counts(page, "2 of 6 reviewed, 1 corrected")
        expect(page.locator("#error")).to_be_hidden()
    assert saved() == {"1.png": (0, "Edited."), "2.png": (1, "")}


def test_a_save_whose_reply_is_lost_is_no_conflict_and_can_be_undone():
    def lose_the_reply(route):
        route.fetch()
        route.abort()

    with reviewing({}) as page:
        page.route(SAVES, lose_the_reply, times=1)
        decide(page, "/Mine.\nc")
        counts(page, "1 of 6 reviewed, 1 corrected")
        decide(page, "u")
        counts(page, "0 of 6 reviewed, 0 corrected")
        expect(page.locator("#notice")).to_be_hidden()


def test_a_long_verdict_and_its_buttons_fit_one_screen_and_a_tall_meme_can_be_enlarged(device):
    Image.effect_noise((500, 1900), 40).save("tall.png")
    row = {"image": "tall.png", "reason": "It is long. " * 60, "context": "So is this. " * 200}
    with reviewing(device, [row, {"image": "gone.png"}]) as page:
        page.locator("#reveal").click()
        expect(page.get_by_alt_text("The meme", exact=True)).to_be_visible()
        assert on_screen(page, "#meme", "#verdict h2", "#note", "#first", "#second", "#undo")
        page.locator("#enlarge").click()
        assert page.locator("#whole").bounding_box()["width"] > 350
        page.get_by_role("button", name="Close").click()
        page.locator("#first").click()
        expect(page.locator("#hint")).to_contain_text("The picture is gone")
        assert on_screen(page, "#hint", "#verdict h2", "#first")
        page.locator("#first").click()
        counts(page, "2 of 2 reviewed, 0 corrected")


def test_a_long_queue_can_be_searched_filtered_and_jumped_through(device):
    rows = [{"image": f"{n}.png", "context": f"Post n{n}."} for n in range(1, 5000)]
    rows.append({"image": "last.png", "kind": "outage", "error": "No reply.", "label": None})
    with reviewing(device, rows) as page:
        page.get_by_text("The policy").click()
        expect(page.locator("#policy")).to_contain_text("opposite of what it literally says")
        page.get_by_label("Search").press_sequentially("POST n4321.\n")
        shows(page, 4321)
        expect(page.locator("#matches")).to_have_text("Matches: 1 of 5000")
        page.get_by_label("Search").fill("")
        page.get_by_label("Go to number").press_sequentially("77\n")
        shows(page, 77)
        page.get_by_label("Filter").select_option("No verdict")
        expect(page.locator("#verdict")).to_contain_text("detect failed")
        decide(page, "y")
        counts(page, "1 of 5000 reviewed, 0 corrected")
    assert saved() == {"last.png": (1, "")}
