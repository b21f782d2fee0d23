import asyncio
import socket
from types import SimpleNamespace

import pytest

from memeagent.search import open_sources
from memeagent.settings import load_settings
from tests.fakes.commands import run
from tests.fakes.http import Reply, serve
from tests.fakes.models import calls, fake_models
from tests.fakes.wiki import LICENCE, Page, fake_wiki
from tests.tooling.web.test_wiki_markup import REX, REX_HTML
from tooling.tools import text_search
from tooling.tools.context import ToolContext
from tooling.web.wiki.client import Wiki
from tracebuilder.runtime.errors import SearchError


@pytest.fixture
def pages(meme):
    extract = "Rex is a dog who bakes.\n\n== Story ==\nHe wins a prize."
    rex = Page("Rex", REX, extract, pictures={"Rex front.png": meme.read_bytes()}, html=REX_HTML)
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
        (Reply("", 429, {"Retry-After": "600"}), "MEMEAGENT_WIKI_CONTACT"),
    ],
)
async def test_a_wiki_that_will_not_answer_is_an_outage_with_a_remedy(pages, reply, cause):
    with fake_wiki(pages, before=lambda request: reply) as wiki:
        _, found = await text_search.run(context(web=[wiki.url]), "Rex")

    assert cause in found["outage"] and len(wiki.requests) <= 3


async def test_a_wiki_that_is_closed_to_programs_is_not_blamed_on_the_contact(pages):
    with fake_wiki(pages, before=lambda request: Reply("", 403)) as wiki:
        _, found = await text_search.run(context(web=[wiki.url]), "Rex")

    assert "XML export" in found["outage"] and "CONTACT" not in found["outage"]


@pytest.fixture
def clock(monkeypatch):
    """The time by which requests are paced. It passes only while one waits for its turn."""
    clock = SimpleNamespace(now=0.0)

    async def sleep(seconds):
        end = clock.now + seconds
        await asyncio.sleep(0)
        clock.now = max(clock.now, end)

    monkeypatch.setattr("tooling.web.wiki.pacing._paces", {})
    monkeypatch.setattr("tooling.web.wiki.pacing.asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(
        "tooling.web.wiki.pacing.time", SimpleNamespace(monotonic=lambda: clock.now)
    )
    return clock


def use_proxy(monkeypatch, url):
    monkeypatch.setenv("http_proxy", url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


async def test_requests_to_one_host_are_spaced(pages, clock, monkeypatch):
    monkeypatch.setattr("tooling.web.wiki.client.PAUSE", 100)
    times = []

    with fake_wiki(pages, before=lambda request: times.append(clock.now)) as wiki:
        await text_search.run(context(web=[f"{wiki.url}/w/api.php"]), "Rex")

    assert times == [0, 100]


@pytest.mark.parametrize("contact", ["", "me@site.example"])
async def test_wikimedia_is_asked_ten_times_a_minute_without_a_contact(
    pages, clock, monkeypatch, caplog, contact
):
    times = []
    with fake_wiki(pages, before=lambda request: times.append(clock.now)) as wiki:
        use_proxy(monkeypatch, wiki.url)  # The fake answers in Wikipedia's place.
        url = "http://{language}.wikipedia.org"
        tools = context(web=["wikipedia"], wikipedia_url=url, wiki_contact=contact)
        queries = [f"Rex {word} {n}" for n in range(6) for word in ("dog", "是谁")]
        found = [(await text_search.run(tools, query))[1] for query in queries]

    assert all(one["hits"] for one in found) and len(times) == 2 + len(queries)
    assert sum(time < 60 for time in times) == (len(times) if contact else 10)
    assert caplog.text.count("MEMEAGENT_WIKI_CONTACT") == (0 if contact else 1)


async def test_retry_after_holds_every_search_of_the_host_and_loses_none(pages, clock):
    times, throttled = [], [Reply("", 429, {"Retry-After": "45"})]

    def before(request):
        times.append(clock.now)
        return throttled and throttled.pop()

    with fake_wiki(pages, before=before) as wiki:
        tools = context(web=[f"{wiki.url}/w/api.php"])
        found = await asyncio.gather(*(text_search.run(tools, f"Rex {n}") for n in range(4)))

    assert all(one["hits"] for _, one in found) and times == [0, *[45] * 5]


async def test_a_host_that_asks_for_a_long_rest_is_not_asked_by_any_client(pages, clock):
    with fake_wiki(pages, before=lambda _: Reply("", 429, {"Retry-After": "600"})) as wiki:
        await text_search.run(context(web=[wiki.url]), "Rex")
        _, found = await text_search.run(context(web=[wiki.url]), "Tom")

    assert "left alone for 600" in found["outage"] and len(wiki.requests) == 1


@pytest.mark.parametrize("code", ["cirrussearch-too-busy-error", "internal_api_error_DBQueryError"])
@pytest.mark.parametrize("failures", [1, 2])
async def test_a_failed_search_is_tried_again_and_never_cached_as_empty(pages, code, failures):
    errors = [Reply({"error": {"code": code}})] * failures

    def before(request):
        return "gsrsearch" in request.query and errors and errors.pop()

    with fake_wiki(pages, before=before) as wiki:
        _, first = await text_search.run(context(web=[wiki.url]), "bakes")
        _, second = await text_search.run(context(web=[wiki.url]), "bakes")

    assert first["hits"] if failures == 1 else first["outage"]
    assert second["hits"][0]["title"] == "Rex"


async def test_pictures_on_another_public_host_go_through_the_users_proxy(monkeypatch):
    resolve = socket.getaddrinfo

    def only_local_names(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1", "inner.example"):
            raise socket.gaierror
        return resolve("127.0.0.1", *args, **kwargs)

    def proxy(request):
        moved = request.path == "/moved.png"
        return Reply("", 302, {"Location": "http://inner.example/"}) if moved else Reply(b"picture")

    monkeypatch.setattr(socket, "getaddrinfo", only_local_names)
    with serve(proxy) as server:
        use_proxy(monkeypatch, server.url)
        wiki = Wiki("http://cast.example")
        assert await wiki.download("http://static.example/a.png") == b"picture"
        for url in ("inner.example/a.png", "intranet/a.png", "static.example/moved.png"):
            with pytest.raises(SearchError, match="not a public address"):
                await wiki.download(f"http://{url}")

    assert [request.headers["Host"] for request in server.requests] == ["static.example"] * 2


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
