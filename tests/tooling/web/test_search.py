import asyncio
import json
import logging
import os
import random
import threading

import httpx
import pytest
from PIL import Image
from pydantic import SecretStr

from tests.fakes import serpapi, tavily
from tests.fakes.http import Reply
from tests.fakes.serpapi import fake_serpapi
from tests.fakes.tavily import fake_tavily
from tooling.accounts import Account
from tooling.web import health
from tooling.web.cache import Cache
from tooling.web.search import Web
from tooling.web.urls import Domains
from tracebuilder.runtime.errors import SetupError

NOW = {"Retry-After": "0"}
FAKES = {"tavily": fake_tavily, "serpapi": fake_serpapi}


def web(servers, *, cache_dir=None, cache_hours=168, upload_images=False, **more):
    """`servers` maps each provider to its fake, if it has one."""
    keys = {
        "tavily": more.get("tavily_key", tavily.KEY),
        "serpapi": more.get("serpapi_key", serpapi.KEY),
    }
    accounts = {
        name: Account(keys[name] and SecretStr(keys[name]), server.url)
        for name, server in servers.items()
        if server
    }
    domains = Domains(more.get("allow_domains", ()), more.get("block_domains", ()))
    cache = Cache(cache_dir, cache_hours) if cache_dir and cache_hours else None
    return Web(list(servers), accounts, domains, cache=cache, upload_images=upload_images)


def pages(*urls):
    return [{"title": "A page", "url": url, "content": "Words."} for url in urls]


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.fixture
def engine(monkeypatch):
    """Stands in for the scrapers under the real DDGS class."""
    real = pytest.importorskip("ddgs.ddgs")

    class Engine:
        name = provider = "fake"
        results = ()
        queries = ()

        def search(self, query, **options):
            self.queries += (query,)
            if isinstance(self.results, Exception):
                raise self.results
            return list(self.results)

    fake = Engine()
    monkeypatch.setattr(real.DDGS, "_get_engines", lambda *args: [fake])
    return fake


@pytest.mark.parametrize("provider", FAKES)
@pytest.mark.parametrize("key", [None, " ", "two canary123", "canary123…"])
def test_a_provider_without_a_usable_key_is_refused_at_once(provider, key):
    with pytest.raises(SetupError, match=f"{provider.upper()}_API_KEY") as caught:
        Web([provider], {provider: Account(key and SecretStr(key))}, Domains((), ()))
    assert "canary123" not in str(caught.value)


def test_ddgs_without_its_extra_names_the_install_command(monkeypatch):
    monkeypatch.setattr("tooling.hub.find_spec", lambda module: None)
    with pytest.raises(SetupError, match=r"pip install .*ddgs"):
        web({"ddgs": None})


async def test_a_key_alone_turns_no_provider_on():
    off = Web([], {"serpapi": Account(SecretStr(serpapi.KEY))}, Domains((), ()), upload_images=True)

    assert not off.can_search_pictures
    assert await off.search_words("doge") == ([], [])


async def test_tavily_gives_passages_and_pictures_in_both_forms():
    images = [
        "https://cdn.example/1.jpg",
        {"url": "https://cdn.example/2.jpg", "description": "A dog"},
    ]
    with fake_tavily(images=images) as server:
        [passage] = (await web({"tavily": server}).search_words("tram", limit=50)).hits
        pictures = (await web({"tavily": server}).search_words("dog", pictures=True)).hits

    assert (passage.title, passage.origin, passage.picture_url) == (
        "Trolley problem",
        "tavily",
        None,
    )
    assert passage.id.startswith("web-") and "runaway tram" in passage.text
    assert [(hit.title, hit.picture_url) for hit in pictures] == [
        ("cdn.example", "https://cdn.example/1.jpg"),
        ("A dog", "https://cdn.example/2.jpg"),
    ]


async def test_serpapi_gives_passages_and_pictures():
    with fake_serpapi() as server:
        [passage] = (await web({"serpapi": server}).search_words("狗 & q=#")).hits
        [picture] = (await web({"serpapi": server}).search_words("doge", pictures=True)).hits

    assert server.requests[0].query["q"] == "狗 & q=#"
    assert (passage.url, passage.text) == ("https://memes.example/doge", "A Shiba Inu.")
    assert picture.picture_url == "https://cdn.example/small.jpg"


