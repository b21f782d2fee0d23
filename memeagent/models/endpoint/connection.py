"""One server: its address, its secrets, and requests to it."""

import asyncio
import json
import re
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextvars import Context
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote
from weakref import WeakKeyDictionary

import httpx
import httpx2
import openai
from pydantic import SecretStr

from memeagent.models.endpoint.faults import Fault, fault_in
from memeagent.models.endpoint.secrets import Secrets
from memeagent.models.endpoint.stream import StreamedReply
from memeagent.models.wire import Json
from tracebuilder.runtime.errors import Error, ReplyError, RoleFailed, SetupError
from tracebuilder.runtime.prompts import json_bytes, to_json

AFFINITY_HEADER = "X-Session-ID"

LONGEST_REPLY = 32_000_000
"""The size limit of a reply, in bytes. A stream spends a few hundred bytes on each token."""

_OLLAMA_DEFAULT_CONTEXT = 4096
_CONTEXT_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")
"""The names that vLLM, OpenRouter, Groq and Mistral give to the context size in a model list."""
_SECONDS_AFTER_DONE = 1
"""How long a finished stream is read on, so that its connection can be used again."""
# An idle connection is dropped after four seconds, because vLLM hangs up after five.
_LIMITS = httpx2.Limits(max_connections=1024, keepalive_expiry=4)
SILENCES_IN_A_REPLY = 20
"""The time limit of a whole reply, as a multiple of the timeout.

The timeout alone is not enough, because a server can send signs of life for ever.
"""


class ModelCard(NamedTuple):
    """What a server says of a model. The model has whatever it is not said to lack."""

    context_tokens: int | None = None
    lacks: frozenset[str] = frozenset()
    """The modalities and the chat template's features that llama-server lists as missing."""
    is_serial: bool = False
    """Whether the server takes one request at a time, and is silent to those that wait."""


