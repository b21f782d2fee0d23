"""A chat model behind any OpenAI-compatible endpoint."""

import logging
import zlib
from asyncio import Lock
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from memeagent.models import window
from memeagent.models.client import Client
from memeagent.models.endpoint.connection import Connection, ModelCard
from memeagent.models.endpoint.dialect import THINKING_TOKENS, Dialect
from memeagent.models.endpoint.faults import Fault
from memeagent.models.endpoint.overflow import context_size_in
from memeagent.models.finish import LostCall, Unfinished, announces_call, lacks_tokens
from memeagent.models.wire import (
    TOOL_FLAGS,
    BlankTail,
    Json,
    StillThinking,
    answer_tokens,
    from_wire,
    message_in,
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
_PROVEN_CALLS = 20
"""After this many replies with tool calls, a lost call costs its item and not the native calls."""
_NO_WHITE_SPACE = (
    "A reply under a schema ran on in white space, so it is asked for again without one. Start "
    """vLLM with --structured-outputs-config '{"backend": "xgrammar", """
    """"disable_any_whitespace": true}'."""
)
_LARGER_WINDOW = (
    "Give the server a larger context window (OLLAMA_CONTEXT_LENGTH, llama-server -c, or vLLM "
    "--max-model-len), and raise context_tokens if you have set it."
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
    unstreamed: bool = False

    @property
    def may_call_tools(self) -> bool:
        return bool(self.options.get("tools")) and self.options.get("tool_choice") != "none"

    def resample(self) -> None:
        """Ask for a second sample. Some parsers pass on an unreadable call only if unstreamed."""
        self.resampled, self.unstreamed = True, self.may_call_tools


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
    queue: Lock | None = None
    """Where requests wait their turn, off the clock, if the server takes one at a time."""

    def __post_init__(self) -> None:
        self._dialect = Dialect(self.model_name, self.connection.url, self.extra_body)
        self._card: ModelCard | None = None
        self._asking = Lock()
        self._replies_with_calls = 0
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
            is_serial = self._card and self._card.is_serial
            try:
                async with self.queue if self.queue and is_serial else nullcontext():
                    body = await self.connection.request("/chat/completions", request, affinity)
            except Fault as fault:
                self._recover(fault, call, sent, request)
                continue
            try:
                reply = from_wire(body, len(messages))
                if call.may_call_tools:
                    self._check_calls(reply, body, call)
            except CallFailed as error:
                spent = AIMessage(
                    to_json(body.get("choices")), usage_metadata=usage_from_wire(body)
                )
                charge_extra(usage_of(spent, sent, options))
                self._try_again(error, call, request)
                continue
            if self._dialect.tools_need_no_reasoning and "tools" in request:
                cause = f"{self.model_name} cannot reason while it has tools"
                warn_once(log, f"{cause}, so its reasoning is off.")
            if call.results_withheld:
                reply.additional_kwargs[RESULTS_WITHHELD] = True
            return reply

    def _try_again(self, error: CallFailed, call: _Call, request: Json) -> None:
        """Prepare a second sample after a reply that cannot be used. Otherwise raise."""
        error.args = (self.connection.secrets.hide(str(error)),)
        if isinstance(error, StillThinking) and self.may_think_longer:
            self.max_tokens = THINKING_TOKENS
        is_lost = isinstance(error, LostCall) and "tools" in request
        if call.resampled and is_lost and self._replies_with_calls < _PROVEN_CALLS:
            said = f"The tool calls of {self.id} do not get through. {error}"
            raise self.lacking(said, _REMEDIES["tools"], tool_calls="prompted")
        if call.resampled or not isinstance(error, Unfinished):
            raise error
        if isinstance(error, BlankTail) and "response_format" in request:
            warn_once(log, _NO_WHITE_SPACE)
            call.without_schema = True
        call.resample()

    def _check_calls(self, reply: AIMessage, body: Json, call: _Call) -> None:
        """Raise `LostCall` if the server seems to have dropped a call, and kept the text before."""
        if reply.tool_calls or reply.invalid_tool_calls:
            if not message_in(body).get("tool_calls"):
                warn_once(log, f"A tool call was left in the text, and recovered. {TOOL_FLAGS}.")
        elif announces_call(reply.text):
            raise LostCall(f"It said {clip(reply.text, 80)!r}, and no call followed.")
        # Hidden thinking also takes tokens, so missing ones earn a second sample and no more.
        elif not call.resampled and lacks_tokens(reply.text, answer_tokens(body)):
            raise LostCall("The model wrote more than the server passed on.")
        self._watch_calls(reply)

    def _watch_calls(self, reply: AIMessage) -> None:
        """Warn once if the model never calls a tool, which is the only sign of dropped tools."""
        if reply.tool_calls or reply.invalid_tool_calls:
            self._replies_with_calls += 1
        if self._replies_with_calls:
            return
        self._replies_without_calls += 1
        if self._replies_without_calls == _REPLIES_WITHOUT_CALLS:
            log.warning(
                "%s has called no tool in %d replies. If it needed one, its server may be dropping "
                "them: check with `memeagent doctor`. A small model may need the setting "
                "prompted_tools.",
                self.model_name,
                _REPLIES_WITHOUT_CALLS,
            )

    def _request(self, call: _Call) -> tuple[list[BaseMessage], Json]:
        """Return the messages that fit the context window, and the body that sends them."""
        messages = call.messages
        max_tokens, tokens = self.max_tokens, None
        if self.context_tokens:
            tools = estimate_tokens([], to_json(call.options.get("tools", "")))
            room = int(call.room * self.context_tokens) - tools
            # The reply gives up half of its share of the window before any evidence is cut.
            most = min(max_tokens, self.context_tokens // 4)
            least = max(_SHORTEST_ANSWER, self.context_tokens // 8)
            max_tokens = min(most, max(least, room - estimate_tokens(messages)))
            tokens = room - max_tokens
        elif call.room < 1:
            tokens = int(call.room * estimate_tokens(messages))
        sent = window.fit(messages, tokens)
        if tokens and window.count_pictures(sent[-1:]) < window.count_pictures(messages[-1:]) <= 1:
            cause = f"A tool's picture does not fit {self.model_name}'s context."
            warn_once(log, f"{cause} {_LARGER_WINDOW}")
        if tokens is not None and window.is_shortened(sent, messages):
            cause = f"Evidence is cut short to fit {self.model_name}'s context."
            warn_once(log, f"{cause} {_LARGER_WINDOW}")
        # At temperature 0 a second try would be the first one again.
        temperature = max(self.temperature, 0.4) if call.resampled else self.temperature
        fields = self._dialect.fields(call.options, temperature, max_tokens)
        if call.without_schema:
            fields.pop("response_format", None)
        if call.unstreamed:
            fields = {name: fields[name] for name in fields if not name.startswith("stream")}
        return sent, {"model": self.model_name, "messages": self._dialect.messages(sent), **fields}

    def _recover(self, fault: Fault, call: _Call, sent: list[BaseMessage], request: Json) -> None:
        """Change the request so that another try may work. Otherwise raise."""
        if fault.received is not None:
            charge_extra(usage_of(AIMessage(fault.received), sent, call.options))
            call.paid_failures += 1
        kind, shown = fault.kind, window.count_pictures(sent)
        status = f"answered {fault.status}" if fault.status else "failed"
        message = clip(fault.message, 300)
        said = f"{self.id} {status}: {message}."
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
        elif kind == "other" and self._dialect.refuses_tools(fault.body, request):
            remedy = "Choose a model that takes tools on /chat/completions."
            raise self.lacking(said, remedy, tool_calls="prompted")
        elif kind in ("busy", "other") and fault.is_unparsed_call and "tools" in request:
            self._try_again(LostCall(f"The server {status}: {message}."), call, request)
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
                advice = f" {_LARGER_WINDOW}" if kind == "context" else ""
                raise CallFailed(said + advice)

    def _adjust(self, fault: Fault, call: _Call, request: Json) -> bool:
        """Change what the server complains of, and return whether the request now differs."""
        if fault.kind == "order":
            self._dialect.alternates = True
            return self._request(call)[1] != request
        if call.unstreamed and "stream" in fault.message.lower():  # Some models only stream.
            call.unstreamed = False
            return True
        if fault.kind != "context":
            return self._dialect.learn(fault.body, request)
        # A complaint about a schema's `maxLength` can have the words of an overflow, but no tokens.
        if "token" not in fault.message.lower() and self._dialect.learn(fault.body, request):
            return True
        self.context_tokens = context_size_in(fault.message, fault.body) or self.context_tokens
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
