"""Downloading a URL within a size and a time cap."""

import asyncio
import socket
import ssl
import urllib.request
import zlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache, partial
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx

from tooling.web.urls import host_of, web_url
from tracebuilder.runtime.errors import SearchError
from tracebuilder.runtime.retries import retry_after

MAX_BYTES = 20_000_000
TIMEOUT = 20.0
MAX_REDIRECTS = 5

Address = IPv4Address | IPv6Address
Resolver = Callable[[str], Awaitable[Sequence[str]]]
Headers = Mapping[str, str]
_Open = Callable[[httpx.AsyncClient, httpx.URL], Awaitable[httpx.Response]]

_HEADERS = {"User-Agent": "memeagent/0.1", "Accept-Encoding": "gzip"}
# Only connecting has a limit of its own, so that a host's next address gets a turn.
_STEP_TIMEOUTS = httpx.Timeout(None, connect=5)
_PRIVATE_NAMES = (".localhost", ".local", ".internal", ".lan", ".corp", ".home", ".arpa")
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Older Python releases count most of this reserved block as global.
_PROTOCOL_ASSIGNMENTS = ip_network("192.0.0.0/24")


class StatusError(SearchError):
    """The server answered, but not with success."""

    def __init__(self, message: str, status: int, wait: float | None) -> None:
        super().__init__(message, wait=wait)
        self.status = status


def is_public(address: Address) -> bool:
    """Whether an address is on the open internet, and so is any IPv4 address that it wraps."""
    if isinstance(address, IPv4Address):
        special = address.is_multicast or address in _PROTOCOL_ASSIGNMENTS
        return address.is_global and not special
    if address in _NAT64:
        return is_public(IPv4Address(int(address) & 0xFFFFFFFF))
    if wrapped := address.ipv4_mapped or address.sixtofour:
        return is_public(wrapped)
    return address.is_global and address in _GLOBAL_UNICAST