class _Limited(httpx2.AsyncByteStream):
    """A response body that raises `ReplyError` once it passes `LONGEST_REPLY`."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._inner:
            if (size := size + len(piece)) > LONGEST_REPLY:
                raise ReplyError(f"The reply is over the limit of {LONGEST_REPLY // 10**6} MB.")
            yield piece

    async def aclose(self) -> None:
        await self._inner.aclose()


async def _limit(response: httpx2.Response) -> None:
    response.stream = _Limited(response.stream)


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """The headers of every request.

        They leave out those that the SDK reads from the environment and would send to any server.
        """
        kind = "application/json"
        return {"Accept": kind, "Content-Type": kind, "User-Agent": self.user_agent}


def deployment_in(url: str) -> str | None:
    """Return the model's name if the URL is in Azure's older form, which includes it."""
    found = re.search(r"/openai/deployments/([^/?]+)", url)
    return found[1] if found else None


def _context_in(model: Json) -> int | None:
    return next((size for size in map(model.get, _CONTEXT_FIELDS) if isinstance(size, int)), None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


@cache
def _certificates(bundle: Path | None) -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    try:
        if bundle:
            context.load_verify_locations(bundle)
    except OSError:
        raise SetupError(f"{bundle} holds no certificate. Give ca_bundle a PEM file.") from None
    return context


class Connection:
    """A connection to one server. `timeout` is the longest silence allowed, in seconds.

    Nothing is retried here, because the budget has to count every try.
    """

    def __init__(
        self,
        url: str,
        key: SecretStr | None,
        timeout: float,
        headers: Mapping[str, SecretStr] | None = None,
        ca_bundle: Path | None = None,
    ) -> None:
        self.url, _, self._query = url.partition("?")
        self._key, self._timeout = key.get_secret_value() if key else "", timeout
        given = {name: value.get_secret_value() for name, value in (headers or {}).items()}
        azure: Json = {"Authorization": openai.omit, "api-key": self._key or openai.omit}
        self._headers = (azure if deployment_in(url) else {}) | given
        self.secrets = Secrets(self._key, given)
        self._certificates = _certificates(ca_bundle)
        self._clients: WeakKeyDictionary[asyncio.AbstractEventLoop, _Client] = WeakKeyDictionary()

    @property
    def _client(self) -> _Client:
        """The SDK's client for the running event loop. Pooled connections belong to one loop."""
        if (loop := asyncio.get_running_loop()) not in self._clients:
            self._clients[loop] = _Client(
                api_key=self._key or "none",
                base_url=self.url,
                default_query=dict(parse_qsl(self._query)),
                timeout=httpx2.Timeout(self._timeout, connect=10, pool=None),
                max_retries=0,
                http_client=openai.DefaultAioHttpClient(
                    verify=self._certificates,
                    limits=_LIMITS,
                    follow_redirects=False,
                    event_hooks={"response": [_limit]},
                ),
            )
        return self._clients[loop]

    async def request(self, path: str, body: Json | None = None, affinity: str = "") -> Json:
        """POST a body, or GET without one. Raises `Fault`, which never holds a secret.

        A balancer can send requests of one `affinity` to one replica, which has their prefix.
        """
        headers = self._headers | ({AFFINITY_HEADER: affinity} if affinity else {})
        # The request runs in an empty context. Pooled connections and timers hold on to the context
        # that they began in, which would keep a meme in memory.
        return await asyncio.create_task(self._send(path, body, headers), context=Context())

    async def _send(self, path: str, body: Json | None, headers: Json) -> Json:
        reply = StreamedReply()
        try:
            try:
                await self._receive(path, body, headers, reply)
            except (openai.OpenAIError, httpx2.HTTPError, OSError) as error:
                if not reply.is_complete:  # A connection that fails after the end loses nothing.
                    raise self._fault(error) from None
            return self._checked(reply)
        except (Fault, RoleFailed) as error:
            fault: Error = error
        except RecursionError:
            fault = ReplyError("The reply is JSON that is nested too deeply to be read.")
        if isinstance(fault, Fault) and reply.message:
            fault.received = to_json(reply.message)
        # The SDK's error holds the request, and so the key.
        fault.__context__ = None
        raise fault

    async def _receive(
        self, path: str, body: Json | None, headers: Json, reply: StreamedReply
    ) -> None:
        """Send a request, and read the response into `reply`.

        The SDK's typed methods are avoided, because they take several times the processor time.
        """
        send = (
            self._client.get
            if body is None
            else partial(self._client.post, content=json_bytes(body))
        )
        async with asyncio.timeout(SILENCES_IN_A_REPLY * self._timeout) as limit:
            stream: openai.AsyncStream[Any] = await send(
                path,
                cast_to=object,
                options={"headers": headers},
                stream=True,
                stream_cls=openai.AsyncStream[object],
            )
            async with stream:
                async for piece in stream.response.aiter_bytes():
                    was_done = reply.is_done
                    reply.feed(piece)
                    if reply.is_done and not was_done:
                        limit.reschedule(asyncio.get_running_loop().time() + _SECONDS_AFTER_DONE)
        reply.end_line()

    def _fault(self, error: Exception) -> Error:
        if isinstance(error, openai.APIStatusError):
            response = error.response
            return fault_in(error.status_code, response.text, response.headers, self.secrets.hide)
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error)):
            return RoleFailed(
                f"The certificate of {self.url} is not trusted. If a private authority signed it, "
                "name that one's PEM file in the ca_bundle setting or in SSL_CERT_FILE."
            )
        if type(error) is TimeoutError or httpx2.ReadTimeout in map(type, _causes(error)):
            late = f"no answer within {self._timeout:g} s; raise the timeout setting"
            return Fault(0, late, received="")
        return Fault(0, "no connection; check that the server runs and the URL is right")

    async def models(self) -> list[Json]:
        listed = (await self.request("/models")).get("data")
        return [m for m in listed if isinstance(m, dict) and "id" in m] if listed else []

    async def card(self, name: str) -> ModelCard | None:
        """Return what the server says of a model, or None while it is down or loading."""
        try:
            models = await self.models()
        except Fault as fault:
            if fault.status in (0, 503):
                return None
            models = []
        model = next((m for m in models if m["id"] in (name, f"{name}:latest")), {})
        if model.get("owned_by") == "library" or (models and ":11434" in self.url):
            return ModelCard(await self._ollama_context(model.get("id", name)), is_serial=True)
        # llama-server answers to any name, and a proxy before it may name no owner and no size.
        maybe_llama = all(
            str(m["owned_by"]).startswith("llama") if "owned_by" in m else not _context_in(m)
            for m in models
        )
        props = await self._page(f"/props?model={quote(name)}") if maybe_llama else {}
        features = (props.get("modalities") or {}) | (props.get("chat_template_caps") or {})
        lacks = frozenset(name for name, has in features.items() if has is False)
        return ModelCard(_context_in(model), lacks)

    async def _ollama_context(self, name: str) -> int:
        """Return the context size of an Ollama model.

        Ollama states it only for a loaded model, so a request without a prompt may load it first.
        """

        async def stated() -> int | None:
            loaded = (await self._page("/api/ps")).get("models") or []
            return {m.get("name"): m.get("context_length") for m in loaded}.get(name)

        if not (size := await stated()):
            await self._page("/api/generate", {"model": name})
        return size or await stated() or _OLLAMA_DEFAULT_CONTEXT

    async def _page(self, path: str, body: Json | None = None) -> Json:
        """Return one of the server's own pages outside `/v1`, or nothing if the request fails."""
        try:
            return await self.request(self.url.removesuffix("/v1") + path, body)
        except Fault:
            return {}

    async def aclose(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.close()

    def _checked(self, reply: StreamedReply) -> Json:
        """Return a response's JSON. Raise `Fault` if it is an error, no object, or not whole."""
        text = json.dumps(reply.body) if reply.is_stream else reply.other_text
        try:
            body = json.loads(self.secrets.hide_credentials(text))
        except ValueError:
            body = None
        if not isinstance(body, dict):
            raise fault_in(200, text, {}, self.secrets.hide)
        choices = body.get("choices")
        first = choices[0] if isinstance(choices, list) and choices else None
        if error := body.get("error") or (isinstance(first, dict) and first.get("error")):
            raise fault_in(200, to_json({"error": error}), {}, self.secrets.hide)
        if reply.is_stream and not reply.is_complete:
            if reply.other_text:  # A server that fails in a stream may write its error bare.
                raise fault_in(200, reply.other_text, {}, self.secrets.hide)
            closed = reply.ends_with_empty_chunk and "content" in reply.message
            raise Fault(0, "the reply broke off before its end", closed_after_text=closed)
        return body