async def test_serpapi_finding_nothing_is_no_failure():
    with fake_serpapi([]) as server:
        assert await web({"serpapi": server}).search_words("zzzz") == ([], [])


async def test_lens_uploads_within_the_size_limit_and_only_once(tmp_path):
    noise = Image.frombytes("RGB", (1024, 1024), random.Random(0).randbytes(3 * 1024**2))
    with fake_serpapi() as server:
        lens = web({"serpapi": server}, upload_images=True, cache_dir=tmp_path)
        found = await lens.search_picture(noise, similar=True)
        assert await lens.search_picture(noise, similar=True) == found

    assert [hit.title for hit in found.hits] == ["Doge photo"]
    assert [request.path for request in server.requests] == ["/image", *["/search.json"] * 2]


async def test_lens_marks_copies_and_look_alikes_and_asks_only_for_what_is_wanted():
    shoe = {"title": "The shoe", "link": "https://shop.example/shoe"}
    laces = {"title": "Laces", "link": "https://shop.example/laces"}
    with fake_serpapi(pictures=[laces, shoe], copies=[shoe]) as server:
        lens, picture = web({"serpapi": server}, upload_images=True), Image.new("RGB", (64, 64))
        copies = await lens.search_picture(picture)
        both = await lens.search_picture(picture, similar=True)

    assert [(hit.title, hit.match) for hit in copies.hits] == [("The shoe", "copy")]
    assert [(hit.title, hit.match) for hit in both.hits] == [
        ("The shoe", "copy"),
        ("Laces", "similar"),
    ]
    asked = [request.query["type"] for request in server.requests if request.method == "GET"]
    assert asked == ["exact_matches", "exact_matches", "visual_matches"]


async def test_no_picture_leaves_the_machine_unasked():
    with fake_serpapi() as server:
        private = web({"serpapi": server})
        found = await private.search_picture(Image.new("RGB", (64, 64)))

    assert not private.can_search_pictures and not found.hits and not server.requests


async def test_ddgs_gives_passages_and_pictures(engine):
    from ddgs.results import ImagesResult, TextResult

    keyless = web({"ddgs": None}, allow_domains=("memes.example",))
    engine.results = [TextResult("Doge", "https://memes.example/doge", "A Shiba Inu.")]
    [passage] = (await keyless.search_words("doge")).hits
    engine.results = [
        ImagesResult("Doge", "https://cdn.example/1.jpg", url="https://memes.example/1")
    ]
    [picture] = (await keyless.search_words("doge", pictures=True)).hits

    assert engine.queries[0] == "doge site:memes.example"
    assert (passage.text, passage.origin) == ("A Shiba Inu.", "ddgs")
    assert (picture.url, picture.picture_url) == (
        "https://memes.example/1",
        "https://cdn.example/1.jpg",
    )


@pytest.mark.parametrize(
    ("results", "outage"),
    [([], ""), (OSError("timed out"), "in time"), (OSError("refused"), "an error")],
)
async def test_ddgs_finding_nothing_is_no_outage_and_nothing_is_cached(
    engine, tmp_path, results, outage
):
    engine.results, keyless = results, web({"ddgs": None}, cache_dir=tmp_path)
    found = [await keyless.search_words(f"doge {number}") for number in range(3 if outage else 5)][
        -1
    ]

    assert outage in found.outage and bool(found.outage) == bool(outage)
    assert not list(tmp_path.glob("*.json"))


@pytest.mark.parametrize(("unit", "ending"), [("transcribed words ", "words"), ("梨", "梨")])
async def test_a_long_query_is_shortened_and_the_model_is_told(unit, ending):
    with fake_tavily() as server:
        found = await web({"tavily": server}).search_words(unit * 650)

    assert server.requests[0].json["query"].endswith(ending)
    assert found.hits and "shortened" in found.notes[0]


async def test_an_empty_query_is_not_sent():
    with fake_tavily() as server:
        found = await web({"tavily": server}).search_words(" \n\x00")

    assert "empty" in found.notes[0] and not server.requests


