"""One reply of the embedded model: text, a record, or tool calls in the form that it knows."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata

from memeagent.models.local import grammar
from memeagent.models.local.engine import CALL_END, CALL_START, Completion, Engine, Prompt
from memeagent.models.local.prefill import Picture
from memeagent.models.markers import without_thinking
from memeagent.models.wire import Json, add_call, call_schema
from tooling.sentences import split_sentences
from tooling.vision.pictures import fit, load_picture
from tracebuilder.runtime.chat import blocks_of
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.runtime.prompts import escape_markup, to_json
from tracebuilder.toolbox import MAX_CALLS_PER_ROUND

_PICTURE_PIXELS = 512 * 1024
_FREE_TEXT_TOKENS = 256


@dataclass
class Responder:
    """The writing of one reply, which may take several generations."""

    engine: Engine
    messages: list[BaseMessage]
    options: Json
    max_tokens: int
    cancelled: threading.Event
    _done: list[Completion] = field(default_factory=list)

    def reply(self) -> AIMessage:
        reply = self._reply()
        read = sum(completion.prompt_tokens for completion in self._done)
        written = sum(completion.completion_tokens for completion in self._done)
        reply.usage_metadata = UsageMetadata(
            input_tokens=read, output_tokens=written, total_tokens=read + written
        )
        return reply

    def _reply(self) -> AIMessage:
        if words := self.options.get("odds_of"):
            odds, read = self.engine.odds(self._request(), words)
            self._done.append(Completion("", True, read, 1))
            return AIMessage(to_json(odds))
        if tools := [tool["function"] for tool in self.options.get("tools", ())]:
            if self.engine.tags_calls:
                return self._native_calls(tools)
            if reply := self._chosen_call(tools):
                return reply
        rules = None
        if wanted := self.options.get("response_format"):
            schema = wanted["json_schema"]["schema"]
            rules = grammar.for_schema(schema, narrow=not self.engine.takes_tools)
        return AIMessage(_finished(self._generate(self._request(), rules)))

    def _native_calls(self, tools: list[Json]) -> AIMessage:
        """Let the model write freely, and hold it to a grammar only inside a call's tags."""
        request = replace(self._request(), tools=self.options["tools"])
        required = self.options.get("tool_choice") == "required"
        opened = Completion(CALL_START, True, 0, 0)
        said = opened if required else self._generate(replace(request, until=CALL_START))
        thought, opens, _ = said.text.partition(CALL_START)
        reply = AIMessage(without_thinking(thought) if opens else _finished(said))
        rules, begun = grammar.for_schema(call_schema(tools)), thought
        while opens:
            begun += f"{CALL_START}\n"
            call = self._generate(replace(request, begun=begun), rules).text
            id = f"call_{len(self.messages)}_{len(reply.tool_calls) + 1}"
            add_call(reply, id, {"function": json.loads(call)})
            if len(reply.tool_calls) == MAX_CALLS_PER_ROUND:
                break
            begun += f"{call}\n{CALL_END}"
            # Only another call may follow, so anything else ends the reply.
            more = replace(request, begun=begun, until=f"{CALL_START}|^[^<]", max_tokens=16)
            gap, opens, _ = self._generate(more).text.partition(CALL_START)
            begun += gap
        return reply

    def _chosen_call(self, tools: list[Json]) -> AIMessage | None:
        """Have a model without tool calls pick one from a list. None means that it answers."""
        if (choice := self.options.get("tool_choice")) == "none":
            return None
        may_answer = choice != "required"
        request = self._request(ask=_offer(tools, may_answer))
        rules = grammar.for_tools(tools, may_answer=may_answer)
        call = json.loads(self._generate(request, rules).text)
        if "arguments" not in call:
            return AIMessage("") if self.options.get("calls_only") else None
        id = f"call_{len(self.messages)}"
        return AIMessage(
            "", tool_calls=[{"id": id, "name": call["tool"], "args": call["arguments"]}]
        )

    def _request(self, ask: str = "") -> Prompt:
        return Prompt(
            *to_chat(self.messages, ask, native=self.engine.tags_calls),
            max_tokens=self.options.get("max_tokens", self.max_tokens),
            temperature=self.options["temperature"],
            until=self.options.get("until"),
            cancelled=self.cancelled,
        )

    def _generate(self, request: Prompt, rules: str | None = None) -> Completion:
        # A tiny model loops and rambles. A capable one has to repeat names and quotations.
        request = replace(request, grammar=rules, no_repeat=32)
        if not self.engine.takes_tools:
            limit = request.max_tokens if rules else min(request.max_tokens, _FREE_TEXT_TOKENS)
            request = replace(request, max_tokens=limit, no_repeat=8 if rules else 4)
        self._done.append(self.engine.generate(request))
        if rules and not self._done[-1].finished:
            raise ReplyError("The reply was cut off. Raise max_reply_tokens.")
        return self._done[-1]


def _finished(completion: Completion) -> str:
    text = completion.text
    text = without_thinking(text) if "think>" in text else text
    return text if completion.finished else _whole(text)


def _offer(tools: list[Json], may_answer: bool) -> str:
    lines = [
        f"- {tool['name']}({', '.join(tool.get('parameters', {}).get('properties', {}))}): "
        + tool.get("description", "")
        for tool in tools
    ]
    if may_answer:
        lines.append(f"- {grammar.ANSWER}: Stop using tools, because you know enough.")
    return "\n".join(["Choose one tool, as JSON.", *lines])


def _whole(text: str) -> str:
    """Return the finished sentences of a reply that was cut off, since small models ramble."""
    sentences = split_sentences(text)
    if sentences and re.search(r"[.!?。！？][\"”']?$", sentences[-1]):
        return text.rstrip()
    return text[: text.rindex(sentences[-1])].rstrip() if sentences[1:] else text.rstrip() + "…"


def to_chat(
    messages: list[BaseMessage], ask: str = "", *, native: bool = False
) -> tuple[list[Json], list[Any]]:
    """Return messages for a chat template, and their pictures.

    Without `native` calls and results, they use only the three roles that every template knows.
    """
    chat: list[Json] = []
    pictures = []

    def add(role: str, parts: list[Json]) -> None:
        if chat and chat[-1]["role"] == role:
            chat[-1]["content"] += [{"type": "text", "text": "\n"}, *parts]
        else:
            chat.append({"role": role, "content": parts})

    for message in messages:
        parts = []
        for block in blocks_of(message):
            if block["type"] == "text":
                parts.append({"type": "text", "text": block["text"]})
                continue
            data = base64.b64decode(block["image_url"]["url"].partition(",")[2])
            digest = -1 - int.from_bytes(hashlib.sha256(data).digest()[:8])
            pictures.append(Picture(digest, fit(load_picture(data), _PICTURE_PIXELS)))
            parts.append({"type": "image"})
        calls = getattr(message, "tool_calls", ())
        if native and calls:
            functions = json.loads(
                escape_markup(to_json([{"name": c["name"], "arguments": c["args"]} for c in calls]))
            )
            made = [{"type": "function", "function": function} for function in functions]
            chat.append({"role": "assistant", "content": parts, "tool_calls": made})
            continue
        if native and message.type == "tool":
            chat.append({"role": "tool", "content": parts})
            continue
        for call in calls:
            text = to_json({"tool": call["name"], "arguments": call["args"]})
            parts.append({"type": "text", "text": escape_markup(text)})
        add({"system": "system", "ai": "assistant"}.get(message.type, "user"), parts)
    if ask:
        add("user", [{"type": "text", "text": ask}])
    return chat, pictures
