"""One server: its address, its key, and plain requests to it."""

import asyncio
import json
from contextvars import Context
from typing import NamedTuple
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass
from weakref import WeakKeyDictionary

import aiohttp
from pydantic import SecretStr

from memeagent.models.faults import Fault, fault_in
from memeagent.models.wire import Json
from tooling.web.fetch import tls_context
from tracebuilder.prompting import json_bytes

AFFINITY_HEADER = "X-Session-ID"

_OLLAMA_DEFAULT_CONTEXT = 4096
_KEEP_ALIVE_SECONDS = 4  # vLLM hangs up after five.


class Traits(NamedTuple):
    """What is known of a model before it is called. It has whatever it is not known to lack."""

    context_tokens: int | None = None
    vision: bool = True
    tools: bool = True


def _proxy_for(url: str) -> str | None:
    """aiohttp's own `trust_env` would look this up again for every request."""
    address, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(address.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class Connection:
    """On aiohttp, which takes a fraction of the processor time of the `openai` package."""

    def __init__(self, url: str, key: SecretStr | None, timeout: float) -> None:
        self.url = url
        self._key = key.get_secret_value() if key else ""
        self._timeout = timeout
        self._sessions: WeakKeyDictionary[asyncio.AbstractEventLoop, aiohttp.ClientSession]
        self._sessions = WeakKeyDictionary()

    @property
    def _session(self) -> aiohttp.ClientSession:
        """One for each event loop, since pooled connections belong to the loop that made them."""
        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            self._sessions[loop] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0,
                    keepalive_timeout=_KEEP_ALIVE_SECONDS,
                    ssl=tls_context() if urlsplit(self.url).scheme == "https" else True,
                ),
                timeout=aiohttp.ClientTimeout(self._timeout, sock_connect=10),
                headers={"Accept": "application/json", "Content-Type": "application/json"},
                cookie_jar=aiohttp.DummyCookieJar(),
                proxy=_proxy_for(self.url),
            )
        return self._sessions[loop]

    async def request(self, path: str, body: Json | None = None, affinity: str = "") -> Json:
        """POST a body, or GET without one. Raises `Fault`, which never holds the key.

        A balancer can send requests of one `affinity` to one replica, which has their prefix.
        """
        # Pooled connections and timers keep the context that they began in, and with it a meme.
        return await asyncio.create_task(self._send(path, body, affinity), context=Context())

    async def _send(self, path: str, body: Json | None, affinity: str) -> Json:
        headers = {"Authorization": f"Bearer {self._key or 'none'}"}
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                self.url + path if path.startswith("/") else path,
                data=None if body is None else json_bytes(body),
                headers=headers | ({AFFINITY_HEADER: affinity} if affinity else {}),
                allow_redirects=False,
            ) as response:
                text = self._without_key((await response.read()).decode("utf-8-sig", "replace"))
        except (aiohttp.ClientError, OSError) as error:
            late = isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ClientError)
        else:
            if response.status >= 300:
                raise fault_in(response.status, text, response.headers)
            return self._checked(text)
        # Out here, so that the client's error, which holds the request, is not chained.
        if late:
            raise Fault(0, f"no answer within {self._timeout:g} s; raise the timeout setting")
        raise Fault(0, "no connection; check that the server runs and the URL is right")

    async def models(self) -> list[Json]:
        listed = (await self.request("/models")).get("data")
        return [m for m in listed if isinstance(m, dict) and "id" in m] if listed else []

    async def traits(self, name: str) -> Traits | None:
        """What the server tells of a model. None while it is down or loading."""
        try:
            models = await self.models()
        except Fault as fault:
            if fault.status in (0, 503):
                return None
            models = []
        model = next((m for m in models if m["id"] in (name, f"{name}:latest")), {})
        if model.get("owned_by") == "library" or (models and ":11434" in self.url):
            loaded = (await self._page("/api/ps")).get("models") or []
            sizes = {m.get("name"): m.get("context_length") for m in loaded}
            return Traits(sizes.get(model.get("id")) or _OLLAMA_DEFAULT_CONTEXT)
        size = model.get("max_model_len")
        # llama-server answers to any name, and a proxy before it may name no owner.
        maybe_llama = all(str(m.get("owned_by", "llama")).startswith("llama") for m in models)
        props = await self._page(f"/props?model={quote(name)}") if maybe_llama else {}
        return Traits(
            size if isinstance(size, int) else None,
            vision=(props.get("modalities") or {}).get("vision") is not False,
            tools=(props.get("chat_template_caps") or {}).get("supports_tools") is not False,
        )

    async def _page(self, path: str) -> Json:
        """One of a server's own pages, beside `/v1`. Empty where it has none."""
        try:
            return await self.request(self.url.removesuffix("/v1") + path)
        except Fault:
            return {}

    async def aclose(self) -> None:
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.close()

    def _without_key(self, text: str) -> str:
        # A placeholder such as "EMPTY" is no secret, and may be a word of the reply.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _checked(self, text: str) -> Json:
        try:
            body = json.loads(text)
        except ValueError:
            body = None
        if not isinstance(body, dict):
            raise fault_in(200, text, {})
        choices = body.get("choices")
        first = choices[0] if isinstance(choices, list) and choices else None
        if error := body.get("error") or (isinstance(first, dict) and first.get("error")):
            raise fault_in(200, json.dumps({"error": error}), {})
        return body
