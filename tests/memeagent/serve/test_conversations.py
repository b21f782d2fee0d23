"""On the page, what is typed, chosen and answered belongs to one conversation."""

import json
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image

from tests.fakes.browser import DESKTOP, PHONE, browser, eventually, fits_the_window, served
from tests.fakes.commands import run
from tests.fakes.models import calls, error
from tests.memeagent.serve.test_serve_page import CROP, GIVE, expect

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parents[2] / "formats" / "62681c6" / "conversation.json"
CLIPBOARD = ["clipboard-read", "clipboard-write"]

at_both_widths = pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])


@pytest.fixture
def other(tmp_path):
    Image.new("RGB", (120, 90), "teal").save(tmp_path / "other.png")
    return tmp_path / "other.png"


@contextmanager
def visit(script, **options):
    with served(script) as server, browser(**options) as page:
        page.goto(server.url)
        expect(page.locator("#setup")).to_be_visible()
        yield page, server.chats


def second_tab(page):
    with page.context.expect_page() as opened:
        page.evaluate("open(location.href, '_blank', 'noopener')")
    return opened.value


def ask(page, question):
    page.fill("#question", question)
    page.dblclick("#more button")


def answered(page, words):
    expect(page.locator("#answer")).to_contain_text(words)


def reopen(page, words):
    page.click("#show-history")
    page.click(f"#kept button:has-text('{words}')")


@pytest.mark.parametrize("ending", ["stopped", "failed", "unreachable"])
def test_a_post_stays_with_a_meme_that_got_no_answer(meme, other, ending):
    released = threading.Event()

    def reply(chat):
        if "From my boss." not in chat.text:
            return "The second meme."
        return released.wait(60) and "Late." if ending == "stopped" else error(400, "No.")

    with visit(reply) as (page, chats):
        if ending == "unreachable":
            page.route("**/api/explain/**", lambda route: route.abort(), times=1)
        page.fill("#context", "From my boss.")
        page.set_input_files("#file", meme)
        if ending == "stopped":
            eventually(lambda: chats)
            page.click("#stop")
        expect(page.locator("#status")).to_have_text(
            "Stopped." if ending == "stopped" else "Not finished."
        )
        page.set_input_files("#file", other)
        answered(page, "The second meme.")
        expect(page.locator("#context")).to_have_value("")

        page.reload()
        reopen(page, "Not finished.")
        expect(page.locator("#context")).to_have_value("From my boss.")
        released.set()


@at_both_widths
def test_a_conversation_keeps_its_choices_and_its_unsent_words(meme, other, viewport):
    script = ["The first meme.", "The second meme.", "Because.", "Since."]
    with visit(script, viewport=viewport) as (page, chats):
        page.select_option("#method", "direct")
        page.fill("#lang", "Chinese")
        page.set_input_files("#file", meme)
        answered(page, "The first meme.")
        page.fill("#question", "Why dots?")
        page.fill("#context", "From my boss.")

        page.click("#another")
        page.select_option("#method", "agent")
        page.fill("#lang", "")
        page.set_input_files("#file", other)
        answered(page, "The second meme.")
        expect(page.locator("#question")).to_have_value("")
        assert "From my boss." not in chats[1].text

        reopen(page, "The first meme.")
        page.reload()
        answered(page, "The first meme.")
        fields = [page.input_value(f"#{id}") for id in ("method", "lang", "context", "question")]
        assert fields == ["direct", "Chinese", "From my boss.", "Why dots?"]
        page.dblclick("#more button")
        answered(page, "Because.")
        assert all(said in chats[2].text for said in ("Chinese", "From my boss.", "Why dots?"))
        assert (len(chats), chats[2].tools) == (3, [])
        expect(page.locator("#question")).to_have_value("")

        page.fill("#context", "")
        ask(page, "And now?")
        answered(page, "Since.")
        assert "From my boss." not in chats[3].text


@at_both_widths
def test_two_tabs_keep_both_answers_and_clearing_is_confirmed(meme, viewport):
    released = threading.Event()
    script = ["It mocks dots.", lambda chat: released.wait(60) and "Slow answer.", "Quick answer."]
    with visit(script, viewport=viewport) as (page, chats):
        page.set_input_files("#file", meme)
        answered(page, "It mocks dots.")
        tab = second_tab(page)
        ask(page, "Why?")
        eventually(lambda: len(chats) == 2)
        ask(tab, "Who?")
        answered(tab, "Quick answer.")
        released.set()

        for one in (page, tab):
            answered(one, "Slow answer.")
            expect(one.locator("#earlier")).to_contain_text("Quick answer.")
        page.click("#show-history")
        page.dblclick("#clear")  # Playwright declines each question that no handler answers.
        page.reload()
        expect(page.locator(".explanation")).to_have_count(3)

        page.click("#show-history")
        page.once("dialog", lambda question: question.accept())
        page.click("#clear")
        expect(page.locator("#welcome")).to_be_visible()
        assert tab.evaluate("conversations()") == []


