"""A chat model behind any OpenAI-compatible endpoint."""

import logging
import zlib
from asyncio import Lock
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from pydantic import Field, PrivateAttr

from memeagent.models import window
from memeagent.models.base import (
    Model,
    PicturesRefused,
    Traits,
    are_pictures_needed,
    without_pictures,
)
from memeagent.models.endpoint.connection import Connection
from memeagent.models.endpoint.dialect import THINKING_TOKENS, Dialect
from memeagent.models.endpoint.faults import Fault
from memeagent.models.prompted import PromptedTools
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

WITHHELD_FROM = "withheld_from"
"""On a reply: tool results from this message on, up to the reply, must not be sent again."""

_MOST_ADJUSTMENTS = 8
_SHORTEST_ANSWER = 512
_REPLIES_WITHOUT_CALLS = 10
_WORKS_FROM_TEXT = "takes no pictures, so it works from text and cannot compare look-alikes."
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
class _Learned:
    """What a served model has shown itself to lack. All the roles that use it share this."""

    text_only: bool = False
    prompted: bool = False
    has_called: bool = False
    uncalled: int = 0


_learned: WeakValueDictionary[tuple[str, str], _Learned] = WeakValueDictionary()


@dataclass
class _Call:
    """One call across its requests."""

    messages: list[BaseMessage]
    options: Json
    room: float = 1.0
    """The share of the context window that the prompt is trusted to fit in."""
    requests: int = 0
    paid_failures: int = 0
    adjustments: int = 0
    resampled: bool = False
    without_schema: bool = False
    withheld_from: int | None = None


