"""A chat model behind any OpenAI-compatible endpoint."""

import logging
import zlib
from asyncio import Lock
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from memeagent.models import window
from memeagent.models.client import Client
from memeagent.models.endpoint.connection import Connection, ModelCard
from memeagent.models.endpoint.dialect import THINKING_TOKENS, Dialect
from memeagent.models.endpoint.faults import Fault
from memeagent.models.wire import (
    TOOL_FLAGS,
    BlankTail,
    Json,
    StillThinking,
    Unfinished,
    from_wire,
    usage_from_wire,
)
from tracebuilder.runtime.budget import Usage, charge_extra
from tracebuilder.runtime.chat import estimate_tokens
from tracebuilder.runtime.errors import (
    CallFailed,
    Outage,
    Refusal,
    RoleFailed,
    warn_once,
)
from tracebuilder.runtime.meter import usage_of
from tracebuilder.runtime.prompts import clip, to_json
from tracebuilder.runtime.retries import retried

log = logging.getLogger(__name__)

RESULTS_WITHHELD = "results_withheld"
"""A mark on a reply: the provider blocked the results before it, so they are not sent again."""

_MOST_ADJUSTMENTS = 8
_SHORTEST_ANSWER = 512
_REPLIES_WITHOUT_CALLS = 10
_NO_WHITE_SPACE = (
    "A reply under a schema ran on in white space, so it is asked for again without one. Start "
    """vLLM with --structured-outputs-config '{"backend": "xgrammar", """
    """"disable_any_whitespace": true}'."""
)
_REMEDIES = {
    "billing": "The account has no credit or has reached its spending limit. Check its billing.",
    "key": "Set {key} to a key that this server accepts.",
    "missing": "Check the model's name, and that the URL ends as the server expects, often in /v1.",
    "tools": f"{TOOL_FLAGS}, and use a model that can call tools.",
}


@dataclass
class _Call:
    """The state of one call, which may take several requests."""

    messages: list[BaseMessage]
    options: Json
    room: float = 1.0
    """The share of the context window that the prompt is trusted to fit in."""
    requests: int = 0
    paid_failures: int = 0
    adjustments: int = 0
    resampled: bool = False
    without_schema: bool = False
    results_withheld: bool = False


