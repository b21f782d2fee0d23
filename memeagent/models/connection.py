"""One server: its address, its key, and plain requests to it."""

import asyncio
import json
from typing import Any
from weakref import WeakKeyDictionary

import openai
from pydantic import SecretStr

from memeagent.models.faults import Fault, fault_in
from memeagent.models.wire import Json

_OLLAMA_DEFAULT_CONTEXT = 4096


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, Any]:
        # The SDK would add the OPENAI_* variables' headers, which were set for another URL.
        return {"Accept": "application/json", "Content-Type": "application/json"}


class Connection:
    def __init__(self, url: str, key: SecretStr | None, timeout: float) -> None:
        self.url = url
        self._key = key.get_secret_value() if key else ""
        self._timeout = timeout
        self._clients: WeakKeyDictionary[asyncio.AbstractEventLoop, _Client] = WeakKeyDictionary()

    @property
    def _client(self) -> _Client:
        """One for each event loop, since pooled connections belong to the loop that made them."""
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            self._clients[loop] = _Client(
                base_url=self.url,
                api_key=self._key or "none",
                max_retries=0,
                timeout=openai.Timeout(self._timeout, connect=min(10, self._timeout)),
                http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
            )
        return self._clients[loop]

    async def request(self, path: str, body: Json | None = None) -> Json:
        """POST a body, or GET without one. Raises `Fault`, which never holds the key."""
        try:
            if body is None:
                text = await self._client.get(path, cast_to=str)
            else:
                content = json.dumps(body).encode()
                text = await self._client.post(path, cast_to=str, content=content)
        except openai.APIStatusError as error:
            text = self._without_key(error.response.text)
            fault = fault_in(error.status_code, text, error.response.headers)
        except openai.APITimeoutError:
            fault = Fault(0, f"no answer within {self._timeout:g} s; raise the timeout setting")
        except openai.APIConnectionError:
            fault = Fault(0, "no connection; check that the server runs and the URL is right")
        else:
            return self._checked(self._without_key(text))
        raise fault  # Out here, so that the SDK's error, which holds the request, is not chained.

    async def models(self) -> list[Json]:
        listed = (await self.request("/models")).get("data")
        return [m for m in listed if isinstance(m, dict) and "id" in m] if listed else []

    async def context_size(self, name: str) -> int | None:
        """The model's context window, where the server tells it or is known to cut silently."""
        try:
            models = await self.models()
        except Fault:
            return None
        model = next((m for m in models if m["id"] in (name, f"{name}:latest")), {})
        if model.get("owned_by") != "library" and ":11434" not in self.url:
            size = model.get("max_model_len")
            return size if isinstance(size, int) else None
        try:
            loaded = await self.request(self.url.removesuffix("/v1") + "/api/ps")
        except Fault:
            loaded = {}
        sizes = {m.get("name"): m.get("context_length") for m in loaded.get("models") or []}
        return sizes.get(model.get("id")) or _OLLAMA_DEFAULT_CONTEXT

    async def aclose(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.close()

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