class EndpointModel(Model):
    connection: Connection
    temperature: float = 0.7
    retries: int = 4
    context_tokens: int | None = None
    max_images: int = 8
    prompted_tools: bool = False
    extra_body: Json = Field(default_factory=dict)
    key_variable: str = "MEMEAGENT_API_KEY"
    may_think_longer: bool = False
    """Whether `max_tokens` is only a guess, to be raised once the model is seen to think."""

    _dialect: Dialect = PrivateAttr()
    _learned: _Learned = PrivateAttr()
    _traits: Traits | None = None
    _asking: Lock = PrivateAttr(default_factory=Lock)

    def model_post_init(self, context: Any) -> None:
        self._dialect = Dialect(self.model_name, self.connection.url, self.extra_body)
        self._learned = _learned.setdefault((self.connection.url, self.model_name), _Learned())

    @property
    def sees(self) -> bool:
        return not (self.text_only or self._learned.text_only)

    @property
    def prompted(self) -> bool:
        """Whether its tools go into the prompt: on request, or since it has no calls of its own."""
        return self.prompted_tools or self._learned.prompted

    def drop_pictures(self) -> None:
        """From now on, for every role that uses this model."""
        self._learned.text_only = True

    async def traits(self) -> Traits:
        # Calls that arrive during a failed attempt share it, or each would wait for its own.
        waiting = self._asking.locked()
        async with self._asking:
            if not self._traits and not waiting:
                self._traits = await self.connection.traits(self.model_name)
        traits = self._traits or Traits()
        self.context_tokens = self.context_tokens or traits.context_tokens
        return traits

    async def reply(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        return await self._send(_Call(_without_blocked(messages), options))

    @retried
    async def _send(self, call: _Call) -> AIMessage:
        messages, options = call.messages, call.options
        picture = window.task_picture(messages)
        affinity = f"{zlib.crc32(picture.encode()):08x}" if picture else ""
        while True:
            # Asked in the loop, because a server that was still loading has told nothing.
            if not (await self.traits()).tools and options.get("tools"):
                self._prompt_tools(
                    f"The chat template of {self.model_name} takes no tools.",
                    "Give llama-server a model or a --chat-template-file with tools.",
                )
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
            if self.prompted and "tools" not in request:
                reply = PromptedTools.of(messages, options).read(reply, len(messages))
            elif options.get("tools") and options.get("tool_choice") != "none":
                self._watch_calls(reply)
            if call.withheld_from is not None:
                reply.additional_kwargs[WITHHELD_FROM] = call.withheld_from
            return reply

    def _prompt_tools(self, cause: str, remedy: str) -> None:
        if not self.prompted:
            notice = "%s So the tools are listed in its prompt. Native calls would work better. %s"
            log.warning(notice, cause, remedy)
        self._learned.prompted = True

    def _watch_calls(self, reply: AIMessage) -> None:
        """Some servers drop the tools, and nothing but the lack of calls shows it."""
        learned = self._learned
        learned.has_called |= bool(reply.tool_calls or reply.invalid_tool_calls)
        learned.uncalled += not learned.has_called
        if learned.uncalled == _REPLIES_WITHOUT_CALLS and not learned.has_called:
            log.warning(
                "%s has called no tool in %d replies. Its server may be dropping them: "
                "check with `memeagent doctor`. A small model may need the setting prompted_tools.",
                self.model_name,
                learned.uncalled,
            )

    def _request(self, call: _Call) -> tuple[list[BaseMessage], Json]:
        messages = call.messages if self.sees else without_pictures(call.messages)
        max_tokens, tokens = self.max_tokens, None
        if self.context_tokens:
            max_tokens = min(max_tokens, self.context_tokens // 4)
            tools = estimate_tokens([], to_json(call.options.get("tools", "")))
            tokens = int(call.room * self.context_tokens) - max_tokens - tools
        elif call.room < 1:
            tokens = int(call.room * estimate_tokens(messages))
        sent = window.fit(messages, pictures=self.max_images, tokens=tokens)
        if tokens and window.count_pictures(sent[-1:]) < window.count_pictures(messages[-1:]) <= 1:
            advice = "Give the server a larger context window, and set context_tokens."
            warn_once(log, f"A tool's picture does not fit {self.model_name}'s context. {advice}")
        options = call.options
        if self.prompted and (options.get("tools") or _has_results(sent)):
            prompted = PromptedTools.of(sent, options)
            sent, options = prompted.render(sent), prompted.options(options)
        # At temperature 0 a second try would be the first one again.
        temperature = max(self.temperature, 0.4) if call.resampled else self.temperature
        fields = self._dialect.fields(options, temperature, max_tokens)
        if call.without_schema:
            fields.pop("response_format", None)
        return sent, {"model": self.model_name, "messages": self._dialect.messages(sent), **fields}

    def _recover(self, fault: Fault, call: _Call, sent: list[BaseMessage], request: Json) -> None:
        """Change the request so that another try may work. Otherwise raise."""
        if fault.received is not None:
            charge_extra(usage_of(AIMessage(fault.received), sent, call.options))
            call.paid_failures += 1
        kind = fault.kind
        status = f"answered {fault.status}" if fault.status else "failed"
        said = f"{self.model_name} at {self.connection.url} {status}: {clip(fault.message, 300)}."
        if kind == "afford":
            asked = request.get("max_tokens") or request["max_completion_tokens"]
            if not _SHORTEST_ANSWER <= fault.affordable < asked:
                raise RoleFailed(f"{said} {_REMEDIES['billing']}")
            warn_once(
                log, f"The credit for {self.model_name} is low, so its replies are shortened."
            )
            self.max_tokens, self.may_think_longer = fault.affordable, False
        elif kind == "tools" and "tools" in request:
            self._prompt_tools(said, _REMEDIES[kind])
        elif kind == "blind":
            if are_pictures_needed() or not window.count_pictures(sent):
                raise PicturesRefused(said)
            if self.sees:
                log.warning("%s %s", self.model_name, _WORKS_FROM_TEXT)
            self.drop_pictures()
        elif kind in _REMEDIES:
            raise RoleFailed(f"{said} {_REMEDIES[kind].format(key=self.key_variable)}")
        elif kind == "busy":
            # Throttling says that the server is alive, so it earns more patience.
            retries = self.retries * (2 if fault.status == 429 else 1)
            raise Outage(said, retries=retries if call.paid_failures < 2 else 0, wait=fault.wait)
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


def _has_results(messages: list[BaseMessage]) -> bool:
    return any(isinstance(message, ToolMessage) for message in messages)


def _last_results(messages: list[BaseMessage]) -> int | None:
    """Where the newest round of tool results begins. The provider accepted all before it."""
    replies = [index for index, message in enumerate(messages) if isinstance(message, AIMessage)]
    start = replies[-1] + 1 if replies else len(messages)
    return start if _has_results(messages[start:]) else None


def _without_blocked(messages: list[BaseMessage]) -> list[BaseMessage]:
    for index, message in enumerate(messages):
        if (start := message.additional_kwargs.get(WITHHELD_FROM)) is not None:
            messages = window.without_results(messages[:index], start) + messages[index:]
    return messages
