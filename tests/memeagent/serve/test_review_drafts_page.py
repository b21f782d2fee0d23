"""Writing references on the review page, and the way from a folder of memes to guides."""

import json
import shlex
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.conftest import TEST_DATA
from tests.fakes.browser import MARKUP, browser, decide, markup_is_inert, served
from tests.fakes.commands import run
from tests.fakes.world import LESSON, RIGHT, WRONG, World
from tests.memeagent.serve.test_review_drafts import DATA, RESULTS, drafted, references, results
from tests.memeagent.serve.test_review_page import counts, on_screen, second_tab, shows
from tests.memeagent.serve.test_review_page import device as device

expect = pytest.importorskip("playwright.sync_api").expect

pytestmark = pytest.mark.slow


@contextmanager
def reviewing(device, *rows):
    rows = rows or [drafted(f"{n}.png") for n in "1234"]
    with served([], review=results(*rows)) as server, browser(**device) as page:
        page.goto(server.url)
        shows(page, 1)
        yield page


def rewrite(page, text):
    decide(page, "e")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type(text)


def bare_folder():
    """Fill `memes` with 30 real memes, or else with the example drawings. Return how many."""
    if TEST_DATA:
        pictures = sorted(Path(TEST_DATA, "memeintent", "images").iterdir())[:30]
    else:
        pictures = sorted(Path(__file__).parents[3].glob("examples/memes/*.png"))
    Path("memes").mkdir()
    for picture in pictures:
        shutil.copy(picture, "memes")
    return len(pictures)


def test_from_a_bare_folder_to_guides_and_a_test_score(world, monkeypatch):
    def answer(chat):
        if not chat.results:
            return World.rollout(world, chat)
        return {"explanation": f"{RIGHT if LESSON in chat.system else WRONG} [web-7eda8441f7]"}

    monkeypatch.setattr("tooling.vision.ocr.available", lambda: False)
    monkeypatch.setenv("MEMEAGENT_BASE_URL", world.server.base_url)
    world.rollout, count = answer, bare_folder()

    run("explain", "memes", "--out", RESULTS)

    with served([], review=RESULTS) as server, browser() as page:
        page.goto(server.url)
        expect(page.get_by_label("Reference")).to_have_value(WRONG)
        expect(page.locator("#background")).to_contain_text("A lighthouse stands for guidance")
        decide(page, "xa")
        for _ in range(count - 2):
            rewrite(page, "It teases Marlowe Quist.")
            page.keyboard.press("Control+Enter")
        counts(page, f"{count} of {count} reviewed, {count - 2} edited, 1 rejected")
        expect(page.locator("#command")).to_contain_text("memeagent adapt")
        _, *command = shlex.split(page.locator("#command").inner_text())

    learned = run(*command, "--epochs", 1, "--group-size", 1, "--json").json

    assert [edited for _, edited in references().values()] == [False] + [True] * (count - 2)
    assert LESSON in Path("d-guides/shared.md").read_text("utf-8")
    test = learned["test"]
    assert (test["n"], test["before"], test["after"]) == (round(0.3 * (count - 1)), 3, 12)
    assert test["gain"] == 9 and test["interval"][0] > 0


def test_a_draft_is_accepted_edited_rejected_and_undone(device):
    source = {"id": "s", "title": MARKUP, "url": "javascript:alert(1)", "text": "Long. " * 90}
    long = {"explanation": f"{MARKUP} " * 20, "context": "Post. " * 200, "sources": [source]}
    with reviewing(device, drafted("1.png", **long), drafted("2.png"), drafted("3.png")) as page:
        expect(page.get_by_alt_text("The meme", exact=True)).to_be_visible()
        assert on_screen(page, "#meme", "#reference", "#first", "#second", "#undo")
        assert markup_is_inert(page)
        decide(page, "xa")
        rewrite(page, "A jax.\nReally.")
        page.reload()
        expect(page.get_by_label("Reference")).to_have_value("A jax.\nReally.")
        page.locator("#first").click()
        counts(page, "3 of 3 reviewed, 1 edited, 1 rejected")
        assert references() == {"2.png": ("It is 2.", False), "3.png": ("A jax.\nReally.", True)}
        assert on_screen(page, "#command", "#reference", "#first")

        page.keyboard.type("u")
        counts(page, "2 of 3 reviewed, 0 edited, 1 rejected")
        expect(page.locator("#done")).to_be_hidden()
        expect(page.get_by_label("Reference")).to_have_value("A jax.\nReally.")
        assert [*references()] == ["2.png"]
        page.get_by_role("button", name="Restore the draft").click()
        decide(page, "ak")
        rewrite(page, "Second thoughts.")
        page.keyboard.press("Escape")
        counts(page, "3 of 3 reviewed, 1 edited, 1 rejected")
    assert references() == {"2.png": ("Second thoughts.", True), "3.png": ("It is 3.", False)}


def test_nothing_is_accepted_without_its_picture_or_without_words():
    rows = [drafted(f"{n}.png") for n in "123"]
    rows[2] |= {"explanation": None, "kind": "outage", "error": "No reply."}
    Path("2.png").unlink()
    with reviewing({}, *rows) as page:
        waiting = []
        page.route("**/picture?*", lambda route: waiting.append(route), times=1)
        with page.expect_request("**/picture?*"):
            page.reload()
        page.keyboard.type("a")
        expect(page.locator("#notice")).to_contain_text("still loading")
        waiting[0].continue_()
        decide(page, "aa")
        expect(page.locator("#notice")).to_contain_text("A reference needs its picture")
        decide(page, "xa")
        expect(page.locator("#notice")).to_contain_text("nothing to accept")
        expect(page.locator("#verdict")).to_contain_text("No reply.")
        decide(page, "x")
        expect(page.locator("#done")).to_contain_text("at least two memes")
    assert [*references()] == ["1.png"]


def test_new_results_join_the_queue_while_a_draft_is_being_edited():
    with reviewing({}, drafted("1.png")) as page:
        rewrite(page, "Half of it, ")
        with RESULTS.open("a") as file:
            file.write(json.dumps(drafted("2.png")) + "\n")
        counts(page, "0 of 2 reviewed, 0 edited, 0 rejected")
        page.keyboard.type("and the rest.")
        page.keyboard.press("Control+Enter")
        counts(page, "1 of 2 reviewed, 1 edited, 0 rejected")
    assert references() == {"1.png": ("Half of it, and the rest.", True)}


def test_an_edit_that_another_reviewer_overtakes_is_kept_and_replaces_nothing_unseen():
    with reviewing({}) as ann:
        bob = second_tab(ann, {})
        shows(bob, 3)
        decide(bob, "kk")
        rewrite(bob, "Bob's.")
        decide(ann, "a")
        expect(bob.locator("#notice")).to_contain_text("just changed")
        bob.keyboard.press("Control+Enter")
        expect(bob.locator("#notice")).to_contain_text("someone else changed this one first")
        assert "Bob" not in DATA.read_text()
        bob.locator("#first").click()
        counts(ann, "1 of 4 reviewed, 1 edited, 0 rejected")
    assert references() == {"1.png": ("Bob's.", True)}
