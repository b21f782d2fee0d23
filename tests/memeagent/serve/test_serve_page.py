"""The page of `memeagent serve`, in a real browser."""

import json
import threading

import pytest
from PIL import Image

from tests.fakes.browser import (
    DESKTOP,
    MARKUP,
    PHONE,
    browser,
    eventually,
    fits_the_window,
    markup_is_inert,
    served,
)
from tests.fakes.commands import run
from tests.fakes.http import Reply, serve
from tests.fakes.models import calls, error
from tooling.web.fetch import Fetcher

expect = pytest.importorskip("playwright.sync_api").expect

pytestmark = pytest.mark.slow

TOKEN = "canary-0123456789abcdef"
CROP = calls(("crop", {"box": [500, 0, 1000, 500]}))
GIVE = """([type, bytes]) => {
  const files = new DataTransfer();
  if (typeof bytes === "string") files.setData("text/plain", bytes);
  else files.items.add(new File([new Uint8Array(bytes)], "meme.png", { type: "image/png" }));
  document.body.dispatchEvent(type === "paste"
    ? new ClipboardEvent(type, { clipboardData: files, bubbles: true })
    : new DragEvent(type, { dataTransfer: files, bubbles: true }));
}"""


def test_an_upload_shows_its_steps_and_answer_with_all_markup_as_text(
    tmp_path, meme, quick_embedders, monkeypatch
):
    entry = {"id": "dots", "title": MARKUP, "text": f"Dots {MARKUP}", "image": meme.name}
    entries = [entry | {"url": "https://d.example/"}, {"id": "j", "title": "Jokes", "text": "Dots"}]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, entries)), encoding="utf-8")
    run("library", "add", "rows.jsonl")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "shared.md").write_text(f"- Mind {MARKUP}", encoding="utf-8")
    monkeypatch.setenv("MEMEAGENT_GUIDES", "mine")
    may_answer = threading.Event()
    lists = {field: [MARKUP] for field in ("entities", "unidentified")}
    prose = {"summary": MARKUP, "translation": MARKUP}
    sources = [{"id": "dots", "quote": f"Dots {MARKUP}"}]
    answer = {"explanation": f"It mocks dots [dots]. {MARKUP}", "sources": sources} | prose | lists
    looking = calls(("image_search", {}), ("text_search", {"query": MARKUP}), thought=MARKUP)
    script = [looking, CROP, lambda chat: may_answer.wait(60) and answer]

    with served(script) as server, browser() as page:
        page.goto(server.url)
        expect(page.locator("#setup")).to_contain_text("Model: fake-vl")
        page.set_input_files("#file", meme)

        expect(page.locator(".step")).to_have_count(4)
        expect(page.locator("#answer")).to_be_hidden()
        picture, box = (page.locator(f"#picture {part}").bounding_box() for part in ("img", ".box"))
        wanted = {"x": picture["x"] + 80, "y": picture["y"], "width": 80, "height": 60}
        assert box == pytest.approx(wanted, abs=1)
        assert page.locator(".hit img").first.evaluate("image => image.naturalWidth") == 160
        may_answer.set()

        expect(page.locator(".explanation")).to_have_text(f"It mocks dots [1]. {MARKUP}")
        assert page.get_attribute(".sources a", "href") == "https://d.example/"
        for place in (".point", "h3:has-text('Translation') + *", ".sources blockquote"):
            assert MARKUP in page.inner_text(place)
        page.click("#show-guides")
        for place in (".query:has-text('marked')", ".hit b", ".hit summary", ".entity", "dialog"):
            assert MARKUP in page.inner_text(place)
        assert markup_is_inert(page)
        assert page.evaluate("link('a', 'javascript:ran=1').tagName") == "SPAN"
        page.keyboard.press("Escape")
        page.set_viewport_size(PHONE)
        assert fits_the_window(page)
        assert all(url.startswith((server.url, "data:")) for url in page.urls)


def test_the_keyboard_alone_gets_from_the_token_to_an_answer(meme):
    with served(["It mocks dots."], token=TOKEN) as server, browser(viewport=PHONE) as page:
        page.on("filechooser", lambda chooser: chooser.set_files(meme))
        page.goto(server.url)
        expect(page.locator("#token")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.locator("#wrong")).to_be_visible()
        assert [url for url in page.urls if "/api/" in url] == [f"{server.url}/api/info"] * 2
        page.keyboard.type(f"{TOKEN}\n")
        expect(page.locator("#drop")).to_be_focused()
        page.keyboard.press("Enter")

        expect(page.locator("#answer")).to_be_focused()
        expect(page.locator("#answer")).to_contain_text("No source backs this answer")
        assert not any(TOKEN in url for url in page.urls)


