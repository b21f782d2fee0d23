"""The guard is tested on a transport that sends nothing, and the caps on a loopback server."""

import gzip
import itertools
import logging
import socket
import time
import traceback
import tracemalloc

import httpx
import pytest

from tests.fakes.http import Reply, serve
from tooling.web.fetch import Fetcher, fetch_own
from tracebuilder.runtime.errors import SearchError

PUBLIC = "93.184.216.34"


def unplugged(names, answer=lambda request: httpx.Response(200, content=b"picture")):
    """A fetcher with no network behind it, and the requests that it would have sent."""
    sent = []

    async def resolve(host):
        if host not in names:
            raise socket.gaierror("unknown name")
        return names[host]() if callable(names[host]) else names[host]

    def record(request):
        sent.append(request)
        return answer(request)

    return Fetcher(resolve, transport=httpx.MockTransport(record)), sent


async def from_loopback(reply, **caps):
    async def resolve(host):
        return ["127.0.0.1"]

    fetcher = Fetcher(resolve, allowed=lambda address: address.is_loopback)
    with serve(lambda request: reply) as server:
        return await fetcher.fetch(f"http://memes.example:{server.port}/a.png", **caps)


async def test_connects_to_the_checked_address_under_the_original_name():
    answers = iter([[PUBLIC], ["10.0.0.1"]])
    fetcher, sent = unplugged({"xn--bcher-kva.example": lambda: next(answers)})

    assert await fetcher.fetch("https://Bücher.example:8443/a.png?x=1") == b"picture"
    assert [str(request.url) for request in sent] == [f"https://{PUBLIC}:8443/a.png?x=1"]
    assert sent[0].headers["Host"] == "xn--bcher-kva.example:8443"
    assert sent[0].extensions["sni_hostname"] == "xn--bcher-kva.example"


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1"),
        *("0.0.0.0", "224.0.0.1", "192.0.0.100", "::1", "::", "fe80::1", "fd00::1", "fec0::1"),
        *("ff0e::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::"),
    ],
)
async def test_an_address_that_is_not_public_is_refused_however_it_is_reached(address):
    fetcher, sent = unplugged({"inner.example": [address], "mixed.example": [PUBLIC, address]})

    for host in ("inner.example", "mixed.example", f"[{address}]" if ":" in address else address):
        with pytest.raises(SearchError, match="not a public address"):
            await fetcher.fetch(f"http://{host}/")
    assert not sent


@pytest.mark.parametrize(
    "url",
    [
        *("file:///a.png", "ftp://a.example/a", "data:image/png;base64,AA", "//a.example", ""),
        *("http://", "http://[", "http://a.example:99999/", "http://me:pw@a.example/"),
        *("http://xn--/", "http://unknown.example/", "http://a.example/\ud800"),
    ],
)
async def test_an_unusable_url_is_a_search_error(url):
    fetcher, sent = unplugged({"a.example": [PUBLIC]})

    with pytest.raises(SearchError):
        await fetcher.fetch(url)
    assert not sent


@pytest.mark.parametrize("target", ["http://inner.example/", "//10.0.0.1/", "file:///a.png"])
async def test_every_redirect_is_checked(target):
    fetcher, sent = unplugged(
        {"a.example": [PUBLIC], "inner.example": ["10.0.0.1"]},
        lambda request: httpx.Response(302, headers={"Location": target}),
    )

    with pytest.raises(SearchError, match=r"not a public|not http"):
        await fetcher.fetch("http://a.example/")
    assert len(sent) == 1


async def test_relative_redirects_keep_the_name_and_do_not_go_on_for_ever():
    fetcher, sent = unplugged(
        {"a.example": [PUBLIC]}, lambda request: httpx.Response(301, headers={"Location": "/b"})
    )

    with pytest.raises(SearchError, match="more than 5 times"):
        await fetcher.fetch("http://a.example/")
    assert [request.headers["Host"] for request in sent] == ["a.example"] * 6


async def test_the_next_address_is_tried_when_one_is_unreachable():
    def only_ipv4(request):
        if request.url.host != PUBLIC:
            raise httpx.ConnectError("no route")
        return httpx.Response(200, content=b"picture")

    fetcher, _ = unplugged({"a.example": ["2606:2800::1", PUBLIC]}, only_ipv4)

    assert await fetcher.fetch("http://a.example/") == b"picture"


async def test_a_compressed_body_of_exactly_the_cap_is_returned_without_a_proxy(monkeypatch):
    reply = Reply(gzip.compress(b"a" * 500), headers={"Content-Encoding": "gzip"})

    with serve(lambda request: Reply(b"proxied")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert await from_loopback(reply, max_bytes=500) == b"a" * 500


@pytest.mark.parametrize(
    "body", [b"a" * 1001, itertools.repeat(b"a" * 100)], ids=["sized", "endless"]
)
async def test_a_large_body_is_refused(body):
    with pytest.raises(SearchError, match="limit of 1,000 bytes"):
        await from_loopback(Reply(body), max_bytes=1000)


async def test_a_compression_bomb_is_refused_without_being_inflated():
    reply = Reply(gzip.compress(bytes(40_000_000)), headers={"Content-Encoding": "gzip"})
    tracemalloc.start()
    try:
        with pytest.raises(SearchError, match="over the limit"):
            await from_loopback(reply, max_bytes=100_000)
        assert tracemalloc.get_traced_memory()[1] < 15_000_000
    finally:
        tracemalloc.stop()


async def test_a_trickle_is_stopped_by_the_total_time_cap():
    def trickle():
        while True:
            time.sleep(0.01)
            yield b"a"

    with pytest.raises(SearchError, match=r"within 0\.2 s"):
        await from_loopback(Reply(trickle()), timeout=0.2)


@pytest.mark.parametrize(
    "reply",
    [
        None,
        Reply(status=404),
        Reply(b"short", headers={"Content-Length": "50"}),
        Reply(b"not gzip", headers={"Content-Encoding": "gzip"}),
        Reply(gzip.compress(b"picture")[:-6], headers={"Content-Encoding": "gzip"}),
        Reply(b"?", headers={"Content-Encoding": "br"}),
    ],
)
async def test_a_broken_reply_is_an_error_not_a_partial_file(reply):
    with pytest.raises(SearchError, match=r"memes\.example"):
        await from_loopback(reply)


async def test_only_the_users_own_url_may_be_local_and_it_has_the_same_cap():
    with serve(lambda request: Reply(b"picture")) as server:
        with pytest.raises(SearchError, match="not a public address"):
            await Fetcher().fetch(server.url)
        assert not server.requests
        assert await fetch_own(server.url) == b"picture"
        with pytest.raises(SearchError, match="over the limit"):
            await fetch_own(server.url, max_bytes=3)


async def test_a_password_in_the_users_url_is_used_but_never_shown(caplog):
    caplog.set_level(logging.DEBUG)
    with serve(lambda request: Reply(status=403)) as server:
        url = server.url.replace("//", "//me:canary123@")
        with pytest.raises(SearchError, match="status 403") as caught:
            await fetch_own(url)

    assert server.requests[0].headers["Authorization"].startswith("Basic ")
    assert "canary123" not in caplog.text + "".join(traceback.format_exception(caught.value))