async def _resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class Fetcher:
    """A downloader for URLs that a search result or a model supplied. It refuses private addresses.

    Tests replace `resolver`, and either `transport` or the rule in `allowed`.
    """

    def __init__(
        self,
        resolver: Resolver = _resolve,
        *,
        allowed: Callable[[Address], bool] = is_public,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._resolver = resolver
        self._allowed = allowed
        self._transport = transport

    async def fetch(
        self,
        url: str,
        *,
        max_bytes: int = MAX_BYTES,
        timeout: float = TIMEOUT,
        headers: Headers = _HEADERS,
    ) -> bytes:
        """Return the URL's body, decompressed. `timeout` covers everything, redirects included.

        Raises:
            SearchError: The URL is refused, fails, or is over a cap.
        """
        client = httpx.AsyncClient(
            transport=self._transport,
            verify=tls_context(),
            timeout=_STEP_TIMEOUTS,
            # A proxy would look the name up again, after the check.
            trust_env=False,
            # Two names on one address must not share a connection: each needs its certificate.
            limits=httpx.Limits(max_keepalive_connections=0),
        )
        return await _download(client, partial(self._open, headers), url, max_bytes, timeout)

    async def _open(
        self, headers: Headers, client: httpx.AsyncClient, url: httpx.URL
    ) -> httpx.Response:
        """Check the host's addresses, and send the request to one that was checked.

        Connecting by name would look it up again, and the second answer could be a private address.
        """
        if url.userinfo:
            raise SearchError("a URL with a user name or password is not fetched")
        host = host_of(url)
        addresses = await self._checked(host)
        for address in addresses:
            request = httpx.Request(
                "GET",
                url.copy_with(host=str(address)),
                headers={**_HEADERS, **headers, "Host": url.netloc.decode("ascii")},
                extensions={"sni_hostname": host, "timeout": _STEP_TIMEOUTS.as_dict()},
            )
            try:
                return await client.send(request, stream=True)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                if address is addresses[-1]:
                    raise
        raise SearchError(f"{host} has no address")

    async def _checked(self, host: str) -> list[Address]:
        """Return the host's addresses, or raise `SearchError` if any of them is not allowed."""
        try:
            addresses = [ip_address(host)]
        except ValueError:
            addresses = [ip_address(found) for found in await self._resolver(host)]
        if not all(map(self._allowed, addresses)):
            raise SearchError(f"{host} is not a public address")
        return addresses

    async def fetch_by_proxy(
        self, url: str, *, max_bytes: int = MAX_BYTES, headers: Headers = _HEADERS
    ) -> bytes:
        """Fetch as `fetch` does, but through the user's proxy if one applies to the URL.

        The proxy looks the name up again, after the check. So this is only for an address that a
        site of the user's choosing gave for its own files.
        """
        target = web_url(url)
        if target is None or not (proxy := _proxy_for(target)):
            return await self.fetch(url, max_bytes=max_bytes, headers=headers)

        async def open_checked(client: httpx.AsyncClient, url: httpx.URL) -> httpx.Response:
            host = host_of(url)
            try:
                await self._checked(host)
            except socket.gaierror:  # On many networks only the proxy can look up outside names.
                if "." not in host or host.endswith(_PRIVATE_NAMES):
                    raise SearchError(f"{host} is not a public address") from None
            request = client.build_request(
                "GET", url.copy_with(userinfo=b""), headers={**_HEADERS, **headers}
            )
            return await client.send(request, stream=True)

        client = httpx.AsyncClient(proxy=proxy, verify=tls_context(), timeout=None)
        return await _download(client, open_checked, url, max_bytes, TIMEOUT)


def _proxy_for(url: httpx.URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(host_of(url)):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def fetch(
    url: str, *, max_bytes: int = MAX_BYTES, timeout: float = TIMEOUT, headers: Headers = _HEADERS
) -> bytes:
    """Fetch a URL from a public address, as `Fetcher.fetch` does, with the system's resolver."""
    return await Fetcher().fetch(url, max_bytes=max_bytes, timeout=timeout, headers=headers)


async def fetch_own(
    url: str, *, max_bytes: int = MAX_BYTES, timeout: float = TIMEOUT, headers: Headers = _HEADERS
) -> bytes:
    """Fetch a URL that the user typed: any address, and through their proxy if they have one."""

    async def open_any(client: httpx.AsyncClient, url: httpx.URL) -> httpx.Response:
        # Left in the URL, a password would reach httpx's log.
        auth = (url.username, url.password) if url.userinfo else None
        request = client.build_request(
            "GET", url.copy_with(userinfo=b""), headers={**_HEADERS, **headers}
        )
        return await client.send(request, stream=True, auth=auth)

    client = httpx.AsyncClient(verify=tls_context(), timeout=None)
    return await _download(client, open_any, url, max_bytes, timeout)


@cache
def tls_context() -> ssl.SSLContext:
    """Return the TLS settings that all clients share, since reading the certificates is slow."""
    return httpx.create_ssl_context()


async def _download(
    client: httpx.AsyncClient, open_url: _Open, text: str, max_bytes: int, timeout: float
) -> bytes:
    url = web_url(text)
    if url is None:
        raise SearchError("Could not fetch the URL: it is not a valid http or https address.")
    try:
        async with asyncio.timeout(timeout), client:
            return await _follow(client, open_url, url, max_bytes)
    except StatusError as error:
        error.args = (f"Could not fetch from {host_of(url)}: {error}.",)
        raise
    except SearchError as error:
        cause = str(error)
    except (TimeoutError, httpx.TimeoutException):
        cause = f"no full answer within {timeout:g} s"
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, zlib.error) as error:
        cause = f"the name, the connection or the reply is faulty ({type(error).__name__})"
    # Raised out here, and with the host alone, because a URL's query may hold a token.
    raise SearchError(f"Could not fetch from {host_of(url)}: {cause}.")


async def _follow(
    client: httpx.AsyncClient, open_url: _Open, url: httpx.URL, max_bytes: int
) -> bytes:
    for _ in range(MAX_REDIRECTS + 1):
        response = await open_url(client, url)
        try:
            if response.is_success:
                return await _body(response, max_bytes)
            if not response.has_redirect_location:
                status, wait = response.status_code, retry_after(response.headers)
                raise StatusError(f"it answered with status {status}", status, wait)
            target = web_url(str(url.join(response.headers["Location"])))
        finally:
            await response.aclose()
        if target is None:
            raise SearchError("it redirects to something that is not http or https")
        url = target
    raise SearchError(f"it redirects more than {MAX_REDIRECTS} times")


async def _body(response: httpx.Response, max_bytes: int) -> bytes:
    """Return the response's body, decompressed, or raise `SearchError` if it is over the limit.

    It is decompressed here because httpx would expand a whole chunk before it could be measured.
    """
    too_large = SearchError(f"it is over the limit of {max_bytes:,} bytes")
    if int(response.headers.get("Content-Length", 0)) > max_bytes:
        raise too_large
    encoding = response.headers.get("Content-Encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise SearchError("it is compressed in a way that was not asked for")
    inflater = None if encoding in ("", "identity") else zlib.decompressobj(zlib.MAX_WBITS | 32)
    body, received = bytearray(), 0
    assert isinstance(response.stream, httpx.AsyncByteStream)
    async for chunk in response.stream:
        received += len(chunk)
        body += inflater.decompress(chunk, max_bytes + 1 - len(body)) if inflater else chunk
        if max(received, len(body)) > max_bytes:
            raise too_large
    if inflater and not inflater.eof:
        raise SearchError("its answer was cut off")
    return bytes(body)