async def test_providers_run_side_by_side_and_a_page_that_both_found_comes_once_and_first():
    both_asked = threading.Barrier(2, timeout=10)

    def together(body):
        both_asked.wait()
        yield json.dumps(body).encode()

    results = pages("https://a.example/", "http://WWW.memes.example/doge/?utm_source=x#top")
    with (
        fake_tavily(failures=[Reply(together({"results": results}))]) as one,
        fake_serpapi(failures=[Reply(together({"organic_results": serpapi.PAGES}))]) as two,
    ):
        found = await web({"tavily": one, "serpapi": two}).search_words("doge")

    assert [hit.url for hit in found.hits] == ["https://memes.example/doge", "https://a.example/"]


async def test_results_become_bounded_plain_text_with_web_links_only():
    text = "<script>x()</script>Fish &amp; <b>chip</b>s\x1b\u202e\ud800 " + "word " * 900
    odd = pages("javascript:alert(1)", "https://good.example\\@bad.example/", None, 7)
    with fake_tavily(
        [*odd, "?", {"url": "https://a.example/", "title": 5, "content": text}]
    ) as server:
        [hit] = (await web({"tavily": server}).search_words("fish", limit=10)).hits

    assert hit.title == "a.example"
    assert hit.text.startswith("Fish & chips word") and len(hit.text) <= 1000


@pytest.mark.parametrize(
    ("provider", "reply", "remedy"),
    [
        ("tavily", tavily.refusal(401, "Bad key"), "TAVILY_API_KEY"),
        ("tavily", tavily.refusal(432, "Plan limit"), "credit"),
        ("serpapi", Reply({"error": "Invalid API key."}, 401), "SERPAPI_API_KEY"),
        ("serpapi", Reply({"error": "Your account has run out of searches."}, 429), "credit"),
    ],
)
async def test_a_permanent_failure_warns_once_and_is_not_tried_again(
    provider, reply, remedy, caplog
):
    with FAKES[provider](failures=[reply]) as server:
        search = web({provider: server})
        answers = [await search.search_words(query) for query in ("one", "two")]

    assert len(server.requests) == 1
    assert all(provider in found.notes[0] for found in answers)
    [warning] = warnings(caplog)
    assert remedy in warning


@pytest.mark.parametrize("provider", FAKES)
@pytest.mark.parametrize("status", [429, 503])
async def test_a_busy_provider_is_asked_once_more(provider, status):
    with FAKES[provider](failures=[Reply({"error": "Hourly limit"}, status, NOW)]) as server:
        found = await web({provider: server}).search_words("doge")

    assert found.hits and not found.notes


@pytest.mark.parametrize("provider", FAKES)
@pytest.mark.parametrize(
    "reply",
    [None, Reply("<html>"), Reply([1]), Reply(status=400), Reply("", 429, {"Retry-After": "60"})],
)
async def test_a_failure_costs_that_result_and_is_not_cached(provider, reply, tmp_path):
    [other] = FAKES.keys() - {provider}
    with FAKES[provider](failures=[reply]) as broken, FAKES[other]() as working:
        search = web({provider: broken, other: working}, cache_dir=tmp_path)
        first, second = [await search.search_words("doge") for _ in range(2)]

    assert [hit.origin for hit in first.hits] == [other] and provider in first.notes[0]
    assert len(second.hits) == 2 and not second.notes


async def test_a_provider_that_hangs_times_out_and_is_then_rested(monkeypatch, caplog):
    calls = []

    async def hang(*args, **options):
        calls.append(args)
        await asyncio.Event().wait()

    monkeypatch.setattr(health, "TIMEOUT", 0.01)
    monkeypatch.setattr("tooling.web.providers.tavily.Tavily.search", hang)
    with fake_tavily() as server:
        search = web({"tavily": server})
        notes = [(await search.search_words("doge")).notes[0] for _ in range(5)]

    assert "in time" in notes[0] and "keeps failing" in notes[-1]
    assert (len(calls), len(warnings(caplog))) == (3, 1)