@at_both_widths
def test_nothing_that_is_done_during_a_run_is_ignored_or_ends_it(meme, other, viewport):
    released = threading.Event()

    def reply(chat):
        if "From my boss." not in chat.text:
            return "The second meme."
        if not chat.results:
            return CROP
        return released.wait(60) and ("Deutsch." if "German" in chat.text else "English.")

    with visit(reply, viewport=viewport) as (page, chats):
        page.fill("#context", "From my boss.")
        page.set_input_files("#file", meme)
        expect(page.locator("#status")).to_contain_text("Step 1: Looked closer")
        expect(page.locator("#status")).to_be_in_viewport()
        eventually(lambda: len(chats) == 2)

        page.evaluate(GIVE, ["drop", list(b"not a picture")])
        expect(page.locator("#error")).to_be_in_viewport()
        expect(page.locator("#error")).to_contain_text("meme.png: ")
        expect(page.locator("#context")).to_have_value("From my boss.")
        expect(page.locator("#status")).to_contain_text("Step 1: Looked closer")
        page.click("#again")
        expect(page.locator("#status")).to_contain_text("Already working on it")

        page.fill("#lang", "German")
        page.dblclick("#again")
        eventually(lambda: page.title() and len(chats) == 4)
        page.set_input_files("#file", other)
        answered(page, "The second meme.")
        released.set()
        reopen(page, "Deutsch.")
        expect(page.locator("#kept li")).to_have_count(2)
        expect(page.locator("#context")).to_have_value("From my boss.")
        assert len(chats) == 5


@at_both_widths
def test_follow_ups_keep_the_earlier_steps_and_a_failed_one_its_question(meme, viewport):
    with visit([CROP, "It mocks dots.", "Because."], viewport=viewport) as (page, chats):
        page.set_input_files("#file", meme)
        ask(page, "   ")
        expect(page.locator("#error")).to_have_text("Type a question first.")

        page.route("**/api/follow-up/**", lambda route: route.abort())
        ask(page, "Why?")
        expect(page.locator("#error")).to_contain_text("cannot be reached")
        expect(page.locator("#question")).to_have_value("Why?")
        page.unroute("**/api/follow-up/**")
        page.click("#more button")

        answered(page, "Because.")
        expect(page.locator(".step")).to_have_count(1)
        expect(page.locator("#picture .box")).to_be_visible()
        assert len(chats) == 3 and fits_the_window(page)


def test_citations_and_markdown_are_rendered_everywhere_and_a_copy_keeps_its_cautions(
    tmp_path, meme, quick_embedders
):
    rows = [{"id": id, "title": id.upper(), "text": "Dots mean waiting."} for id in "ab"]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run("library", "add", "rows.jsonl")
    answer = {
        "summary": "It **mocks** dots [a].",
        "explanation": "One [a, b], two [a; b], three 【b】, four [a, z] and [x, y].",
        "entities": ["**Dots** [b]"],
        "unidentified": ["The *left* one"],
        "sources": [{"id": id, "quote": "mean waiting"} for id in "ab"],
    }

    def as_look_alike(route):
        *events, last = map(json.loads, route.fetch().text().splitlines())
        last["explanation"]["sources"][0] |= {"match": "similar", "confident": True}
        route.fulfill(body="".join(f"{json.dumps(event)}\n" for event in (*events, last)))

    script = [calls(("text_search", {"query": "dots waiting"})), answer]
    with visit(script, permissions=CLIPBOARD) as (page, _):
        page.route("**/api/explain/**", as_look_alike)
        page.set_input_files("#file", meme)

        numbered = "One [1][2], two [1][2], three [2], four [1][z] and [x, y]."
        expect(page.locator(".explanation")).to_have_text(numbered)
        assert page.locator(".explanation sup a").count() == 6
        for place in (".point", ".opening"):
            expect(page.locator(place)).to_have_text("It mocks dots [1].")
        expect(page.locator(".entity")).to_have_text("Dots [2]")
        page.click("button.copy")
        expect(page.locator("button.copy")).to_have_text("Copied")
        copied = page.evaluate("navigator.clipboard.readText()")
        assert all(said in copied for said in (numbered, "[1] A (a look-alike)", "Not identified"))


def test_a_folder_several_files_and_a_typed_link_each_get_their_own_message(tmp_path, meme, other):
    with visit([], viewport=PHONE) as (page, chats):
        page.fill("#context", "From my boss.")
        devtools = page.context.new_cdp_session(page)
        for files, said in ([tmp_path], "is a folder"), ([meme, other], "one meme at a time"):
            data = {"items": [], "files": [*map(str, files)], "dragOperationsMask": 1}
            for type in ("dragEnter", "dragOver", "drop"):
                devtools.send(
                    "Input.dispatchDragEvent", {"type": type, "x": 99, "y": 150, "data": data}
                )
            expect(page.locator("#error")).to_contain_text(said)

        for link, said in ("a.png", "whole address"), (f"{page.url}a.png", "not a public address"):
            page.fill("#link", link)
            page.press("#link", "Enter")
            expect(page.locator("#error")).to_contain_text(said)
        expect(page.locator("#context")).to_have_value("From my boss.")
        assert not chats and fits_the_window(page)


def test_a_conversation_that_the_last_release_kept_opens_and_goes_on(meme):
    keep = """([record, bytes]) => stored((store) =>
      void store.put({ ...record, source: new File([new Uint8Array(bytes)], "meme.png") }))"""
    with visit(["Still round.", "Anew."]) as (page, chats):
        page.evaluate(keep, [json.loads(RELEASED.read_text()), list(meme.read_bytes())])
        page.reload()

        answered(page, "They are round.")
        expect(page.locator("#earlier .explanation")).to_have_text("It mocks dots [1].")
        expect(page.locator("#earlier .entity")).to_have_text("Dots")
        expect(page.locator(".opening")).to_have_text("It mocks dots [1].")
        expect(page.locator(".step")).to_have_count(2)
        ask(page, "Really?")
        answered(page, "Still round.")
        assert all(said in chats[0].text for said in ("From my boss.", "Dots mean waiting."))
        page.click("#again")
        answered(page, "Anew.")
        expect(page.locator("#kept li")).to_have_count(2)
