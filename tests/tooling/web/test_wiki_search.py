import asyncio
import socket

import pytest

from memeagent.search import open_sources
from memeagent.settings import load_settings
from tests.fakes.commands import run
from tests.fakes.http import Reply
from tests.fakes.models import calls, fake_models
from tests.fakes.wiki import LICENCE, Page, fake_wiki
from tests.tooling.web.test_wiki_markup import REX
from tooling.tools import text_search
from tooling.tools.context import ToolContext


@pytest.fixture
def pages(meme):
    extract = "Rex is a dog who bakes.\n\n== Story ==\nHe wins a prize."
    rex = Page("Rex", REX, extract, pictures={"Rex front.png": meme.read_bytes()})
    return [rex, Page("Rexford", "Rex was born here.", "Rex was born here.")]


def context(**settings):
    return ToolContext(None, open_sources(load_settings(**settings)))


@pytest.mark.parametrize("kind", ["wikipedia", "fandom", "moegirl"])
async def test_each_kind_of_wiki_gives_passages_pictures_and_whole_pages(pages, kind):
    with fake_wiki(pages, kind) as wiki:
        tools = context(web=[f"{wiki.home}/wiki/Main_Page"])
        _, found = await text_search.run(tools, "Rex")
        _, pictured = await text_search.run(tools, "Rex", pictures=True)
        whole, _ = await text_search.run(tools, id=found["hits"][0]["id"])
        nothing, _ = await text_search.run(tools, "Unknown " * 45)

    first, second = found["hits"]
    assert (first["url"], first["licence"], second["title"]) == (
        f"{wiki.url}/wiki/Rex",
        LICENCE,
        "Rexford",
    )
    assert "is a dog who bakes" in first["text"] and len(pictured["pictures"]) == 1
    assert "Story: He wins a prize." in whole and ("Likes: Bones" in whole) == (kind != "moegirl")
    assert nothing == "No results."


def test_wikipedia_is_asked_in_the_memes_language_and_credited(pages, meme, monkeypatch):
    def by_language(request):
        request.language, _, path = request.path[1:].partition("/")
        request.path = f"/{path}"

    script = [calls(("text_search", {"query": "Rex 是谁"})), "He bakes."]
    with fake_wiki(pages, before=by_language) as wiki, fake_models(script) as models:
        monkeypatch.setenv("MEMEAGENT_WIKIPEDIA_URL", f"{wiki.url}/{{language}}/w/api.php")
        monkeypatch.setenv("MEMEAGENT_WIKI_CONTACT", "me@site.example")
        ran = run("explain", meme, "--web", "wikipedia", "--base-url", models.base_url)
        run("explain", meme, "--web", "wikipedia", "--offline", "--base-url", models.base_url)

    assert [request.language for request in wiki.requests] == ["zh", "zh"]
    assert wiki.requests[0].headers["User-Agent"].endswith("(me@site.example)")
    assert "(wikipedia)" in ran.out and f"/wiki/Rex ({LICENCE})" in ran.out


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply("<html>Just a moment</html>"), "api.php"),
        (Reply("", 429, {"Retry-After": "60"}), "MEMEAGENT_WIKI_CONTACT"),
    ],
)
async def test_a_wiki_that_will_not_answer_is_an_outage_with_a_remedy(pages, reply, cause):
    with fake_wiki(pages, before=lambda request: reply) as wiki:
        _, found = await text_search.run(context(web=[wiki.url]), "Rex")

    assert cause in found["outage"] and len(wiki.requests) <= 3


async def test_requests_to_one_host_are_spaced(pages, monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr("tooling.web.wiki.client.PAUSE", 100)
    # The wiki gets a name of its own, since later tests of the same host would wait their turn.
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))

    with fake_wiki(pages) as wiki:
        address = wiki.url.replace("127.0.0.1", "spaced.localhost")
        await text_search.run(context(web=[f"{address}/w/api.php"]), "Rex")

    assert len(wiki.requests) == 2 and max(waits) > 50


@pytest.mark.parametrize(
    ("web", "upload", "warned"),
    [
        (["wikipedia"], True, True),
        (["wikipedia", "serpapi"], True, False),
        (["wikipedia"], False, False),
    ],
)
def test_naming_a_wiki_does_not_turn_reverse_image_search_off_in_silence(
    web, upload, warned, caplog
):
    open_sources(load_settings(web=web, upload_images=upload, serpapi_api_key="a-key"))

    assert ("add --web serpapi" in caplog.text) == warned