async def test_the_key_reaches_no_result_log_or_cache(monkeypatch, tmp_path, caplog):
    async def quote_the_url(self, request):
        raise httpx.ConnectError(f"cannot reach {request.url}")

    caplog.set_level(logging.DEBUG)
    echo = f"https://serpapi.example/search?api_key={serpapi.KEY}"
    echoing = [{"title": echo, "link": "https://a.example/", "snippet": echo}, {"link": echo}]
    with fake_serpapi(echoing, failures=[Reply({"error": echo}, 400)]) as server:
        search = web({"serpapi": server}, cache_dir=tmp_path)
        answers = [await search.search_words(query) for query in ("refused", "echoed")]
        monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", quote_the_url)
        answers.append(await search.search_words("unreachable"))

    [cached] = [path.read_text(encoding="utf-8") for path in tmp_path.glob("*.json")]
    assert [len(found.hits) for found in answers] == [0, 1, 0] and "HTTP Request" in caplog.text
    assert serpapi.KEY not in repr(answers) + caplog.text + cached


async def test_the_same_search_at_the_same_time_is_paid_for_once():
    with fake_tavily() as server:
        search = web({"tavily": server})
        abandoned, *kept = [asyncio.create_task(search.search_words("tram")) for _ in range(8)]
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        abandoned.cancel()
        answers = await asyncio.gather(*kept)
        await search.aclose()

    assert len(server.requests) == 1 and all(found.hits for found in answers)


@pytest.mark.parametrize(
    ("spoil", "requests"),
    [
        (lambda path: None, 1),
        (lambda path: os.utime(path, (0, 0)), 2),
        (lambda path: path.write_bytes(b'{"format": 1, "hi\xff'), 2),
        (lambda path: path.write_bytes(b'{"format": 2, "hits": []}'), 2),
    ],
    ids=["fresh", "expired", "damaged", "newer"],
)
async def test_a_later_run_uses_only_a_sound_cache_entry(tmp_path, spoil, requests):
    with fake_tavily() as server:
        first = await web({"tavily": server}, cache_dir=tmp_path).search_words("tram")
        spoil(*tmp_path.glob("*.json"))
        assert await web({"tavily": server}, cache_dir=tmp_path).search_words("tram") == first

    assert len(server.requests) == requests


async def test_expired_searches_are_deleted_and_other_files_are_not(tmp_path):
    stale, other = tmp_path / f"search-{'0' * 32}.json", tmp_path / "notes.json"
    for path in (stale, other):
        path.touch()
        os.utime(path, (0, 0))
    with fake_tavily() as server:
        await web({"tavily": server}, cache_dir=tmp_path).search_words("tram")

    assert other.exists() and not stale.exists()


async def test_a_cache_that_cannot_be_written_costs_only_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    with fake_tavily() as server:
        found = await web({"tavily": server}, cache_dir=tmp_path / "file").search_words("tram")

    assert found.hits and "cannot be written" in warnings(caplog)[0]


async def test_domain_lists_cover_subdomains_case_and_international_names():
    kept = ["https://en.wiki.example/a", "https://xn--bcher-kva.example/"]
    dropped = [
        "https://ADS.wiki.example./",
        "https://notwiki.example/",
        "https://wiki.example.org/",
    ]
    with fake_tavily(pages(*dropped, *kept)) as server:
        found = await web(
            {"tavily": server},
            allow_domains=("https://Wiki.example/", "Bücher.example"),
            block_domains=("*.ads.wiki.example", *(f"site{n}.example" for n in range(200))),
        ).search_words("tram")

    assert [hit.url for hit in found.hits] == kept
    assert server.requests[0].json["include_domains"] == ["wiki.example", "xn--bcher-kva.example"]


async def test_a_picture_on_a_blocked_domain_is_dropped():
    with fake_serpapi() as server:
        search = web({"serpapi": server}, block_domains=("cdn.example",))
        assert await search.search_words("doge", pictures=True) == ([], [])


@pytest.mark.parametrize("entry", ["", "a.example/memes", "a.example, b.example"])
def test_a_malformed_domain_is_refused(entry):
    with pytest.raises(SetupError, match="block_domains"):
        Domains((), [entry])