@dataclass(kw_only=True)
class EndpointModel(Client):
    connection: Connection
    temperature: float = 0.7
    retries: int = 4
    context_tokens: int | None = None
    extra_body: Json = field(default_factory=dict)
    key_variable: str = "MEMEAGENT_API_KEY"
    may_think_longer: bool = False
    """Whether `max_tokens` is only a guess, to be raised once the model is seen to think."""

    def __post_init__(self) -> None:
        self._dialect = Dialect(self.model_name, self.connection.url, self.extra_body)
        self._card: ModelCard | None = None
        self._asking = Lock()
        self._has_called_tools = False
        self._replies_without_calls = 0

    @property
    def id(self) -> str:
        return f"{self.model_name} at {self.connection.url}"

    async def require(self, *, pictures: bool, tools: bool) -> None:
        # Calls that arrive during a failed attempt share it, or each would wait for its own.
        waiting = self._asking.locked()
        async with self._asking:
            if not self._card and not waiting:
                self._card = await self.connection.card(self.model_name)
        card = self._card or ModelCard()
        self.context_tokens = self.context_tokens or card.context_tokens
        if pictures and self.profile.max_pictures and "vision" in card.lacks:
            raise self.lacking(f"{self.model_name} takes no pictures.", max_pictures=0)
        if tools and self.profile.tool_calls == "native" and "supports_tools" in card.lacks:
            raise self.lacking(
                f"The chat template of {self.model_name} takes no tools.",
                "Give llama-server a model or a --chat-template-file with tools.",
                tool_calls="prompted",
            )

    async def complete(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        return await self._send(_Call(_without_blocked(messages), options))

    @retried
    async def _send(self, call: _Call) -> AIMessage:
        messages, options = call.messages, call.options
        picture = window.task_picture(messages)
        affinity = f"{zlib.crc32(picture.encode()):08x}" if picture else ""
        while True:
            # This is in the loop, because a server that was still loading has said nothing yet.
            await self.require(pictures=picture is not None, tools="tools" in options)
            sent, request = self._request(call)
            if call.requests:
                charge_extra(Usage(calls=1))
            call.requests += 1
            try:
                body = await self.connection.request("/chat/completions", request, affinity)
            except Fault as fault:
                self._recover(fault, call, sent, request)
                continue
            try:
                reply = from_wire(body, len(messages))
            except CallFailed as error:
                spent = AIMessage(
                    to_json(body.get("choices")), usage_metadata=usage_from_wire(body)
                )
                charge_extra(usage_of(spent, sent, options))
                if isinstance(error, StillThinking) and self.may_think_longer:
                    self.max_tokens = THINKING_TOKENS
                if call.resampled or not isinstance(error, Unfinished):
                    raise
                if isinstance(error, BlankTail) and "response_format" in request:
                    warn_once(log, _NO_WHITE_SPACE)
                    call.without_schema = True
                call.resampled = True
                continue
            if options.get("tools") and options.get("tool_choice") != "none":
                self._watch_calls(reply)
            if call.results_withheld:
                reply.additional_kwargs[RESULTS_WITHHELD] = True
            return reply

    def _watch_calls(self, reply: AIMessage) -> None:
        """Warn once if the model never calls a tool, which is the only sign of dropped tools."""
        if reply.tool_calls or reply.invalid_tool_calls:
            self._has_called_tools = True
        if self._has_called_tools:
            return
        self._replies_without_calls += 1
        if self._replies_without_calls == _REPLIES_WITHOUT_CALLS:
            log.warning(
                "%s has called no tool in %d replies. Its server may be dropping them: "
                "check with `memeagent doctor`. A small model may need the setting prompted_tools.",
                self.model_name,
                _REPLIES_WITHOUT_CALLS,
            )

    def _request(self, call: _Call) -> tuple[list[BaseMessage], Json]:
        """Return the messages that fit the context window, and the body that sends them."""
        messages = call.messages
        max_tokens, tokens = self.max_tokens, None
        if self.context_tokens:
            max_tokens = min(max_tokens, self.context_tokens // 4)
            tools = estimate_tokens([], to_json(call.options.get("tools", "")))
            tokens = int(call.room * self.context_tokens) - max_tokens - tools
        elif call.room < 1:
            tokens = int(call.room * estimate_tokens(messages))
        sent = window.fit(messages, tokens)
        if tokens and window.count_pictures(sent[-1:]) < window.count_pictures(messages[-1:]) <= 1:
            advice = "Give the server a larger context window, and set context_tokens."
            warn_once(log, f"A tool's picture does not fit {self.model_name}'s context. {advice}")
        # At temperature 0 a second try would be the first one again.
        temperature = max(self.temperature, 0.4) if call.resampled else self.temperature
        fields = self._dialect.fields(call.options, temperature, max_tokens)
        if call.without_schema:
            fields.pop("response_format", None)
        return sent, {"model": self.model_name, "messages": self._dialect.messages(sent), **fields}

    def _recover(self, fault: Fault, call: _Call, sent: list[BaseMessage], request: Json) -> None:
        """Change the request so that another try may work. Otherwise raise."""
        if fault.received is not None:
            charge_extra(usage_of(AIMessage(fault.received), sent, call.options))
            call.paid_failures += 1
        kind, shown = fault.kind, window.count_pictures(sent)
        status = f"answered {fault.status}" if fault.status else "failed"
        said = f"{self.id} {status}: {clip(fault.message, 300)}."
        if kind == "afford":
            asked = request.get("max_tokens") or request["max_completion_tokens"]
            if not _SHORTEST_ANSWER <= fault.affordable < asked:
                raise RoleFailed(f"{said} {_REMEDIES['billing']}")
            warn_once(
                log, f"The credit for {self.model_name} is low, so its replies are shortened."
            )
            self.max_tokens, self.may_think_longer = fault.affordable, False
        elif kind == "tools" and "tools" in request:
            raise self.lacking(said, _REMEDIES[kind], tool_calls="prompted")
        elif kind == "blind":
            raise self.lacking(said, max_pictures=0) if shown else RoleFailed(said)
        elif kind == "images" and shown > 1:
            raise self.lacking(said, max_pictures=min(shown - 1, fault.image_limit or shown))
        elif kind in _REMEDIES:
            raise RoleFailed(f"{said} {_REMEDIES[kind].format(key=self.key_variable)}")
        elif kind == "busy":
            # Throttling says that the server is alive, so it earns more patience.
            retries = self.retries * (2 if fault.status == 429 else 1)
            raise Outage(said, retries=retries if call.paid_failures < 2 else 0, wait=fault.wait)
        elif kind == "moderation":
            if window.last_results(call.messages) is None or call.results_withheld:
                raise Refusal(f"Blocked by the provider. {said}")
            call.messages, call.results_withheld = window.without_last_results(call.messages), True
        else:
            call.adjustments += 1
            if call.adjustments > _MOST_ADJUSTMENTS or not self._adjust(fault, call, request):
                advice = " Give the server a larger context window." if kind == "context" else ""
                raise CallFailed(said + advice)

    def _adjust(self, fault: Fault, call: _Call, request: Json) -> bool:
        """Change what the server complains of, and return whether the request now differs."""
        if fault.kind == "order":
            self._dialect.alternates = True
            return self._request(call)[1] != request
        if fault.kind != "context":
            return self._dialect.learn(fault.body, request)
        self.context_tokens = fault.context_size or self.context_tokens
        while self._request(call)[1] == request:
            if call.room < 0.1:
                return False
            call.room *= 0.7
        return True


def _without_blocked(messages: list[BaseMessage]) -> list[BaseMessage]:
    for index, message in enumerate(messages):
        if RESULTS_WITHHELD in message.additional_kwargs:
            messages = window.without_last_results(messages[:index]) + messages[index:]
    return messages
