"""A chat model behind any OpenAI-compatible endpoint."""

import random
import zlib
from asyncio import Lock, sleep
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from pydantic import PrivateAttr

from memeagent.models import window
from memeagent.models.connection import Connection
from memeagent.models.dialect import Dialect
from memeagent.models.faults import Fault
from memeagent.models.wire import Json, Unfinished, from_wire, to_wire, usage_from_wire
from tracebuilder.budget import charge_retry
from tracebuilder.chat import AsyncChatModel, estimate_tokens
from tracebuilder.errors import CallFailed, Outage, Refusal, ReplyError, RoleFailed
from tracebuilder.metering import usage_of
from tracebuilder.prompting import clip, to_json

FIRST_WAIT = 1.0
LONGEST_WAIT = 120.0
WITHHELD_FROM = "withheld_from"
"""On a reply: tool results from this message on, up to the reply, must not be sent again."""

_MOST_ADJUSTMENTS = 8
_REMEDIES = {
    "billing": "The account has no credit or has reached its spending limit. Check its billing.",
    "key": "Set {key} to a key that this server accepts.",
    "missing": "Check the model's name, and that the URL ends as the server expects, often in /v1.",
    "blind": "This role needs a model that sees pictures.",
    "tools": "Start vLLM with --enable-auto-tool-choice --tool-call-parser hermes, or "
    "llama-server with --jinja, and use a model that can call tools.",
}


@dataclass
class _Call:
    """One call across its requests."""

    messages: list[BaseMessage]
    options: Json
    room: float = 1.0
    """The share of the context window that the prompt is trusted to fit in."""
    waits: int = 0
    adjustments: int = 0
    resampled: bool = False
    withheld_from: int | None = None


class EndpointModel(AsyncChatModel):
    model_name: str
    connection: Connection
    temperature: float = 0.7
    max_tokens: int = 1024
    retries: int = 4
    context_tokens: int | None = None
    max_images: int = 8
    text_only: bool = False
    key_variable: str = "MEMEAGENT_API_KEY"

    _dialect: Dialect = PrivateAttr()
    _asked_for_context: bool = False
    _asking: Lock = PrivateAttr(default_factory=Lock)

    def model_post_init(self, context: Any) -> None:
        self._dialect = Dialect(self.model_name, self.connection.url)

    async def reply(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        await self._find_context_size()
        call = _Call(_without_blocked(messages), options)
        picture = window.task_picture(messages)
        affinity = f"{zlib.crc32(picture.encode()):08x}" if picture else ""
        while True:
            sent, request = self._request(call)
            try:
                body = await self.connection.request("/chat/completions", request, affinity)
            except Fault as fault:
                await self._recover(fault, call, sent, request)
                charge_retry()
                continue
            try:
                reply = _read(body, len(messages))
            except CallFailed as error:
                spent = AIMessage(
                    to_json(body.get("choices")), usage_metadata=usage_from_wire(body)
                )
                wasted = usage_of(spent, sent, options)
                if call.resampled or not isinstance(error, Unfinished):
                    error.wasted = wasted
                    raise
                call.resampled = True
                charge_retry(wasted)
                continue
            if call.withheld_from is not None:
                reply.additional_kwargs[WITHHELD_FROM] = call.withheld_from
            return reply

    async def _find_context_size(self) -> None:
        if self.context_tokens or self._asked_for_context:
            return
        async with self._asking:
            if not self._asked_for_context:
                self.context_tokens = await self.connection.context_size(self.model_name)
                self._asked_for_context = True

    def _request(self, call: _Call) -> tuple[list[BaseMessage], Json]:
        max_tokens, tokens = self.max_tokens, None
        if self.context_tokens:
            max_tokens = min(max_tokens, self.context_tokens // 4)
            tools = estimate_tokens([], to_json(call.options.get("tools", "")))
            tokens = int(call.room * self.context_tokens) - max_tokens - tools
        elif call.room < 1:
            tokens = int(call.room * estimate_tokens(call.messages))
        sent = window.fit(call.messages, pictures=self.max_images, tokens=tokens)
        # At temperature 0 a second try would be the first one again.
        temperature = max(self.temperature, 0.4) if call.resampled else self.temperature
        fields = self._dialect.fields(call.options, temperature, max_tokens)
        return sent, {"model": self.model_name, "messages": [*map(to_wire, sent)], **fields}

    async def _recover(
        self, fault: Fault, call: _Call, sent: list[BaseMessage], request: Json
    ) -> None:
        """Wait, or change the request, so that another try may work. Otherwise raise."""
        kind = fault.kind
        status = f"answered {fault.status}" if fault.status else "failed"
        said = f"{self.model_name} at {self.connection.url} {status}: {clip(fault.message, 300)}."
        if kind in _REMEDIES:
            raise RoleFailed(f"{said} {_REMEDIES[kind].format(key=self.key_variable)}")
        if kind == "busy":
            wait = fault.wait
            if wait is None:
                wait = FIRST_WAIT * 2**call.waits * random.uniform(0.5, 1)
            call.waits += 1
            # Throttling says that the server is alive, so it earns more patience.
            if call.waits > self.retries * (2 if fault.status == 429 else 1) or wait > LONGEST_WAIT:
                raise Outage(said)
            await sleep(wait)
        elif kind == "moderation":
            start = _last_results(call.messages)
            if start is None or call.withheld_from is not None:
                raise Refusal(f"Blocked by the provider. {said}")
            call.messages, call.withheld_from = window.without_results(call.messages, start), start
        else:
            call.adjustments += 1
            if call.adjustments > _MOST_ADJUSTMENTS or not self._adjust(fault, call, sent, request):
                advice = " Give the server a larger context window." if kind == "context" else ""
                raise CallFailed(said + advice)

    def _adjust(self, fault: Fault, call: _Call, sent: list[BaseMessage], request: Json) -> bool:
        if fault.kind == "images":
            shown = window.count_pictures(sent)
            limit = min(shown - 1, fault.image_limit or shown)
            self.max_images = max(1, min(self.max_images, limit))
            return shown > 1
        if fault.kind != "context":
            return self._dialect.learn(fault.body, request)
        self.context_tokens = fault.context_size or self.context_tokens
        while self._request(call)[1] == request:
            if call.room < 0.1:
                return False
            call.room *= 0.7
        return True


def _read(body: Json, turn: int) -> AIMessage:
    try:
        return from_wire(body, turn)
    except (AttributeError, TypeError, KeyError) as error:
        raise ReplyError(f"Not a chat completion: {clip(to_json(body), 120)}") from error


def _last_results(messages: list[BaseMessage]) -> int | None:
    """Where the newest round of tool results begins. The provider accepted all before it."""
    replies = [index for index, message in enumerate(messages) if isinstance(message, AIMessage)]
    start = replies[-1] + 1 if replies else len(messages)
    return start if any(isinstance(m, ToolMessage) for m in messages[start:]) else None


def _without_blocked(messages: list[BaseMessage]) -> list[BaseMessage]:
    for index, message in enumerate(messages):
        if (start := message.additional_kwargs.get(WITHHELD_FROM)) is not None:
            messages = window.without_results(messages[:index], start) + messages[index:]
    return messages
