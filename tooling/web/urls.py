"""Web addresses: which are usable, which are the same page, and which the user wants."""

import re
from collections.abc import Iterable

import httpx

from tracebuilder.runtime.errors import SetupError

_HOST = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*|[0-9a-f:.]+")
_TRACKING = re.compile(r"utm_\w+|fbclid|gclid|srsltid")
_LONGEST_URL = 4000


def web_url(text: str) -> httpx.URL | None:
    """The parsed URL if it is a well-formed http or https one."""
    try:
        url = httpx.URL(text.strip())
        usable = url.scheme in ("http", "https") and url.host and _HOST.fullmatch(host_of(url))
    except (httpx.InvalidURL, ValueError):
        return None
    return url if usable and len(text) <= _LONGEST_URL and (url.port or 0) in range(2**16) else None


def host_of(url: httpx.URL) -> str:
    """Return the URL's host in lower-case ASCII, so that all spellings of a name are equal."""
    return url.raw_host.decode("ascii").lower().rstrip(".")


def page_key(url: httpx.URL) -> str:
    """Return a key for the page, ignoring scheme, `www.`, fragment and tracking parameters."""
    query = sorted(pair for pair in url.params.multi_items() if not _TRACKING.fullmatch(pair[0]))
    host = host_of(url).removeprefix("www.")
    return f"{host}:{url.port or ''}{url.path.rstrip('/')}?{httpx.QueryParams(tuple(query))}"


class Domains:
    """The user's allow and block lists. A name covers its subdomains, and blocking wins."""

    def __init__(self, allow: Iterable[str], block: Iterable[str]) -> None:
        self.allow = sorted({_domain(name, "allow_domains") for name in allow})
        self.block = sorted({_domain(name, "block_domains") for name in block})

    def blocks(self, url: httpx.URL) -> bool:
        return _covers(self.block, url)

    def admits(self, url: httpx.URL) -> bool:
        return not self.blocks(url) and (not self.allow or _covers(self.allow, url))


def _covers(domains: list[str], url: httpx.URL) -> bool:
    return any(f".{host_of(url)}".endswith(f".{domain}") for domain in domains)


def _domain(written: str, setting: str) -> str:
    name = re.sub(r"(?i)^(https?://)?(\*?\.)?", "", written.strip())
    url = web_url(f"https://{name}")
    if url is None or url.raw_path != b"/" or url.userinfo:
        raise SetupError(f"{setting} holds {written!r}. Give a domain alone, such as example.org.")
    return host_of(url)