def test_pasting_stopping_dropping_and_a_bad_file(meme):
    released = threading.Event()
    script = [lambda chat: released.wait(60) and CROP, "The second answer."]

    with served(script, concurrency=1) as server, browser() as page:
        held = []
        page.route("**/api/guides", lambda route: held.append(route))
        page.goto(server.url)
        eventually(lambda: page.title() and held)  # Routes are handled only during a page's call.
        page.evaluate(GIVE, ["drop", list(b"not a picture")])
        expect(page.locator("#error")).to_contain_text("is not a picture that can be read")
        # The message outlasts the rest of the page's loading.
        held.pop().continue_()
        expect(page.locator("#setup")).to_be_visible()
        expect(page.locator("#error")).to_be_visible()

        page.evaluate(GIVE, ["paste", list(meme.read_bytes())])
        eventually(lambda: server.chats)
        page.click("text=Stop")
        expect(page.locator("#status")).to_have_text("Stopped.")

        # The only turn was the stopped request's, whose model call is still unanswered.
        page.select_option("#method", "direct")
        page.fill("#lang", "German")
        page.evaluate(GIVE, ["drop", list(meme.read_bytes())])
        expect(page.locator(".explanation")).to_have_text("The second answer.")
        expect(page.locator("#error")).to_be_hidden()
        released.set()

    assert (server.chats[1].tools, "Answer in German" in server.chats[1].text) == ([], True)


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_conversation_from_a_slow_start_to_a_cleared_history(
    tmp_path, meme, quick_embedders, viewport, monkeypatch
):
    monkeypatch.setenv("MEMEAGENT_SEARCH_FIRST", "false")  # So that no step ends the slow start.
    entry = {"id": "dots", "title": "Dots", "text": "Dots mean waiting.", "image": meme.name}
    (tmp_path / "rows.jsonl").write_text(json.dumps(entry | {"url": "https://d.example/"}))
    run("library", "add", "rows.jsonl")
    may_search = threading.Event()
    text = "It **mocks** dots [dots].\n\n- one\n- [two](https://evil.example/)"
    script = [
        lambda chat: may_search.wait(60) and calls(("image_search", {})),
        {"explanation": text, "sources": [{"id": "dots", "quote": "mean waiting"}]},
        {"explanation": "They are round [dots].", "sources": ["dots"]},
    ]
    options = {"viewport": viewport, "permissions": ["clipboard-read", "clipboard-write"]}

    with served(script) as server, browser(**options) as page:
        page.goto(server.url)
        expect(page.locator("#method option").first).to_have_text("Research it (best)")
        page.fill("#context", "From my boss.")
        page.set_input_files("#file", meme)
        expect(page.locator("#status")).to_contain_text("loads its models")
        expect(page.locator("#status")).to_be_in_viewport()
        page.press("#lang", "Enter")
        page.dblclick("#again")
        expect(page.locator("#elapsed")).not_to_have_text("0 s")
        may_search.set()

        expect(page.locator(".explanation strong")).to_have_text("mocks")
        assert page.locator(".explanation li").all_inner_texts() == ["one", "two"]
        assert not page.locator("a[href*=evil]").count() and len(server.chats) == 2
        page.click(".explanation sup a")
        source = page.locator(".sources .hit")
        expect(source).to_be_focused()
        assert "A copy" in source.inner_text() and "Dots mean waiting." in source.inner_text()
        assert (source.locator("svg").count(), source.locator("img").count()) == (1, 1)
        page.click("button.copy")
        expect(page.locator("button.copy")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()").endswith(
            "[1] Dots https://d.example/ “mean waiting”"
        )

        page.evaluate(GIVE, ["drop", list(b"not a picture")])
        expect(page.locator("#error")).to_be_visible()
        expect(page.locator("#answer")).to_contain_text("mocks")
        page.reload()
        page.fill("#question", "Why dots?")
        page.press("#question", "Enter")
        expect(page.locator("#answer")).to_contain_text("They are round [1].")
        assert "mocks" in page.inner_text("#earlier") and page.locator("#answer .hit img").count()
        assert all(said in server.chats[2].text for said in ("From my boss.", "Dots mean waiting."))
        assert fits_the_window(page)

        page.click("#show-history")
        expect(page.locator("#kept li")).to_have_count(1)
        page.once("dialog", lambda question: question.accept())
        page.click("#clear")
        expect(page.locator("#welcome")).to_be_visible()
        page.wait_for_load_state()  # Clearing loads the page again, and its scripts come last.
        assert page.evaluate("conversations()") == []


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_pasted_link_an_animation_an_outage_and_the_background(tmp_path, viewport, monkeypatch):
    monkeypatch.setattr("tooling.vision.ocr.available", lambda: False)
    first, second = (Image.new("RGB", (80, 80), colour) for colour in ("red", "blue"))
    first.save(tmp_path / "a.gif", save_all=True, append_images=[second])
    replies = {"Knowledge": {"statements": ["Rot ist **warm**."]}, "rollout": "Es blinkt."}
    down = [True]

    with (
        serve(lambda request: Reply((tmp_path / "a.gif").read_bytes())) as site,
        served(lambda chat: error(503, "upstream") if down else replies[chat.kind]) as server,
        browser(viewport=viewport) as page,
    ):
        page.goto(server.url)
        expect(page.locator("#setup")).to_be_visible()
        page.evaluate(GIVE, ["paste", f"{site.url}/a.gif"])
        expect(page.locator("#error")).to_contain_text("not a public address")
        assert not site.requests

        as_if_public = Fetcher(allowed=lambda address: address.is_loopback)
        monkeypatch.setattr(Fetcher, "fetch", as_if_public.fetch)
        page.evaluate(GIVE, ["paste", f"{site.url}/a.gif"])
        expect(page.locator("#notice")).to_contain_text("a sheet of 2 of its frames")
        expect(page.locator("#error p")).to_contain_text("try again in a minute")
        assert "503" not in page.inner_text("#error")

        down.clear()
        page.select_option("#method", "background")
        page.fill("#lang", "German")
        page.click("#again")
        expect(page.locator(".background strong")).to_have_text("warm")
        assert "Write in German." in server.chats[-2].text
